//! Time as a plain number, so that tests and stores can supply their own.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Nanoseconds since an origin of the caller's choosing. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl Sub for Time {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The present, and how far back a schedule that has fallen behind may be made up.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: Time,
    pub floor: Time,
}

impl Moment {
    /// A moment at which no lateness is made up.
    pub fn at(now: Time) -> Self {
        Self { now, floor: now }
    }
}

/// When a line may leave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Due {
    pub at: Time,
    /// When it is worth waking for: at high rates, once a whole batch may leave.
    pub wake: Time,
}

impl Due {
    pub fn at(at: Time) -> Self {
        Self { at, wake: at }
    }

    pub fn latest(self, other: Self) -> Self {
        Self {
            at: self.at.max(other.at),
            wake: self.wake.max(other.wake),
        }
    }
}
