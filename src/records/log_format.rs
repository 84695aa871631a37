//! One record of the log: the one definition, for writing it and for reading it back.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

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
#[derive(Default, Serialize, Deserialize)]
pub struct Record<'a> {
    pub event: Kind,
    pub time: &'a str,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub any_command: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_field: Option<Cow<'a, str>>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_digest: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The status is null, not absent, if the command could not be started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Option<i32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs_per_key: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none", borrow)]
    pub line: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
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
