//! A waiting job keeps one state and one place when it is cancelled, retried, dropped or held.

use std::io::Write;
use std::time::Duration;

use serde_json::json;

use crate::api::Api;
use crate::results::assert_has;
use crate::sandbox::{Sandbox, pause, until, within};

#[test]
#[ignore = "needs curl"]
fn a_job_that_is_cancelled_and_retried_waits_once_at_the_back() {
    let sandbox = Sandbox::new();
    let api = Api::failing(500, |call| call.job == "a" && call.attempt == 1);
    sandbox.add("a b c");
    sandbox.run("leaky pause --queue q").has_status(0);
    let options = "--drain -r 20/s --retries 1 --log log";
    let mut worker = sandbox.worker(&format!("{options} -- {}", api.curl()));
    until(|| sandbox.events("accepted").len() == 3);
    for verb in ["cancel", "retry", "cancel", "retry"] {
        assert_eq!(sandbox.output(&format!("leaky {verb} --queue q 1")), "1\n");
        pause(300);
    }
    sandbox.run("leaky unpause --queue q").has_status(0);
    assert_eq!(worker.wait(), 0, "{}", sandbox.read("err"));

    let calls = Vec::from_iter(api.exchanges().into_iter().map(|it| it.call));
    let jobs = Vec::from_iter(calls.iter().map(|call| &call.job));
    assert_eq!(jobs, ["b", "c", "a", "a"]);
    let backoff = calls[3].time - calls[2].time;
    assert!(backoff >= Duration::from_millis(500), "{backoff:?}");
    let counts = json!({"read": 3, "delivered": 3, "failed": 0, "undelivered": 0});
    assert_has(&sandbox.events("summary")[0], counts);
}

#[test]
#[ignore = "needs curl"]
fn cancelling_a_job_in_its_backoff_frees_its_key() {
    let (sandbox, api) = (Sandbox::new(), Api::failing(500, |call| call.job == "a/1"));
    sandbox.add("a/1 a/2");
    let options = "-d / -k 1 -r 20/s -j 1/key --retries 9";
    let _worker = sandbox.worker(&format!("{options} -- {}", api.curl()));
    // The backoff after the fourth attempt is 4 s.
    until(|| api.attempts("a/1") == 4);
    until(|| sandbox.job(1)["state"] == "waiting");
    sandbox.output("leaky cancel --queue q 1");
    within(1.0, || api.served() == "a/2\n");
    assert_eq!(api.attempts("a/1"), 4);
}

#[cfg(target_os = "linux")]
#[test]
fn one_slot_a_key_from_set_holds_a_key_whose_command_outlived_a_crash() {
    let sandbox = Sandbox::new();
    let job = r#"echo "$1" >> ran; while [ "$1" = a/1 ] && [ -e hold ]; do sleep 0.05; done"#;
    sandbox.write("job", job);
    sandbox.write("hold", "");
    let options = "-d / -k 1 -r 50/s -j 4 -- sh job";
    let worker = sandbox.worker(options);
    sandbox.run("leaky set --queue q -j 1/key").has_status(0);
    sandbox.add("a/1 a/2");
    until(|| sandbox.read("ran") == "a/1\n");
    // Once the worker answers, it has noted the command's process id.
    sandbox.status(worker.pid());
    crate::queues::crash(worker);

    let _worker = sandbox.worker(options);
    sandbox.add("b/1");
    until(|| sandbox.read("ran").contains("b/1"));
    pause(500);
    assert_eq!(sandbox.read("ran"), "a/1\nb/1\n");
    std::fs::remove_file(sandbox.path("hold")).unwrap();
    within(2.0, || sandbox.read("ran") == "a/1\nb/1\na/2\n");
}

#[test]
fn a_retry_that_is_dropped_stays_waiting_and_gets_no_result() {
    let sandbox = Sandbox::new();
    sandbox.write("job", r#"echo "$1" >> ran; [ "$1" != a ]"#);
    let options = "-r 1/3s -c 2 -o drop-oldest --retries 3 --log log --results results";
    let mut run = sandbox.start(&format!("exec leaky {options} -- sh job"));
    let mut input = run.0.stdin.take().unwrap();
    input.write_all(b"a\n").unwrap();
    until(|| !sandbox.events("finished").is_empty());
    // After its backoff, the retry is the oldest line that waits for the limit.
    pause(800);
    input.write_all(b"b\nc\n").unwrap();
    drop(input);
    run.wait();

    assert_eq!(sandbox.read("ran"), "a\nb\nc\n");
    let results = sandbox.records("results");
    let lines = Vec::from_iter(results.iter().map(|result| &result["line"]));
    assert_eq!(lines, ["b", "c"]);
    let states = json!({"ok": 2, "waiting": 1, "failed": 0});
    assert_has(&sandbox.status("--log log"), states);
    let counts = json!({"delivered": 2, "dropped": 1, "failed": 0});
    assert_has(&sandbox.events("summary")[0], counts);
}
