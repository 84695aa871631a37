//! The pace of jobs whose starts are synced, on a disk whose syncs are slow.

use std::fs;
use std::process::Stdio;

use crate::bench::{Bench, row, skip};
use crate::stamps::{SECOND, Writes};

/// The name of each store, and the options with which a run serves its jobs.
const STORES: [(&str, &str); 2] = [
    ("Batch", "--log log --resume --results results in"),
    ("Queue", "--queue q --drain"),
];

/// How long a run's jobs take at the full rate.
const SECONDS: u32 = 4;

/// A run that falls behind is stopped after this many seconds.
const TIMEOUT: u32 = 6;

/// The status with which timeout(1) reports that it stopped a run.
const TIMED_OUT: i32 = 124;

pub fn all(bench: &Bench) {
    if bench.find("cc").is_none() {
        return skip("A slow disk", "needs cc");
    }
    compile(bench, "slow_sync.c", "-shared -fPIC -o slow_sync.so");
    compile(bench, "stamp.c", "-o stamp");
    for (store, source) in STORES {
        for delay_ms in [5, 20] {
            for (rate, slots) in [(10, 1), (10, 8), (100, 1), (100, 8)] {
                let starts = measure(bench, &format!("-j {slots} {source}"), rate, delay_ms);
                let case = format!("{store} at {rate}/s, `-j {slots}`, syncs {delay_ms} ms slower");
                let share = 100.0 * starts.rate() / f64::from(rate);
                row(&format!("{case}: share of the rate"), share, "%", &[]);
                let worst = starts.worst(SECOND);
                row(&format!("{case}: worst second, in starts"), worst, "", &[]);
            }
        }
    }
}

fn compile(bench: &Bench, file: &str, options: &str) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/compare");
    let mut cc = bench.command("cc");
    cc.arg("-O2").args(options.split(' '));
    cc.arg(format!("{folder}/{file}"));
    assert!(cc.status().unwrap().success(), "{cc:?} failed");
}

/// Runs fresh jobs, and returns the times at which their commands started.
fn measure(bench: &Bench, options: &str, rate: u32, delay_ms: u32) -> Writes {
    let jobs = rate * SECONDS + 1;
    let script = format!(
        "set -e; rm -rf disk; mkdir disk; cd disk
        seq {jobs} > in
        leaky add --queue q < in
        SYNC_DELAY_MS={delay_ms} LD_PRELOAD=../slow_sync.so \
            timeout --foreground {TIMEOUT} leaky -r {rate}/s {options} -- ../stamp starts"
    );
    let output = bench.shell(&script).stdout(Stdio::null()).output().unwrap();
    let status = output.status.code();
    assert!(matches!(status, Some(0 | TIMED_OUT)), "{output:?}");

    let stamps = fs::read_to_string(bench.path("disk/starts")).unwrap();
    let mut starts = Vec::from_iter(stamps.lines().map(|time| (time.parse().unwrap(), 1)));
    starts.sort_unstable();
    Writes(starts)
}
