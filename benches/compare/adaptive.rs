//! Following a far side on loopback that has a lower limit than the one given, refuses some
//! requests at any pace, or is down for a while.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use crate::bench::{Bench, row, skip};
use crate::nginx::Nginx;
use crate::server::{Reply, Request, Server};

/// The limit of each mock far side, and the jobs of one run against it.
const RATE: f64 = 20.0;
const BURST: f64 = 5.0;
const JOBS: usize = 300;

/// The attempts that each job gets. GNU parallel counts the first among its retries.
const ATTEMPTS: usize = 4;

/// The seconds after its first request in which a mock is down.
const OUTAGE: Range<f64> = 2.0..8.0;

/// The longest that leaky waits between two attempts after an outage of that length.
const GAP: f64 = (OUTAGE.end - OUTAGE.start) / 4.0;

/// A run that is still going after this many seconds is stopped, and judged by what it has done.
const LONGEST_RUN: f64 = 45.0;
const LONGEST_MOCK_RUN: f64 = 25.0;

/// Has `runner` request `url` once for each job, and returns the seconds that it took.
fn run(bench: &Bench, runner: &str, jobs: usize, url: &str, longest: f64) -> f64 {
    let script = format!("seq {jobs} | timeout -s KILL {longest} {runner} {url}/{{}}");
    let start = Instant::now();
    // A run that loses jobs fails, which the figures show.
    bench
        .shell(&script)
        .env("no_proxy", "*")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .unwrap();
    start.elapsed().as_secs_f64()
}

/// Runs a trial of leaky, told `rate`, beside one of GNU parallel, which finds its own.
fn side_by_side<T: Send>(
    bench: &Bench,
    rate: f64,
    trial: impl Fn(&str) -> T + Sync,
) -> (T, Option<T>) {
    let retries = ATTEMPTS - 1;
    let leaky = format!("leaky -r {rate}/s -j 8 --retries {retries} -- curl -sS");
    let parallel = format!("parallel --delay 0.01auto -j 8 --retries {ATTEMPTS} curl -fsS");
    thread::scope(|scope| {
        let peer = scope.spawn(|| bench.if_installed("parallel", || trial(&parallel)));
        (trial(&leaky), peer.join().unwrap())
    })
}

fn compare<T>(case: &str, unit: &str, trials: &(T, Option<T>), figure: impl Fn(&T) -> f64) {
    let (leaky, parallel) = trials;
    let peers = [("parallel", parallel.as_ref().map(&figure))];
    row(case, figure(leaky), unit, &peers);
}

/// What nginx saw of one run.
struct Trial {
    done: f64,
    done_once: f64,
    percent_of_limit: f64,
    percent_rejected: f64,
}

