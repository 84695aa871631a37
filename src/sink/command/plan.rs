//! What the command line says about running commands, and what follows from it.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use rustix::stdio::{stderr, stdout};
use rustix::termios::{LocalModes, tcgetattr};

use super::child::{Route, Setup};
use super::locks::Locks;
use crate::field::Template;
use crate::model::history::Resume;
use crate::os::disk;
use crate::os::stderr::Stderr;

pub struct Plan {
    pub template: Template,
    pub jobs: usize,
    pub retries: u16,
    /// The capacity of the bucket, which also covers the jobs that back off.
    pub capacity: u64,
    pub log: Option<PathBuf>,
    pub resume: Resume,
}

impl Plan {
    /// The log, if it is a file that others can be put beside.
    fn log_file(&self) -> Option<&Path> {
        let log = self.log.as_deref()?;
        (log.is_file() && !log.starts_with("/dev/fd") && !log.starts_with("/proc")).then_some(log)
    }

    pub(super) fn locks(&self) -> Option<Locks> {
        Locks::open(disk::with_suffix(self.log_file()?, ".running"))
    }

    pub(super) fn kept_output(&self) -> Option<PathBuf> {
        Some(disk::with_suffix(self.log_file()?, ".output"))
    }

    pub(super) fn setup(self, messages: Stderr) -> Setup {
        let would_mix = self.jobs > 1;
        // A failed attempt's stdout is not wanted, and a resumable job's must not be lost.
        let is_looked_after = self.retries > 0 || self.resume == Resume::Yes;

        let holds_stdout = would_mix || is_looked_after || stops_background_writers(stdout());
        let stderr_route = if would_mix {
            Route::Hold
        } else if is_looked_after || stops_background_writers(stderr()) {
            Route::Relay
        } else {
            Route::Inherit
        };
        Setup {
            spare_folder: self.log_file().map(|log| disk::folder_of(log).to_owned()),
            template: self.template,
            stdout: if holds_stdout {
                Route::Hold
            } else {
                Route::Inherit
            },
            stderr: stderr_route,
            messages,
        }
    }
}

/// Under `stty tostop`, a terminal stops a command that writes to it from a group of its own.
fn stops_background_writers(stream: BorrowedFd) -> bool {
    tcgetattr(stream).is_ok_and(|settings| settings.local_modes.contains(LocalModes::TOSTOP))
}
