//! Shared records as locked files in a folder.
//!
//! A file is a header that points at the record. A new record goes where it does not overlap the
//! old one, and then the header is replaced in one small write: a kill leaves one or the other.

use std::fs::{self, File, ReadDir, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Name;
use super::backend::{self, Backend, BackendError, Fetched, RecordId};
use super::file_clock::FileClock;
use crate::os::disk;
use crate::pace::Time;

const EXTENSION: &str = "leaky";

/// The lock is held for microseconds. After this long a wait, the store counts as busy.
const LOCK_TIMEOUT: Duration = Duration::from_millis(100);

/// A new file has room for this much, so that its length seldom has to change.
const FIRST_SIZE: usize = 4096;

/// How many files are checked for expiry at the start, and for each one created.
const SWEEP_AT_START: usize = 256;
const SWEEP_PER_FILE: usize = 4;

/// A start that makes no file leaves nothing to clear up, and sweeps only this rarely.
const SWEEP_ONE_START_IN: u8 = 64;

pub struct Folder {
    path: PathBuf,
    name: Name,
    sweep: Option<ReadDir>,
    clock: FileClock,
    /// The files that the current transaction has read.
    locked: Vec<(RecordId, Locked)>,
    has_started: bool,
    has_created: bool,
}

#[derive(Clone, Copy)]
struct FileHeader {
    offset: u64,
    length: u64,
    expires: Time,
}

impl FileHeader {
    const MAGIC: u64 = u64::from_le_bytes(*b"leaky 1\n");
    const SIZE: u64 = 40;
    const EMPTY: Self = Self {
        offset: Self::SIZE,
        length: 0,
        expires: Time::ZERO,
    };

    fn encode(self) -> Vec<u8> {
        let check = self.offset ^ self.length.rotate_left(32) ^ !self.expires.0;
        [Self::MAGIC, self.offset, self.length, self.expires.0, check]
            .map(u64::to_le_bytes)
            .concat()
    }

    fn read(file: &File) -> io::Result<Self> {
        let mut words = [[0; 8]; 5];
        let read = file.read_at(words.as_flattened_mut(), 0)?;
        let [_, offset, length, expires, _] = words.map(u64::from_le_bytes);
        let header = Self {
            offset,
            length,
            expires: Time(expires),
        };
        if header.encode() != words.as_flattened()[..read]
            || offset < Self::SIZE
            || offset.saturating_add(length) > file.metadata()?.len()
        {
            return Err(io::Error::other(
                "it is damaged, or from a newer leaky; removing it forgets what was spent",
            ));
        }
        Ok(header)
    }
}

/// Closing the file releases the lock, as does the death of the process.
struct Locked {
    file: File,
    header: FileHeader,
}

impl Locked {
    /// Returns `None` if another process holds the lock.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().read(true).write(true).open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
            // It expired and was removed between the open and the lock.
            Ok(()) if file.metadata()?.nlink() == 0 => Ok(None),
            Ok(()) => Ok(Some(Self {
                header: FileHeader::read(&file)?,
                file,
            })),
        }
    }

    fn read(&self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = vec![0; self.header.length as usize];
        self.file.read_exact_at(&mut bytes, self.header.offset)?;
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }

    fn write(&self, bytes: &[u8], expires: Time) -> io::Result<()> {
        let (old, length) = (self.header, bytes.len() as u64);
        let offset = if FileHeader::SIZE + length <= old.offset {
            FileHeader::SIZE
        } else {
            old.offset + old.length
        };
        // After a power cut the header must not point past the end, so a longer file is synced
        // first.
        if offset + length > self.file.metadata()?.len() {
            self.file.set_len(2 * (offset + length))?;
            disk::sync(&self.file)?;
        }
        self.file.write_all_at(bytes, offset)?;
        let header = FileHeader {
            offset,
            length,
            expires,
        };
        self.file.write_all_at(&header.encode(), 0)
    }
}

impl Folder {
    pub fn open(path: PathBuf, name: Name) -> Result<Self> {
        disk::make_private_folder(&path)
            .with_context(|| format!("cannot create the store {}", path.display()))?;
        Ok(Self {
            path,
            name,
            sweep: None,
            clock: FileClock::default(),
            locked: Vec::new(),
            has_started: false,
            has_created: false,
        })
    }

