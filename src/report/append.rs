//! A private file that grows by whole records.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::model::terminator::Terminator;
use crate::os::descriptor::Descriptor;
use crate::os::{disk, fd};

/// A buffer that has grown past this is written without waiting for a flush.
const BUFFER: usize = 256 << 10;

pub struct AppendFile {
    pub file: File,
    /// The same file, for writes that a signal can get out of if it is a pipe.
    descriptor: Descriptor,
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
        let file = disk::open_to_append(path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        let mut last = [terminator.byte()];
        let metadata = file.metadata()?;
        if let Some(at) = metadata.len().checked_sub(1).filter(|_| metadata.is_file()) {
            let _ = File::open(path).and_then(|file| file.read_at(&mut last, at));
        }
        let unterminated = last != [terminator.byte()];
        Ok(Self {
            descriptor: Descriptor::own(file.try_clone()?)?,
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
            // A failure is remembered, and the next flush reports it.
            self.write_buffer();
        }
    }

    /// Once a write has failed, the file keeps its whole records and every flush fails.
    pub fn flush(&mut self) -> Result<()> {
        self.write_buffer();
        if let Some(error) = &self.error {
            bail!("cannot write to {}: {error}", self.path.display());
        }
        Ok(())
    }

    fn write_buffer(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        if std::mem::take(&mut self.unterminated) {
            self.error = self.descriptor.write_all(&[self.terminator.byte()]).err();
        }
        let mut done = 0;
        while done < self.buffer.len() && self.error.is_none() {
            match self.descriptor.write(&self.buffer[done..]) {
                Ok(0) => self.error = Some(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    done += written;
                    self.descriptor.renew_patience();
                }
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
    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        self.error = self.file.sync_data().err();
        self.flush()
    }

    /// How many records this run has written.
    pub fn written(&self) -> u64 {
        self.written
    }
}
