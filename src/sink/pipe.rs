//! Follows what the reader has taken from the pipe on stdout.
//!
//! Lines that pile up in a pipe run back to back once a slow reader gets to them. So when it lags,
//! nothing more is written, and what it then takes counts from that moment.

use std::collections::VecDeque;
use std::time::Duration;

use rustix::stdio::stdout;

use super::{Feedback, Interest};
use crate::model::chunk::{self, Run};
use crate::os::stderr::Stderr;
use crate::os::{fd, waker};
use crate::pace::Time;

/// A reader that leaves a line in the pipe for longer than this lags.
pub const PATIENCE: Duration = Duration::from_millis(10);

struct Write {
    bytes: usize,
    /// The lines that it completed.
    runs: Vec<Run>,
    granted: Time,
    at: Time,
}

pub struct Pipe {
    ignore_reader: bool,
    size: usize,
    may_grow: bool,
    /// Cut down to one page, so that it polls as writable only once it is empty.
    shrunk: bool,
    /// Not wholly taken, oldest first. The first `late` of them are known to be overdue.
    writes: VecDeque<Write>,
    late: usize,
    bytes: usize,
    /// The most that `writes` can take up: the kernel stores a pipe's contents in whole pages.
    footprint: usize,
    count: u64,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    stderr: Stderr,
}

fn footprint(bytes: usize) -> usize {
    bytes.next_multiple_of(rustix::param::page_size())
}

#[cfg(target_os = "linux")]
fn size() -> usize {
    rustix::pipe::fcntl_getpipe_size(stdout()).unwrap_or(0)
}

#[cfg(not(target_os = "linux"))]
fn size() -> usize {
    16 << 10
}

fn unread() -> usize {
    if cfg!(target_os = "linux") {
        rustix::io::ioctl_fionread(stdout()).map_or(0, |bytes| bytes as usize)
    } else {
        rustix::fs::fstat(stdout()).map_or(0, |stat| stat.st_size as usize)
    }
}

impl Pipe {
    pub fn new(ignore_reader: bool, stderr: Stderr) -> Self {
        Self {
            ignore_reader,
            size: size(),
            may_grow: true,
            shrunk: false,
            writes: VecDeque::new(),
            late: 0,
            bytes: 0,
            footprint: 0,
            count: 0,
            stderr,
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_lagging(&self) -> bool {
        self.late > 0 && !self.ignore_reader
    }

    /// How much is sure to fit. A pipe that is small for what is `wanted` grows.
    pub fn room(&mut self, wanted: usize) -> usize {
        if wanted > self.size / 4 && std::mem::take(&mut self.may_grow) {
            self.size = fd::grow_pipe(stdout()).unwrap_or(self.size);
        }
        // Until the first write, the pipe may hold what an earlier command left there.
        let foreign = if self.count == 0 && unread() > 0 {
            self.size
        } else {
            0
        };
        self.size.saturating_sub(self.footprint + foreign)
    }

    pub fn wrote(&mut self, bytes: usize, runs: Vec<Run>, granted: Time) {
        self.writes.push_back(Write {
            bytes,
            runs,
            granted,
            at: waker::now(),
        });
        self.bytes += bytes;
        self.footprint += footprint(bytes);
        self.count += 1;
        // A second write means that there is a pace, which a batching xargs would undo.
        #[cfg(target_os = "linux")]
        if self.count == 2 && !self.stderr.quiet {
            super::xargs::look_out(self.stderr.clone());
        }
    }

    /// Catches up with the reader. Lines of the `unstamped` batch are left out of the feedback.
    pub fn observe(&mut self, now: Time, unstamped: Option<Time>) -> Option<Feedback> {
        if self.writes.is_empty() {
            return None;
        }
        let unread = unread();
        let (mut taken_late, mut since) = (Vec::new(), Time::NEVER);
        while self
            .writes
            .front()
            .is_some_and(|write| self.bytes - write.bytes >= unread)
            && let Some(mut write) = self.writes.pop_front()
        {
            self.bytes -= write.bytes;
            self.footprint -= footprint(write.bytes);
            if self.is_lagging() && unstamped != Some(write.granted) {
                taken_late.append(&mut write.runs);
                since = since.min(write.granted);
            }
            self.late = self.late.saturating_sub(1);
        }
        while let Some(write) = self
            .writes
            .get_mut(self.late)
            .filter(|write| write.at + PATIENCE <= now)
        {
            chunk::compact(write.runs.iter_mut());
            self.late += 1;
        }
        self.set_shrunk(self.is_lagging());
        (!taken_late.is_empty()).then_some(Feedback::TakenLate(taken_late, since))
    }

    /// Shrinking fails while more than a page is in use.
    fn set_shrunk(&mut self, shrunk: bool) {
        if shrunk && !self.shrunk {
            self.shrunk = fd::resize_pipe(stdout(), 1).is_some();
        } else if !shrunk && std::mem::take(&mut self.shrunk) {
            self.size = fd::resize_pipe(stdout(), self.size).unwrap_or_else(size);
        }
    }

    /// `cramped` means that a line waits for more room than poll can tell of.
    pub fn interest(&self, now: Time, cramped: bool) -> Interest {
        let oldest = self.writes.front().map(|write| write.at);
        let deadline = match oldest {
            _ if self.shrunk => Time::NEVER,
            // No event will come, so look again, less and less often.
            _ if cramped || self.is_lagging() => {
                let age = now - oldest.unwrap_or(now - PATIENCE);
                now + (age / 16).clamp(Duration::from_micros(100), Duration::from_millis(250))
            }
            Some(at) if !self.ignore_reader => at + PATIENCE,
            _ => Time::NEVER,
        };
        Interest {
            stdout_writable: self.shrunk,
            deadline,
        }
    }

    /// Leaves the pipe usable for later writers. If the reader has gone, returns the lines that it
    /// never took whole. The last `partial` bytes written complete no line.
    pub fn close(&mut self, partial: usize) -> Option<Vec<Run>> {
        self.set_shrunk(false);
        fd::consumer_is_gone().then(|| {
            let mut runs: VecDeque<_> =
                self.writes.drain(..).flat_map(|write| write.runs).collect();
            let written = partial + runs.iter().map(|run| run.bytes.len()).sum::<usize>();
            chunk::take_whole(&mut runs, written.saturating_sub(unread()));
            runs.into()
        })
    }
}
