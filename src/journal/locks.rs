//! Tells which commands of a killed run are still at work.
//!
//! Each command inherits a lock on a file of its own, which lasts until the command ends, whatever
//! becomes of leaky. Some programs, such as ssh, close what they inherit, so the file also names
//! the command's process as soon as that is known.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::model::chunk::LineNumber;
use crate::os::process::{self, GRACE_PERIOD};
use crate::os::stderr::Stderr;
use crate::os::{clock, disk};
use crate::pace::Time;

/// How often to check whether an orphan has ended.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

fn folder_beside(anchor: &Path) -> Option<PathBuf> {
    disk::beside(anchor, ".running")
}

/// The locks of a run's own commands.
pub struct Locks {
    folder: PathBuf,
}

impl Locks {
    /// Gives nothing if the folder cannot be made, as beside a log in a read-only folder.
    pub fn open(anchor: &Path) -> Option<Self> {
        let folder = folder_beside(anchor)?;
        disk::make_private_folder(&folder).ok()?;
        Some(Self { folder })
    }

    fn path(&self, line: LineNumber) -> PathBuf {
        let name = format!("line-{line}-of-{}", std::process::id());
        self.folder.join(name)
    }

    /// Runs `start` while a lock for the job at `line` is open to be inherited.
    pub fn pass_to<C>(
        &self,
        line: LineNumber,
        start: impl FnOnce() -> io::Result<C>,
        pid_of: impl FnOnce(&C) -> Pid,
    ) -> io::Result<C> {
        // A job is not held up for want of a lock, which matters only after a kill.
        let Ok(mut lock) = File::create(self.path(line)) else {
            return start();
        };
        let _ = lock.try_lock();
        let _ = fcntl_setfd(&lock, FdFlags::empty());
        let child = start().inspect_err(|_| self.remove(line))?;
        let pid = pid_of(&child);
        let start_time = process::start_time(pid).unwrap_or_default();
        let _ = lock.write_all(format!("{} {start_time}", pid.as_raw_nonzero()).as_bytes());
        Ok(child)
    }

    pub fn remove(&self, line: LineNumber) {
        let _ = fs::remove_file(self.path(line));
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        for lock in Orphan::all_in(&self.folder) {
            if !lock.is_alive() {
                let _ = fs::remove_file(lock.path);
            }
        }
        let _ = fs::remove_dir(&self.folder);
    }
}

/// A command that an earlier run has left behind.
pub struct Orphan {
    path: PathBuf,
    /// The line or the id that its job had in that run.
    pub line: LineNumber,
    /// Its process id and its start time, which tells it from a later process with the same id.
    process: Option<(Pid, u64)>,
    started: Time,
    kill_at: Time,
}

impl Orphan {
    /// Finds the commands that still run. `anchor` is a batch's log, or a queue's worker file.
    pub fn find(anchor: &Path) -> Vec<Self> {
        let folder = folder_beside(anchor);
        let mut found = folder.map_or(Vec::new(), |folder| Self::all_in(&folder));
        found.retain(Self::is_alive);
        found
    }

    fn all_in(folder: &Path) -> Vec<Self> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::at(entry.path())).collect()
    }

    fn at(path: PathBuf) -> Option<Self> {
        let line = path.file_name()?.to_str()?.split('-').nth(1)?;
        let contents = fs::read_to_string(&path).ok()?;
        let process = contents.split_once(' ').and_then(|(pid, start_time)| {
            let pid = pid.parse().ok().filter(|&pid| pid > 1)?;
            Some((Pid::from_raw(pid)?, start_time.parse().ok()?))
        });
        Some(Self {
            line: LineNumber(line.parse().ok()?),
            process,
            started: clock::at(path.metadata().ok()?.modified().ok()?),
            kill_at: Time::NEVER,
            path,
        })
    }

    fn holds_lock(&self) -> bool {
        let is_held = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        File::open(&self.path).is_ok_and(is_held)
    }

    fn has_process(&self) -> bool {
        let is_same_process = |(pid, start_time)| process::start_time(pid) == Some(start_time);
        self.process.is_some_and(is_same_process)
    }

    fn is_alive(&self) -> bool {
        self.holds_lock() || self.has_process()
    }

    /// Whether it has ended. Once it has run for longer than `timeout`, this ends it as its own
    /// run would have.
    pub fn has_ended(&mut self, timeout: Option<Duration>) -> bool {
        let now = clock::now();
        if !self.is_alive() {
            return true;
        }
        if now >= self.kill_at {
            self.signal(Signal::KILL);
            return true;
        }
        let is_overdue = timeout.is_some_and(|timeout| now >= self.started + timeout);
        if is_overdue && self.kill_at == Time::NEVER {
            self.signal(Signal::TERM);
            self.kill_at = now + GRACE_PERIOD;
        }
        false
    }

    fn signal(&self, signal: Signal) {
        let Some((pid, _)) = self.process else { return };
        // The id must not have gone to another process. Only Linux tells when one started.
        let is_ours = match process::start_time(pid) {
            Some(_) => self.has_process() && (cfg!(target_os = "linux") || self.holds_lock()),
            None => self.holds_lock(),
        };
        if is_ours {
            let _ = kill_process_group(pid, signal);
        }
    }
}

/// Waits until no command of an earlier run is left.
pub fn wait_for_orphans(anchor: &Path, timeout: Option<Duration>, stderr: &Stderr) {
    for mut orphan in Orphan::find(anchor) {
        let path = orphan.path.display();
        stderr.notice(format_args!(
            "waiting for a command of an earlier run, which holds the lock {path}"
        ));
        while !orphan.has_ended(timeout) {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
