//! One record of the log: the one definition, for writing it and for reading it back.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::model::digest::Digest;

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
    Finished,
    Paused,
    Unpaused,
    Changed,
    Pace,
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

    pub id: Option<u64>,
    pub wait: Option<f64>,
    pub reason: Option<Cow<'a, str>>,
    pub digest: Option<Digest>,
    pub job: Option<Digest>,
    pub attempt: Option<u16>,
    pub key: Option<Cow<'a, str>>,
    pub key_digest: Option<Digest>,
    pub cost: Option<f64>,
    /// The status is null, not absent, if the command could not be started.
    pub status: Option<Option<i32>>,
    pub signal: Option<i32>,
    pub http: Option<u16>,
    pub throttled: Option<bool>,
    pub timeout: Option<bool>,
    pub rate: Option<f64>,
    pub jobs: Option<usize>,
    pub jobs_per_key: Option<usize>,
    pub error: Option<Cow<'a, str>>,
    #[serde(borrow)]
    pub line: Option<Cow<'a, str>>,
    pub bytes: Option<u64>,

    #[serde(flatten, skip_deserializing)]
    pub summary: Option<Summary>,
}

/// The accounts of a whole run.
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
