//! The sliding window: what left when, over the last period.

use std::collections::VecDeque;
use std::time::Duration;

use super::Time;

/// A history up to this long is exact.
const EXACT: usize = 256;

/// Beyond that, entries within one of this many slices of the period merge onto the later time.
/// That bounds the history, and can only delay a line, by a thousandth of the period at most.
const SLICES: u64 = 1024;

/// The constants of one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WindowSpec {
    pub most: u64,
    period: Duration,
}

impl WindowSpec {
    pub fn new(most: u64, period: Duration) -> Self {
        Self { most, period }
    }

    fn slice(&self, time: Time) -> u64 {
        time.0 / (Time::ZERO + self.period).0.div_ceil(SLICES)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// Oldest first.
    earlier: VecDeque<(Time, u64)>,
    /// Kept apart, so that a key that is used once allocates nothing. An amount of zero is none.
    latest: (Time, u64),
    total: u64,
}

impl Window {
    pub fn history(&self) -> impl Iterator<Item = (Time, u64)> {
        self.earlier
            .iter()
            .copied()
            .chain((self.latest.1 > 0).then_some(self.latest))
    }

    /// When `amount` fits, after `ahead` more has left as early as it can, from `now` on.
    /// An amount too large for the window fits once the window is empty.
    pub fn due(&self, frame: &WindowSpec, ahead: u64, amount: u64, now: Time) -> Time {
        let wanted = ahead.saturating_add(amount.min(frame.most));
        if self.total.saturating_add(wanted) <= frame.most {
            return Time::ZERO;
        }
        let periods = wanted.saturating_sub(1) / frame.most;
        let wanted = wanted - periods * frame.most;
        let mut excess = self.total.saturating_sub(frame.most - wanted);
        let mut due = Time::ZERO;
        for (time, spent) in self.history() {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(spent);
            due = time + frame.period;
        }
        match u32::try_from(periods) {
            Ok(0) => due,
            Ok(periods) => due.max(now) + frame.period.saturating_mul(periods),
            Err(_) => Time::NEVER,
        }
    }

    /// How much may leave together.
    pub fn room(&self, frame: &WindowSpec, now: Time) -> u64 {
        let expired = self
            .history()
            .take_while(|&(time, _)| time + frame.period <= now);
        let spent = expired.fold(self.total, |total, (_, spent)| total.saturating_sub(spent));
        frame.most.saturating_sub(spent)
    }

    pub fn record(&mut self, frame: &WindowSpec, amount: u64, now: Time) {
        let (time, spent) = self.latest;
        if time >= now || self.earlier.len() >= EXACT && frame.slice(time) == frame.slice(now) {
            self.latest = (now.max(time), spent.saturating_add(amount));
        } else {
            self.earlier.extend((spent > 0).then_some(self.latest));
            self.latest = (now, amount);
        }
        self.total = self.total.saturating_add(amount);
        while let Some(&(time, spent)) = self.earlier.front()
            && time + frame.period <= now
        {
            self.total = self.total.saturating_sub(spent);
            self.earlier.pop_front();
        }
    }

    /// Moves `amount`, recorded at `since` or later, to `now`.
    pub fn postpone(&mut self, frame: &WindowSpec, amount: u64, since: Time, now: Time) {
        // Once the original may have expired, what is left belongs to other lines.
        if since + frame.period > now {
            let mut left = amount;
            let reduced = self.history().map(|(time, spent)| {
                let moved = if time >= since { left.min(spent) } else { 0 };
                left -= moved;
                (time, spent - moved)
            });
            *self = reduced.collect();
        }
        self.record(frame, amount, now);
    }

    /// When the window is empty again.
    pub fn expires(&self, frame: &WindowSpec) -> Time {
        if self.total == 0 {
            Time::ZERO
        } else {
            self.latest.0 + frame.period
        }
    }
}

impl FromIterator<(Time, u64)> for Window {
    fn from_iter<I: IntoIterator<Item = (Time, u64)>>(entries: I) -> Self {
        let mut earlier: VecDeque<_> = entries
            .into_iter()
            .filter(|&(_, spent)| spent > 0)
            .collect();
        let total = earlier
            .iter()
            .fold(0, |total, &(_, spent)| spent.saturating_add(total));
        Self {
            latest: earlier.pop_back().unwrap_or_default(),
            earlier,
            total,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    #[test]
    fn a_million_a_day_keeps_a_small_history() {
        let frame = WindowSpec::new(1_000_000, DAY);
        let mut window = Window::default();
        for line in 0..3_000_000 {
            window.record(&frame, 1, Time::ZERO + Duration::from_millis(87) * line);
            assert!(window.earlier.len() <= EXACT + SLICES as usize + 1);
        }
    }

    #[test]
    fn lines_ahead_are_counted_in_whole_periods() {
        let frame = WindowSpec::new(2, Duration::from_nanos(100));
        let window = Window::from_iter([(Time(10), 1), (Time(20), 1)]);
        let dues = [0, 1, 2, 3, 4].map(|ahead| window.due(&frame, ahead, 1, Time(30)).0);
        assert_eq!(dues, [110, 120, 210, 220, 310]);
    }

    #[test]
    fn a_postponed_amount_counts_once() {
        let frame = WindowSpec::new(3, Duration::from_nanos(100));
        let mut window = Window::from_iter([(Time(10), 1), (Time(20), 2)]);
        window.postpone(&frame, 2, Time(15), Time(50));
        assert_eq!(window, Window::from_iter([(Time(10), 1), (Time(50), 2)]));
    }
}
