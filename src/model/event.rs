//! What happens to lines. This one stream feeds the log, the spill file, progress and the summary.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use signal_hook::low_level::signal_name;

use super::chunk::{Chunk, LineNumber};
use super::job::Job;
use super::jobs::Caps;
use super::loss::LossReason;
use super::retry::Reply;
use crate::pace::{Charge, Cost, Rules};

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// Lines of this size have come from the input, which goes on at this line.
    Read(Cost, LineNumber),
    /// Lines have a place in the bucket, and should each leave after about this long.
    Accepted(&'a Chunk, Duration),
    /// Lines have been written to stdout.
    Released(&'a Chunk),
    /// A job's command is about to start.
    Started(&'a Job),
    Finished(&'a Job, &'a Outcome, Reply),
    /// A job's last attempt has failed. The job is then lost.
    GaveUp(&'a Job, &'a Outcome),
    /// Lines will not be delivered.
    Lost(&'a Chunk, LossReason),
    /// Nothing starts for this long: for the key of this line, or else for any.
    Paused(Duration, PauseCause, Option<&'a Chunk>),
    /// The user has paused the run, or let it go on.
    Held,
    Unheld,
    LimitsChanged(&'a Rules),
    JobsChanged(Caps),
    /// The far side has changed the pace to this many lines a second, or no longer holds it down:
    /// for the key of this line, or else for all.
    Pace(Option<f64>, Option<&'a Chunk>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseCause {
    RetryAfter,
    OtherProcess,
    StateRestored,
}

impl Display for PauseCause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::RetryAfter => "the far side asks",
            Self::OtherProcess => "the far side has asked another process under this --shared name",
            Self::StateRestored => "the store lost its state, which is being put back",
        })
    }
}

pub trait Observer {
    fn emit(&mut self, event: Event);

    /// Hears of lines that are about to be written to stdout. After an error they must not be.
    fn announce(
        &mut self,
        _lines: &mut dyn Iterator<Item = (LineNumber, Charge)>,
    ) -> anyhow::Result<()> {
        Ok(())
    }

    /// Makes sure that the events so far would survive a crash.
    fn sync(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

/// What is keeping the next line from leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bottleneck {
    Limit,
    /// The process that reads stdout, which the manual calls the reader.
    #[serde(rename = "reader")]
    Consumer,
    Jobs,
    Input,
    Store,
    Pause,
}

impl Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Limit => "limit",
            Self::Consumer => "reader",
            Self::Jobs => "jobs",
            Self::Input => "input",
            Self::Store => "store",
            Self::Pause => "pause",
        })
    }
}

/// How one attempt at a command went.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Exited(i32),
    Killed(i32),
    /// The line cannot be passed to the command.
    Unfit(&'static str),
    /// The command could not be started, through no fault of the line.
    NotStarted,
    /// leaky ended the command, because it ran for longer than `--timeout`.
    TimedOut,
    /// leaky ended the command, because it asked for input on the terminal.
    Prompted,
    /// The command's output could be neither passed on nor kept, for this reason.
    OutputLost(String),
}

impl Outcome {
    pub const SUCCESS: Self = Self::Exited(0);

    /// The status as a shell would show it, if the command got as far as having one.
    pub fn status(&self) -> Option<i32> {
        match self {
            Self::Exited(code) => Some(*code),
            Self::Killed(signal) => Some(128 + signal),
            Self::Unfit(_) => Some(126),
            Self::NotStarted => None,
            Self::TimedOut => Some(124),
            Self::Prompted => Some(128 + libc::SIGKILL),
            Self::OutputLost(_) => Some(1),
        }
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "command failed with status {code}"),
            Self::Killed(signal) => {
                write!(
                    f,
                    "command died of {}",
                    signal_name(*signal).unwrap_or("a signal")
                )
            }
            Self::Prompted => f.write_str("a command cannot prompt on the terminal"),
            Self::OutputLost(why) => write!(f, "its output could not be kept: {why}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Unfit(why) => f.write_str(why),
            Self::NotStarted => f.write_str("command could not be started"),
        }
    }
}
