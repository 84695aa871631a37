//! Finds the pace that the far side takes.
//!
//! When it refuses for the sake of a limit, its own bucket is empty, and is so again after the next
//! job that it serves. What it has served between two such moments, over that time, is its limit.
//! That holds only if the pace caused the refusals, so each estimate is put to a test.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Feedback, Outage, Response};
use crate::pace::Time;

/// An estimate needs this many served jobs, and a test lasts for as many attempts.
const SAMPLE: f64 = 25.0;

/// While it measures, the pace is this much above what is served, so that the bucket stays empty.
const OVERLOAD: f64 = 1.25;

/// If more than this share of a test is refused, the cause is a pace that is still too high, and
/// not noise.
const MAX_NOISE: f64 = 1.0 / 3.0;

/// At full speed this share of refusals is tolerated. The alarm, which starts a measurement, goes
/// off once the refusals beyond that share reach the threshold.
const TOLERATED_SHARE: f64 = 0.02;
const FIRST_ALARM_THRESHOLD: f64 = 2.5;

/// The pace is held near an estimate for this many jobs, so that probing for a higher limit costs
/// under 1%. A hold takes no less and no more than these times, unless jobs are too few to make a
/// sample.
const HOLD_JOBS: f64 = 150.0;
const MIN_HOLD: Duration = Duration::from_secs(5);
const MAX_HOLD: Duration = Duration::from_secs(30);

/// Until a test has confirmed a limit, the refusals may be a short brownout. So an estimate
/// at most halves the pace, and this many jobs without a refusal count as a sample.
const MIN_PACE_FACTOR: f64 = 0.5;
const CLEAN_SAMPLE: f64 = 8.0;

/// Two openings of a fixed window are at most this many times as far apart as it was closed.
/// A window that is closed for less than that share has few refusals to save.
const WINDOW_PER_OUTAGE: u32 = 4;

/// A shorter window is as good as a token bucket.
const MIN_WINDOW: Duration = Duration::from_secs(1);

/// A longer window is left to the circuit breaker, whose probes are few beside its jobs.
const MAX_WINDOW: Duration = Duration::from_secs(90);

/// The factor by which the pace has risen: 5% after one hold, and more than tenfold after two.
fn rise(holds: f64) -> f64 {
    (0.05 * holds.min(2.2).powi(6)).exp()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    /// The limits given are the only bound, as few attempts are refused beyond the noise.
    #[default]
    Free,
    /// The pace is a little too high, so that what is served shows the limit.
    Measuring,
    /// The pace is below what was served. A limit then refuses nothing, so any refusal is noise.
    Testing,
    /// The pace is at the limit, and rises ever faster in case that has been raised.
    Following,
}

/// A number of attempts that have ended, and how many of them were refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Count {
    attempts: f64,
    refused: f64,
}

impl Count {
    fn add(&mut self, is_refused: bool) {
        self.attempts += 1.0;
        self.refused += f64::from(is_refused);
    }

    fn served(self) -> f64 {
        self.attempts - self.refused
    }

    fn share_refused(self) -> f64 {
        self.refused / self.attempts.max(1.0)
    }
}

/// What is known of the far side's fixed window, if it has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FixedWindow {
    /// About how long it lasts. A pace that is too high may take this long to be refused.
    length: Duration,
    /// When an outage of throttling began that has not ended yet.
    closed: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Search {
    phase: Phase,
    /// When the phase began, the pace that it began with, and the attempts that began in it.
    since: Time,
    base: f64,
    in_phase: Count,
    /// The jobs a second that the far side is thought to serve.
    limit: f64,
    /// The tests so far, of which the later ones count for more.
    noise: Count,
    /// How many more first refusals there have lately been than the noise explains.
    excess: f64,
    /// The pace at which the excess set off the alarm. While it is set, the pace is back at its
    /// base.
    alarm: Option<f64>,
    /// When a refused attempt started that no served one has followed yet.
    unanswered: Option<Time>,
    /// A moment at which the bucket was empty, and the attempts that have started since.
    span: Option<(Time, Count)>,
    /// A store keeps this apart from the rest, as 0.3.0 does not know it.
    #[serde(skip)]
    pub window: FixedWindow,
}

impl Search {
    pub fn following(pace: f64, now: Time) -> Self {
        let mut search = Self::default();
        search.enter(Phase::Following, pace, now);
        search
    }

