//! Migrates a queue of format 1, which had a file for each job, in a folder for each state.
//!
//! The jobs are copied into the database. Emptying the file `accepted` then keeps 0.2.0 from adding
//! more, and so is the moment at which the copy takes over. A migration that is cut off before that
//! begins again, and one that is cut off later is finished.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::database::{Database, LastAssigned};
use super::labels::JobLabels;
use super::settings::{QueueCapacity, Settings};
use super::{DATABASE, Queue};
use crate::journal::Durability;
use crate::journal::life::{JobState, Life};
use crate::model::cause::Cause;
use crate::model::chunk::LineNumber;
use crate::model::digest::Digest;
use crate::os::disk;
use crate::pace::{Change, Charge, Cost, Rules};

const ACCEPTED: &str = "accepted";

const FOLDERS: [(&str, JobState); 6] = [
    ("waiting", JobState::Waiting),
    ("retrying", JobState::Waiting),
    ("running", JobState::Running),
    ("failed", JobState::Failed),
    ("unknown", JobState::Unknown),
    ("ok", JobState::Ok),
];

/// Format 1 dated a start before its sync, and promised that it was made within this time.
const LAUNCHED_WITHIN: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct OldSettings {
    capacity: u64,
    limits: Option<Change>,
}

/// A job's file holds a checksum, its line, and one of these for each start.
#[derive(Deserialize)]
struct OldStart {
    attempt: u16,
    time: u64,
    key: Digest,
    lines: u64,
    bytes: u64,
    points: u64,
}

pub fn has_leftovers(queue: &Queue) -> bool {
    queue.file(ACCEPTED).exists()
}

/// Copies the jobs into the database, unless that has been done. The caller has locked the folder.
pub fn copy_into_database(queue: &Queue) -> Result<()> {
    let _worker = match queue.try_lock()? {
        Ok(lock) => lock,
        Err(pid) => {
            bail!("a worker of leaky 0.2.0 is running, with the process id {pid}: stop it")
        }
    };
    let accepted = File::options().write(true).open(queue.file(ACCEPTED))?;
    accepted.lock()?;
    let last_id = fs::read_to_string(queue.file(ACCEPTED))?;
    if last_id.is_empty() {
        let is_copied = queue.file(DATABASE).exists();
        ensure!(is_copied, "its file {ACCEPTED} is damaged");
        return Ok(());
    }
    let last_id = last_id.trim().parse();
    copy(queue, last_id.context("its file accepted is damaged")?)?;
    accepted.set_len(0)?;
    Ok(disk::sync(&accepted)?)
}

pub fn remove_leftovers(queue: &Queue) {
    for (folder, _) in FOLDERS {
        let _ = fs::remove_dir_all(queue.file(folder));
    }
    for file in ["taken", "settings.json", ACCEPTED] {
        let _ = fs::remove_file(queue.file(file));
    }
}

fn copy(queue: &Queue, last_id: u64) -> Result<()> {
    let database = Database::create(&queue.file(DATABASE))?;
    database.write(Durability::Synced, || {
        database.clear()?;
        for (name, state) in FOLDERS {
            copy_folder(&database, &queue.file(name), state, last_id)?;
        }
        database.set_last_assigned(LastAssigned {
            id: last_id,
            place: last_id,
        })?;
        database.set_settings(&settings(queue).unwrap_or_default())
    })
}

fn settings(queue: &Queue) -> Option<Settings> {
    let json = fs::read(queue.file("settings.json")).ok()?;
    let OldSettings { capacity, limits } = serde_json::from_slice(&json).ok()?;
    Some(Settings {
        capacity: Some(QueueCapacity {
            jobs: capacity,
            wait: None,
        }),
        limits: Rules::default().changed(&limits.unwrap_or_default()).ok()?,
        ..Settings::default()
    })
}

/// The paths in a folder in order, so that an hour's jobs come before the list of their ids.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<_>>()?,
    };
    paths.sort();
    Ok(paths)
}

fn copy_folder(database: &Database, folder: &Path, state: JobState, last_id: u64) -> Result<()> {
    // A file past the last id was left by a producer that gave no receipt for it.
    let id_named = |name: &str| {
        let id = name.parse().ok().filter(|_| !name.starts_with(['0', '+']));
        id.filter(|&id| id <= last_id).map(LineNumber)
    };
    for path in entries(folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if state == JobState::Ok && path.is_dir() {
            copy_folder(database, &path, state, last_id)?;
        } else if state == JobState::Ok && name.ends_with(".ids") {
            for id in fs::read_to_string(&path)?.lines().filter_map(id_named) {
                copy_job(database, id, state, b"")?;
            }
        } else if let Some(id) = id_named(&name).filter(|_| path.is_file()) {
            copy_job(database, id, state, &fs::read(&path)?)?;
        }
    }
    Ok(())
}

fn copy_job(database: &Database, id: LineNumber, state: JobState, file: &[u8]) -> Result<()> {
    let mut lines = file.split(|&byte| byte == b'\n');
    let checksum = lines.next().unwrap_or_default();
    let is_whole = |line: &&[u8]| Digest::of(line).to_string().as_bytes() == checksum;
    let line = lines.next().filter(is_whole);
    // A power cut may have left a job in two folders, and the later state stands.
    if database.job(id)?.is_none() {
        database.insert(id, id.0, line, None, JobLabels::default())?;
    }

    let mut life = Life {
        state,
        ..Life::default()
    };
    let now = SystemTime::now();
    for start in lines.flat_map(serde_json::from_slice::<OldStart>) {
        life.tries.attempts = start.attempt;
        let cost = Cost {
            lines: start.lines,
            bytes: start.bytes,
            points: start.points,
        };
        let launched = UNIX_EPOCH + Duration::from_micros(start.time) + LAUNCHED_WITHIN;
        database.add_start(Charge::new(start.key.into(), cost), Some(launched.min(now)))?;
    }
    // Each attempt but the first was a retry, and so is the one that a job waits for.
    let first = u16::from(state != JobState::Waiting);
    life.tries.retries_used = life.tries.attempts.saturating_sub(first);
    life.cause = match state {
        JobState::Unknown => Some(Cause::cut_off().into()),
        JobState::Failed => Some(Box::new(Cause {
            uncertain: life.tries.attempts > 0,
            ..Cause::refusal("0.2.0 did not keep the cause")
        })),
        _ => None,
    };
    database.set_life(id, &life, now)
}
