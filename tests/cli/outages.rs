//! A far side that is down, has a lower limit than it was said to, or refuses one job for ever.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::queues::stop;
use crate::sandbox::{Ran, Running, Sandbox, assert_takes, seq, sorted, until, within};
use crate::slowing::limited_server;

/// Throttles every line while the file `down` exists, and one line while `down-LINE` does. It notes
/// each line in `refused` or `served`.
const JOB: &str = r#"
    if [ -e down ] || [ -e "down-$1" ]; then echo "$1" >> refused; exit 75; fi
    echo "$1" >> served"#;

/// Returns a sandbox with the script `job`, the lines 1 to `jobs` in `in`, and the file `flag`.
fn far_side(jobs: usize, flag: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("job", JOB);
    sandbox.write("in", seq(1..=jobs));
    sandbox.write(flag, "");
    sandbox
}

fn await_outage(sandbox: &Sandbox) {
    within(4.0, || sandbox.read("err").contains("is down"));
}

fn end_outage(sandbox: &Sandbox) {
    std::fs::remove_file(sandbox.path("down")).unwrap();
}

#[track_caller]
fn assert_served_once(sandbox: &Sandbox, jobs: RangeInclusive<usize>) {
    assert_eq!(sorted(&sandbox.read("served")), Vec::from_iter(jobs));
}

#[track_caller]
fn assert_knows_of_no_outage(ran: &Ran) {
    ran.has_status(0);
    assert!(!ran.err.contains("is down"), "{ran:?}");
    assert!(!ran.err.contains("is back"), "{ran:?}");
}

/// Asserts that a run with `--give-up-after 1s` gave up. It takes 2 s to find an outage, of which
/// only the attempts count towards that second.
#[track_caller]
fn assert_gave_up(ran: &Ran, saying: &str) {
    ran.ends(4, saying);
    assert!((2..6).contains(&ran.elapsed.as_secs()), "{ran:?}");
}

/// Asserts that attempts go on, and that no more than one starts in a second.
#[track_caller]
fn assert_only_probes(sandbox: &Sandbox) {
    let (start, before) = (Instant::now(), sandbox.lines("refused"));
    within(4.0, || sandbox.lines("refused") >= before + 3);
    let elapsed = start.elapsed();
    assert!(elapsed > Duration::from_millis(1500), "took {elapsed:?}");
}

#[test]
fn an_outage_is_told_and_waited_out() {
    let sandbox = far_side(100, "down");
    let mut run = sandbox.start("exec leaky -r 40/s -j 4 --retries 3 --log log in -- sh job");
    await_outage(&sandbox);
    let status = sandbox.output(&format!("leaky status {}", run.pid()));
    assert!(status.contains("held by outage"), "{status}");
    assert_only_probes(&sandbox);

    end_outage(&sandbox);
    within(2.0, || sandbox.read("err").contains("is back"));
    assert_eq!(run.wait(), 0, "{}", sandbox.read("err"));
    assert_served_once(&sandbox, 1..=100);
    // The pace is back. A busy machine delays some starts, so the quickest stretch shows that.
    let time = |record: &Value| humantime::parse_rfc3339(record["time"].as_str().unwrap()).unwrap();
    let starts = Vec::from_iter(sandbox.events("started").iter().map(time));
    let after_outage = &starts[starts.len() - 100..];
    let stretches = after_outage
        .windows(5)
        .map(|it| it[4].duration_since(it[0]).unwrap());
    let quickest = stretches.min().unwrap();
    assert!(quickest < Duration::from_millis(150), "{quickest:?}");
    assert!(sandbox.events("pace").is_empty());
    assert_eq!(sandbox.events("down").len(), 1);
    assert_eq!(sandbox.events("up").len(), 1);
}

