//! Every job's one history, in a batch's log or in a queue.
//!
//! [`life`] lists a job's states and the moves between them, and [`recovery`] says what a restart
//! makes of each. The stores, [`batch`] and [`queue`], only keep them. The dispatcher takes an
//! attempt through four steps, and after a crash between any two the job is neither lost nor
//! repeated unasked:
//!
//! | Step | Recorded by | After a crash just then, the job is |
//! |---|---|---|
//! | 1. Sync the start | [`Journal::start`], or before its turn [`Journal::start_early`] | unknown |
//! | 2. Run the command | [`Journal::launched`] | unknown, and its launch time is known |
//! | 3. Sync the result | `Results::add` | as the result says |
//! | 4. Record the end | [`Journal::finish`] | ended; the next sync makes that durable |

pub mod batch;
mod early_starts;
pub mod life;
pub mod locks;
pub mod policy;
pub mod queue;
pub mod recovery;
pub mod settling;
mod syncer;

use std::time::Duration;

use anyhow::Result;

use self::early_starts::EarlyStarts;
use self::life::Move;
use self::queue::Recorder;
use self::syncer::{PendingSync, Syncer};
use crate::control::Request;
use crate::model::cause::Cause;
use crate::model::event::{Disposition, Event};
use crate::model::exit::Status;
use crate::model::item::Item;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::os::waker::Waker;
use crate::pace::Time;
use crate::records::log::Log;
use crate::records::log_format::Summary;

/// The end of a job is synced with the next start, or else after this long.
const SYNC_ENDS_AFTER: Duration = Duration::from_millis(100);

/// Whether a change has to outlast a power cut, or only a kill.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Durability {
    #[default]
    Written,
    Synced,
}

/// Whether a job whose turn has come may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    Granted,
    Refused(LossReason),
}

/// The stores that a run writes to. By default there are none.
#[derive(Default)]
pub struct Journal {
    log: Option<Log>,
    /// The log is synced only under `--resume`.
    log_durability: Durability,
    queue: Option<Recorder>,
    syncer: Syncer,
    early_starts: EarlyStarts,
    /// The end of a job has been recorded since the last sync. It is synced at `sync_at`, unless a
    /// start comes first.
    has_unsynced_end: bool,
    sync_at: Option<Time>,
}

impl Journal {
    /// `waker` is called whenever a sync in the background is done.
    pub fn new(
        log: Option<Log>,
        log_durability: Durability,
        queue: Option<Recorder>,
        waker: Waker,
    ) -> Result<Self> {
        let mut journal = Self {
            log,
            log_durability,
            queue,
            ..Self::default()
        };
        if journal.is_durable() {
            journal.syncer = Syncer::spawn(waker)?;
        }
        Ok(journal)
    }

    pub fn is_queue(&self) -> bool {
        self.queue.is_some()
    }

    fn is_durable(&self) -> bool {
        self.is_queue() || self.log.is_some() && self.log_durability == Durability::Synced
    }

    /// Counts the next attempt of each job, and puts its start on the disk. A job may go only if
    /// this permits it, and after an error none may.
    pub fn start(&mut self, jobs: &mut [Job]) -> Result<Vec<Permit>> {
        let early = Vec::from_iter(jobs.iter().map(|job| self.early_starts.claim(job)));
        let late = jobs.iter().zip(&early).filter(|(_, early)| early.is_none());
        let late = Vec::from_iter(late.map(|(job, _)| job));
        let mut permits = self.start_now(&late)?.into_iter();
        let mut all = Vec::new();
        for (job, early) in jobs.iter_mut().zip(early) {
            if let Some(early) = &early {
                self.syncer.wait_for(early.sync)?;
            }
            let permit = early.map(|early| early.permit).or_else(|| permits.next());
            if permit == Some(Permit::Granted) {
                job.tries.attempts = job.tries.attempts.saturating_add(1);
            }
            all.extend(permit);
        }
        Ok(all)
    }

    pub fn start_one(&mut self, job: &mut Job) -> Result<Permit> {
        let permits = self.start(std::slice::from_mut(job))?;
        Ok(permits.first().copied().unwrap_or(Permit::Granted))
    }

