//! Finding a real limit that is lower than the one given, against nginx on loopback.

use std::collections::HashSet;
use std::process::Stdio;
use std::thread;
use std::time::Instant;

use crate::bench::{Bench, row, skip};
use crate::nginx::Nginx;

/// What the server saw of one run.
struct Trial {
    done: f64,
    done_once: f64,
    percent_of_limit: f64,
    percent_rejected: f64,
}

/// Has `runner` start curl for each job, against a server of its own.
fn trial(bench: &Bench, rate: u32, burst: u32, jobs: usize, runner: &str) -> Trial {
    let server = Nginx::start(bench, rate, burst);
    let script = format!("seq {jobs} | {runner} curl -gfsS {}/{{}}", server.url);
    let start = Instant::now();
    // A run that loses jobs fails, which the figures show.
    bench
        .shell(&script)
        .env("no_proxy", "*")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .unwrap();
    let seconds = start.elapsed().as_secs_f64();

    let log = server.access_log();
    let requests = log.lines().count();
    let mut accepted = 0;
    let mut done = HashSet::new();
    let mut repeated = HashSet::new();
    for path in log.lines().filter_map(|line| line.strip_prefix("200 ")) {
        accepted += 1;
        if !done.insert(path) {
            repeated.insert(path);
        }
    }
    Trial {
        done: done.len() as f64,
        done_once: (done.len() - repeated.len()) as f64,
        percent_of_limit: 100.0 * done.len() as f64 / seconds / f64::from(rate),
        percent_rejected: 100.0 * (requests - accepted) as f64 / requests as f64,
    }
}

pub fn all(bench: &Bench) {
    if bench.find("nginx").is_none() || bench.find("curl").is_none() {
        return skip("Finding the real limit", "needs nginx and curl");
    }
    let too_fast = |runner| trial(bench, 20, 2, 800, runner);
    let (leaky, parallel, exact) = thread::scope(|scope| {
        let leaky = scope.spawn(|| too_fast("leaky -r 100/s -j 8 --retries 3 --"));
        // GNU parallel counts the first attempt among its retries.
        let peer = || too_fast("parallel --delay 0.01auto -j 8 --retries 4");
        let parallel = scope.spawn(move || bench.if_installed("parallel", peer));
        let exact = trial(bench, 10, 0, 300, "leaky -r 10/s --retry-on 429 --");
        (leaky.join().unwrap(), parallel.join().unwrap(), exact)
    });

    let compare = |name: &str, unit: &str, figure: fn(&Trial) -> f64| {
        let case = format!("800 jobs at 100/s against 20/s: {name}");
        let peers = [("parallel", parallel.as_ref().map(figure))];
        row(&case, figure(&leaky), unit, &peers);
    };
    compare("done", "", |run| run.done);
    compare("share of the real limit", "%", |run| run.percent_of_limit);
    compare("requests rejected", "%", |run| run.percent_rejected);

    let case = "300 jobs at 10/s against 10/s with no burst";
    row(&format!("{case}: done once"), exact.done_once, "", &[]);
    let rejected = exact.percent_rejected;
    row(&format!("{case}: requests rejected"), rejected, "%", &[]);
}
