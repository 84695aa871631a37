//! A queue's store: a folder with a SQLite database. Producers add jobs at any time, and one worker
//! dispatches them.

mod database;
mod doorbell;
mod feed;
mod format_1;
mod key_windows;
mod labels;
mod migration;
mod producer;
mod queue_store;
mod recorder;
mod settings;
mod worker;

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::geteuid;
use tempfile::TempDir;

pub use feed::Feed;
pub use labels::LabelFields;
pub use producer::{Added, NewJob, Producer, Receipt, Unconfirmed};
pub use queue_store::QueueStore;
pub use recorder::Recorder;
pub use settings::{QueueCapacity, Settings};
pub use worker::{Worker, WorkerConfig};

use self::database::Database;
use crate::os::disk;

/// A job's id is the number of its line, in an input that never ends.
pub type JobId = crate::model::chunk::LineNumber;

const FORMAT_VERSION: u32 = 3;

const VERSION: &str = "version";
const DATABASE: &str = "jobs.db";
const WORKER: &str = "worker";

#[derive(Clone)]
pub struct Queue {
    folder: PathBuf,
}

impl Queue {
    /// Opens a queue that exists, and migrates it if it has an older format.
    pub fn open(folder: &Path) -> Result<Self> {
        let queue = Self {
            folder: folder.into(),
        };
        if migration::is_needed(&queue)? {
            let context = || format!("cannot migrate the queue {}", folder.display());
            let migrated = migration::migrate(&queue).map_err(database::reword);
            migrated.with_context(context)?;
        }
        Ok(queue)
    }

    /// Opens a queue without changing it. One of an older format is copied, and the copy lasts as
    /// long as the folder that is returned.
    fn open_unchanged(folder: &Path) -> Result<(Self, Option<TempDir>)> {
        let queue = Self {
            folder: folder.into(),
        };
        if !migration::is_needed(&queue)? {
            return Ok((queue, None));
        }
        let copy = migration::scratch_copy(folder);
        let copy = copy.with_context(|| format!("cannot copy the queue {}", folder.display()))?;
        Ok((Self::open(copy.path())?, Some(copy)))
    }

    fn version(&self) -> Result<u32> {
        let name = self.folder.display();
        let version = match fs::read_to_string(self.file(VERSION)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("there is no queue in {name}")
            }
            version => version.with_context(|| format!("cannot read the queue {name}"))?,
        };
        match version.trim().parse() {
            Ok(version @ 1..=FORMAT_VERSION) => Ok(version),
            Ok(version @ 1..) => {
                bail!("the queue {name} has format version {version}, and needs a newer leaky")
            }
            _ => bail!("{name} is not a queue, or its version file is damaged"),
        }
    }

    /// Opens a queue, and makes it if there is none.
    fn open_or_make(folder: &Path) -> Result<Self> {
        let queue = Self {
            folder: folder.into(),
        };
        let context = || format!("cannot use {} as a queue", folder.display());
        disk::make_private_folder(folder).with_context(context)?;
        queue.check_owner().with_context(context)?;
        if !queue.file(VERSION).exists() {
            queue.make().with_context(context)?;
        }

        // Nothing more is changed unless the version is one that this leaky knows.
        Self::open(folder)?;
        if folder.metadata()?.mode() & 0o077 != 0 {
            fs::set_permissions(folder, Permissions::from_mode(0o700)).with_context(context)?;
        }
        Ok(queue)
    }

    fn check_owner(&self) -> Result<()> {
        let is_own = self.folder.metadata()?.uid() == geteuid().as_raw();
        ensure!(is_own, "it belongs to another user");
        Ok(())
    }

    /// Keeps other processes from making or migrating the queue, until the returned file is closed.
    fn lock_folder(&self) -> Result<File> {
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        Ok(folder)
    }

    /// Makes the queue's files. Several processes may try at once, so the version file is written
    /// last, and shows that the queue is complete.
    fn make(&self) -> Result<()> {
        let _lock = self.lock_folder()?;
        if self.file(VERSION).exists() {
            return Ok(());
        }
        let is_foreign = |name: &str| {
            name != "lost+found"
                && !name.starts_with(DATABASE)
                && !name.starts_with(disk::TEMP_PREFIX)
        };
        let mut entries = fs::read_dir(&self.folder)?.flatten();
        ensure!(
            !entries.any(|entry| is_foreign(&entry.file_name().to_string_lossy())),
            "it holds other files; give the queue a folder of its own"
        );
        Database::create(&self.file(DATABASE))?;
        self.write_version()?;
        Ok(disk::sync_folder_of(&self.folder)?)
    }

    fn write_version(&self) -> Result<()> {
        let write = |file: &mut File| writeln!(file, "{FORMAT_VERSION}");
        Ok(disk::replace(&self.file(VERSION), write)?)
    }

    fn database(&self) -> Result<Database> {
        Database::open(&self.file(DATABASE)).map_err(|error| self.explain(error))
    }

    /// Names the queue in an error of its database.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let name = self.folder.display();
        if database::is_damage(&error) {
            return anyhow::anyhow!("the queue {name} is damaged: {error}");
        }
        anyhow::anyhow!("cannot use the queue {name}: {}", database::reword(error))
    }

    /// The file that a worker's command locks and kept output are named after.
    pub fn anchor(folder: &Path) -> PathBuf {
        folder.join(WORKER)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}
