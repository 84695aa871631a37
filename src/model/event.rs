//! What happens to lines. This one stream feeds the log, the spill file, progress and the summary.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::caps::Caps;
use super::cause::Cause;
use super::chunk::{Chunk, LineNumber};
use super::job::Job;
use super::loss::LossReason;
use super::outcome::Outcome;
use crate::pace::{Cost, Key, Rules};

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// Lines of this size have come from the input, which goes on at this line.
    Read(Cost, LineNumber),
    /// Lines have a place in the bucket, and should each leave after about this long.
    Accepted(&'a Chunk, Duration),
    /// Lines have been written to stdout.
    Released(&'a Chunk),
    /// The process that reads those lines has gone.
    ConsumerGone,
    Succeeded(&'a Job),
    /// A job's last attempt has failed. The job is then lost.
    Failed(&'a Job, &'a Outcome),
    /// A job stays waiting, as its far side has been given up on. The job is then lost.
    LeftWaiting(&'a Job),
    /// Lines will not be delivered.
    Lost(&'a Chunk, LossReason),
    /// No job may start for this long. If a key and its line are given, only that key waits.
    MustWait(Duration, WaitCause, Option<(Key, &'a Chunk)>),
    /// An outage has begun, or has ended. If a key and its line are given, it is only that key's.
    Down(Option<(Key, &'a Chunk)>),
    Up(Option<(Key, &'a Chunk)>),
    /// The far side of this line's key has been down for this long, and gets no more jobs. The
    /// cause is that of its last failure.
    Abandoned(&'a Chunk, Duration, &'a Cause),
    /// The user has paused the run, or let it go on.
    Paused,
    Unpaused,
    LimitsChanged(&'a Rules),
    JobsChanged(Caps),
    /// The learned pace has changed to this many lines a second, or to `None` if the far side no
    /// longer slows the run. If a line is given, the pace is that of its key.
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
pub enum Disposition {
    /// The job is to be tried again, so this attempt's stdout is not wanted.
    Retry,
    Done,
}

pub trait Observer {
    fn emit(&mut self, event: Event);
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
    /// Writes the name that it has in JSON.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