    /// Records and syncs starts that were not recorded early. If that fails, they are taken back.
    fn start_now(&mut self, jobs: &[&Job]) -> Result<Vec<Permit>> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let (permits, sync) = self.write_starts(jobs)?;
        let synced = self.syncer.run(sync);
        if synced.is_err() {
            let granted = jobs.iter().zip(&permits);
            for (job, _) in granted.filter(|(_, permit)| **permit == Permit::Granted) {
                self.write_take_back(job);
            }
        }
        synced.map(|()| permits)
    }

    /// Writes out the starts of the jobs' next attempts, and all that was recorded before them.
    fn write_starts(&mut self, jobs: &[&Job]) -> Result<(Vec<Permit>, PendingSync)> {
        self.syncer.check()?;
        self.has_unsynced_end = false;
        self.sync_at = None;
        let mut sync = PendingSync::default();
        let mut permits = vec![Permit::Granted; jobs.len()];
        if let Some(queue) = &mut self.queue {
            let (claims, queue_sync) = queue.start(jobs)?;
            permits = claims;
            sync.add(queue_sync);
        }
        let granted = jobs.iter().zip(&permits);
        let granted = granted.filter(|(_, permit)| **permit == Permit::Granted);
        let granted = Vec::from_iter(granted.map(|(job, _)| *job));
        if let Err(error) = self.log_starts(&granted, &mut sync) {
            granted.iter().for_each(|job| self.write_take_back(job));
            return Err(error);
        }
        Ok((permits, sync))
    }

    fn log_starts(&mut self, jobs: &[&Job], sync: &mut PendingSync) -> Result<()> {
        let Some(log) = &mut self.log else {
            return Ok(());
        };
        jobs.iter().for_each(|job| log.started(job));
        if self.log_durability == Durability::Synced {
            sync.add(log.file.flush_for_sync()?);
        }
        log.file.flush()
    }

    /// Notes that a job's command has been started. A later run counts it against the limits from
    /// this time.
    pub fn launched(&mut self, job: &Job) {
        if let Some(log) = &mut self.log {
            log.launched(job);
        }
        if let Some(queue) = &mut self.queue {
            queue.launched(job.line.first);
        }
    }

    /// Undoes a start that was permitted, and then not made.
    pub fn take_back(&mut self, job: &mut Job) {
        job.tries.attempts = job.tries.attempts.saturating_sub(1);
        self.write_take_back(job);
    }

    /// Undoes the recorded start of a job's next attempt.
    fn write_take_back(&mut self, job: &Job) {
        if let Some(log) = &mut self.log {
            log.taken_back(job);
        }
        if let Some(queue) = &mut self.queue {
            queue.take_back(job.line.first);
        }
        self.has_unsynced_end = self.is_durable();
    }

    /// Records the end of an attempt, which has succeeded if there is no `failure`.
    pub fn finish(&mut self, job: &Job, failure: Option<&Cause>, disposition: Disposition) {
        if let Some(log) = &mut self.log {
            log.finished(job, failure, disposition);
        }
        if let Some(queue) = &mut self.queue {
            let step = match (failure.cloned(), disposition) {
                (None, _) => Move::Succeed,
                (Some(cause), Disposition::Retry) => {
                    Move::FailForNow(cause, job.tries.retries_used)
                }
                (Some(cause), Disposition::Done) => Move::Fail(cause),
            };
            queue.finish(job.line.first, step);
        }
        self.has_unsynced_end = self.is_durable();
    }

    /// Records what happens apart from attempts.
    pub fn record(&mut self, event: Event) {
        if let Some(log) = &mut self.log {
            log.record(event);
        }
        if let Some(queue) = &mut self.queue {
            queue.record(event);
        }
        self.has_unsynced_end |= self.is_durable() && is_an_end(event);
    }

    /// Writes out what has been recorded, so that it outlasts a kill. Once a store has failed, this
    /// keeps failing.
    pub fn flush(&mut self) -> Result<()> {
        let logged = self.log.as_mut().map_or(Ok(()), |log| log.file.flush());
        let recorded = self.queue.as_mut().map_or(Ok(()), Recorder::flush);
        logged.and(recorded).and(self.syncer.check())
    }

    /// Syncs the ends that no start has followed soon enough. Returns when to call again.
    pub fn sync_when_idle(&mut self, now: Time) -> Time {
        if !self.has_unsynced_end || self.syncer.is_busy() {
            return Time::NEVER;
        }
        let sync_at = *self.sync_at.get_or_insert(now + SYNC_ENDS_AFTER);
        if now < sync_at {
            return sync_at;
        }
        match self.write_starts(&[]) {
            Ok((_, sync)) => {
                self.syncer.begin(sync);
                Time::NEVER
            }
            // The store keeps the error for the next flush, which is then due at once.
            Err(_) => {
                self.has_unsynced_end = false;
                now
            }
        }
    }

    /// Records how the run has ended, and syncs the last ends.
    pub fn close(&mut self, summary: Summary, mut status: Status) -> Result<()> {
        self.syncer.wait();
        if self.flush().is_err() {
            status = Status::Error;
        }
        if let Some(log) = &mut self.log {
            log.end(summary, status);
        }
        if self.has_unsynced_end {
            let synced = self.write_starts(&[]);
            let synced = synced.and_then(|(_, sync)| self.syncer.run(sync));
            return self.flush().and(synced);
        }
        self.flush()
    }

    /// Says why a job that has been read is no longer to run, if a person has cancelled or moved
    /// it.
    pub fn withdrawal_of(&self, item: &impl Item) -> Option<LossReason> {
        self.queue.as_ref()?.withdrawal_of(&item.to_job())
    }

    /// Whether a person has cancelled or moved any job since the last call.
    pub fn has_new_withdrawals(&mut self) -> bool {
        (self.queue.as_mut()).is_some_and(Recorder::has_new_withdrawals)
    }

    /// Stores a verb's request in the queue, so that the next worker follows it too.
    pub fn keep(&mut self, request: &Request) -> Result<()> {
        (self.queue.as_mut()).map_or(Ok(()), |queue| queue.keep(request))
    }

    /// How many jobs wait in the queue, whether or not the reader has got to them.
    pub fn waiting(&self) -> u64 {
        self.queue.as_ref().map_or(0, Recorder::waiting)
    }

    /// Whether there is a queue, and it has nothing more for this worker.
    pub fn is_drained(&mut self) -> bool {
        self.queue.as_mut().is_some_and(Recorder::is_drained)
    }
}

/// Whether an event changes what a later run would do.
fn is_an_end(event: Event) -> bool {
    matches!(
        event,
        Event::Released(_) | Event::Lost(..) | Event::MustWait(..)
    )
}
