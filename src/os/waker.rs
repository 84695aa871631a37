//! The clock, and the one way to sleep: until a deadline, a waker or a descriptor.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::pace::Time;

/// Monotonic time. It starts far from zero, so that a new account counts as long rested.
pub fn now() -> Time {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Time(1 << 50) + START.elapsed()
}

/// Whether `fd` is ready now, and how.
pub fn readiness(fd: PollFd) -> PollFlags {
    let mut fds = [fd];
    while poll(&mut fds, Some(&Timespec::default())) == Err(rustix::io::Errno::INTR) {}
    fds[0].revents()
}

/// Lets other threads and signal handlers wake a sleeper. A ring is kept until it is heard.
#[derive(Clone)]
pub struct Waker(Arc<(PipeReader, PipeWriter)>);

impl Waker {
    pub fn new() -> io::Result<Self> {
        let (read_end, write_end) = io::pipe()?;
        rustix::io::ioctl_fionbio(&write_end, true)?;
        Ok(Self(Arc::new((read_end, write_end))))
    }

    pub fn wake(&self) {
        // A full pipe means that it is ringing already.
        let _ = (&self.0.1).write(&[0]);
    }

    /// A descriptor that rings the waker when written to.
    pub fn write_end(&self) -> io::Result<PipeWriter> {
        self.0.1.try_clone()
    }

    /// Sleeps, and returns what happened to `watch`. It may return early.
    pub fn wait(&self, watch: Option<PollFd>, deadline: Time) -> PollFlags {
        let read_end = PollFd::new(&self.0.0, PollFlags::IN);
        let count = 1 + usize::from(watch.is_some());
        let mut fds = [read_end.clone(), watch.unwrap_or(read_end)];
        let mut timeout = deadline - now();
        // Linux lets a poll run over by up to 0.5% of its timeout, so end a long one with a short one.
        if timeout > Duration::from_millis(20) {
            timeout -= timeout / 128;
        }
        let timeout = Timespec::try_from(timeout.min(Duration::from_secs(86_400))).ok();
        let _ = poll(&mut fds[..count], timeout.as_ref());
        if !fds[0].revents().is_empty() {
            let _ = (&self.0.0).read(&mut [0; 256]);
        }
        fds[1].revents()
    }
}
