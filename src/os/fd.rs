//! Writing to descriptors that leaky did not open, or that may fill up.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, SeekFrom, fstat, ftruncate, seek};
use rustix::io::Errno;

/// Unbuffered, and waits even if the descriptor was inherited as non-blocking.
pub struct Blocking(pub BorrowedFd<'static>);

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.0, bytes) {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?,
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn file_type(fd: impl AsFd) -> FileType {
    fstat(fd).map_or(FileType::Unknown, |stat| {
        FileType::from_raw_mode(stat.st_mode)
    })
}

/// Rust puts /dev/null in place of a closed stdout, where lines would vanish without an error.
pub fn stdout_was_closed() -> bool {
    static CLOSED: AtomicBool = AtomicBool::new(false);
    extern "C" fn look() {
        CLOSED.store(
            rustix::io::fcntl_getfd(rustix::stdio::stdout()).is_err(),
            Relaxed,
        );
    }
    #[used]
    #[expect(
        unsafe_code,
        reason = "only a constructor runs before the swap; this one makes a single system call"
    )]
    #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
    #[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
    static BEFORE_MAIN: extern "C" fn() = look;
    CLOSED.load(Relaxed)
}

pub fn consumer_is_gone() -> bool {
    let stdout = PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::OUT);
    crate::os::waker::readiness(stdout).intersects(PollFlags::ERR | PollFlags::HUP)
}

/// Takes back the last `bytes` written, if they are still the end of a regular file. Says if it did.
pub fn unwrite(fd: impl AsFd, bytes: usize) -> bool {
    let attempt = || {
        let end = seek(&fd, SeekFrom::Current(0)).ok()?;
        let start = end
            .checked_sub(bytes as u64)
            .filter(|_| fstat(&fd).is_ok_and(|s| s.st_size as u64 == end))?;
        ftruncate(&fd, start)
            .and_then(|()| seek(&fd, SeekFrom::Start(start)))
            .ok()
    };
    bytes == 0 || attempt().is_some()
}

/// Raises a pipe's size as far as users may by default. It halves the wake-ups of a fast pipeline.
pub fn grow_pipe(fd: impl AsFd) -> Option<usize> {
    resize_pipe(fd, 1 << 20)
}

/// Returns the new size.
#[cfg(target_os = "linux")]
pub fn resize_pipe(fd: impl AsFd, bytes: usize) -> Option<usize> {
    rustix::pipe::fcntl_setpipe_size(fd, bytes).ok()
}

#[cfg(not(target_os = "linux"))]
pub fn resize_pipe(_: impl AsFd, _: usize) -> Option<usize> {
    None
}
