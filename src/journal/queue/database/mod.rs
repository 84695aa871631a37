//! A queue's database: its tables, the connection, and transactions.

mod jobs;
mod spending;
mod witness;

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

use anyhow::{Result, anyhow, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, ffi, params};

pub use jobs::{LastGiven, StoredJob};

use self::witness::Witness;
use super::settings::Settings;
use crate::control::Request;
use crate::journal::Durability;
use crate::journal::life::JobState;
use crate::os::disk;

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
    CREATE TABLE outages (key BLOB PRIMARY KEY, since INTEGER) WITHOUT ROWID;

    CREATE TABLE queue (last_id INTEGER, last_place INTEGER, syncs INTEGER, settings TEXT);
    INSERT INTO queue VALUES (0, 0, 0, '{}');
    PRAGMA user_version = 2;
";

/// Whoever opens the database alone has to read its write-ahead log, and emptying that takes
/// syncs. So it is emptied at the end only once it is larger than this.
const SHORT_LOG: u64 = 256 << 10;

/// Another process's transaction is waited for in these steps, for about a minute.
const BUSY_STEP: Duration = Duration::from_micros(500);
const MOST_BUSY_STEPS: i32 = 100_000;

/// Old rows are deleted this many at a time, so that nobody waits long for the database.
const FORGET_AT_ONCE: usize = 2000;

pub struct Database {
    connection: Connection,
    witness: Witness,
}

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

/// Gives an error of SQLite as one message, and a full disk in the system's own words.
pub fn reword(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<rusqlite::Error>() {
        Some(error) if error.sqlite_error_code() == Some(ErrorCode::DiskFull) => {
            io::Error::from_raw_os_error(libc::ENOSPC).into()
        }
        Some(error) => anyhow!("{error}"),
        None => error,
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

impl Database {
    /// Makes the file and its tables, as far as they are not there.
    pub fn create(path: &Path) -> Result<Self> {
        // SQLite gives its other files the mode of this one.
        disk::open_to_append(path)?;
        Witness::create(path)?;
        let database = Self::connect(path)?;
        database
            .connection
            .pragma_update(None, "journal_mode", "WAL")?;
        let version: u32 = database.value("PRAGMA user_version", [])?;
        if version == 0 {
            database.write(Durability::Synced, || {
                Ok(database.connection.execute_batch(TABLES)?)
            })?;
        }
        Ok(database)
    }

    /// Opens the database, unless it has lost something that was synced.
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite would take an empty file for a new database, and delete the log beside it.
        let is_there = path.metadata().is_ok_and(|file| file.len() > 0);
        ensure!(
            is_there,
            "it is damaged: {} is missing or empty",
            path.display()
        );
        let database = Self::connect(path)?;
        let witnessed = database.witness.syncs();
        ensure!(
            witnessed <= database.value("SELECT syncs FROM queue", [])?,
            "it is damaged: its last changes are gone. Restore the folder from a copy, or empty {} \
             to go on, though jobs may then be missing or run again",
            Witness::path(path).display()
        );
        Ok(database)
    }

    fn connect(path: &Path) -> Result<Self> {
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
        Ok(Self {
            connection,
            witness: Witness::open(path),
        })
    }

    fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(values)?)
    }

    fn value<T: rusqlite::types::FromSql>(&self, sql: &str, values: impl Params) -> Result<T> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_row(values, |row| row.get(0))?)
    }

    /// Begins a transaction that keeps other writers out. Without a commit it is undone.
    pub fn begin(&self, durability: Durability) -> Result<()> {
        self.connection.execute_batch(match durability {
            Durability::Written => "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE",
            Durability::Synced => "PRAGMA synchronous = FULL; BEGIN IMMEDIATE",
        })?;
        Ok(())
    }

    pub fn commit(&self, durability: Durability) -> Result<()> {
        if durability == Durability::Written {
            return self.run("COMMIT", []).map(drop);
        }
        // SQLite syncs only a transaction that changes something, and earlier ones depend on that.
        self.run("UPDATE queue SET syncs = syncs + 1", [])?;
        let syncs = self.value("SELECT syncs FROM queue", [])?;
        self.run("COMMIT", [])?;
        self.witness.note(syncs);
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
            .connection
            .execute_batch("DELETE FROM jobs; DELETE FROM starts")?)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let log = format!("{}-wal", self.connection.path().unwrap_or_default());
        let is_long = fs::metadata(log).is_ok_and(|log| log.len() > SHORT_LOG);
        let skips_checkpoint = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
        let _ = self.connection.set_db_config(skips_checkpoint, !is_long);
    }
}
