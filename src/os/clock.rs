//! The clock that the pace is kept by.

use std::sync::LazyLock;
use std::time::Instant;

use crate::pace::Time;

/// The time, by a clock that is never set. It starts far from zero, so that a new account counts
/// as long rested.
pub fn now() -> Time {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Time(1 << 60) + START.elapsed()
}
