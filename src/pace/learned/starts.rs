//! Counts the attempts that have started, in a way that can be looked up by time.

use std::time::Duration;

use crate::pace::Time;

const MOST_MARKS: usize = 96;

/// The recent rate is that of up to this many starts.
const RECENT: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Starts {
    /// Times at which attempts started, each with the count so far. The older ones are thinned out.
    pub marks: Vec<(Time, u64)>,
}

impl Starts {
    pub fn count(&self) -> u64 {
        self.marks.last().map_or(0, |&(_, count)| count)
    }

    pub fn last(&self) -> Time {
        self.marks.last().map_or(Time::ZERO, |&(time, _)| time)
    }

    pub fn add(&mut self, lines: u64, at: Time) {
        if self.marks.len() >= MOST_MARKS {
            let mut index = 0;
            self.marks.retain(|_| {
                index += 1;
                index % 2 == 0 || index > MOST_MARKS - RECENT
            });
        }
        self.marks
            .push((at.max(self.last()), self.count().saturating_add(lines)));
    }

    /// How many attempts had started by `time`.
    pub fn count_at(&self, time: Time) -> u64 {
        let later = self.marks.partition_point(|&(at, _)| at <= time);
        let Some(&(from, before)) = later.checked_sub(1).and_then(|index| self.marks.get(index))
        else {
            return self.marks.first().map_or(0, |&(_, count)| count);
        };
        let Some(&(to, after)) = self.marks.get(later) else {
            return before;
        };
        let share = (time - from).div_duration_f64(to - from);
        before + (after.saturating_sub(before) as f64 * share) as u64
    }

    /// The starts a second up to `time`, if there have been enough to tell.
    pub fn rate_until(&self, time: Time) -> Option<f64> {
        let earlier = &self.marks[..self.marks.partition_point(|&(at, _)| at <= time)];
        let (&(to, after), &(from, before)) = (
            earlier.last()?,
            earlier.get(earlier.len().saturating_sub(RECENT))?,
        );
        (to - from > Duration::ZERO)
            .then(|| after.saturating_sub(before) as f64 / (to - from).as_secs_f64())
    }
}
