//! A command for each line.

use std::io::Read;
use std::time::Duration;

use rustix::process::Signal;

use crate::sandbox::{Sandbox, assert_takes, pause, seq, sorted, until, within};

/// When each attempt was logged, in milliseconds from the first.
pub fn starts(sandbox: &Sandbox) -> Vec<u128> {
    let time = |record: &serde_json::Value| {
        humantime::parse_rfc3339(record["time"].as_str().unwrap()).unwrap()
    };
    let started = sandbox.events("started");
    started
        .iter()
        .map(|record| {
            time(record)
                .duration_since(time(&started[0]))
                .unwrap()
                .as_millis()
        })
        .collect()
}

#[test]
fn a_line_is_one_unchanged_argument() {
    let sandbox = Sandbox::new();
    let line = r#"it's $(touch x) "a  b" {}"#;
    sandbox.write("in", format!("\u{feff}{line}\r\n\r\n \n-n"));
    assert_eq!(
        sandbox.output("leaky -r 1k/s in -- printf '[%s]' -- {}"),
        format!("[--][{line}][--][-n]")
    );
    assert_eq!(
        sandbox.output("leaky -r 1k/s in -- printf %s '<{}>'"),
        format!("<{line}><-n>")
    );
    assert_eq!(
        sandbox.output("leaky -r 1k/s --stdin in -- cat"),
        format!("{line}\n-n\n")
    );
    assert_eq!(
        sandbox.output(r"printf 'a\nb\r\0 \0' | leaky -0 -r 1k/s -- printf '[%s]'"),
        "[a\nb\r][ ]"
    );
    sandbox
        .run("leaky -r 1k/s in -- sh -c 'echo {}'")
        .ends(2, r#""$1"' sh {}"#);
    assert!(!sandbox.path("x").exists());
}

#[test]
fn a_command_cannot_take_leakys_input() {
    assert_eq!(
        Sandbox::new()
            .output("{ echo 1; sleep 0.2; echo 2; } | leaky -r 1k/s -- sh -c 'cat; echo $1' sh"),
        seq(1..=2)
    );
}

#[test]
fn jobs_run_side_by_side_and_their_output_stays_whole() {
    let script = "touch $1; echo $1; until [ -e 1 -a -e 2 -a -e 3 -o ! -e $1 ]; do sleep 0.01; \
                  done; yes $1 | head -200000";
    let out = Sandbox::new().output(&format!(
        "seq 3 | leaky -q -r 1k/s -j 3 -- sh -c '{script}' sh | uniq -c"
    ));
    assert!(
        out.lines().count() == 3 && out.lines().all(|line| line.contains("200001")),
        "{out}"
    );
}

#[test]
fn no_more_than_jobs_run_at_once_and_that_is_said_once() {
    let ran = Sandbox::new().run("yes 0.5 | head -18 | leaky -r 1k/s -j 2 -- sleep");
    assert_eq!(
        ran.err,
        "leaky: --jobs 2, not the limit, is holding the pace down\n"
    );
    ran.takes(4.5);
}

#[test]
fn a_large_line_deadlocks_no_command() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "x".repeat(3_000_000) + "\n");
    for (command, bytes) in [
        ("cat", "3000001"),
        ("true", "0"),
        ("head -c 3000000 /dev/zero", "3000000"),
    ] {
        assert_eq!(
            sandbox
                .output(&format!(
                    "leaky -r 1k/s -j 2 --stdin in -- {command} | wc -c"
                ))
                .trim(),
            bytes
        );
    }
}

#[test]
fn a_line_that_fails_or_cannot_be_an_argument_fails_alone() {
    let sandbox = Sandbox::new();
    let bad = format!("bad\na\0b\n{}\n", "x".repeat(3_000_000));
    sandbox.write("in", format!("{bad}good\n"));
    let ran = sandbox.run("leaky -r 1000 --spill spill in -- test good =");
    ran.ends(4, "line 1: command failed with status 1")
        .ends(4, "4 lines read: 1 delivered, 3 failed");
    assert!(ran.err.matches("use --stdin").count() == 2 && sandbox.read("spill") == bad);
}

#[test]
fn a_nul_that_comes_out_of_a_field_fails_only_its_line() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "{\"a\":\"x\\u0000\"}\n{\"a\":\"y\"}\n");
    let ran = sandbox.run("leaky -r 1k/s --fields in -- echo {.a}");
    assert_eq!(
        ran.ends(4, "line 1: an argument cannot hold a NUL").out,
        "y\n"
    );
}

#[test]
fn a_missing_command_stops_the_run_at_once() {
    let sandbox = Sandbox::new();
    sandbox
        .run("seq 3 | leaky -r 1/h -c 5 --spill spill -- no-such-command")
        .ends(1, "cannot run no-such-command");
    assert_eq!(sandbox.read("spill"), seq(1..=3));
}

