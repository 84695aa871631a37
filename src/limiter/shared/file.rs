//! Shared records as locked files in a folder.
//!
//! A file is a header that points at the record. A new record goes where it does not overlap the
//! old one, and then the header is replaced in one small write: a kill leaves one or the other.

use std::fs::{self, DirBuilder, File, ReadDir, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};

use super::Name;
use super::store::{Backend, BackendError, Change, Slot};
use crate::pace::Time;

const EXTENSION: &str = "leaky";

/// The lock is held for microseconds. Past this wait, the writer gets to answer signals.
const LOCK_PATIENCE: Duration = Duration::from_millis(100);

/// How many files are checked for expiry at the start, and for each one created.
const SWEEP_AT_START: usize = 256;
const SWEEP_PER_FILE: usize = 4;

pub struct Folder {
    path: PathBuf,
    name: Name,
    sweep: Option<ReadDir>,
}

#[derive(Clone, Copy)]
struct Header {
    offset: u64,
    length: u64,
    expires: Time,
}

impl Header {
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
    header: Header,
}

impl Locked {
    /// Gives nothing if another process holds the lock.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().read(true).write(true).open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
            // It expired and was removed between the open and the lock.
            Ok(()) if file.metadata()?.nlink() == 0 => Ok(None),
            Ok(()) => Ok(Some(Self {
                header: Header::read(&file)?,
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
        let offset = if Header::SIZE + length <= old.offset {
            Header::SIZE
        } else {
            old.offset + old.length
        };
        self.file.write_all_at(bytes, offset)?;
        self.file.write_all_at(
            &Header {
                offset,
                length,
                expires,
            }
            .encode(),
            0,
        )
    }
}

fn wall_clock() -> Time {
    Time::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Folder {
    pub fn open(path: PathBuf, name: Name) -> Result<Self> {
        let mut folder = Self {
            path,
            name,
            sweep: None,
        };
        folder
            .make()
            .with_context(|| format!("cannot create the store {}", folder.path.display()))?;
        folder.sweep(SWEEP_AT_START);
        Ok(folder)
    }

    fn make(&self) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.path)
    }

    fn file(&self, slot: Slot) -> PathBuf {
        let key = slot
            .map(|key| format!(".{:016x}{:016x}", key.0, key.1))
            .unwrap_or_default();
        self.path.join(format!("{}{key}.{EXTENSION}", self.name))
    }

    fn lock(&mut self, path: &Path) -> io::Result<Option<Locked>> {
        let start = Instant::now();
        while start.elapsed() < LOCK_PATIENCE {
            match Locked::open(path) {
                Ok(None) => std::thread::sleep(start.elapsed() / 2),
                Err(error) if error.kind() == ErrorKind::NotFound => self.create(path)?,
                locked => return locked,
            }
        }
        Ok(None)
    }

    /// A file appears with its header in place, so an empty one can only be damage.
    fn create(&mut self, path: &Path) -> io::Result<()> {
        self.sweep(SWEEP_PER_FILE);
        self.make()?;
        let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
        file.write_all(&Header::EMPTY.encode())?;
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
                && locked.header.expires <= wall_clock()
            {
                let _ = fs::remove_file(path);
            }
        }
        self.sweep = Some(entries);
    }
}

impl Backend for Folder {
    fn transact(&mut self, slots: &[Slot], change: &mut Change) -> Result<(), BackendError> {
        let unusable = |path: &Path| format!("cannot use the shared state in {}", path.display());
        let (mut files, mut stored) = (Vec::new(), Vec::new());
        for &slot in slots {
            let path = self.file(slot);
            let Some(locked) = self.lock(&path).with_context(|| unusable(&path))? else {
                let path = path.display();
                return Err(BackendError::Busy(format!(
                    "waiting for the lock on {path}: is another leaky stopped?"
                )));
            };
            stored.push(locked.read().with_context(|| unusable(&path))?);
            files.push((locked, path));
        }
        // A kill between two files leaves a charge for a line that never left, which is safe.
        for ((locked, path), (bytes, expires)) in files.iter().zip(change(wall_clock(), &stored)?) {
            locked
                .write(&bytes, expires)
                .with_context(|| unusable(path))?;
        }
        Ok(())
    }

    fn describe(&self, slot: Slot) -> String {
        self.file(slot).display().to_string()
    }
}
