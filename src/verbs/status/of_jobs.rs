//! What `leaky status` shows of the jobs in a queue or a log.

use std::fmt::{self, Display};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::journal::life::JobState;
use crate::journal::settling::{self, JobStore, ListedJob};
use crate::text::spelling;
use crate::verbs::INCOMPLETE_INPUT;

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

impl From<ListedJob> for JobStatus {
    fn from(job: ListedJob) -> Self {
        let cause = job.life.cause.as_deref();
        let mut words = cause.map(ToString::to_string);
        if job.has_orphan {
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
        f.write_str(&printable(&text))
    }
}

/// Replaces control characters, so that a job's line or key cannot send the terminal commands.
pub fn printable(text: &str) -> String {
    let is_unsafe = |letter: char| letter.is_control() && letter != '\t';
    text.replace(is_unsafe, "\u{FFFD}")
}

/// How many jobs are in each state, and those that may need a person.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct StateSummary {
    pub waiting: u64,
    running: u64,
    ok: u64,
    failed: u64,
    unknown: u64,
    cancelled: u64,
    input_complete: Option<bool>,
    jobs: Vec<JobStatus>,
}

impl StateSummary {
    pub fn of(store: &dyn JobStore) -> Result<Self> {
        let [waiting, running, ok, failed, unknown, cancelled] = store.counts()?;
        let mut jobs = settling::failed_or_unknown(store)?;
        jobs.extend(store.suspects()?);
        jobs.sort_by_key(|job| job.handle);
        Ok(Self {
            waiting,
            running,
            ok,
            failed,
            unknown,
            cancelled,
            input_complete: store.is_input_complete(),
            jobs: jobs.into_iter().map(JobStatus::from).collect(),
        })
    }

    pub fn counts(&self) -> String {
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
        let mut lines = vec![self.counts()];
        if self.input_complete == Some(false) {
            lines.push(INCOMPLETE_INPUT.into());
        }
        self.followed_by_jobs(lines)
    }

    /// Joins the `lines`, and adds a line for each listed job.
    pub fn followed_by_jobs(&self, mut lines: Vec<String>) -> String {
        lines.extend(self.jobs.iter().map(JobStatus::to_string));
        lines.join("\n")
    }
}
