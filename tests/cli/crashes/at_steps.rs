//! One fault at a chosen step, and then a restart.

use super::in_batch_and_queue;
use super::trial::{CutOff, Fault, KILL, LAG, STRACE, SYNCS, Store, Trial, WRITES};
use crate::sandbox::{Sandbox, pause, until};

in_batch_and_queue!(
    a_fault_at_any_step_loses_and_repeats_nothing,
    a_result_that_was_written_before_a_kill_stands,
    a_result_that_met_a_full_disk_is_moved_in_once,
    a_slow_sync_does_not_shorten_the_wait_after_a_restart,
);

const FULL_DISK: Fault = Fault {
    file: "results",
    calls: WRITES,
    effect: "error=ENOSPC",
};

const KILL_AFTER_RESULT: Fault = Fault {
    file: "results",
    calls: SYNCS,
    effect: KILL,
};

fn try_each_step(store: Store, fault: Fault, cut_off: CutOff) {
    for nth in (1..).step_by(fault.calls_in_step()) {
        let mut trial = Trial::new(store, "flaky good bad unwanted");
        trial.cut_off = cut_off;
        trial.pace = "-r 4/s";
        if !trial.run_into(fault, nth) {
            assert!(nth > 2, "{fault:?} was hardly met");
            return trial.finish(0);
        }
        trial.cancel(4);
        // On a busy disk, the next job may have been started ahead of its turn.
        trial.finish(2);
    }
}

fn a_fault_at_any_step_loses_and_repeats_nothing(store: Store) {
    // A trial mostly waits for its retry, so many go on at once.
    std::thread::scope(|scope| {
        for fault in store.faults() {
            for cut_off in [CutOff::Stays, CutOff::IsRepeated] {
                scope.spawn(move || try_each_step(store, fault, cut_off));
            }
        }
    });
}

fn a_result_that_was_written_before_a_kill_stands(store: Store) {
    for cut_off in [CutOff::Stays, CutOff::IsRepeated] {
        let mut trial = Trial::new(store, "first second third");
        trial.cut_off = cut_off;
        assert!(trial.run_into(KILL_AFTER_RESULT, 2));
        assert_eq!(trial.outcomes(), ["ok"; 2]);
        assert_eq!(trial.sandbox.status(store.target())["ok"], 2);
        trial.finish(0);
        assert_eq!(trial.outcomes(), ["ok"; 3]);
    }
}

fn a_result_that_met_a_full_disk_is_moved_in_once(store: Store) {
    let mut trial = Trial::new(store, "first second");
    assert!(trial.run_into(FULL_DISK, 1));
    assert_eq!(trial.sandbox.read("results"), "");
    // This run has copied the result, and is killed before it can remove the spare file.
    assert!(trial.run_into(KILL_AFTER_RESULT, 1));
    trial.finish(0);
    let results = trial.sandbox.records("results");
    assert_eq!(results[0]["stdout"], "answer to first\n");
}

#[test]
#[ignore = "needs strace"]
fn half_a_result_in_the_spare_file_is_left_out() {
    let mut trial = Trial::new(Store::Batch, "first second");
    assert!(trial.run_into(FULL_DISK, 1));
    let kept = trial.sandbox.read("log.results");
    let torn = format!("{kept}{}", &kept[..kept.len() / 2]);
    trial.sandbox.write("log.results", torn);
    trial.finish(0);
}

/// A command that is just being started holds a copy of every lock for a moment.
#[test]
#[ignore = "needs strace"]
fn a_result_is_kept_even_if_the_spare_file_is_locked() {
    let mut trial = Trial::new(Store::Batch, "first second");
    let spare = std::fs::File::create(trial.sandbox.path("log.results")).unwrap();
    spare.lock().unwrap();
    assert!(trial.run_into(FULL_DISK, 1));
    assert_eq!(trial.sandbox.records("log.results").len(), 1);
    trial.finish(0);
}

#[test]
#[ignore = "needs strace"]
fn a_kept_result_is_moved_in_by_a_worker_with_another_log() {
    let mut trial = Trial::new(Store::Queue, "first second");
    trial.pace = "-r 1000/s --log monday";
    assert!(trial.run_into(FULL_DISK, 1));
    trial.pace = "-r 1000/s --log tuesday";
    trial.finish(0);
}

#[test]
fn a_result_that_an_older_worker_kept_beside_its_log_is_moved_in() {
    let mut trial = Trial::new(Store::Queue, "first");
    trial.pace = "-r 1000/s --log log";
    trial.run("").has_status(0);
    trial.sandbox.output("mv results log.results");
    trial.finish(0);
}

fn a_slow_sync_does_not_shorten_the_wait_after_a_restart(store: Store) {
    for first in ["good", "fatal"] {
        let mut trial = Trial::new(store, first);
        trial.pace = "--quota 1/2s";
        let journal = store.journal();
        trial.run(&format!(
            r#"{STRACE} -P "$(pwd -P)/{journal}" -e inject={SYNCS}:delay_exit=700000"#
        ));
        assert!(trial.sandbox.read("trace").contains("(DELAYED)"));
        match store {
            Store::Batch => trial.sandbox.write("input", format!("{first}\nnext\n")),
            Store::Queue => drop(trial.sandbox.add("next")),
        }
        trial.run("");
        let starts = trial.starts();
        assert!(starts[1] - starts[0] >= 2.0 - LAG, "{first}: {starts:?}");
    }
}

#[test]
#[ignore = "needs strace"]
fn a_cancelled_job_spends_no_turn_even_on_a_slow_disk() {
    let sandbox = Sandbox::new();
    sandbox.add("a b c");
    sandbox.output("leaky pause --queue q");
    let slow_disk = format!("{STRACE} -e inject={SYNCS}:delay_exit=30000");
    let worker = format!("exec {slow_disk} leaky --queue q -r 1/h --drain -- echo > out");
    let mut worker = sandbox.start_group(&worker);
    until(|| sandbox.queue()["worker"]["paused"] == true);
    pause(300);
    sandbox.output("leaky cancel --queue q 1 2; leaky unpause --queue q");
    assert_eq!(worker.wait_within(4.0), 0);
    assert_eq!(sandbox.read("out"), "c\n");
}
