//! A FILE operand.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::{Access, FileType, Stat, access, fstat, stat};

#[derive(Clone)]
pub enum Source {
    Stdin,
    File(PathBuf),
}

impl From<PathBuf> for Source {
    fn from(path: PathBuf) -> Self {
        if path.as_os_str() == "-" {
            Self::Stdin
        } else {
            Self::File(path)
        }
    }
}

impl Source {
    /// Finds a missing or unreadable file before the first line of any file has left.
    pub fn check(&self) -> Result<Stat> {
        let found = match self {
            Self::Stdin => fstat(io::stdin()),
            Self::File(path) => access(path, Access::READ_OK).and_then(|()| stat(path)),
        };
        let found = found.and_then(|found| match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => Err(rustix::io::Errno::ISDIR),
            _ => Ok(found),
        });
        found.with_context(|| format!("cannot read {self}"))
    }

    /// How many bytes there are to read, if it is a regular file.
    pub fn size(&self) -> Option<u64> {
        let stat = self.check().ok()?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return None;
        }
        let start = match self {
            Self::Stdin => self.open().ok()?.stream_position().ok()?,
            Self::File(_) => 0,
        };
        Some((stat.st_size as u64).saturating_sub(start))
    }

    pub fn open(&self) -> Result<File> {
        // A FIFO is opened without blocking, so that the wait for its writer happens in poll, which
        // a stop can interrupt. Other files are not, as such an open fails while another process
        // holds a kernel lease on the file.
        let is_fifo = FileType::from_raw_mode(self.check()?.st_mode) == FileType::Fifo;
        let flags = if is_fifo && cfg!(target_os = "linux") {
            libc::O_NONBLOCK
        } else {
            0
        };
        match self {
            Self::Stdin => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            Self::File(path) => File::options().read(true).custom_flags(flags).open(path),
        }
        .with_context(|| format!("cannot read {self}"))
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("standard input"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// Closes stdin, so that a producer with more to say finds that nobody is listening.
pub fn close_stdin() {
    if let Ok(nothing) = File::open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(nothing);
    }
}
