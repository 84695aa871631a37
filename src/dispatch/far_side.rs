//! One far side: whether it is failing, and the jobs that wait to try it again.

use std::time::Duration;

use super::breaker::{Breaker, Failure};
use super::retry_queue::RetryQueue;
use super::retry_rule::Context;
use super::stopwatch::Stopwatch;
use crate::model::cause::Cause;
use crate::model::job::Job;
use crate::pace::Time;

/// The failures of a far side that has no jobs are forgotten after this long.
const FORGET_AFTER: Duration = Duration::from_mins(10);

/// A retry gives way to the jobs in the bucket, which may be dropped or cancelled unseen. So it
/// looks this often whether they are still there.
const RECHECK: Duration = Duration::from_secs(1);

/// What is known of a far side from a transient failure until the next answer.
pub struct Failing {
    pub breaker: Breaker,
    pub stopwatch: Stopwatch,
    /// The job that has failed last, and why.
    pub job: Job,
    pub cause: Cause,
    last_failure: Time,
    /// Whether an attempt has started since the last failure.
    has_started_since: bool,
}

/// The state of a far side's jobs outside its retry queue, and what else holds them back.
#[derive(Clone, Copy)]
pub struct Demand {
    /// Some jobs wait for their turn.
    pub has_jobs: bool,
    /// Some of those could start in place of a retry.
    pub has_ready_jobs: bool,
    /// So many jobs back off that none may start.
    pub is_full: bool,
    pub is_paused: bool,
    /// The end of the wait that the far side has asked for.
    pub waits_until: Time,
}

#[derive(Default)]
pub struct FarSide {
    pub failing: Option<Failing>,
    pub retries: RetryQueue,
    /// The earliest time at which it is to be looked at again.
    pub review_at: Time,
}

impl FarSide {
    pub fn is_down(&self) -> bool {
        self.failing.as_ref().is_some_and(|it| it.breaker.is_down())
    }

    /// Whether retries wait for it to come back.
    pub fn holds_retries(&self) -> bool {
        self.is_down() && !self.retries.is_empty()
    }

    /// When the breaker lets the next attempt start.
    pub fn next_start(&self) -> Time {
        let failing = self.failing.as_ref();
        failing.map_or(Time::ZERO, |it| it.breaker.next_start())
    }

    /// Whether a job may start that the limits allow. While the far side is failing, the job with
    /// the fewest attempts goes first. So a retry gives way to any job in the bucket, and if that
    /// is a retry too, the two are compared once both are in the retry queue.
    pub fn may_start(&self, job: &Job, has_ready_jobs: bool, now: Time) -> bool {
        let attempts = job.tries.attempts;
        let fewest = self.retries.fewest_attempts().unwrap_or(attempts);
        let is_first = attempts == 0 || !has_ready_jobs && attempts <= fewest;
        self.failing.is_none() || is_first && now >= self.next_start()
    }

    /// Takes the retries that are to go back into the bucket now.
    pub fn take_released(&mut self, has_ready_jobs: bool, now: Time) -> Vec<Job> {
        if self.failing.is_none() {
            self.retries.take_due()
        } else if !has_ready_jobs && now >= self.next_start() {
            Vec::from_iter(self.retries.take_first())
        } else {
            Vec::new()
        }
    }

    pub fn record_start(&mut self, now: Time) {
        if let Some(failing) = &mut self.failing {
            failing.breaker.record_start(now);
            failing.stopwatch.run_until(Time::NEVER, now);
            failing.has_started_since = true;
        }
    }

    pub fn record_failure(&mut self, job: &Job, cause: &Cause, failure: Failure) {
        let failing = self.failing.get_or_insert_with(|| Failing {
            breaker: Breaker::new(failure.ended),
            stopwatch: Stopwatch::default(),
            job: job.clone(),
            cause: cause.clone(),
            last_failure: failure.ended,
            has_started_since: false,
        });
        failing.breaker.record_failure(failure);
        failing.job = job.clone();
        failing.cause = cause.clone();
        failing.last_failure = failure.ended;
        failing.has_started_since = false;
    }

    /// The context of the next failure of a job, given when that job last failed in this run.
    pub fn context(&self, job_failed_at: Option<Time>) -> Context {
        let failing_since = self.failing.as_ref().map(|it| it.breaker.first_failure());
        match (job_failed_at, failing_since) {
            (None, None) => Context::FirstFailure,
            (None, Some(_)) => Context::Failing,
            (Some(failed_at), Some(since)) if since <= failed_at => Context::Failing,
            (Some(_), _) => Context::Answering,
        }
    }

    pub fn has_failed_for(&self, limit: Duration, now: Time) -> bool {
        let failing = self.failing.as_ref();
        failing.is_some_and(|it| it.stopwatch.elapsed(now) >= limit)
    }

    /// Sets the stopwatch to run for as long as the far side holds its jobs up: through an attempt,
    /// a backoff, the gap before a probe or a wait that it has asked for.
    pub fn set_stopwatch(&mut self, demand: Demand, now: Time) {
        let Some(failing) = &mut self.failing else {
            return;
        };
        let has_candidate = demand.has_ready_jobs || self.retries.fewest_attempts().is_some();
        let next_attempt = if failing.breaker.is_down() || has_candidate && !demand.is_full {
            failing.breaker.next_start()
        } else {
            self.retries.next_due().unwrap_or(now)
        };
        let is_idle = !demand.has_jobs && self.retries.is_empty();
        let until = match failing.has_started_since {
            _ if demand.is_paused => now,
            true => Time::NEVER,
            false if is_idle => now,
            false => next_attempt.max(demand.waits_until),
        };
        failing.stopwatch.run_until(until, now);
    }

    /// Whether it can be dropped: it has no retries, and no failure that still matters.
    pub fn is_forgotten(&self, demand: Demand, now: Time) -> bool {
        let is_stale = |it: &Failing| !demand.has_jobs && now >= it.last_failure + FORGET_AFTER;
        self.retries.is_empty() && self.failing.as_ref().is_none_or(is_stale)
    }

    /// When something about it next changes by the passing of time alone.
    pub fn next_change(&self, give_up_after: Option<Duration>, now: Time) -> Time {
        let mut times = vec![self.retries.next_due()];
        if let Some(failing) = &self.failing {
            let next_start = failing.breaker.next_start();
            let is_giving_way = next_start <= now && self.retries.fewest_attempts().is_some();
            times.extend([
                Some(next_start),
                is_giving_way.then_some(now + RECHECK),
                give_up_after.and_then(|limit| failing.stopwatch.reaches(limit)),
                Some(failing.last_failure + FORGET_AFTER),
                Some(now + FORGET_AFTER),
            ]);
        }
        let future = times.into_iter().flatten().filter(|&time| time > now);
        future.min().unwrap_or(Time::NEVER)
    }
}
