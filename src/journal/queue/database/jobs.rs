//! The rows of the jobs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use rusqlite::{CachedStatement, Params, Row, params};

use super::{Database, micros};
use crate::journal::life::{JobState, Life};
use crate::journal::queue::JobId;
use crate::journal::queue::labels::JobLabels;
use crate::model::cause::Cause;
use crate::model::chunk::LineNumber;
use crate::model::digest::Digest;
use crate::model::job::AttemptCounts;

const SELECT_JOB: &str = "SELECT id, place, line, checksum, state, attempts, retries_used, cause, since, key, name FROM jobs";

/// Selects the waiting jobs that have had many attempts. An index has the same condition.
pub(super) const SUSPECT: &str = "state = 0 AND attempts > 4";
const _: () = assert!(AttemptCounts::MAX_UNSUSPICIOUS == 4);

pub struct StoredJob {
    pub id: JobId,
    pub place: u64,
    /// There is none if it is damaged, or was forgotten under format 1.
    pub line: Option<Vec<u8>>,
    pub life: Life,
    /// When it was given its place.
    pub since: SystemTime,
    pub labels: JobLabels,
}

impl StoredJob {
    /// The low 32 bits of its place, which are all that a job in memory keeps.
    pub fn short_place(&self) -> u32 {
        self.place as u32
    }
}

/// The last id and the last place that have been given out.
#[derive(Clone, Copy)]
pub struct LastAssigned {
    pub id: u64,
    pub place: u64,
}

fn checksum(line: &[u8]) -> i32 {
    Digest::of(line).0 as i32
}

/// The SQL condition that selects the jobs of one key, if one is given.
fn of_key(key: Option<Digest>) -> String {
    key.map_or(String::new(), |key| format!("AND key = x'{key}'"))
}

fn job_in(row: &Row) -> Result<StoredJob> {
    let line: Option<Vec<u8>> = row.get(2)?;
    let stored_checksum: Option<i32> = row.get(3)?;
    let state = JobState::ALL.get(row.get::<_, usize>(4)?);
    let cause: Option<String> = row.get(7)?;
    let cause = cause.map(|json| serde_json::from_str(&json)).transpose()?;
    let digest_in = |column| {
        row.get(column)
            .map(|it: Option<_>| it.map(Digest::from_bytes))
    };
    Ok(StoredJob {
        id: LineNumber(row.get(0)?),
        place: row.get(1)?,
        line: line.filter(|line| Some(checksum(line)) == stored_checksum),
        since: UNIX_EPOCH + Duration::from_micros(row.get(8)?),
        labels: JobLabels {
            key: digest_in(9)?,
            name: digest_in(10)?,
        },
        life: Life {
            state: *state.context("a job's state is damaged")?,
            tries: AttemptCounts {
                attempts: row.get(5)?,
                retries_used: row.get(6)?,
            },
            cause: cause.map(|cause| Cause::upgraded(cause).into()),
        },
    })
}

impl Database {
    pub fn last_assigned(&self) -> Result<LastAssigned> {
        Ok(LastAssigned {
            id: self.value("SELECT last_id FROM queue", [])?,
            place: self.value("SELECT last_place FROM queue", [])?,
        })
    }

    pub fn set_last_assigned(&self, last: LastAssigned) -> Result<()> {
        let sql = "UPDATE queue SET last_id = ?, last_place = ?";
        self.run(sql, [last.id, last.place]).map(drop)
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
        added_as: Option<Digest>,
        labels: JobLabels,
    ) -> Result<()> {
        let sql = "INSERT INTO jobs (id, state, place, line, checksum, since, added_as, key, name) \
                   VALUES (?, 0, ?, ?, ?, ?, ?, ?, ?)";
        let [added_as, key, name] =
            [added_as, labels.key, labels.name].map(|it| it.map(Digest::to_bytes));
        let (sum, now) = (line.map(checksum), micros(SystemTime::now()));
        let values = params![id.0, place, line, sum, now, added_as, key, name];
        self.run(sql, values).map(drop)
    }

    fn select(&self, condition: &str) -> Result<CachedStatement<'_>> {
        let sql = format!("{SELECT_JOB} WHERE {condition}");
        Ok(self.connection.prepare_cached(&sql)?)
    }

    pub(super) fn select_one(
        &self,
        condition: &str,
        values: impl Params,
    ) -> Result<Option<StoredJob>> {
        let mut statement = self.select(condition)?;
        statement.query_and_then(values, job_in)?.next().transpose()
    }

    fn select_all(&self, condition: &str) -> Result<Vec<StoredJob>> {
        self.select(condition)?
            .query_and_then([], job_in)?
            .collect()
    }

    pub fn job(&self, id: JobId) -> Result<Option<StoredJob>> {
        self.select_one("id = ?", [i64::try_from(id.0).unwrap_or(-1)])
    }

    /// The jobs in one state, of one key or else of all.
    pub fn jobs_in(&self, state: JobState, key: Option<Digest>) -> Result<Vec<StoredJob>> {
        let condition = format!("state = {} {} ORDER BY place", state as u8, of_key(key));
        self.select_all(&condition)
    }

    /// The waiting job that has the first place.
    pub fn first_waiting(&self, key: Option<Digest>) -> Result<Option<StoredJob>> {
        self.select_one(&format!("state = 0 {} ORDER BY place", of_key(key)), [])
    }

    pub fn suspects(&self) -> Result<Vec<StoredJob>> {
        let ids = format!("SELECT id FROM jobs INDEXED BY suspects WHERE {SUSPECT}");
        self.select_all(&format!("id IN ({ids})"))
    }

    /// Visits the jobs in the order of their ids.
    pub fn each_job(
        &self,
        key: Option<Digest>,
        mut visit: impl FnMut(StoredJob) -> Result<()>,
    ) -> Result<()> {
        let ids = format!("id IN (SELECT id FROM jobs WHERE true {})", of_key(key));
        let condition = key.map_or("true", |_| &ids);
        let mut statement = self.select(&format!("{condition} ORDER BY id"))?;
        (statement.query_and_then([], job_in)?).try_for_each(|job| visit(job?))
    }

    /// Visits the waiting jobs behind `place` in order, for as long as `visit` returns true.
    pub fn waiting_behind(
        &self,
        place: u64,
        mut visit: impl FnMut(StoredJob) -> bool,
    ) -> Result<()> {
        let mut statement = self.select("state = 0 AND place > ? ORDER BY place")?;
        for job in statement.query_and_then([place], job_in)? {
            if !visit(job?) {
                break;
            }
        }
        Ok(())
    }

    pub fn set_life(&self, id: JobId, life: &Life, now: SystemTime) -> Result<()> {
        let sql = "UPDATE jobs SET state = ?, attempts = ?, retries_used = ?, cause = ?, \
                   changed = ? WHERE id = ?";
        let cause = life.cause.as_ref().map(serde_json::to_string).transpose()?;
        let AttemptCounts {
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
        let sql = "UPDATE jobs SET place = (SELECT last_place FROM queue), since = ? WHERE id = ?";
        self.run(sql, params![micros(SystemTime::now()), id.0])
            .map(drop)
    }
}
