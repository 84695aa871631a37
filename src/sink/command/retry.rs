//! When a failed command is tried again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::chunk::LineNumber;
use crate::model::item::Item;
use crate::model::job::Job;
use crate::pace::{Cost, Time};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// With this much backing off the far side is down, and no new line starts, whatever the capacity.
const MOST: Cost = Cost {
    lines: 1000,
    bytes: 64 << 20,
    ..Cost::UNLIMITED
};

/// Lines that wait out their backoff.
pub struct Backoff {
    /// No new line starts while this many back off.
    most: u64,
    lines: BTreeMap<(Time, LineNumber), Job>,
    load: Cost,
}

impl Backoff {
    pub fn new(capacity: u64) -> Self {
        Self {
            most: capacity.clamp(1, MOST.lines),
            lines: BTreeMap::new(),
            load: Cost::default(),
        }
    }

    pub fn push(&mut self, job: Job, now: Time) {
        let doublings = job.attempts.saturating_sub(1).min(10);
        self.load += job.cost();
        self.lines.insert(
            (
                now + (FIRST_BACKOFF * (1 << doublings)).min(LONGEST_BACKOFF),
                job.line.first,
            ),
            job,
        );
    }

    pub fn pop(&mut self, now: Time) -> Option<Job> {
        let job = self
            .lines
            .first_entry()
            .filter(|first| first.key().0 <= now)?
            .remove();
        self.load -= job.cost();
        Some(job)
    }

    pub fn next_due(&self) -> Option<Time> {
        self.lines.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn load(&self) -> Cost {
        self.load
    }

    pub fn is_full(&self) -> bool {
        self.load.lines >= self.most || self.load.bytes > MOST.bytes
    }
}