#[test]
fn more_jobs_than_descriptors_still_all_run() {
    let ran = Sandbox::new()
        .run("ulimit -n 40; seq 30 | leaky -r 1M/s -j 30 -- sh -c 'sleep 0.2; echo $1' sh");
    assert_eq!(sorted(&ran.has_status(0).out), sorted(&seq(1..=30)));
}

const FAILS_ONCE: &str = "sh -c '[ -e $1 ] || { touch $1; exit 1; }' sh";

#[test]
fn retries_are_charged_to_the_limit() {
    let sandbox = Sandbox::new();
    sandbox.output(&format!(
        "seq 12 | leaky -q --quota 5/300ms -j 4 --retries 1 --log log -- {FAILS_ONCE}"
    ));
    let starts = starts(&sandbox);
    assert_eq!(starts.len(), 24);
    assert!(
        starts.windows(6).all(|six| six[5] - six[0] >= 299),
        "{starts:?}"
    );
}

#[test]
fn a_backoff_holds_up_no_other_line_and_attempts_run_out() {
    let sandbox = Sandbox::new();
    let ran =
        sandbox.run("printf 'bad\\nok\\n' | leaky -r 1k/s --retries 2 --log log -- test ok =");
    // The two backoffs last 0.5 s and 1 s.
    ran.ends(4, "line 1: command failed with status 1, after 3 attempts")
        .takes(1.5);
    let finished = sandbox.events("finished");
    let attempts: Vec<_> = finished
        .iter()
        .map(|record| ["id", "attempt", "status"].map(|name| record[name].as_u64().unwrap()))
        .collect();
    assert_eq!(attempts, [[1, 1, 1], [2, 1, 0], [1, 2, 1], [1, 3, 1]]);
}

#[test]
fn lines_that_back_off_count_as_waiting() {
    let sandbox = Sandbox::new();
    let leaky = sandbox.start("exec leaky -q -r 1k/s --retries 3 --log log < <(seq 3) -- false");
    until(|| sandbox.events("finished").len() >= 3);
    pause(100);
    within(1.0, || {
        leaky.signal(Signal::USR1);
        sandbox.read("err").contains(" 3 waiting")
    });
}

#[test]
fn no_new_line_starts_while_as_many_as_the_capacity_back_off() {
    let sandbox = Sandbox::new();
    let _leaky =
        sandbox.start("exec leaky -q -r 1k/s -c 5 --retries 3 --log log < <(seq 500) -- false");
    until(|| sandbox.events("finished").len() >= 5);
    pause(300);
    let started = sandbox.events("started");
    let first_attempts = started.iter().filter(|record| record["attempt"] == 1);
    assert_eq!(first_attempts.count(), 5);
}

#[test]
fn retry_after_pauses_every_start() {
    let sandbox = Sandbox::new();
    let command = "sh -c '[ -e seen ] || { touch seen; echo retry-after: 1.5 >&2; exit 1; }'";
    let ran = sandbox.run(&format!(
        "seq 3 | leaky -r 1k/s --retries 1 --log log -- {command} sh"
    ));
    ran.ends(0, "retry-after: 1.5\n");
    assert_takes(Duration::from_millis(starts(&sandbox)[1] as u64), 1.499);
}

#[test]
fn the_first_signal_lets_commands_finish_and_the_second_ends_them() {
    let sandbox = Sandbox::new();
    let script = "trap \"\" TERM; touch $1; until [ -e go$1 -o ! -e $1 ]; do sleep 0.01; done";
    let mut leaky = sandbox.start(&format!(
        "exec leaky -r 1k/s -j 2 --spill spill --log log < <(seq 4) -- sh -c '{script}' sh"
    ));
    until(|| sandbox.path("1").exists() && sandbox.path("2").exists());
    leaky.signal(Signal::INT);
    until(|| sandbox.read("err").contains("signal again"));
    sandbox.write("go1", "");
    until(|| !sandbox.events("finished").is_empty());
    pause(100);
    leaky.signal(Signal::INT);
    assert_eq!(
        (leaky.wait(), sorted(&sandbox.read("spill"))),
        (130, vec![2, 3, 4])
    );
    assert!(
        sandbox
            .read("err")
            .contains("1 delivered, 1 failed, 2 undelivered")
            && !sandbox.path("3").exists()
    );
}

#[test]
fn a_reader_that_leaves_ends_the_run_in_silence() {
    for jobs in [1, 3] {
        let sandbox = Sandbox::new();
        let mut leaky = sandbox.start(&format!("exec leaky -q -r 1k/s -j {jobs} < <(yes) -- echo"));
        leaky.0.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        assert_eq!((leaky.wait(), &*sandbox.read("err")), (141, ""));
    }
}

#[test]
fn a_command_that_is_stopped_for_prompting_fails() {
    Sandbox::new()
        .run("echo a | leaky -r 1 -- sh -c 'kill -TTIN $$' sh")
        .ends(4, "cannot prompt on the terminal");
}

#[test]
fn statuses_survive_a_parent_that_ignores_children() {
    assert_eq!(
        Sandbox::new().output("trap '' CHLD; exec leaky -r 1k/s <<< a -- echo"),
        "a\n"
    );
}
