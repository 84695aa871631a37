//! The tables of a queue, and all the SQL that reads and writes them.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Params, Row, ffi, params};

use super::JobId;
use super::settings::Settings;
use crate::control::Request;
use crate::journal::Durability;
use crate::journal::life::{JobState, Life};
use crate::journal::recovery::Recall;
use crate::journal::settling::Counts;
use crate::model::chunk::LineNumber;
use crate::model::digest::Digest;
use crate::model::job::Tries;
use crate::os::disk;
use crate::pace::{Charge, Cost, Key};

/// Times are microseconds since 1970.
const TABLES: &str = "
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        state INTEGER NOT NULL,
        place INTEGER NOT NULL,  -- Waiting jobs are served in this order.
        line BLOB,
        checksum INTEGER,
        attempts INTEGER NOT NULL DEFAULT 0,
        retries_used INTEGER NOT NULL DEFAULT 0,
        cause TEXT,
        changed INTEGER,
        added_as BLOB,           -- The digest of the --id of leaky add.
        run_as BLOB              -- The digest of the --id of the worker.
    );
    CREATE INDEX by_state ON jobs (state, place);
    CREATE UNIQUE INDEX by_added_as ON jobs (added_as) WHERE added_as IS NOT NULL;
    CREATE UNIQUE INDEX by_run_as ON jobs (run_as) WHERE run_as IS NOT NULL;

    CREATE TABLE counts (state INTEGER PRIMARY KEY, jobs INTEGER NOT NULL);
    INSERT INTO counts VALUES (0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (5, 0);
    CREATE TRIGGER count_added AFTER INSERT ON jobs BEGIN
        UPDATE counts SET jobs = jobs + 1 WHERE state = new.state;
    END;
    CREATE TRIGGER count_moved AFTER UPDATE OF state ON jobs BEGIN
        UPDATE counts SET jobs = jobs - 1 WHERE state = old.state;
        UPDATE counts SET jobs = jobs + 1 WHERE state = new.state;
    END;
    CREATE TRIGGER count_forgotten AFTER DELETE ON jobs BEGIN
        UPDATE counts SET jobs = jobs - 1 WHERE state = old.state;
    END;

    CREATE TABLE starts (launched INTEGER, key BLOB, lines INTEGER, bytes INTEGER, points INTEGER);
    CREATE INDEX by_launch ON starts (launched);
    CREATE TABLE waits (key BLOB PRIMARY KEY, asked INTEGER, length INTEGER) WITHOUT ROWID;

    CREATE TABLE queue (last_id INTEGER, last_place INTEGER, syncs INTEGER, settings TEXT);
    INSERT INTO queue VALUES (0, 0, 0, '{}');
    PRAGMA user_version = 2;
";

const SELECT_JOB: &str =
    "SELECT id, place, line, checksum, state, attempts, retries_used, cause FROM jobs";

/// Whoever opens the database alone has to read its write-ahead log, and emptying that takes
/// syncs. So it is emptied at the end only once it is larger than this.
const SHORT_LOG: u64 = 256 << 10;

/// Another process's transaction is waited for in these steps, for about a minute.
const BUSY_STEP: Duration = Duration::from_micros(500);
const MOST_BUSY_STEPS: i32 = 100_000;

/// Old rows are deleted this many at a time, so that nobody waits long for the database.
const FORGET_AT_ONCE: usize = 2000;

pub struct StoredJob {
    pub id: JobId,
    pub place: u64,
    /// There is none if it is damaged, or was forgotten under format 1.
    pub line: Option<Vec<u8>>,
    pub life: Life,
}

/// The last id and the last place that have been given out.
#[derive(Clone, Copy)]
pub struct LastGiven {
    pub id: u64,
    pub place: u64,
}

pub struct Database(Connection);

pub fn is_damage(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<rusqlite::Error>() {
        Some(error) => error.sqlite_error_code().is_none_or(|code| {
            // An emptied file lacks the tables, which SQLite gives no code of its own.
            [
                ErrorCode::DatabaseCorrupt,
                ErrorCode::NotADatabase,
                ErrorCode::Unknown,
            ]
            .contains(&code)
        }),
        None => error.is::<serde_json::Error>(),
    }
}

/// Whether a transaction was written, and failed only in its sync. It may then still take effect.
pub fn is_failed_sync(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<rusqlite::Error>();
    let error = error.and_then(rusqlite::Error::sqlite_error);
    error.is_some_and(|error| error.extended_code.get() == ffi::SQLITE_IOERR_FSYNC)
}

fn micros(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_micros() as i64
}

/// Times are rounded down when they are stored, so they are rounded up here.
fn time_of(micros: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(micros) + Duration::from_micros(1)
}

fn checksum(line: &[u8]) -> i32 {
    Digest::of(line).0 as i32
}

/// The common account has an empty key.
fn key_bytes(key: Option<Key>) -> Vec<u8> {
    key.map_or(Vec::new(), |key| Digest::from(key).to_bytes().into())
}

fn key_in(bytes: Vec<u8>) -> Option<Key> {
    Some(Digest::from_bytes(bytes.try_into().ok()?).into())
}

fn job_in(row: &Row) -> Result<StoredJob> {
    let line: Option<Vec<u8>> = row.get(2)?;
    let stored_checksum: Option<i32> = row.get(3)?;
    let state = JobState::ALL.get(row.get::<_, usize>(4)?);
    let cause: Option<String> = row.get(7)?;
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
            cause: cause.map(|json| serde_json::from_str(&json)).transpose()?,
        },
    })
}

