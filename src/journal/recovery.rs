//! What a restart makes of the jobs and the spending of earlier runs, in either store.

use std::time::{Duration, SystemTime};

use super::life::{JobState, Life, Move};
use super::policy::RetryPolicy;
use crate::model::cause::Cause;
use crate::model::job::AttemptCounts;
use crate::model::loss::LossReason;
use crate::os::clock;
use crate::pace::{Charge, Key, Ledger, Time};
use crate::records::results::StoredResult;

/// Ends a job that was running when its run was cut off, given the job's `results`. A result is
/// synced before the end is recorded, so one of the same attempt tells how that ended. Without
/// one, the job becomes unknown.
pub fn end_cut_off<'a>(life: &mut Life, mut results: impl Iterator<Item = &'a StoredResult>) {
    let result = results.find(|result| result.attempts == life.tries.attempts);
    life.apply(match result.map(StoredResult::cause) {
        Some(None) => Move::Succeed,
        Some(Some(cause)) => Move::Fail(cause),
        None => Move::CutOff,
    });
}

/// Makes an unknown job wait again, if the options allow that and it has a retry left. Under
/// `--retry-on unknown --retries 0` it has one all the same. Returns whether it waits.
pub fn repeat_unknown(life: &mut Life, policy: &RetryPolicy) -> bool {
    let used = life.tries.retries_used;
    life.state == JobState::Unknown
        && policy.resumes_after(&Cause::cut_off())
        && used < policy.retries.max(1)
        && life.apply(Move::Repeat(used + 1))
}

/// Decides whether `--resume` runs a job. Unlike a worker, it goes by its own options for every
/// job whose last attempt failed, and gives fresh retries to one that had failed for good.
pub fn resume(mut life: Life, policy: &RetryPolicy) -> Result<AttemptCounts, LossReason> {
    repeat_unknown(&mut life, policy);
    let failure = life.cause.as_deref().filter(|cause| cause.is_of_attempt());
    let is_allowed = failure.is_none_or(|failure| policy.resumes_after(failure));
    let was_cut_off = failure.is_some_and(|failure| failure.cut_off);
    if life.state == JobState::Failed && is_allowed {
        life.apply(Move::Repeat(0));
    }
    match life.state {
        JobState::Waiting if is_allowed => Ok(life.tries),
        JobState::Ok => Err(LossReason::DoneEarlier),
        JobState::Cancelled => Err(LossReason::Cancelled),
        _ if was_cut_off => Err(LossReason::OutcomeUnknown),
        _ => Err(LossReason::FailedEarlier {
            is_uncertain: life.cause.is_some_and(|cause| cause.uncertain),
        }),
    }
}

/// Enters what earlier runs have spent, and the waits that they were asked for, in a ledger.
pub struct LedgerRestorer<'a> {
    ledger: &'a mut Ledger,
    /// The time from which starts are restored, if there were earlier ones too.
    begins: Option<Time>,
}

impl<'a> LedgerRestorer<'a> {
    pub fn new(ledger: &'a mut Ledger, begins: Option<SystemTime>) -> Self {
        let begins = begins.map(clock::at);
        Self { ledger, begins }
    }

    /// Counts a start from the time by which it had been `launched`. A sync of any length comes
    /// between a start's record and its launch, so one with no such time counts from now.
    pub fn start(&mut self, charge: Charge, launched: Option<SystemTime>) {
        let time = launched.map_or_else(clock::now, clock::at);
        self.ledger.remember(charge, time, self.begins);
    }

    pub fn wait(&mut self, key: Option<Key>, asked: SystemTime, wait: Duration) {
        self.ledger
            .far_side_mut(key)
            .wait_until(clock::at(asked) + wait);
    }
}
