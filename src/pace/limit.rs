//! The limits in force. What has been spent under them is kept apart, in an `Account`.

use std::fmt::{self, Display};
use std::time::Duration;

use super::spacing::SpacingSpec;
use super::window::WindowSpec;
use super::{Cost, POINT, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// One limit over all lines.
    Common,
    /// One limit for each key.
    Key,
}

/// So much per period. Neither is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub scope: Scope,
    pub unit: Unit,
    pub period: Duration,
    pub amount: u64,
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
        Self {
            limit,
            window: WindowSpec::new(limit.amount.saturating_add(burst), limit.period),
            spacing: Some(SpacingSpec::new(limit.amount, limit.period, burst)),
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
#[derive(Clone, Debug)]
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

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.common.iter().chain(&self.per_key)
    }

    /// Whether the common limits might let one line go although they hold another back.
    pub fn tell_lines_apart(&self) -> bool {
        self.common
            .iter()
            .any(|rule| rule.limit.unit != Unit::Lines)
    }

    /// The most that one line may cost: no wait would get a dearer one past the quotas.
    pub fn dearest_line(&self) -> Cost {
        let mut most = Cost::UNLIMITED;
        for Rule { limit, .. } in self.iter().filter(|rule| rule.spacing.is_none()) {
            most[limit.unit] = most[limit.unit].min(limit.amount);
        }
        most
    }
}

/// The options that state the rule. Shared state is matched on this text, so it is part of that format.
impl Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let limit = self.limit;
        let amount = |n: u64| match limit.unit {
            Unit::Lines => n.to_string(),
            Unit::Bytes => format!("{n}B"),
            Unit::Points => format!("{}points", n / POINT),
        };
        let scope = if limit.scope == Scope::Key {
            "/key"
        } else {
            ""
        };
        let option = if self.spacing.is_some() {
            "rate"
        } else {
            "quota"
        };
        let period = limit.period.as_secs_f64();
        write!(f, "--{option} {}/{period}s{scope}", amount(limit.amount))?;
        match self.window.most - limit.amount {
            0 => Ok(()),
            burst => write!(f, " --burst {}{scope}", amount(burst)),
        }
    }
}

impl Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let each: Vec<_> = self.iter().map(Rule::to_string).collect();
        f.write_str(&each.join(" "))
    }
}
