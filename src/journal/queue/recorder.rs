//! Makes the moves of a worker's jobs in its queue.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use crossbeam_channel::Sender;

use super::database::{Database, StartRow, StoredJob};
use super::{JobId, Queue};
use crate::control::Request;
use crate::journal::life::{JobState, Move};
use crate::journal::{Durability, Permit};
use crate::model::cause::Cause;
use crate::model::event::Event;
use crate::model::item::Item;
use crate::model::job::Job;
use crate::model::loss::{Class, LossReason};
use crate::pace::Key;

/// Something that is to be written with the next transaction.
enum Update {
    Move(JobId, Move),
    Launched(StartRow, SystemTime),
    NotLaunched(StartRow),
    Wait(Option<Key>, SystemTime, Duration),
}

/// The recorder's connections to the feed.
pub(super) struct FeedLink {
    /// With keys, the feed hears of each job that leaves the bucket, and is woken for it.
    pub departures: Option<(Sender<JobId>, File)>,
    pub is_recovered: Arc<AtomicBool>,
}

pub struct Recorder {
    queue: Queue,
    /// It is shared so that a transaction can change the recorder too.
    database: Rc<Database>,
    /// Keeps other workers out for as long as it is open.
    _lock: File,
    feed: FeedLink,
    updates: Vec<Update>,
    /// The jobs that have been started, and whose command is not running or whose line is not out.
    /// A line has a row for each of its pieces.
    unlaunched: HashMap<JobId, Vec<StartRow>>,
    /// The jobs that are left to the next worker, as their far side has been given up on.
    left_waiting: HashSet<JobId>,
    /// How often jobs had been moved to the back, when that was last asked.
    known_moves: u64,
    /// The first failure to write. Nothing more may start after one.
    failure: Option<String>,
}

/// Compares a job in memory with its row, and says why it is no longer to run, if that is so.
fn withdrawal(job: &Job, stored: Option<&StoredJob>) -> Option<LossReason> {
    let Some(stored) = stored else {
        return Some(LossReason::Cancelled);
    };
    match stored.life.state {
        JobState::Cancelled => Some(LossReason::Cancelled),
        JobState::Waiting | JobState::Running if stored.short_place() == job.place => None,
        _ => Some(LossReason::Superseded),
    }
}

impl Recorder {
    pub(super) fn new(queue: Queue, database: Database, lock: File, feed: FeedLink) -> Self {
        Self {
            queue,
            database: database.into(),
            _lock: lock,
            feed,
            updates: Vec::new(),
            unlaunched: HashMap::new(),
            left_waiting: HashSet::new(),
            known_moves: 0,
            failure: None,
        }
    }

    /// Writes the starts of the jobs that still wait. Also returns the sync that makes them, and
    /// all earlier changes, outlast a power cut.
    pub fn start(
        &mut self,
        jobs: &[&Job],
    ) -> Result<(Vec<Permit>, impl FnOnce() -> Result<()> + Send + use<>)> {
        let (permits, sync) = self.write(|recorder| {
            let permits = jobs.iter().map(|job| recorder.start_one(job));
            let permits = permits.collect::<Result<_>>()?;
            Ok((permits, recorder.database.prepare_sync()?))
        })?;
        let queue = self.queue.clone();
        Ok((permits, move || {
            sync().map_err(|error| queue.explain(error))
        }))
    }

    /// Starts a job if it still waits. `leaky cancel` changes the same row in a transaction of its
    /// own, so a job is never both started and cancelled.
    fn start_one(&mut self, job: &Job) -> Result<Permit> {
        let id = job.line.first;
        if !job.has_begun() {
            self.depart(id);
            if let Some(reason) = self.refusal_of(job)? {
                return Ok(Permit::Refused(reason));
            }
            self.make(id, Move::Start)?;
        } else if !self.unlaunched.contains_key(&id) {
            let withdrawal = self.withdrawal_of(job);
            return Ok(Permit::Refused(withdrawal.unwrap_or(LossReason::Cancelled)));
        }
        let row = self.database.add_start(job.charge(), None)?;
        self.unlaunched.entry(id).or_default().push(row);
        Ok(Permit::Granted)
    }

    fn refusal_of(&self, job: &Job) -> Result<Option<LossReason>> {
        let stored = self.database.job(job.line.first)?;
        if let Some(reason) = withdrawal(job, stored.as_ref()) {
            return Ok(Some(reason));
        }
        let is_repeated = match stored.and_then(|stored| stored.labels.name) {
            Some(name) => !self.database.claim_name(job.line.first, name)?,
            None => false,
        };
        Ok(is_repeated.then_some(LossReason::IdRepeated))
    }

    /// Says why a job that has been read is no longer to run, if a person has cancelled or moved
    /// it.
    pub fn withdrawal_of(&self, job: &Job) -> Option<LossReason> {
        let stored = self.database.job(job.line.first).ok()?;
        withdrawal(job, stored.as_ref())
    }

