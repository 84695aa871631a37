//! The pace under throttling: for one run, for one key, and across a shared name.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::sandbox::{Running, Sandbox, assert_takes, pause, seq, until, within};
use crate::server::{Reply, Server};

/// Starts a server that takes 20 requests a second with a burst of 3, and answers 429 to the rest.
/// It prints the number in the path of each request that it takes.
pub fn limited_server() -> Server {
    const INTERVAL: Duration = Duration::from_millis(50);
    let due = std::sync::Mutex::new(Instant::now());
    Server::scripted(move |request, _| {
        let mut due = due.lock().unwrap();
        if *due > request.time + INTERVAL * 2 {
            return Reply::status(429);
        }
        *due = request.time.max(*due) + INTERVAL;
        Reply::ok(&format!("{}\n", &request.path[1..]))
    })
}

fn paces(sandbox: &Sandbox) -> Vec<f64> {
    let records = sandbox.events("pace");
    let rates = records.iter().filter_map(|record| record["rate"].as_f64());
    rates.collect()
}

/// Starts a long run that is told too high a limit, and waits until it has slowed down.
fn start_slowed(sandbox: &Sandbox, server: &Server) -> Running {
    sandbox.write("in", seq(1000..7000));
    let curl = format!("curl -sS {}/{{}} >> served", server.url);
    let run = sandbox.start(&format!(
        "exec leaky -r 100/s -j 8 --retries 3 --log log in -- {curl}"
    ));
    until(|| sandbox.lines("served") >= 50);
    run
}

#[test]
#[ignore = "needs curl"]
fn the_eta_follows_the_learned_pace() {
    let (sandbox, server) = (Sandbox::new(), limited_server());
    let run = start_slowed(&sandbox, &server);
    // The limit given would take one minute, and the real one takes five.
    let eta = || sandbox.status(run.pid())["eta"].as_f64().unwrap();
    within(2.0, || (200.0..600.0).contains(&eta()));
}

#[test]
#[ignore = "needs curl"]
fn setting_a_rate_forgets_the_learned_pace() {
    let (sandbox, server) = (Sandbox::new(), limited_server());
    let run = start_slowed(&sandbox, &server);
    let pid = run.pid();
    sandbox.run(&format!("leaky pause {pid}")).has_status(0);
    pause(300);
    assert!(sandbox.status(pid)["slowed_to"].is_number());
    sandbox
        .run(&format!("leaky set {pid} -r 100/s"))
        .has_status(0);
    assert!(sandbox.status(pid)["slowed_to"].is_null());

    let before = server.requests().len();
    sandbox.run(&format!("leaky unpause {pid}")).has_status(0);
    until(|| server.requests().len() >= before + 6);
    let requests = server.requests();
    let span = requests[before + 5].time - requests[before].time;
    assert!(span < Duration::from_millis(190), "{span:?}");
}

#[test]
#[ignore = "needs curl"]
fn throttling_lowers_the_pace_to_the_real_limit() {
    let (sandbox, server) = (Sandbox::new(), limited_server());
    let mut run = start_slowed(&sandbox, &server);
    run.signal(Signal::USR1);
    within(1.0, || sandbox.read("err").contains("slowed to "));
    run.signal(Signal::TERM);
    run.wait();

    let paces = paces(&sandbox);
    // A busy machine can make one estimate too low, and the pace also rises to look for a higher
    // limit. So only some of the paces are near the real one.
    let is_near_the_limit = |pace| (10.0..=25.0).contains(pace);
    assert!(paces.iter().any(is_near_the_limit), "{paces:?}");
    assert!(paces.iter().all(|&pace| pace <= 100.0), "{paces:?}");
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
    let changes = sandbox.events("down");
    assert!(sandbox.events("pace").is_empty());
    assert!(!changes.is_empty());
    assert!(changes.iter().all(|change| change["key"] == "busy"));
}

#[test]
#[ignore = "needs curl"]
fn a_slowdown_holds_for_every_process_under_a_shared_name() {
    let (sandbox, server) = (Sandbox::new(), limited_server());
    let leaky = "leaky -r 100/s -j 8 --shared x --retries 3";
    let ran = sandbox.run(&format!("seq 20 | {leaky} -- curl -sS {}/{{}}", server.url));
    ran.ends(0, "slowing down");

    // This process is never throttled, and the limit alone would let it end in 0.1 s.
    let ran = sandbox.run(&format!("seq 11 | {leaky} -- true"));
    ran.has_status(0);
    assert!(ran.elapsed.as_secs_f64() > 0.25, "{ran:?}");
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
