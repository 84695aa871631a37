//! Looks ahead: how long the limits will make some work take, and which of them binds.

use std::time::Duration;

use super::{Account, Charge, Cost, Due, Ledger, Rule, Time, Unit};

/// Behind this many lines a rate's schedule decides the wait, and a walk through its window would
/// only cost time.
const LONG_QUEUE: u64 = 1000;

/// When something may leave, and the rule that holds it until then.
#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    pub at: Time,
    pub rule: Option<Rule>,
}

impl Account {
    /// Like `due`, but over only the `chosen` rules, and naming the one that binds.
    fn forecast(
        &self,
        rules: &[Rule],
        chosen: impl Fn(&Rule) -> bool,
        ahead: Cost,
        cost: Cost,
        now: Time,
    ) -> Forecast {
        let seconds = self
            .learned_pace()
            .map_or(0.0, |pace| ahead.lines as f64 / pace);
        let at_learned_pace = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        let mut forecast = Forecast {
            at: now.max(self.held_until()) + at_learned_pace,
            rule: None,
        };
        for (rule, state) in rules
            .iter()
            .zip(&self.states)
            .filter(|(rule, _)| chosen(rule))
        {
            let unit = rule.limit.unit;
            let Due { at, .. } = if rule.is_rate() && ahead.lines > LONG_QUEUE {
                state.due_by_spacing(rule, ahead[unit], cost[unit], now)
            } else {
                self.due_under(rule, state, ahead, cost, now)
            };
            if at > forecast.at {
                forecast = Forecast {
                    at,
                    rule: Some(*rule),
                };
            }
        }
        forecast
    }
}

impl Ledger {
    /// About when a line would leave, if `ahead` leaves before it, `own_ahead` of that in its key.
    pub fn forecast(&self, charge: Charge, ahead: Cost, own_ahead: Cost, now: Time) -> Forecast {
        let common = self
            .common
            .forecast(&self.rules.common, |_| true, ahead, charge.cost, now);
        if self.rules.per_key.is_empty() {
            return common;
        }
        let unused = Account::new(&self.rules.per_key);
        let own = self.keys.get(&charge.key).unwrap_or(&unused);
        let own = own.forecast(
            &self.rules.per_key,
            |_| true,
            own_ahead,
            charge.own_cost(),
            now,
        );
        if own.at > common.at { own } else { common }
    }

    /// When a line may leave that has no other ahead of it.
    pub fn forecast_next(&self, charge: Charge, now: Time) -> Forecast {
        self.forecast(charge, Cost::default(), Cost::default(), now)
    }

    /// When the last of `work` could leave under the common limits.
    pub fn forecast_end(&self, work: Cost, now: Time) -> Forecast {
        let lines = work.lines.max(1);
        let last = Cost {
            lines: work.lines.min(1),
            bytes: work.bytes / lines,
            points: work.points / lines,
        };
        self.common
            .forecast(&self.rules.common, |_| true, work - last, last, now)
    }

    /// How long `bytes` take at the slowest common rate in bytes.
    pub fn time_to_send(&self, bytes: u64) -> Duration {
        let time =
            |rule: &Rule| rule.limit.period.as_secs_f64() * bytes as f64 / rule.limit.amount as f64;
        let byte_rates = self.rules.common.iter().filter(|rule| is_byte_rate(rule));
        let seconds = byte_rates.map(time).fold(0.0, f64::max);
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    /// When a line may begin to leave in pieces, so that the other common limits allow its end.
    pub fn due_to_begin(&self, cost: Cost, now: Time) -> Time {
        let is_other = |rule: &Rule| !is_byte_rate(rule);
        let end = self
            .common
            .forecast(&self.rules.common, is_other, Cost::default(), cost, now);
        end.at - self.time_to_send(cost.bytes)
    }

    /// When to wake for a line whose key is over its own limits, if it is.
    pub fn key_wait(&self, charge: Charge, now: Time) -> Option<Time> {
        self.keys
            .get(&charge.key)?
            .wait(&self.rules.per_key, charge.own_cost(), now)
    }
}

fn is_byte_rate(rule: &Rule) -> bool {
    rule.is_rate() && rule.limit.unit == Unit::Bytes
}