    pub fn has_new_withdrawals(&mut self) -> bool {
        // A new job takes an id and a place, and a job that is moved takes only a place.
        let Ok(last) = self.database.last_assigned() else {
            return false;
        };
        let moves = last.place.wrapping_sub(last.id);
        std::mem::replace(&mut self.known_moves, moves) != moves
    }

    /// Tells the feed that a job has left the bucket, which makes room for another of its key.
    fn depart(&mut self, id: JobId) {
        if let Some((departures, doorbell)) = &mut self.feed.departures {
            let _ = departures.send(id);
            let _ = doorbell.write(b"!");
        }
    }

    pub fn launched(&mut self, id: JobId) {
        let rows = self.unlaunched.remove(&id).into_iter().flatten();
        let now = SystemTime::now();
        (self.updates).extend(rows.map(|row| Update::Launched(row, now)));
    }

    pub fn take_back(&mut self, id: JobId) {
        let rows = self.unlaunched.remove(&id).into_iter().flatten();
        self.updates.extend(rows.map(Update::NotLaunched));
        self.finish(id, Move::TakeBack);
    }

    pub fn finish(&mut self, id: JobId, step: Move) {
        self.updates.push(Update::Move(id, step));
    }

    pub fn record(&mut self, event: Event) {
        match event {
            Event::MustWait(wait, _, of_key) => {
                let key = of_key.map(|(key, _)| key);
                let update = Update::Wait(key, SystemTime::now(), wait);
                self.updates.push(update);
            }
            Event::Released(line) => {
                self.launched(line.first);
                self.finish(line.first, Move::Succeed);
            }
            Event::Lost(line, reason) => {
                let id = line.first;
                self.depart(id);
                if reason == LossReason::FarSideDown {
                    self.left_waiting.insert(id);
                }
                if let Some(step) = self.move_for_loss(id, reason) {
                    self.finish(id, step);
                }
            }
            _ => {}
        }
    }

    fn move_for_loss(&mut self, id: JobId, reason: LossReason) -> Option<Move> {
        match (reason, reason.class()) {
            (LossReason::OutcomeUnknown, _) => Some(Move::CutOff),
            (LossReason::Unread, _) => Some(Move::TakeBack),
            (LossReason::Blank, _) => Some(Move::Succeed),
            (LossReason::Failed, _) | (_, Class::Skipped) => None,
            (_, Class::Undelivered) => self.unlaunched.remove(&id).map(|_| Move::TakeBack),
            _ => Some(Move::Fail(Cause::refusal(reason.text()))),
        }
    }

    /// Makes a move, if the job's state allows it. A person may have changed that meanwhile.
    fn make(&self, id: JobId, step: Move) -> Result<()> {
        if let Some(mut job) = self.database.job(id)?
            && job.life.apply(step)
        {
            self.database.set_life(id, &job.life, SystemTime::now())?;
        }
        Ok(())
    }

    /// Writes the updates and then makes `change`, in one transaction. Once that has failed, it
    /// keeps failing.
    fn write<R>(&mut self, change: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        self.check()?;
        let written = Rc::clone(&self.database).write(Durability::Written, || {
            for update in std::mem::take(&mut self.updates) {
                match update {
                    Update::Move(id, step) => self.make(id, step)?,
                    Update::Launched(row, time) => self.database.set_launch_time(row, time)?,
                    Update::NotLaunched(row) => self.database.remove_start(row)?,
                    Update::Wait(key, asked, wait) => self.database.add_wait(key, asked, wait)?,
                }
            }
            change(self)
        });
        written.map_err(|error| self.fail(error))
    }

    fn fail(&mut self, error: anyhow::Error) -> anyhow::Error {
        let error = self.queue.explain(error);
        self.failure = Some(error.to_string());
        error
    }

    fn check(&self) -> Result<()> {
        match &self.failure {
            Some(why) => bail!("{why}"),
            None => Ok(()),
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.updates.is_empty() {
            return self.check();
        }
        self.write(|_| Ok(()))
    }

    /// Stores a verb's request, so that the next worker follows it too.
    pub fn keep(&mut self, request: &Request) -> Result<()> {
        let sync = self.write(|recorder| {
            recorder.database.steer(request)?;
            recorder.database.prepare_sync()
        })?;
        sync().map_err(|error| self.fail(error))
    }

    /// How many jobs wait, whether or not the reader has got to them.
    pub fn waiting(&self) -> u64 {
        self.database.count(JobState::Waiting).unwrap_or(0)
    }

    /// Whether no job runs, and none waits but those that have been given up on, as of the last
    /// flush.
    pub fn is_drained(&mut self) -> bool {
        let database = &self.database;
        let has_at_most = |state, most| database.count(state).is_ok_and(|n| n <= most as u64);
        let seems_drained = self.feed.is_recovered.load(SeqCst)
            && has_at_most(JobState::Running, 0)
            && has_at_most(JobState::Waiting, self.left_waiting.len());
        if !seems_drained {
            return false;
        }
        // A person may have cancelled some of those.
        self.left_waiting.retain(|&id| {
            let job = database.job(id).ok().flatten();
            job.is_some_and(|job| job.life.state == JobState::Waiting)
        });
        has_at_most(JobState::Waiting, self.left_waiting.len())
    }
}