/// With three jobs, it is a fourth attempt that shows the far side to be down.
#[test]
fn a_few_throttled_jobs_outlast_their_retries_in_an_outage() {
    let sandbox = far_side(3, "down");
    let mut run = sandbox.start("exec leaky -r 20/s --retries 3 in -- sh job");
    await_outage(&sandbox);
    end_outage(&sandbox);
    assert_eq!(run.wait_within(2.5), 0, "{}", sandbox.read("err"));
    assert_served_once(&sandbox, 1..=3);
}

#[test]
fn giving_up_spills_the_jobs_and_a_resume_runs_them() {
    let sandbox = far_side(30, "down");
    let options = "-r 20/s --retries 3 --give-up-after 1s --log log";
    let ran = sandbox.run(&format!("leaky {options} --spill spill in -- sh job"));
    assert_gave_up(&ran, "gave up: the far side");
    assert_eq!(sorted(&sandbox.read("spill")), Vec::from_iter(1..=30));

    end_outage(&sandbox);
    let ran = sandbox.run(&format!("leaky {options} --resume in -- sh job"));
    assert!(!ran.has_status(0).err.contains("is back"), "{ran:?}");
    assert_served_once(&sandbox, 1..=30);
}

#[test]
fn a_restart_forgets_an_outage() {
    for source in ["--log log --resume in", "--queue q --drain"] {
        let sandbox = far_side(30, "down");
        sandbox.add("{1..30}");
        let leaky = format!("leaky -r 20/s --retries 3 {source} -- sh job");
        let run = sandbox.start(&format!("exec {leaky}"));
        await_outage(&sandbox);
        stop(run);

        end_outage(&sandbox);
        let ran = sandbox.run(&leaky);
        assert_knows_of_no_outage(&ran);
        assert_served_once(&sandbox, 1..=30);
    }
}

#[test]
fn an_idle_worker_is_not_held_by_an_outage() {
    let sandbox = far_side(0, "down");
    sandbox.add("{1..30}");
    let _worker = sandbox.worker("-r 20/s --retries 3 -- sh job");
    await_outage(&sandbox);
    let status = || sandbox.output("leaky status --queue q");
    within(1.0, || status().contains("held by outage"));

    // A probe that is running cannot be cancelled, so this may take a second try.
    until(|| {
        sandbox.run("leaky cancel --queue q --on waiting");
        sandbox.queue()["cancelled"] == 30
    });
    within(1.0, || !status().contains("held by outage"));
}

#[test]
fn a_shared_name_keeps_no_outage_of_a_process_that_gave_up() {
    let sandbox = far_side(30, "down");
    let leaky = "leaky --shared x -r 20/s --retries 3 --give-up-after 1s in -- sh job";
    sandbox.run(leaky).ends(4, "gave up: the far side");
    let status = sandbox.output("leaky status --shared x");
    assert!(!status.contains("outage"), "{status}");
    assert_eq!(sandbox.status("--shared x").get("down"), None);

    end_outage(&sandbox);
    assert_knows_of_no_outage(&sandbox.run(leaky));
    assert_served_once(&sandbox, 1..=30);
}

#[test]
fn an_outage_holds_no_other_process_under_the_name() {
    let sandbox = far_side(30, "down");
    let _first = sandbox.start("exec leaky --shared x -r 20/s --retries 3 in -- sh job");
    await_outage(&sandbox);
    let ran = sandbox.run("seq 5 | timeout 9 leaky --shared x -r 20/s");
    assert_knows_of_no_outage(&ran);
    assert_eq!(ran.out, seq(1..=5));
}

const PER_KEY: &str = "-k 1 -r 10/s/key -j 4 --retries 3 --give-up-after 1s";

#[test]
fn a_key_is_given_up_while_the_others_go_on() {
    let sandbox = far_side(0, "down-a");
    sandbox.write("in", "a\nb\n".repeat(41));
    let ran = sandbox.run(&format!("leaky {PER_KEY} --spill spill in -- sh job"));
    ran.ends(4, "gave up on").takes(4.0);
    assert_eq!(sandbox.read("served"), "b\n".repeat(41));
    assert_eq!(sandbox.read("spill"), "a\n".repeat(41));
}

