//! A file that holds what could not be passed on, until a later run moves it to where it belongs.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::append::AppendFile;
use crate::os::disk;
use crate::os::spool::Spool;

/// The file exists only while it holds something.
#[derive(Clone)]
pub struct KeptFile {
    pub path: PathBuf,
    /// Opens the file for the kind of record that it holds.
    pub open: fn(&Path) -> io::Result<AppendFile>,
}

impl KeptFile {
    /// Puts what `write` writes on the disk, whole or not at all.
    pub fn add(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        (self.open)(&self.path)?.commit(write)
    }

    /// What earlier runs have kept, if anything.
    pub fn contents(&self) -> io::Result<Option<Spool>> {
        match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => {
                // Opening it for its records removes one that a kill has cut off.
                (self.open)(&self.path)?;
                Spool::of_file(file?).map(Some)
            }
        }
    }

    /// Forgets the first `moved` bytes of the file's `contents`, which have been passed on.
    pub fn forget(&self, contents: &Spool, moved: u64) -> io::Result<()> {
        if moved == contents.len() {
            fs::remove_file(&self.path)?;
            // Some file systems cannot sync a folder, and then have no need to.
            let _ = disk::sync_folder_of(&self.path);
            Ok(())
        } else if moved > 0 {
            disk::replace(&self.path, |file| contents.copy_to(moved, file))
        } else {
            Ok(())
        }
    }
}
