//! Takes a queue over from its last worker, however that one ended.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use tempfile::TempDir;

use super::database::{Database, StoredJob};
use super::doorbell::Doorbell;
use super::feed::WorkerState;
use super::key_windows::KeyWindows;
use super::labels::{LabelFields, LabelFinder};
use super::recorder::FeedLink;
use super::settings::{QueueCapacity, Settings};
use super::{Feed, Queue, Recorder, WORKER};
use crate::journal::Durability;
use crate::journal::life::JobState;
use crate::journal::locks::Orphan;
use crate::journal::policy::RetryPolicy;
use crate::journal::recovery;
use crate::model::framing::Framing;
use crate::os::clock;
use crate::pace::{Ledger, Rules};
use crate::records::results::{self, ResultsMark};

/// How long the lock is waited for. A verb holds it for a moment, and so does a command that a
/// killed worker was just starting.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// Old jobs are first forgotten this long after the start, so that the first job does not wait.
const PRUNE_AFTER: Duration = Duration::from_secs(1);

/// What the command line says about serving a queue.
pub struct WorkerConfig {
    pub folder: PathBuf,
    /// Without one, the queue keeps the capacity that it has.
    pub capacity: Option<QueueCapacity>,
    pub retry: RetryPolicy,
    pub timeout: Option<Duration>,
    pub framing: Framing,
    pub key_capacity: Option<u64>,
    pub fields: LabelFields,
}

/// A worker that has opened its queue, and has not changed it yet.
pub struct Worker {
    config: WorkerConfig,
    queue: Queue,
    database: Database,
    /// The lock that keeps other workers out. A dry run takes none.
    lock: Option<File>,
    /// The copy that a dry run has made of an older queue.
    _copy: Option<TempDir>,
    pub settings: Settings,
}

impl WorkerConfig {
    /// Becomes the queue's worker.
    pub fn take_over(self) -> Result<Worker> {
        let queue = Queue::open_or_make(&self.folder)?;
        let lock = queue.lock()?;
        self.open(queue, Some(lock), None)
    }

    /// Opens the queue for a dry run, which changes no job.
    pub fn preview(self) -> Result<Worker> {
        let (queue, copy) = Queue::open_unchanged(&self.folder)?;
        self.open(queue, None, copy)
    }

    fn open(self, queue: Queue, lock: Option<File>, copy: Option<TempDir>) -> Result<Worker> {
        let database = queue.database()?;
        // A verb that found no worker may still be writing, and a transaction waits for it.
        let settings = database.write(Durability::Written, || database.settings());
        Ok(Worker {
            settings: settings.map_err(|error| queue.explain(error))?,
            config: self,
            queue,
            database,
            lock,
            _copy: copy,
        })
    }
}

impl Worker {
    /// Enters what earlier workers have spent in `ledger`.
    pub fn restore_spending(&self, ledger: &mut Ledger) -> Result<()> {
        let since = SystemTime::now() - ledger.rules.memory();
        let restored = self.database.restore_spending(since, ledger);
        restored.map_err(|error| self.queue.explain(error))
    }

    /// Recovers the jobs that the last worker left running, and begins to serve. It `keeps_order`
    /// if each key has one job slot.
    pub fn begin(
        mut self,
        own_limits: Rules,
        results: Option<ResultsMark>,
        keeps_order: bool,
    ) -> Result<(Feed, Option<Recorder>)> {
        let Some(lock) = self.lock.take() else {
            return Ok((Feed::new(self.queue, self.config.framing, None)?, None));
        };
        let Self {
            config,
            queue,
            mut database,
            ..
        } = self;
        let mut orphans = Orphan::find(&queue.file(WORKER));
        let unknown = database.write(Durability::Written, || {
            database.prepare_for_worker()?;
            let unknown = recover(&queue, &database, &config.retry, keeps_order, &mut orphans)?;
            let mut settings = database.settings()?;
            settings.capacity = config.capacity.or(settings.capacity);
            settings.limits = own_limits;
            settings.results = results;
            settings.key_capacity = config.key_capacity;
            if settings.fields != config.fields {
                database.relabel(&mut LabelFinder::new(&config.fields)?)?;
                settings.fields = config.fields.clone();
            }
            database.set_settings(&settings)?;
            database.clamp_times(SystemTime::now())?;
            Ok(unknown)
        });
        let unknown = unknown.map_err(|error| queue.explain(error))?;
        database.truncate_wal();

        let doorbell = Doorbell::install(&queue).map_err(|error| queue.explain(error.into()))?;
        let mut link = FeedLink {
            departures: None,
            is_recovered: Arc::default(),
        };
        let mut windows = None;
        if config.fields.key.is_some() {
            let (sender, receiver) = crossbeam_channel::unbounded();
            link.departures = Some((sender, doorbell.fifo.try_clone()?));
            windows = Some(KeyWindows::new(receiver));
        }
        let worker = WorkerState {
            doorbell,
            windows,
            unknown,
            orphans,
            keeps_order,
            policy: config.retry,
            timeout: config.timeout,
            is_recovered: Arc::clone(&link.is_recovered),
            prune_at: clock::now() + PRUNE_AFTER,
        };
        let feed = Feed::new(queue.clone(), config.framing, Some(worker))?;
        Ok((feed, Some(Recorder::new(queue, database, lock, link))))
    }
}

