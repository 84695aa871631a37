//! Shared limits under strain: a distant store, many keys and many processes.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;

use crate::bench::{Bench, row};
use crate::pace::Group;
use crate::proxy::Proxy;
use crate::stamps::{SECOND, Writes, socket};

/// Nothing is measured until this many seconds after the last process was started.
const WARM_UP: u64 = 1;

/// A throughput run is stopped after this many seconds, and judged by the lines it has passed.
const LONGEST_RUN: u64 = 6;

pub fn all(bench: &Bench) {
    bench.urls("urls-1m", 1_000_000);
    bench.input("numbers-1m", 1_000_000, |n| format!("{n}\n"));
    bench.input("costs-1m", 1_000_000, |n| format!("{}\n", n % 500 + 1));
    let (stores, server) = bench.stores();
    if let Some(server) = &server {
        many_keys(bench, server.port);
        near_and_far(bench, server.port, &server.url());
    }
    for (name, store) in stores {
        throughput(bench, name, &store);
    }
    crowd(bench, "64 sharing 1000/s, file", 0);
    crowd(bench, "64 sharing 1000/s, file, 8 killed", 8);
}

/// Runs the scripts at once, and returns what each wrote in the `seconds` after the warm-up. The
/// first `victims` of them are killed, one after another, during that time.
fn together(bench: &Bench, scripts: &[String], seconds: u64, victims: usize) -> Vec<Writes> {
    scope(|scope| {
        let mut groups = Vec::new();
        let mut listeners = Vec::new();
        for script in scripts {
            let (ours, theirs) = socket();
            groups.push(Group::start(bench.shell(script), theirs));
            listeners.push(scope.spawn(|| Writes::listen(ours, i64::MAX)));
        }
        sleep(Duration::from_secs(WARM_UP));

        let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
        let measured = start..start + seconds as i64 * SECOND;
        let step = Duration::from_secs(seconds) / (victims as u32 + 1);
        for victim in &groups[..victims] {
            sleep(step);
            victim.signal(Signal::KILL);
        }
        sleep(step);
        drop(groups);

        let mut each = Vec::new();
        for listener in listeners {
            let mut writes = listener.join().unwrap();
            writes.0.retain(|(time, _)| measured.contains(time));
            each.push(writes);
        }
        each
    })
}

fn lines(writes: &Writes) -> f64 {
    writes.lines_until(i64::MAX) as f64
}

/// Prints how much of `rate` the processes reached together, and their worst second.
fn print_totals(case: &str, all: &Writes, rate: u64, seconds: u64) {
    let share = lines(all) * 100.0 / (rate * seconds) as f64;
    row(&format!("{case}: share of the rate"), share, "%", &[]);
    let worst = all.worst(SECOND);
    row(&format!("{case}: worst second, in lines"), worst, "", &[]);
}

fn many_keys(bench: &Bench, port: u16) {
    let (rate, seconds) = (1000, 5);
    let proxy = Proxy::start(port, Duration::from_millis(20));
    let script = format!(
        "exec leaky -k 1 -r {rate}/s -r 5/s/key --shared keys --store {} urls-1m",
        proxy.url()
    );
    let all = Writes::merge(&together(bench, &[script], seconds, 0));
    let case = "1000/s and 5/s/key, 1000 keys, Redis 20 ms away";
    print_totals(case, &all, rate, seconds);
    let worst = all.worst(SECOND / 50) * 50.0 / rate as f64;
    let case = format!("{case}: worst 20 ms, over its share");
    row(&case, worst, "x", &[]);
}

fn near_and_far(bench: &Bench, port: u16, near: &str) {
    let (rate, seconds) = (100, 6);
    let proxy = Proxy::start(port, Duration::from_millis(50));
    let scripts = [near, &proxy.url()]
        .map(|store| format!("exec leaky -r {rate}/s --shared two --store {store} numbers-1m"));
    let each = together(bench, &scripts, seconds, 0);
    let all = Writes::merge(&each);
    let case = "Two sharing 100/s, one 50 ms from Redis";
    for (name, writes) in ["near", "far"].iter().zip(&each) {
        let part = lines(writes) * 100.0 / lines(&all);
        row(&format!("{case}: the {name} one's lines"), part, "%", &[]);
    }
    print_totals(case, &all, rate, seconds);
}

fn throughput(bench: &Bench, name: &str, store: &str) {
    let cases = [
        ("-k 1`, 1000 keys", "-k 1 -r 1G/s -r 1G/s/key urls-1m"),
        (
            "-k 1`, each key once",
            "-k 1 -r 1G/s -r 1G/s/key numbers-1m",
        ),
        ("--log`", "-r 1G/s --log shared-log urls-1m"),
        ("--cost`", "--cost 1 -r 900Gtokens/s costs-1m"),
    ];
    for (number, (case, options)) in cases.into_iter().enumerate() {
        let script = format!(
            "timeout {LONGEST_RUN} leaky --shared fast{number} --store {store} {options} | wc -l"
        );
        let start = Instant::now();
        let output = bench.shell(&script).output().unwrap();
        let seconds = start.elapsed().as_secs_f64();
        // The status of `timeout` is 124 when it has stopped the run.
        assert!(matches!(output.status.code(), Some(0 | 124)), "{output:?}");
        let count = String::from_utf8_lossy(&output.stdout);
        let passed: f64 = count.trim().parse().unwrap();
        let case = format!("`--shared {case}, {name}: lines a second");
        row(&case, passed / seconds, "", &[]);
        let _ = std::fs::remove_file(bench.path("shared-log"));
    }
}

fn crowd(bench: &Bench, case: &str, victims: usize) {
    let (rate, seconds) = (1000, 7);
    // A folder of its own keeps earlier cases' files out of the measurement.
    let script =
        format!("exec leaky -r {rate}/s --shared crowd --store ./crowd{victims} <(seq 10000)");
    let each = together(bench, &vec![script; 64], seconds, victims);
    print_totals(case, &Writes::merge(&each), rate, seconds);
}
