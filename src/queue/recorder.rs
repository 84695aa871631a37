//! Follows a run's events, and moves each job to the folder of its new state.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use indexmap::IndexMap;

use super::counter::Counter;
use super::job_file::Start;
use super::place::{Hour, Place};
use super::settings::Settings;
use super::tidy::Tidier;
use super::{JobId, Queue, TAKEN};
use crate::model::event::Event;
use crate::model::item::Item;
use crate::model::loss::{Class, LossReason};
use crate::model::outcome::Outcome;
use crate::os::disk;
use crate::pace::{Charge, Rules};

pub struct Recorder {
    queue: Queue,
    /// Keeps other workers out for as long as it is open.
    _lock: Counter,
    taken_file: Counter,
    /// How many jobs have ever left the folder `waiting`.
    taken: u64,
    settings: Settings,
    tidier: Tidier,
    /// The jobs that are in the folder `running`.
    running: HashSet<JobId>,
    /// The starts and moves that are to be made at the next flush. A job's last move stands.
    starts: Vec<(JobId, Start)>,
    moves: IndexMap<JobId, Place>,
    /// The files that have had a start added since the last sync.
    unsynced: Vec<PathBuf>,
    /// The first failure to write. Nothing more may start after one.
    failure: Option<String>,
}

impl Recorder {
    pub(super) fn new(queue: Queue, lock: Counter, taken: u64, settings: Settings) -> Result<Self> {
        let taken_file = Counter::create(&queue.file(TAKEN))?;
        taken_file.set(taken)?;
        Ok(Self {
            tidier: Tidier::new(queue.clone()),
            queue,
            _lock: lock,
            taken_file,
            taken,
            settings,
            running: HashSet::new(),
            starts: Vec::new(),
            moves: IndexMap::new(),
            unsynced: Vec::new(),
            failure: None,
        })
    }

    /// Makes the limits known to producers, and keeps the files that they reach back to.
    pub(super) fn follow(&mut self, rules: &Rules) -> Result<()> {
        self.tidier.keep_for(rules.longest_period());
        self.settings.limits = Some(rules.as_change());
        self.settings.write(&self.queue)
    }

    pub fn record(&mut self, event: Event) {
        let done = || Place::Ok(Hour::now());
        let (lines, place) = match event {
            Event::Started(job) => return self.start(job.line.first, job.attempts, job.charge()),
            Event::LimitsChanged(rules) => {
                // If this fails, producers merely estimate their wait by the old limits.
                let _ = self.follow(rules);
                return;
            }
            Event::Released(lines) => (lines, done()),
            Event::Finished(job, &Outcome::SUCCESS, _) => (&job.line, done()),
            // If no retry follows, the next event says so.
            Event::Finished(job, ..) => (&job.line, Place::Retrying),
            Event::Lost(lines, LossReason::OutcomeUnknown) => (lines, Place::Unknown),
            Event::Lost(lines, LossReason::Unread) => (lines, Place::Retrying),
            Event::Lost(lines, reason) => match reason.class() {
                Class::Undelivered if !self.has_started(lines.first) => return,
                Class::Undelivered => (lines, Place::Retrying),
                Class::Skipped => (lines, done()),
                Class::Dropped | Class::Refused | Class::Failed => (lines, Place::Failed),
            },
            _ => return,
        };
        self.moves.insert(lines.first, place);
    }

    fn has_started(&self, id: JobId) -> bool {
        self.running.contains(&id) || self.moves.contains_key(&id)
    }

    /// Notes that a job is about to start. It may do so after the next `sync`.
    pub fn start(&mut self, id: JobId, attempt: u16, charge: Charge) {
        self.starts.push((id, Start::now(attempt, charge)));
        self.moves.insert(id, Place::Running);
    }

    /// Makes the moves, which then outlast a kill. Once it has failed, this keeps failing.
    pub fn flush(&mut self) -> Result<()> {
        let taken_before = self.taken;
        for (id, place) in std::mem::take(&mut self.moves) {
            let moved = self.move_job(id, place);
            self.note(moved);
        }
        for (id, start) in std::mem::take(&mut self.starts) {
            let path = self.queue.path_of(Place::Running, id);
            match start.append_to(&path) {
                // The user has deleted the file, so nothing is left that could run twice.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                appended => self.note(appended),
            }
            self.unsynced.push(path);
        }
        if self.taken > taken_before {
            self.taken_file.set(self.taken)?;
        }
        match &self.failure {
            Some(why) => Err(anyhow!(
                "cannot write to {}: {why}",
                self.queue.folder.display()
            )),
            None => Ok(()),
        }
    }

    /// Makes the starts outlast a power cut. Losing any other move only makes an outcome unknown.
    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        let files = std::mem::take(&mut self.unsynced);
        let synced = disk::sync_many(&files, &Place::Running.folder(&self.queue));
        self.note(synced);
        self.flush()
    }

    /// Keeps the first failure.
    fn note(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            self.failure.get_or_insert(error.to_string());
        }
    }

    fn move_job(&mut self, id: JobId, to: Place) -> io::Result<()> {
        let was_running = self.running.remove(&id);
        let from = if was_running {
            Place::Running
        } else {
            self.queue.find(id)?.unwrap_or(Place::Waiting)
        };
        if let Place::Ok(hour) = to {
            self.tidier.prepare(hour)?;
        }
        let moved = fs::rename(self.queue.path_of(from, id), self.queue.path_of(to, id));
        if let Err(error) = moved {
            // The user may delete a job's file, but a missing folder is a fault.
            let is_deleted = error.kind() == ErrorKind::NotFound && to.folder(&self.queue).exists();
            if !is_deleted {
                return Err(error);
            }
        }
        if from == Place::Waiting {
            self.taken += 1;
        }
        if to == Place::Running {
            self.running.insert(id);
        }
        Ok(())
    }

    /// How many jobs have yet to start, whether or not the reader has got to them.
    pub fn waiting(&self) -> u64 {
        self.queue.fresh().unwrap_or(0)
    }
}