/// Ends the jobs that were left running, and repeats the unknown ones if the policy allows that.
/// Of the `orphans`, only those that a job has to wait for are kept. Returns the jobs that are to
/// be reported as unknown. They stay stored as running until then, so a kill cannot lose the
/// report.
fn recover(
    queue: &Queue,
    database: &Database,
    policy: &RetryPolicy,
    keeps_order: bool,
    orphans: &mut Vec<Orphan>,
) -> Result<Vec<StoredJob>> {
    let cut_off = queue.cut_off_jobs(database)?;
    let unknown = database.jobs_in(JobState::Unknown, None)?;
    let cut_off_count = cut_off.len();
    let (mut to_report, mut awaited) = (Vec::new(), Vec::new());
    for (index, job) in cut_off.into_iter().chain(unknown).enumerate() {
        let is_new = index < cut_off_count;
        let mut repeated = job.life.clone();
        let life = if !recovery::repeat_unknown(&mut repeated, policy) {
            if job.life.state == JobState::Unknown {
                to_report.extend(is_new.then_some(job));
                continue;
            }
            job.life
        } else if orphans.iter().any(|orphan| orphan.line == job.id) {
            awaited.push(job.id);
            job.life
        } else {
            repeated
        };
        database.set_life(job.id, &life, SystemTime::now())?;
    }
    orphans.retain(|orphan| keeps_order || awaited.contains(&orphan.line));
    Ok(to_report)
}

impl Queue {
    /// Returns the jobs that are stored as running, in the states that they end in if their worker
    /// has gone. This does not store those states.
    pub(super) fn cut_off_jobs(&self, database: &Database) -> Result<Vec<StoredJob>> {
        let mut jobs = database.jobs_in(JobState::Running, None)?;
        if jobs.is_empty() {
            return Ok(jobs);
        }
        let mark = database.settings()?.results;
        let ids: Vec<_> = jobs.iter().map(|job| Some(job.id.0)).collect();
        let written = results::written_since(mark.as_ref(), |it| ids.contains(&it.queue_id));
        for job in &mut jobs {
            let own = written.iter().filter(|it| it.queue_id == Some(job.id.0));
            recovery::end_cut_off(&mut job.life, own);
        }
        Ok(jobs)
    }

    /// Takes the lock that only one worker can hold, or gives the process id of the one that does.
    pub(super) fn try_lock(&self) -> Result<Result<File, u32>> {
        let mut options = File::options();
        options.write(true).create(true).mode(0o600);
        let lock = options.open(self.file(WORKER))?;
        let give_up_at = clock::now() + LOCK_TIMEOUT;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Ok(lock)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) if clock::now() < give_up_at => {
                    std::thread::sleep(Duration::from_millis(2));
                }
                Err(TryLockError::WouldBlock) => return Ok(Err(self.worker_pid())),
            }
        }
    }

    fn lock(&self) -> Result<File> {
        let lock = match self.try_lock().map_err(|error| self.explain(error))? {
            Ok(lock) => lock,
            Err(pid) => {
                let name = self.folder.display();
                bail!("the queue {name} already has a worker, with the process id {pid}");
            }
        };
        // A number of fixed width is replaced in one step.
        let pid = format!("{:020}\n", std::process::id());
        lock.write_all_at(pid.as_bytes(), 0)
            .map_err(|error| self.explain(error.into()))?;
        Ok(lock)
    }

    fn worker_pid(&self) -> u32 {
        let text = fs::read_to_string(self.file(WORKER)).unwrap_or_default();
        text.trim().parse().unwrap_or(0)
    }

    /// Keeps a worker from starting until the returned file is closed, or gives the process id of
    /// the one that is running.
    pub(super) fn lock_out_workers(&self) -> Result<Option<File>, u32> {
        let Ok(lock) = File::open(self.file(WORKER)) else {
            return Ok(None);
        };
        match lock.try_lock_shared() {
            Ok(()) => Ok(Some(lock)),
            Err(_) => Err(self.worker_pid()),
        }
    }
}
