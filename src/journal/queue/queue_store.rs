//! A queue as the verbs use it.

use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;

use super::database::{Database, StoredJob};
use super::{Queue, Settings, WORKER, doorbell};
use crate::control::Request;
use crate::journal::Durability;
use crate::journal::life::JobState;
use crate::journal::locks::Survivor;
use crate::journal::settling::{Counts, JobStore, Listed};
use crate::model::chunk::LineNumber;
use crate::model::exit::UsageError;
use crate::text::secret;

pub struct QueueStore {
    queue: Queue,
    database: Database,
    /// The process id of the worker, if one is running.
    pub worker: Option<u32>,
    /// With no worker, the jobs that the last one left running, as the next will find them.
    cut_off: Vec<StoredJob>,
    survivors: Vec<Survivor>,
}

impl QueueStore {
    pub fn look_at(folder: &Path) -> Result<Self> {
        Self::open(folder, Database::freeze)
    }

    /// Keeps others from changing any job until the commit.
    pub fn take(folder: &Path) -> Result<Self> {
        Self::open(folder, Database::begin)
    }

    fn open(folder: &Path, begin: impl FnOnce(&Database) -> Result<()>) -> Result<Self> {
        let queue = Queue::open(folder)?;
        let mut store = Self {
            database: queue.database()?,
            queue,
            worker: None,
            cut_off: Vec::new(),
            survivors: Vec::new(),
        };
        store.explained(begin(&store.database))?;
        store.worker = store.queue.keep_workers_out().err();
        if store.worker.is_none() {
            store.cut_off = store.explained(store.queue.cut_off_jobs(&store.database))?;
        }
        store.survivors = Survivor::find(&store.queue.file(WORKER));
        Ok(store)
    }

    fn explained<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.queue.explain(error))
    }

    pub fn settings(&self) -> Result<Settings> {
        self.explained(self.database.settings())
    }

    fn describe(&self, job: &StoredJob) -> Listed {
        let job = self
            .cut_off
            .iter()
            .find(|it| it.id == job.id)
            .unwrap_or(job);
        let is_outlived = self.survivors.iter().any(|it| it.line == job.id);
        Listed {
            id: job.id.0.into(),
            handle: job.id.0,
            life: job.life.clone(),
            line: job
                .line
                .as_ref()
                .map(|line| secret::hide_passwords(String::from_utf8_lossy(line)).into()),
            has_survivor: is_outlived && job.life.state == JobState::Unknown,
        }
    }
}

impl JobStore for QueueStore {
    fn counts(&self) -> Result<Counts> {
        let mut counts = self.explained(self.database.counts())?;
        for job in &self.cut_off {
            counts[JobState::Running as usize] = 0;
            counts[job.life.state as usize] += 1;
        }
        Ok(counts)
    }

    fn named(&self, id: &str) -> Result<Option<Listed>> {
        let Ok(id) = id.trim().parse() else {
            return Ok(None);
        };
        let job = self.explained(self.database.job(LineNumber(id)))?;
        Ok(job.map(|job| self.describe(&job)))
    }

    fn explain_absence(&self, id: &str) -> String {
        let why = match id.trim().parse::<u64>() {
            Ok(_) => "the id was never given, or has been forgotten",
            Err(_) => "a job's id is the number that leaky add printed",
        };
        format!("the queue has no job {id}: {why}")
    }

    fn listed(&self, state: JobState) -> Result<Vec<Listed>> {
        let stored = self.explained(self.database.jobs_in(state))?;
        let all = stored
            .iter()
            .chain(&self.cut_off)
            .map(|job| self.describe(job));
        Ok(all.filter(|job| job.life.state == state).collect())
    }

    fn suspects(&self) -> Result<Vec<Listed>> {
        let stored = self.explained(self.database.suspects())?;
        Ok(stored.iter().map(|job| self.describe(job)).collect())
    }

    fn save(&mut self, job: &Listed) -> Result<()> {
        let id = LineNumber(job.handle);
        self.cut_off.retain(|job| job.id != id);
        self.explained(self.database.set_life(id, &job.life, SystemTime::now()))?;
        self.explained(self.database.move_to_back(id))
    }

    fn commit(&mut self) -> Result<()> {
        self.explained(self.database.commit_and_sync())?;
        doorbell::ring(&self.queue);
        Ok(())
    }
}

impl Queue {
    /// Keeps what a verb asks for the next worker. If one is running, this gives its process id
    /// instead, as the request is then for it to check and to keep.
    pub fn steer(&self, request: &Request) -> Result<Option<u32>> {
        let database = self.database()?;
        let steered = database.write(Durability::Synced, || {
            let _lock = match self.keep_workers_out() {
                Ok(lock) => lock,
                Err(pid) => return Ok(Ok(Some(pid))),
            };
            if let Request::Set { limits, .. } = request
                && let Err(why) = database.settings()?.rules().changed(limits)
            {
                return Ok(Err(UsageError(why.into())));
            }
            database.steer(request)?;
            Ok(Ok(None))
        });
        Ok(steered.map_err(|error| self.explain(error))??)
    }
}
