//! Syncs starts just ahead of their turns, so that a slow disk does not lengthen each interval.
//!
//! This is only a guess at which jobs go next, and the limits never depend on it. A job that was
//! not foreseen waits for its own sync, and a start that was not needed is taken back.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;

use super::syncer::SyncNumber;
use super::{Journal, Permit};
use crate::model::job::{CopyId, Job};
use crate::pace::CATCH_UP;

/// A sync of up to this length needs no early start, because the limiter catches up on the time
/// that it and the launch take.
const MAX_HARMLESS_SYNC: Duration = CATCH_UP.checked_div(2).unwrap();

pub struct EarlyStart {
    job: Job,
    pub permit: Permit,
    pub sync: SyncNumber,
}

#[derive(Default)]
pub struct EarlyStarts(BTreeMap<CopyId, EarlyStart>);

impl EarlyStarts {
    /// Takes the start of a job whose turn has come, if that was recorded early.
    pub fn claim(&mut self, job: &Job) -> Option<EarlyStart> {
        self.0.remove(&job.copy_id())
    }
}

impl Journal {
    /// How long before its turn a start has to be recorded: the sync that is under way may have
    /// only just begun, and its own follows that.
    pub fn lead(&self) -> Duration {
        match self.syncer.usual_duration() {
            sync if sync > MAX_HARMLESS_SYNC => 2 * sync,
            _ => Duration::ZERO,
        }
    }

    pub fn has_early_starts(&self) -> bool {
        !self.early_starts.0.is_empty()
    }

    /// Records the starts of jobs whose turns are near, and syncs them together in the background.
    /// While another sync runs this does nothing, and the end of that sync wakes the caller.
    pub fn start_early(&mut self, jobs: &[Job]) -> Result<()> {
        let is_new = |job: &&Job| !self.early_starts.0.contains_key(&job.copy_id());
        let jobs = Vec::from_iter(jobs.iter().filter(is_new));
        if jobs.is_empty() || self.syncer.is_busy() {
            return Ok(());
        }
        let (permits, sync) = self.write_starts(&jobs)?;
        let sync = self.syncer.begin(sync);
        for (job, permit) in jobs.into_iter().cloned().zip(permits) {
            let id = job.copy_id();
            let start = EarlyStart { job, permit, sync };
            self.early_starts.0.insert(id, start);
        }
        Ok(())
    }

    /// Takes back the early starts of all jobs but these.
    pub fn keep_early_starts_of(&mut self, jobs: &[Job]) {
        let kept = HashSet::<CopyId>::from_iter(jobs.iter().map(Job::copy_id));
        for (id, start) in std::mem::take(&mut self.early_starts.0) {
            if kept.contains(&id) {
                self.early_starts.0.insert(id, start);
            } else if start.permit == Permit::Granted {
                self.write_take_back(&start.job);
            }
        }
    }

    pub fn take_back_early_starts(&mut self) {
        self.keep_early_starts_of(&[]);
    }
}
