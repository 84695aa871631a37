//! The pace that one account learns from the far side's responses. A refusal can have five causes:
//!
//! - A **limit**: the pace is too high. [`search`] finds one that is not.
//! - **Noise**: refusals that a slower pace does not end. [`search`] tests for that, and then
//!   allows for them.
//! - A **bad job**, which is always refused. Only a job's first refusal is a reason to slow down.
//! - An **outage**: nothing succeeds. The dispatcher's circuit breaker tells of that, and the pace
//!   is as it was when the far side is back.
//! - A **fixed window** that is used up: outages of throttling alone, one after another. What was
//!   served between two openings, over that time, is the limit.

mod search;

use std::time::Duration;

use self::search::Search;
use super::{CATCH_UP, Time};

/// What has been learned is forgotten after this long without a start.
const FORGET_AFTER: Duration = Duration::from_mins(10);

/// An account that is not slowed is kept for this long after a start, so that it is still there
/// for the feedback on that attempt.
const MAX_ATTEMPT_TIME: Duration = Duration::from_mins(1);

/// A start that is this much later than it was due shows that no job was waiting. What was
/// served in such a gap says nothing about the far side's limit.
const MIN_IDLE_GAP: Duration = Duration::from_secs(5);

/// How the far side has responded to one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// It has dealt with the job, be it with a 404.
    Served,
    /// It has throttled the job for the first time.
    Refused,
    /// It has throttled a job that it had throttled before.
    RefusedAgain,
    /// It has failed in a way that says nothing about the job or the pace, as with a 500.
    TransientFailure,
}

/// What a far side that is down has failed with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// It has only throttled, as when a fixed window is used up.
    Throttling,
    Other,
}

/// What the limiter is told when an attempt ends.
#[derive(Clone, Copy, Debug)]
pub struct Feedback {
    pub started: Time,
    pub ended: Time,
    pub response: Response,
    /// The outage that the attempt has begun, met or ended.
    pub outage: Option<Outage>,
}

/// The learned pace of one account. Its fields are public so that a store can encode them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Learned {
    pub search: Search,
    pub last_start: Time,
    /// When the pace lets the next attempt start.
    pub next: Time,
}

fn interval(pace: f64) -> Duration {
    Duration::try_from_secs_f64(1.0 / pace)
        .map_or(FORGET_AFTER, |interval| interval.min(FORGET_AFTER))
}

impl Learned {
    /// The state of an account that was last used at `last_start`, and is known to need this pace.
    pub fn at_pace(pace: f64, last_start: Time) -> Self {
        Self {
            search: Search::following(pace, last_start),
            last_start,
            ..Self::default()
        }
    }

    /// The lines a second that may start, unless the limits given are the only bound.
    pub fn pace(&self) -> Option<f64> {
        self.search.pace(self.last_start)
    }

    /// Notes that `lines` attempts start. `ceiling` is the slowest rate in lines that was given.
    pub fn start(&mut self, lines: u64, ceiling: Option<f64>, now: Time) {
        if now >= self.expires() {
            self.forget_pace();
        }
        let usual_gap = self.pace().or(ceiling).map(interval).unwrap_or_default();
        if now > self.last_start + usual_gap + MIN_IDLE_GAP {
            self.search.interrupt();
        }
        self.last_start = now;
        self.search.lift_above(ceiling, now);
        if let Some(interval) = self.pace().map(interval) {
            // A wake-up that is a little late does not put off the next one.
            let earliest = now - interval.min(CATCH_UP) / 2;
            self.next = self.next.max(earliest) + interval.saturating_mul(lines as u32);
        }
    }

    /// Takes back `lines` attempts that were counted for a `turn`, unless others have followed.
    pub fn refund(&mut self, lines: u64, turn: Time) {
        if let Some(pace) = self.pace().filter(|_| self.last_start <= turn) {
            self.next = self.next - interval(pace).saturating_mul(lines as u32);
        }
    }

    pub fn learn(&mut self, feedback: Feedback) {
        self.search.learn(feedback);
    }

    pub fn forget_pace(&mut self) {
        self.search = Search::default();
        self.next = Time::ZERO;
    }

    /// When it can be dropped. That is never at once, as feedback may still come for the last
    /// start.
    pub fn expires(&self) -> Time {
        if self.pace().is_some() {
            self.next.max(self.last_start) + FORGET_AFTER
        } else {
            self.last_start + MAX_ATTEMPT_TIME
        }
    }

    /// Passes each of its times through `convert`, for a store that has another clock.
    pub fn convert_times(&mut self, convert: impl Fn(Time) -> Time) {
        let own = [&mut self.last_start, &mut self.next];
        for time in own.into_iter().chain(self.search.times()) {
            *time = convert(*time);
        }
    }
}
