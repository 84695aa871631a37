//! `leaky wait`, which takes one turn under a shared name.

use crate::sandbox::{Sandbox, pause, seq, until, within};
use crate::stores::in_each_store;

in_each_store!(
    a_loop_keeps_the_rate_and_its_input,
    a_loop_gets_turns_beside_a_busy_batch,
    a_turn_beyond_the_timeout_charges_nothing,
    a_turn_within_the_timeout_is_waited_for,
    keys_and_costs_are_charged,
    the_limits_in_force_serve_if_none_are_given,
    a_pause_holds_a_wait,
    a_spent_quota_gets_one_notice,
);

fn a_loop_keeps_the_rate_and_its_input(sandbox: &Sandbox, name: &str) {
    let ran = sandbox.run(&format!(
        "seq 5 | while read id; do leaky wait {name} -r 4/s || exit; echo $id; done"
    ));
    assert_eq!(ran.ends_silently(0).takes(1.0).out, seq(1..=5));
}

fn a_loop_gets_turns_beside_a_busy_batch(sandbox: &Sandbox, name: &str) {
    let _batch = sandbox.start(&format!("exec leaky -r 20/s {name} < <(seq 2000) > out"));
    until(|| sandbox.lines("out") > 0);
    let ran = sandbox.run(&format!(
        "for id in $(seq 6); do timeout 5 leaky wait {name} -r 20/s || exit; done"
    ));
    ran.ends_silently(0);
    // Each turn came within its timeout, while the batch had minutes to go.
    assert!(ran.elapsed.as_secs_f64() >= 0.25, "{ran:?}");
}

fn a_turn_beyond_the_timeout_charges_nothing(sandbox: &Sandbox, name: &str) {
    let ask = format!("leaky wait {name} -r 1/m --quota 10/h --timeout");
    assert_eq!(sandbox.output(&format!("{ask} 0")), "");
    for timeout in ["0", "10s"] {
        let ran = sandbox.run(&format!("{ask} {timeout}"));
        let seconds: f64 = ran.has_status(3).takes(0.0).out.trim().parse().unwrap();
        assert!((55.0..=62.0).contains(&seconds), "{ran:?}");
    }
    let status = sandbox.status(name);
    let limits = status["limits"].as_array().unwrap();
    let quota = limits.iter().find(|limit| limit["kind"] == "quota");
    assert_eq!(quota.unwrap()["left"], 9);
}

fn a_turn_within_the_timeout_is_waited_for(sandbox: &Sandbox, name: &str) {
    let wait = format!("leaky wait {name} -r 2/s --timeout 5s");
    let ran = sandbox.run(&format!("{wait} && {wait}"));
    ran.ends_silently(0).takes(0.5);
}

fn keys_and_costs_are_charged(sandbox: &Sandbox, name: &str) {
    for (key, cost, status) in [("a", 7, 0), ("a", 4, 3), ("b", 4, 0), ("a", 3, 0)] {
        let ran = sandbox.run(&format!(
            "leaky wait {name} --quota 10tokens/h/key --key {key} --cost {cost} --timeout 0"
        ));
        ran.has_status(status);
    }
    let too_dear = format!("leaky wait {name} --quota 10tokens/h/key --key c --cost 11");
    sandbox.run(&too_dear).has_status(3).takes(0.0);
}

fn the_limits_in_force_serve_if_none_are_given(sandbox: &Sandbox, name: &str) {
    let ask = format!("leaky wait {name} --timeout 0");
    sandbox.run(&ask).has_status(2);
    sandbox.output(&format!("echo a | leaky --quota 2/h {name}"));
    sandbox.run(&ask).ends_silently(0);
    sandbox.run(&ask).has_status(3);
}

fn a_pause_holds_a_wait(sandbox: &Sandbox, name: &str) {
    let prepare = format!("leaky set {name} -r 100/s && leaky pause {name}");
    sandbox.run(&prepare).has_status(0);
    let ran = sandbox.run(&format!("leaky wait {name} --timeout 0"));
    assert_eq!(ran.has_status(3).out.trim().parse(), Ok(1.0));

    let mut waiter = sandbox.start(&format!("exec leaky wait {name}"));
    pause(500);
    assert!(waiter.0.try_wait().unwrap().is_none());
    sandbox.run(&format!("leaky unpause {name}")).has_status(0);
    assert_eq!(waiter.wait_within(1.0), 0);
}

/// Returns what a script has said a moment after its first message.
fn notices(sandbox: &Sandbox, script: &str) -> String {
    let _run = sandbox.start(script);
    within(3.0, || sandbox.lines("err") > 0);
    pause(300);
    sandbox.read("err")
}

#[track_caller]
fn assert_one_notice(said: &str, limit: &str) {
    let start = format!("leaky: waiting for {limit} until ");
    assert!(
        said.starts_with(&start) && said.ends_with(" UTC\n"),
        "{said}"
    );
    assert_eq!(said.lines().count(), 1, "{said}");
}

fn a_spent_quota_gets_one_notice(sandbox: &Sandbox, name: &str) {
    sandbox.output(&format!("seq 2 | leaky --quota 2/h {name}"));
    for arguments in ["wait", "< <(seq 3)", "-o drop < <(seq 3)"] {
        let said = notices(
            sandbox,
            &format!("exec leaky {arguments} --quota 2/h {name}"),
        );
        assert_one_notice(&said, "quota 2/h");
    }
}

#[test]
fn a_spent_quota_of_a_key_or_a_resumed_batch_gets_one_notice() {
    let sandbox = Sandbox::new();
    let batch = "leaky --quota 2/h --log log --resume -- true";
    sandbox.run(&format!("seq 2 | {batch}")).has_status(0);
    let said = notices(&sandbox, &format!("exec {batch} < <(seq 3 4)"));
    assert_one_notice(&said, "quota 2/h");

    let script = "exec leaky -k 1 --quota 1/h/key --shared a < <(echo a; echo a)";
    assert_one_notice(&notices(&sandbox, script), "quota 1/h/key");
}

#[test]
fn a_wait_that_is_short_or_was_asked_for_gets_no_notice() {
    let runs = [
        "-r 1/m",
        "-r 1/m --shared a",
        "--quota 1/h",
        "--quota 1/25s --shared a",
        "-q --quota 1/h --shared a",
    ]
    .map(|options| {
        let sandbox = Sandbox::new();
        let run = sandbox.start(&format!("exec leaky {options} < <(seq 3) > out"));
        until(|| sandbox.lines("out") == 1);
        (run, sandbox, options)
    });
    pause(300);
    for (_run, sandbox, options) in &runs {
        assert_eq!(sandbox.read("err"), "", "{options}");
    }
}

#[test]
fn wait_needs_a_name() {
    Sandbox::new().run("leaky wait -r 1/s").ends(2, "--shared");
}

#[cfg(feature = "redis")]
#[test]
fn a_timeout_also_ends_the_wait_for_a_store_that_is_down() {
    let port = crate::redis::free_port();
    let wait = format!("leaky wait --shared x --store redis://127.0.0.1:{port} -r 4/s");
    for seconds in [0.0, 1.0] {
        let ran = Sandbox::new().run(&format!("{wait} --timeout {seconds}"));
        ran.ends(1, "cannot reach").takes(seconds);
    }
}
