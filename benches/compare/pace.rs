//! How exactly the rate is kept, and what keeping it costs.

use std::fs;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::bench::{Bench, Peer, row};
use crate::stamps::{SECOND, Writes, socket};

/// Returns each tool's name, and its script for pacing stdin if it is installed.
fn pacers(bench: &Bench, rate: u64) -> Vec<(&'static str, Option<String>)> {
    let tool = |name, script| (name, bench.if_installed(name, || script));
    let sleep_loop = format!(
        "while read -r line; do echo \"$line\"; sleep {}; done",
        1.0 / rate as f64
    );
    vec![
        tool("leaky", format!("exec leaky -r {rate}/s")),
        tool("pv", format!("exec pv -qlL {rate}")),
        tool("sleep", sleep_loop),
        tool(
            "valve",
            format!("exec valve -l -p 0 {}ns", SECOND as u64 / rate),
        ),
    ]
}

/// Prints a row with one figure from each run. The first run is leaky's.
fn print<T>(case: &str, unit: &str, runs: &[(&str, Option<T>)], figure: impl Fn(&T) -> f64) {
    let figures: Vec<Peer> = runs
        .iter()
        .map(|(name, run)| (*name, run.as_ref().map(&figure)))
        .collect();
    row(case, figures[0].1.unwrap(), unit, &figures[1..]);
}

/// A script in a process group of its own, so that a signal reaches its whole pipeline.
pub struct Group(Child);

impl Group {
    pub fn start(mut command: Command, stdout: impl Into<Stdio>) -> Self {
        Self(
            command
                .stdout(stdout)
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
                .unwrap(),
        )
    }

    pub fn proc_folder(&self) -> String {
        format!("/proc/{}", self.0.id())
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.0), signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.0.wait().unwrap();
    }
}

/// Records the writes of a script for up to `seconds`, while `meanwhile` runs on another thread.
fn record(
    bench: &Bench,
    script: &str,
    seconds: i64,
    meanwhile: impl FnOnce(&Group) + Send,
) -> Writes {
    let (ours, theirs) = socket();
    let group = Group::start(bench.shell(script), theirs);
    scope(|scope| {
        scope.spawn(|| meanwhile(&group));
        Writes::listen(ours, seconds * SECOND)
    })
}

pub fn rates(bench: &Bench) {
    bench.input("numbers", 6_000_000, |n| format!("{n:07}\n"));
    let measure = |case: &str, rate: u64, feed: &str, suspend: bool| {
        let meanwhile = |group: &Group| {
            if !suspend {
                return;
            }
            for signal in [Signal::STOP, Signal::CONT] {
                sleep(Duration::from_millis(1300));
                group.signal(signal);
            }
        };
        let run = |script| record(bench, &format!("{feed} | {script}"), 4, meanwhile);
        let mut pacers = pacers(bench, rate);
        pacers.retain(|(name, _)| *name != "sleep" || rate <= 1000);
        let runs: Vec<_> = pacers
            .into_iter()
            .map(|(name, script)| (name, script.map(run)))
            .collect();
        print(
            &format!("{case}: worst second, in lines"),
            "",
            &runs,
            |writes| writes.worst(SECOND),
        );
        if rate >= 1000 {
            let worst = |writes: &Writes| writes.worst(SECOND / 50) * 50.0 / rate as f64;
            print(
                &format!("{case}: worst 20 ms, over its share"),
                "x",
                &runs,
                worst,
            );
        }
        runs
    };
    for (name, rate) in [
        ("10/s", 10),
        ("100/s", 100),
        ("1000/s", 1000),
        ("100k/s", 100_000),
        ("1M/s", 1_000_000),
    ] {
        let runs = measure(name, rate, "cat numbers", false);
        print(
            &format!("{name}: share of the rate"),
            "%",
            &runs,
            |writes| writes.rate() * 100.0 / rate as f64,
        );
    }
    measure(
        "1000/s after 2 s idle",
        1000,
        "{ head -100 numbers; sleep 2; cat numbers; }",
        false,
    );
    measure("1000/s across a Ctrl-Z", 1000, "cat numbers", true);
}

