//! How an attempt at a command ended, and what the far side said.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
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
    /// How long the far side has asked to be left alone, whatever the status.
    pub wait: Option<Duration>,
    /// The far side has said that a limit is reached, if only in words.
    pub is_over_limit: bool,
    /// No connection was made.
    pub is_unreachable: bool,
    /// A request was sent and its answer did not come, so it may have taken effect.
    pub is_uncertain: bool,
    /// An earlier request of this attempt was accepted or redirected, so the work may be done.
    pub follows_work: bool,
    /// The attempt's last request was refused for its pace.
    pub slows_pace: bool,
}

impl Reply {
    /// Whether the last request of a command that failed with `status` was refused for its pace.
    pub fn is_refusal(self, status: i32) -> bool {
        let asks_to_wait = self.wait.is_some();
        let is_refused = match self.http {
            Some(429 | 503 | 529) => true,
            Some(403) => asks_to_wait || self.is_over_limit,
            Some(_) => false,
            None => asks_to_wait && !self.is_uncertain,
        };
        is_refused || status == EX_TEMPFAIL
    }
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
    /// The command could make no connection.
    Unreachable {
        status: i32,
    },
    /// The command failed after one of its requests had been accepted or redirected.
    AfterWork {
        http: Option<u16>,
        is_refusal: bool,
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
            Outcome::Exited(status @ 1..) | Outcome::HttpError { status, .. } => {
                let (http, is_refusal) = (reply.http, reply.is_refusal(status));
                Some(if reply.follows_work {
                    Self::AfterWork { http, is_refusal }
                } else if reply.is_unreachable {
                    Self::Unreachable { status }
                } else {
                    Self::Exited {
                        status,
                        http,
                        is_throttled: is_refusal,
                    }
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

    pub fn was_not_acted_on(self) -> bool {
        self.is_throttled() || matches!(self, Self::Unreachable { .. })
    }

    /// Whether any other job would have failed in the same way.
    pub fn says_nothing_about_job(self) -> bool {
        match self {
            Self::TimedOut => true,
            Self::AfterWork {
                is_refusal: true, ..
            } => true,
            Self::Exited {
                http: Some(500..), ..
            }
            | Self::AfterWork {
                http: Some(500..), ..
            } => true,
            _ => self.was_not_acted_on(),
        }
    }
}

/// Why a job did not succeed, in the form that both stores keep.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    /// There is none if no attempt has ended.
    pub status: Option<i32>,
    pub signal: Option<i32>,
    pub http: Option<u16>,
    pub error: Option<String>,
    pub throttled: bool,
    pub unreachable: bool,
    pub after_work: bool,
    pub timeout: bool,
    pub cut_off: bool,
    /// The attempt may have taken effect.
    pub uncertain: bool,
}

impl Cause {
    pub fn of(outcome: &Outcome, reply: Reply) -> Self {
        let failure = Failure::of(outcome, reply);
        let mut cause = Self {
            status: outcome.status(),
            http: reply.http,
            throttled: failure.is_some_and(Failure::is_throttled),
            unreachable: matches!(failure, Some(Failure::Unreachable { .. })),
            after_work: matches!(failure, Some(Failure::AfterWork { .. })),
            timeout: *outcome == Outcome::TimedOut,
            ..Self::default()
        };
        match outcome {
            Outcome::Exited(_) | Outcome::HttpError { .. } => {}
            Outcome::Killed(signal) => cause.signal = Some(*signal),
            _ => cause.error = Some(outcome.to_string()),
        }
        let was_ended = matches!(outcome, Outcome::Prompted | Outcome::OutputLost(_));
        cause.uncertain = was_ended || reply.is_uncertain || cause.shows_uncertainty();
        cause
    }

    /// Whether its other members show that the attempt may have taken effect.
    pub fn shows_uncertainty(&self) -> bool {
        let is_server_error = self.http.is_some_and(|http| http >= 500) && !self.throttled;
        self.timeout || self.signal.is_some() || self.after_work || is_server_error
    }

    /// The cause of a line that leaky itself would not run.
    pub fn refusal(why: &str) -> Self {
        Self {
            error: Some(why.into()),
            ..Self::default()
        }
    }

    pub fn cut_off() -> Self {
        Self {
            cut_off: true,
            uncertain: true,
            ..Self::default()
        }
    }

    /// What the retry options go by. A line that was refused has none.
    pub fn failure(&self) -> Option<Failure> {
        if self.cut_off {
            return Some(Failure::Unknown);
        }
        let status = self.status?;
        Some(if self.timeout {
            Failure::TimedOut
        } else if self.signal.is_some() || self.error.is_some() {
            Failure::Killed { status }
        } else if self.after_work {
            Failure::AfterWork {
                http: self.http,
                is_refusal: false,
            }
        } else if self.unreachable {
            Failure::Unreachable { status }
        } else {
            Failure::Exited {
                status,
                http: self.http,
                is_throttled: self.throttled,
            }
        })
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.error, self.signal, self.http, self.status) {
            (Some(error), ..) => f.write_str(error),
            (_, Some(signal), ..) => Outcome::Killed(signal).fmt(f),
            (_, _, Some(http @ 300..), _) => write!(f, "HTTP {http}"),
            (.., Some(status)) => write!(f, "exit status {status}"),
            _ => f.write_str("its run was cut off"),
        }
    }
}
