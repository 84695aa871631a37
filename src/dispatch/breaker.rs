//! The circuit breaker: it tells when a far side is down, and spaces the probes that look whether
//! it is back.
//!
//! A breaker is made by a transient failure, and dropped at the next answer. So it stands
//! for one unbroken run of failures.

use std::time::Duration;

use crate::model::chunk::LineNumber;
use crate::pace::{Outage, Time};

/// It opens once this many different jobs have failed, over this long.
const DIFFERENT_JOBS: usize = 3;
const MIN_OUTAGE: Duration = Duration::from_secs(2);

/// It opens at once when this many failures have ended their jobs.
const MAX_ENDED_JOBS: u32 = 10;

/// The gap between two probes is a quarter of the time down so far, within these bounds.
const MIN_GAP: Duration = Duration::from_secs(1);
const MAX_GAP: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Jobs start as the limits allow.
    Closed,
    /// The far side is down, and nothing starts before this time.
    Open { until: Time },
    /// A probe has been running since this time.
    HalfOpen { since: Time },
}

/// One transient failure.
#[derive(Clone, Copy)]
pub struct Failure {
    pub job: LineNumber,
    pub started: Time,
    pub ended: Time,
    pub is_throttled: bool,
}

pub struct Breaker {
    state: State,
    first_failure: Time,
    /// The first different jobs that have failed.
    jobs: Vec<LineNumber>,
    ended_jobs: u32,
    is_all_throttling: bool,
}

impl Breaker {
    pub fn new(first_failure: Time) -> Self {
        Self {
            state: State::Closed,
            first_failure,
            jobs: Vec::new(),
            ended_jobs: 0,
            is_all_throttling: true,
        }
    }

    /// No answer has come since this time.
    pub fn first_failure(&self) -> Time {
        self.first_failure
    }

    pub fn is_down(&self) -> bool {
        self.state != State::Closed
    }

    /// What kind of outage this is, if the far side is down.
    pub fn outage(&self) -> Option<Outage> {
        let kind = match self.is_all_throttling {
            true => Outage::Throttling,
            false => Outage::Other,
        };
        self.is_down().then_some(kind)
    }

    /// When the next attempt may start. A probe that hangs holds it for the longest gap.
    pub fn next_start(&self) -> Time {
        match self.state {
            State::Closed => Time::ZERO,
            State::Open { until } => until,
            State::HalfOpen { since } => since + MAX_GAP,
        }
    }

    pub fn record_start(&mut self, now: Time) {
        if self.is_down() {
            self.state = State::HalfOpen { since: now };
        }
    }

    pub fn record_failure(&mut self, failure: Failure) {
        self.is_all_throttling &= failure.is_throttled;
        if self.jobs.len() < DIFFERENT_JOBS && !self.jobs.contains(&failure.job) {
            self.jobs.push(failure.job);
        }
        let opens = match self.state {
            State::Closed => {
                self.jobs.len() == DIFFERENT_JOBS
                    && failure.ended >= self.first_failure + MIN_OUTAGE
            }
            // An attempt that began before the probe says nothing new.
            State::HalfOpen { since } => failure.started >= since,
            State::Open { .. } => false,
        };
        if opens {
            self.open_after(failure);
        }
    }

    /// Notes that the `failure` that has just been recorded was its job's last.
    pub fn record_end_of_job(&mut self, failure: Failure) {
        self.ended_jobs = self.ended_jobs.saturating_add(1);
        if self.ended_jobs >= MAX_ENDED_JOBS && !self.is_down() {
            self.open_after(failure);
        }
    }

    fn open_after(&mut self, failure: Failure) {
        let time_down = failure.ended - self.first_failure;
        let gap = (time_down / 4).clamp(MIN_GAP, MAX_GAP);
        self.state = State::Open {
            until: failure.started + gap,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: f64) -> Time {
        Time::ZERO + Duration::from_secs_f64(1000.0 + seconds)
    }

    fn failure(job: u64, seconds: f64) -> Failure {
        Failure {
            job: LineNumber(job),
            started: at(seconds),
            ended: at(seconds),
            is_throttled: true,
        }
    }

    fn after(failures: &[(u64, f64)]) -> Breaker {
        let mut breaker = Breaker::new(at(0.0));
        for &(job, seconds) in failures {
            breaker.record_start(at(seconds));
            breaker.record_failure(failure(job, seconds));
        }
        breaker
    }

    const OUTAGE: [(u64, f64); 3] = [(1, 0.0), (2, 1.0), (3, 2.0)];

    #[test]
    fn it_opens_after_three_different_jobs_over_two_seconds() {
        for (failures, is_down) in [
            (&OUTAGE[..], true),
            (&[(1, 0.0), (2, 0.1), (3, 0.2), (4, 0.3), (1, 2.0)], true),
            (&[(1, 0.0), (2, 0.1), (3, 0.2), (4, 1.9)], false),
            (&[(1, 0.0), (2, 1.0), (1, 5.0), (2, 9.0)], false),
        ] {
            let breaker = after(failures);
            assert_eq!(breaker.is_down(), is_down, "{failures:?}");
            assert_eq!(breaker.next_start() > at(0.0), is_down, "{failures:?}");
            assert_eq!(breaker.first_failure(), at(0.0));
        }
    }

    #[test]
    fn it_opens_at_once_when_ten_jobs_have_ended() {
        let mut breaker = Breaker::new(at(0.0));
        for job in 1..=10 {
            assert!(!breaker.is_down());
            breaker.record_failure(failure(job, 0.0));
            breaker.record_end_of_job(failure(job, 0.0));
        }
        assert_eq!(breaker.next_start(), at(1.0));
        breaker.record_end_of_job(failure(11, 0.5));
        assert_eq!(breaker.next_start(), at(1.0));
    }

    #[test]
    fn the_gap_is_a_quarter_of_the_time_down_from_a_second_to_a_minute() {
        for (probe, next) in [(3.0, 4.0), (40.0, 50.0), (600.0, 660.0)] {
            let breaker = after(&[&OUTAGE[..], &[(4, probe)]].concat());
            assert_eq!(breaker.next_start(), at(next));
        }
    }

    #[test]
    fn only_the_probe_sets_the_next_gap() {
        let mut breaker = after(&OUTAGE);
        breaker.record_failure(failure(4, 2.5));
        assert_eq!(breaker.next_start(), at(3.0));

        breaker.record_start(at(3.0));
        breaker.record_failure(Failure {
            started: at(1.5),
            ..failure(5, 3.25)
        });
        assert_eq!(breaker.next_start(), at(63.0));
        breaker.record_failure(Failure {
            started: at(3.0),
            ..failure(6, 3.5)
        });
        assert_eq!(breaker.next_start(), at(4.0));
    }

    #[test]
    fn one_other_failure_makes_an_outage_more_than_throttling() {
        assert_eq!(after(&OUTAGE[..2]).outage(), None);
        let mut breaker = after(&OUTAGE);
        assert_eq!(breaker.outage(), Some(Outage::Throttling));
        breaker.record_failure(Failure {
            is_throttled: false,
            ..failure(4, 3.0)
        });
        breaker.record_failure(failure(5, 4.0));
        assert_eq!(breaker.outage(), Some(Outage::Other));
    }
}
