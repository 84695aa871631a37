//! The real dispatcher against seeded random servers whose limits and faults it has not been told.
//!
//! Each test judges the worst tenth of its runs. `LEAKY_FAR_SIDE_SEEDS=FROM..TO` chooses other
//! servers, and `--nocapture` shows the figures.

use std::collections::HashMap;
use std::ops::Range;

use fastrand::Rng;

use super::servers::{Limit, Record, Server, run};

/// What is drawn for one run.
#[derive(Debug)]
struct Case {
    seed: u64,
    /// The requests a second that the server takes, and that the slots could at most bring.
    rate: f64,
    reach: f64,
    latency: f64,
    slots: u32,
    /// In every third run, two healthy keys share the run with the one that is watched.
    keys: u64,
    random: Rng,
}

impl Case {
    fn between(&mut self, range: Range<f64>) -> f64 {
        range.start * (range.end / range.start).powf(self.random.f64())
    }

    /// Draws until the slots can bring `headroom` times the rate, so that the server is what binds.
    fn draw(seed: u64, headroom: f64) -> Self {
        let mut case = Self {
            seed,
            rate: 1.0,
            reach: 0.0,
            latency: 0.0,
            slots: 0,
            keys: if seed % 3 == 2 { 3 } else { 1 },
            random: Rng::with_seed(seed),
        };
        while case.reach < case.rate * headroom {
            case.rate = case.between(1.0..500.0).round();
            case.latency = case.between(0.001..2.0);
            case.slots = case.between(1.0..32.0).round() as u32;
            case.reach = f64::from(case.slots) / case.latency;
        }
        case
    }

    fn server(&self) -> Server {
        Server {
            latency: self.latency,
            ..Server::default()
        }
    }

    fn token_bucket(&mut self, rises_at: f64) -> Limit {
        let size = self.between(2.0..self.rate.max(3.0)).round();
        Limit::TokenBucket {
            rate: self.rate,
            size,
            rises_at,
        }
    }

    /// Long enough for some thousand jobs.
    fn seconds(&self) -> f64 {
        (3000.0 / self.rate).max(60.0).max(200.0 * self.latency)
    }

    fn run(&self, told: f64, retry: &str, server: &Server, seconds: f64) -> Record {
        let told = told.round();
        let options = match self.keys {
            1 => format!("-r {told}/s -j {} {retry}", self.slots),
            keys => format!(
                "-k 1 -r {told}/s/key -j {} {retry}",
                u64::from(self.slots) * keys * told.min(8.0) as u64
            ),
        };
        run(&options, self.keys, server, seconds, self.seed)
    }
}

/// The share of what the server would have taken, the share refused, and the jobs that failed.
struct Figures {
    used: f64,
    refused: f64,
    failed: usize,
}

impl Figures {
    fn of(record: &Record, span: Range<f64>, rate: f64) -> Self {
        let served = record.served_in(0.0..f64::MAX);
        Self {
            used: record.served_in(span.clone()) / (rate * (span.end - span.start)),
            refused: 1.0 - served / record.requests.len() as f64,
            failed: record.failed.len(),
        }
    }
}

/// Runs a row over the seeds. Gives the bounds of its worst tenth, and all jobs that failed.
fn worst_tenth(name: &str, headroom: f64, row: impl Fn(&mut Case) -> Figures) -> Figures {
    let seeds = crate::seeds::from_env("LEAKY_FAR_SIDE_SEEDS", 10);
    let run = |seed| {
        let mut case = Case::draw(seed, headroom);
        let figures = row(&mut case);
        let Figures {
            used,
            refused,
            failed,
        } = figures;
        let Case {
            rate,
            latency,
            slots,
            keys,
            ..
        } = case;
        println!(
            "  {name}, seed {seed}, {rate:.1}/s, {latency:.3} s, -j {slots}, {keys} keys: {used:.3} used, {refused:.3} refused, {failed} failed"
        );
        figures
    };
    let mut runs: Vec<_> = seeds.map(run).collect();
    let tenth = runs.len() / 10;
    runs.sort_by(|a, b| a.used.total_cmp(&b.used));
    let used = runs[tenth].used;
    runs.sort_by(|a, b| b.refused.total_cmp(&a.refused));
    let refused = runs[tenth].refused;
    let failed = runs.iter().map(|run| run.failed).sum();
    println!("{name}: {used:.3} used, {refused:.3} refused, {failed} failed");
    Figures {
        used,
        refused,
        failed,
    }
}

const RETRIES: &str = "--retries 3";

