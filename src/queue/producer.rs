//! Adds jobs to a queue.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};

use super::counter::Counter;
use super::job_file::JobFile;
use super::place::Place;
use super::settings::Settings;
use super::{ACCEPTED, JobId, Queue, doorbell};
use crate::model::chunk::LineNumber;
use crate::os::{clock, disk};
use crate::pace::{Cost, Ledger};

/// The proof that a job is on disk.
pub struct Receipt {
    pub id: JobId,
    /// About how long the jobs ahead of it take, if a worker has made its limits known.
    pub wait: Option<Duration>,
}

/// The jobs with these ids have been added, but the disk has not confirmed it.
#[derive(Debug)]
pub struct Unconfirmed(RangeInclusive<u64>, io::Error);

impl Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self(ids, error) = self;
        write!(
            f,
            "jobs {} to {} were added and may run, but may not outlast a power cut: {error}",
            ids.start(),
            ids.end()
        )
    }
}

impl std::error::Error for Unconfirmed {}

pub struct Producer {
    queue: Queue,
}

impl Producer {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self {
            queue: Queue::open_or_make(folder)?,
        })
    }

    /// Adds as many of `lines` as there is room for. After an error none has been added, unless
    /// it is [`Unconfirmed`].
    pub fn add(&self, lines: &[Vec<u8>]) -> Result<Vec<Receipt>> {
        let settings = Settings::read(&self.queue)?;
        let accepted = Counter::create(&self.queue.file(ACCEPTED))?;
        accepted.file.lock()?;
        let last = accepted.get()?;
        let ahead = last.saturating_sub(self.queue.taken());
        let room = settings.capacity.saturating_sub(ahead);
        let count = room.min(lines.len() as u64);
        if count == 0 {
            return Ok(Vec::new());
        }

        let ids = (last + 1..=last + count).map(LineNumber);
        let path = |id| self.queue.path_of(Place::Waiting, id);
        let paths: Vec<_> = ids.clone().map(path).collect();
        self.write(&paths, lines)?;
        // This is the step that makes the files jobs.
        accepted.set(last + count)?;
        accepted.file.unlock()?;
        doorbell::ring(&self.queue);
        accepted
            .file
            .sync_data()
            .map_err(|error| Unconfirmed(last + 1..=last + count, error))?;

        let ledger = settings.rules().map(Ledger::new);
        let mut receipts = Vec::new();
        for (id, line) in ids.zip(lines) {
            let ahead = ahead + receipts.len() as u64;
            let wait = ledger
                .as_ref()
                .map(|ledger| wait_behind(ahead, line, ledger));
            receipts.push(Receipt { id, wait });
        }
        Ok(receipts)
    }

    /// Puts the files of the jobs on the disk. A failure leaves none of them behind.
    fn write(&self, paths: &[PathBuf], lines: &[Vec<u8>]) -> Result<()> {
        let folder = Place::Waiting.folder(&self.queue);
        let mut files = paths.iter().zip(lines);
        let written = files
            .try_for_each(|(path, line)| JobFile::write(path, line))
            .and_then(|()| disk::sync_many(paths, &folder));
        if written.is_err() {
            for path in paths {
                let _ = fs::remove_file(path);
            }
        }
        written.with_context(|| format!("cannot add to {}", self.queue.folder.display()))
    }
}

/// Estimates the wait behind `ahead` jobs, by taking each of them to be like `line`.
fn wait_behind(ahead: u64, line: &[u8], ledger: &Ledger) -> Duration {
    let each = Cost {
        lines: 1,
        bytes: line.len() as u64 + 1,
        points: 0,
    };
    let now = clock::now();
    ledger.forecast_end(each.times(ahead + 1), now).at - now
}