#[test]
fn a_drain_leaves_the_jobs_of_a_key_that_is_down_waiting() {
    let sandbox = far_side(0, "down-a");
    sandbox.add(&"a b ".repeat(10));
    let options = format!("{PER_KEY} -- sh job");
    assert_gave_up(&sandbox.drain(&options), "gave up on");
    assert_eq!(sandbox.read("served"), "b\n".repeat(10));
    assert_eq!(sandbox.queue()["waiting"], 10);

    std::fs::remove_file(sandbox.path("down-a")).unwrap();
    sandbox.drain(&options).has_status(0);
    assert_eq!(sandbox.read("served"), "b\n".repeat(10) + &"a\n".repeat(10));
}

#[test]
fn a_drain_goes_on_when_the_jobs_of_a_key_that_was_given_up_are_cancelled() {
    let sandbox = far_side(0, "down-a");
    sandbox.add(&"a ".repeat(20));
    sandbox.add(&"b ".repeat(60));
    let mut worker = sandbox.worker(&format!("--drain {PER_KEY} -- sh job"));
    until(|| sandbox.read("err").contains("gave up on"));
    until(|| sandbox.run("leaky cancel --queue q {1..20}").status == 0);
    worker.wait();
    assert_eq!(sandbox.read("served"), "b\n".repeat(60));
    assert_eq!(sandbox.queue()["waiting"], 0);
}

/// Starts two runs under one name, which have `jobs` lines each and both write to `err`.
fn start_pair(sandbox: &Sandbox, jobs: usize, options: &str) -> [Running; 2] {
    [1, jobs + 1].map(|first| {
        let lines = format!("<(seq {first} {})", first + jobs - 1);
        sandbox.start(&format!("exec leaky --shared x {lines} {options} 2>> err"))
    })
}

#[test]
#[ignore = "needs curl"]
fn processes_under_one_name_find_a_limit_together() {
    let (sandbox, server) = (Sandbox::new(), limited_server());
    let curl = format!("curl -sS {}/{{}} >> served", server.url);
    let start = Instant::now();
    for mut run in start_pair(&sandbox, 70, &format!("-r 60/s -j 4 --retries 3 -- {curl}")) {
        assert_eq!(run.wait(), 0, "{}", sandbox.read("err"));
    }
    assert_takes(start.elapsed(), 6.8);
    assert_served_once(&sandbox, 1..=140);
    // At the limit given, two requests would be refused for each one that is taken.
    let refused = server.requests().len() - 140;
    assert!(refused < 40, "{refused}");
}

#[test]
fn one_job_that_is_always_refused_slows_no_other() {
    let sandbox = far_side(121, "down-10");
    let start = Instant::now();
    let _run = sandbox.start("exec leaky -r 40/s -j 4 --retries 3 --log log in -- sh job");
    until(|| sandbox.lines("served") == 120);
    assert_takes(start.elapsed(), 3.0);
    assert!(sandbox.events("pace").is_empty());
    assert!(sandbox.events("down").is_empty());
}

#[test]
fn a_job_that_waits_for_a_retry_keeps_its_key_in_order() {
    let sandbox = Sandbox::new();
    let job = r#"[ "$1 $LEAKY_ATTEMPT" != "a create 1" ] || exit 75; echo "$1" >> served"#;
    sandbox.write("job", job);
    sandbox.write("in", "a create\na update\nb create\na delete\n");
    let ran = sandbox.run("leaky -r 50/s -k 1 -j 1/key --retries 2 in -- sh job");
    ran.has_status(0);
    let served = sandbox.read("served");
    assert_eq!(served, "b create\na create\na update\na delete\n");
}

#[test]
fn probes_keep_their_gap_when_each_key_has_one_slot() {
    let sandbox = far_side(0, "down");
    sandbox.write("in", "a\nb\nc\n".repeat(2));
    let _run = sandbox.start("exec leaky -r 20/s -k 1 -j 1/key --retries 5 in -- sh job");
    await_outage(&sandbox);
    assert_only_probes(&sandbox);
}
