//! The limits in force. What has been spent under them is kept apart, in an `Account`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::spacing::SpacingSpec;
use super::window::WindowSpec;
use super::{Cost, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// One limit over all lines.
    Common,
    /// One limit for each key.
    Key,
}

impl Scope {
    /// What ends a limit of this scope when it is written out.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Common => "",
            Self::Key => "/key",
        }
    }
}

/// An amount per period. Neither is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Limit {
    pub scope: Scope,
    pub unit: Unit,
    pub period: Duration,
    pub amount: u64,
}

impl Limit {
    /// Whether the arithmetic can work with it. A limit from a store or a socket has to be checked.
    pub(super) fn is_valid(&self) -> bool {
        self.amount > 0 && !self.period.is_zero() && self.period.as_secs() < u32::MAX.into()
    }
}

/// A limit and the way it is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub limit: Limit,
    pub(super) window: WindowSpec,
    /// A quota has no spacing.
    pub(super) spacing: Option<SpacingSpec>,
}

impl Rule {
    pub fn rate(limit: Limit, burst: u64) -> Self {
        let burst = burst.min(u64::MAX - limit.amount);
        Self {
            limit,
            window: WindowSpec::new(limit.amount + burst, limit.period),
            spacing: Some(SpacingSpec::new(limit, burst)),
        }
    }

    pub fn is_rate(&self) -> bool {
        self.spacing.is_some()
    }

    /// The name of the option that gives such a rule.
    pub fn kind(&self) -> &'static str {
        if self.is_rate() { "rate" } else { "quota" }
    }

    pub fn burst(&self) -> u64 {
        self.window.capacity - self.limit.amount
    }

    /// A rule of the same kind and burst for another limit.
    pub fn with_limit(&self, limit: Limit) -> Self {
        if self.is_rate() {
            Self::rate(limit, self.burst())
        } else {
            Self::quota(limit)
        }
    }

    pub fn quota(limit: Limit) -> Self {
        Self {
            limit,
            window: WindowSpec::new(limit.amount, limit.period),
            spacing: None,
        }
    }
}

/// Every rule of a run, in an order that does not depend on the order of the options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub common: Vec<Rule>,
    pub per_key: Vec<Rule>,
}

impl Rules {
    pub fn new(mut rules: Vec<Rule>) -> Self {
        rules.sort();
        rules.dedup();
        let (common, per_key) = rules.iter().partition(|r| r.limit.scope == Scope::Common);
        Self { common, per_key }
    }

    /// How far back spending can still bear on the pace: a window's period, and the time in which
    /// a burst is earned again. It is at most ten years.
    pub fn memory(&self) -> Duration {
        let of_rule = |rule: &Rule| {
            let lead = rule.spacing.map(|spec| spec.lead()).unwrap_or_default();
            rule.limit.period.saturating_add(lead.saturating_mul(2))
        };
        let longest = self.iter().map(of_rule).max().unwrap_or_default();
        longest.min(Duration::from_hours(10 * 367 * 24))
    }

    pub fn is_empty(&self) -> bool {
        self.common.is_empty() && self.per_key.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.common.iter().chain(&self.per_key)
    }

    /// The same rules with months of 31 days and years of 366. Stored rules may have the average
    /// lengths, 30.44 and 365.25 days, which let too much through in a long month or year.
    pub fn with_calendar_periods(&self) -> Self {
        const DAY: u64 = 86_400;
        let mut rules = Vec::new();
        for rule in self.iter() {
            let mut limit = rule.limit;
            let seconds = limit.period.as_secs();
            for (average, longest) in [(2_630_016, 31 * DAY), (31_557_600, 366 * DAY)] {
                if seconds > 0 && seconds.is_multiple_of(average) {
                    limit.period = Duration::from_secs(seconds / average * longest);
                }
            }
            rules.push(rule.with_limit(limit));
        }
        Self::new(rules)
    }

    /// Whether a common limit counts bytes or points, and so might let a cheap line go although it
    /// holds a costly one back.
    pub fn has_variable_cost(&self) -> bool {
        self.common
            .iter()
            .any(|rule| rule.limit.unit != Unit::Lines)
    }

    /// Whether any limit counts this unit.
    pub fn count(&self, unit: Unit) -> bool {
        self.iter().any(|rule| rule.limit.unit == unit)
    }

    /// The most that one line may cost: no wait would get a costlier one past the quotas.
    pub fn max_line_cost(&self) -> Cost {
        self.least_amounts(|rule| !rule.is_rate())
    }

    /// In each unit, the least that one of the `chosen` rules allows in a period.
    pub fn least_amounts(&self, chosen: impl Fn(&Rule) -> bool) -> Cost {
        let mut least = Cost::UNLIMITED;
        for rule in self.iter().filter(|rule| chosen(rule)) {
            let unit = rule.limit.unit;
            least[unit] = least[unit].min(rule.window.capacity);
        }
        least
    }
}
