//! Measures how long a failing far side has held its jobs up, which `--give-up-after` bounds.

use std::time::Duration;

use crate::pace::Time;

#[derive(Default)]
pub struct Stopwatch {
    /// What it showed at `since`. From then on it runs until `until`.
    elapsed: Duration,
    since: Time,
    until: Time,
    /// The end of the first wait that the far side has asked for. It stands still until then.
    first_wait: Option<Time>,
}

impl Stopwatch {
    pub fn elapsed(&self, now: Time) -> Duration {
        self.elapsed + (now.min(self.until) - self.since)
    }

    /// Makes it run from `now` until a time, and then stand still.
    pub fn run_until(&mut self, until: Time, now: Time) {
        self.elapsed = self.elapsed(now);
        self.since = now.max(self.first_wait.unwrap_or_default());
        self.until = until;
    }

    /// Notes that the far side has asked for a wait, which is left out if it is the first.
    pub fn note_wait(&mut self, end: Time, now: Time) {
        self.first_wait.get_or_insert(end);
        self.run_until(self.until, now);
    }

    /// When it will show `limit`, if it runs for that long.
    pub fn reaches(&self, limit: Duration) -> Option<Time> {
        let at = self.since + limit.saturating_sub(self.elapsed);
        (at <= self.until).then_some(at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn at(seconds: u32) -> Time {
        Time::ZERO + SECOND * seconds
    }

    #[test]
    fn it_counts_only_the_time_for_which_it_runs() {
        let mut watch = Stopwatch::default();
        watch.run_until(at(12), at(10));
        assert_eq!(watch.elapsed(at(50)), 2 * SECOND);
        assert_eq!(watch.reaches(3 * SECOND), None);
        watch.run_until(Time::NEVER, at(50));
        assert_eq!(watch.reaches(3 * SECOND), Some(at(51)));
    }

    #[test]
    fn only_the_first_wait_is_left_out() {
        let mut watch = Stopwatch::default();
        for (asked, end) in [(10, 70), (70, 130)] {
            watch.note_wait(at(end), at(asked));
            watch.run_until(at(end), at(asked));
        }
        assert_eq!(watch.elapsed(at(130)), 60 * SECOND);
        assert_eq!(watch.reaches(5 * SECOND), Some(at(75)));
    }
}
