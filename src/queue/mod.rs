//! A queue on disk: producers add jobs at any time, and one worker dispatches them.
//!
//! Each job is a file named by its id. Its state is the folder that it is in, and changes by a
//! rename, as in a maildir. SQLite would do too, but it would double the time that leaky takes to
//! build, and add to the binary that every plain pipe starts. With files, a damaged job also harms
//! no other.
//!
//! ```text
//! add ──> waiting ──> running ──> ok/HOUR, failed, unknown
//!                      │  ^
//!                      v  │
//!                    retrying
//! ```
//!
//! Ids follow one another without gaps. Producers count the jobs that were `accepted`, and the
//! worker counts those `taken` out of `waiting`. The difference is how full the queue is, so
//! neither side lists a folder or waits for the other's lock.

mod census;
mod counter;
mod doorbell;
mod feed;
mod job_file;
mod place;
mod producer;
mod recorder;
mod settings;
mod tidy;
mod worker;

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::geteuid;

pub use census::{Census, JobStatus};
pub use feed::{Entry, Feed};
pub use producer::{Producer, Receipt, Unconfirmed};
pub use recorder::Recorder;
pub use worker::Service;

use self::counter::Counter;
use self::place::Place;
use crate::os::disk;

/// A job's id is the number of its line, in an input that never ends.
pub type JobId = crate::model::chunk::LineNumber;

const FORMAT_VERSION: u32 = 1;

const VERSION: &str = "version";
const ACCEPTED: &str = "accepted";
const TAKEN: &str = "taken";
const WORKER: &str = "worker";

#[derive(Clone)]
pub struct Queue {
    folder: PathBuf,
}

impl Queue {
    /// Opens a queue that exists, and changes nothing.
    pub fn open(folder: &Path) -> Result<Self> {
        let queue = Self {
            folder: folder.into(),
        };
        let name = folder.display();
        let version = match fs::read_to_string(queue.file(VERSION)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("there is no queue in {name}")
            }
            version => version.with_context(|| format!("cannot read the queue {name}"))?,
        };
        match version.trim().parse::<u32>() {
            Ok(FORMAT_VERSION) => Ok(queue),
            Ok(version) if version > FORMAT_VERSION => {
                bail!("the queue {name} has format version {version}, and needs a newer leaky")
            }
            _ => bail!("{name} is not a queue, or its version file is damaged"),
        }
    }

    /// Opens a queue in order to change it, and makes it if there is none.
    fn open_or_make(folder: &Path) -> Result<Self> {
        let queue = Self {
            folder: folder.into(),
        };
        let context = || format!("cannot use {} as a queue", folder.display());
        disk::make_private_folder(folder).with_context(context)?;
        let metadata = folder.metadata().with_context(context)?;
        ensure!(
            metadata.uid() == geteuid().as_raw(),
            "{}: it belongs to another user",
            context()
        );
        if !queue.file(VERSION).exists() {
            queue.make().with_context(context)?;
        }
        // Nothing more is changed unless the version is one that this leaky knows.
        Self::open(folder)?;
        if metadata.mode() & 0o077 != 0 {
            fs::set_permissions(folder, Permissions::from_mode(0o700)).with_context(context)?;
        }
        // A copy of a queue may lack the folders that were empty.
        for place in place::FOLDERS {
            disk::make_private_folder(&queue.file(place)).with_context(context)?;
        }
        Ok(queue)
    }

    /// Several processes may do this at once. The version is written last, and marks it as done.
    fn make(&self) -> Result<()> {
        let is_foreign = |name: &str| {
            ![ACCEPTED, "lost+found"].contains(&name) && !name.starts_with(disk::UNFINISHED)
        };
        let mut entries = fs::read_dir(&self.folder)?.flatten();
        let has_other_files = entries.any(|entry| is_foreign(&entry.file_name().to_string_lossy()));
        ensure!(
            !has_other_files || self.file(VERSION).exists(),
            "it holds other files; give the queue a folder of its own"
        );
        let accepted = Counter::create(&self.file(ACCEPTED))?;
        accepted.file.lock()?;
        if !self.file(VERSION).exists() {
            accepted.set(0)?;
            accepted.file.sync_data()?;
            disk::replace(&self.file(VERSION), |file| {
                writeln!(file, "{FORMAT_VERSION}")
            })?;
            disk::sync_folder_of(&self.folder)?;
        }
        Ok(())
    }

    /// The file that a worker's command locks and kept output are named after.
    pub fn anchor(folder: &Path) -> PathBuf {
        folder.join(WORKER)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn path_of(&self, place: Place, id: JobId) -> PathBuf {
        place.folder(self).join(id.to_string())
    }

    /// How many jobs have ever been added, which is also the highest id.
    fn accepted(&self) -> Result<u64> {
        Counter::open(&self.file(ACCEPTED))?.get()
    }

    /// The worker counts again when it starts, so a lost count only makes the queue seem fuller.
    fn taken(&self) -> u64 {
        let taken = Counter::open(&self.file(TAKEN)).and_then(|counter| counter.get());
        taken.unwrap_or(0)
    }

    /// How many jobs have yet to start for the first time.
    fn fresh(&self) -> Result<u64> {
        let taken = self.taken();
        Ok(self.accepted()?.saturating_sub(taken))
    }
}
