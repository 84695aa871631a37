//! `--timeout` gives up on a command, and `--halt` on a batch.

use serde_json::json;

use crate::results::assert_has;
use crate::sandbox::{Sandbox, pause};

#[test]
fn a_command_that_runs_too_long_fails_and_frees_its_slot() {
    let sandbox = Sandbox::new();
    sandbox
        .run("printf '9\\n0\\n' | leaky -r 1k/s --timeout 300ms --results results -- sleep")
        .ends(4, "timed out")
        .takes(0.3);
    let results = sandbox.records("results");
    let expected = json!({"outcome": "failed", "status": 124, "error": "timed out"});
    assert_has(&results[0], expected);
    assert_has(&results[1], json!({"outcome": "ok"}));
}

#[test]
fn a_timeout_ends_the_commands_whole_group() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "(sleep 1; echo alive > trace) & wait");
    sandbox
        .run("echo a | leaky -r 1k/s --timeout 200ms -- sh job")
        .ends(4, "timed out");
    pause(1200);
    assert_eq!(sandbox.read("trace"), "");
}

#[test]
fn a_command_that_ignores_term_is_killed_a_second_later() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "trap '' TERM; sleep 9");
    sandbox
        .run("echo a | leaky -r 1k/s --timeout 500ms -- sh job")
        .ends(4, "timed out")
        .takes(1.5);
}

#[test]
fn the_wait_for_a_turn_does_not_count_towards_a_timeout() {
    let out = Sandbox::new().output("seq 2 | leaky -r 1/s --timeout 700ms -- echo");
    assert_eq!(out, "1\n2\n");
}

#[test]
fn nothing_starts_after_so_many_failures_in_a_row() {
    let sandbox = Sandbox::new();
    sandbox
        .run("seq 50 | leaky -r 1k/s --halt 3 --log log -- false")
        .ends(4, "3 jobs in a row have failed");
    assert_eq!(sandbox.events("started").len(), 3);
}

#[test]
fn a_success_starts_the_count_of_failures_again() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "[ $(($1 % 3)) = 0 ]");
    let ran = sandbox.run("seq 9 | leaky -r 1k/s --halt 3 --log log -- sh job");
    assert!(!ran.has_status(4).err.contains("in a row"), "{ran:?}");
    assert_eq!(sandbox.events("started").len(), 9);
}

#[test]
fn running_commands_finish_after_a_halt() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "[ $1 = 1 ] && sleep 0.5 && echo finished");
    let ran = sandbox.run("seq 9 | leaky -r 1k/s -j 2 --halt 2 -- sh job");
    assert_eq!(ran.ends(4, "2 jobs in a row").out, "finished\n");
}
