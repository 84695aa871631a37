//! `set`, `pause` and `unpause` on one process.

use std::io::Write;
use std::time::Instant;

use rustix::process::Signal;
use serde_json::json;

use crate::sandbox::{Running, Sandbox, assert_takes, pause, seq, until, within};

/// Starts a run on 2000 lines, and waits for the first to reach the file `out`.
fn start(sandbox: &Sandbox, options: &str) -> Running {
    sandbox.write("in", seq(1..=2000));
    let run = sandbox.start(&format!("exec leaky {options} in > out"));
    until(|| sandbox.lines("out") > 0);
    run
}

/// Sends a verb that must succeed.
#[track_caller]
fn steer(sandbox: &Sandbox, run: &Running, verb: &str, options: &str) {
    let ran = sandbox.run(&format!("leaky {verb} {} {options}", run.pid()));
    ran.has_status(0);
}

#[test]
fn a_run_that_blocks_reads_further_ahead_at_a_higher_rate() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("exec leaky -r 1/s -c 1m < <(seq 100000) > out");
    until(|| sandbox.status(run.pid())["waiting"] == 60);
    let set = sandbox.run(&format!("leaky set {} -r 50/s", run.pid()));
    set.has_status(0);
    within(2.0, || sandbox.status(run.pid())["waiting"] == 3000);
}

#[test]
fn a_run_in_crons_environment_is_sped_up_slowed_and_paused() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=2000));
    let run = sandbox.start("exec env -i \"$(command -v leaky)\" -r 1/h --log log in > out");
    until(|| sandbox.lines("out") == 1);

    let set = format!("TMPDIR=/nowhere leaky set {} -r 200/s", run.pid());
    assert_eq!(sandbox.output(&set), "");
    within(1.0, || sandbox.lines("out") > 20);

    steer(&sandbox, &run, "set", "-r 2/s");
    let before = sandbox.lines("out");
    pause(900);
    assert!(sandbox.lines("out") <= before + 2);

    steer(&sandbox, &run, "pause", "");
    steer(&sandbox, &run, "unpause", "");
    within(1.0, || sandbox.events("unpaused").len() == 1);
    let changes = sandbox.events("changed");
    assert_eq!(changes.len(), 2);
    assert!(changes.iter().all(|change| change.get("limits").is_some()));
    assert_eq!(sandbox.events("paused")[0].get("wait"), None);
}

#[test]
fn set_replaces_the_limit_given_and_keeps_the_others() {
    let sandbox = Sandbox::new();
    let run = start(&sandbox, "-r 10/s --quota 50/m --quota 100/h");
    let limits = || sandbox.status(run.pid())["limits"].clone();
    steer(&sandbox, &run, "set", "--quota 200/h");
    let kept = limits();
    assert_eq!(kept.as_array().unwrap().len(), 3);
    for limit in ["rate 10/s", "quota 50/m", "quota 200/h"] {
        assert!(kept.as_array().unwrap().contains(&json!(limit)), "{kept}");
    }
    // No quota has this period, so the new one replaces both.
    steer(&sandbox, &run, "set", "--quota 70/s");
    assert_eq!(limits(), json!(["rate 10/s", "quota 70/s"]));
}

#[test]
fn what_was_spent_counts_against_a_new_quota() {
    let sandbox = Sandbox::new();
    let run = start(&sandbox, "--quota 3/h -c 100");
    steer(&sandbox, &run, "set", "--quota 5/h");
    within(1.0, || sandbox.lines("out") >= 5);
    pause(300);
    assert_eq!(sandbox.read("out"), seq(1..=5));
}

#[test]
fn a_lowered_quota_refuses_a_waiting_line_that_it_could_never_allow() {
    for options in ["", "-k 1", "--shared x"] {
        let sandbox = Sandbox::new();
        sandbox.write("in", "a 1\na 90\na 2\n");
        let limits = "-r 1/h --quota 100tokens/s --cost 2 -c 10";
        let mut run = sandbox.start(&format!("exec leaky {limits} {options} in > out 2> err"));
        until(|| sandbox.lines("out") == 1);
        let target = match options {
            "--shared x" => options.to_owned(),
            _ => run.pid().to_string(),
        };
        sandbox.output(&format!("leaky set {target} -r 100/s --quota 10tokens/s"));
        assert_eq!(run.wait(), 3, "{options}");
        assert_eq!(sandbox.read("out"), "a 1\na 2\n");
        assert!(
            sandbox
                .read("err")
                .contains("line 2: costs more than the whole quota")
        );
    }
}