fn against_nginx(bench: &Bench, rate: u32, burst: u32, jobs: usize, runner: &str) -> Trial {
    let server = Nginx::start(bench, rate, burst);
    let seconds = run(bench, runner, jobs, &server.url, LONGEST_RUN);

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

fn real_limit(bench: &Bench) {
    let (too_fast, exact) = thread::scope(|scope| {
        let runner = "leaky -r 10/s --retry-on 429 -- curl -sS";
        let exact = scope.spawn(|| against_nginx(bench, 10, 0, 300, runner));
        let trial = |runner: &str| against_nginx(bench, 20, 2, 800, runner);
        (side_by_side(bench, 100.0, trial), exact.join().unwrap())
    });

    let case = |name| format!("800 jobs at 100/s against 20/s: {name}");
    compare(&case("done"), "", &too_fast, |run| run.done);
    let share = case("share of the real limit");
    compare(&share, "%", &too_fast, |run| run.percent_of_limit);
    let rejected = case("requests rejected");
    compare(&rejected, "%", &too_fast, |run| run.percent_rejected);

    let case = "300 jobs at 10/s against 10/s with no burst";
    row(&format!("{case}: done once"), exact.done_once, "", &[]);
    let rejected = exact.percent_rejected;
    row(&format!("{case}: requests rejected"), rejected, "%", &[]);
}

/// Whether a mock answers a request with 503, given those that came before it.
type Refusal = fn(&Request, &[Request]) -> bool;

fn is_bad_job(request: &Request, _: &[Request]) -> bool {
    let job: usize = request.path[1..].parse().unwrap();
    job % 50 == 25
}

/// The draw depends only on how many requests came before, so every run meets the same ones.
fn is_unlucky(_: &Request, earlier: &[Request]) -> bool {
    fastrand::Rng::with_seed(earlier.len() as u64).f64() < 0.1
}

fn is_in_outage(request: &Request, earlier: &[Request]) -> bool {
    OUTAGE.contains(&seconds_since_first(request, earlier))
}

fn seconds_since_first(request: &Request, earlier: &[Request]) -> f64 {
    let first = earlier.first().unwrap_or(request);
    (request.time - first.time).as_secs_f64()
}

/// A far side that takes `RATE` requests a second, and what it has seen of one run.
#[derive(Default)]
struct Mock {
    /// When it served each job, in seconds after its first request.
    served: Vec<f64>,
    /// How often it has refused each job that it has not served.
    unserved: HashMap<String, usize>,
    /// When its bucket is full again.
    full_at: f64,
}

impl Mock {
    fn answer(&mut self, request: &Request, earlier: &[Request], is_refused: Refusal) -> Reply {
        let now = seconds_since_first(request, earlier);
        let status = if is_refused(request, earlier) {
            503
        } else if self.full_at > now + (BURST - 1.0) / RATE {
            429
        } else {
            self.full_at = self.full_at.max(now) + 1.0 / RATE;
            self.unserved.remove(&request.path);
            self.served.push(now);
            return Reply::ok("ok\n");
        };
        *self.unserved.entry(request.path.clone()).or_default() += 1;
        Reply::status(status)
    }

    /// The jobs served in the ten seconds from `start`, as a percentage of what the limit allows.
    fn percent_of_rate(&self, start: f64) -> f64 {
        let span = start..start + 10.0;
        let served = self.served.iter().filter(|&time| span.contains(time));
        100.0 * served.count() as f64 / 10.0 / RATE
    }

    fn failed(&self) -> f64 {
        let failed = self.unserved.values().filter(|&&count| count >= ATTEMPTS);
        failed.count() as f64
    }
}

fn against_mock(bench: &Bench, is_refused: Refusal, runner: &str) -> Mock {
    let mock = Arc::new(Mutex::new(Mock::default()));
    let shared = Arc::clone(&mock);
    let server = Server::scripted(move |request, earlier| {
        shared.lock().unwrap().answer(request, earlier, is_refused)
    });
    run(bench, runner, JOBS, &server.url, LONGEST_MOCK_RUN);
    std::mem::take(&mut mock.lock().unwrap())
}

fn refusals(bench: &Bench) {
    let trials = |refusal| side_by_side(bench, RATE, |runner| against_mock(bench, refusal, runner));
    let [bad_jobs, noise, outage] = thread::scope(|scope| {
        let refusals: [Refusal; 3] = [is_bad_job, is_unlucky, is_in_outage];
        let threads = refusals.map(|refusal| scope.spawn(move || trials(refusal)));
        threads.map(|thread| thread.join().unwrap())
    });

    let case = "20/s, one job in 50 always refused: share of the rate";
    compare(case, "%", &bad_jobs, |run| run.percent_of_rate(4.0));
    let case = "20/s, 10% refused at random: share of the rate";
    compare(case, "%", &noise, |run| run.percent_of_rate(4.0));
    let case = "20/s, down for 6 s: share of the rate once it is back";
    let back = OUTAGE.end + GAP;
    compare(case, "%", &outage, |run| run.percent_of_rate(back));
    let case = "20/s, down for 6 s: jobs failed";
    compare(case, "", &outage, Mock::failed);
}

pub fn all(bench: &Bench) {
    if bench.find("curl").is_none() || bench.find("timeout").is_none() {
        return skip("Following the far side", "needs curl and timeout");
    }
    match bench.find("nginx") {
        Some(_) => real_limit(bench),
        None => skip("Finding the real limit", "needs nginx"),
    }
    refusals(bench);
}