/// Runs a script into a pipe, until it ends or for four seconds. Calls `look` with its process's
/// folder under /proc after each read. Returns the lines a second that arrived.
fn drain(bench: &Bench, script: &str, mut look: impl FnMut(&str)) -> f64 {
    let (mut pipe, theirs) = io::pipe().unwrap();
    let group = Group::start(bench.shell(script), theirs);
    let process = group.proc_folder();
    let mut buffer = vec![0; 1 << 20];
    let mut first_read = None;
    let mut lines = 0;
    let mut rate = 0.0;
    loop {
        let read = pipe.read(&mut buffer).unwrap();
        if read == 0 {
            break;
        }
        let start = *first_read.get_or_insert_with(Instant::now);
        let elapsed = start.elapsed().as_secs_f64();
        rate = lines as f64 / elapsed;
        lines += memchr::memchr_iter(b'\n', &buffer[..read]).count();
        look(&process);
        if elapsed > 4.0 {
            break;
        }
    }
    rate
}

/// Runs `look` at most ten times a second.
fn now_and_then(mut look: impl FnMut(&str)) -> impl FnMut(&str) {
    let mut next = Instant::now();
    move |process| {
        if Instant::now() >= next {
            look(process);
            next = Instant::now() + Duration::from_millis(100);
        }
    }
}

pub struct CpuRun {
    pub percent_of_core: f64,
    lines_per_second: f64,
}

pub fn cpu_run(bench: &Bench, script: &str, feed: &str) -> CpuRun {
    let start = Instant::now();
    let mut cpu = 0.0;
    let look = |process: &str| {
        let tasks = fs::read_dir(format!("{process}/task")).unwrap().flatten();
        let stats = tasks.filter_map(|task| fs::read_to_string(task.path().join("schedstat")).ok());
        let nanos: f64 = stats
            .filter_map(|stat| stat.split(' ').next()?.parse::<f64>().ok())
            .sum();
        cpu = nanos * 100.0 / start.elapsed().as_nanos() as f64;
    };
    let reached = drain(bench, &format!("{script} < <({feed})"), now_and_then(look));
    CpuRun {
        percent_of_core: cpu,
        lines_per_second: reached,
    }
}

/// Runs at 1M/s with a full bucket whose lines are looked at one by one.
fn deep_queues(bench: &Bench) {
    let (distinct, repeated) = ("seq 10000000", "yes \"$(seq 1000)\"");
    for (name, options, feed) in [
        ("`-k 1`, each key once", "-k 1", distinct),
        ("`-k 1`, 1000 keys", "-k 1", repeated),
        ("`--log`", "--log deep.log", distinct),
        ("`-k 1 --log`, 1000 keys", "-k 1 --log deep.log", repeated),
    ] {
        let script = format!("exec leaky -r 1M/s {options}");
        let (mut shares, mut percents) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            let run = cpu_run(bench, &script, feed);
            shares.push(run.lines_per_second / 1e4);
            percents.push(run.percent_of_core);
            let _ = fs::remove_file(bench.path("deep.log"));
        }
        shares.sort_by(f64::total_cmp);
        percents.sort_by(f64::total_cmp);
        let case = format!("1M/s with {name}");
        row(
            &format!("{case}: least share of the rate"),
            shares[0],
            "%",
            &[],
        );
        row(&format!("{case}: CPU of one core"), percents[1], "%", &[]);
    }
}

pub fn cpu(bench: &Bench) {
    bench.urls("urls", 10_000_000);
    let measure = |rate, feed: &str| {
        let run = |script: String| cpu_run(bench, &script, feed);
        let pacers = pacers(bench, rate)
            .into_iter()
            .filter(|(name, _)| *name != "sleep");
        pacers
            .map(|(name, script)| (name, script.map(run)))
            .collect::<Vec<_>>()
    };
    for (name, rate) in [
        ("1000/s", 1000),
        ("10k/s", 10_000),
        ("100k/s", 100_000),
        ("1M/s", 1_000_000),
    ] {
        let runs = measure(rate, "cat urls");
        print(
            &format!("{name} into a pipe: share of the rate"),
            "%",
            &runs,
            |run| run.lines_per_second * 100.0 / rate as f64,
        );
        print(
            &format!("{name} into a pipe: CPU of one core"),
            "%",
            &runs,
            |run| run.percent_of_core,
        );
    }
    let runs = measure(1_000_000, "leaky -r 100/s urls");
    print(
        "A trickle of 100/s under 1M/s: CPU of one core",
        "%",
        &runs,
        |run| run.percent_of_core,
    );
    deep_queues(bench);
}

