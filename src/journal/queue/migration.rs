//! Brings a queue of an earlier format up to date. The version file is written last, and every step
//! before that can be repeated, so a migration survives a kill.

use std::fs;
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

use super::database::Database;
use super::{DATABASE, FORMAT_VERSION, Queue, format_1};

pub fn is_needed(queue: &Queue) -> Result<bool> {
    Ok(queue.version()? < FORMAT_VERSION || format_1::has_leftovers(queue))
}

pub fn migrate(queue: &Queue) -> Result<()> {
    queue.check_owner()?;
    let _folder = queue.lock_folder()?;
    let version = queue.version()?;
    if version == 1 {
        format_1::copy_into_database(queue)?;
    }
    if version < FORMAT_VERSION {
        Database::open(&queue.file(DATABASE))?.upgrade()?;
        queue.write_version()?;
    }
    format_1::remove_leftovers(queue);
    Ok(())
}

/// Copies a queue's folder, so that a dry run can migrate the copy.
pub fn scratch_copy(folder: &Path) -> Result<TempDir> {
    let copy = tempfile::Builder::new().prefix("leaky-queue-").tempdir()?;
    copy_files(folder, copy.path())?;
    Ok(copy)
}

fn copy_files(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, copy) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() && entry.file_name() != "lost+found" {
            fs::create_dir(&copy)?;
            copy_files(&entry.path(), &copy)?;
        } else if kind.is_file() {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
