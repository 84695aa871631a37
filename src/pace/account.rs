//! What one scope (all lines, or one key) has spent under its rules.
//!
//! Spending takes two steps. [`Account::charge`] comes before lines leave and [`Account::stamp`]
//! after, so the time on record is never earlier than the write, however late that ran.

use smallvec::SmallVec;

use super::{CATCH_UP, Cost, Due, Moment, Rule, Spacing, Time, Window};

/// The state of one rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuleState {
    pub spacing: Spacing,
    pub window: Window,
}

/// Every method takes the rules that the account was made for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    pub states: SmallVec<[RuleState; 1]>,
    pub paused_until: Time,
    /// Charged, but not yet stamped.
    pub leaving: Cost,
}

impl Account {
    pub fn new(rules: &[Rule]) -> Self {
        let states = rules.iter().map(|_| RuleState::default()).collect();
        Self {
            states,
            ..Self::default()
        }
    }

    /// When all rules allow a line of this cost, if `ahead` is to leave before it.
    pub fn due(&self, rules: &[Rule], ahead: Cost, cost: Cost, now: Time) -> Due {
        let mut due = Due::at(self.paused_until);
        for (rule, state) in rules.iter().zip(&self.states) {
            let unit = rule.limit.unit;
            let (ahead, amount) = (ahead[unit], cost[unit]);
            if amount == 0 && ahead == 0 {
                continue;
            }
            if let Some(stride) = &rule.stride {
                let mut spacing = state.spacing;
                if ahead > 0 {
                    spacing.charge(stride, ahead, Moment::at(now));
                }
                due = due.latest(spacing.due(stride, amount));
            }
            let ahead = ahead.saturating_add(self.leaving[unit].min(rule.frame.most));
            due = due.latest(Due::at(state.window.due(&rule.frame, ahead, amount, now)));
        }
        due
    }

    /// How much all rules allow to leave together.
    pub fn room(&self, rules: &[Rule], moment: Moment) -> Cost {
        if moment.now < self.paused_until {
            return Cost::default();
        }
        let mut room = Cost::UNLIMITED;
        for (rule, state) in rules.iter().zip(&self.states) {
            let unit = rule.limit.unit;
            let window = state.window.room(&rule.frame, moment.now);
            room[unit] = room[unit].min(window.saturating_sub(self.leaving[unit]));
            if let Some(stride) = &rule.stride {
                room[unit] = room[unit].min(state.spacing.room(stride, moment));
            }
        }
        room
    }

    pub fn charge(&mut self, rules: &[Rule], cost: Cost, moment: Moment) {
        self.leaving += cost;
        for (rule, state, amount) in self.touched(rules, cost) {
            if let Some(stride) = &rule.stride {
                state.spacing.charge(stride, amount, moment);
            }
        }
    }

    /// Records that everything charged has left by `now`.
    pub fn stamp(&mut self, rules: &[Rule], now: Time) {
        let left = std::mem::take(&mut self.leaving);
        for (rule, state, amount) in self.touched(rules, left) {
            state.window.record(&rule.frame, amount, now);
            if let Some(stride) = &rule.stride {
                state.spacing.postpone(stride, amount, now - CATCH_UP);
            }
        }
    }

    /// Makes lines that were stamped at `since` or later count from `now` instead.
    pub fn postpone(&mut self, rules: &[Rule], cost: Cost, since: Time, now: Time) {
        for (rule, state, amount) in self.touched(rules, cost) {
            state.window.postpone(&rule.frame, amount, since, now);
            if let Some(stride) = &rule.stride {
                state.spacing.postpone(stride, amount, now);
            }
        }
    }

    pub fn pause(&mut self, until: Time) {
        self.paused_until = self.paused_until.max(until);
    }

    /// When this account, once stamped, becomes as good as a new one.
    pub fn expires(&self, rules: &[Rule]) -> Time {
        let states = rules.iter().zip(&self.states);
        states
            .map(|(rule, state)| state.spacing.paid().max(state.window.expires(&rule.frame)))
            .fold(self.paused_until, Time::max)
    }

    fn touched<'a>(
        &'a mut self,
        rules: &'a [Rule],
        cost: Cost,
    ) -> impl Iterator<Item = (&'a Rule, &'a mut RuleState, u64)> {
        let states = rules.iter().zip(&mut self.states);
        states
            .map(move |(rule, state)| (rule, state, cost[rule.limit.unit]))
            .filter(|&(.., amount)| amount > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::pace::{Limit, Scope, Unit};

    const START: Time = Time(1_000_000_000_000);

    fn per_second(amount: u64) -> Limit {
        let period = Duration::from_secs(1);
        Limit {
            scope: Scope::Common,
            unit: Unit::Bytes,
            period,
            amount,
        }
    }

    /// Sends lines, given as (arrival in ms, cost), as early as allowed. Returns when each left.
    fn departures(rules: &[Rule], lines: &[(u64, u64)]) -> Vec<u128> {
        let mut account = Account::new(rules);
        let mut now = START;
        let mut send = |&(arrival, bytes): &(u64, u64)| {
            let cost = Cost {
                lines: 1,
                bytes,
                points: 0,
            };
            now = now.max(START + Duration::from_millis(arrival));
            now = now.max(account.due(rules, Cost::default(), cost, now).at);
            account.charge(rules, cost, Moment::at(now));
            account.stamp(rules, now);
            (now - START).as_millis()
        };
        lines.iter().map(&mut send).collect()
    }

    #[test]
    fn a_rate_spaces_lines_and_idling_earns_nothing() {
        let rules = [Rule::rate(per_second(10), 0)];
        let lines = [(0, 1), (0, 1), (0, 1), (5000, 1), (5000, 1)];
        assert_eq!(departures(&rules, &lines), [0, 100, 200, 5000, 5100]);
    }

    #[test]
    fn a_burst_lets_exactly_that_many_go_and_refills_at_the_rate() {
        let rules = [Rule::rate(per_second(10), 3)];
        let lines = [(0, 1), (0, 1), (0, 1), (0, 1), (350, 1), (350, 1), (350, 1)];
        assert_eq!(departures(&rules, &lines), [0, 0, 0, 100, 350, 350, 400]);
    }

    #[test]
    fn a_quota_slides_without_spacing() {
        let rules = [Rule::quota(per_second(2))];
        let lines = [(0, 1), (400, 1), (400, 1), (400, 1), (400, 1)];
        assert_eq!(departures(&rules, &lines), [0, 400, 1000, 1400, 2000]);
    }

    #[test]
    fn a_line_dearer_than_the_rate_leaves_alone_and_is_paid_off() {
        let rules = [Rule::rate(per_second(10), 0)];
        assert_eq!(
            departures(&rules, &[(0, 1), (0, 30), (0, 1)]),
            [0, 1000, 4003]
        );
    }

    #[test]
    fn a_burst_does_not_loosen_a_quota() {
        let rules = [Rule::rate(per_second(10), 5), Rule::quota(per_second(2))];
        assert_eq!(departures(&rules, &[(0, 1); 3]), [0, 0, 1000]);
    }
}
