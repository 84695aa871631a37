//! Retries against seeded random outages and bad jobs, judged by what the server got.
//!
//! `LEAKY_OUTAGE_SEEDS=FROM..TO` chooses other runs, and `--nocapture` shows the figures.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::scenario::Scenario;
use super::servers::Response::{self, Hang, Reset, RetryAfter, Status, Unreachable};
use super::servers::{Record, Request, Server};

pub const TRANSIENT_FAILURES: [Response; 9] = [
    Status(429),
    Status(500),
    Status(502),
    Status(503),
    RetryAfter(429, 7),
    RetryAfter(503, 30),
    Unreachable,
    Reset,
    Hang,
];

/// The seeds to run, which are the first `count` unless others have been asked for.
pub fn seeds(count: u64) -> Range<u64> {
    crate::seeds::from_env("LEAKY_OUTAGE_SEEDS", count)
}

/// Draws a number so that each order of magnitude is as likely as any other.
pub fn between(random: &mut Rng, range: Range<f64>) -> f64 {
    range.start * (range.end / range.start).powf(random.f64())
}

pub fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Runs a row over the seeds. Each run gives its name and its figures, which are best at zero.
/// Returns the worst of each figure.
fn worst<const N: usize>(
    names: [&str; N],
    seeds: Range<u64>,
    row: impl Fn(u64, &mut Rng) -> (Scenario, [f64; N]),
) -> [f64; N] {
    let runs = Vec::from_iter(seeds.map(|seed| {
        let (run, figures) = row(seed, &mut Rng::with_seed(seed));
        let server = &run.server;
        let fault = (server.response_when_down.as_ref()).or(server.fixed_responses.values().next());
        println!(
            "  seed {seed}, {}, {:.3} s, {fault:?} in {:.1?}: {figures:.3?}",
            run.options, server.latency, server.outages
        );
        figures
    }));
    std::array::from_fn(|index| {
        let mut figures = Vec::from_iter(runs.iter().map(|run| run[index]));
        figures.sort_by(|a, b| b.total_cmp(a));
        let (worst, tenth) = (figures[0], figures[figures.len() / 10]);
        println!("{}: worst tenth {tenth:.3}, worst {worst:.3}", names[index]);
        worst
    })
}

/// A server that is down once, in any transient way, from some time before `starts_by`.
fn server_with_outage(random: &mut Rng, starts_by: f64) -> Server {
    let start = starts_by * random.f64();
    let outage = start..start + between(random, 5.0..3600.0);
    Server {
        latency: between(random, 0.005..1.0),
        outages: vec![outage],
        response_when_down: Some(one_of(random, &TRANSIENT_FAILURES)),
        last_key: u64::MAX,
        ..Server::default()
    }
}

fn served(record: &Record) -> usize {
    record.requests.iter().filter(|it| it.status == 200).count()
}

/// The most requests that any one line has made.
fn most_attempts<'a>(requests: impl Iterator<Item = &'a Request>) -> f64 {
    let mut attempts = HashMap::<u64, u32>::new();
    for request in requests {
        *attempts.entry(request.line).or_default() += 1;
    }
    attempts.into_values().max().unwrap_or(0).into()
}

/// How many requests came after one for a later line of their key.
pub fn out_of_order(record: &Record) -> usize {
    let mut last_lines = HashMap::new();
    let is_late = |it: &&Request| last_lines.insert(it.key, it.line) > Some(it.line);
    record.requests.iter().filter(is_late).count()
}

#[test]
fn a_worker_loses_no_job_to_an_outage_and_keeps_its_keys_in_order() {
    let names = ["worker, jobs not served", "worker, out of order"];
    let figures = worst(names, seeds(40), |seed, random| {
        let rate = between(random, 1.0..50.0).round();
        let gap = between(random, 0.005..60.0);
        let (jobs, keys) = (200, random.u64(1..=8));
        let lines = (0..jobs).map(|job| (job as f64 * gap, random.u64(..keys)));
        let lines = lines.collect();
        let server = server_with_outage(random, 20.0 * gap.max(1.0 / rate));
        let is_ordered = seed % 2 == 0;
        let options = format!(
            "--queue q --retry-on transient --timeout {}s -k 1 -r {rate}/s{} -j {} {}",
            random.u32(2..=30),
            if seed % 4 < 2 { "" } else { "/key" },
            one_of(random, &[1, 4, 16]),
            if is_ordered { "-j 1/key" } else { "" },
        );
        let scenario = Scenario::new(options, lines, server, seed);
        let record = scenario.run();
        let late = if is_ordered { out_of_order(&record) } else { 0 };
        (scenario, [(jobs - served(&record)) as f64, late as f64])
    });
    assert_eq!(figures, [0.0, 0.0]);
}

