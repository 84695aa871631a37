//! A private file that grows by whole records.
//!
//! Small records are gathered with [`AppendFile::append`] and written by a flush. A record of any
//! size that must be on the disk at once goes through [`AppendFile::commit`].

use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::model::framing::Framing;
use crate::os::descriptor::Descriptor;
use crate::os::{disk, fd};

/// A buffer that has grown past this is written without waiting for a flush.
const BUFFER_SIZE: usize = 256 << 10;

pub struct AppendFile {
    pub file: Arc<File>,
    /// The same file, for writes that a signal can get out of if it is a pipe.
    descriptor: Descriptor,
    pub path: PathBuf,
    pub is_regular: bool,
    framing: Framing,
    buffer: Vec<u8>,
    /// Whether the end of the file has been checked for a missing terminator.
    is_end_checked: bool,
    is_folder_synced: bool,
    written: u64,
    error: Option<io::Error>,
}

impl AppendFile {
    pub fn open(path: &Path, framing: Framing) -> io::Result<Self> {
        let file = disk::open_to_append(path)?;
        Ok(Self {
            descriptor: Descriptor::own(file.try_clone()?)?,
            is_regular: file.metadata()?.is_file(),
            file: file.into(),
            path: path.into(),
            framing,
            buffer: Vec::new(),
            is_end_checked: false,
            is_folder_synced: false,
            written: 0,
            error: None,
        })
    }

    /// Takes a regular file for this run alone. Returns false if another run has it.
    pub fn lock(&self) -> bool {
        !self.is_regular || !matches!(self.file.try_lock(), Err(TryLockError::WouldBlock))
    }

    /// Adds what `write` writes, terminated. Nothing is added once a write has failed.
    pub fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if self.has_failed() {
            return;
        }
        write(&mut self.buffer);
        self.buffer
            .extend(self.framing.missing_terminator(&self.buffer));
        if self.buffer.len() > BUFFER_SIZE {
            // A failure is remembered, and the next flush reports it.
            self.write_buffer();
        }
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// Once a write has failed, the file keeps its whole records and every flush fails.
    pub fn flush(&mut self) -> Result<()> {
        self.write_buffer();
        match &self.error {
            Some(error) => Err(cannot_write(&self.path, error)),
            None => Ok(()),
        }
    }

    /// Flushes, and returns what waits for the disk. That may be called from any thread.
    pub fn flush_for_sync(&mut self) -> Result<impl FnOnce() -> Result<()> + Send + use<>> {
        self.flush()?;
        self.sync_folder();
        let (file, path) = (Arc::clone(&self.file), self.path.clone());
        Ok(move || disk::sync(&file).map_err(|error| cannot_write(&path, &error)))
    }

    /// How many of the gathered records have been written.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Adds what `write` writes, and waits for the disk. A failure leaves no part of it behind.
    pub fn commit(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        self.terminate_last_record()?;
        let mut done = 0;
        let mut buffered = BufWriter::new(self.descriptor.counting(&mut done));
        let mut result = write(&mut buffered).and_then(|()| buffered.flush());
        // After a failure, what is left in the buffer must not be tried again.
        drop(buffered.into_parts());
        if result.is_ok() && self.is_regular {
            self.sync_folder();
            result = disk::sync(&self.file);
        }
        if result.is_err() {
            fd::truncate_last(&self.file, done as usize);
        }
        result
    }

    fn write_buffer(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        let mut done = 0;
        let result = self
            .terminate_last_record()
            .and_then(|()| self.descriptor.counting(&mut done).write_all(&self.buffer));
        self.error = result.err();
        let done = &self.buffer[..done as usize];
        fd::truncate_last(&self.file, done.len() - self.framing.whole(done));
        self.written += self.framing.count(done) as u64;
        self.buffer.clear();
    }

    /// Ends the last record of a file that stops in the middle of one, as one that was cut off or
    /// edited may.
    pub fn terminate_last_record(&mut self) -> io::Result<()> {
        if self.is_regular
            && !self.is_end_checked
            && let Some(end) = self.file.metadata()?.len().checked_sub(1)
            && let Ok(readable) = File::open(&self.path)
        {
            let mut last = [0];
            readable.read_exact_at(&mut last, end)?;
            let terminator = self.framing.missing_terminator(&last);
            self.descriptor.write_all(terminator.as_slice())?;
        }
        self.is_end_checked = true;
        Ok(())
    }

    fn sync_folder(&mut self) {
        if !self.is_folder_synced {
            // Some file systems cannot sync a folder, and then have no need to.
            let _ = disk::sync_folder_of(&self.path);
            self.is_folder_synced = true;
        }
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot write to {}: {error}", path.display())
}
