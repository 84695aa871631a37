//! Lets the user reach a running leaky from another shell.
//!
//! Each run listens on a Unix socket in a folder that only its user can enter. A client sends one
//! request as a line of JSON, the request reaches the engine as a message, and the answer goes back
//! the same way. There is no daemon and no network port.

mod client;
mod folder;
mod server;
mod snapshot;

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

pub use client::{RunningLeaky, find, find_only, list};
pub use server::Server;
pub use snapshot::Snapshot;

use crate::model::caps::Concurrency;
use crate::pace::Change;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Set {
        #[serde(with = "As::<DisplayFromStr>")]
        limits: Change,
        jobs: Vec<Concurrency>,
    },
    /// Undoes every `Set`.
    Clear,
    Pause,
    Unpause,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Status(Box<RunStatus>),
    Done,
    /// The request does not suit the run, for this reason.
    Refused(String),
    /// The request was carried out, but could not be kept for the next worker.
    Failed(String),
}

/// What `leaky status` shows of a run.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunStatus {
    pub pid: u32,
    #[serde(flatten)]
    pub snapshot: Snapshot,
    pub limits: Vec<String>,
    pub program: Option<String>,
    pub shared: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub down: Vec<DownFarSide>,
}

/// A far side that is down: that of a key, or else of all jobs.
#[derive(Debug, Serialize, Deserialize)]
pub struct DownFarSide {
    pub key: Option<String>,
    pub since: String,
    /// Why the last attempt failed.
    pub cause: String,
    pub reply: Option<String>,
}
