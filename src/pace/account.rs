//! What one scope, which is all lines or one key, has spent under its rules.

use super::{CATCH_UP, Cost, Due, Learned, Learning, Moment, Rule, Spacing, Time, Unit, Window};

/// What has been spent under one rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuleState {
    pub spacing: Spacing,
    pub window: Window,
}

impl RuleState {
    /// When a rate's schedule allows `amount`, after `ahead`. A quota has no schedule.
    pub(super) fn due_by_spacing(&self, rule: &Rule, ahead: u64, amount: u64, now: Time) -> Due {
        let Some(spec) = &rule.spacing else {
            return Due::default();
        };
        let mut spacing = self.spacing;
        if ahead > 0 {
            spacing.charge(spec, ahead, Moment::at(now));
        }
        spacing.due(spec, amount)
    }
}

/// An account does not hold its rules, as a million keys share them. Every method is given the
/// rules that the account was made for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub states: Vec<RuleState>,
    /// The end of the wait that the far side has asked for.
    pub waits_until: Time,
    /// What has been reserved, but not yet committed.
    pub reserved: Cost,
    /// The pace learned from the far side's responses. Only an account that learns has this.
    pub learned: Option<Box<Learned>>,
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
        let mut due = Due::at(self.held_until());
        for (rule, state) in rules.iter().zip(&self.states) {
            due = due.latest(self.due_under(rule, state, ahead, cost, now));
        }
        due
    }

    pub(super) fn due_under(
        &self,
        rule: &Rule,
        state: &RuleState,
        ahead: Cost,
        cost: Cost,
        now: Time,
    ) -> Due {
        let unit = rule.limit.unit;
        let (ahead, amount) = (ahead[unit], cost[unit]);
        if amount == 0 && ahead == 0 {
            return Due::default();
        }
        let all_ahead = ahead.saturating_add(self.reserved[unit].min(rule.window.capacity));
        let by_window = Due::at(state.window.due(&rule.window, all_ahead, amount, now));
        by_window.latest(state.due_by_spacing(rule, ahead, amount, now))
    }

    /// Until when the far side has asked for no line to leave, or has shown that it would refuse one.
    pub fn held_until(&self) -> Time {
        match &self.learned {
            Some(learned) => self.waits_until.max(learned.next),
            None => self.waits_until,
        }
    }

    pub fn learned_pace(&self) -> Option<f64> {
        self.learned.as_ref()?.pace()
    }

    /// Counts the lines that start against the learned pace.
    pub fn count_starts(&mut self, rules: &[Rule], cost: Cost, learning: Learning, at: Time) {
        if learning == Learning::On {
            self.learned.get_or_insert_default();
        }
        if let Some(learned) = &mut self.learned {
            learned.start(cost.lines, ceiling(rules), at);
        }
    }

    /// When to wake for a line of this cost, unless it may leave now.
    pub fn wait(&self, rules: &[Rule], cost: Cost, now: Time) -> Option<Time> {
        let due = self.due(rules, Cost::default(), cost, now);
        (due.at > now).then_some(due.wake)
    }

    /// How much all rules allow to leave together.
    pub fn room(&self, rules: &[Rule], moment: Moment) -> Cost {
        if moment.now < self.held_until() {
            return Cost::default();
        }
        let mut room = Cost::UNLIMITED;
        if self.learned_pace().is_some() {
            room.lines = 1;
        }
        for (rule, state) in rules.iter().zip(&self.states) {
            let unit = rule.limit.unit;
            let in_window = state.window.room(&rule.window, moment.now);
            room[unit] = room[unit].min(in_window.saturating_sub(self.reserved[unit]));
            if let Some(spec) = &rule.spacing {
                room[unit] = room[unit].min(state.spacing.room(spec, moment));
            }
        }
        room
    }

    pub fn reserve(&mut self, rules: &[Rule], cost: Cost, moment: Moment) {
        self.reserved += cost;
        for (rule, state, amount) in self.rules_that_count(rules, cost) {
            if let Some(spec) = &rule.spacing {
                state.spacing.charge(spec, amount, moment);
            }
        }
    }

    /// Records that everything reserved has left by `now`.
    pub fn commit(&mut self, rules: &[Rule], now: Time) {
        let reserved = std::mem::take(&mut self.reserved);
        for (rule, state, amount) in self.rules_that_count(rules, reserved) {
            state.window.record(&rule.window, amount, now);
            if let Some(spec) = &rule.spacing {
                state.spacing.postpone(spec, amount, now - CATCH_UP);
            }
        }
    }

    /// Records what an earlier run spent, as [`Ledger::remember`](super::Ledger::remember) says.
    pub fn remember(
        &mut self,
        rules: &[Rule],
        cost: Cost,
        time: Time,
        unknown_until: Option<Time>,
    ) {
        for (rule, state, amount) in self.rules_that_count(rules, cost) {
            state.window.record(&rule.window, amount, time);
            if let Some(spec) = &rule.spacing {
                state.spacing.remember(spec, amount, time, unknown_until);
            }
        }
    }

    /// Takes in another account under the same rules. What both have spent counts once.
    pub fn merge(&mut self, other: &Self) {
        self.wait_until(other.waits_until);
        for (state, other) in self.states.iter_mut().zip(&other.states) {
            state.window.merge(&other.window);
            state.spacing = state.spacing.max(other.spacing);
        }
    }

    /// Makes lines that were committed at `since` or later count from `now` instead.
    pub fn postpone(&mut self, rules: &[Rule], cost: Cost, since: Time, now: Time) {
        for (rule, state, amount) in self.rules_that_count(rules, cost) {
            // After a period the first record may have expired, and removing the amount would
            // take other lines out of the window.
            if since + rule.limit.period > now {
                state.window.remove(amount, since);
            }
            state.window.record(&rule.window, amount, now);
            if let Some(spec) = &rule.spacing {
                state.spacing.postpone(spec, amount, now);
            }
        }
    }

    /// Charges `cost` for a turn in the future, and has the windows count it from `until`.
    pub fn book(&mut self, rules: &[Rule], cost: Cost, turn: Moment, until: Time, now: Time) {
        for (rule, state, amount) in self.rules_that_count(rules, cost) {
            state.window.add(&rule.window, amount, until);
            state.window.forget_expired(&rule.window, now);
            if let Some(spec) = &rule.spacing {
                state.spacing.charge(spec, amount, turn);
            }
        }
    }

    /// Takes back what was booked for a turn that has not been used.
    pub fn refund(&mut self, rules: &[Rule], cost: Cost, turn: Time, now: Time) {
        if let Some(learned) = &mut self.learned {
            learned.refund(cost.lines, turn);
        }
        for (rule, state, amount) in self.rules_that_count(rules, cost) {
            if turn + rule.limit.period > now {
                state.window.remove(amount, turn);
            }
            if let Some(spec) = &rule.spacing {
                state.spacing.refund(spec, amount, turn);
            }
        }
    }

    /// Goes over from the `old` rules to the `new` ones. What has been spent still counts: each new
    /// rule starts from the longest history that an old rule has in its unit.
    pub fn carry_over(&mut self, old: &[Rule], new: &[Rule], now: Time) {
        if old == new {
            return;
        }
        let mut states = Vec::new();
        for rule in new {
            let pairs = old.iter().zip(&self.states);
            let related = pairs.filter(|(old, _)| old.limit.unit == rule.limit.unit);
            let mut state = RuleState::default();
            if let Some((_, longest)) = related.clone().max_by_key(|(old, _)| old.limit.period) {
                state.window = longest.window.clone();
            }
            let closest_rate = related
                .filter(|(old, _)| old.is_rate())
                .min_by_key(|(old, _)| old.limit.period.abs_diff(rule.limit.period));
            if let Some((old, old_state)) = closest_rate
                && let (Some(old_spec), Some(spec)) = (&old.spacing, &rule.spacing)
            {
                state.spacing = old_state.spacing;
                let max_debt = rule.limit.period.max(spec.lead());
                state.spacing.carry_over(old_spec, spec, max_debt, now);
            }
            states.push(state);
        }
        self.states = states;
        self.forget_pace();
    }

    pub fn forget_pace(&mut self) {
        if let Some(learned) = &mut self.learned {
            learned.forget_pace();
        }
    }

    pub fn wait_until(&mut self, until: Time) {
        self.waits_until = self.waits_until.max(until);
    }

    /// Takes away the burst that the rates have earned since a pause began, and ends any wait that
    /// the far side has asked for.
    pub fn unpause(&mut self, rules: &[Rule], since: Time, now: Time) {
        self.waits_until = Time::ZERO;
        for (rule, state) in rules.iter().zip(&mut self.states) {
            if let Some(spec) = &rule.spacing {
                state.spacing.forfeit(spec, now - since, now);
            }
        }
    }

    /// How much each rule's window has room for.
    pub fn left(&self, rules: &[Rule], now: Time) -> Vec<u64> {
        let pairs = rules.iter().zip(&self.states);
        pairs
            .map(|(rule, state)| state.window.room(&rule.window, now))
            .collect()
    }

    /// From when this account holds nothing back that a new one would not, and so can be dropped.
    pub fn expires(&self, rules: &[Rule]) -> Time {
        let learned = self.learned.as_deref().map_or_default(Learned::expires);
        let mut expires = self.waits_until.max(learned);
        for (rule, state) in rules.iter().zip(&self.states) {
            expires = expires.max(state.spacing.paid());
            expires = expires.max(state.window.expires(&rule.window));
        }
        expires
    }

    /// Each rule that `cost` counts against, with its state and the amount in its unit.
    fn rules_that_count<'a>(
        &'a mut self,
        rules: &'a [Rule],
        cost: Cost,
    ) -> impl Iterator<Item = (&'a Rule, &'a mut RuleState, u64)> {
        let pairs = rules.iter().zip(&mut self.states);
        let amounts = pairs.map(move |(rule, state)| (rule, state, cost[rule.limit.unit]));
        amounts.filter(|&(.., amount)| amount > 0)
    }
}

