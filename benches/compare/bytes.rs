//! How exactly a limit in bytes is kept, whatever the input holds, and what a stream costs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::Stdio;
use std::thread::scope;
use std::time::Instant;

use nix::pty::openpty;
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

use crate::bench::{Bench, row, skip};
use crate::pace::{Group, cpu_run, peak_megabytes};
use crate::stamps::{SECOND, Writes, socket};

const SPAN: i64 = 3 * SECOND;

/// Each input file has about this size, and is named often enough to outlast the fastest case.
const FILE_SIZE: u64 = 32_000_000;
const REPEATS: usize = 12;

/// Cases up to this many bytes a second need so little CPU that they run side by side.
const LOW_RATE: u64 = 100_000;

pub fn all(bench: &Bench) {
    write_inputs(bench);
    for (name, rate) in [
        ("960B/s", 960),
        ("100kB/s", 100_000),
        ("10MB/s", 10_000_000),
        ("100MB/s", 100_000_000),
    ] {
        let stream = format!("-r {name}");
        let inputs = ["/dev/zero", "random", "cr-text", "long-lines"];
        let runs = record_each(bench, &stream, rate, &inputs);
        print_worst(name, rate, &runs);

        // No line is under 45 bytes, so the limit in lines never binds.
        let with_lines = format!("-r {name} -r {}/s", rate / 10);
        let runs = record_each(bench, &with_lines, rate, &["lf-text", "long-lines"]);
        print_worst(&format!("{name} beside a limit in lines"), rate, &runs);
    }
    let run = record_terminal(bench, "exec leaky -r 960B/s random");
    print_worst("960B/s on a raw pseudo-terminal", 960, &[run]);
    memory(bench);
    throughput(bench);
    alerts(bench);
}

fn write_inputs(bench: &Bench) {
    let mut random = vec![0; FILE_SIZE as usize];
    fastrand::Rng::with_seed(1).fill(&mut random);
    fs::write(bench.path("random"), random).unwrap();
    bench.input("cr-text", FILE_SIZE / 45, |n| format!("{n:044}\r"));
    bench.urls("lf-text", FILE_SIZE / 45);
    bench.input("long-lines", FILE_SIZE / 1_000_000, |_| {
        "x".repeat(999_999) + "\n"
    });
}

/// Records the writes of one run on each input.
fn record_each(bench: &Bench, limits: &str, rate: u64, inputs: &[&str]) -> Vec<Writes> {
    let record = |input: &str| {
        let files = [input; REPEATS].join(" ");
        let (ours, theirs) = socket();
        let _group = Group::start(bench.shell(&format!("exec leaky {limits} {files}")), theirs);
        Writes::listen_for_bytes(ours, SPAN)
    };
    if rate > LOW_RATE {
        return inputs.iter().map(|input| record(input)).collect();
    }
    scope(|scope| {
        let runs: Vec<_> = inputs
            .iter()
            .map(|input| scope.spawn(|| record(input)))
            .collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    })
}

/// Records what arrives on a raw terminal. The kernel stamps nothing there, so each read is timed.
fn record_terminal(bench: &Bench, script: &str) -> Writes {
    let pty = openpty(None, None).unwrap();
    let mut settings = tcgetattr(&pty.slave).unwrap();
    cfmakeraw(&mut settings);
    tcsetattr(&pty.slave, SetArg::TCSANOW, &settings).unwrap();
    let mut master = File::from(pty.master);
    let _group = Group::start(bench.shell(script), pty.slave);

    let mut reads = Vec::new();
    let mut buffer = [0; 4096];
    let mut first_read = None;
    while let Ok(bytes @ 1..) = master.read(&mut buffer) {
        let start = first_read.get_or_insert_with(Instant::now);
        let time = start.elapsed().as_nanos() as i64;
        if time > SPAN {
            break;
        }
        reads.push((time, bytes as u64));
    }
    Writes(reads)
}

