//! A queue's database: its tables, the connection, and transactions.

mod jobs;
mod labels;
mod spending;
mod sync_counter;

use std::cell::OnceCell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, ffi, params};

pub use jobs::{LastAssigned, StoredJob};
pub use spending::StartRow;

use self::jobs::SUSPECT;
use self::sync_counter::SyncCounter;
use super::settings::Settings;
use crate::control::Request;
use crate::journal::Durability;
use crate::journal::life::JobState;
use crate::os::disk;

/// The tables of format 2. Times are microseconds since 1970.
const FORMAT_2: &str = "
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
    CREATE TABLE outages (key BLOB PRIMARY KEY, since INTEGER) WITHOUT ROWID;  -- Only for 0.3.0.

    CREATE TABLE queue (last_id INTEGER, last_place INTEGER, syncs INTEGER, settings TEXT);
    INSERT INTO queue VALUES (0, 0, 0, '{}');
    PRAGMA user_version = 2;
";

/// What format 3 adds. A job that is there already has been waiting since `now`.
fn format_3(now: SystemTime) -> String {
    let now = micros(now);
    format!(
        "ALTER TABLE jobs ADD since INTEGER DEFAULT {now};  -- When it was given its place.
        ALTER TABLE jobs ADD key BLOB;   -- The digests of the last worker's --key and --id.
        ALTER TABLE jobs ADD name BLOB;
        CREATE INDEX by_key ON jobs (key, state, place) WHERE key IS NOT NULL;
        CREATE INDEX by_name ON jobs (name) WHERE name IS NOT NULL;
        CREATE INDEX suspects ON jobs (place) WHERE {SUSPECT};
        PRAGMA user_version = 3;"
    )
}

/// The first process to open the database has to read its write-ahead log (WAL), but a checkpoint,
/// which empties that, takes syncs. So closing the database makes one only if the WAL is larger
/// than this.
const MAX_KEPT_WAL: u64 = 256 << 10;

/// A checkpoint holds a worker up for three syncs, so a worker lets the WAL grow to 32 MB.
const WORKER_WAL_PAGES: u32 = 8192;

/// A change of more rows than this leaves a WAL that is worth truncating, even after a wait.
const LARGE_CHANGE: u64 = 10_000;
const TRUNCATE_TIMEOUT: Duration = Duration::from_millis(500);

/// Another process's transaction is waited for in these steps, for about a minute.
const BUSY_STEP: Duration = Duration::from_micros(500);
const MAX_BUSY_STEPS: i32 = 100_000;

/// Old rows are deleted this many at a time, so that nobody waits long for the database.
const MAX_PRUNED_ROWS: usize = 2000;

pub struct Database {
    connection: Connection,
    path: PathBuf,
    /// The write-ahead log, once it has been opened for a sync.
    wal: OnceCell<Arc<File>>,
    sync_counter: Arc<SyncCounter>,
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

/// SQLite calls it an I/O error if it is the index of its WAL that cannot grow.
fn is_full_disk(error: &rusqlite::Error) -> bool {
    error.sqlite_error().is_some_and(|error| {
        error.code == ErrorCode::DiskFull || error.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE
    })
}

/// Gives an error of SQLite as one message, and a full disk in the system's own words.
pub fn reword(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<rusqlite::Error>() {
        Some(error) if is_full_disk(error) => io::Error::from_raw_os_error(libc::ENOSPC).into(),
        Some(error) => anyhow!("{error}"),
        None => error,
    }
}

fn wait_while_busy(steps: i32) -> bool {
    std::thread::sleep(BUSY_STEP);
    steps < MAX_BUSY_STEPS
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
        SyncCounter::create(path)?;
        let database = Self::connect(path)?;
        database
            .connection
            .pragma_update(None, "journal_mode", "WAL")?;
        database.upgrade()?;
        Ok(database)
    }

    /// Makes the tables, or adds what the present format has, in one transaction.
    pub fn upgrade(&self) -> Result<()> {
        self.write(Durability::Synced, || {
            let version: u32 = self.value("PRAGMA user_version", [])?;
            if version < 2 {
                self.connection.execute_batch(FORMAT_2)?;
            }
            if version < 3 {
                self.connection
                    .execute_batch(&format_3(SystemTime::now()))?;
            }
            Ok(())
        })
    }

