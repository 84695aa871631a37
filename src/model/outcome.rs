//! How an attempt at a command ended, and what the far side said.

use std::fmt::{self, Display};
use std::time::Duration;

use signal_hook::low_level::signal_name;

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

/// The exit status by which a command says that it has been throttled.
const EX_TEMPFAIL: i32 = 75;

/// What a command has shown of the far side's answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub http: Option<u16>,
    pub wait: Option<Duration>,
}

/// How an attempt failed, as far as that decides whether it is repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The command ended by itself.
    Exited {
        status: i32,
        http: Option<u16>,
        is_throttled: bool,
    },
    /// The command died of a signal, and a shell would show this status. Whatever it printed before,
    /// its last request may have taken effect.
    Killed {
        status: i32,
    },
    TimedOut,
    /// The command was running when a run was cut off.
    Unknown,
}

impl Failure {
    /// Gives nothing for a success, or for a failure that is not the command's.
    pub fn of(outcome: &Outcome, reply: Reply) -> Option<Self> {
        match *outcome {
            Outcome::Exited(status @ 1..) => {
                let is_throttled = matches!(reply.http, Some(429 | 503 | 529))
                    || reply.wait.is_some()
                    || status == EX_TEMPFAIL;
                Some(Self::Exited {
                    status,
                    http: reply.http,
                    is_throttled,
                })
            }
            Outcome::Killed(signal) => Some(Self::Killed {
                status: 128 + signal,
            }),
            Outcome::TimedOut => Some(Self::TimedOut),
            _ => None,
        }
    }

    pub fn is_throttled(self) -> bool {
        matches!(
            self,
            Self::Exited {
                is_throttled: true,
                ..
            }
        )
    }
}
