//! A capacity that is given as a time, and so depends on the rate in force.

use std::time::Duration;

use crate::pace::{Rules, Unit};

#[derive(Clone, Copy, Debug)]
pub struct Depth {
    pub wait: Duration,
    /// What the bucket counts.
    pub unit: Unit,
    pub least: u64,
    pub most: u64,
}

pub const MAX_CAPACITY: u64 = 10_000_000;

impl Depth {
    /// What leaves in this time, and at least one line.
    pub fn of_lines(wait: Duration) -> Self {
        Self {
            wait,
            unit: Unit::Lines,
            least: 1,
            most: MAX_CAPACITY,
        }
    }

    /// How much the slowest rate in its unit lets out during the wait, if there is such a rate.
    pub fn sent_under(&self, rules: &Rules) -> Option<u64> {
        let rates = rules.iter().filter(|rule| rule.is_rate());
        let limits = rates
            .map(|rate| rate.limit)
            .filter(|limit| limit.unit == self.unit);
        let amounts = limits.map(|limit| {
            self.wait.as_nanos().saturating_mul(limit.amount.into()) / limit.period.as_nanos()
        });
        Some(u64::try_from(amounts.min()?).unwrap_or(u64::MAX))
    }

    pub fn capacity_under(&self, rules: &Rules) -> Option<u64> {
        Some(self.sent_under(rules)?.clamp(self.least, self.most))
    }
}
