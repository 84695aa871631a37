//! One signal ends the run, whichever write is blocked.

#[cfg(target_os = "linux")]
mod unread;

use rustix::process::Signal;

use crate::sandbox::{Sandbox, pause, seq, sorted, until};

/// Runs leaky until it blocks on `stuck`, a FIFO that nobody reads, and ends it with one signal.
#[track_caller]
fn stop_while_blocked(arguments: &str) -> Sandbox {
    // Messages are too few to fill a pipe by themselves.
    let prepare = if arguments.contains("2> stuck") {
        "timeout 0.2 yes > stuck;"
    } else {
        ""
    };
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=300_000));
    let mut leaky = sandbox.start(&format!(
        "mkfifo stuck; exec 9<> stuck; touch ready; {prepare} exec leaky in {arguments}"
    ));
    until(|| sandbox.path("ready").exists());
    pause(1000);
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait_within(2.0), 143, "{}", sandbox.read("err"));
    sandbox
}

/// Asserts that the spill file holds lines, and that none is missing or repeated among them.
#[track_caller]
fn assert_spilled_without_gaps(sandbox: &Sandbox) {
    let spilled = sorted(&sandbox.read("spill"));
    assert!(!spilled.is_empty(), "nothing was spilled");
    assert!(spilled.windows(2).all(|pair| pair[0] + 1 == pair[1]));
}

#[test]
fn a_signal_ends_a_run_that_is_blocked_on_stderr() {
    let sandbox = stop_while_blocked("-r 1tokens/s --cost 2 --spill spill 2> stuck");
    assert_spilled_without_gaps(&sandbox);
}

#[test]
fn a_signal_ends_a_run_that_is_blocked_on_stdout() {
    let sandbox = stop_while_blocked("-r 1G/s --spill spill > stuck");
    assert_spilled_without_gaps(&sandbox);
}

#[test]
fn a_signal_ends_a_run_that_is_blocked_on_the_log() {
    let sandbox = stop_while_blocked("-r 1/h -c 50000 --spill spill --log stuck");
    assert_spilled_without_gaps(&sandbox);
}

#[test]
fn a_signal_ends_a_run_that_is_blocked_on_the_spill_file() {
    let sandbox = stop_while_blocked("-r 1/h -c 0 -o drop --spill stuck");
    assert!(sandbox.read("err").contains("stopped by SIGTERM"));
}

#[test]
fn a_signal_ends_a_run_that_is_blocked_on_the_output_of_a_job() {
    for redirection in ["> stuck", "2> stuck"] {
        let sandbox = stop_while_blocked(&format!(
            "-r 1k/s -j 2 --spill spill -- sh -c 'seq 30000; seq 30000 >&2' sh {redirection}"
        ));
        assert!(!sandbox.read("spill").is_empty(), "{redirection}");
    }
}
