//! Every job's one history, in a batch's log or in a queue.
//!
//! [`life`] lists a job's states and the moves between them, and [`recovery`] says what a restart
//! makes of each. The stores, [`batch`] and [`queue`], only keep them. An attempt takes four steps,
//! and after a crash between any two the job is neither lost nor repeated unasked:
//!
//! | Step | Made by | After a crash just then, the job is |
//! |---|---|---|
//! | 1. Sync the start | [`Journal::start`] | unknown |
//! | 2. Run the command | the sink, which then emits `Launched` | unknown, and its spending is dated |
//! | 3. Sync the result | `Results::add`, before the sink emits `Finished` | as the result says |
//! | 4. Record the end | [`Journal::record`] | ended; the next sync makes that last |

pub mod batch;
pub mod life;
pub mod locks;
pub mod policy;
pub mod queue;
pub mod recovery;
pub mod settling;

use std::time::Duration;

use anyhow::Result;

use self::queue::Recorder;
use crate::model::event::{Event, Leaving, Permit};
use crate::model::job::Job;
use crate::pace::Time;
use crate::records::log::Log;

/// The end of a job is synced with the next start, or else after this long.
const SYNC_ENDS_AFTER: Duration = Duration::from_millis(100);

/// Whether the log has to outlast a power cut, as it does once a run resumes from it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Written,
    Synced,
}

/// The stores that a run writes to.
pub struct Journal {
    pub log: Option<Log>,
    pub queue: Option<Recorder>,
    durability: Durability,
    has_unsynced_end: bool,
    sync_at: Time,
}

impl Journal {
    pub fn new(log: Option<Log>, durability: Durability) -> Self {
        Self {
            log,
            queue: None,
            durability,
            has_unsynced_end: false,
            sync_at: Time::NEVER,
        }
    }

    /// Counts a job's next attempt, and puts its start on the disk. The command may run only if
    /// this permits it. After an error, the attempt has been counted and must be taken back.
    pub fn start(&mut self, job: &mut Job) -> Result<Permit> {
        let claimed = match &mut self.queue {
            Some(queue) => queue.start_job(job),
            None => Ok(Permit::Granted),
        };
        if let Ok(Permit::Refused(_)) = claimed {
            return claimed;
        }
        job.tries.attempts = job.tries.attempts.saturating_add(1);
        if let Some(log) = &mut self.log {
            log.record(Event::Started(job));
        }
        claimed?;
        self.sync()?;
        Ok(Permit::Granted)
    }

    /// Does the same for lines that are about to be written to stdout, if they are a queue's jobs.
    /// Otherwise it returns no permits, as none are needed.
    pub fn start_lines(&mut self, lines: &mut dyn Iterator<Item = Leaving>) -> Result<Vec<Permit>> {
        let Some(queue) = &mut self.queue else {
            return Ok(Vec::new());
        };
        let permits = queue.start_lines(lines)?;
        self.sync()?;
        Ok(permits)
    }

    pub fn record(&mut self, event: Event) {
        if let Some(log) = &mut self.log {
            log.record(event);
        }
        if let Some(queue) = &mut self.queue {
            queue.record(event);
        }
        let is_synced = self.queue.is_some() || self.durability == Durability::Synced;
        self.has_unsynced_end |= is_synced && is_an_end(event);
    }

    /// Writes out what has been recorded, so that it outlasts a kill. Once a store has failed, this
    /// keeps failing.
    pub fn flush(&mut self) -> Result<()> {
        let logged = self.log.as_mut().map_or(Ok(()), |log| log.file.flush());
        let recorded = self.queue.as_mut().map_or(Ok(()), Recorder::flush);
        logged.and(recorded)
    }

    /// Makes what has been recorded outlast a power cut.
    fn sync(&mut self) -> Result<()> {
        self.has_unsynced_end = false;
        self.sync_at = Time::NEVER;
        if let Some(log) = &mut self.log
            && self.durability == Durability::Synced
        {
            log.file.sync()?;
        }
        if let Some(queue) = &mut self.queue {
            queue.sync()?;
        }
        self.flush()
    }

    /// Syncs the ends that no start has followed soon enough. Returns when to call again.
    pub fn sync_when_idle(&mut self, now: Time) -> Time {
        if self.has_unsynced_end {
            self.sync_at = self.sync_at.min(now + SYNC_ENDS_AFTER);
        }
        if now >= self.sync_at && self.sync().is_err() {
            // The store keeps the error for the next flush, which is then due at once.
            return now;
        }
        self.sync_at
    }

    /// Syncs the last ends, before the run exits.
    pub fn close(&mut self) -> Result<()> {
        if self.has_unsynced_end {
            self.sync()?;
        }
        self.flush()
    }
}

/// Whether an event changes what a later run would do.
fn is_an_end(event: Event) -> bool {
    matches!(
        event,
        Event::Finished(..)
            | Event::Released(_)
            | Event::Lost(..)
            | Event::MustWait(..)
            | Event::Down(_)
            | Event::Up(_)
    )
}
