//! Holding the pace where the lines are taken.

use std::io::{BufRead, BufReader};
use std::time::Instant;

use crate::sandbox::{Sandbox, assert_takes, pause, seq, until};

#[test]
fn lines_do_not_pile_up_behind_a_stalled_reader() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("exec leaky -r 10/s --log log < <(seq 5)");
    until(|| !sandbox.events("released").is_empty());
    pause(600);
    assert_eq!(sandbox.events("released").len(), 1);
    // The line that waited in the pipe counts from now.
    let start = Instant::now();
    assert_eq!(
        BufReader::new(leaky.0.stdout.take().unwrap())
            .lines()
            .count(),
        5
    );
    assert_takes(start.elapsed(), 0.395);
}

#[test]
fn a_line_that_is_taken_late_counts_once_against_a_quota() {
    let script = "seq 4 | leaky -r 20/s --quota 4/h | while sleep 0.1; read n; do echo $n; done";
    assert_eq!(Sandbox::new().output(script), seq(1..=4));
}

#[test]
fn ignore_reader_keeps_writing() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("exec leaky -r 50/s --ignore-reader < <(seq 5)");
    assert_eq!(leaky.wait(), 0);
    assert_eq!(
        std::io::read_to_string(leaky.0.stdout.take().unwrap()).unwrap(),
        seq(1..=5)
    );
}

#[test]
fn a_reader_that_leaves_ends_the_run_in_silence() {
    let script = "yes | leaky -r 1/h | head -1; echo ${PIPESTATUS[1]}";
    assert_eq!(Sandbox::new().output(script), "y\n141\n");

    let sandbox = Sandbox::new();
    let mut idle = sandbox.start("exec leaky -r 1/s");
    drop(idle.0.stdout.take());
    assert_eq!((idle.wait(), &*sandbox.read("err")), (141, ""));
}

#[test]
fn a_reader_that_leaves_is_reported_to_a_user_who_wants_an_account() {
    for option in ["--spill spill", "--log log", "-p"] {
        let sandbox = Sandbox::new();
        sandbox.write("in", seq(1..=5));
        let ran = sandbox.run(&format!("leaky -r 1/h {option} in | head -1"));
        ran.ends(0, "the reader has gone")
            .ends(0, "5 lines read: 1 delivered, 4 undelivered")
            .ends(0, "continue at line 2");
    }
}

#[test]
fn a_reader_that_leaves_with_everything_is_no_failure() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=3));
    assert_eq!(
        sandbox.output("set -o pipefail; leaky -r 100/s in | head -3"),
        seq(1..=3)
    );
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::Read;

    use rustix::process::Signal;

    use super::*;

    #[test]
    fn a_batching_xargs_gets_one_notice_and_no_other_reader_does() {
        let sandbox = Sandbox::new();
        let ran = sandbox.run("seq 8 | leaky -r 5/s | xargs echo secret");
        assert_eq!(
            ran.ends(0, "use: xargs -n1 -d '\\n' echo ...\n").out,
            "secret 1 2 3 4 5 6 7 8\n"
        );
        assert_eq!(ran.err.lines().count(), 1);
        for rest in [
            "| xargs -n1 echo",
            "| xargs -I{} echo {}",
            "| cat",
            "-q | xargs -P2 printf '%s\\n'",
        ] {
            assert_eq!(
                sandbox.output(&format!("seq 4 | leaky -r 20/s {rest}")),
                seq(1..=4)
            );
        }
    }

    #[test]
    fn leaky_does_not_wake_while_idle_or_behind_a_stalled_reader() {
        let sandbox = Sandbox::new();
        for script in ["exec leaky -r 1k/s", "exec leaky -r 10/s < <(yes)"] {
            let leaky = sandbox.start(script);
            let switches = || {
                let tasks = std::fs::read_dir(format!("/proc/{}/task", leaky.0.id()))
                    .unwrap()
                    .flatten();
                let status = tasks
                    .filter_map(|task| std::fs::read_to_string(task.path().join("status")).ok());
                status
                    .collect::<String>()
                    .lines()
                    .filter(|line| line.contains("ctxt"))
                    .collect::<String>()
            };
            until(|| {
                let before = switches();
                pause(600);
                switches() == before
            });
        }
    }

    #[test]
    fn the_pipe_gets_its_size_back() {
        let sandbox = Sandbox::new();
        let mut leaky = sandbox.start("read; exec leaky -r 10/s < <(yes)");
        let mut stdout = leaky.0.stdout.take().unwrap();
        let size = |pipe: &_| rustix::pipe::fcntl_getpipe_size(pipe).unwrap();
        let before = size(&stdout);
        drop(leaky.0.stdin.take());
        until(|| size(&stdout) < before);
        leaky.signal(Signal::TERM);
        assert_eq!((leaky.wait(), size(&stdout)), (143, before));
        // The line that the reader never took has been taken back.
        assert_eq!(stdout.read(&mut [0; 9]).unwrap(), 0);
        assert!(sandbox.read("err").contains("continue at line 1\n"));
    }
}
