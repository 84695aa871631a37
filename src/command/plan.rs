//! What the command line says about running commands, and what follows from it.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Duration;

use regex::bytes::Regex;
use rustix::stdio::{stderr, stdout};
use rustix::termios::{LocalModes, tcgetattr};

use super::child::{Recipient, Route, SpawnConfig};
use crate::field::{Schema, Template};
use crate::journal::batch::Resume;
use crate::journal::policy::RetryPolicy;
use crate::model::caps::Caps;
use crate::os::disk;
use crate::os::stderr::Stderr;

#[derive(Clone)]
pub struct Plan {
    pub template: Template,
    pub schema: Schema,
    pub caps: Caps,
    pub retry: RetryPolicy,
    pub timeout: Option<Duration>,
    /// How long an outage may last before the run gives up. `None` means for ever.
    pub give_up_after: Option<Duration>,
    /// An attempt whose output matches one of these patterns counts as throttled.
    pub throttled_if: Vec<Regex>,
    /// How many jobs in a row may fail before nothing more starts.
    pub halt: Option<u32>,
    /// The capacity of the bucket. Jobs that are backing off count against it too.
    pub capacity: u64,
    /// Whether a full bucket drops lines. If so, commands get the count in `LEAKY_DROPPED`.
    pub drops_lines: bool,
    /// The log, or the file that stands for a queue. Locks and kept output go beside it.
    pub anchor: Option<PathBuf>,
    pub resume: Resume,
    pub recipient: Recipient,
}

impl Plan {
    /// The file that keeps output which could not be written to stdout, for a later run.
    pub(super) fn kept_output(&self) -> Option<PathBuf> {
        disk::beside(self.anchor.as_deref()?, ".output")
    }

    /// Decides which streams leaky has to read. A command inherits the others, which is cheaper.
    pub(super) fn spawn_config(&self, messages: Stderr) -> SpawnConfig {
        let holds_both = self.caps.overall > 1 || self.recipient == Recipient::Results;
        // A failed attempt's stdout is not wanted, and a resumable job's must not be lost.
        let may_retry_or_resume =
            self.retry.retries > 0 || self.resume.is_on() || !self.throttled_if.is_empty();
        // The excerpt that explains a failure comes from curl's stdout, or else from stderr.
        let keeps_reply = self.anchor.is_some() || self.halt.is_some();
        let keeps_body = keeps_reply && self.template.curl.is_some();

        let holds_stdout =
            holds_both || may_retry_or_resume || keeps_body || stops_background_writers(stdout());
        let stderr_route = if holds_both {
            Route::Hold
        } else if may_retry_or_resume || keeps_reply || stops_background_writers(stderr()) {
            Route::Relay
        } else {
            Route::Inherit
        };
        SpawnConfig {
            fallback_folder: self
                .kept_output()
                .map(|kept| disk::folder_of(&kept).to_owned()),
            plan: self.clone(),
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
