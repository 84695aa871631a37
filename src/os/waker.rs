//! The one way to sleep: until a deadline, a descriptor, or a call from another thread.

use std::io::{self, PipeReader, PipeWriter};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::clock;
use crate::pace::Time;

/// A poll's timeout stands still while the machine is suspended, so a long wait looks at the clock
/// this often.
const MAX_SLEEP: Duration = Duration::from_secs(5);

/// Lets other threads and signal handlers wake a sleeper. A call that comes while the sleeper is
/// awake ends its next sleep.
#[derive(Clone)]
pub struct Waker(Arc<Descriptors>);

struct Descriptors {
    read_end: PipeReader,
    write_end: PipeWriter,
    /// Linux takes a write to a pipe as a sign that the writing thread is about to sleep, and wakes
    /// the sleeper on the same core. An eventfd has no such effect, so both threads run in parallel.
    #[cfg(target_os = "linux")]
    event: std::os::fd::OwnedFd,
}

impl Waker {
    pub fn new() -> io::Result<Self> {
        let (read_end, write_end) = io::pipe()?;
        rustix::io::ioctl_fionbio(&write_end, true)?;
        Ok(Self(Arc::new(Descriptors {
            read_end,
            write_end,
            #[cfg(target_os = "linux")]
            event: rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC)?,
        })))
    }

    pub fn wake(&self) {
        // The write fails only if the descriptor is full, and then the sleeper wakes anyway.
        let _ = cfg_select! {
            target_os = "linux" => rustix::io::write(&self.0.event, &1_u64.to_ne_bytes()),
            _ => rustix::io::write(&self.0.write_end, &[0]),
        };
    }

    /// A descriptor that wakes the sleeper when it is written to.
    pub fn write_end(&self) -> io::Result<PipeWriter> {
        self.0.write_end.try_clone()
    }

    /// Sleeps, perhaps not for the whole time. Afterwards `watched` shows what happened to each.
    pub fn sleep<'a>(&'a self, watched: &mut Vec<PollFd<'a>>, deadline: Time) {
        let mut timeout = deadline - clock::now();
        // Linux lets a poll run over by up to 0.5% of its timeout, so a long sleep stops short and
        // leaves the rest to a short one.
        if timeout > Duration::from_millis(20) {
            timeout -= timeout / 128;
        }
        let timeout = match deadline {
            Time::NEVER => None,
            _ => Timespec::try_from(timeout.min(MAX_SLEEP)).ok(),
        };

        let callers = watched.len();
        watched.push(PollFd::new(&self.0.read_end, PollFlags::IN));
        #[cfg(target_os = "linux")]
        watched.push(PollFd::new(&self.0.event, PollFlags::IN));
        // A signal may interrupt the poll, which is harmless, as callers expect to wake early.
        let _ = poll(watched, timeout.as_ref());
        for own in watched.drain(callers..) {
            if !own.revents().is_empty() {
                let _ = rustix::io::read(&own, &mut [0; 256]);
            }
        }
    }
}