#[test]
fn a_batch_with_three_retries_outlasts_an_outage() {
    let names = ["batch, jobs not served", "batch, counted attempts"];
    let [unserved, attempts] = worst(names, seeds(15), |seed, random| {
        let rate = between(random, 1.0..100.0).round();
        let server = server_with_outage(random, 500.0 / rate);
        let options = format!(
            "--retries 3 --give-up-after 2h --timeout {}s -r {rate}/s -j {}",
            random.u32(2..=30),
            one_of(random, &[1, 4, 16]),
        );
        let scenario = Scenario::new(options, vec![(0.0, 0); 1000], server, seed);
        let record = scenario.run();
        let counted = (record.requests.iter()).filter(|it| !matches!(it.status, 429 | 503));
        let unserved = (1000 - served(&record)) as f64;
        (scenario, [unserved, most_attempts(counted)])
    });
    assert_eq!(unserved, 0.0);
    assert!(attempts <= 4.0);
}

/// Runs a batch whose `bad` lines always get `response`. Its figures are the good jobs that were
/// not served, the share of the rate that was lost, and the most attempts beside others' answers.
fn run_with_bad_jobs(
    seed: u64,
    random: &mut Rng,
    bad: &[u64],
    response: Response,
) -> (Scenario, [f64; 3]) {
    const TIMEOUT: f64 = 5.0;
    let rate = between(random, 1.0..50.0).round();
    let slots = if response == Hang {
        1
    } else {
        one_of(random, &[1, 4, 16])
    };
    let server = Server {
        latency: between(random, 0.01..0.5) * f64::from(slots) / rate,
        fixed_responses: bad.iter().map(|&line| (line, response)).collect(),
        ..Server::default()
    };
    let retry = one_of(random, &["--retries 3", "--retry-on transient"]);
    let timeout = if response == Hang { TIMEOUT } else { 60.0 };
    let options = format!("{retry} --timeout {timeout}s -r {rate}/s -j {slots}");
    let scenario = Scenario::new(options, vec![(0.0, 0); 1000], server, seed);
    let record = scenario.run();

    let last_served = record.requests.iter().rposition(|it| it.status == 200);
    let beside_answers = &record.requests[..=last_served.unwrap()];
    let (last, earlier) = beside_answers.split_last().unwrap();
    let time_needed = |it: &Request| if it.status == 0 { TIMEOUT } else { 1.0 / rate };
    let lost = 1.0 - earlier.iter().map(time_needed).sum::<f64>() / last.time;
    let unserved = (1000 - bad.len() - served(&record)) as f64;
    (
        scenario,
        [unserved, lost, most_attempts(beside_answers.iter())],
    )
}

#[test]
fn one_bad_job_in_fifty_does_not_hold_the_others_up() {
    let names = ["bad, good not served", "bad, rate lost", "bad, attempts"];
    let [unserved, lost, attempts] = worst(names, seeds(12), |seed, random| {
        let bad = Vec::from_iter((random.u64(1..=50)..=1000).step_by(50));
        let status = [429, 500, 503][seed as usize % 3];
        run_with_bad_jobs(seed, random, &bad, Status(status))
    });
    assert_eq!(unserved, 0.0);
    assert!(lost <= 0.05);
    assert!(attempts <= 9.0);
}

#[test]
fn two_jobs_that_hang_do_not_hold_the_only_slot() {
    let names = ["hang, good not served", "hang, rate lost", "hang, attempts"];
    let [unserved, lost, attempts] = worst(names, seeds(6), |seed, random| {
        let first = random.u64(1..500);
        let second = first + one_of(random, &[1, 2, 100]);
        run_with_bad_jobs(seed, random, &[first, second], Hang)
    });
    assert_eq!(unserved, 0.0);
    assert!(lost <= 0.05);
    assert!(attempts <= 9.0);
}

/// Gives a server that is always down for the first `keys`, and `jobs` lines for each of those.
fn dead_keys(keys: u64, jobs: u64, response: Response) -> (Server, Vec<(f64, u64)>) {
    let always = 0.0..f64::MAX;
    let server = Server {
        latency: 0.01,
        outages: vec![always],
        response_when_down: Some(response),
        last_key: keys - 1,
        ..Server::default()
    };
    let lines = (0..keys * jobs).map(|line| (0.0, line % keys));
    (server, lines.collect())
}

#[test]
fn a_healthy_key_keeps_its_rate_beside_a_thousand_that_are_down() {
    let [lost] = worst(["dead keys, rate lost"], seeds(2), |seed, random| {
        let rate = between(random, 1.0..20.0).round();
        // A command that hangs holds a slot, so a thousand of those leave none for anyone.
        let prompt_failures = &TRANSIENT_FAILURES[..8];
        let (mut server, mut lines) = dead_keys(1000, 3, one_of(random, prompt_failures));
        server.latency = between(random, 0.005..0.04);
        server.outages[0].end = 1000.0;
        lines.extend(vec![(0.0, 1000); 100 * rate as usize]);
        let options = format!(
            "--queue q --retry-on transient -c 10000 -k 1 -r {rate}/s/key -j {} {}",
            one_of(random, &[32, 64, 128]),
            if seed % 2 == 0 { "-j 1/key" } else { "" },
        );
        let mut scenario = Scenario::new(options, lines, server, seed);
        scenario.seconds = 60.0;
        let record = scenario.run();
        let lost = 1.0 - record.others_served as f64 / (rate * scenario.seconds);
        (scenario, [lost])
    });
    assert!(lost <= 0.05);
}

