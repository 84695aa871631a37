//! A job's states, and the moves between them.
//!
//! ```text
//!              Start              Succeed
//!    waiting ─────────> running ─────────> ok
//!     ^ │ ^  <─────────  │   │
//!     │ │ │  FailForNow  │   │ CutOff
//!     │ │ │  TakeBack    │   v
//!     │ │ │         Fail │  unknown
//!     │ │ │              v   │
//!     │ │ └─ Retry ── failed ┤
//!     │ │    Repeat          │ Cancel
//!     │ └─ Cancel ─┐         v
//!     └─── Retry ──┴──── cancelled
//! ```
//!
//! `Confirm` makes any job ok that has been started and is not running.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::model::cause::Cause;
use crate::model::job::AttemptCounts;

/// A queue stores these numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    #[default]
    Waiting = 0,
    Running = 1,
    Ok = 2,
    Failed = 3,
    /// It was running when its run was cut off.
    Unknown = 4,
    Cancelled = 5,
}

impl JobState {
    pub const ALL: [Self; 6] = [
        Self::Waiting,
        Self::Running,
        Self::Ok,
        Self::Failed,
        Self::Unknown,
        Self::Cancelled,
    ];
}

impl Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug)]
pub enum Move {
    Start,
    /// The command could not be started, or the line was never taken from the pipe.
    TakeBack,
    Succeed,
    /// The attempt failed, and another is to follow. The job has then used this many retries.
    FailForNow(Cause, u16),
    /// The last attempt failed, or the line was refused.
    Fail(Cause),
    CutOff,
    /// A later run's options allow another attempt. The job has then used this many retries.
    Repeat(u16),
    /// A person has asked for another attempt.
    Retry,
    Cancel,
    /// A person has seen that an attempt took effect.
    Confirm,
}

/// A job's state, with its attempts so far and its last failure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Life {
    pub state: JobState,
    pub tries: AttemptCounts,
    /// Why its last attempt did not succeed, until one does or a person has it retried.
    pub cause: Option<Box<Cause>>,
}

impl Life {
    /// Makes a move if the job's state allows it, and returns whether it did.
    pub fn apply(&mut self, step: Move) -> bool {
        use JobState::*;
        self.state = match (self.state, step) {
            (Waiting, Move::Start) => {
                self.tries.attempts = self.tries.attempts.saturating_add(1);
                Running
            }
            (Running | Ok, Move::TakeBack) => {
                self.tries.attempts = self.tries.attempts.saturating_sub(1);
                Waiting
            }
            (Waiting | Running, Move::Succeed) => {
                self.cause = None;
                Ok
            }
            (Running, Move::FailForNow(cause, retries_used)) => {
                self.cause = Some(cause.into());
                self.tries.retries_used = retries_used;
                Waiting
            }
            (Waiting | Running, Move::Fail(cause)) => {
                self.cause = Some(cause.into());
                Failed
            }
            (Running, Move::CutOff) => {
                self.cause = Some(Cause::cut_off().into());
                Unknown
            }
            (Failed | Unknown, Move::Repeat(retries_used)) => {
                self.tries.retries_used = retries_used;
                Waiting
            }
            (Failed | Unknown | Cancelled, Move::Retry) => {
                self.cause = None;
                self.tries.retries_used = 0;
                Waiting
            }
            (Waiting | Failed | Unknown, Move::Cancel) => Cancelled,
            (Waiting | Failed | Unknown | Cancelled, Move::Confirm) if self.tries.attempts > 0 => {
                self.cause = None;
                Ok
            }
            _ => return false,
        };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::JobState::*;
    use super::*;

    fn sources_of(step: Move) -> Vec<JobState> {
        let allows = |&state: &JobState| {
            let mut life = Life {
                state,
                ..Life::default()
            };
            life.apply(step.clone())
        };
        JobState::ALL.into_iter().filter(allows).collect()
    }

    #[test]
    fn only_a_waiting_job_starts_and_only_a_person_brings_back_a_cancelled_one() {
        assert_eq!(sources_of(Move::Start), [Waiting]);
        assert_eq!(sources_of(Move::Repeat(1)), [Failed, Unknown]);
        assert_eq!(sources_of(Move::Retry), [Failed, Unknown, Cancelled]);
        assert_eq!(sources_of(Move::Cancel), [Waiting, Failed, Unknown]);
    }

    #[test]
    fn only_a_job_that_has_been_started_and_is_not_running_is_confirmed() {
        assert_eq!(sources_of(Move::Confirm), []);
        let mut life = Life::default();
        life.apply(Move::Start);
        assert!(!life.apply(Move::Confirm));
        life.apply(Move::CutOff);
        assert!(life.apply(Move::Confirm));
        assert_eq!((life.state, life.cause), (Ok, None));
    }
}
