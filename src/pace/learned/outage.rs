//! Tells when the far side is down, and spaces the attempts that look whether it is back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::pace::Time;

/// The far side is down once this many different jobs in a row have failed, over this long.
const JOBS: usize = 3;
const SPAN: Duration = Duration::from_secs(2);

/// The gap between two probes is a quarter of the time down so far, within these bounds.
const SHORTEST_GAP: Duration = Duration::from_secs(1);
pub const LONGEST_GAP: Duration = Duration::from_secs(60);

/// What a probe is allowed beyond the time that failed attempts have taken, if its process may die.
const LEEWAY: Duration = Duration::from_secs(5);

/// Failures in a row that say nothing about their jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Streak {
    since: Time,
    /// The first different jobs among them.
    jobs: Vec<u64>,
    /// When the next attempt may start, if the far side is down.
    pub next_probe: Option<Time>,
    /// When the probe that is under way started.
    probing_since: Option<Time>,
    /// The longest that one of the attempts has taken.
    slowest: Duration,
}

impl Streak {
    pub fn new(since: Time) -> Self {
        Self {
            since,
            jobs: Vec::new(),
            next_probe: None,
            probing_since: None,
            slowest: Duration::ZERO,
        }
    }

    pub fn down(since: Time, next_probe: Time) -> Self {
        Self {
            next_probe: Some(next_probe),
            ..Self::new(since)
        }
    }

    /// Adds the failure of an attempt that began at `started`.
    pub fn add(&mut self, job: u64, started: Time, now: Time) {
        if self.jobs.len() < JOBS && !self.jobs.contains(&job) {
            self.jobs.push(job);
        }
        self.slowest = self.slowest.max(now - started);
        let is_long = self.jobs.len() == JOBS && now >= self.since + SPAN;
        let is_probe = self
            .probing_since
            .is_some_and(|since| started + SHORTEST_GAP / 2 > since);
        if is_probe || is_long && self.next_probe.is_none() {
            self.probing_since = None;
            self.next_probe = Some(started + self.gap(now));
        }
    }

    fn gap(&self, now: Time) -> Duration {
        ((now - self.since) / 4).clamp(SHORTEST_GAP, LONGEST_GAP)
    }

    /// Holds further attempts back until this one has ended, or for the longest gap.
    pub fn probe(&mut self, now: Time) {
        if self.next_probe.is_some() {
            self.probing_since = Some(now);
            self.next_probe = Some(now + LONGEST_GAP);
        }
    }

    /// Shortens the hold of a probe that other processes wait for. Nothing would tell them if its
    /// own process were killed.
    pub fn bound_probe(&mut self) {
        if let Some(since) = self.probing_since {
            let hold = self.gap(since) + 2 * self.slowest + LEEWAY;
            self.next_probe = self.next_probe.min(Some(since + hold));
        }
    }

    pub fn cancel_probe(&mut self, now: Time) {
        if self.probing_since.take().is_some() {
            self.next_probe = Some(now);
        }
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut Time> {
        let others = self.next_probe.iter_mut().chain(&mut self.probing_since);
        others.chain([&mut self.since])
    }
}
