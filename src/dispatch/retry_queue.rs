//! The jobs of one far side that wait for another attempt.

use std::collections::BTreeMap;

use crate::model::item::Item;
use crate::model::job::{CopyId, Job};
use crate::pace::{Cost, Time};

#[derive(Default)]
pub struct RetryQueue {
    /// The jobs that back off, by when that ends.
    backing_off: BTreeMap<(Time, CopyId), Job>,
    /// The jobs whose backoff is over, by their number of attempts.
    due: BTreeMap<(u16, CopyId), Job>,
}

impl RetryQueue {
    pub fn back_off(&mut self, job: Job, until: Time) {
        self.backing_off.insert((until, job.copy_id()), job);
    }

    /// When the first backoff ends.
    pub fn next_due(&self) -> Option<Time> {
        self.backing_off.keys().next().map(|&(until, _)| until)
    }

    /// Makes the jobs due whose backoff is over by `now`, and returns their cost.
    pub fn end_backoffs(&mut self, now: Time) -> Cost {
        let mut cost = Cost::default();
        while self.next_due().is_some_and(|until| until <= now)
            && let Some((_, job)) = self.backing_off.pop_first()
        {
            cost += job.cost();
            self.due.insert((job.tries.attempts, job.copy_id()), job);
        }
        cost
    }

    /// The fewest attempts that a job which is due has had.
    pub fn fewest_attempts(&self) -> Option<u16> {
        self.due.keys().next().map(|&(attempts, _)| attempts)
    }

    /// Takes the job that is due and has had the fewest attempts.
    pub fn take_first(&mut self) -> Option<Job> {
        self.due.pop_first().map(|(_, job)| job)
    }

    /// Takes all jobs that are due, those with the fewest attempts first.
    pub fn take_due(&mut self) -> Vec<Job> {
        std::mem::take(&mut self.due).into_values().collect()
    }

    /// Takes the jobs that are `wanted`: those that back off, and those that are due.
    pub fn extract(&mut self, mut wanted: impl FnMut(&Job) -> bool) -> (Vec<Job>, Vec<Job>) {
        let backing_off = self.backing_off.extract_if(.., |_, job| wanted(job));
        let backing_off = backing_off.map(|(_, job)| job).collect();
        let due = self.due.extract_if(.., |_, job| wanted(job));
        (backing_off, due.map(|(_, job)| job).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.backing_off.is_empty() && self.due.is_empty()
    }
}
