//! Many crashes in a row, under limits, while jobs are added, cancelled and confirmed.

use std::io::Read;
use std::ops::Range;

use fastrand::Rng;
use rustix::process::Signal;

use super::in_batch_and_queue;
use super::trial::{CutOff, LAG, Store, Trial};
use crate::sandbox::pause;

in_batch_and_queue!(crash_after_crash_keeps_the_jobs_and_the_limits);

const CRASHES: usize = 14;
const JOBS: u64 = 30;

const PACE: &str = "-r 10/s -b 5 --quota 16/2s -j 3";
const PACE_WITH_CAPS: &str = "-r 10/s -b 5 --quota 16/2s -j 3 -k 1 -c 1/key";
const RATE: f64 = 10.0;
const BURST: usize = 5;
const QUOTA: usize = 16;
const QUOTA_SECONDS: f64 = 2.0;
const SLOTS: usize = 3;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("LEAKY_CRASH_SEEDS") else {
        return 0..2;
    };
    let (from, to) = range.split_once("..").expect("seeds are given as FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Adds a job with a producer that may be killed, and notes the job if it gets a receipt.
fn add(trial: &mut Trial, line: String, random: &mut Rng) {
    let script = format!("exec leaky add --queue q {line}");
    let mut producer = trial.sandbox.start(&script);
    if random.bool() {
        pause(random.u64(..15));
        producer.signal(Signal::KILL);
    }
    producer.wait();
    let mut receipt = String::new();
    let mut stdout = producer.0.stdout.take().unwrap();
    stdout.read_to_string(&mut receipt).unwrap();
    if let Ok(id) = receipt.trim().parse() {
        assert_eq!(trial.jobs.insert(id, line), None, "an id was reused");
    }
}

fn kill_at_any_time(trial: &mut Trial, round: usize, random: &mut Rng) {
    let mut run = trial.sandbox.start(&format!("exec {}", trial.draining()));
    pause(random.u64(..150));
    if trial.store == Store::Queue {
        add(trial, format!("added{round}"), random);
        trial.cancel(random.u64(1..=JOBS));
    }
    run.signal(Signal::KILL);
    let status = run.wait();
    trial.note(&format!("killed, with status {status}"));
}

fn assert_within_limits(starts: &[f64]) {
    assert!(starts.len() > QUOTA, "too few jobs ran: {starts:?}");
    for count in BURST + 1..=starts.len() {
        let by_rate = (count - BURST) as f64 / RATE;
        let by_quota = ((count - 1) / QUOTA) as f64 * QUOTA_SECONDS;
        for window in starts.windows(count) {
            let seconds = window[count - 1] - window[0];
            assert!(seconds >= by_rate.max(by_quota) - LAG, "{window:?}");
        }
    }
}

fn crash_after_crash_keeps_the_jobs_and_the_limits(store: Store) {
    for seed in seeds() {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let kinds = ["good", "good", "good", "flaky", "bad"];
        let line = |number| format!("{}{number}", random.choice(kinds).unwrap());
        let lines: Vec<_> = (1..=JOBS).map(line).collect();
        let mut trial = Trial::new(store, &lines.join(" "));
        trial.pace = match store {
            Store::Batch => PACE,
            Store::Queue => PACE_WITH_CAPS,
        };
        if seed % 2 == 1 {
            trial.cut_off = CutOff::IsRepeated;
        }

        for round in 0..CRASHES {
            if random.bool() {
                kill_at_any_time(&mut trial, round, &mut random);
            } else {
                let fault = random.choice(store.faults()).unwrap();
                trial.run_into(fault, random.usize(1..=3 * fault.calls_in_step()));
            }
            if round % 3 == 0 {
                trial.cancel(random.u64(1..=JOBS));
            }
            if round % 3 == 1 {
                trial.confirm(random.u64(1..=round as u64));
            }
        }
        trial.finish(CRASHES * SLOTS);
        if store == Store::Queue {
            // Each line is a key, whose count of waiting jobs must be back at zero.
            let ran = trial.sandbox.run("cat input input | leaky add --queue q");
            assert_eq!(ran.has_status(3).out.lines().count(), lines.len());
        }
        assert_within_limits(&trial.starts());
    }
}
