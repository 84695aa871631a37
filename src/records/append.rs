//! A private file that grows by whole records.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::model::framing::Framing;
use crate::os::descriptor::Descriptor;
use crate::os::{disk, fd};

/// A buffer that has grown past this is written without waiting for a flush.
const BUFFER: usize = 256 << 10;

pub struct AppendFile {
    pub file: File,
    /// The same file, for writes that a signal can get out of if it is a pipe.
    descriptor: Descriptor,
    pub path: PathBuf,
    framing: Framing,
    buffer: Vec<u8>,
    /// The file ends in mid-record, as one that was cut off or edited may.
    missing_terminator: Option<u8>,
    written: u64,
    error: Option<io::Error>,
}

impl AppendFile {
    pub fn open(path: &Path, framing: Framing) -> Result<Self> {
        let file = disk::open_to_append(path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        let mut last = Vec::new();
        let metadata = file.metadata()?;
        if metadata.is_file()
            && metadata.len() > 0
            && let Ok(readable) = File::open(path)
        {
            last.push(0);
            readable.read_exact_at(&mut last, metadata.len() - 1)?;
        }
        let missing_terminator = framing.missing_terminator(&last);
        Ok(Self {
            descriptor: Descriptor::own(file.try_clone()?)?,
            file,
            path: path.into(),
            framing,
            buffer: Vec::new(),
            missing_terminator,
            written: 0,
            error: None,
        })
    }

    /// Adds what `write` writes, terminated. Nothing is added once a write has failed.
    #[inline]
    pub fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if self.has_failed() {
            return;
        }
        write(&mut self.buffer);
        self.buffer
            .extend(self.framing.missing_terminator(&self.buffer));
        if self.buffer.len() > BUFFER {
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
        if let Some(error) = &self.error {
            bail!("cannot write to {}: {error}", self.path.display());
        }
        Ok(())
    }

    fn write_buffer(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        if let Some(terminator) = self.missing_terminator.take() {
            self.error = self.descriptor.write_all(&[terminator]).err();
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
        fd::unwrite(&self.file, done - self.framing.whole(&self.buffer[..done]));
        self.written += self.framing.count(&self.buffer[..done]) as u64;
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
