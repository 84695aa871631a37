//! What happens to lines. This one stream feeds the log, the spill file, progress and the summary.

use std::fmt::{self, Display};
use std::time::Duration;

use signal_hook::low_level::signal_name;

use crate::model::chunk::Run;
use crate::model::loss::LossReason;
use crate::pace::Cost;

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Read(Cost),
    /// It has a place, and should leave after about this long.
    Accepted(&'a Run, Duration),
    /// It is written to stdout.
    Released(&'a Run),
    /// Its command is about to start.
    Started(&'a Run),
    Finished(&'a Run, &'a Outcome),
    Lost(&'a Run, LossReason),
    /// Nothing starts for this long.
    Paused(Duration),
}

pub trait Observer {
    fn emit(&mut self, event: Event);

    /// Makes sure that the events so far would survive a crash.
    fn commit(&mut self) -> anyhow::Result<()> {
        Ok(())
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
}

impl Outcome {
    pub const SUCCESS: Self = Self::Exited(0);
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
            Self::Unfit(why) => f.write_str(why),
            Self::NotStarted => f.write_str("command could not be started"),
        }
    }
}
