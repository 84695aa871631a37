//! How an attempt at a command ended, and what the far side said.

use std::fmt::{self, Display};
use std::time::Duration;

use signal_hook::low_level::signal_name;

/// How one attempt at a command went.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Exited(i32),
    /// The command failed with `status`, and its last answer was a redirect or an HTTP error.
    HttpError {
        status: i32,
        http: u16,
    },
    Killed(i32),
    /// The line cannot be passed to the command.
    Unfit(&'static str),
    /// The command was not started, through no fault of the line.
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
            Self::Exited(status) | Self::HttpError { status, .. } => Some(*status),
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
            Self::HttpError { http, .. } => write!(f, "HTTP {http}"),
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
            Self::NotStarted => f.write_str("command was not started"),
        }
    }
}

/// The exit status by which a command says that it has been throttled.
pub const EX_TEMPFAIL: i32 = 75;

/// What a command has shown of the far side's answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub http: Option<u16>,
    /// How long the far side has asked to be left alone, whatever the status.
    pub wait: Option<Duration>,
    /// The far side has said that a limit is reached, in a header or in the text of a 403.
    pub is_over_limit: bool,
    /// The output matches a pattern of `--throttled-if`.
    pub says_throttled: bool,
    /// No connection was made.
    pub is_unreachable: bool,
    /// A request was sent and its answer did not come, so it may have taken effect.
    pub is_uncertain: bool,
    /// Another request of this attempt may have taken effect.
    pub follows_work: bool,
    /// The start of the body of a failure, or else the last line of stderr.
    pub excerpt: Option<String>,
}

impl Reply {
    /// Whether the far side turned down the request on which a command failed with `status`, because
    /// of its pace. A 503 does not say so, as a proxy sends it while the work goes on.
    pub fn is_refusal(&self, status: i32) -> bool {
        let asks_to_wait = self.wait.is_some();
        let is_refused = match self.http {
            Some(429 | 529) => true,
            Some(403) => asks_to_wait || self.is_over_limit,
            Some(_) => false,
            None => asks_to_wait && !self.is_uncertain,
        };
        is_refused || self.says_throttled || status == EX_TEMPFAIL
    }
}
