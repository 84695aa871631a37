//! How long after its time a booked turn may still be used.
//!
//! The windows count a turn from the end of its tolerance, so a tolerance of a hundredth of the
//! period costs a hundredth of the rate. It starts small, and grows only while turns are missed.

use std::time::Duration;

use crate::pace::{Rule, Rules, Time, Unit};

const LEAST: Duration = Duration::from_millis(2);
const MOST: Duration = Duration::from_secs(1);

/// What has been added after misses is halved each time that this long passes without one.
const CALM: Duration = Duration::from_secs(1);

/// About what it takes to book and send one more line.
const PER_WISH: Duration = Duration::from_micros(2);

#[derive(Default)]
pub struct Tolerance {
    extra: Duration,
    changed: Time,
}

fn affordable(rule: &Rule) -> Duration {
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
    by_rate.min(by_spacing.max(2 * LEAST))
}

impl Tolerance {
    pub fn for_booking(&mut self, rules: &Rules, wishes: usize, now: Time) -> Duration {
        if now >= self.changed + CALM {
            self.extra /= 2;
            self.changed = now;
        }
        let base = rules.iter().map(affordable).min().unwrap_or(MOST);
        let needed = PER_WISH * wishes as u32;
        (base.max(needed).max(LEAST) + self.extra).min(MOST)
    }

    pub fn missed(&mut self, now: Time) {
        self.extra = (2 * self.extra).clamp(LEAST, MOST);
        self.changed = now;
    }
}