    fn file(&self, id: RecordId) -> PathBuf {
        path_of(&self.path, &self.name, id)
    }

    fn read_record(&mut self, id: RecordId) -> Result<Option<Vec<u8>>, BackendError> {
        let path = self.file(id);
        let is_old = matches!(id, RecordId::OldKey(_));
        if is_old && !path.exists() {
            return Ok(None);
        }
        let Some(locked) = self.lock(&path).with_context(|| unusable(&path))? else {
            let path = path.display();
            return Err(BackendError::Busy(format!(
                "waiting for the lock on {path}: is another leaky stopped?"
            )));
        };
        let bytes = locked.read().with_context(|| unusable(&path))?;
        if !is_old {
            self.locked.push((id, locked));
        }
        Ok(bytes)
    }

    fn lock(&mut self, path: &Path) -> io::Result<Option<Locked>> {
        let start = Instant::now();
        while start.elapsed() < LOCK_TIMEOUT {
            match Locked::open(path) {
                Ok(None) => std::thread::sleep((start.elapsed() / 2).min(Duration::from_millis(5))),
                Err(error) if error.kind() == ErrorKind::NotFound => self.create(path)?,
                locked => return locked,
            }
        }
        Ok(None)
    }

    /// A file appears with its header on the disk, so not even a power cut leaves an empty one.
    fn create(&mut self, path: &Path) -> io::Result<()> {
        self.has_created = true;
        if self.has_started {
            self.sweep(SWEEP_PER_FILE);
        }
        disk::make_private_folder(&self.path)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
        let mut contents = FileHeader::EMPTY.encode();
        contents.resize(FIRST_SIZE, 0);
        file.write_all(&contents)?;
        disk::sync(file.as_file())?;
        match file.persist_noclobber(path) {
            Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
            _ => Ok(()),
        }
    }

    /// Removes expired files, of any name, going on from where the last sweep stopped.
    fn sweep(&mut self, files: usize) {
        let Some(mut entries) = self.sweep.take().or_else(|| fs::read_dir(&self.path).ok()) else {
            return;
        };
        for _ in 0..files {
            let Some(Ok(entry)) = entries.next() else {
                return;
            };
            let path = entry.path();
            if path
                .extension()
                .is_some_and(|extension| extension == EXTENSION)
                && let Ok(Some(locked)) = Locked::open(&path)
                && locked.header.expires <= self.clock.now()
            {
                let _ = fs::remove_file(path);
            }
        }
        self.sweep = Some(entries);
    }
}

pub fn path_of(folder: &Path, name: &Name, id: RecordId) -> PathBuf {
    folder.join(format!("{name}{}.{EXTENSION}", id.suffix('.')))
}

fn unusable(path: &Path) -> String {
    format!("cannot use the shared state in {}", path.display())
}

impl Backend for Folder {
    fn read(&mut self, ids: &[RecordId]) -> Result<Fetched, BackendError> {
        let records: Result<_, _> = ids.iter().map(|&id| self.read_record(id)).collect();
        let records = records.inspect_err(|_| self.locked.clear())?;
        let (_, head) = self
            .locked
            .first()
            .context("a transaction must read the head")?;
        let reading = self.clock.read(&head.file);
        Ok(Fetched { reading, records })
    }

    /// A kill between two files leaves a charge for a line that never left, which is safe.
    fn write(&mut self, writes: &[backend::Write]) -> Result<bool, BackendError> {
        let locked = std::mem::take(&mut self.locked);
        for write in writes {
            let Some((_, file)) = locked.iter().find(|(id, _)| *id == write.id) else {
                continue;
            };
            file.write(&write.bytes, write.expires)
                .with_context(|| unusable(&self.file(write.id)))?;
        }
        // The first sweep waits for the clock to be known, and passes over the files that are
        // locked.
        let is_first = !self.has_started;
        self.has_started = true;
        if is_first && (self.has_created || fastrand::u8(..SWEEP_ONE_START_IN) == 0) {
            self.sweep(SWEEP_AT_START);
        }
        Ok(true)
    }

    fn describe(&self, id: RecordId) -> String {
        self.file(id).display().to_string()
    }
}
