//! `LEAKY_DROPPED` tells a command how many lines of its key were dropped before it.

use std::io::Write;

use crate::docs::manual_examples;
use crate::sandbox::{Sandbox, pause, until};

const TELL: &str = r#"sh -c 'echo "$1: ${LEAKY_DROPPED-unset}"' sh"#;

/// Feeds a script bursts of lines, each well after the one before has led to `jobs` lines of output.
fn output_after_bursts(script: &str, bursts: &[&str], jobs: usize) -> String {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start(&format!("{script} > told"));
    let mut stdin = leaky.0.stdin.take().unwrap();
    for (index, burst) in bursts.iter().enumerate() {
        stdin.write_all(burst.as_bytes()).unwrap();
        until(|| sandbox.lines("told") >= (index + 1) * jobs);
        pause(400);
    }
    drop(stdin);
    assert_eq!(leaky.wait(), 0);
    sandbox.read("told")
}

#[test]
fn the_example_counts_the_alerts_of_each_kind_that_were_left_out() {
    let mut examples = manual_examples().into_iter();
    let example = examples.find(|it| it.contains("LEAKY_DROPPED")).unwrap();
    let script = example
        .trim_end()
        .replace("tail -F app.log", "cat")
        .replace("1/m/key", "5/s/key");
    let bursts = [
        "disk 1\nnet 1\ndisk 2\nnet 2\ndisk 3\n",
        "disk 4\nnet 3\ndisk 5\n",
        "disk 6\nnet 4\n",
    ];
    let expected = [
        "disk 1 (0 left out)\nnet 1 (0 left out)\n",
        "disk 4 (2 left out)\nnet 3 (1 left out)\n",
        "disk 6 (1 left out)\nnet 4 (0 left out)\n",
    ];
    assert_eq!(output_after_bursts(&script, &bursts, 2), expected.concat());
}

#[test]
fn without_a_key_there_is_one_count_under_either_policy() {
    for (policy, told) in [("drop", "1: 0\n2: 8\n"), ("drop-oldest", "1: 0\n10: 8\n")] {
        let script = format!("seq 10 > in; leaky -q -r 5/s -c 1 -o {policy} in -- {TELL}");
        assert_eq!(Sandbox::new().output(&script), told);
    }
}

#[test]
fn a_retry_sees_the_count_of_the_first_attempt() {
    let sandbox = Sandbox::new();
    // Line 2 waits while 3 and 4 are dropped. During its first attempt, 6 is dropped behind 5.
    let job = r#"echo "$1: $LEAKY_DROPPED" >> told
        [ "$1 $LEAKY_ATTEMPT" = "2 1" ] || exit 0
        printf '5\n6\n' > pipe
        sleep 0.5
        exit 1"#;
    sandbox.write("job", job);
    let _leaky = sandbox.start(
        "mkfifo pipe; exec 3<> pipe; printf '1\n2\n3\n4\n' >&3
        exec leaky -r 5/s -c 1 -o drop --retries 1 pipe -- sh job",
    );
    until(|| sandbox.lines("told") == 4);
    let told = sandbox.read("told");
    let mut told = Vec::from_iter(told.lines());
    told.sort();
    assert_eq!(told, ["1: 0", "2: 2", "2: 2", "5: 1"]);
}

#[test]
fn without_a_dropping_policy_it_is_neither_set_nor_inherited() {
    for (policy, told) in [("block", "unset"), ("fail", "unset"), ("drop", "0")] {
        let script = format!("echo a | LEAKY_DROPPED=7 leaky -r 1 -o {policy} -- {TELL}");
        assert_eq!(Sandbox::new().output(&script), format!("a: {told}\n"));
    }
}
