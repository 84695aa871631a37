//! One record of the log: the one definition, for writing it and for reading it back.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::results::ResultsMark;
use crate::model::cause::Cause;
use crate::model::digest::Digest;
use crate::model::loss::LossCode;
use crate::pace::{Charge, Cost, POINT};

pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Run,
    Header,
    Accepted,
    Rejected,
    Released,
    Started,
    Launched,
    Finished,
    Recovered,
    Retried,
    Cancelled,
    Confirmed,
    Paused,
    Unpaused,
    Changed,
    Pace,
    Down,
    Up,
    Summary,
    /// An event that a later leaky has added, and that says nothing about what ran.
    #[default]
    #[serde(other)]
    Other,
}

/// Every member that a record can have. The manual says which event has which.
///
/// One flat structure is used in place of an enum because serde reads a tagged enum through a copy
/// of the whole record, which makes resuming a large batch several times slower.
#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
pub struct Record<'a> {
    pub event: Kind,
    pub time: &'a str,

    pub version: Option<u32>,
    pub limits: Option<Cow<'a, str>>,
    pub program: Option<Cow<'a, str>>,
    pub command: Option<Digest>,
    pub resume: Option<bool>,
    pub any_command: Option<bool>,
    pub id_field: Option<Cow<'a, str>>,
    pub results: Option<ResultsMark>,

    pub id: Option<u64>,
    pub wait: Option<f64>,
    pub reason: Option<Cow<'a, str>>,
    pub code: Option<LossCode>,
    pub digest: Option<Digest>,
    pub job: Option<Digest>,
    pub name: Option<Cow<'a, str>>,
    pub attempt: Option<u16>,
    /// An attempt's end has this only if another attempt is to follow.
    pub retries_used: Option<u16>,
    pub unfit: Option<bool>,
    pub key: Option<Cow<'a, str>>,
    pub key_digest: Option<Digest>,
    pub cost: Option<f64>,
    /// The status is null, not absent, if the command was not started.
    pub status: Option<Option<i32>>,
    pub signal: Option<i32>,
    pub http: Option<u16>,
    pub throttled: Option<bool>,
    pub unreachable: Option<bool>,
    pub after_work: Option<bool>,
    pub timeout: Option<bool>,
    pub uncertain: Option<bool>,
    pub reply: Option<Cow<'a, str>>,
    pub rate: Option<f64>,
    pub jobs: Option<usize>,
    pub jobs_per_key: Option<usize>,
    pub error: Option<Cow<'a, str>>,
    #[serde(borrow)]
    pub line: Option<Cow<'a, str>>,
    pub bytes: Option<u64>,

    /// This is read from a summary, and written as part of that.
    #[serde(skip_serializing)]
    pub input_complete: Option<bool>,
    #[serde(flatten, skip_deserializing)]
    pub summary: Option<Summary>,
}

impl Record<'_> {
    /// Adds how an attempt has ended. It has succeeded if there is no cause.
    pub fn with_end(self, cause: Option<&Cause>) -> Self {
        let Some(cause) = cause else {
            let status = Some(Some(0));
            return Self { status, ..self };
        };
        Self {
            status: Some(cause.status),
            signal: cause.signal,
            http: cause.http,
            error: cause.error.clone().map(Cow::Owned),
            throttled: cause.throttled.then_some(true),
            unreachable: cause.unreachable.then_some(true),
            after_work: cause.after_work.then_some(true),
            timeout: cause.timeout.then_some(true),
            uncertain: cause.uncertain.then_some(true),
            reply: cause.reply.clone().map(Cow::Owned),
            ..self
        }
    }

    /// Whether the attempt that it ends was never launched.
    pub fn is_take_back(&self) -> bool {
        self.status.flatten().is_none()
    }

    /// Why the attempt that it ends has failed.
    pub fn cause(&self) -> Cause {
        let cause = Cause {
            status: self.status.flatten(),
            signal: self.signal,
            http: self.http,
            error: self.error.as_deref().map(String::from),
            throttled: self.throttled == Some(true),
            unreachable: self.unreachable == Some(true),
            after_work: self.after_work == Some(true),
            timeout: self.timeout == Some(true),
            uncertain: self.uncertain == Some(true),
            reply: self.reply.as_deref().map(String::from),
            ..Cause::default()
        };
        cause.upgraded()
    }

    /// Why a run would not start the line: it is unfit, or the run's options do not repeat its
    /// failure. Up to 0.3.0 a record had no code, and gave the latter in these words.
    pub fn refusal(&self) -> Option<Cause> {
        let reason = self.reason.as_deref()?;
        let has_failed_earlier = match self.code {
            Some(code) => code == LossCode::FailedEarlier,
            None => reason.starts_with("failed in an earlier run"),
        };
        (self.unfit.is_some() || has_failed_earlier).then(|| Cause::refusal(reason))
    }

    /// What the start that it records was charged.
    pub fn charge(&self) -> Charge {
        let quoted = self.line.as_ref().map_or(0, |line| line.len() as u64);
        let cost = Cost {
            lines: 1,
            bytes: self.bytes.unwrap_or(quoted).saturating_add(1),
            points: (self.cost.unwrap_or(0.0) * POINT as f64).round() as u64,
        };
        Charge::new(self.key_digest.unwrap_or_default().into(), cost)
    }
}

/// The members of a [`Record`] that a pipe's `accepted` and `released` have. A fast pipe writes two
/// million of these a second, which it could not do with all the others to fill in and pass over.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct LineRecord<'a> {
    pub event: Kind,
    pub time: &'a str,
    pub id: u64,
    pub wait: Option<f64>,
    pub line: &'a str,
    pub bytes: Option<u64>,
}

/// The totals of a whole run.
#[derive(Serialize)]
pub struct Summary {
    pub read: u64,
    pub delivered: u64,
    pub dropped: u64,
    pub refused: u64,
    pub failed: u64,
    pub undelivered: u64,
    pub skipped: u64,
    pub spilled: u64,
    pub input_complete: bool,
    pub continue_at: Option<u64>,
}
