//! What `leaky status --queue` shows: the jobs on disk, and the worker.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::{ask, describe_run};
use crate::control::{self, RunStatus};
use crate::queue::{Census, JobStatus, Queue};

#[derive(Serialize)]
pub struct QueueStatus {
    #[serde(flatten)]
    census: Census,
    paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    worker: Option<RunStatus>,
}

impl QueueStatus {
    pub fn of(folder: &Path) -> Result<Self> {
        let census = Queue::open(folder)?.census()?;
        // The jobs are worth showing even if the worker does not answer.
        let worker = census
            .pid
            .and_then(|pid| ask(&control::find(pid).ok()?).ok());
        Ok(Self {
            census,
            paused: worker.as_ref().is_some_and(|worker| worker.snapshot.paused),
            worker,
        })
    }

    pub fn describe(&self) -> String {
        let worker = match (&self.worker, self.census.pid) {
            (Some(worker), _) => format!("worker {}", describe_run(worker)),
            (None, Some(pid)) => format!("worker {pid} does not answer"),
            (None, None) => "no worker is running".into(),
        };
        let mut lines = vec![self.census.to_string(), worker];
        lines.extend(self.census.jobs.iter().map(JobStatus::to_string));
        lines.join("\n")
    }
}
