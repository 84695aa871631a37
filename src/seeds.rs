//! Chooses the seeds of a simulation's runs.

use std::ops::Range;

/// The seeds that the environment `variable` gives as `FROM..TO`, or else the first `count`.
pub fn from_env(variable: &str, count: u64) -> Range<u64> {
    let Ok(range) = std::env::var(variable) else {
        return 0..count;
    };
    let (from, to) = range.split_once("..").expect("seeds are given as FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}
