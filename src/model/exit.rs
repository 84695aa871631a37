//! Why a run stops early, and how the process ends.

use std::ffi::c_int;
use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::time::Duration;

use signal_hook::low_level::signal_name;

use crate::pace::Time;

/// How the input ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputEnd {
    Complete,
    /// A pipe ended at this time. That is the end of the input, unless a signal that stops the run
    /// has ended the producer too.
    PipeClosed(Time),
    /// The engine closed the bucket before the input ended.
    Cut,
    Failed,
    /// The input does not go with the options.
    Refused,
}

/// A reason to stop before every line is dealt with.
#[derive(Debug)]
pub enum Stop {
    Signal(c_int),
    ConsumerGone,
    /// This many jobs in a row have failed, under `--halt`, the last for this reason.
    Halted(u32, String),
    /// The far side has been down for as long as `--give-up-after` allows, last for this reason.
    GaveUp(Duration, String),
    Error(anyhow::Error),
}

/// An error in what was asked for, rather than in doing it.
#[derive(Debug)]
pub struct UsageError(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success,
    Error,
    Usage,
    /// Overflow under `fail`, or a refused line.
    Rejected,
    CommandFailed,
    Signal(c_int),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}

impl Stop {
    /// What a failed write to stdout means for the run.
    pub fn of_stdout(error: io::Error) -> Self {
        Self::of_write(error, "cannot write to standard output")
    }

    /// What a failed write means for the run. The `message` is for any cause but a consumer that
    /// has gone.
    pub fn of_write(error: io::Error, message: &'static str) -> Self {
        match error.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Self::ConsumerGone,
            _ => anyhow::Error::from(error).context(message).into(),
        }
    }

    /// Returns an error, for the caller to report, or the exit status of any other stop.
    pub fn into_result(self) -> anyhow::Result<Status> {
        match self {
            Self::Error(error) => Err(error),
            stop => Ok(Status::of(&stop)),
        }
    }
}

impl Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Signal(signal) => {
                write!(
                    f,
                    "stopped by {}",
                    signal_name(*signal).unwrap_or("a signal")
                )
            }
            Self::ConsumerGone => f.write_str("the reader has gone"),
            Self::Halted(failures, last) => write!(
                f,
                "halted: {failures} jobs in a row have failed; last failure: {last}"
            ),
            Self::GaveUp(after, last) => write!(
                f,
                "gave up: the far side has been down for {}; --give-up-after sets how long to wait; \
                 last failure: {last}",
                humantime::format_duration(*after)
            ),
            Self::Error(error) => write!(f, "{error:#}"),
        }
    }
}

impl Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

impl Status {
    pub fn of(stop: &Stop) -> Self {
        match stop {
            Stop::Signal(signal) => Self::Signal(*signal),
            Stop::ConsumerGone => Self::Signal(libc::SIGPIPE),
            Stop::Halted(..) | Stop::GaveUp(..) => Self::CommandFailed,
            Stop::Error(error) if error.is::<UsageError>() => Self::Usage,
            Stop::Error(_) => Self::Error,
        }
    }

    /// The status as a shell shows it.
    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Error => 1,
            Self::Usage => 2,
            Self::Rejected => 3,
            Self::CommandFailed => 4,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}
