//! What happens to lines. This one stream feeds the log, the spill file, progress and the summary.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::caps::Caps;
use super::chunk::{Chunk, LineNumber};
use super::job::Job;
use super::loss::LossReason;
use super::outcome::{Outcome, Reply};
use crate::pace::{Charge, Cost, Key, Rules};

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
    /// It has been started, or has failed to.
    Launched(&'a Job),
    Finished(&'a Job, &'a Outcome, Reply, Sequel),
    /// A job's last attempt has failed. The job is then lost.
    GaveUp(&'a Job, &'a Outcome),
    /// Lines will not be delivered.
    Lost(&'a Chunk, LossReason),
    /// Nothing starts for this long: for the key of this line, or else for any.
    MustWait(Duration, WaitCause, Option<(Key, &'a Chunk)>),
    /// The far side is down, or is back: for the key of this line, or else for all.
    Down(Option<(Key, &'a Chunk)>),
    Up(Option<(Key, &'a Chunk)>),
    /// The far side of this line's key has been down for this long, and gets no more jobs.
    Abandoned(&'a Chunk, Duration),
    /// The user has paused the run, or let it go on.
    Paused,
    Unpaused,
    LimitsChanged(&'a Rules),
    JobsChanged(Caps),
    /// The far side has changed the pace to this many lines a second, or no longer holds it down:
    /// for the key of this line, or else for all.
    Pace(Option<f64>, Option<&'a Chunk>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitCause {
    RetryAfter,
    OtherProcess,
    StateRestored,
}

impl Display for WaitCause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::RetryAfter => "the far side asks",
            Self::OtherProcess => "the far side has asked another process under this --shared name",
            Self::StateRestored => "the store lost its state, which is being put back",
        })
    }
}

/// What follows an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    /// The job is to be tried again, so this attempt's stdout is not wanted.
    Retry,
    Done,
}

/// Whether a job whose turn has come may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    Granted,
    Refused(LossReason),
}

/// A line, or a piece of one, that is about to be written to stdout.
pub struct Leaving<'a> {
    pub line: &'a Chunk,
    pub charge: Charge,
    /// Whether an earlier piece has left.
    pub has_begun: bool,
}

pub trait Observer {
    fn emit(&mut self, event: Event);

    /// Counts a job's next attempt, and makes sure that its start would survive a crash. After an
    /// error the command must not be run.
    fn start(&mut self, job: &mut Job) -> anyhow::Result<Permit> {
        job.tries.attempts = job.tries.attempts.saturating_add(1);
        Ok(Permit::Granted)
    }

    /// Does the same for lines. It returns a permit for each, or none if they need none.
    fn start_lines(&mut self, _: &mut dyn Iterator<Item = Leaving>) -> anyhow::Result<Vec<Permit>> {
        Ok(Vec::new())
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
    Outage,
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
            Self::Outage => "outage",
        })
    }
}
