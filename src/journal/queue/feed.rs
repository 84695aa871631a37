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

/// One scan of the queue reads at most this many jobs, so that it holds the database briefly.
const MAX_SCANNED: usize = 4096;

/// A job that is ok or cancelled is remembered for a week, and a start for at least an hour.
const WEEK: Duration = Duration::from_hours(7 * 24);
const HOUR: Duration = Duration::from_hours(1);

/// What the feed has for the reader.
#[derive(Default)]
pub struct NextJobs {
    pub jobs: Vec<Job>,
    /// The jobs that will not run, and have to be reported.
    pub lost: Vec<(Chunk, LossReason)>,
    /// Whether there may be more at once.
    pub has_more: bool,
    bytes: usize,
}

impl NextJobs {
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
    /// Tells the recorder that no unknown job is left to report, and no orphan to wait for.
    pub is_recovered: Arc<AtomicBool>,
    pub prune_at: Time,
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
        let poll_at = if worker.orphans.is_empty() {
            worker.prune_at
        } else {
            clock::now() + POLL_INTERVAL
        };
        Some((&worker.doorbell.fifo, poll_at))
    }

    /// Gives the next jobs, as far as there are any now. The caller must have passed on the
    /// jobs that the last call gave.
    pub fn next(&mut self) -> Result<NextJobs> {
        let mut next = NextJobs::default();
        let gathered = self
            .recover(&mut next)
            .and_then(|()| self.gather(&mut next))
            .and_then(|()| self.prune(&mut next));
        gathered.map_err(|error| self.queue.explain(error))?;
        Ok(next)
    }

    fn recover(&mut self, next: &mut NextJobs) -> Result<()> {
        let Some(worker) = &mut self.worker else {
            return Ok(());
        };
        worker.doorbell.drain();
        let is_recovered = worker.unknown.is_empty() && worker.orphans.is_empty();
        worker.is_recovered.store(is_recovered, SeqCst);
        next.has_more = !worker.unknown.is_empty();
        for job in worker.unknown.drain(..) {
            let line = line_of(&job, self.framing);
            next.lost.push((line, LossReason::OutcomeUnknown));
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
                    Some(windows) if worker.keeps_order => windows.release(&job),
                    _ if is_repeated => self.database.move_to_back(job.id)?,
                    _ => {}
                }
                Ok(())
            })?;
            next.has_more = true;
        }
        Ok(())
    }

    fn gather(&mut self, next: &mut NextJobs) -> Result<()> {
        let mut windows = self.worker.as_mut().and_then(|it| it.windows.as_mut());
        while let Some(windows) = &mut windows
            && next.has_room()
            && let Some((id, place)) = windows.next_due()
        {
            // A job that has been cancelled and retried meanwhile is met again at its new place.
            let is_due =
                |job: &StoredJob| job.life.state == JobState::Waiting && job.place == place;
            if let Some(job) = self.database.job(id)?.filter(is_due) {
                windows.enter(&job);
                next.add(line_of(&job, self.framing), &job);
            }
        }

        let mut scanned = 0;
        self.database.waiting_behind(self.place, |job| {
            if windows.as_mut().is_none_or(|windows| windows.admits(&job)) {
                next.add(line_of(&job, self.framing), &job);
            }
            self.place = job.place;
            scanned += 1;
            next.has_room() && scanned < MAX_SCANNED
        })?;
        next.has_more |= !next.has_room() || scanned == MAX_SCANNED;
        Ok(())
    }

    fn prune(&mut self, next: &mut NextJobs) -> Result<()> {
        // A worker that has found no job yet does this at once, so that it need not wake for it.
        let is_due = |worker: &&mut WorkerState| self.place == 0 || worker.prune_at <= clock::now();
        let Some(worker) = self.worker.as_mut().filter(is_due) else {
            return Ok(());
        };
        let now = SystemTime::now();
        let has_more = self.database.write(Durability::Written, || {
            let memory = self.database.settings()?.rules().memory().max(HOUR);
            self.database.prune(now - WEEK, now - memory)
        })?;
        next.has_more |= has_more;
        if !has_more {
            worker.prune_at = clock::now() + HOUR;
        }
        Ok(())
    }
}
