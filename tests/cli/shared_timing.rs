//! Shared limits hold at the write, however slow the reader or the store.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::sandbox::{Running, Sandbox, pause, until, within};

/// Reads a script's output to its end, and returns when each line came. `on_first` runs when the
/// first one has.
fn arrivals(script: &mut Running, on_first: impl FnOnce()) -> Vec<Instant> {
    let output = BufReader::new(script.0.stdout.take().unwrap());
    let mut on_first = Some(on_first);
    let mut times = Vec::new();
    for line in output.split(b'\n') {
        line.unwrap();
        times.push(Instant::now());
        if let Some(action) = on_first.take() {
            action();
        }
    }
    times
}

/// Asserts that no more than `limit` lines came close together. The span is well under the limit's
/// second, because a busy machine can delay the reading of a line.
#[track_caller]
fn assert_never_over(times: &[Instant], limit: usize) {
    for run in times.windows(limit + 1) {
        let span = run[limit] - run[0];
        assert!(
            span > Duration::from_millis(600),
            "more than {limit} lines came in {span:?}"
        );
    }
}

#[test]
fn a_full_pipe_earns_no_burst() {
    let sandbox = Sandbox::new();
    let mut script = sandbox.start(
        "{ head -c 65536 /dev/zero; seq 30 | timeout 15 leaky --quota 10/s --shared a; } | (sleep \
         2.5; cat)",
    );
    let times = arrivals(&mut script, || ());
    assert_eq!(times.len(), 30);
    assert_never_over(&times, 10);
}

#[cfg(feature = "redis")]
mod with_redis {
    use std::io::Write;
    use std::thread::scope;

    use rustix::process::Signal;

    use super::*;
    use crate::proxy::Proxy;
    use crate::redis::Redis;
    use crate::sandbox::{pause, seq, until, within};

    #[test]
    fn a_slow_write_to_the_store_earns_no_burst() {
        let (redis, sandbox) = (Redis::start(&[]), Sandbox::new());
        let mut leaky = sandbox.start(&format!(
            "seq 400 | timeout 15 leaky --quota 100/s --quota 5000/h --shared a --store {}",
            redis.url()
        ));
        let hold_writes = || {
            pause(850);
            let reply = redis.ask("CLIENT PAUSE 950 WRITE").unwrap();
            assert!(reply.starts_with("+OK"), "{reply}");
        };
        let times = scope(|scope| arrivals(&mut leaky, || drop(scope.spawn(hold_writes))));
        assert_eq!(times.len(), 400);
        assert_never_over(&times, 100);
    }

    #[test]
    fn a_flood_is_dropped_while_the_store_is_slow() {
        let (redis, sandbox) = (Redis::start(&[]), Sandbox::new());
        let proxy = Proxy::start(redis.port, Duration::from_millis(2));
        let mut leaky = sandbox.start(&format!(
            "exec leaky -r 1000/s -c 10 -o drop -k 1 --shared a --store {} < <(seq 100000; touch \
             produced) > out",
            proxy.url()
        ));
        within(3.0, || sandbox.path("produced").exists());
        assert_eq!(leaky.wait_within(2.0), 0);
        assert!((1..10_000).contains(&sandbox.read("out").lines().count()));
        assert!(sandbox.read("err").contains("dropped"));
    }

    #[test]
    fn a_signal_is_answered_while_the_store_hangs() {
        let (redis, sandbox) = (Redis::start(&[]), Sandbox::new());
        let mut leaky = sandbox.start(&format!(
            "exec leaky -r 10/s --shared a --store {} --spill spill > out",
            redis.url()
        ));
        let input = leaky.0.stdin.as_mut().unwrap();
        input.write_all(seq(1..=50).as_bytes()).unwrap();
        until(|| !sandbox.read("out").is_empty());
        redis.ask("CLIENT PAUSE 10000 WRITE").unwrap();
        pause(300);
        leaky.signal(Signal::TERM);
        assert_eq!(leaky.wait_within(1.0), 143);
        assert_eq!(sandbox.read("out") + &sandbox.read("spill"), seq(1..=50));
    }

    #[test]
    fn a_distant_process_gets_its_share() {
        let (redis, sandbox) = (Redis::start(&[]), Sandbox::new());
        let proxy = Proxy::start(redis.port, Duration::from_millis(50));
        let start = |store: String, output: &str| {
            sandbox.start(&format!(
                "exec leaky -r 100/s --shared a --store {store} < <(seq 5000) > {output}"
            ))
        };
        let _both = [start(redis.url(), "near"), start(proxy.url(), "far")];
        let count = |output| sandbox.read(output).lines().count();
        until(|| count("near") + count("far") >= 300);
        let (near, far) = (count("near"), count("far"));
        assert!(near.min(far) >= 60, "near: {near} lines, far: {far}");
    }
}

/// Each line is shorter than the one before, so none fits in a lease that was booked for a later one.
#[test]
fn a_long_line_that_missed_its_lease_gets_another() {
    let sandbox = Sandbox::new();
    let input: String = (1..=600)
        .rev()
        .map(|length| "x".repeat(length) + "\n")
        .collect();
    sandbox.write("in", &input);
    // Some of these stops make a run miss only a part of the leases that it has booked.
    let mut runs = Vec::new();
    for stop in [4, 6, 8, 10, 12, 14] {
        let out = format!("out-{stop}");
        let options = format!("-r 500/s --shared {stop} --store store --log log-{stop}");
        let run = sandbox.start(&format!("exec leaky {options} in > {out}"));
        until(|| sandbox.lines(&out) > 20);
        run.signal(Signal::STOP);
        pause(stop);
        run.signal(Signal::CONT);
        runs.push((run, out));
    }
    within(1.5, || {
        runs.iter_mut()
            .all(|(run, _)| run.0.try_wait().unwrap().is_some())
    });
    for (mut run, out) in runs {
        assert_eq!(run.wait(), 0);
        assert_eq!(sandbox.read(&out), input);
    }
}