    /// Opens the database, unless it has lost something that was synced.
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite would take an empty file for a new database, and delete the WAL beside it.
        let is_there = path.metadata().is_ok_and(|file| file.len() > 0);
        ensure!(
            is_there,
            "it is damaged: {} is missing or empty",
            path.display()
        );
        let database = Self::connect(path)?;
        let known_syncs = database.sync_counter.syncs();
        ensure!(
            known_syncs <= database.value("SELECT syncs FROM queue", [])?,
            "it is damaged: its last changes are gone. Restore the folder from a copy, or empty {} \
             to go on, though jobs may then be missing or run again",
            SyncCounter::path(path).display()
        );
        Ok(database)
    }

    fn connect(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // A relative path that starts with `file:` would be read as a URI.
        let mut connection = Connection::open_with_flags(Path::new(".").join(path), flags)?;
        connection.busy_handler(Some(wait_while_busy))?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.set_prepared_statement_cache_capacity(32);
        connection.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY",
        )?;
        Ok(Self {
            connection,
            path: path.into(),
            wal: OnceCell::new(),
            sync_counter: SyncCounter::open(path).into(),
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
    pub fn begin(&self) -> Result<()> {
        self.run("BEGIN IMMEDIATE", []).map(drop)
    }

    /// Makes the transaction outlast a kill.
    fn commit(&self) -> Result<()> {
        self.run("COMMIT", []).map(drop)
    }

    /// Returns what makes the open transaction, and all before it, outlast a power cut. That is to
    /// be called after the commit, from any thread.
    ///
    /// SQLite's own sync would keep other writers out for as long as the disk takes, so this syncs
    /// its write-ahead log instead. SQLite still syncs whenever it moves that into the database.
    pub fn prepare_sync(&self) -> Result<impl FnOnce() -> Result<()> + Send + use<>> {
        self.run("UPDATE queue SET syncs = syncs + 1", [])?;
        let syncs = self.value("SELECT syncs FROM queue", [])?;
        if self.wal.get().is_none() {
            let wal = File::options().write(true).open(self.wal_path())?;
            let _ = self.wal.set(wal.into());
        }
        let (wal, sync_counter) = (self.wal.get().cloned(), Arc::clone(&self.sync_counter));
        Ok(move || {
            wal.map_or(Ok(()), |wal| disk::sync(&wal))?;
            sync_counter.note(syncs);
            Ok(())
        })
    }

    pub fn commit_and_sync(&self) -> Result<()> {
        let sync = self.prepare_sync()?;
        self.commit()?;
        sync()
    }

    fn wal_path(&self) -> OsString {
        let mut path = self.path.clone().into_os_string();
        path.push("-wal");
        path
    }

    /// Lets the write-ahead log grow as a worker needs.
    pub fn prepare_for_worker(&self) -> Result<()> {
        Ok((self.connection).pragma_update(None, "wal_autocheckpoint", WORKER_WAL_PAGES)?)
    }

    /// Empties the file of the write-ahead log after a large change, unless others are using it.
    pub fn truncate_wal(&mut self) {
        if self.connection.total_changes() > LARGE_CHANGE {
            let _ = self.connection.busy_timeout(TRUNCATE_TIMEOUT);
            let _ = self.value::<i64>("PRAGMA wal_checkpoint(TRUNCATE)", []);
            let _ = self.connection.busy_handler(Some(wait_while_busy));
        }
    }

    /// Makes all the changes of `change`, or none.
    pub fn write<R>(
        &self,
        durability: Durability,
        change: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        self.begin()?;
        let commit = match durability {
            Durability::Written => Self::commit,
            Durability::Synced => Self::commit_and_sync,
        };
        let written = change().and_then(|result| commit(self).map(|()| result));
        if written.is_err() {
            // This fails if SQLite has undone the transaction itself.
            let _ = self.run("ROLLBACK", []);
        }
        written
    }

    /// Makes all later reads see the database as it is now.
    pub fn begin_snapshot(&self) -> Result<()> {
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

    /// Applies a verb's request to the stored settings.
    pub fn steer(&self, request: &Request) -> Result<()> {
        if matches!(request, Request::Unpause) {
            self.run("DELETE FROM waits", [])?;
        }
        let mut settings = self.settings()?;
        settings.follow(request);
        self.set_settings(&settings)
    }

    /// Deletes some of the jobs that became ok or cancelled before `ended`, and some of the starts
    /// and waits from before `spent`. The last of those starts stays, to show that there were any.
    /// Returns whether there may be more to delete.
    pub fn prune(&self, ended: SystemTime, spent: SystemTime) -> Result<bool> {
        let jobs = "DELETE FROM jobs WHERE changed < ?1 AND id IN \
                    (SELECT id FROM jobs WHERE state = ?2 ORDER BY place LIMIT ?3)";
        let starts = "DELETE FROM starts WHERE rowid IN (SELECT rowid FROM starts WHERE \
                      launched < (SELECT max(launched) FROM starts WHERE launched < ?) LIMIT ?)";
        let mut deleted = self.run(starts, params![micros(spent), MAX_PRUNED_ROWS])?;
        for state in [JobState::Ok, JobState::Cancelled] {
            deleted += self.run(jobs, params![micros(ended), state as u8, MAX_PRUNED_ROWS])?;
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
        let is_long = fs::metadata(self.wal_path()).is_ok_and(|wal| wal.len() > MAX_KEPT_WAL);
        let skips_checkpoint = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
        let _ = self.connection.set_db_config(skips_checkpoint, !is_long);
    }
}
