//! Takes a queue over from its last worker, however that one ended.

use std::fs::{self, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

use super::counter::Counter;
use super::doorbell::Doorbell;
use super::job_file::JobFile;
use super::place::Place;
use super::settings::Settings;
use super::{Feed, JobId, Queue, Recorder, WORKER};
use crate::journal::history::{History, Repeat};
use crate::model::framing::Framing;
use crate::os::clock;
use crate::pace::Ledger;

/// How long the lock is waited for. `leaky status` holds it for a moment, and so does a command
/// that a killed worker was just starting.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

/// A job starts at most this long after its start was written down.
const LONGEST_SYNC: Duration = Duration::from_secs(2);

/// The times of files lag behind the clock by up to this much.
const FILE_TIME_LAG: Duration = Duration::from_millis(10);

/// What the command line says about serving a queue.
pub struct Service {
    pub folder: PathBuf,
    /// Without one, the queue keeps the capacity that it has.
    pub capacity: Option<u64>,
    pub repeat: Repeat,
    pub framing: Framing,
}

impl Service {
    /// Becomes the queue's worker. What earlier workers have spent is entered in `ledger`, and the
    /// attempts that they made in `history`.
    pub fn begin(&self, ledger: &mut Ledger, history: &mut History) -> Result<(Feed, Recorder)> {
        let queue = Queue::open_or_make(&self.folder)?;
        let lock = queue.lock()?;
        let context = || format!("cannot serve the queue {}", self.folder.display());
        let unknown = self.settle_running(&queue).with_context(context)?;
        recall(&queue, ledger, history).with_context(context)?;

        // The bell is there before the jobs are listed, so that none comes unnoticed in between.
        let doorbell = Doorbell::install(&queue).with_context(context)?;
        let mut feed = Feed::new(queue.clone(), self.framing, Some(doorbell))?;
        feed.include(unknown, Place::Unknown);

        let mut settings = Settings::read(&queue).unwrap_or_default();
        settings.capacity = self.capacity.unwrap_or(settings.capacity);
        let mut recorder = Recorder::new(queue, lock, feed.taken_before(), settings)?;
        recorder.follow(&ledger.rules)?;
        Ok((feed, recorder))
    }

    /// For a dry run: gives the jobs that are waiting, and changes nothing.
    pub fn preview(&self, ledger: &mut Ledger, history: &mut History) -> Result<Feed> {
        let queue = Queue::open(&self.folder)?;
        recall(&queue, ledger, history)?;
        Feed::new(queue, self.framing, None)
    }

    /// Deals with the jobs that were running when the last worker was cut off. Returns those that
    /// stay unknown.
    fn settle_running(&self, queue: &Queue) -> Result<Vec<JobId>> {
        let move_all = |from, to| -> Result<Vec<JobId>> {
            let ids = queue.ids_in(from)?;
            for &id in &ids {
                fs::rename(queue.path_of(from, id), queue.path_of(to, id))?;
            }
            Ok(ids)
        };
        let cut_off = move_all(Place::Running, Place::Unknown)?;
        if self.repeat == Repeat::Never {
            return Ok(cut_off);
        }
        move_all(Place::Unknown, Place::Retrying)?;
        Ok(Vec::new())
    }
}

/// Reads the starts of earlier workers from the files of their jobs.
fn recall(queue: &Queue, ledger: &mut Ledger, history: &mut History) -> Result<()> {
    let horizon = ledger.rules.longest_period() + LONGEST_SYNC;
    let recent_hours = queue.hours()?.into_iter();
    let recent_hours = recent_hours.filter(|hour| !hour.is_older_than(horizon));
    let mut places = vec![Place::Retrying, Place::Failed, Place::Unknown];
    places.extend(recent_hours.map(Place::Ok));

    let now = SystemTime::now();
    let mut spent = Vec::new();
    for place in places {
        for id in queue.ids_in(place)? {
            let path = queue.path_of(place, id);
            let Ok(metadata) = path.metadata() else {
                continue;
            };
            let moved = last_moved(&metadata).min(now);
            if moved + horizon < now && place != Place::Retrying {
                continue;
            }
            let file = JobFile::read(&path).unwrap_or_default();
            if place == Place::Retrying {
                history.set_attempts(id, file.attempts());
            }
            // Each start counts from the latest moment at which it can have been made.
            for start in &file.starts {
                spent.push((moved.min(start.time() + LONGEST_SYNC), start.charge()));
            }
        }
    }
    spent.sort_by_key(|&(time, _)| time);
    for (time, charge) in spent {
        ledger.remember(charge, clock::at(time));
    }
    Ok(())
}

/// A job is moved out of `running` after it has started, and a move sets its file's change time.
fn last_moved(metadata: &fs::Metadata) -> SystemTime {
    let seconds = u64::try_from(metadata.ctime()).unwrap_or(0);
    UNIX_EPOCH + Duration::new(seconds, metadata.ctime_nsec() as u32) + FILE_TIME_LAG
}

impl Queue {
    /// Takes the lock that only one worker can hold, and writes this process's id into it.
    fn lock(&self) -> Result<Counter> {
        let lock = Counter::create(&self.file(WORKER))?;
        let give_up_at = clock::now() + LOCK_PATIENCE;
        loop {
            match lock.file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) if clock::now() < give_up_at => {
                    std::thread::sleep(Duration::from_millis(2));
                }
                Err(TryLockError::WouldBlock) => {
                    let (name, pid) = (self.folder.display(), lock.get()?);
                    bail!("the queue {name} already has a worker, with the process id {pid}");
                }
            }
        }
        lock.set(std::process::id().into())?;
        Ok(lock)
    }

    /// The process id of the worker, if one is running.
    pub fn worker(&self) -> Option<u32> {
        let lock = Counter::open(&self.file(WORKER)).ok()?;
        let is_held = lock.file.try_lock_shared().is_err();
        if !is_held {
            return None;
        }
        lock.get().ok()?.try_into().ok()
    }
}