impl Database {
    /// Makes the file and its tables, as far as they are not there.
    pub fn create(path: &Path) -> Result<Self> {
        // SQLite gives its other files the mode of this one.
        disk::open_to_append(path)?;
        let database = Self::open(path)?;
        database.0.pragma_update(None, "journal_mode", "WAL")?;
        let version: u32 = database.value("PRAGMA user_version", [])?;
        if version == 0 {
            database.write(Durability::Synced, || {
                Ok(database.0.execute_batch(TABLES)?)
            })?;
        }
        Ok(database)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // A relative path that starts with `file:` would be read as a URI.
        let mut connection = Connection::open_with_flags(Path::new(".").join(path), flags)?;
        connection.busy_handler(Some(|steps| {
            std::thread::sleep(BUSY_STEP);
            steps < MOST_BUSY_STEPS
        }))?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.set_prepared_statement_cache_capacity(32);
        connection.execute_batch("PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY")?;
        Ok(Self(connection))
    }

    fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(values)?)
    }

    fn value<T: rusqlite::types::FromSql>(&self, sql: &str, values: impl Params) -> Result<T> {
        let mut statement = self.0.prepare_cached(sql)?;
        Ok(statement.query_row(values, |row| row.get(0))?)
    }

    /// Begins a transaction that keeps other writers out. Without a commit it is undone.
    pub fn begin(&self, durability: Durability) -> Result<()> {
        self.0.execute_batch(match durability {
            Durability::Written => "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE",
            Durability::Synced => "PRAGMA synchronous = FULL; BEGIN IMMEDIATE",
        })?;
        Ok(())
    }

    pub fn commit(&self, durability: Durability) -> Result<()> {
        // SQLite syncs only a transaction that changes something, and earlier ones depend on that.
        if durability == Durability::Synced {
            self.run("UPDATE queue SET syncs = syncs + 1", [])?;
        }
        self.run("COMMIT", [])?;
        Ok(())
    }

    /// Makes all the changes of `change`, or none.
    pub fn write<R>(
        &self,
        durability: Durability,
        change: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        self.begin(durability)?;
        let written = change().and_then(|result| self.commit(durability).map(|()| result));
        if written.is_err() {
            self.roll_back();
        }
        written
    }

    /// Undoes a transaction that has failed, unless SQLite has done so itself.
    pub fn roll_back(&self) {
        let _ = self.run("ROLLBACK", []);
    }

    /// Makes all later reads see the database as it is now.
    pub fn freeze(&self) -> Result<()> {
        self.run("BEGIN", []).map(drop)
    }

    pub fn settings(&self) -> Result<Settings> {
        let json: String = self.value("SELECT settings FROM queue", [])?;
        Ok(serde_json::from_str(&json)?)
    }

    pub fn set_settings(&self, settings: &Settings) -> Result<()> {
        let json = serde_json::to_string(settings)?;
        self.run("UPDATE queue SET settings = ?", [json]).map(drop)
    }

    /// Keeps what a verb asks for.
    pub fn steer(&self, request: &Request) -> Result<()> {
        if matches!(request, Request::Unpause) {
            self.run("DELETE FROM waits", [])?;
        }
        let mut settings = self.settings()?;
        settings.follow(request);
        self.set_settings(&settings)
    }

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
            .0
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
        let mut jobs = Vec::new();
        self.select("state = ? ORDER BY place", [state as u8], |job| {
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

    pub fn add_start(&self, charge: Charge, launched: Option<SystemTime>) -> Result<()> {
        let key = key_bytes(Some(charge.key).filter(|&key| key != Key::default()));
        let Cost {
            lines,
            bytes,
            points,
        } = charge.cost;
        let values = params![launched.map(micros), key, lines, bytes, points];
        self.run("INSERT INTO starts VALUES (?, ?, ?, ?, ?)", values)?;
        Ok(())
    }

    /// Says that the starts with no time yet had been launched by `time`.
    pub fn date_starts(&self, time: SystemTime) -> Result<()> {
        let sql = "UPDATE starts SET launched = ? WHERE launched IS NULL";
        self.run(sql, [micros(time)]).map(drop)
    }

    pub fn add_wait(&self, key: Option<Key>, asked: SystemTime, wait: Duration) -> Result<()> {
        let sql = "INSERT INTO waits VALUES (?1, ?2, ?3) ON CONFLICT DO \
                   UPDATE SET asked = ?2, length = ?3 WHERE ?2 + ?3 > asked + length";
        let values = params![key_bytes(key), micros(asked), wait.as_micros() as i64];
        self.run(sql, values).map(drop)
    }

    pub fn has_starts_before(&self, time: SystemTime) -> Result<bool> {
        let mut statement = self.0.prepare("SELECT 1 FROM starts WHERE launched < ?")?;
        Ok(statement
            .query_row([micros(time)], |_| Ok(()))
            .optional()?
            .is_some())
    }

    /// Recalls the starts since a time, and the waits.
    pub fn recall(&self, since: SystemTime, recall: &mut Recall) -> Result<()> {
        let sql = "SELECT * FROM starts WHERE launched >= ? OR launched IS NULL \
                   ORDER BY launched NULLS LAST";
        let mut starts = self.0.prepare(sql)?;
        let mut rows = starts.query([micros(since)])?;
        while let Some(row) = rows.next()? {
            let cost = Cost {
                lines: row.get(2)?,
                bytes: row.get(3)?,
                points: row.get(4)?,
            };
            let charge = Charge::new(key_in(row.get(1)?).unwrap_or_default(), cost);
            recall.start(charge, row.get::<_, Option<u64>>(0)?.map(time_of));
        }
        let mut waits = self.0.prepare("SELECT * FROM waits")?;
        let mut rows = waits.query([])?;
        while let Some(row) = rows.next()? {
            let wait = Duration::from_micros(row.get(2)?);
            recall.wait(key_in(row.get(0)?), time_of(row.get(1)?), wait);
        }
        Ok(())
    }

    /// Deletes some of the jobs that were settled before one time, and of the starts and waits from
    /// before another. The last of those starts stays, to show that there were any. Returns whether
    /// there may be more.
    pub fn forget(&self, settled: SystemTime, spent: SystemTime) -> Result<bool> {
        let jobs = "DELETE FROM jobs WHERE changed < ?1 AND id IN \
                    (SELECT id FROM jobs WHERE state = ?2 ORDER BY place LIMIT ?3)";
        let starts = "DELETE FROM starts WHERE rowid IN (SELECT rowid FROM starts WHERE \
                      launched < (SELECT max(launched) FROM starts WHERE launched < ?) LIMIT ?)";
        let mut deleted = self.run(starts, params![micros(spent), FORGET_AT_ONCE])?;
        for state in [JobState::Ok, JobState::Cancelled] {
            deleted += self.run(jobs, params![micros(settled), state as u8, FORGET_AT_ONCE])?;
        }
        self.run(
            "DELETE FROM waits WHERE asked + length < ?",
            [micros(spent)],
        )?;
        Ok(deleted > 0)
    }

    pub fn clear(&self) -> Result<()> {
        Ok(self
            .0
            .execute_batch("DELETE FROM jobs; DELETE FROM starts")?)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let log = format!("{}-wal", self.0.path().unwrap_or_default());
        let is_long = std::fs::metadata(log).is_ok_and(|log| log.len() > SHORT_LOG);
        let skips_checkpoint = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
        let _ = self.0.set_db_config(skips_checkpoint, !is_long);
    }
}