/// The median real time of the steps that serve a healthy key, some time after others have failed.
fn step_time(options: &str, keys: u64, jobs: u64, response: Response) -> Duration {
    let (server, mut lines) = dead_keys(keys, jobs, response);
    lines.extend((0..500).map(|job| (5.0 + f64::from(job) / 1000.0, keys)));
    let options = format!("--retry-on transient -c 100000 -k 1 -r 2000/s/key -j 200 {options}");
    let mut scenario = Scenario::new(options, lines, server, 0);
    scenario.seconds = 5.5;
    let mut times = scenario.run().step_times;
    let mut times = times.split_off(times.len() - 400);
    times.sort();
    times[times.len() / 2]
}

#[test]
fn a_step_takes_no_longer_for_many_failing_keys() {
    let mut slow = Vec::new();
    for (state, options, jobs, response) in [
        ("backing off", "", 1, Unreachable),
        ("down", "", 3, Unreachable),
        ("blocked", "-j 1/key", 2, Unreachable),
        ("given up on", "-j 1/key --give-up-after 1s", 2, Unreachable),
    ] {
        let [few, many] = [2, 2000].map(|keys| step_time(options, keys, jobs, response));
        println!("a step with keys {state}: {few:?} for 2, {many:?} for 2000");
        slow.extend((many > 4 * few).then_some(state));
    }
    assert!(slow.is_empty(), "{slow:?}");
}

#[test]
fn a_pause_does_not_count_towards_giving_up() {
    for limit in ["-r 5/s", "-k 1 -r 5/s/key"] {
        // The pause begins between two probes, or during one.
        for response in [Unreachable, Hang] {
            let (server, lines) = dead_keys(1, 50, response);
            let options = format!("{limit} --retry-on transient --timeout 2s --give-up-after 60s");
            let mut scenario = Scenario::new(options, lines, server, 0);
            let unpaused = scenario.run().gave_up_at.unwrap();
            scenario.pauses.push(20.0..1020.0);
            let paused = scenario.run().gave_up_at.unwrap();
            assert!((60.0..65.0).contains(&unpaused), "{limit}: {unpaused}");
            assert!((1060.0..1065.0).contains(&paused), "{limit}: {paused}");
        }
    }
}

#[test]
fn a_line_of_a_key_that_was_given_up_on_does_not_wait_for_that_key() {
    let (server, mut lines) = dead_keys(1, 2, RetryAfter(429, 600));
    lines.push((1300.0, 0));
    let options = "-k 1 -r 5/s/key -j 1/key --retry-on transient --give-up-after 10s";
    let mut scenario = Scenario::new(options.into(), lines, server, 0);
    scenario.seconds = 1301.0;
    let record = scenario.run();
    assert!(record.has_ended);
    assert_eq!(record.ends.len(), 3);
    assert!(record.requests.iter().all(|request| request.line == 1));
}

#[test]
fn the_time_runs_out_for_jobs_whose_backoff_fills_the_bucket() {
    let (server, lines) = dead_keys(1, 2, Status(429));
    let options = "-r 3/s -j 2 -c 1 --retries 1 --give-up-after 5m";
    let mut scenario = Scenario::new(options.into(), lines, server, 0);
    scenario.seconds = 400.0;
    let record = scenario.run();
    assert_eq!(record.failed.len(), 2);
    assert!(record.failed.iter().all(|&(_, time)| time >= 300.0));
}

#[test]
fn a_paused_run_does_not_give_up_until_it_goes_on() {
    // The time runs out during the third job, when no other waits. The fourth comes in the pause.
    let (server, _) = dead_keys(1, 0, Hang);
    let lines = [0.0, 11.0, 22.0, 50.0].map(|time| (time, 0));
    let options = "-r 5/s --retry-on 429 --timeout 10s --give-up-after 15s";
    let mut scenario = Scenario::new(options.into(), lines.into(), server, 0);
    scenario.pauses.push(40.0..100.0);
    assert_eq!(scenario.run().gave_up_at, Some(100.0));
}

#[test]
fn a_key_whose_jobs_begin_to_hang_is_held_to_its_share_of_the_slots() {
    let (mut server, _) = dead_keys(1, 0, Hang);
    server.outages[0].start = 10.0;
    let lines = (0..400).map(|line| (0.0, line % 2)).collect();
    let options = "-k 1 -r 5/s/key -j 16 -c 1000 --timeout 10m";
    let mut scenario = Scenario::new(options.into(), lines, server, 0);
    scenario.seconds = 30.0;
    let record = scenario.run();
    let hanging = record.requests.len() - served(&record);
    assert_eq!((hanging, record.others_served), (8, 150));
}
