//! Adds jobs to a queue.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::counter::Counter;
use super::job_file::JobFile;
use super::place::Place;
use super::settings::Settings;
use super::{ACCEPTED, JobId, Queue, doorbell};
use crate::model::chunk::LineNumber;
use crate::os::{clock, disk};
use crate::pace::{Cost, Ledger, Rules};

/// The proof that a job is on disk.
pub struct Receipt {
    pub id: JobId,
    /// About how long the jobs ahead of it take, if a worker has made its limits known.
    pub wait: Option<Duration>,
}

pub struct Producer {
    queue: Queue,
}

impl Producer {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self {
            queue: Queue::open_or_make(folder)?,
        })
    }

    /// Adds as many of `lines` as there is room for. After an error, none has been added.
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
        accepted.file.sync_data()?;

        let rules = settings
            .limits
            .map(|limits| Rules::default().changed(&limits));
        let ledger = rules.and_then(Result::ok).map(Ledger::new);
        let receipts = ids.zip(lines).zip(ahead..).map(|((id, line), ahead)| {
            let wait = ledger
                .as_ref()
                .map(|ledger| wait_behind(ahead, line, ledger));
            Receipt { id, wait }
        });
        Ok(receipts.collect())
    }

    fn write(&self, paths: &[PathBuf], lines: &[Vec<u8>]) -> Result<()> {
        let folder = Place::Waiting.folder(&self.queue);
        let written = (paths.iter().zip(lines))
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

/// Takes the jobs ahead to be like this one.
fn wait_behind(ahead: u64, line: &[u8], ledger: &Ledger) -> Duration {
    let each = Cost {
        lines: 1,
        bytes: line.len() as u64 + 1,
        points: 0,
    };
    let now = clock::now();
    ledger.forecast_end(each.times(ahead + 1), now).at - now
}
