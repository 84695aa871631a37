//! The rows of the jobs.

use std::time::SystemTime;

use anyhow::{Context, Result};
use rusqlite::{Params, Row, params};

use super::{Database, micros};
use crate::journal::life::{JobState, Life};
use crate::journal::queue::JobId;
use crate::journal::settling::Counts;
use crate::model::cause::Cause;
use crate::model::chunk::LineNumber;
use crate::model::digest::Digest;
use crate::model::job::Tries;

const SELECT_JOB: &str =
    "SELECT id, place, line, checksum, state, attempts, retries_used, cause FROM jobs";

/// Selects the waiting jobs whose tries are suspicious. An index has the same condition.
pub(super) const SUSPECT: &str = "state = 0 AND attempts > 4";
const _: () = assert!(Tries::MOST_UNSUSPICIOUS == 4);

pub struct StoredJob {
    pub id: JobId,
    pub place: u64,
    /// There is none if it is damaged, or was forgotten under format 1.
    pub line: Option<Vec<u8>>,
    pub life: Life,
}

impl StoredJob {
    /// As much of its place as a job in memory keeps.
    pub fn short_place(&self) -> u32 {
        self.place as u32
    }
}

/// The last id and the last place that have been given out.
#[derive(Clone, Copy)]
pub struct LastGiven {
    pub id: u64,
    pub place: u64,
}

fn checksum(line: &[u8]) -> i32 {
    Digest::of(line).0 as i32
}

fn job_in(row: &Row) -> Result<StoredJob> {
    let line: Option<Vec<u8>> = row.get(2)?;
    let stored_checksum: Option<i32> = row.get(3)?;
    let state = JobState::ALL.get(row.get::<_, usize>(4)?);
    let cause: Option<String> = row.get(7)?;
    let cause = cause.map(|json| serde_json::from_str(&json)).transpose()?;
    Ok(StoredJob {
        id: LineNumber(row.get(0)?),
        place: row.get(1)?,
        line: line.filter(|line| Some(checksum(line)) == stored_checksum),
        life: Life {
            state: *state.context("a job's state is damaged")?,
            tries: Tries {
                attempts: row.get(5)?,
                retries_used: row.get(6)?,
            },
            cause: cause.map(|cause| Cause::upgraded(cause).into()),
        },
    })
}

impl Database {
    pub fn last_given(&self) -> Result<LastGiven> {
        Ok(LastGiven {
            id: self.value("SELECT last_id FROM queue", [])?,
            place: self.value("SELECT last_place FROM queue", [])?,
        })
    }

    pub fn set_last_given(&self, last: LastGiven) -> Result<()> {
        let sql = "UPDATE queue SET last_id = ?, last_place = ?";
        self.run(sql, [last.id, last.place]).map(drop)
    }

    pub fn counts(&self) -> Result<Counts> {
        let mut counts = Counts::default();
        for state in JobState::ALL {
            counts[state as usize] = self.count(state)?;
        }
        Ok(counts)
    }

    pub fn count(&self, state: JobState) -> Result<u64> {
        self.value("SELECT jobs FROM counts WHERE state = ?", [state as u8])
    }

    /// Adds a waiting job.
    pub fn insert(
        &self,
        id: JobId,
        place: u64,
        line: Option<&[u8]>,
        name: Option<Digest>,
    ) -> Result<()> {
        let sql = "INSERT INTO jobs (id, state, place, line, checksum, added_as) \
                   VALUES (?, 0, ?, ?, ?, ?)";
        let name = name.map(Digest::to_bytes);
        self.run(sql, params![id.0, place, line, line.map(checksum), name])?;
        Ok(())
    }

    /// Visits the jobs that `condition` selects, for as long as `visit` returns true.
    fn select(
        &self,
        condition: &str,
        values: impl Params,
        mut visit: impl FnMut(StoredJob) -> bool,
    ) -> Result<()> {
        let mut statement = self
            .connection
            .prepare_cached(&format!("{SELECT_JOB} WHERE {condition}"))?;
        let mut rows = statement.query(values)?;
        while let Some(row) = rows.next()?
            && visit(job_in(row)?)
        {}
        Ok(())
    }

    fn select_one(&self, condition: &str, values: impl Params) -> Result<Option<StoredJob>> {
        let mut found = None;
        self.select(condition, values, |job| found.replace(job).is_some())?;
        Ok(found)
    }

    pub fn job(&self, id: JobId) -> Result<Option<StoredJob>> {
        self.select_one("id = ?", [i64::try_from(id.0).unwrap_or(-1)])
    }

    pub fn job_added_as(&self, name: Digest) -> Result<Option<StoredJob>> {
        self.select_one("added_as = ?", [name.to_bytes()])
    }

    pub fn jobs_in(&self, state: JobState) -> Result<Vec<StoredJob>> {
        self.select_all("state = ? ORDER BY place", [state as u8])
    }

    pub fn suspects(&self) -> Result<Vec<StoredJob>> {
        // The index is there once a worker has served the queue.
        let condition = format!("id IN (SELECT id FROM jobs INDEXED BY suspects WHERE {SUSPECT})");
        let sql = "SELECT count(*) FROM sqlite_schema WHERE name = 'suspects'";
        match self.value(sql, [])? {
            true => self.select_all(&condition, []),
            false => self.select_all(SUSPECT, []),
        }
    }

    fn select_all(&self, condition: &str, values: impl Params) -> Result<Vec<StoredJob>> {
        let mut jobs = Vec::new();
        self.select(condition, values, |job| {
            jobs.push(job);
            true
        })?;
        Ok(jobs)
    }

    /// Visits the waiting jobs behind `place` in order, for as long as `visit` returns true.
    pub fn waiting_behind(&self, place: u64, visit: impl FnMut(StoredJob) -> bool) -> Result<()> {
        self.select("state = 0 AND place > ? ORDER BY place", [place], visit)
    }

    pub fn set_life(&self, id: JobId, life: &Life, now: SystemTime) -> Result<()> {
        let sql = "UPDATE jobs SET state = ?, attempts = ?, retries_used = ?, cause = ?, \
                   changed = ? WHERE id = ?";
        let cause = life.cause.as_ref().map(serde_json::to_string).transpose()?;
        let Tries {
            attempts,
            retries_used,
        } = life.tries;
        let values = params![
            life.state as u8,
            attempts,
            retries_used,
            cause,
            micros(now),
            id.0
        ];
        self.run(sql, values).map(drop)
    }

    /// Puts a job behind all that wait, where a worker that has passed it finds it again.
    pub fn move_to_back(&self, id: JobId) -> Result<()> {
        self.run("UPDATE queue SET last_place = last_place + 1", [])?;
        let sql = "UPDATE jobs SET place = (SELECT last_place FROM queue) WHERE id = ?";
        self.run(sql, [id.0]).map(drop)
    }

    /// Gives a job the `--id` that a worker knows it by. Returns false if another job has that.
    pub fn claim_name(&self, id: JobId, name: Digest) -> Result<bool> {
        let sql = "UPDATE OR IGNORE jobs SET run_as = ? WHERE id = ?";
        Ok(self.run(sql, params![name.to_bytes(), id.0])? > 0)
    }
}