#[test]
fn a_token_bucket_is_found_and_used() {
    let worst = worst_tenth("token bucket", 2.0, |case| {
        let server = Server {
            limit: case.token_bucket(f64::MAX),
            ..case.server()
        };
        let told = case.rate * case.between(2.0..10.0);
        let record = case.run(told, RETRIES, &server, case.seconds());
        Figures::of(&record, 0.0..case.seconds(), case.rate)
    });
    assert!(worst.used >= 0.95 && worst.refused <= 0.02 && worst.failed == 0);
}

#[test]
fn a_fixed_window_of_any_length_is_found_and_used() {
    check_fixed_window("window", 1.0..60.0, 50.0..3000.0, 0.10);
}

#[test]
fn a_fixed_window_of_a_second_is_found_and_used() {
    check_fixed_window("window of 1 s", 1.0..1.0, 1.0..3000.0, 0.20);
}

#[test]
fn a_fixed_window_of_a_minute_is_found_and_used() {
    check_fixed_window("window of 60 s", 60.0..60.0, 1.0..3000.0, 0.10);
}

#[test]
fn a_fixed_window_that_takes_few_jobs_is_found_and_used() {
    check_fixed_window("small window", 1.0..60.0, 1.0..49.0, 0.20);
}

/// Draws a window's length and the jobs that it takes. Refusals count from the fifth window on.
fn check_fixed_window(name: &str, lengths: Range<f64>, sizes: Range<f64>, most_refused: f64) {
    let worst = worst_tenth(name, 2.0, |case| {
        let length = case.between(lengths.clone());
        let most = (case.rate * length).clamp(sizes.start, sizes.end).round();
        case.rate = most / length;
        case.latency = case.latency.min(f64::from(case.slots) / (2.0 * case.rate));
        let phase = case.random.f64();
        let server = Server {
            limit: Limit::FixedWindow {
                most,
                length,
                phase,
            },
            ..case.server()
        };
        let told = case.rate * case.between(2.0..10.0);
        let seconds = case.seconds().max(10.0 * length);
        let record = case.run(told, RETRIES, &server, seconds);
        let windows = (seconds / length + phase).ceil();
        let late = record.requests.iter().filter(|it| it.time >= 4.0 * length);
        Figures {
            refused: 1.0 - record.served_in(4.0 * length..f64::MAX) / late.count() as f64,
            ..Figures::of(&record, 0.0..seconds, windows * most / seconds)
        }
    });
    assert!(worst.used >= 0.85 && worst.refused <= most_refused && worst.failed == 0);
}

#[test]
fn a_cap_on_concurrent_requests_fails_no_job() {
    let worst = worst_tenth("concurrency cap", 2.0, |case| {
        let most = (case.rate * case.latency).ceil();
        case.latency = most / case.rate;
        case.slots = (2 * most as u32).max(case.slots);
        let server = Server {
            limit: Limit::Concurrent(most as usize),
            ..case.server()
        };
        let told = case.rate * case.between(2.0..10.0);
        let record = case.run(told, RETRIES, &server, case.seconds());
        Figures::of(&record, 0.0..case.seconds(), case.rate)
    });
    assert!(worst.used >= 0.80 && worst.failed == 0);
}

#[test]
fn jobs_that_are_always_refused_do_not_slow_the_others() {
    for every in [u64::MAX, 50] {
        let worst = worst_tenth(&format!("one bad job in {every}"), 1.3, |case| {
            let server = Server {
                bad_jobs: Some((7, every)),
                ..case.server()
            };
            let record = case.run(case.rate, RETRIES, &server, case.seconds());
            let mut attempts = HashMap::<u64, u32>::new();
            for request in &record.requests {
                *attempts.entry(request.line).or_default() += 1;
            }
            assert!(
                attempts.values().all(|&count| count <= 1 + 3 + 5),
                "{case:?}"
            );
            assert!(record.failed.iter().all(|(line, _)| line % every == 7));
            let used = record.requests.len() as f64 / (case.rate * case.seconds());
            Figures {
                used,
                ..Figures::of(&record, 0.0..1.0, 1.0)
            }
        });
        assert!(worst.used >= 0.95);
    }
}

#[test]
fn random_refusals_are_not_taken_for_a_limit() {
    let worst = worst_tenth("noise", 1.3, |case| {
        let noise = case.between(0.02..0.2);
        let server = Server {
            noise,
            ..case.server()
        };
        let record = case.run(case.rate, RETRIES, &server, case.seconds());
        Figures::of(&record, 0.0..case.seconds(), case.rate * (1.0 - noise))
    });
    assert!(worst.used >= 0.85);
}

