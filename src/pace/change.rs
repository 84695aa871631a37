//! A change to the limits in force. The limits of a new run are a change to none.

use serde::Deserialize;

use super::{Limit, Rule, Rules, Scope, Unit};

/// How much may leave at once under each rate of one unit and scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Burst {
    pub scope: Scope,
    pub unit: Unit,
    pub amount: u64,
}

impl Burst {
    pub fn of(rule: &Rule) -> Option<Self> {
        let Limit { scope, unit, .. } = rule.limit;
        let amount = rule.burst();
        (amount > 0).then_some(Self {
            scope,
            unit,
            amount,
        })
    }

    fn applies_to(&self, rule: &Rule) -> bool {
        rule.is_rate() && (self.unit, self.scope) == (rule.limit.unit, rule.limit.scope)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Change {
    pub rates: Vec<Limit>,
    pub quotas: Vec<Limit>,
    pub bursts: Vec<Burst>,
}

impl Change {
    /// Adds the burst of one rate, unless another rate has brought the same.
    pub(super) fn add_burst(&mut self, burst: Burst) {
        if !self.bursts.contains(&burst) {
            self.bursts.push(burst);
        }
    }

    /// Whether it sets the same limits and bursts as `earlier`, whatever their amounts, so that
    /// nothing of `earlier` stays in force.
    pub fn supersedes(&self, earlier: &Self) -> bool {
        let shape = |change: &Self| {
            let mut shape = change.clone();
            let limits = shape.rates.iter_mut().chain(&mut shape.quotas);
            limits.for_each(|limit| limit.amount = 0);
            shape.bursts.iter_mut().for_each(|burst| burst.amount = 0);
            shape
        };
        shape(self) == shape(earlier)
    }

    pub fn is_empty(&self) -> bool {
        self.rates.is_empty() && self.quotas.is_empty() && self.bursts.is_empty()
    }
}

/// Whether two rules are of one kind, unit and scope.
fn are_alike(a: &Rule, b: &Rule) -> bool {
    (a.is_rate(), a.limit.unit, a.limit.scope) == (b.is_rate(), b.limit.unit, b.limit.scope)
}

impl Rules {
    /// These rules after a change. A new limit replaces the old one of the same kind, unit, scope
    /// and period. If none has that period, it replaces all of that kind, unit and scope. A rate
    /// keeps the burst of the one that it replaces.
    pub fn changed(&self, change: &Change) -> Result<Self, &'static str> {
        if !change
            .rates
            .iter()
            .chain(&change.quotas)
            .all(Limit::is_valid)
        {
            return Err("a limit is out of range");
        }
        let rates = change.rates.iter().map(|&limit| Rule::rate(limit, 0));
        let given: Vec<_> = rates
            .chain(change.quotas.iter().copied().map(Rule::quota))
            .collect();

        let mut rules: Vec<_> = self.iter().copied().collect();
        for new in &given {
            let has_same_period =
                |old: &Rule| are_alike(old, new) && old.limit.period == new.limit.period;
            if self.iter().any(has_same_period) {
                rules.retain(|old| !has_same_period(old));
            } else {
                rules.retain(|old| !are_alike(old, new));
            }
        }
        for new in given {
            let old = self.iter().find(|old| are_alike(old, &new));
            rules.push(old.map_or(new, |old| old.with_limit(new.limit)));
        }

        for (index, burst) in change.bursts.iter().enumerate() {
            if !rules.iter().any(|rule| burst.applies_to(rule)) {
                return Err(
                    "a --burst needs a --rate of its unit and scope, as in -r 2/s -b 40, -r \
                     1/s/key -b 5/key or -r 1MB/s -b 64KiB",
                );
            }
            if change.bursts[..index]
                .iter()
                .any(|other| (other.unit, other.scope) == (burst.unit, burst.scope))
            {
                return Err("give one --burst for each unit and scope, as in -b 40 -b 5/key");
            }
            for rule in rules.iter_mut().filter(|rule| burst.applies_to(rule)) {
                *rule = Rule::rate(rule.limit, burst.amount);
            }
        }
        Ok(Self::new(rules))
    }

    /// The change that makes these rules out of none.
    pub fn as_change(&self) -> Change {
        let mut change = Change::default();
        for rule in self.iter() {
            if let Some(burst) = Burst::of(rule) {
                change.add_burst(burst);
            }
            let limits = if rule.is_rate() {
                &mut change.rates
            } else {
                &mut change.quotas
            };
            limits.push(rule.limit);
        }
        change
    }
}
