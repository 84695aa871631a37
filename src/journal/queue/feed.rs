//! Gives the reader a queue's jobs, in the order of their places.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::Queue;
use super::database::{Database, StoredJob};
use super::doorbell::Doorbell;
use super::key_windows::KeyWindows;
use crate::journal::Durability;
use crate::journal::life::JobState;
use crate::journal::locks::{Orphan, POLL_INTERVAL};
use crate::journal::policy::RetryPolicy;
use crate::journal::recovery;
use crate::model::chunk::Chunk;
use crate::model::framing::Framing;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::os::clock;
use crate::pace::Time;

/// Jobs are given in groups of at most this much, so that the first does not wait for the rest.
const MAX_JOBS: usize = 64;
const MAX_BYTES: usize = 1 << 20;

/// One look at the queue passes over at most this many jobs, so that it holds the database briefly.
const MAX_LOOKED_AT: usize = 4096;

/// A job that is ok or cancelled is remembered for a week, and a start for at least an hour.
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
const HOUR: Duration = Duration::from_secs(3600);

/// What the feed has for the reader.
#[derive(Default)]
pub struct Fed {
    pub jobs: Vec<Job>,
    /// The jobs that will not run, and have to be reported.
    pub lost: Vec<(Chunk, LossReason)>,
    /// Whether there may be more at once.
    pub has_more: bool,
    bytes: usize,
}

impl Fed {
    fn has_room(&self) -> bool {
        self.jobs.len() + self.lost.len() < MAX_JOBS && self.bytes < MAX_BYTES
    }

    fn add(&mut self, line: Chunk, job: &StoredJob) {
        self.bytes += line.bytes.len();
        match job.line {
            Some(_) => self.jobs.push(Job {
                tries: job.life.tries,
                place: job.short_place(),
                ..Job::new(line)
            }),
            None => self.lost.push((line, LossReason::Damaged)),
        }
    }
}

/// What only a real worker's feed has. Without it, a feed ends with the jobs that wait.
pub(super) struct WorkerState {
    pub doorbell: Doorbell,
    pub windows: Option<KeyWindows>,
    /// The jobs that the last worker left running, and that may not be repeated.
    pub unknown: Vec<StoredJob>,
    /// The commands that have to end before their jobs are repeated.
    pub orphans: Vec<Orphan>,
    /// Each key has one slot, so its other jobs wait for those commands too.
    pub keeps_order: bool,
    pub policy: RetryPolicy,
    pub timeout: Option<Duration>,
    /// Tells the recorder that none of those jobs is left.
    pub is_recovered: Arc<AtomicBool>,
    pub forget_at: Time,
}

pub struct Feed {
    queue: Queue,
    database: Database,
    framing: Framing,
    /// The place of the last job that has been looked at.
    place: u64,
    worker: Option<WorkerState>,
}

fn line_of(job: &StoredJob, framing: Framing) -> Chunk {
    let text = job.line.as_deref().unwrap_or_default();
    let bytes = [text, framing.terminator().as_slice()].concat();
    Chunk::new(bytes.into(), job.id, framing)
}

impl Feed {
    pub(super) fn new(
        queue: Queue,
        framing: Framing,
        mut worker: Option<WorkerState>,
    ) -> Result<Self> {
        let database = queue.database()?;
        if let Some(worker) = worker.as_mut().filter(|worker| worker.keeps_order)
            && let Some(windows) = &mut worker.windows
        {
            for orphan in &worker.orphans {
                if let Some(job) = database.job(orphan.line)? {
                    windows.hold(&job);
                }
            }
        }
        Ok(Self {
            database,
            queue,
            framing,
            place: 0,
            worker,
        })
    }

    /// The file that becomes readable when there are more jobs, and when to look anyway.
    pub fn doorbell(&self) -> Option<(&File, Time)> {
        let worker = self.worker.as_ref()?;
        let look_at = if worker.orphans.is_empty() {
            worker.forget_at
        } else {
            clock::now() + POLL_INTERVAL
        };
        Some((&worker.doorbell.fifo, look_at))
    }

    /// Gives the next jobs, as far as there are any now. The last must have been sent on.
    pub fn next(&mut self) -> Result<Fed> {
        let mut fed = Fed::default();
        let gathered = self
            .recover(&mut fed)
            .and_then(|()| self.gather(&mut fed))
            .and_then(|()| self.forget(&mut fed));
        gathered.map_err(|error| self.queue.explain(error))?;
        Ok(fed)
    }

    fn recover(&mut self, fed: &mut Fed) -> Result<()> {
        let Some(worker) = &mut self.worker else {
            return Ok(());
        };
        worker.doorbell.silence();
        let is_recovered = worker.unknown.is_empty() && worker.orphans.is_empty();
        worker.is_recovered.store(is_recovered, SeqCst);
        fed.has_more = !worker.unknown.is_empty();
        for job in worker.unknown.drain(..) {
            let line = line_of(&job, self.framing);
            fed.lost.push((line, LossReason::OutcomeUnknown));
        }

        let has_ended = |orphan: &mut Orphan| orphan.has_ended(worker.timeout);
        for orphan in worker.orphans.extract_if(.., has_ended) {
            self.database.write(Durability::Written, || {
                let Some(mut job) = self.database.job(orphan.line)? else {
                    return Ok(());
                };
                let is_repeated = recovery::repeat_unknown(&mut job.life, &worker.policy);
                if is_repeated {
                    let now = SystemTime::now();
                    self.database.set_life(job.id, &job.life, now)?;
                }
                match &mut worker.windows {
                    Some(windows) if worker.keeps_order => {
                        windows.release(&job);
                    }
                    _ if is_repeated => self.database.move_to_back(job.id)?,
                    _ => {}
                }
                Ok(())
            })?;
            fed.has_more = true;
        }
        Ok(())
    }

    fn gather(&mut self, fed: &mut Fed) -> Result<()> {
        let mut windows = self.worker.as_mut().and_then(|it| it.windows.as_mut());
        while let Some(windows) = &mut windows
            && fed.has_room()
            && let Some((id, place)) = windows.next_due()
        {
            // A job that has been cancelled and retried meanwhile is met again at its new place.
            let is_due =
                |job: &StoredJob| job.life.state == JobState::Waiting && job.place == place;
            if let Some(job) = self.database.job(id)?.filter(is_due) {
                windows.enter(&job);
                fed.add(line_of(&job, self.framing), &job);
            }
        }

        let mut looked_at = 0;
        self.database.waiting_behind(self.place, |job| {
            if windows.as_mut().is_none_or(|windows| windows.admits(&job)) {
                fed.add(line_of(&job, self.framing), &job);
            }
            self.place = job.place;
            looked_at += 1;
            fed.has_room() && looked_at < MAX_LOOKED_AT
        })?;
        fed.has_more |= !fed.has_room() || looked_at == MAX_LOOKED_AT;
        Ok(())
    }

    fn forget(&mut self, fed: &mut Fed) -> Result<()> {
        // A worker that has found no job yet does this at once, so that it need not wake for it.
        let is_due =
            |worker: &&mut WorkerState| self.place == 0 || worker.forget_at <= clock::now();
        let Some(worker) = self.worker.as_mut().filter(is_due) else {
            return Ok(());
        };
        let now = SystemTime::now();
        let has_more = self.database.write(Durability::Written, || {
            let memory = self.database.settings()?.rules().memory().max(HOUR);
            self.database.forget(now - WEEK, now - memory)
        })?;
        fed.has_more |= has_more;
        if !has_more {
            worker.forget_at = clock::now() + HOUR;
        }
        Ok(())
    }
}
