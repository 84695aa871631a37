//! The sliding window: what left when, over the last period.

use std::collections::VecDeque;
use std::time::Duration;

use super::Time;

/// A history up to this long is exact.
const MAX_EXACT_ENTRIES: usize = 256;

/// Beyond that, entries within one of this many slices of the period merge onto the later time.
/// That bounds the history, and can only delay a line, by a thousandth of the period at most.
const SLICES: u64 = 1024;

/// The constants of one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WindowSpec {
    pub capacity: u64,
    period: Duration,
}

impl WindowSpec {
    pub fn new(capacity: u64, period: Duration) -> Self {
        Self { capacity, period }
    }

    fn slice(&self, time: Time) -> u64 {
        time.0 / (Time::ZERO + self.period).0.div_ceil(SLICES)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// When lines left and what they cost, oldest first.
    entries: VecDeque<(Time, u64)>,
    total: u64,
}

impl Window {
    pub fn history(&self) -> impl Iterator<Item = (Time, u64)> {
        self.entries.iter().copied()
    }

    /// When `amount` fits, after `ahead` more has left as early as it can, from `now` on.
    /// An amount too large for the window fits once the window is empty.
    pub fn due(&self, spec: &WindowSpec, ahead: u64, amount: u64, now: Time) -> Time {
        let wanted = ahead.saturating_add(amount.min(spec.capacity));
        if self.total.saturating_add(wanted) <= spec.capacity {
            return Time::ZERO;
        }
        // Every full window of what is ahead adds one whole period to the wait.
        let periods = wanted.saturating_sub(1) / spec.capacity;
        let wanted = wanted - periods * spec.capacity;
        let mut excess = self.total.saturating_sub(spec.capacity - wanted);
        let mut due = Time::ZERO;
        for (time, spent) in self.history() {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(spent);
            due = time + spec.period;
        }
        match u32::try_from(periods) {
            Ok(0) => due,
            Ok(periods) => due.max(now) + spec.period.saturating_mul(periods),
            Err(_) => Time::NEVER,
        }
    }

    /// How much may leave together.
    pub fn room(&self, spec: &WindowSpec, now: Time) -> u64 {
        let expired = self
            .history()
            .take_while(|&(time, _)| time + spec.period <= now);
        let spent = expired.fold(self.total, |total, (_, spent)| total.saturating_sub(spent));
        spec.capacity.saturating_sub(spent)
    }

    pub fn record(&mut self, spec: &WindowSpec, amount: u64, now: Time) {
        self.add(spec, amount, now);
        self.forget_expired(spec, now);
    }

    /// Enters `amount` as leaving at `at`, which may be in the future.
    pub fn add(&mut self, spec: &WindowSpec, amount: u64, at: Time) {
        let is_long = self.entries.len() > MAX_EXACT_ENTRIES;
        match self.entries.back_mut() {
            Some((time, spent))
                if *time >= at || is_long && spec.slice(*time) == spec.slice(at) =>
            {
                *time = at.max(*time);
                *spent = spent.saturating_add(amount);
            }
            _ => self.entries.push_back((at, amount)),
        }
        self.total = self.total.saturating_add(amount);
    }

    pub fn forget_expired(&mut self, spec: &WindowSpec, now: Time) {
        let is_expired = |&mut (time, _): &mut (Time, u64)| time + spec.period <= now;
        while let Some((_, spent)) = self.entries.pop_front_if(is_expired) {
            self.total = self.total.saturating_sub(spent);
        }
    }

    /// Takes back `amount` that was recorded at `since` or later.
    pub fn remove(&mut self, mut amount: u64, since: Time) {
        let mut history: Vec<_> = self.history().collect();
        for (_, spent) in history.iter_mut().filter(|(time, _)| *time >= since) {
            let removed = amount.min(*spent);
            *spent -= removed;
            amount -= removed;
        }
        *self = history.into_iter().collect();
    }

    /// Takes in another history, which may hold some of the same lines. From any time on, the
    /// result has spent as much as whichever of the two has spent more.
    pub fn merge(&mut self, other: &Self) {
        let own = self.history().map(|(time, spent)| (time, spent, 0));
        let others = other.history().map(|(time, spent)| (time, 0, spent));
        let mut entries: Vec<_> = own.chain(others).collect();
        entries.sort_unstable();

        let (mut own_total, mut other_total) = (0u64, 0u64);
        let mut newest_first = Vec::new();
        for (time, own, other) in entries.into_iter().rev() {
            let counted = own_total.max(other_total);
            own_total = own_total.saturating_add(own);
            other_total = other_total.saturating_add(other);
            newest_first.push((time, own_total.max(other_total) - counted));
        }
        *self = newest_first.into_iter().rev().collect();
    }

    /// When the window is empty again.
    pub fn expires(&self, spec: &WindowSpec) -> Time {
        let latest = self.entries.back();
        latest.map_or(Time::ZERO, |&(time, _)| time + spec.period)
    }
}

impl FromIterator<(Time, u64)> for Window {
    fn from_iter<I: IntoIterator<Item = (Time, u64)>>(entries: I) -> Self {
        let entries: VecDeque<_> = entries
            .into_iter()
            .filter(|&(_, spent)| spent > 0)
            .collect();
        let amounts = entries.iter().map(|&(_, spent)| spent);
        let total = amounts.fold(0, u64::saturating_add);
        Self { entries, total }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    #[test]
    fn a_million_a_day_keeps_a_small_history() {
        let spec = WindowSpec::new(1_000_000, DAY);
        let mut window = Window::default();
        for line in 0..3_000_000 {
            window.record(&spec, 1, Time::ZERO + Duration::from_millis(87) * line);
            assert!(window.entries.len() <= MAX_EXACT_ENTRIES + SLICES as usize + 1);
        }
    }

    #[test]
    fn lines_ahead_are_counted_in_whole_periods() {
        let spec = WindowSpec::new(2, Duration::from_nanos(100));
        let window = Window::from_iter([(Time(10), 1), (Time(20), 1)]);
        let dues = [0, 1, 2, 3, 4].map(|ahead| window.due(&spec, ahead, 1, Time(30)).0);
        assert_eq!(dues, [110, 120, 210, 220, 310]);
    }

    #[test]
    fn a_postponed_amount_counts_once() {
        let spec = WindowSpec::new(3, Duration::from_nanos(100));
        let mut window = Window::from_iter([(Time(10), 1), (Time(20), 2)]);
        window.remove(2, Time(15));
        window.record(&spec, 2, Time(50));
        assert_eq!(window, Window::from_iter([(Time(10), 1), (Time(50), 2)]));
    }
}