#[test]
fn a_limit_is_found_beneath_random_refusals() {
    let worst = worst_tenth("noise on a token bucket", 2.0, |case| {
        let (noise, limit) = (case.between(0.02..0.2), case.token_bucket(f64::MAX));
        let server = Server {
            noise,
            limit,
            ..case.server()
        };
        let told = case.rate * case.between(2.0..10.0);
        let record = case.run(told, RETRIES, &server, case.seconds());
        Figures::of(&record, 0.0..case.seconds(), case.rate)
    });
    assert!(worst.used >= 0.85);
}

/// The gap between two probes, once the far side has been down for this long.
fn gap(down: f64) -> f64 {
    (down / 4.0).clamp(1.0, 60.0)
}

#[test]
fn the_full_rate_is_back_one_gap_after_an_outage() {
    // Outages of 429s that come one after another are a fixed window.
    let rows: [(_, _, _, &[u16]); 2] = [
        ("outage", 1, 3600.0, &[429, 500, 503]),
        ("flapping", 4, 30.0, &[500, 503]),
    ];
    for (name, count, longest, statuses) in rows {
        let worst = worst_tenth(name, 1.3, |case| {
            // Healthy keys would make a long outage slow to play.
            let longest = if case.keys > 1 { 30.0 } else { longest };
            let (down, up) = (case.between(5.0..longest), 40.0);
            let outages = (0..count).map(|n| f64::from(n) * (down + up) + 10.0);
            let server = Server {
                outages: outages.map(|from| from..from + down).collect(),
                status_when_down: statuses[case.random.usize(..statuses.len())],
                ..case.server()
            };
            let back = server.outages.last().unwrap().end + gap(down) + 2.0 * case.latency;
            let record = case.run(case.rate, RETRIES, &server, back + 20.0);
            Figures::of(&record, back..back + 20.0, case.rate)
        });
        assert!(worst.used >= 0.90 && worst.failed == 0);
    }
}

#[test]
fn the_full_rate_is_back_ten_seconds_after_a_brownout() {
    let worst = worst_tenth("brownout", 1.3, |case| {
        case.rate = 20.0;
        case.latency = case.latency.min(f64::from(case.slots) / (1.3 * case.rate));
        let from = case.between(1.0..20.0);
        let server = Server {
            brownout: Some((from..from + 3.0, 0.75)),
            ..case.server()
        };
        let back = from + 3.0 + 10.0;
        let record = case.run(case.rate, "--retry-on 429", &server, back + 5.0);
        Figures::of(&record, back..back + 5.0, case.rate)
    });
    assert!(worst.used >= 0.95 && worst.failed == 0);
}

#[test]
fn jobs_that_may_not_be_repeated_fail_at_one_a_gap() {
    let server = Server {
        latency: 0.05,
        outages: vec![10.0..610.0; 1],
        status_when_down: 500,
        ..Server::default()
    };
    let record = run("-r 20/s -j 8 --retry-on 429", 1, &server, 700.0, 0);
    let times = record.failed.iter().map(|&(_, time)| time);
    let times: Vec<_> = times.filter(|&time| time > 12.2).collect();
    assert!(times.len() > 10);
    for pair @ [first, next] in times.array_windows() {
        assert!(next - first >= gap(first - 10.1) - 0.01, "{pair:?}");
    }
    assert!(record.served_in(680.0..700.0) >= 399.0);
}

#[test]
fn a_key_that_is_down_does_not_hold_up_the_others() {
    let server = Server {
        latency: 0.05,
        outages: vec![0.0..f64::MAX; 1],
        status_when_down: 503,
        ..Server::default()
    };
    let record = run("-k 1 -r 20/s/key -j 8 --retries 3", 3, &server, 60.0, 0);
    assert!(record.others_served >= 2 * 1190, "{}", record.others_served);
    assert!(record.requests.len() < 70 && record.failed.is_empty());
}

#[test]
fn a_limit_that_rises_tenfold_is_followed_within_a_minute() {
    let worst = worst_tenth("rise", 12.0, |case| {
        case.rate = case.rate.min(50.0);
        let rises_at = case.between(60.0..120.0);
        let server = Server {
            limit: case.token_bucket(rises_at),
            ..case.server()
        };
        let told = case.rate * case.between(10.0..20.0);
        let record = case.run(told, RETRIES, &server, rises_at + 80.0);
        Figures::of(&record, rises_at + 60.0..rises_at + 80.0, 10.0 * case.rate)
    });
    assert!(worst.used >= 0.80 && worst.failed == 0);
}