    pub fn pace(&self, now: Time) -> Option<f64> {
        match self.phase {
            Phase::Free => None,
            Phase::Testing => Some(self.base),
            _ if self.alarm.is_some() => Some(self.base),
            _ => Some(self.base * rise(self.holds(now))),
        }
    }

    /// How many holds the phase has lasted. While measuring, a hold is short: one sample, and at
    /// least a second. With a fixed window, such a hold lasts at least one window, and any other
    /// two.
    fn holds(&self, now: Time) -> f64 {
        let (served, time) = (self.in_phase.served(), now - self.since);
        let windows = time.div_duration_f64(self.window.length.max(Duration::from_millis(1)));
        if self.phase == Phase::Measuring {
            let is_clean = self.in_phase.refused == 0.0 && !self.is_tested();
            let sample = if is_clean { CLEAN_SAMPLE } else { SAMPLE };
            return (served / sample).min(time.as_secs_f64()).min(windows);
        }
        let by_jobs = (served / HOLD_JOBS).min(time.div_duration_f64(MIN_HOLD));
        let by_time = time.div_duration_f64(MAX_HOLD).min(served / SAMPLE);
        by_jobs.max(by_time).min(windows / 2.0)
    }

    /// The share of attempts that are refused at any pace. It cannot be above what is seen now.
    fn noise(&self) -> f64 {
        let tested = self.noise.share_refused();
        if self.in_phase.attempts < HOLD_JOBS {
            return tested;
        }
        tested.min(self.in_phase.share_refused())
    }

    fn is_tested(&self) -> bool {
        self.noise.attempts > 0.0
    }

    fn enter(&mut self, phase: Phase, base: f64, now: Time) {
        self.phase = phase;
        self.since = now;
        self.base = base;
        self.in_phase = Count::default();
        self.excess = 0.0;
        self.alarm = None;
    }

    /// Drops a pace that has risen past the limits given, or as far as it can.
    pub fn lift_above(&mut self, ceiling: Option<f64>, now: Time) {
        let Some(pace) = self.pace(now).filter(|&pace| pace > self.base) else {
            return;
        };
        let is_past_ceiling = ceiling.is_some_and(|ceiling| pace > ceiling * OVERLOAD);
        if is_past_ceiling || pace >= self.base * rise(f64::MAX) {
            self.enter(Phase::Free, 0.0, now);
            self.span = None;
            self.window = FixedWindow::default();
        }
    }

    /// Discards the measurement under way, because less was sent than could have been served.
    pub fn interrupt(&mut self) {
        // While a fixed window is closed, the gaps between probes are part of what is measured.
        if self.window.closed.is_none() {
            self.span = None;
            self.unanswered = None;
        }
    }

    /// Forgets the refusals that an outage began with.
    fn discard_outage(&mut self, now: Time) {
        self.window.closed = None;
        self.interrupt();
        self.enter(self.phase, self.alarm.unwrap_or(self.base), now);
    }

    pub fn learn(&mut self, feedback: Feedback) {
        if feedback.outage == Some(Outage::Other) {
            self.discard_outage(feedback.ended);
        } else if let Some(closed) = self
            .window
            .closed
            .take_if(|_| feedback.response == Response::Served)
        {
            self.record_opening(closed, feedback);
        } else if feedback.outage.is_none() {
            self.count(feedback);
        } else if feedback.response != Response::Served {
            self.window
                .closed
                .get_or_insert(self.unanswered.unwrap_or(feedback.started));
        }
    }

    /// Records the job that ends an outage of throttling. One such outage says nothing of the pace,
    /// but if another follows that is not much longer, they are the ends of fixed windows.
    fn record_opening(&mut self, closed: Time, feedback: Feedback) {
        let outage = feedback.started - closed;
        if outage > self.window.length.saturating_mul(2).min(MAX_WINDOW) {
            self.discard_outage(feedback.ended);
            if outage > MAX_WINDOW {
                return;
            }
        }
        self.window.length = self.window.length.max(outage);
        self.unanswered = None;
        self.count_in_span(feedback.started, false);
        self.record_empty_bucket(feedback.started, feedback.ended);
    }

    fn count_in_span(&mut self, started: Time, is_refused: bool) {
        if let Some((from, count)) = &mut self.span
            && started > *from
        {
            count.add(is_refused);
        }
    }

