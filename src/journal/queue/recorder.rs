//! Follows a worker's events, and makes the move that each means for its job.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use crossbeam_channel::Sender;

use super::database::Database;
use super::{JobId, Queue};
use crate::control::Request;
use crate::field::Identifier;
use crate::journal::Durability;
use crate::journal::life::{JobState, Life, Move};
use crate::model::cause::Cause;
use crate::model::chunk::Chunk;
use crate::model::digest::Digest;
use crate::model::event::{Event, Leaving, Permit, Sequel};
use crate::model::item::Item;
use crate::model::job::Job;
use crate::model::loss::{Class, LossReason};
use crate::model::outcome::Outcome;
use crate::pace::{Charge, Key};

/// Something that is to be written with the next transaction.
enum Update {
    Move(JobId, Move),
    Launched(SystemTime),
    Wait(Option<Key>, SystemTime, Duration),
    Down(Option<Key>),
    Up(Option<Key>),
}

/// The recorder's connections to the feed.
pub(super) struct FeedLink {
    /// With keys, the feed hears of each job that leaves the bucket, and is woken for it.
    pub departures: Option<(Sender<JobId>, File)>,
    pub is_recovered: Arc<AtomicBool>,
}

pub struct Recorder {
    queue: Queue,
    database: Database,
    /// Keeps other workers out for as long as it is open.
    _lock: File,
    identifier: Identifier,
    feed: FeedLink,
    updates: Vec<Update>,
    is_synced: bool,
    /// The jobs that are on their way to stdout.
    writing: HashSet<JobId>,
    /// How many jobs are left to the next worker, as their far side has been given up on.
    left_waiting: u64,
    /// The first failure to write. Nothing more may start after one.
    failure: Option<String>,
}

impl Recorder {
    pub(super) fn new(
        queue: Queue,
        database: Database,
        lock: File,
        identifier: Identifier,
        feed: FeedLink,
    ) -> Self {
        Self {
            queue,
            database,
            _lock: lock,
            identifier,
            feed,
            updates: Vec::new(),
            is_synced: true,
            writing: HashSet::new(),
            left_waiting: 0,
            failure: None,
        }
    }

    /// Puts a job's start on the disk, unless it no longer waits. The job learns its earlier tries.
    pub fn start_job(&mut self, job: &mut Job) -> Result<Permit> {
        self.depart(job.line.first);
        self.write(Durability::Synced, |recorder| {
            let started = recorder.start(&job.line, job.charge())?;
            if let Ok(before) = &started {
                job.tries = before.tries;
            }
            Ok(started.map_or_else(Permit::Refused, |_| Permit::Granted))
        })
    }

    pub fn start_lines(&mut self, lines: &mut dyn Iterator<Item = Leaving>) -> Result<Vec<Permit>> {
        self.write(Durability::Synced, |recorder| {
            lines.map(|leaving| recorder.start_line(leaving)).collect()
        })
    }

    fn start_line(&mut self, leaving: Leaving) -> Result<Permit> {
        let id = leaving.line.first;
        if leaving.has_begun && self.writing.contains(&id) {
            self.database.add_start(leaving.charge, None)?;
            return Ok(Permit::Granted);
        }
        if leaving.has_begun {
            return Ok(Permit::Refused(LossReason::Cancelled));
        }
        self.depart(id);
        if let Err(reason) = self.start(leaving.line, leaving.charge)? {
            return Ok(Permit::Refused(reason));
        }
        self.writing.insert(id);
        Ok(Permit::Granted)
    }

    /// Returns how the job stood before its start, or why it may not start. `leaky cancel` changes
    /// the same row, so one of the two comes first, and the other sees that.
    fn start(&mut self, line: &Chunk, charge: Charge) -> Result<Result<Life, LossReason>> {
        let id = line.first;
        let before = self.database.job(id)?.map(|job| job.life);
        let Some(before) = before.filter(|life| life.state == JobState::Waiting) else {
            return Ok(Err(LossReason::Cancelled));
        };
        if let Some(name) = self.identifier.id(line)
            && !self.database.claim_name(id, Digest::of(name))?
        {
            return Ok(Err(LossReason::IdRepeated));
        }
        self.make(id, Move::Start)?;
        self.database.add_start(charge, None)?;
        Ok(Ok(before))
    }

    fn depart(&mut self, id: JobId) {
        if let Some((departures, doorbell)) = &mut self.feed.departures {
            let _ = departures.send(id);
            let _ = doorbell.write(b"!");
        }
    }

