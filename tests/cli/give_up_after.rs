//! What counts towards `--give-up-after`, and what leaky says of the jobs that keep failing.

use serde_json::json;

use crate::api::Api;
use crate::results::assert_has;
use crate::sandbox::{Sandbox, pause, seq, sorted, until, within};

#[test]
#[ignore = "needs curl"]
fn the_wait_for_a_quota_does_not_count() {
    let api = Api::failing(500, |call| call.number <= 6);
    let options = "-r 2/s --quota 6/10s --retries 3 --give-up-after 5s";
    let ran = Sandbox::new().run(&format!("seq 6 | leaky {options} -- {}", api.curl()));
    ran.has_status(0);
    assert_eq!(sorted(&api.served()), Vec::from_iter(1..=6));
}

#[test]
#[ignore = "needs curl"]
fn a_pause_does_not_count() {
    let (sandbox, api) = (Sandbox::new(), Api::failing(429, |_| true));
    sandbox.write("in", seq(1..=30));
    let options = "-r 20/s --retry-on 429 --give-up-after 6s";
    let mut run = sandbox.start(&format!("exec leaky {options} in -- {}", api.curl()));
    within(4.0, || sandbox.read("err").contains("is down"));
    let pid = run.pid();
    sandbox.run(&format!("leaky pause {pid}")).has_status(0);
    pause(6500);

    let before = api.exchanges().len();
    sandbox.run(&format!("leaky unpause {pid}")).has_status(0);
    within(3.0, || api.exchanges().len() > before);
    pause(300);
    let said = sandbox.read("err");
    assert!(!said.contains("gave up"), "{said}");
    assert_eq!(run.wait_within(6.0), 4);
    assert!(sandbox.read("err").contains("gave up: the far side"));
}

#[test]
#[ignore = "needs curl"]
fn a_lone_job_fails_when_the_time_has_run_out() {
    let (sandbox, api) = (Sandbox::new(), Api::failing(429, |_| true));
    let options = "-r 20/s --retry-on 429 --give-up-after 1s --log log";
    let ran = sandbox.run(&format!("echo a | leaky {options} -- {}", api.curl()));
    ran.has_status(4);
    // The third attempt comes after 1.5 s, and the job still has retries then.
    assert!((2..=3).contains(&api.attempts("a")), "{ran:?}");
    let counts = json!({"failed": 1, "waiting": 0});
    assert_has(&sandbox.status("--log log"), counts);
}

#[test]
#[ignore = "needs curl"]
fn giving_up_names_the_job_that_blocks_its_key() {
    let (sandbox, api) = (Sandbox::new(), Api::failing(500, |call| call.job == "a/1"));
    sandbox.write("in", "a/1\na/2\n");
    let options = "-d / -k 1 -r 20/s/key -j 1/key --retry-on transient --give-up-after 9s";
    let ran = sandbox.run(&format!("leaky {options} --log log in -- {}", api.curl()));
    ran.ends(4, "gave up on");
    let attempts = api.attempts("a/1");
    assert!(attempts > 4, "{ran:?}");
    ran.ends(4, &format!("line 1: HTTP 500, after {attempts} attempts"));
    assert!(!ran.err.contains("line 2:"), "{ran:?}");
    assert_eq!(api.attempts("a/2"), 0);

    let status = sandbox.status("--log log");
    assert_has(&status, json!({"waiting": 2, "failed": 0}));
    assert_eq!(status["jobs"].as_array().unwrap().len(), 1, "{status}");
    let listed = json!({"state": "waiting", "attempts": attempts, "http": 500});
    assert_has(&status["jobs"][0], listed);
}

#[test]
#[ignore = "needs curl"]
fn status_names_a_waiting_job_after_its_fifth_attempt() {
    let (sandbox, api) = (Sandbox::new(), Api::failing(429, |_| true));
    sandbox.add("refund");
    let _worker = sandbox.worker(&format!("-r 20/s --retry-on 429 -- {}", api.curl()));
    let await_backoff = |attempts| {
        within(6.0, || api.attempts("refund") == attempts);
        until(|| sandbox.queue()["running"] == 0);
    };
    await_backoff(4);
    assert_has(&sandbox.queue(), json!({"waiting": 1, "jobs": []}));

    await_backoff(5);
    let job = &sandbox.queue()["jobs"][0];
    let listed = json!({"id": 1, "state": "waiting", "attempts": 5, "http": 429});
    assert_has(job, listed);
    let cause = job["cause"].as_str().unwrap();
    let text = sandbox.output("leaky status --queue q");
    let names_job = |line: &str| line.contains("refund") && line.contains(cause);
    assert!(text.lines().any(names_job), "{text}");
}

#[test]
fn a_second_wait_counts_for_a_job_that_blocks_its_key() {
    let sandbox = Sandbox::new();
    let job = "echo Retry-After: $((LEAKY_ATTEMPT == 1 ? 1 : 600)) >&2; exit 75";
    sandbox.write("job", job);
    let options = "-k 1 -r 20/s/key -j 1/key --retry-on throttled --give-up-after 2s";
    let ran = sandbox.run(&format!("printf 'a\\na\\n' | leaky {options} -- sh job"));
    ran.ends(4, "gave up on").takes(3.0);
}