/// Returns the peak resident size of a process that still runs, given its folder under /proc.
pub fn peak_megabytes(process: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("{process}/status")).ok()?;
    let (_, rest) = status.split_once("VmHWM:")?;
    let kilobytes: f64 = rest.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes * 1024.0 / 1e6)
}

/// Looks at leaky only once it has read every key, however long that takes.
fn peak_with_waiting_keys(bench: &Bench, count: u64) -> f64 {
    let mut leaky = bench.shell("exec leaky -k 1 -r 10/s -c 10M > /dev/null");
    let mut leaky = leaky.stdin(Stdio::piped()).spawn().unwrap();
    let mut keys = bench.shell(&format!("seq {count}"));
    assert!(
        keys.stdout(leaky.stdin.take().unwrap())
            .status()
            .unwrap()
            .success()
    );
    sleep(Duration::from_secs(1));
    let peak = peak_megabytes(&format!("/proc/{}", leaky.id()));
    leaky.kill().unwrap();
    leaky.wait().unwrap();
    peak.unwrap()
}

pub fn memory(bench: &Bench) {
    bench.urls("urls", 10_000_000);
    let peak = |script: &str| {
        let mut most = 0.0;
        let look = |process: &str| {
            most = peak_megabytes(process).unwrap_or(most);
        };
        drain(bench, &format!("exec {script}"), now_and_then(look));
        most
    };
    for (options, rate) in [("-r 10/s -c 300", 10), ("-r 10M/s", 10_000_000)] {
        let pv = bench.if_installed("pv", || peak(&format!("pv -qlL {rate} < <(cat urls)")));
        let leaky = peak(&format!("leaky {options} < <(cat urls)"));
        row(
            &format!("Peak memory, `{options}`"),
            leaky,
            " MB",
            &[("pv", pv)],
        );
    }
    row(
        "Peak memory, 5M keys at `1/10ms/key`",
        peak("leaky -k 1 -r 1/10ms/key < <(seq 5000000)"),
        " MB",
        &[],
    );
    for (name, count) in [("1M", 1_000_000), ("10M", 10_000_000)] {
        row(
            &format!("Peak memory, {name} waiting keys"),
            peak_with_waiting_keys(bench, count),
            " MB",
            &[],
        );
    }
    row(
        "Peak memory, flood dropped at `-r 1000/s`",
        peak("leaky -r 1000/s -o drop < <(yes)"),
        " MB",
        &[],
    );
}

pub fn shared(bench: &Bench) {
    let (stores, _server) = bench.stores();
    for (name, store) in stores {
        let four = |rate: u64| {
            let script =
                format!("seq {rate} | leaky -r {rate}/s --shared at-{rate} --store {store}");
            let one = || record(bench, &script, 10, |_| ());
            scope(|scope| {
                [(); 4]
                    .map(|()| scope.spawn(one))
                    .map(|process| process.join().unwrap())
            })
        };
        let each = four(100);
        let all = Writes::merge(&each);
        let case = format!("Four sharing 100/s, {name}");
        row(
            &format!("{case}: 400 lines"),
            all.seconds() * 1e3,
            " ms",
            &[],
        );
        row(
            &format!("{case}: worst second, in lines"),
            all.worst(SECOND),
            "",
            &[],
        );
        // Shares are compared only while all four processes still have lines to send.
        let first_end = each.iter().map(Writes::end).min().unwrap();
        let least = each
            .iter()
            .map(|writes| writes.lines_until(first_end))
            .min()
            .unwrap();
        row(
            &format!("{case}: least of an equal share"),
            least as f64 * 400.0 / all.lines_until(first_end) as f64,
            "%",
            &[],
        );
        let reached = Writes::merge(&four(10_000)).rate() / 100.0;
        row(
            &format!("Four sharing 10k/s, {name}: share of the rate"),
            reached,
            "%",
            &[],
        );
    }
}
