//! How long after its start a lease may still be used.
//!
//! The windows count a lease from the end of its tolerance, so a tolerance of a hundredth of the
//! period costs a hundredth of the rate. It starts small, and grows only while leases are missed.

use std::time::Duration;

use crate::pace::{Rule, Rules, Time, Unit};

const MIN_TOLERANCE: Duration = Duration::from_millis(2);
const MAX_TOLERANCE: Duration = Duration::from_secs(1);

/// What has been added after misses is halved each time that this long passes without one.
const HALF_LIFE: Duration = Duration::from_secs(1);

/// About what it takes to book and send one more line.
const PER_LEASE: Duration = Duration::from_micros(2);

#[derive(Default)]
pub struct Tolerance {
    /// What has been added after misses, and when that last changed.
    extra: Duration,
    changed: Time,
}

/// The tolerance that costs only a negligible part of a limit.
fn base_tolerance(rule: &Rule) -> Duration {
    let by_rate = rule.limit.period / 300;
    if !rule.is_rate() {
        return by_rate;
    }
    // Under a rate, a line that is late also comes closer to the next.
    let lines = if rule.limit.unit == Unit::Lines {
        rule.limit.amount
    } else {
        u64::MAX
    };
    let by_spacing = rule.limit.period.div_f64(lines as f64) / 20;
    by_rate.min(by_spacing.max(2 * MIN_TOLERANCE))
}

impl Tolerance {
    pub fn for_booking(&mut self, rules: &Rules, lease_requests: usize, now: Time) -> Duration {
        if now >= self.changed + HALF_LIFE {
            self.extra /= 2;
            self.changed = now;
        }
        let base = rules
            .iter()
            .map(base_tolerance)
            .min()
            .unwrap_or(MAX_TOLERANCE);
        let needed = PER_LEASE * lease_requests as u32;
        (base.max(needed).max(MIN_TOLERANCE) + self.extra).min(MAX_TOLERANCE)
    }

    pub fn missed(&mut self, now: Time) {
        self.extra = (2 * self.extra).clamp(MIN_TOLERANCE, MAX_TOLERANCE);
        self.changed = now;
    }
}
