//! What `leaky status --queue` shows: the jobs, the settings, and what the worker says.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::of_jobs::{StateSummary, printable};
use super::{ask, describe_run};
use crate::control::{self, DownFarSide, RunStatus};
use crate::journal::queue::QueueStore;
use crate::records::log;
use crate::text::spelling;

#[skip_serializing_none]
#[derive(Serialize)]
pub struct QueueStatus {
    #[serde(flatten)]
    summary: StateSummary,
    capacity: u64,
    /// The seconds for which the first of the waiting jobs has been waiting.
    #[serialize_always]
    oldest_wait: Option<f64>,
    /// The far sides that are down, which only a live worker can tell.
    down: Option<Vec<DownFarSide>>,
    #[serialize_always]
    pid: Option<u32>,
    paused: bool,
    /// Whether `leaky set` has changed it, and the limits that are then in force.
    set: bool,
    #[serde(skip)]
    limits: String,
    worker: Option<RunStatus>,
}

impl QueueStatus {
    pub fn of(folder: &Path, key: Option<&[u8]>) -> Result<Self> {
        let store = QueueStore::open_to_read(folder, key)?;
        let (summary, settings, pid) = (StateSummary::of(&store)?, store.settings()?, store.worker);
        let oldest_wait = store.oldest_wait()?.map(spelling::seconds);
        drop(store);
        // The jobs are worth showing even if the worker does not answer.
        let mut worker = pid.and_then(|pid| ask(&control::find(pid).ok()?).ok());
        let down = worker.as_mut().map(|worker| {
            if summary.waiting == 0 {
                worker.snapshot.held_by = None;
            }
            let mut down = std::mem::take(&mut worker.down);
            let own = key.map(log::excerpt);
            down.retain(|it| {
                own.is_none() || it.key.is_none() || it.key.as_deref() == own.as_deref()
            });
            down
        });
        Ok(Self {
            summary,
            oldest_wait,
            down,
            capacity: settings.capacity(),
            pid,
            paused: settings.is_paused || worker.as_ref().is_some_and(|it| it.snapshot.paused),
            set: !settings.changes.is_empty(),
            limits: settings.describe(&settings.rules()),
            worker,
        })
    }

    pub fn describe(&self) -> String {
        let counts = format!("{}; capacity {}", self.summary.counts(), self.capacity);
        let worker = match (&self.worker, self.pid) {
            (Some(worker), _) => format!("worker {}", describe_run(worker)),
            (None, Some(pid)) => format!("worker {pid} does not answer"),
            (None, None) => "no worker is running".into(),
        };
        let mut lines = vec![counts, worker];
        if let Some(seconds) = self.oldest_wait {
            lines.push(format!(
                "the oldest job has waited {}",
                spelling::Clock(seconds)
            ));
        }
        lines.extend(self.down.iter().flatten().map(describe_down));
        if self.set {
            lines.push(format!("set until leaky set --clear: {}", self.limits));
        }
        if self.paused {
            lines.push("paused until leaky unpause".into());
        }
        self.summary.followed_by_jobs(lines)
    }
}

fn describe_down(far_side: &DownFarSide) -> String {
    let DownFarSide { since, cause, .. } = far_side;
    let key = far_side.key.as_ref().map(|key| format!(" {key}"));
    let reply = far_side.reply.as_ref().map(|reply| format!(": {reply}"));
    let (key, reply) = (key.unwrap_or_default(), reply.unwrap_or_default());
    printable(&format!(
        "the far side{key} is down since {since} ({cause}{reply})"
    ))
}