    pub fn record(&mut self, event: Event) {
        let (id, step) = match event {
            Event::Launched(_) => return self.updates.push(Update::Launched(SystemTime::now())),
            Event::MustWait(wait, _, of_key) => {
                let key = of_key.map(|(key, _)| key);
                return self
                    .updates
                    .push(Update::Wait(key, SystemTime::now(), wait));
            }
            Event::Down(of_key) => {
                return self.updates.push(Update::Down(of_key.map(|(key, _)| key)));
            }
            Event::Up(of_key) => return self.updates.push(Update::Up(of_key.map(|(key, _)| key))),
            Event::Released(line) => {
                self.writing.remove(&line.first);
                if self.writing.is_empty() {
                    self.updates.push(Update::Launched(SystemTime::now()));
                }
                (line.first, Some(Move::Succeed))
            }
            Event::Finished(job, outcome, reply, sequel) => {
                let cause = Cause::of(outcome, reply);
                let step = match (outcome, sequel) {
                    (&Outcome::SUCCESS, _) => Move::Succeed,
                    (Outcome::NotStarted, _) => Move::TakeBack,
                    (_, Sequel::Retry) => Move::FailForNow(cause, job.tries.retries_used),
                    (_, Sequel::Done) => Move::Fail(cause),
                };
                (job.line.first, Some(step))
            }
            Event::Lost(line, reason) => {
                self.depart(line.first);
                self.left_waiting += u64::from(reason == LossReason::FarSideDown);
                (line.first, self.move_for_loss(line.first, reason))
            }
            _ => return,
        };
        self.updates.extend(step.map(|step| Update::Move(id, step)));
    }

    fn move_for_loss(&mut self, id: JobId, reason: LossReason) -> Option<Move> {
        match (reason, reason.class()) {
            (LossReason::OutcomeUnknown, _) => Some(Move::CutOff),
            (LossReason::Unread, _) => Some(Move::TakeBack),
            (LossReason::Blank, _) => Some(Move::Succeed),
            (LossReason::Failed, _) | (_, Class::Skipped) => None,
            (_, Class::Undelivered) => self.writing.remove(&id).then_some(Move::TakeBack),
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
    fn write<R>(
        &mut self,
        durability: Durability,
        change: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        self.check()?;
        let transaction = || {
            self.database.begin(durability)?;
            for update in std::mem::take(&mut self.updates) {
                match update {
                    Update::Move(id, step) => self.make(id, step)?,
                    Update::Launched(time) => self.database.date_starts(time)?,
                    Update::Wait(key, asked, wait) => self.database.add_wait(key, asked, wait)?,
                    Update::Down(key) => self.database.begin_outage(key, SystemTime::now())?,
                    Update::Up(key) => self.database.end_outage(key)?,
                }
            }
            let result = change(self)?;
            self.database.commit(durability)?;
            Ok(result)
        };
        let written = transaction();
        self.is_synced = durability == Durability::Synced;
        written.map_err(|error| {
            self.database.roll_back();
            let error = self.queue.explain(error);
            self.failure = Some(error.to_string());
            error
        })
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
        self.write(Durability::Written, |_| Ok(()))
    }

    pub fn sync(&mut self) -> Result<()> {
        if self.updates.is_empty() && self.is_synced {
            return self.check();
        }
        self.write(Durability::Synced, |_| Ok(()))
    }

    /// Makes what a verb has asked of the worker hold for the next one too.
    pub fn keep(&mut self, request: &Request) -> Result<()> {
        self.write(Durability::Synced, |recorder| {
            recorder.database.steer(request)
        })
    }

    /// How many jobs wait, whether or not the reader has got to them.
    pub fn waiting(&self) -> u64 {
        self.database.count(JobState::Waiting).unwrap_or(0)
    }

    /// Whether no job waits or runs, as of the last flush.
    pub fn is_drained(&self) -> bool {
        let has_at_most = |state, most| self.database.count(state).is_ok_and(|count| count <= most);
        self.feed.is_recovered.load(SeqCst)
            && has_at_most(JobState::Waiting, self.left_waiting)
            && has_at_most(JobState::Running, 0)
    }

    pub fn is_cancelled(&self, id: JobId) -> bool {
        let job = self.database.job(id).ok().flatten();
        job.is_some_and(|job| job.life.state == JobState::Cancelled)
    }
}
