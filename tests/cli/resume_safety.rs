//! Nothing that may have taken effect runs again, unless the user has said that this is safe.

use rustix::process::Signal;

use crate::commands::starts;
use crate::sandbox::{Sandbox, pause, seq, sorted, until, within};

const ECHO: &str = "leaky -r 1k/s --log log --resume in -- echo";

#[test]
fn after_a_resumed_run_the_spill_file_holds_just_the_lines_still_owed() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=50));
    let script = "exec leaky -r 50/s --log log --resume --spill spill in -- sh -c '[ $(($1 % 10)) \
                  != 1 ]' sh";
    let mut leaky = sandbox.start(script);
    until(|| sandbox.events("finished").len() >= 2);
    leaky.signal(Signal::INT);
    assert_eq!(leaky.wait(), 130);

    for _ in 0..2 {
        sandbox.run(script).has_status(4);
        assert_eq!(sorted(&sandbox.read("spill")), [1, 11, 21, 31, 41]);
    }
}

#[test]
fn a_resumable_batch_is_not_run_again_without_resume() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=3));
    sandbox.output(ECHO);
    let ran = sandbox.run("leaky -r 1k/s --log log in -- echo");
    assert_eq!(ran.ends(2, "--resume").ends(2, "new --log").out, "");
    assert_eq!(sandbox.run(ECHO).ends(0, "3 done earlier").out, "");
}

#[test]
fn a_batch_that_was_never_resumable_may_use_its_log_again() {
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        assert_eq!(
            sandbox.output("echo a | leaky -r 1k/s --log log -- echo"),
            "a\n"
        );
    }
}

#[test]
fn nothing_starts_if_lines_that_ran_have_gone_and_new_ones_have_come() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a,100\nb,2.50\n");
    sandbox.output(ECHO);
    sandbox.write("in", "new,1\na,100.00\nb,2.50\n");
    let ran = sandbox.run(ECHO);
    assert_eq!(ran.ends(2, "--id line").out, "");
    assert_eq!(sandbox.events("started").len(), 2);
}

#[test]
fn finished_lines_may_be_removed_if_none_is_added() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=3));
    sandbox.output(ECHO);
    sandbox.write("in", seq(2..=3));
    assert_eq!(sandbox.run(ECHO).ends(0, "2 done earlier").out, "");
}

#[test]
fn finished_lines_may_be_removed_from_a_batch_that_was_cut_off() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=4));
    let mut leaky = sandbox.start("exec leaky -r 1/h -b 2 -c 5 --log log --resume in -- true");
    until(|| sandbox.events("finished").len() == 2);
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait(), 143);

    sandbox.write("in", seq(3..=4));
    sandbox
        .run("leaky -r 1k/s --log log --resume in -- true")
        .has_status(0);
    assert_eq!(sandbox.events("started").len(), 4);
}

#[test]
fn what_the_log_shows_as_spent_still_counts() {
    let sandbox = Sandbox::new();
    let script = "exec leaky --quota 3/2s --log log --resume < <(seq 5) -- true";
    let mut leaky = sandbox.start(script);
    until(|| sandbox.events("finished").len() >= 3);
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait(), 143);

    sandbox.run(script).has_status(0);
    let starts = starts(&sandbox);
    assert_eq!(starts.len(), 5);
    assert!(
        starts.windows(4).all(|four| four[3] - four[0] >= 1995),
        "{starts:?}"
    );
}

/// Kills a run whose one job goes on until the file `go` appears, and writes to `trace`.
fn leave_an_orphan(sandbox: &Sandbox) {
    sandbox.write("in", "a\n");
    sandbox.write(
        "job",
        "echo start >> trace; until [ -e go -o ! -e job ]; do sleep 0.02; done; echo end >> trace",
    );
    let mut leaky = sandbox.start("exec leaky -r 1k/s --log log --resume in -- sh job");
    until(|| !sandbox.read("trace").is_empty());
    leaky.signal(Signal::KILL);
    leaky.wait();
}

#[test]
fn a_line_does_not_run_beside_its_own_orphan() {
    let sandbox = Sandbox::new();
    leave_an_orphan(&sandbox);
    let mut leaky = sandbox.start("exec leaky -r 1k/s --log log --resume --retries 1 in -- sh job");
    within(2.0, || sandbox.read("err").contains("waiting for"));
    pause(300);
    assert_eq!(sandbox.read("trace"), "start\n");

    sandbox.write("go", "");
    assert_eq!(leaky.wait(), 0);
    assert_eq!(sandbox.read("trace"), "start\nend\nstart\nend\n");
}

#[test]
fn a_signal_ends_the_wait_for_an_orphan() {
    let sandbox = Sandbox::new();
    leave_an_orphan(&sandbox);
    let mut leaky = sandbox.start("exec leaky -r 1k/s --log log --resume --retries 1 in -- sh job");
    within(2.0, || sandbox.read("err").contains("waiting for"));
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait_within(2.0), 143);
    assert_eq!(sandbox.read("trace"), "start\n");
}

#[test]
fn a_job_of_unknown_outcome_is_said_to_have_perhaps_taken_effect() {
    let sandbox = Sandbox::new();
    leave_an_orphan(&sandbox);
    sandbox.write("go", "");
    sandbox
        .run("leaky -r 1k/s --log log --resume in -- sh job")
        .ends(4, "line 1: outcome unknown")
        .ends(4, "may have taken effect");
}
