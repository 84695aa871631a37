//! `status`, `set`, `pause` and `unpause` on a shared name.

use serde_json::json;

use crate::sandbox::{Sandbox, pause, seq, until, within};
use crate::stores::in_each_store;

in_each_store!(
    status_shows_what_is_left,
    set_reaches_every_process_in_a_long_wait,
    set_slows_a_busy_process,
    limits_stay_until_they_are_cleared,
    a_pause_holds_every_process,
    a_capacity_in_time_follows_set,
);

fn a_capacity_in_time_follows_set(sandbox: &Sandbox, name: &str) {
    let runs = ["drop-oldest", "drop", "fail", "block"].map(|policy| {
        let input = "< <(seq 2000; exec sleep 10) > /dev/null";
        sandbox.start(&format!(
            "exec leaky -r 100/s -c 30s -o {policy} {name} {input}"
        ))
    });
    for run in &runs {
        until(|| sandbox.status(run.pid())["waiting"].as_u64() > Some(1000));
    }
    sandbox
        .run(&format!("leaky set {name} -r 1/s"))
        .has_status(0);
    for run in &runs {
        within(2.0, || sandbox.status(run.pid())["limits"][0] == "rate 1/s");
    }
    pause(200);
    let waiting = sandbox.status(runs[0].pid())["waiting"].as_u64().unwrap();
    assert!((20..=30).contains(&waiting), "{waiting}");
    for run in &runs[1..] {
        let status = sandbox.status(run.pid());
        let (waiting, delivered) = (&status["waiting"], &status["delivered"]);
        assert!(
            waiting.as_u64().unwrap() + delivered.as_u64().unwrap() == 2000,
            "{status}"
        );
    }
}

fn status_shows_what_is_left(sandbox: &Sandbox, name: &str) {
    assert_eq!(sandbox.status(name)["limits"], json!([]));
    sandbox.output(&format!("seq 3 | leaky --quota 100/h {name}"));
    let status = sandbox.status(name);
    let quota = json!({"limit": "100/h", "kind": "quota", "left": 97});
    assert_eq!(status["limits"], json!([quota]));
    assert_eq!(status["paused"], false);
    assert_eq!(status["set"], false);
    let text = sandbox.output(&format!("leaky status {name}"));
    assert!(text.contains("100/h") && text.contains("97"), "{text}");
}

fn set_reaches_every_process_in_a_long_wait(sandbox: &Sandbox, name: &str) {
    let start = |output| {
        sandbox.start(&format!(
            "exec leaky --quota 4/h -c 100 {name} < <(seq 10) > {output}"
        ))
    };
    let mut runs = [start("a"), start("b")];
    let total = || sandbox.lines("a") + sandbox.lines("b");
    until(|| total() == 4);
    for run in &runs {
        within(1.0, || sandbox.status(run.pid())["held_by"] == "limit");
    }

    sandbox.output(&format!("leaky set {name} --quota 7/h"));
    within(1.0, || total() >= 7);
    pause(400);
    assert_eq!(total(), 7);

    sandbox.output(&format!("leaky set {name} --quota 100/h"));
    for run in &mut runs {
        assert_eq!(run.wait_within(1.0), 0);
    }
    assert_eq!(total(), 20);
}

fn set_slows_a_busy_process(sandbox: &Sandbox, name: &str) {
    let _run = sandbox.start(&format!(
        "exec leaky -r 100/s {name} --log log < <(seq 2000) > out"
    ));
    until(|| sandbox.lines("out") > 0);
    sandbox.output(&format!("leaky set {name} -r 2/s"));
    within(1.0, || sandbox.events("changed").len() == 1);
    pause(200);
    let before = sandbox.lines("out");
    pause(900);
    assert!(sandbox.lines("out") <= before + 2);
}

fn limits_stay_until_they_are_cleared(sandbox: &Sandbox, name: &str) {
    sandbox.output(&format!("leaky set {name} --quota 5/h"));
    assert_eq!(sandbox.status(name)["set"], true);
    assert_eq!(sandbox.output(&format!("seq 2 | leaky {name}")), seq(1..=2));

    let meter = |limit| sandbox.run(&format!("seq 20 | leaky {limit} -c 0 -o drop {name}"));
    assert_eq!(meter("--quota 50/h").ends(0, "following").out, seq(1..=3));

    sandbox.output(&format!("leaky set {name} --clear"));
    assert_eq!(sandbox.status(name)["set"], false);
    assert_eq!(meter("--quota 9/h").has_status(0).out, seq(1..=4));
}

fn a_pause_holds_every_process(sandbox: &Sandbox, name: &str) {
    let start = |output| {
        sandbox.start(&format!(
            "exec leaky -r 50/s {name} < <(seq 2000) > {output}"
        ))
    };
    let early = start("early");
    until(|| sandbox.lines("early") > 0);
    sandbox.run(&format!("leaky pause {name}")).has_status(0);
    assert_eq!(sandbox.status(name)["paused"], true);
    within(1.0, || sandbox.status(early.pid())["held_by"] == "pause");

    let before = sandbox.lines("early");
    let _late = start("late");
    pause(700);
    assert_eq!((sandbox.lines("early"), sandbox.lines("late")), (before, 0));

    sandbox.run(&format!("leaky unpause {name}")).has_status(0);
    within(1.0, || {
        sandbox.lines("early") > before && sandbox.lines("late") > 0
    });
}
