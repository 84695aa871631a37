//! Why a job did not succeed. Retries, both stores, results and `leaky status` all go by this.

use std::fmt::{self, Display};
use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use super::outcome::{EX_TEMPFAIL, Outcome, Reply};

/// Queues and results store its members under these names.
#[apply(bool => #[serde(skip_serializing_if = "Not::not")])]
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    /// The exit status, or `None` if no attempt has ended.
    #[serialize_always]
    pub status: Option<i32>,
    pub signal: Option<i32>,
    pub http: Option<u16>,
    /// Why leaky itself has refused the line, or has ended its command.
    pub error: Option<String>,
    pub throttled: bool,
    pub unreachable: bool,
    /// The attempt sent another request than the one that failed, which may have taken effect.
    pub after_work: bool,
    pub timeout: bool,
    /// The command was running when its run was cut off.
    pub cut_off: bool,
    /// The attempt may have taken effect.
    pub uncertain: bool,
    /// An excerpt of the reply.
    pub reply: Option<String>,
    /// The far side refused a request for its pace or answered 503, so the run should slow down.
    /// Unlike `throttled`, this also holds if another request may have taken effect.
    #[serde(skip)]
    pub slows_pace: bool,
}

impl Cause {
    pub fn of(outcome: &Outcome, reply: &Reply) -> Self {
        let mut cause = Self {
            status: outcome.status(),
            http: reply.http,
            timeout: *outcome == Outcome::TimedOut,
            reply: reply.excerpt.clone(),
            ..Self::default()
        };
        match *outcome {
            Outcome::SUCCESS => {}
            Outcome::Exited(status) | Outcome::HttpError { status, .. } => {
                let is_refusal = reply.is_refusal(status);
                cause.slows_pace = is_refusal || reply.http == Some(503);
                cause.after_work = reply.follows_work;
                if !cause.after_work {
                    cause.unreachable = reply.is_unreachable;
                    cause.throttled = is_refusal && !cause.unreachable;
                }
            }
            Outcome::Killed(signal) => cause.signal = Some(signal),
            _ => cause.error = Some(outcome.to_string()),
        }
        let was_ended = matches!(outcome, Outcome::Prompted | Outcome::OutputLost(_));
        cause.uncertain = was_ended || reply.is_uncertain || cause.shows_uncertainty();
        cause
    }

    /// Returns `None` for a success, or for a failure that is not the command's.
    pub fn of_failed_command(outcome: &Outcome, reply: &Reply) -> Option<Self> {
        let cause = Self::of(outcome, reply);
        let is_from_command = cause.error.is_none() || cause.timeout;
        (*outcome != Outcome::SUCCESS && is_from_command).then_some(cause)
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

    /// Reads a stored cause by today's rules. Up to 0.3.0, a 503 was stored as throttled.
    pub fn upgraded(mut self) -> Self {
        self.throttled &= self.http != Some(503) || self.status == Some(EX_TEMPFAIL);
        self.uncertain |= self.shows_uncertainty();
        self
    }

    /// The cause, followed by the excerpt of the reply.
    pub fn with_reply(&self) -> String {
        match &self.reply {
            Some(reply) => format!("{self}: {reply}"),
            None => self.to_string(),
        }
    }

    /// Whether it is about an attempt, and not about a line that was refused.
    pub fn is_of_attempt(&self) -> bool {
        self.status.is_some() || self.cut_off
    }

    /// Whether its other members show that the attempt may have taken effect.
    fn shows_uncertainty(&self) -> bool {
        let is_server_error = self.http.is_some_and(|http| http >= 500) && !self.throttled;
        self.timeout || self.signal.is_some() || self.after_work || is_server_error
    }

    /// The HTTP status that the command ended on. One that was ended from outside has none,
    /// because it may have sent another request after the last status that it printed.
    pub fn last_http(&self) -> Option<u16> {
        let was_ended = self.timeout || self.signal.is_some() || self.error.is_some();
        self.http.filter(|_| !was_ended)
    }

    /// Whether any other job would have failed in the same way: it was throttled, could not connect,
    /// got a 5xx, timed out or lost its connection. Any other failure is the job's own.
    pub fn is_transient(&self) -> bool {
        let is_refused = self.throttled || self.slows_pace;
        let is_server_error = matches!(self.last_http(), Some(429 | 500..));
        is_refused
            || is_server_error
            || self.unreachable
            || self.timeout
            || self.is_connection_lost()
    }

    /// Whether the connection broke. No field stores this, so it is inferred from an uncertain
    /// outcome that nothing else explains.
    fn is_connection_lost(&self) -> bool {
        self.uncertain && !self.shows_uncertainty() && self.error.is_none() && !self.cut_off
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.error, self.signal, self.http, self.status) {
            (Some(error), ..) => f.write_str(error),
            (_, Some(signal), ..) => Outcome::Killed(signal).fmt(f),
            (_, _, Some(http @ 300..), _) => write!(f, "HTTP {http}"),
            (.., Some(status)) if self.unreachable => {
                write!(f, "exit status {status}, with no connection made")
            }
            (.., Some(status)) => write!(f, "exit status {status}"),
            _ => f.write_str("its run was cut off"),
        }
    }
}
