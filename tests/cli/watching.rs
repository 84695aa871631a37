//! `leaky status` on one run, and how the verbs are found.

use std::io::Write;

use rustix::process::Signal;

use crate::sandbox::{Sandbox, until, within};

#[test]
fn status_shows_the_counts_and_what_holds_the_run() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("exec leaky --quota 2/h -c 100 < <(seq 10) > out");
    until(|| sandbox.lines("out") == 2);
    within(1.0, || sandbox.status(run.pid())["waiting"] == 8);

    let status = sandbox.status(run.pid());
    assert_eq!(status["pid"], run.pid());
    assert_eq!(status["delivered"], 2);
    assert_eq!(status["dropped"], 0);
    assert_eq!(status["paused"], false);
    assert_eq!(status["held_by"], "limit");
    assert_eq!(status["limit"], "quota 2/h");
    assert_eq!(status["limits"][0], "quota 2/h");
    assert!(status["wait"].as_f64().unwrap() > 3500.0, "{status}");
    for name in ["rate", "eta", "slowed_to", "program", "shared"] {
        assert!(status.get(name).is_some(), "no {name} in {status}");
    }
}

#[test]
fn status_and_usr1_say_the_same() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("exec leaky --quota 2/h -c 100 < <(seq 10) > out");
    until(|| sandbox.lines("out") == 2);
    within(1.0, || sandbox.status(run.pid())["waiting"] == 8);
    let text = sandbox.output(&format!("leaky status {}", run.pid()));
    run.signal(Signal::USR1);
    for part in ["2 delivered", "8 waiting", "(quota 2/h) until"] {
        assert!(text.contains(part), "{text}");
        within(1.0, || sandbox.read("err").contains(part));
    }
}

#[test]
fn status_counts_running_and_failed_commands() {
    let sandbox = Sandbox::new();
    let run = sandbox.start(
        "exec leaky -r 100/s -j 2 < <(seq 3) -- sh -c 'test $1 != 1 && sleep 3' sh > /dev/null",
    );
    within(1.0, || {
        let status = sandbox.status(run.pid());
        status["running"] == 2 && status["failed"] == 1
    });
    assert_eq!(sandbox.status(run.pid())["program"], "sh");
}

#[test]
fn a_run_answers_while_idle_and_behind_a_stalled_reader() {
    let sandbox = Sandbox::new();
    let mut idle = sandbox.start("exec leaky -r 10/s > out");
    assert_eq!(sandbox.status(idle.pid())["held_by"], "input");
    idle.0.stdin.as_mut().unwrap().write_all(b"a\n").unwrap();
    within(1.0, || sandbox.status(idle.pid())["delivered"] == 1);

    let stalled = sandbox.start("exec leaky -r 1G/s -c 1000 < <(yes)");
    within(1.0, || sandbox.status(stalled.pid())["held_by"] == "reader");
}

#[test]
fn a_process_that_is_no_leaky_is_left_alone() {
    let sandbox = Sandbox::new();
    let mut other = sandbox.start("exec sleep 20");
    let ran = sandbox.run(&format!("leaky pause {}", other.pid()));
    ran.ends(1, "no running leaky").takes(1.0);
    assert!(other.0.try_wait().unwrap().is_none());
}

#[test]
fn a_run_that_does_not_answer_is_an_error() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("exec leaky -r 10/s");
    sandbox.status(run.pid());
    run.signal(Signal::STOP);
    let ran = sandbox.run(&format!("leaky status {}", run.pid()));
    ran.has_status(1).takes(2.0);
}

#[test]
fn a_verb_counts_only_as_the_first_argument() {
    let sandbox = Sandbox::new();
    for verb in ["status", "set", "pause", "unpause", "wait", "add"] {
        sandbox.write(verb, "a\n");
        assert_eq!(sandbox.output(&format!("leaky -r 1k/s {verb}")), "a\n");
        assert_eq!(sandbox.output(&format!("leaky ./{verb} -r 1k/s")), "a\n");
    }
}

#[test]
fn help_and_completions_know_the_verbs() {
    let sandbox = Sandbox::new();
    for options in [
        "-h",
        "--completions bash",
        "--completions zsh",
        "--completions fish",
    ] {
        let text = sandbox.output(&format!("leaky {options}"));
        for verb in ["status", "set", "pause", "unpause", "wait", "add"] {
            assert!(text.contains(verb), "{options} lacks {verb}");
        }
    }
}
