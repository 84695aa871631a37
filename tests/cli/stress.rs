//! Seeded runs under random options, input timing, stalls, signals and steering.
//!
//! `LEAKY_STRESS_SEEDS=1000..2000` runs other seeds. A seed fixes the case, but not the timing of
//! the processes, so a failure may take several runs to show again.

mod case;
mod checks;
mod drive;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::thread;

use self::case::Case;

const DEFAULT_SEEDS: Range<u64> = 0..60;

/// A run mostly waits, so several go on at once.
const RUNS_AT_ONCE: usize = 4;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("LEAKY_STRESS_SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let (from, to) = range.split_once("..").expect("seeds are given as FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn random_runs_keep_their_accounts_bytes_and_order() {
    let seeds = Mutex::new(seeds());
    let next_seed = || seeds.lock().unwrap().next();
    let failures = Mutex::new(Vec::new());
    let work = || {
        while let Some(seed) = next_seed() {
            let case = Case::new(seed);
            if catch_unwind(|| checks::check(&case, &drive::run(&case))).is_err() {
                eprintln!("seed {seed} failed: {case}");
                failures.lock().unwrap().push(seed);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..RUNS_AT_ONCE {
            scope.spawn(work);
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
}
