//! What `add` and dispatch cost, and whether a long queue slows them.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use crate::bench::{Bench, row};

pub fn all(bench: &Bench) {
    bench.urls("10k", 10_000);
    bench.compare(
        "200 calls of `add`",
        5,
        "for n in {1..200}; do leaky add --queue calls $n; done",
        &[],
    );
    bench.compare(
        "10,000 lines in one `add`",
        5,
        "leaky add --queue bulk < 10k",
        &[],
    );
    idle_start(bench);
    long_queue(bench);
}

/// A worker that runs `echo` with the limit out of reach. It is killed when this is dropped.
struct Worker {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    fn start(bench: &Bench, queue: &str) -> Self {
        let mut command = bench.command("leaky");
        command.args(["--queue", queue, "-r", "1G/s", "--", "echo"]);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines }
    }

    fn await_line(&mut self) {
        self.lines.next().expect("the worker ended").unwrap();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn add_one(bench: &Bench, queue: &str) -> Command {
    let mut command = bench.command("leaky");
    command.args(["add", "--queue", queue, "job"]);
    command.stdout(Stdio::null());
    command
}

fn idle_start(bench: &Bench) {
    let mut worker = Worker::start(bench, "idle");
    let mut times = Vec::new();
    for _ in 0..21 {
        std::thread::sleep(Duration::from_millis(50));
        let start = Instant::now();
        assert!(add_one(bench, "idle").status().unwrap().success());
        worker.await_line();
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    row("From `add` to an idle worker's job", times[10], " ms", &[]);
}

fn long_queue(bench: &Bench) {
    // The long queue leaves room under the default capacity for the calls that are timed.
    for (queue, jobs) in [("long", 99_899), ("short", 899)] {
        let script = format!("seq {jobs} | leaky add --queue {queue} > /dev/null");
        assert!(bench.shell(&script).status().unwrap().success());
    }
    let adds = vec![Some(add_one(bench, "long")), Some(add_one(bench, "short"))];
    let times = bench.race(101, adds);
    let short = [("1,000 waiting", times[1])];
    row("`add`, 100,000 waiting", times[0].unwrap(), " ms", &short);

    let (long_start, long_jobs) = dispatch(bench, "long");
    let (short_start, short_jobs) = dispatch(bench, "short");
    let short = [("1,000 waiting", Some(short_start))];
    row("First job, 100,000 waiting", long_start, " ms", &short);
    let short = [("1,000 waiting", Some(short_jobs))];
    row("900 more jobs, 100,000 waiting", long_jobs, " ms", &short);
}

/// Returns the milliseconds that a new worker takes for its first job, and for the next 900.
fn dispatch(bench: &Bench, queue: &str) -> (f64, f64) {
    let start = Instant::now();
    let mut worker = Worker::start(bench, queue);
    worker.await_line();
    let first = start.elapsed();
    for _ in 0..900 {
        worker.await_line();
    }
    let rest = start.elapsed() - first;
    (first.as_secs_f64() * 1e3, rest.as_secs_f64() * 1e3)
}
