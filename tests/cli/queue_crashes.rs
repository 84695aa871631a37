//! A queue whose worker and producers are killed.

use std::collections::HashSet;
use std::io::Read;

use fastrand::Rng;
use rustix::process::Signal;

use crate::queues::crash;
use crate::sandbox::{Sandbox, pause, until, within};

/// Kills a worker while job 1 runs and job 2 waits. Job 1 ends when the file `go` appears.
fn crash_in_first_job() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job",
        "echo start $1 >> ran
         for _ in {1..500}; do test -e go && break; sleep 0.01; done
         echo end $1 >> ran",
    );
    sandbox.add("a b");
    let worker = sandbox.worker("-r 1k -- bash job");
    within(1.0, || sandbox.lines("ran") == 1);
    crash(worker);
    sandbox
}

#[test]
fn a_job_that_ran_at_a_crash_is_unknown_and_is_not_repeated() {
    for options in ["", "--retry-on 429"] {
        let sandbox = crash_in_first_job();
        assert_eq!(sandbox.job(1)["state"], "unknown");
        assert_eq!(sandbox.queue()["running"], 0);
        sandbox.write("go", "");

        let _worker = sandbox.worker(&format!("-r 1k {options} -- bash job"));
        sandbox.await_jobs(1, "ok");
        assert!(sandbox.read("err").contains("line 1: "));
        assert_eq!(sandbox.job(1)["state"], "unknown");
        assert_eq!(sandbox.read("ran").matches("start a").count(), 1);
    }
}

#[test]
fn with_retries_an_unknown_job_runs_again_once_its_command_has_ended() {
    for options in ["--retries 1", "--retry-on unknown"] {
        let sandbox = crash_in_first_job();
        let _worker = sandbox.start(&format!("exec leaky --queue q -r 1k {options} -- bash job"));
        pause(300);
        assert_eq!(sandbox.read("ran").matches("start a").count(), 1);
        sandbox.write("go", "");
        sandbox.await_jobs(2, "ok");
        assert_eq!(sandbox.read("ran").matches("start a").count(), 2);
    }
}

#[test]
fn what_was_spent_survives_a_kill() {
    for (limit, allowed) in [("-r 1/h", 1), ("--quota 3/h", 3)] {
        let sandbox = Sandbox::new();
        sandbox.add("{1..9}");
        let options = format!("{limit} -c 10");
        let worker = sandbox.worker(&options);
        sandbox.await_jobs(allowed, "ok");
        crash(worker);
        let _worker = sandbox.worker(&options);
        pause(200);
        assert_eq!(sandbox.lines("out"), allowed, "{limit}");
    }
}

/// Kills a producer and then a worker at random moments. Returns each receipt with its line.
fn kill_both(sandbox: &Sandbox, round: usize, random: &mut Rng) -> Vec<(u64, String)> {
    let lines = [format!("{round}a"), format!("{round}b")];
    let mut worker =
        sandbox.start("exec leaky --queue q -r 10/s --quota 15/2s -c 1000 -- sh slow-job");
    let mut producer = sandbox.start(&format!("exec leaky add --queue q {}", lines.join(" ")));
    pause(random.u64(..15));
    // Some producers get to finish, however slow the machine is.
    if round.is_multiple_of(8) {
        producer.wait();
    } else {
        producer.signal(Signal::KILL);
    }
    pause(random.u64(..45));
    worker.signal(Signal::KILL);
    producer.wait();
    worker.wait();

    let mut receipts = String::new();
    let mut stdout = producer.0.stdout.take().unwrap();
    stdout.read_to_string(&mut receipts).unwrap();
    let ids = receipts.lines().map(|id| id.parse().unwrap());
    ids.zip(lines).collect()
}

/// Asserts that no window of `seconds` holds more than `limit` of the times.
#[track_caller]
fn assert_never_over(times: &[f64], limit: usize, seconds: f64) {
    // A command notes the time a little after it was started.
    const LAG: f64 = 0.25;
    assert!(times.len() > limit, "too few jobs ran: {times:?}");
    for window in times.windows(limit + 1) {
        assert!(window[limit] - window[0] >= seconds - LAG, "{window:?}");
    }
}

#[test]
fn after_200_kills_each_job_ran_once_in_order_or_is_unknown() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "echo $LEAKY_ID $1 >> ran");
    sandbox.write("slow-job", ". ./job; date +%s.%N >> times; sleep 0.01");
    sandbox.add("first");
    let mut receipts = vec![(1, "first".to_owned())];
    let mut random = Rng::with_seed(1);
    for round in 0..200 {
        receipts.extend(kill_both(&sandbox, round, &mut random));
    }
    // The last worker may have left a command running.
    pause(200);
    let _worker = sandbox.worker("-r 1M/s -- sh job");
    until(|| {
        let queue = sandbox.queue();
        queue["waiting"] == 0 && queue["running"] == 0
    });

    let parse = |record: &str| {
        let (id, line) = record.split_once(' ').unwrap();
        (id.parse().unwrap(), line.to_owned())
    };
    let ran: Vec<(u64, String)> = sandbox.read("ran").lines().map(parse).collect();
    assert!(ran.is_sorted_by(|a, b| a.0 < b.0), "{ran:?}");
    let lines: HashSet<_> = ran.iter().map(|(_, line)| line).collect();
    assert_eq!(lines.len(), ran.len(), "a line ran twice");

    let queue = sandbox.queue();
    assert_eq!(queue["failed"], 0, "{queue}");
    let unknown = queue["jobs"].as_array().unwrap();
    assert!(receipts.len() > 20, "too few producers got a receipt");
    assert!(receipts.is_sorted_by(|a, b| a.0 < b.0), "an id was reused");
    for receipt in &receipts {
        let (id, line) = receipt;
        let is_unknown = unknown
            .iter()
            .any(|job| job["id"] == *id && job["line"] == *line);
        assert!(is_unknown || ran.contains(receipt), "lost {receipt:?}");
    }

    let times = sandbox.read("times");
    let times: Vec<f64> = times.lines().map(|time| time.parse().unwrap()).collect();
    assert_never_over(&times, 10, 1.0);
    assert_never_over(&times, 15, 2.0);
}
