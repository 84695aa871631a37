//! Seeded runs under random options, input timing, stalls, signals, steering and outages.
//!
//! `LEAKY_STRESS_SEEDS=1000..2000` runs other seeds. A seed fixes the case, but not the timing of
//! the processes, so a failure may take several runs to show again.

mod case;
mod checks;
mod drive;
mod far_side;
mod repairs;

use std::fmt::Display;
use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread;

use self::case::Case;
use self::repairs::Plan;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("LEAKY_STRESS_SEEDS") else {
        return default;
    };
    let (from, to) = range.split_once("..").expect("seeds are given as FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Draws a case from each seed and tests it. A case mostly waits, so several go on at once.
fn test_seeds<C: Display + RefUnwindSafe>(
    seeds: Range<u64>,
    at_once: usize,
    draw: fn(u64) -> C,
    test: fn(&C),
) {
    let seeds = Mutex::new(seeds);
    let next_seed = || seeds.lock().unwrap().next();
    let failures = Mutex::new(Vec::new());
    let work = || {
        while let Some(seed) = next_seed() {
            let case = draw(seed);
            if catch_unwind(|| test(&case)).is_err() {
                eprintln!("seed {seed} failed: {case}");
                failures.lock().unwrap().push(seed);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(work);
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
}

#[test]
fn random_runs_keep_their_accounts_bytes_and_order() {
    test_seeds(seeds(0..60), 4, Case::new, |case| {
        checks::check(case, &drive::run(case));
    });
}

#[test]
fn through_outages_retries_and_cancels_each_job_is_done_once_within_the_limit() {
    test_seeds(seeds(0..8), 8, Plan::new, repairs::test);
}
