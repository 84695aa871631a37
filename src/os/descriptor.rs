//! Writes that a signal can always get out of.
//!
//! Setting `O_NONBLOCK` on an inherited descriptor would change it for every process that shares
//! it. On Linux a pipe or terminal can be opened again instead, which gives leaky a non-blocking
//! descriptor of its own. Elsewhere a write follows a poll, and is small enough not to block.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::pipe::PIPE_BUF;

use super::{clock, fd, signals};

/// After a signal to stop, a blocked write is given up when it has waited this long.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(400);

/// A signal may go to another thread, so a blocked write looks for one this often.
const POLL_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

enum Access {
    /// A descriptor that no other process shares, and that is non-blocking if it could block.
    Own(File),
    /// An inherited regular file or device, which does not wait for a consumer.
    Direct(BorrowedFd<'static>),
    Socket(BorrowedFd<'static>),
    Polled(BorrowedFd<'static>),
}

pub struct Descriptor {
    access: Access,
    /// How long writes have waited since a signal asked the run to stop.
    waited: Duration,
}

impl Descriptor {
    pub fn inherited(fd: BorrowedFd<'static>) -> Self {
        let access = match fd::file_type(fd) {
            FileType::Socket if cfg!(target_os = "linux") => Access::Socket(fd),
            // macOS waits for room in a socket even when it is told not to.
            FileType::Socket => Access::Polled(fd),
            kind if kind == FileType::Fifo || fd.is_terminal() => {
                reopen(fd).map_or(Access::Polled(fd), Access::Own)
            }
            _ => Access::Direct(fd),
        };
        Self {
            access,
            waited: Duration::ZERO,
        }
    }

    pub fn own(file: File) -> io::Result<Self> {
        // On macOS, opening /dev/stderr shares the inherited descriptor, so that is left as it is.
        if cfg!(target_os = "linux") {
            rustix::io::ioctl_fionbio(&file, true)?;
        }
        Ok(Self {
            access: Access::Own(file),
            waited: Duration::ZERO,
        })
    }

    /// Writes what fits now, or fails with `AGAIN`.
    pub fn try_write(&self, bytes: &[u8]) -> Result<usize, Errno> {
        match &self.access {
            Access::Own(file) => rustix::io::write(file, bytes),
            Access::Direct(fd) => rustix::io::write(fd, bytes),
            Access::Socket(fd) => rustix::net::send(fd, bytes, SendFlags::DONTWAIT),
            Access::Polled(fd) if fd::poll_now(fd, PollFlags::OUT).is_empty() => Err(Errno::AGAIN),
            Access::Polled(fd)
                if fd::file_type(fd) == FileType::Fifo && fd::unread_bytes(fd) == 0 =>
            {
                rustix::io::write(fd, &bytes[..bytes.len().min(fd::pipe_size(fd))])
            }
            Access::Polled(fd) => rustix::io::write(fd, &bytes[..bytes.len().min(PIPE_BUF)]),
        }
    }

    /// A writer that keeps going for as long as its consumer does, and adds to `written` how many
    /// bytes got there.
    pub fn counting<'a>(&'a mut self, written: &'a mut u64) -> impl Write {
        CountingWriter {
            descriptor: self,
            written,
        }
    }

    fn wait_for_room(&mut self) -> io::Result<()> {
        if self.waited >= SHUTDOWN_TIMEOUT {
            return Err(io::Error::new(ErrorKind::TimedOut, "nothing is reading it"));
        }
        let start = clock::now();
        let _ = poll(
            &mut [PollFd::new(self, PollFlags::OUT)],
            Some(&POLL_INTERVAL),
        );
        if signals::is_stopping() {
            self.waited += clock::now() - start;
        }
        Ok(())
    }
}

impl Write for Descriptor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.try_write(bytes) {
                Err(Errno::AGAIN | Errno::INTR) => self.wait_for_room()?,
                written => return Ok(written?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct CountingWriter<'a> {
    descriptor: &'a mut Descriptor,
    written: &'a mut u64,
}

impl Write for CountingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.descriptor.write(bytes)?;
        // The consumer is still reading, so the wait after a signal starts afresh.
        self.descriptor.waited = Duration::ZERO;
        *self.written += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.access {
            Access::Own(file) => file.as_fd(),
            Access::Direct(fd) | Access::Socket(fd) | Access::Polled(fd) => *fd,
        }
    }
}

#[cfg(target_os = "linux")]
fn reopen(fd: BorrowedFd) -> Option<File> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    // Opening the controlling side of a pseudo-terminal again would make a new terminal.
    if rustix::fs::fstat(fd).ok()?.st_rdev == rustix::fs::makedev(5, 2) {
        return None;
    }
    let mut options = File::options();
    options
        .write(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    options
        .open(format!("/proc/self/fd/{}", fd.as_raw_fd()))
        .ok()
}

#[cfg(not(target_os = "linux"))]
fn reopen(_: BorrowedFd) -> Option<File> {
    None
}