    fn count(&mut self, feedback: Feedback) {
        let (started, now, response) = (feedback.started, feedback.ended, feedback.response);
        // A measurement follows many refusals, whose retries may be all that is sent for a while.
        // So does a fixed window that was used up.
        let are_retries_many = self.phase == Phase::Measuring || self.window.length >= MIN_WINDOW;
        let response = match response {
            Response::RefusedAgain if are_retries_many => Response::Refused,
            _ => response,
        };
        let is_refused = matches!(response, Response::Refused | Response::RefusedAgain);
        self.count_in_span(started, is_refused);
        // An attempt that began in an earlier phase says nothing about this one's pace.
        if started >= self.since {
            self.in_phase.add(is_refused);
            match self.phase {
                Phase::Testing => self.evaluate_test(now),
                _ if response == Response::RefusedAgain => {}
                _ => self.update_alarm(is_refused, now),
            }
        }

        let precedes_span = self.span.is_some_and(|(from, _)| started <= from);
        if response == Response::Refused && !precedes_span {
            self.unanswered.get_or_insert(started);
        } else if response == Response::Served
            && self
                .unanswered
                .take_if(|refused| started > *refused)
                .is_some()
        {
            self.record_empty_bucket(started, now);
        }
    }

    /// Raises the alarm once there are clearly more refusals than the noise explains.
    fn update_alarm(&mut self, is_refused: bool, now: Time) {
        let (tolerated, threshold) = match self.phase {
            Phase::Free => (TOLERATED_SHARE, FIRST_ALARM_THRESHOLD),
            _ => (0.0, 0.5),
        };
        let noise = self.noise();
        let explained = (tolerated + 1.5 * noise).min(MAX_NOISE);
        self.excess = (self.excess + f64::from(is_refused) - explained).max(0.0);
        if self.alarm.is_some() {
            return;
        }
        if self.excess >= threshold + SAMPLE * noise.sqrt() {
            self.alarm = Some(self.pace(now).unwrap_or_default());
        } else if self.phase == Phase::Free && self.excess == 0.0 {
            let longest = self.window.length.saturating_mul(WINDOW_PER_OUTAGE);
            if self
                .span
                .take_if(|(from, _)| now - *from >= longest)
                .is_some()
            {
                self.window = FixedWindow::default();
            }
        }
    }

    fn evaluate_test(&mut self, now: Time) {
        let test = self.in_phase;
        if test.refused > 2.0 + MAX_NOISE * test.attempts {
            self.span = None;
            self.enter(Phase::Measuring, self.base, now);
        } else if test.attempts >= SAMPLE {
            self.noise.attempts = self.noise.attempts * 0.75 + test.attempts;
            self.noise.refused = self.noise.refused * 0.75 + test.refused;
            let pace = self.limit / (1.0 - self.noise.share_refused());
            self.enter(Phase::Following, pace, now);
        }
    }

    /// Records a job that started at `at` and was served right after a refusal, which left the far
    /// side's bucket empty. If the alarm is on, the span since the last such job gives a new
    /// estimate.
    fn record_empty_bucket(&mut self, at: Time, now: Time) {
        let new_span = (at, Count::default());
        let (from, count) = *self.span.get_or_insert(new_span);
        let Some(peak) = self.alarm.filter(|_| at > from) else {
            return;
        };
        // At full speed every window is used up, so the first span is as long as one.
        if self.phase == Phase::Free {
            self.window.length = (at - from).min(MAX_WINDOW);
        }
        let seconds = (at - from).as_secs_f64();
        let served = count.served() / seconds;
        let served_share = 1.0 - self.noise();
        let expected = self
            .limit
            .max(self.base * served_share * f64::from(self.phase == Phase::Measuring));

        if self.phase != Phase::Free && count.served() > expected * seconds + 1.5 {
            // The bucket may have been full for part of the time. The limit then lies between what
            // was served and the pace at the end.
            self.limit = (served * peak * served_share).sqrt().max(served);
            self.span = Some(new_span);
            self.enter(Phase::Measuring, self.limit / served_share, now);
        } else if count.served() < SAMPLE {
            self.limit = served;
            let floor = if self.is_tested() {
                0.0
            } else {
                MIN_PACE_FACTOR * count.attempts / seconds
            };
            self.enter(
                Phase::Measuring,
                (served * OVERLOAD / served_share).max(floor),
                now,
            );
        } else {
            // Either end of the span may be out by one attempt.
            self.limit = served;
            self.span = Some(new_span);
            self.enter(Phase::Testing, served * (1.0 - 2.0 / count.attempts), now);
        }
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut Time> {
        let of_span = self.span.iter_mut().map(|(from, _)| from);
        let of_refusals = self.unanswered.iter_mut().chain(&mut self.window.closed);
        of_span.chain(of_refusals).chain([&mut self.since])
    }
}
