//! A private file that grows by whole records.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::chunk::Terminator;
use crate::os::fd;

/// A buffer that has grown past this is written without waiting for a flush.
const BUFFER: usize = 256 << 10;

pub struct AppendFile {
    pub file: File,
    pub path: PathBuf,
    terminator: Terminator,
    buffer: Vec<u8>,
    /// The file ends in mid-record, as one that was cut off or edited may.
    unterminated: bool,
    written: u64,
    error: Option<io::Error>,
}

impl AppendFile {
    pub fn open(path: &Path, terminator: Terminator) -> Result<Self> {
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        let mut last = [terminator.byte()];
        let metadata = file.metadata()?;
        if let Some(at) = metadata.len().checked_sub(1).filter(|_| metadata.is_file()) {
            let _ = File::open(path).and_then(|file| file.read_at(&mut last, at));
        }
        let unterminated = last != [terminator.byte()];
        Ok(Self {
            file,
            path: path.into(),
            terminator,
            buffer: Vec::new(),
            unterminated,
            written: 0,
            error: None,
        })
    }

    /// Adds what `write` writes, terminated.
    #[inline]
    pub fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.buffer);
        if self.buffer.last() != Some(&self.terminator.byte()) {
            self.buffer.push(self.terminator.byte());
        }
        if self.buffer.len() > BUFFER {
            self.flush();
        }
    }

    /// After a failure, the file keeps its whole records and takes no more.
    pub fn flush(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        if std::mem::take(&mut self.unterminated) {
            self.error = self.file.write_all(&[self.terminator.byte()]).err();
        }
        let mut done = 0;
        while done < self.buffer.len() && self.error.is_none() {
            match self.file.write(&self.buffer[done..]) {
                Ok(0) => self.error = Some(ErrorKind::WriteZero.into()),
                Ok(written) => done += written,
                Err(error) => self.error = Some(error),
            }
        }
        fd::unwrite(
            &self.file,
            done - self.terminator.whole(&self.buffer[..done]),
        );
        self.written += self.terminator.count(&self.buffer[..done]) as u64;
        self.buffer.clear();
    }

    /// Flushes, and waits for the disk.
    pub fn sync(&mut self) {
        self.flush();
        self.error = self
            .error
            .take()
            .or_else(|| rustix::fs::fsync(&self.file).err().map(Into::into));
    }

    /// How many records this run has written.
    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn error(&self) -> Option<String> {
        self.error
            .as_ref()
            .map(|error| format!("cannot write to {}: {error}", self.path.display()))
    }
}