/// Prints each figure of the run in which it was worst.
fn print_worst(case: &str, rate: u64, runs: &[Writes]) {
    let ended_early = |run: &Writes| run.0.is_empty() || run.end() - run.0[0].0 < SPAN / 2;
    if runs.iter().any(ended_early) {
        skip(case, "a run ended early");
        return;
    }
    let rate = rate as f64;
    let most = |span| runs.iter().map(|run| run.worst(span)).fold(0.0, f64::max);
    let slowest = runs.iter().map(Writes::rate).fold(f64::MAX, f64::min);
    let second = most(SECOND) * 100.0 / rate;
    let tenth = most(SECOND / 10) * 10.0 / rate;
    let share = slowest * 100.0 / rate;
    for (name, figure, unit) in [
        ("worst second, of the rate", second, "%"),
        ("worst 100 ms, over its share", tenth, "x"),
        ("share of the rate", share, "%"),
    ] {
        row(&format!("{case}: {name}"), figure, unit, &[]);
    }
}

fn memory(bench: &Bench) {
    let peak = |script: &str| {
        let (pipe, theirs) = io::pipe().unwrap();
        // This end keeps the tool alive after head has left, so that its peak can still be read.
        let _kept_open = pipe.try_clone().unwrap();
        let group = Group::start(bench.shell(script), theirs);
        let mut head = bench.shell("head -c 1G");
        let status = head.stdin(pipe).stdout(Stdio::null()).status().unwrap();
        assert!(status.success());
        peak_megabytes(&group.proc_folder())
    };
    let case = "Peak memory, `-r 10GB/s /dev/zero` into `head -c 1G`";
    let pv = bench.if_installed("pv", || peak("exec pv -qL 10G /dev/zero"));
    match peak("exec leaky -r 10GB/s /dev/zero") {
        Some(leaky) => row(case, leaky, " MB", &[("pv", pv.flatten())]),
        None => skip(case, "the run ended early"),
    }
}

fn throughput(bench: &Bench) {
    bench.urls("urls", 10_000_000);
    bench.compare(
        "Throughput, 450 MB at `-r 100GB/s`",
        9,
        "cat urls | leaky -r 100GB/s | cat",
        &[
            ("pv -C", "cat urls | pv -qCL 100G | cat"),
            ("pv", "cat urls | pv -qL 100G | cat"),
            ("cat", "cat urls | cat | cat"),
        ],
    );
    bench.compare(
        "Throughput, 450 MB from a FILE",
        9,
        "leaky -r 100GB/s urls | cat",
        &[
            ("pv -C", "pv -qCL 100G urls | cat"),
            ("pv", "pv -qL 100G urls | cat"),
            ("cat", "cat urls | cat"),
        ],
    );
    let cpu = |script| cpu_run(bench, script, "cat urls urls").percent_of_core;
    let pv = |script| bench.if_installed("pv", || cpu(script));
    let peers = [
        ("pv -C", pv("exec pv -qCL 100000000")),
        ("pv", pv("exec pv -qL 100000000")),
    ];
    let case = "100MB/s between pipes: CPU of one core";
    row(case, cpu("exec leaky -r 100MB/s"), "%", &peers);
}

/// Times the recipe that passes the first alert of each kind.
fn alerts(bench: &Bench) {
    bench.input("alerts", 3_000_000, |n| {
        let kind = n * 7919 % 50;
        format!("2027-01-02T10:00:00Z ERROR request={n} err=kind_{kind} took=12ms\n")
    });
    let leaky = r"cat alerts | leaky -q -k '/err=(\w+)/' -r 1/m/key -c 0 -o drop";
    let mawk = "cat alerts | mawk 'match($0, /err=[A-Za-z0-9_]+/) && !seen[substr($0, RSTART + 4, \
                RLENGTH - 4)]++'";
    let output = |script| bench.shell(script).output().unwrap().stdout;
    if bench.find("mawk").is_some() {
        assert!(output(leaky) == output(mawk), "the outputs differ");
    }
    bench.compare(
        "First alert of 50 kinds by a pattern, 3M lines",
        9,
        leaky,
        &[("mawk", mawk)],
    );
}
