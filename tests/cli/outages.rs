//! A far side that is down, has a lower limit than it was said to, or refuses one job for ever.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use crate::queues::stop;
use crate::sandbox::{Running, Sandbox, assert_takes, pause, seq, sorted, until, within};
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

/// With three jobs, it is a last retry that shows the far side to be down.
#[test]
fn the_failure_that_shows_an_outage_is_not_held_against_its_job() {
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
    ran.ends(4, "gave up: the far side").takes(3.0);
    assert_eq!(sorted(&sandbox.read("spill")), Vec::from_iter(1..=30));

    end_outage(&sandbox);
    let ran = sandbox.run(&format!("leaky {options} --resume in -- sh job"));
    ran.ends(0, "is back");
    assert_served_once(&sandbox, 1..=30);
}

#[test]
fn a_resumed_run_knows_that_the_far_side_is_down() {
    let sandbox = far_side(30, "down");
    let leaky = "exec leaky -r 20/s --retries 3 --log log --resume in -- sh job";
    let mut run = sandbox.start(leaky);
    await_outage(&sandbox);
    run.signal(Signal::TERM);
    assert_eq!(run.wait_within(1.0), 143);

    let mut run = sandbox.start(leaky);
    assert_only_probes(&sandbox);
    end_outage(&sandbox);
    assert_eq!(run.wait_within(4.0), 0, "{}", sandbox.read("err"));
    assert_served_once(&sandbox, 1..=30);
}

#[test]
fn a_restarted_worker_knows_that_the_far_side_is_down() {
    let sandbox = far_side(30, "down");
    sandbox.add("{1..30}");
    let options = "-r 20/s --retries 3 -- sh job";
    let worker = sandbox.worker(options);
    await_outage(&sandbox);
    stop(worker);

    let _worker = sandbox.worker(options);
    assert_only_probes(&sandbox);
    let status = sandbox.output("leaky status --queue q");
    assert!(status.contains("held by outage"), "{status}");
    end_outage(&sandbox);
    sandbox.await_jobs(30, "ok");
    assert_served_once(&sandbox, 1..=30);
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
    sandbox.drain(&options).ends(4, "gave up on").takes(3.0);
    assert_eq!(sandbox.read("served"), "b\n".repeat(10));
    assert_eq!(sandbox.queue()["waiting"], 10);

    std::fs::remove_file(sandbox.path("down-a")).unwrap();
    sandbox.drain(&options).has_status(0);
    assert_eq!(sandbox.read("served"), "b\n".repeat(10) + &"a\n".repeat(10));
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs curl"]
fn refunds_wait_for_a_server_that_is_off() {
    use std::io::{BufRead, BufReader, Write};
    use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};

    use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

    // A socket that is bound keeps its port, and refuses connections until it listens.
    let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
    let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap();
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
    let listener = TcpListener::from(socket);
    let address = listener.local_addr().unwrap();

    let sandbox = Sandbox::new();
    sandbox.add("{1..20}");
    let curl = format!("curl -sS -X POST http://{address}/{{}}");
    let _worker = sandbox.worker(&format!("-r 10/s --retry-on 429,unreachable -- {curl}"));
    await_outage(&sandbox);
    pause(1500);

    net::listen(&listener, 20).unwrap();
    let (refunds, made) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let id = head[0].split([' ', '/']).nth(2).unwrap();
            refunds.send(format!("{id}\n")).unwrap();
            let reply = b"HTTP/1.1 204 No Content\r\n\r\n";
            stream.write_all(reply).unwrap();
        }
    });
    sandbox.await_jobs(20, "ok");
    let made = String::from_iter(made.try_iter());
    assert_eq!(sorted(&made), Vec::from_iter(1..=20));
}

/// Starts two runs under one name, which have `jobs` lines each and both write to `err`.
fn start_pair(sandbox: &Sandbox, jobs: usize, options: &str) -> [Running; 2] {
    [1, jobs + 1].map(|first| {
        let lines = format!("<(seq {first} {})", first + jobs - 1);
        sandbox.start(&format!("exec leaky --shared x {lines} {options} 2>> err"))
    })
}

#[test]
fn processes_under_one_name_take_turns_to_probe() {
    let sandbox = far_side(0, "down");
    let runs = start_pair(&sandbox, 30, "-r 30/s -j 4 --retries 3 -- sh job");
    await_outage(&sandbox);
    pause(300);
    assert_only_probes(&sandbox);

    end_outage(&sandbox);
    for mut run in runs {
        assert_eq!(run.wait_within(4.0), 0, "{}", sandbox.read("err"));
    }
    assert_served_once(&sandbox, 1..=60);
}

#[test]
fn a_process_that_is_killed_in_its_probe_holds_up_the_others_only_briefly() {
    let sandbox = far_side(30, "down");
    let leaky = "exec leaky --shared x -r 20/s --retries 3 in -- sh job";
    let mut killed = sandbox.start(leaky);
    await_outage(&sandbox);
    pause(300);
    killed.signal(Signal::KILL);
    killed.wait();

    end_outage(&sandbox);
    assert_eq!(sandbox.start(leaky).wait_within(15.0), 0);
    assert_served_once(&sandbox, 1..=30);
}

#[test]
fn a_process_without_retries_says_why_it_waits_and_goes_on_afterwards() {
    let sandbox = far_side(30, "down");
    let _first = sandbox.start("exec leaky --shared x -r 20/s --retries 3 in -- sh job");
    await_outage(&sandbox);
    let mut pipe =
        sandbox.spawn(&mut sandbox.bash("exec leaky --shared x -r 20/s in > out 2> said"));
    within(1.0, || sandbox.read("said").contains("is down"));
    end_outage(&sandbox);
    assert_eq!(pipe.wait_within(5.0), 0);
    assert_eq!(sandbox.read("out"), seq(1..=30));
}

#[test]
fn a_process_that_joins_an_outage_tells_of_it_and_gives_up() {
    for (rate, jobs) in [("20/s", 1), ("20/s/key -k 1", 1), ("20/s", 30)] {
        let sandbox = far_side(0, "down");
        sandbox.write("in", "a\n".repeat(30));
        let leaky = format!("leaky --shared x -r {rate} --retries 3");
        let _first = sandbox.start(&format!("exec {leaky} in -- sh job"));
        await_outage(&sandbox);
        until(|| {
            let status = sandbox.output("leaky status --shared x");
            rate.contains("key") || status.contains("held by outage")
        });

        let options = "--give-up-after 1s --spill spill";
        let ran = sandbox.run(&format!(
            "head -{jobs} in | timeout 9 {leaky} {options} -- sh job"
        ));
        ran.ends(4, "is down").takes(1.0);
        assert_eq!(sandbox.lines("spill"), jobs);
    }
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

#[test]
fn bad_jobs_do_not_pass_for_an_outage_again_and_again() {
    let sandbox = far_side(0, "down-a");
    sandbox.write("down-b", "");
    sandbox.write("down-c", "");
    sandbox.add("a b c");
    let _worker = sandbox.worker("-r 20/s --retries 3 -- sh job");
    for outage in 1..=2 {
        within(8.0, || {
            sandbox.read("err").matches("is down").count() == outage
        });
        sandbox.add(&outage.to_string());
        sandbox.await_jobs(outage, "ok");
    }
    within(12.0, || sandbox.queue()["failed"] == 3);
}
