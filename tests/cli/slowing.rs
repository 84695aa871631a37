//! The pace under throttling: for one run, for one key, and across a shared name.

use std::time::Instant;

use rustix::process::Signal;

use crate::sandbox::{Sandbox, assert_takes, pause, until, within};
use crate::server::{Reply, Server};

/// Throttles the first attempt at line 20.
const THROTTLED_ONCE: &str = r#"[ "$1 $LEAKY_ATTEMPT" != "20 1" ] || exit 75"#;

fn paces(sandbox: &Sandbox) -> Vec<f64> {
    let records = sandbox.events("pace");
    let rates = records.iter().filter_map(|record| record["rate"].as_f64());
    rates.collect()
}

#[test]
fn throttling_lowers_the_pace_which_creeps_back_under_the_limit() {
    let sandbox = Sandbox::new();
    sandbox.write("job", THROTTLED_ONCE);
    let mut run =
        sandbox.start("exec leaky -r 40/s -j 8 --retries 1 --log log <(seq 9999) -- sh job");
    within(2.0, || sandbox.read("err").contains("slowing down"));
    run.signal(Signal::USR1);
    within(1.0, || sandbox.read("err").contains("slowed to "));
    until(|| sandbox.events("pace").len() >= 2);
    run.signal(Signal::TERM);
    run.wait();

    let paces = paces(&sandbox);
    assert!((10.0..=32.0).contains(&paces[0]), "{paces:?}");
    assert!(paces.is_sorted(), "{paces:?}");
    assert!(paces.iter().all(|&pace| pace <= 40.0), "{paces:?}");
    assert_eq!(sandbox.read("err").matches("slowing down").count(), 1);
}

#[test]
fn without_retries_the_pace_never_changes() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "echo Retry-After: 600 >&2; exit 75");
    let ran = sandbox.run("seq 21 | leaky -r 20/s --log log -- sh job");
    ran.has_status(4).takes(1.0);
    assert_eq!(sandbox.events("finished")[0]["throttled"], true);
    assert!(sandbox.events("pace").is_empty());
    assert!(sandbox.events("paused").is_empty());
}

#[test]
fn a_throttled_attempt_is_free_while_other_jobs_succeed() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "[ $1 != 1 ] || [ $LEAKY_ATTEMPT = 3 ] || exit 75");
    let ran = sandbox.run("seq 60 | leaky -r 30/s -j 4 --retries 1 --log log -- sh job");
    ran.has_status(0);
    assert_eq!(sandbox.events("started").len(), 62);
}

#[test]
fn a_wait_holds_for_all_keys_unless_a_limit_is_per_key() {
    for (limit, started) in [("10/s", 1), ("10/s/key", 4)] {
        let sandbox = Sandbox::new();
        sandbox.write(
            "job",
            "[ $1 = b ] || { echo Retry-After: 600 >&2; exit 1; }",
        );
        sandbox.write("lines", "a\na\nb\nb\nb\n");
        let script = format!("exec leaky -k 1 -r {limit} --retries 1 --log log lines -- sh job");
        let _run = sandbox.start(&script);
        within(2.0, || !sandbox.events("paused").is_empty());
        within(1.0, || sandbox.events("started").len() >= started);
        pause(500);
        assert_eq!(sandbox.events("started").len(), started, "{limit}");
        let names_key = sandbox.events("paused")[0]["key"] == "a";
        assert_eq!(names_key, limit.ends_with("key"));
    }
}

#[test]
#[ignore = "needs curl"]
fn one_throttled_host_slows_no_other() {
    let sandbox = Sandbox::new();
    let busy = Server::scripted(|_, _| Reply::status(429));
    let healthy = Server::start();
    let pair = format!("busy {}/\nhealthy {}/\n", busy.url, healthy.url);
    sandbox.write("lines", pair.repeat(31));
    let start = Instant::now();
    let _run = sandbox.start(
        "exec leaky -k 1 -r 10/s/key -j 8 --retries 3 --log log --fields lines -- curl -fsS {2}",
    );
    until(|| healthy.requests().len() == 31);
    assert_takes(start.elapsed(), 3.0);
    assert!(busy.requests().len() < 28);
    let changes = sandbox.events("pace");
    assert!(!changes.is_empty());
    assert!(changes.iter().all(|change| change["key"] == "busy"));
}

#[test]
fn a_slowdown_holds_for_every_process_under_a_shared_name() {
    let sandbox = Sandbox::new();
    sandbox.write("job", THROTTLED_ONCE);
    let ran = sandbox.run("seq 20 | leaky -r 40/s -j 8 --shared x --retries 1 -- sh job");
    ran.ends(0, "slowing down");

    // This process is never throttled, and the limit alone would let it end in one second.
    let start = Instant::now();
    let ran = sandbox.run("seq 41 | leaky -r 40/s -j 8 --shared x --retries 1 -- true");
    ran.has_status(0);
    let elapsed = start.elapsed();
    assert!(elapsed.as_secs_f64() > 1.2, "took {elapsed:?}");
}

#[test]
fn a_wait_for_one_key_is_shared_for_that_key_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "echo Retry-After: 600 >&2; exit 1");
    let limits = "-k 1 -r 1k/s/key --shared x";
    let _setter = sandbox.start(&format!("exec leaky {limits} --retries 1 <<< a -- sh job"));
    let meter = |key| sandbox.run(&format!("echo {key} | leaky -q {limits} -c 0 -o drop"));
    until(|| sandbox.read("err").contains("pausing"));
    within(2.0, || meter("a").out.is_empty());
    assert_eq!(meter("b").out, "b\n");
}
