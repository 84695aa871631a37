//! Adds jobs to a queue.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::database::Database;
use super::labels::LabelFinder;
use super::{JobId, Queue, Settings, doorbell};
use crate::journal::Durability;
use crate::journal::life::JobState;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::digest::{Digest, DigestMap};
use crate::os::clock;
use crate::pace::{Cost, Ledger};

pub struct NewJob<'a> {
    pub line: &'a Chunk,
    /// The digest of its `--id`.
    pub name: Option<Digest>,
}

/// The proof that a job is on disk.
pub struct Receipt {
    pub id: JobId,
    pub state: JobState,
    /// How many jobs wait before it, at most.
    ahead: u64,
}

pub enum Added {
    /// The line is a job now, or was one already.
    Job(Receipt),
    /// This job has the same `--id` and another line.
    Differs(JobId),
    KeyIsFull,
}

/// The error for jobs that were written, but that the disk has not confirmed.
#[derive(Debug)]
pub struct Unconfirmed;

impl Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(
            "the disk has not confirmed the last lines, which may have been added and may run",
        )
    }
}

pub struct Producer {
    queue: Queue,
    database: Database,
    /// The limits in force at the last addition, with nothing spent.
    ledger: Ledger,
    /// The keys that have been found full. They stay so, as a later line must not overtake one that
    /// was refused.
    full_keys: HashSet<Digest>,
}

impl Producer {
    pub fn open(folder: &Path) -> Result<Self> {
        let queue = Queue::open_or_make(folder)?;
        Ok(Self {
            database: queue.database()?,
            queue,
            ledger: Ledger::default(),
            full_keys: HashSet::new(),
        })
    }

    /// Adds `jobs` up to the first that the whole queue has no room for. After an error none has
    /// been added, unless the error is [`Unconfirmed`].
    pub fn add(&mut self, jobs: &[NewJob]) -> Result<Vec<Added>> {
        let written = self.database.write(Durability::Written, || {
            let settings = self.database.settings()?;
            self.ledger = Ledger::new(settings.rules());
            let added = insert(&self.database, jobs, &settings, &mut self.full_keys)?;
            Ok((added, self.database.prepare_sync()?))
        });
        let (added, sync) = written.map_err(|error| self.queue.explain(error))?;
        let synced = sync();
        doorbell::ring(&self.queue);
        synced.map_err(|error| self.queue.explain(error).context(Unconfirmed))?;
        Ok(added)
    }

    /// About how long a job waits, if limits are known. The jobs ahead are taken to be like `line`.
    pub fn estimated_wait(&self, receipt: &Receipt, line: &[u8]) -> Option<Duration> {
        let each = Cost {
            lines: 1,
            bytes: line.len() as u64 + 1,
            points: 0,
        };
        let now = clock::now();
        let forecast = self.ledger.forecast_end(each.times(receipt.ahead + 1), now);
        (!self.ledger.rules.is_empty()).then_some(forecast.at - now)
    }
}

/// The room that each key has for waiting jobs, within one transaction.
struct KeyRoom<'a> {
    database: &'a Database,
    capacity: Option<u64>,
    waiting: DigestMap<u64>,
    full: &'a mut HashSet<Digest>,
}

impl KeyRoom<'_> {
    /// Counts one more job of a key, unless that is full.
    fn take_place(&mut self, key: Option<Digest>) -> Result<bool> {
        let (Some(key), Some(capacity)) = (key, self.capacity) else {
            return Ok(true);
        };
        if self.full.contains(&key) {
            return Ok(false);
        }
        let waiting = match self.waiting.get(&key) {
            Some(&waiting) => waiting,
            None => self.database.count_of_key(key, JobState::Waiting)?,
        };
        if waiting >= capacity {
            self.full.insert(key);
            return Ok(false);
        }
        self.waiting.insert(key, waiting + 1);
        Ok(true)
    }
}

fn insert(
    database: &Database,
    jobs: &[NewJob],
    settings: &Settings,
    full_keys: &mut HashSet<Digest>,
) -> Result<Vec<Added>> {
    let capacity = settings.capacity();
    let mut finder = LabelFinder::new(&settings.fields)?;
    let mut key_room = KeyRoom {
        database,
        capacity: settings.key_capacity,
        waiting: DigestMap::default(),
        full: full_keys,
    };
    let mut waiting = database.count(JobState::Waiting)?;
    let mut last = database.last_assigned()?;
    let mut added = Vec::with_capacity(jobs.len());
    for job in jobs {
        let (line, labels) = (job.line.text(), finder.labels_of(job.line));
        let first = job.name.map(|name| database.job_added_as(name));
        added.push(match first.transpose()?.flatten() {
            Some(first) if first.line.as_deref() != Some(line) => Added::Differs(first.id),
            Some(first) => {
                let state = first.life.state;
                let behind = last.place.saturating_sub(first.place) + 1;
                let is_waiting = state == JobState::Waiting;
                Added::Job(Receipt {
                    id: first.id,
                    state,
                    ahead: waiting.saturating_sub(behind) * u64::from(is_waiting),
                })
            }
            None if waiting >= capacity => break,
            None if !key_room.take_place(labels.key)? => Added::KeyIsFull,
            None => {
                last.id += 1;
                last.place += 1;
                let id = LineNumber(last.id);
                database.insert(id, last.place, Some(line), job.name, labels)?;
                waiting += 1;
                Added::Job(Receipt {
                    id,
                    state: JobState::Waiting,
                    ahead: waiting - 1,
                })
            }
        });
    }
    database.set_last_assigned(last)?;
    Ok(added)
}
