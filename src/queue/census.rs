//! What `leaky status` shows of a queue and of its jobs.

use std::fmt::{self, Display};
use std::fs;

use anyhow::Result;
use serde::Serialize;

use super::job_file::JobFile;
use super::place::{Hour, Place};
use super::settings::Settings;
use super::{JobId, Queue};

#[derive(Serialize)]
pub struct JobStatus {
    id: u64,
    state: &'static str,
    /// There is none if the job is damaged, or if it succeeded a while ago.
    line: Option<String>,
    attempts: u16,
}

impl Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.id, self.state)?;
        let Some(line) = &self.line else {
            return Ok(());
        };
        // A job's line must not steer the terminal.
        let is_unsafe = |letter: char| letter.is_control() && letter != '\t';
        write!(f, ": {}", line.replace(is_unsafe, "\u{FFFD}"))
    }
}

/// How many of a queue's jobs are in each state.
#[derive(Serialize)]
pub struct Census {
    waiting: usize,
    running: usize,
    ok: usize,
    failed: usize,
    unknown: usize,
    capacity: u64,
    /// The process id of the worker, if one is running.
    pub pid: Option<u32>,
    /// The jobs that failed or are unknown.
    pub jobs: Vec<JobStatus>,
}

impl Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} waiting, {} running, {} ok, {} failed, {} unknown; capacity {}",
            self.waiting, self.running, self.ok, self.failed, self.unknown, self.capacity
        )
    }
}

impl Queue {
    pub fn census(&self) -> Result<Census> {
        let pid = self.worker();
        let waiting = self.waiting_up_to(self.accepted()?)?.len();
        let retrying = self.ids_in(Place::Retrying)?.len();
        let running = self.ids_in(Place::Running)?.len();
        let mut jobs = Vec::new();
        for place in [Place::Running, Place::Failed, Place::Unknown] {
            let state = state_of(place, pid);
            if state != "running" {
                let ids = self.ids_in(place)?.into_iter();
                jobs.extend(ids.map(|id| self.describe(id, place, state)));
            }
        }
        jobs.sort_by_key(|job| job.id);
        let count = |state| jobs.iter().filter(|job| job.state == state).count();
        Ok(Census {
            waiting: waiting + retrying,
            running: if pid.is_some() { running } else { 0 },
            ok: self.count_ok()?,
            failed: count("failed"),
            unknown: count("unknown"),
            capacity: Settings::read(self)?.capacity,
            pid,
            jobs,
        })
    }

    fn count_ok(&self) -> Result<usize> {
        let listed = self.listed_hours()?;
        let mut count = 0;
        for hour in self.hours()? {
            if !listed.contains(&hour) {
                count += self.ids_in(Place::Ok(hour))?.len();
            }
        }
        for hour in listed {
            count += self.list_of(hour).lines().count();
        }
        Ok(count)
    }

    fn list_of(&self, hour: Hour) -> String {
        fs::read_to_string(hour.list(self)).unwrap_or_default()
    }

    /// Gives nothing for an id that was never given out, or has been forgotten.
    pub fn job(&self, id: JobId) -> Result<Option<JobStatus>> {
        if id.0 > self.accepted()? {
            return Ok(None);
        }
        if let Some(place) = self.find(id)? {
            let state = state_of(place, self.worker());
            return Ok(Some(self.describe(id, place, state)));
        }
        let name = id.to_string();
        let lists_it = |hour: &Hour| self.list_of(*hour).lines().any(|line| line == name);
        let hour = self.listed_hours()?.into_iter().find(lists_it);
        Ok(hour.map(|hour| self.describe(id, Place::Ok(hour), "ok")))
    }

    fn describe(&self, id: JobId, place: Place, state: &'static str) -> JobStatus {
        let file = JobFile::read(&self.path_of(place, id)).unwrap_or_default();
        JobStatus {
            id: id.0,
            state,
            attempts: file.attempts(),
            line: file.line.map(|line| String::from_utf8_lossy(&line).into()),
        }
    }
}

/// The state that the user is shown. Without a worker, nobody knows how a running job has ended.
fn state_of(place: Place, worker: Option<u32>) -> &'static str {
    match place {
        Place::Waiting | Place::Retrying => "waiting",
        Place::Running if worker.is_some() => "running",
        Place::Running | Place::Unknown => "unknown",
        Place::Failed => "failed",
        Place::Ok(_) => "ok",
    }
}
