//! Tells a later run which commands of a killed run are still at work.
//!
//! Each command inherits a lock on a file of its own, which lasts until the command ends, whatever
//! becomes of leaky. A process id could be reused, and a kill could come before it was recorded.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

use rustix::io::{FdFlags, fcntl_setfd};

use crate::model::job::Job;
use crate::os::disk;
use crate::os::stderr::Stderr;

pub struct Locks {
    folder: PathBuf,
}

impl Locks {
    /// Gives nothing if the folder cannot be made, as beside a log in a read-only folder.
    pub fn open(folder: PathBuf) -> Option<Self> {
        disk::make_private_folder(&folder).ok()?;
        Some(Self { folder })
    }

    /// Clears away the locks of commands that have ended, and returns the others.
    fn still_held(&self) -> Vec<(PathBuf, File)> {
        let mut held = Vec::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let Ok(file) = File::open(entry.path()) else {
                continue;
            };
            if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                held.push((entry.path(), file));
            } else {
                let _ = fs::remove_file(entry.path());
            }
        }
        held
    }

    /// Waits until no command of an earlier run is left.
    pub fn wait_for_orphans(&self, stderr: &Stderr) {
        for (path, file) in self.still_held() {
            let place = path.display();
            stderr.notice(format_args!(
                "waiting for a command of an earlier run, which holds the lock {place}"
            ));
            let _ = file.lock();
        }
    }

    fn path(&self, job: &Job) -> PathBuf {
        self.folder
            .join(format!("line-{}-of-{}", job.line.first, std::process::id()))
    }

    /// Runs `start` while a lock for `job` is open to be inherited.
    pub fn pass_to<C>(&self, job: &Job, start: impl FnOnce() -> io::Result<C>) -> io::Result<C> {
        // A job is not held up for want of a lock, which matters only after a kill.
        let lock = File::create(self.path(job));
        if let Ok(lock) = &lock {
            let _ = lock.try_lock();
            let _ = fcntl_setfd(lock, FdFlags::empty());
        }
        start().inspect_err(|_| self.remove(job))
    }

    pub fn remove(&self, job: &Job) {
        let _ = fs::remove_file(self.path(job));
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        if self.still_held().is_empty() {
            let _ = fs::remove_dir(&self.folder);
        }
    }
}
