//! What the far side's responses teach one account. A refusal can have four causes:
//!
//! - A **limit**: the pace is too high. [`search`] finds one that is not.
//! - **Noise**: refusals that a slower pace does not end. [`search`] tests for that, and then
//!   allows for them.
//! - A **bad job**, which is always refused. Only a job's first refusal is a reason to slow down.
//! - An **outage**: nothing succeeds. [`outage`] then starts one job at a time. The pace changes
//!   only at a success, so it is as it was when the far side is back.

mod outage;
mod search;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::outage::{LONGEST_GAP, Streak};
use self::search::Search;
use super::{CATCH_UP, Time};

/// What has been learned is forgotten after this long without a start.
const MEMORY: Duration = Duration::from_secs(600);

/// A start that is this much later than it was due shows that jobs were lacking, and not the far
/// side's leave.
const IDLE: Duration = Duration::from_secs(5);

/// How the far side has met one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// It has dealt with the job, be it with a 404.
    Served,
    /// It has throttled the job, for the first time or again.
    Refused,
    RefusedAgain,
    /// It has failed in a way that says nothing about the job or the pace, as with a 500.
    Trouble,
}

/// The end of an attempt.
#[derive(Clone, Copy, Debug)]
pub struct Lesson {
    /// Any number that tells the job from others.
    pub job: u64,
    pub started: Time,
    pub ended: Time,
    pub response: Response,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    search: Search,
    /// The failures since the far side last served a job.
    streak: Option<Streak>,
    last_start: Time,
    /// When the pace lets the next attempt start.
    next: Time,
}

fn interval(pace: f64) -> Duration {
    Duration::try_from_secs_f64(1.0 / pace).map_or(MEMORY, |interval| interval.min(MEMORY))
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

    pub fn is_down(&self) -> bool {
        self.next_probe().is_some()
    }

    fn next_probe(&self) -> Option<Time> {
        self.streak.as_ref()?.next_probe
    }

    pub fn due(&self) -> Time {
        self.next.max(self.next_probe().unwrap_or_default())
    }

    /// Notes that `lines` attempts start. `ceiling` is the slowest rate in lines that was given.
    pub fn start(&mut self, lines: u64, ceiling: Option<f64>, now: Time) {
        if now >= self.expires() {
            self.forget_pace();
        }
        // Runs without retries cannot end an outage, so one that nobody probes is forgotten.
        if self.next_probe().is_some_and(|probe| now > probe + MEMORY) {
            self.forget_outage();
        }
        let usual_gap = self.pace().or(ceiling).map(interval).unwrap_or_default();
        if now > self.last_start + usual_gap + IDLE {
            self.search.interrupt();
        }
        self.last_start = now;
        self.search.free_above(ceiling, now);
        if let Some(interval) = self.pace().map(interval) {
            // A wake-up that is a little late does not put off the next one.
            let earliest = now - interval.min(CATCH_UP) / 2;
            self.next = self.next.max(earliest) + interval.saturating_mul(lines as u32);
        }
    }

    /// Notes that an attempt starts whose end will be heard of. In an outage, others wait for that.
    pub fn expect_lesson(&mut self, now: Time) {
        if let Some(streak) = &mut self.streak {
            streak.probe(now);
        }
    }

    /// Notes that the last attempt is made by one of several processes, which may be killed.
    pub fn allow_for_kill(&mut self) {
        if let Some(streak) = &mut self.streak {
            streak.bound_probe();
        }
    }

    /// Notes that an attempt that was counted has not started after all.
    pub fn take_back(&mut self, now: Time) {
        if let Some(streak) = &mut self.streak {
            streak.cancel_probe(now);
        }
    }

    pub fn learn(&mut self, lesson: Lesson) {
        let now = lesson.ended;
        let was_down = self.is_down();
        if lesson.response == Response::Served {
            self.streak = None;
        } else {
            let streak = self.streak.get_or_insert_with(|| Streak::new(now));
            streak.add(lesson.job, lesson.started, now);
        }
        if was_down || self.is_down() {
            self.search.wait_out_outage(now);
        } else {
            self.search.learn(lesson, now);
        }
    }

    /// Notes that the far side had been down since a time when an earlier run ended.
    pub fn remember_outage(&mut self, since: Time, now: Time) {
        self.last_start = now;
        self.streak.get_or_insert(Streak::down(since, now));
    }

    pub fn forget_outage(&mut self) {
        self.streak = None;
    }

    pub fn forget_pace(&mut self) {
        self.search = Search::default();
        self.next = Time::ZERO;
    }

    /// When it is as good as new. An attempt may take a while to end, so that is never at once.
    pub fn expires(&self) -> Time {
        if self.pace().is_some() || self.streak.is_some() {
            self.due().max(self.last_start) + MEMORY
        } else {
            self.last_start + LONGEST_GAP
        }
    }

    /// Passes each of its times through `convert`, for a store that has another clock.
    pub fn convert_times(&mut self, convert: impl Fn(Time) -> Time) {
        let own = [&mut self.last_start, &mut self.next];
        let of_streak = self.streak.iter_mut().flat_map(Streak::times);
        for time in own.into_iter().chain(of_streak).chain(self.search.times()) {
            *time = convert(*time);
        }
    }
}
