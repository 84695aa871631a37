//! The clock that the pace is kept by.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use crate::pace::Time;

/// Time that the machine spends suspended counts towards a wait. The monotonic clock includes it on
/// macOS, but not on Linux.
const CLOCK: ClockId = cfg_select! {
    target_os = "linux" => ClockId::Boottime,
    _ => ClockId::Monotonic,
};

/// The clock starts decades after zero, so that there is room for what was spent before the boot.
const ORIGIN: Time = Time(1 << 60);

/// The time, by a clock that is never set.
pub fn now() -> Time {
    ORIGIN + Duration::try_from(clock_gettime(CLOCK)).unwrap_or_default()
}

/// What this clock showed at a past calendar time. A time in the future counts as now.
pub fn at(time: SystemTime) -> Time {
    now() - time.elapsed().unwrap_or_default()
}

/// The calendar time, for what is stored and read by later runs.
pub fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
