//! What `add` and dispatch cost, and whether a long queue slows them.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use crate::bench::{Bench, row};

pub fn all(bench: &Bench) {
    bulk(bench);
    one_by_one(bench);
    idle_start(bench);
    long_queue(bench, "", "");
    long_queue(bench, " with 100,000 keys", "-k 1 -c 100/key");
}

fn milliseconds(mut command: Command) -> f64 {
    let start = Instant::now();
    assert!(command.stdout(Stdio::null()).status().unwrap().success());
    start.elapsed().as_secs_f64() * 1e3
}

fn bulk(bench: &Bench) {
    bench.urls("100k", 100_000);
    let time = milliseconds(bench.shell("leaky add --queue bulk < 100k"));
    row("100,000 lines in one `add`", time, " ms", &[]);

    let du = bench.shell("du -sk bulk").output();
    let text = String::from_utf8(du.unwrap().stdout).unwrap();
    let kibibytes: f64 = text.split_whitespace().next().unwrap().parse().unwrap();
    row("100,000 jobs on disk", kibibytes * 1024.0 / 1e6, " MB", &[]);

    let start = Instant::now();
    let mut worker = Worker::start(bench, "bulk");
    (0..2000).for_each(|_| worker.await_line());
    let time = start.elapsed().as_secs_f64() * 1e3;
    row("Dispatch of 2000 jobs", time, " ms", &[]);
}

fn one_by_one(bench: &Bench) {
    let script = "for n in {1..500}; do leaky add --queue calls $n; done";
    let time = milliseconds(bench.shell(script));
    row("500 calls of `add`", time, " ms", &[]);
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

fn long_queue(bench: &Bench, with: &str, options: &str) {
    for (queue, jobs) in [("long", 1_000_000), ("short", 1000)] {
        let make = format!("rm -rf {queue}; leaky --queue {queue} -r 1/s -c 2M {options} --drain");
        let fill =
            format!("seq {jobs} | awk '{{ print $1 % 100000 }}' | leaky add --queue {queue}");
        milliseconds(bench.shell(&format!("{make} && {fill}")));
    }
    let compare = |case: &str, measure: &dyn Fn(&str, u64) -> f64| {
        let median = |queue| {
            let mut times: Vec<_> = (1..=21).map(|round| measure(queue, round)).collect();
            times.sort_by(f64::total_cmp);
            times[10]
        };
        let short = [("1,000 waiting", Some(median("short")))];
        row(
            &format!("{case}, 1M waiting{with}"),
            median("long"),
            " ms",
            &short,
        );
    };
    let verb = |words: &[&str]| {
        let mut command = bench.command("leaky");
        command.args(words);
        milliseconds(command)
    };
    compare("`add`", &|queue, _| milliseconds(add_one(bench, queue)));
    compare("`status`", &|queue, _| verb(&["status", "--queue", queue]));
    compare("`cancel`", &|queue, round| {
        verb(&["cancel", "--queue", queue, &(900 + round).to_string()])
    });
    if !options.is_empty() {
        return compare("`cancel -k`", &|queue, round| {
            verb(&["cancel", "--queue", queue, "-k", &round.to_string()])
        });
    }
    compare("A new worker's first job", &|queue, _| {
        let start = Instant::now();
        let mut worker = Worker::start(bench, queue);
        worker.await_line();
        start.elapsed().as_secs_f64() * 1e3
    });
}