/// The slowest of the rates in lines, in lines a second.
pub(super) fn ceiling(rules: &[Rule]) -> Option<f64> {
    let rates = rules
        .iter()
        .filter(|rule| rule.is_rate() && rule.limit.unit == Unit::Lines);
    rates
        .map(|rule| rule.limit.amount as f64 / rule.limit.period.as_secs_f64())
        .reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::pace::{Limit, Scope};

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
            account.reserve(rules, cost, Moment::at(now));
            account.commit(rules, now);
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
    fn a_line_that_costs_more_than_the_rate_leaves_alone_and_is_paid_off() {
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

    const BYTE: Cost = Cost {
        lines: 1,
        bytes: 1,
        points: 0,
    };

    fn at(millis: u64) -> Time {
        START + Duration::from_millis(millis)
    }

    /// An account that has sent one byte at each of these times, in ms.
    fn after_sending(rules: &[Rule], times: [u64; 2]) -> Account {
        let mut account = Account::new(rules);
        for time in times.map(at) {
            account.reserve(rules, BYTE, Moment::at(time));
            account.commit(rules, time);
        }
        account
    }

    #[test]
    fn a_late_line_counts_once_and_never_in_place_of_another() {
        let rules = [Rule::quota(per_second(3))];
        // In the second row, the late line's first record has expired.
        for (other, arrival) in [(200, 500), (1200, 1500)] {
            let mut account = after_sending(&rules, [0, other]);
            account.postpone(&rules, BYTE, START, at(arrival));
            assert_eq!(account.left(&rules, at(arrival)), [1], "at {arrival} ms");
        }
    }

    #[test]
    fn a_refund_never_takes_back_another_line() {
        let rules = [Rule::quota(per_second(3))];
        // In the second row, the record of the unused turn has expired.
        for (other, refund) in [(200, 500), (1200, 1500)] {
            let mut account = after_sending(&rules, [0, other]);
            account.refund(&rules, BYTE, START, at(refund));
            assert_eq!(account.left(&rules, at(refund)), [2], "at {refund} ms");
        }
    }
}
