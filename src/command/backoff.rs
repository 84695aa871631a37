//! Whether and when a failed command is tried again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::bucket::Backlog;
use crate::journal::policy::RetryPolicy;
use crate::model::chunk::LineNumber;
use crate::model::job::Job;
use crate::model::outcome::Failure;
use crate::pace::{Cost, Time};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// With this much backing off the far side is down, and no new line starts, whatever the capacity.
const MOST: Cost = Cost {
    lines: 1000,
    bytes: 64 << 20,
    ..Cost::UNLIMITED
};

pub struct Retries {
    pub policy: RetryPolicy,
    /// No new line starts while this many back off.
    most: u64,
    /// When the last attempt of each job that is to be retried began.
    failing: BTreeMap<LineNumber, Time>,
    last_success: Time,
    /// The jobs that wait out their backoff.
    backing_off: Backlog<Job>,
}

impl Retries {
    pub fn new(policy: RetryPolicy, capacity: u64) -> Self {
        Self {
            policy,
            most: capacity.clamp(1, MOST.lines),
            failing: BTreeMap::new(),
            last_success: Time::ZERO,
            backing_off: Backlog::default(),
        }
    }

    pub fn succeeded(&mut self, job: &Job, now: Time) {
        self.failing.remove(&job.line.first);
        self.last_success = now;
    }

    /// Decides whether a job gets another attempt after one that began at `started`.
    pub fn grant(&mut self, job: &mut Job, failure: Failure, started: Time) -> bool {
        let earlier_start = self.failing.remove(&job.line.first).unwrap_or(started);
        if self.policy.retries == 0 || !self.policy.retries_after(failure) {
            return false;
        }
        // While the far side takes other jobs, a refusal is the pace's fault and not this job's.
        let is_free = failure.is_throttled() && self.last_success > earlier_start;
        if !is_free {
            if job.tries.retries_used >= self.policy.retries {
                return false;
            }
            job.tries.retries_used += 1;
        }
        self.failing.insert(job.line.first, started);
        true
    }

    pub fn back_off(&mut self, job: Job, now: Time) {
        let doublings = job.tries.retries_used.saturating_sub(1).min(10);
        let backoff = (FIRST_BACKOFF * (1 << doublings)).min(LONGEST_BACKOFF);
        self.backing_off.hold_until(job, now + backoff);
    }

    /// Takes a job whose backoff has ended.
    pub fn pop(&mut self, now: Time) -> Option<Job> {
        self.backing_off.take_due(now)
    }

    pub fn next_due(&self) -> Option<Time> {
        self.backing_off.next_wake()
    }

    pub fn load(&self) -> Cost {
        self.backing_off.load()
    }

    pub fn is_full(&self) -> bool {
        self.load().lines >= self.most || self.load().bytes > MOST.bytes
    }
}
