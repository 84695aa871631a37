//! A file beside the database that says how many synced transactions it has had, at least.
//!
//! SQLite takes damage in its write-ahead log for the end of the log, and drops the rest without a
//! word. This count shows that. It is written after the sync, so it may lag but is never ahead, and
//! needs no sync of its own.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::os::disk;

pub struct SyncCounter(Option<File>);

impl SyncCounter {
    pub fn path(database: &Path) -> PathBuf {
        database.with_extension("db-synced")
    }

    pub fn create(database: &Path) -> io::Result<()> {
        disk::open_to_append(&Self::path(database))?.set_len(0)
    }

    pub fn open(database: &Path) -> Self {
        let mut options = File::options();
        Self(
            options
                .read(true)
                .write(true)
                .open(Self::path(database))
                .ok(),
        )
    }

    /// The count is written twice, so that a reader can detect a write that is half done.
    pub fn note(&self, syncs: u64) {
        if let Some(file) = &self.0 {
            let _ = file.write_all_at([syncs.to_le_bytes(); 2].as_flattened(), 0);
        }
    }

    /// Gives 0 if the count is not known.
    pub fn syncs(&self) -> u64 {
        let mut copies = [[0; 8]; 2];
        let read = |file: &File| file.read_exact_at(copies.as_flattened_mut(), 0).is_ok();
        if self.0.as_ref().is_some_and(read) && copies[0] == copies[1] {
            return u64::from_le_bytes(copies[0]);
        }
        0
    }
}
