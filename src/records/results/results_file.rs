//! A file of results, which grows only by whole records.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::result_format::{ResultStart, START, VERSION, Verdict};
use crate::model::digest::DigestMap;
use crate::os::descriptor::Descriptor;
use crate::os::disk;

const BUFFER: usize = 64 << 10;

/// The members of a record that a later run reads are within this many bytes of its start.
const START_LENGTH: u64 = 128;

pub struct ResultsFile {
    path: PathBuf,
    descriptor: Descriptor,
    /// The same file if it is a regular one, which can be synced and cut back.
    regular: Option<File>,
}

impl ResultsFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = disk::open_to_append(path)?;
        let mut regular = None;
        if file.metadata()?.is_file() {
            if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                return Err(io::Error::other("another leaky is using it"));
            }
            mend_last_line(&mut file, &File::open(path)?)?;
            // Some file systems cannot sync a folder, and then have no need to.
            let _ = disk::sync_folder_of(path);
            regular = Some(file.try_clone()?);
        }
        Ok(Self {
            path: path.into(),
            descriptor: Descriptor::own(file)?,
            regular,
        })
    }

    /// Adds what `write` writes, and waits for the disk. A failure leaves no part of it behind.
    pub fn append(
        &mut self,
        write: impl FnOnce(&mut BufWriter<&mut Descriptor>) -> io::Result<()>,
    ) -> io::Result<()> {
        let length = match &self.regular {
            Some(file) => file.metadata()?.len(),
            None => 0,
        };
        self.descriptor.renew_patience();
        let mut buffered = BufWriter::with_capacity(BUFFER, &mut self.descriptor);
        let written = write(&mut buffered).and_then(|()| buffered.flush());
        // After a failure, what is left in the buffer must not be tried again.
        let _ = buffered.into_parts();

        let Some(file) = &self.regular else {
            return written;
        };
        let synced = written.and_then(|()| file.sync_data());
        if synced.is_err() {
            let _ = file.set_len(length);
        }
        synced
    }

    /// The last outcome on record for each job.
    pub fn read_outcomes(&self) -> io::Result<DigestMap<Verdict>> {
        let mut outcomes = DigestMap::default();
        if self.regular.is_none() {
            return Ok(outcomes);
        }
        let mut reader = BufReader::with_capacity(BUFFER, File::open(&self.path)?);
        let mut start = Vec::new();
        loop {
            let mut first_bytes = reader.by_ref().take(START_LENGTH);
            if first_bytes.read_until(b'\n', &mut start)? == 0 {
                break;
            }
            if !start.ends_with(b"\n") {
                reader.skip_until(b'\n')?;
            }
            if let Some(start) = ResultStart::of(&start).filter(|start| start.version <= VERSION) {
                outcomes.insert(start.digest, start.outcome);
            }
            start.clear();
        }
        Ok(outcomes)
    }
}

/// Removes a last record that a kill has cut off. Any other last line is given its newline.
fn mend_last_line(file: &mut File, readable: &File) -> io::Result<()> {
    let length = readable.metadata()?.len();
    let start = start_of_last_line(readable, length)?;
    if start == length {
        return Ok(());
    }
    let mut first_bytes = vec![0; START.len().min((length - start) as usize)];
    readable.read_exact_at(&mut first_bytes, start)?;
    let mut rest = BufReader::new(readable);
    rest.seek_relative(start as i64)?;
    let is_whole = serde_json::from_reader::<_, serde::de::IgnoredAny>(rest).is_ok();
    if START.starts_with(&first_bytes) && !is_whole {
        file.set_len(start)
    } else {
        file.write_all(b"\n")
    }
}

fn start_of_last_line(file: &File, length: u64) -> io::Result<u64> {
    let mut block = vec![0; BUFFER];
    let mut end = length;
    while end > 0 {
        let start = end.saturating_sub(BUFFER as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(at) = memchr::memrchr(b'\n', block) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
