//! What `leaky status` shows of the jobs in a queue or a log.

use std::fmt::{self, Display};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::{ask, describe_run};
use crate::control::{self, RunStatus};
use crate::journal::batch::LogStore;
use crate::journal::life::JobState;
use crate::journal::queue::QueueStore;
use crate::journal::settling::{self, JobStore, Listed};
use crate::text::spelling;

#[skip_serializing_none]
#[derive(Serialize)]
pub struct JobStatus {
    id: Value,
    #[serde(skip)]
    name: String,
    state: JobState,
    #[serialize_always]
    line: Option<String>,
    attempts: u16,
    /// Why its last attempt did not succeed, in words and by its statuses.
    cause: Option<String>,
    reply: Option<String>,
    http: Option<u16>,
    status: Option<i32>,
    uncertain: bool,
}

impl From<Listed> for JobStatus {
    fn from(job: Listed) -> Self {
        let cause = job.life.cause.as_deref();
        let mut words = cause.map(ToString::to_string);
        if job.has_survivor {
            words = Some("its run was cut off, and its command is still running".into());
        }
        Self {
            name: job.name(),
            state: job.life.state,
            attempts: job.life.tries.attempts,
            cause: words,
            reply: cause.and_then(|cause| cause.reply.clone()),
            http: cause.and_then(|cause| cause.http),
            status: cause.and_then(|cause| cause.status),
            uncertain: cause.is_some_and(|cause| cause.uncertain),
            id: job.id,
            line: job.line,
        }
    }
}

impl Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = format!("{} {}", self.name, self.state);
        if let Some(line) = &self.line {
            text += &format!(": {line}");
        }
        let mut cause = self.cause.clone();
        if let (Some(cause), Some(reply)) = (&mut cause, &self.reply) {
            *cause += &format!(": {reply}");
        }
        if let Some(cause) = cause.as_mut().filter(|_| self.state == JobState::Waiting) {
            *cause += &format!(
                ", after {}",
                spelling::count(self.attempts.into(), "attempt")
            );
        }
        match cause {
            Some(cause) if self.uncertain => text += &format!(" ({cause}; may have taken effect)"),
            Some(cause) => text += &format!(" ({cause})"),
            None => {}
        }
        // A job's line must not steer the terminal.
        let is_unsafe = |letter: char| letter.is_control() && letter != '\t';
        f.write_str(&text.replace(is_unsafe, "\u{FFFD}"))
    }
}

/// How many jobs are in each state, and those that may need a person.
#[derive(Serialize)]
pub struct Census {
    waiting: u64,
    running: u64,
    ok: u64,
    failed: u64,
    unknown: u64,
    cancelled: u64,
    jobs: Vec<JobStatus>,
}

impl Census {
    fn of(store: &dyn JobStore) -> Result<Self> {
        let [waiting, running, ok, failed, unknown, cancelled] = store.counts()?;
        let mut jobs = settling::needing_a_person(store)?;
        jobs.extend(store.suspects()?);
        jobs.sort_by_key(|job| job.handle);
        Ok(Self {
            waiting,
            running,
            ok,
            failed,
            unknown,
            cancelled,
            jobs: jobs.into_iter().map(JobStatus::from).collect(),
        })
    }

    pub fn of_log(path: &Path) -> Result<Self> {
        Self::of(&LogStore::look_at(path)?)
    }

    fn counts(&self) -> String {
        let counts = format!(
            "{} waiting, {} running, {} ok, {} failed, {} unknown",
            self.waiting, self.running, self.ok, self.failed, self.unknown
        );
        match self.cancelled {
            0 => counts,
            cancelled => format!("{counts}, {cancelled} cancelled"),
        }
    }

    pub fn describe(&self) -> String {
        self.below(vec![self.counts()])
    }

    fn below(&self, mut lines: Vec<String>) -> String {
        lines.extend(self.jobs.iter().map(JobStatus::to_string));
        lines.join("\n")
    }
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct QueueStatus {
    #[serde(flatten)]
    census: Census,
    capacity: u64,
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
    pub fn of(folder: &Path) -> Result<Self> {
        let store = QueueStore::look_at(folder)?;
        let (census, settings, pid) = (Census::of(&store)?, store.settings()?, store.worker);
        drop(store);
        // The jobs are worth showing even if the worker does not answer.
        let worker = pid.and_then(|pid| ask(&control::find(pid).ok()?).ok());
        Ok(Self {
            census,
            capacity: settings.capacity(),
            pid,
            paused: settings.is_paused || worker.as_ref().is_some_and(|it| it.snapshot.paused),
            set: !settings.changes.is_empty(),
            limits: settings.describe(&settings.rules()),
            worker,
        })
    }

    pub fn describe(&self) -> String {
        let counts = format!("{}; capacity {}", self.census.counts(), self.capacity);
        let worker = match (&self.worker, self.pid) {
            (Some(worker), _) => format!("worker {}", describe_run(worker)),
            (None, Some(pid)) => format!("worker {pid} does not answer"),
            (None, None) => "no worker is running".into(),
        };
        let mut lines = vec![counts, worker];
        if self.set {
            lines.push(format!("set until leaky set --clear: {}", self.limits));
        }
        if self.paused {
            lines.push("paused until leaky unpause".into());
        }
        self.census.below(lines)
    }
}
