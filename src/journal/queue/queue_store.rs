//! A queue as the verbs use it.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};

use super::database::{Database, StoredJob};
use super::{Queue, Settings, WORKER, doorbell};
use crate::control::Request;
use crate::journal::Durability;
use crate::journal::life::JobState;
use crate::journal::locks::Orphan;
use crate::journal::settling::{Counts, JobName, JobStore, ListedJob};
use crate::model::chunk::LineNumber;
use crate::model::digest::Digest;
use crate::model::exit::UsageError;
use crate::records::results::{ResultOwner, ResultsMark};
use crate::text::secret;

pub struct QueueStore {
    queue: Queue,
    database: Database,
    key: Option<Digest>,
    /// The process id of the worker, if one is running.
    pub worker: Option<u32>,
    /// With no worker, the jobs that the last one left running, as the next will find them.
    cut_off: Vec<StoredJob>,
    orphans: Vec<Orphan>,
}

fn has_key(job: &StoredJob, key: Option<Digest>) -> bool {
    key.is_none() || job.labels.key == key
}

impl QueueStore {
    /// With a `key`, the store has only the jobs of that key.
    pub fn open_to_read(folder: &Path, key: Option<&[u8]>) -> Result<Self> {
        Self::open(folder, key, Database::begin_snapshot)
    }

    /// Keeps others from changing any job until the commit.
    pub fn open_to_change(folder: &Path, key: Option<&[u8]>) -> Result<Self> {
        Self::open(folder, key, Database::begin)
    }

    fn open(folder: &Path, key: Option<&[u8]>, begin: fn(&Database) -> Result<()>) -> Result<Self> {
        let queue = Queue::open(folder)?;
        let mut store = Self {
            database: queue.database()?,
            queue,
            key: key.map(Digest::of),
            worker: None,
            cut_off: Vec::new(),
            orphans: Vec::new(),
        };
        store.explained(begin(&store.database))?;
        if key.is_some() && store.settings()?.fields.key.is_none() {
            bail!("the jobs have no keys, as the queue's last worker had no --key");
        }
        store.worker = store.queue.lock_out_workers().err();
        if store.worker.is_none() {
            store.cut_off = store.explained(store.queue.cut_off_jobs(&store.database))?;
            store.cut_off.retain(|job| has_key(job, store.key));
        }
        store.orphans = Orphan::find(&store.queue.file(WORKER));
        Ok(store)
    }

    fn explained<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.queue.explain(error))
    }

    pub fn settings(&self) -> Result<Settings> {
        self.explained(self.database.settings())
    }

    /// How long the job at the front of the queue has been waiting.
    pub fn oldest_wait(&self) -> Result<Option<Duration>> {
        let first = self.explained(self.database.first_waiting(self.key))?;
        Ok(first.map(|job| job.since.elapsed().unwrap_or_default()))
    }

    fn describe(&self, job: &StoredJob) -> ListedJob {
        let job = self
            .cut_off
            .iter()
            .find(|it| it.id == job.id)
            .unwrap_or(job);
        let has_orphan = self.orphans.iter().any(|it| it.line == job.id);
        ListedJob {
            id: job.id.0.into(),
            handle: job.id.0,
            life: job.life.clone(),
            line: job
                .line
                .as_ref()
                .map(|line| secret::hide_passwords(String::from_utf8_lossy(line)).into()),
            has_orphan: has_orphan && job.life.state == JobState::Unknown,
        }
    }
}

impl JobStore for QueueStore {
    fn counts(&self) -> Result<Counts> {
        let mut counts = Counts::default();
        for state in JobState::ALL {
            counts[state as usize] = self.explained(match self.key {
                Some(key) => self.database.count_of_key(key, state),
                None => self.database.count(state),
            })?;
        }
        for job in &self.cut_off {
            counts[JobState::Running as usize] = 0;
            counts[job.life.state as usize] += 1;
        }
        Ok(counts)
    }

    fn named(&self, name: &JobName) -> Result<Option<ListedJob>> {
        let job = self.explained(match (name, name.text().trim().parse()) {
            (JobName::Field(value), _) => self.database.job_known_as(Digest::of(value.as_bytes())),
            (JobName::Id(_), Ok(id)) => self.database.job(LineNumber(id)),
            (JobName::Id(_), Err(_)) => Ok(None),
        })?;
        let job = job.filter(|job| has_key(job, self.key));
        Ok(job.map(|job| self.describe(&job)))
    }

    fn explain_absence(&self, name: &JobName) -> String {
        let why = match (name, name.text().trim().parse::<u64>()) {
            (JobName::Field(_), _) => "none has that --id, or it has been forgotten",
            (JobName::Id(_), Ok(_)) => "the id was never given, or has been forgotten",
            (JobName::Id(_), Err(_)) => {
                "a job's id is the number that leaky add printed; for an --id, write --job VALUE"
            }
        };
        match self.key {
            Some(_) => format!("that key has no job {}", name.text()),
            None => format!("the queue has no job {}: {why}", name.text()),
        }
    }

    fn jobs_in(&self, state: JobState) -> Result<Vec<ListedJob>> {
        let stored = self.explained(self.database.jobs_in(state, self.key))?;
        let all = stored
            .iter()
            .chain(&self.cut_off)
            .map(|job| self.describe(job));
        Ok(all.filter(|job| job.life.state == state).collect())
    }

    fn suspects(&self) -> Result<Vec<ListedJob>> {
        let mut stored = self.explained(self.database.suspects())?;
        stored.retain(|job| has_key(job, self.key));
        Ok(stored.iter().map(|job| self.describe(job)).collect())
    }

    fn each(&self, visit: &mut dyn FnMut(ListedJob) -> Result<()>) -> Result<()> {
        (self.database).each_job(self.key, |job| visit(self.describe(&job)))
    }

    /// Earlier workers may have written to the same file, so the mark is moved to its start.
    fn results(&self) -> Result<Vec<ResultsMark>> {
        let mark = self.settings()?.results;
        Ok(Vec::from_iter(
            mark.map(|it| ResultsMark { length: 0, ..it }),
        ))
    }

    fn as_result_owner(&self, job: &ListedJob) -> ResultOwner {
        ResultOwner::QueueId(job.handle)
    }

    fn save(&mut self, job: &ListedJob) -> Result<()> {
        let id = LineNumber(job.handle);
        self.cut_off.retain(|job| job.id != id);
        self.explained(self.database.set_life(id, &job.life, SystemTime::now()))?;
        self.explained(self.database.move_to_back(id))
    }

    fn commit(&mut self) -> Result<()> {
        self.explained(self.database.commit_and_sync())?;
        doorbell::ring(&self.queue);
        self.database.truncate_wal();
        Ok(())
    }
}

impl Queue {
    /// Stores a verb's request for the next worker. If a worker is running, this returns its
    /// process id instead, as that worker has to check and store the request.
    pub fn steer(&self, request: &Request) -> Result<Option<u32>> {
        let database = self.database()?;
        let steered = database.write(Durability::Synced, || {
            let _lock = match self.lock_out_workers() {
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