#[test]
fn a_raised_limit_takes_a_line_that_was_too_dear_for_the_old_one() {
    for option in ["quota", "rate"] {
        let sandbox = Sandbox::new();
        let script = format!("exec leaky --{option} 10tokens/h --cost 1 > out 2>&1");
        let mut run = sandbox.start(&script);
        steer(&sandbox, &run, "set", &format!("--{option} 100tokens/h"));
        let limits = &sandbox.status(run.pid())["limits"];
        assert_eq!(*limits, json!([format!("{option} 100tokens/h")]));
        run.0.stdin.take().unwrap().write_all(b"90\n").unwrap();
        assert_eq!(run.wait(), 0);
        assert_eq!(sandbox.read("out"), "90\n");
    }
}

#[test]
fn a_burst_can_be_set_and_outlives_a_change_of_rate() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("exec leaky -r 1/s -c 100 > out");
    steer(&sandbox, &run, "set", "-b 50");
    steer(&sandbox, &run, "set", "-r 25/s");
    pause(2200);
    let mut input = run.0.stdin.take().unwrap();
    input.write_all(seq(1..=50).as_bytes()).unwrap();
    within(0.0, || sandbox.lines("out") == 50);
}

#[test]
fn a_change_that_does_not_fit_the_run_is_refused() {
    let sandbox = Sandbox::new();
    let run = start(&sandbox, "-r 10/s");
    for options in ["", "-r 5tokens/s", "-r 1/s/key", "-j 2", "-r fast"] {
        let ran = sandbox.run(&format!("leaky set {} {options}", run.pid()));
        ran.has_status(2);
    }
    assert_eq!(sandbox.status(run.pid())["limits"], json!(["rate 10/s"]));
}

#[test]
fn a_sharing_process_takes_job_slots_but_no_limits() {
    let sandbox = Sandbox::new();
    let run =
        sandbox.start("exec leaky -r 100/s --shared x --log log < <(yes 3 | head) -- sleep > out");
    let ran = sandbox.run(&format!("leaky set {} -r 5/s", run.pid()));
    ran.ends(2, "leaky set --shared x");
    steer(&sandbox, &run, "set", "-j 3");
    within(1.0, || sandbox.status(run.pid())["running"] == 3);
    within(1.0, || !sandbox.events("changed").is_empty());
    assert!(sandbox.events("changed")[0].get("jobs").is_some());
}

#[test]
fn a_pause_lets_nothing_out_and_earns_no_credit() {
    let sandbox = Sandbox::new();
    let run = start(&sandbox, "-r 20/s");
    steer(&sandbox, &run, "pause", "");
    let before = sandbox.lines("out");
    pause(1000);
    assert_eq!(sandbox.lines("out"), before);
    assert_eq!(sandbox.status(run.pid())["paused"], true);
    let text = sandbox.output(&format!("leaky status {}", run.pid()));
    assert!(text.contains("held by pause"), "{text}");

    let unpaused = Instant::now();
    steer(&sandbox, &run, "unpause", "");
    within(1.0, || sandbox.lines("out") >= before + 11);
    assert_takes(unpaused.elapsed(), 0.49);
}

#[test]
fn running_commands_finish_during_a_pause() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start(
        "exec leaky -r 100/s < <(seq 2) -- timeout 9 sh -c 'echo $1 >> started; until test -e go; \
         do sleep 0.02; done; echo $1' sh > out",
    );
    until(|| sandbox.lines("started") == 1);
    steer(&sandbox, &run, "pause", "");
    sandbox.write("go", "");
    within(1.0, || sandbox.status(run.pid())["delivered"] == 1);
    pause(300);
    assert_eq!(sandbox.read("started"), "1\n");
    steer(&sandbox, &run, "unpause", "");
    assert_eq!(run.wait_within(1.0), 0);
    assert_eq!(sandbox.read("out"), seq(1..=2));
}

#[test]
fn a_paused_run_can_be_stopped() {
    let sandbox = Sandbox::new();
    let mut run = start(&sandbox, "-r 20/s -c 5000 --spill spill");
    steer(&sandbox, &run, "pause", "");
    run.signal(Signal::TERM);
    assert_eq!(run.wait_within(1.0), 143);
    assert_eq!(sandbox.read("out") + &sandbox.read("spill"), seq(1..=2000));
}
