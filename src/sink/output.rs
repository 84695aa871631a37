//! Writes lines to stdout, in pieces that end with a line and are too small to block.
//!
//! Making stdout non-blocking instead would change it for every process that shares it.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::anyhow;
use bytes::{Buf, Bytes};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::pipe::PIPE_BUF;
use rustix::stdio::stdout;

use super::pipe::{PATIENCE, Pipe};
use super::{Feedback, Interest, Sink};
use crate::bucket::Readiness;
use crate::model::chunk::{self, Run, Terminator};
use crate::model::event::{Event, Observer};
use crate::model::exit::Stop;
use crate::model::loss::LossReason;
use crate::os::stderr::Stderr;
use crate::os::{fd, waker};
use crate::pace::{Cost, Time};

/// Bounds the time between a grant and its write.
const BATCH: Cost = Cost {
    bytes: 1 << 20,
    ..Cost::UNLIMITED
};

/// How long a stop waits for the reader to take the rest of a line that is partly written.
const GRACE: Duration = Duration::from_millis(500);

enum Kind {
    Pipe(Pipe),
    /// A terminal or socket.
    Stream {
        is_terminal: bool,
    },
    File,
}

pub struct Output {
    kind: Kind,
    terminator: Terminator,
    stderr: Stderr,
    /// The lines of the batch that are not wholly written.
    staged: VecDeque<Run>,
    unwritten: Bytes,
    /// How much of the first staged line is written.
    partial: usize,
    granted: Time,
    /// The next line does not fit yet, although poll calls stdout writable.
    cramped: bool,
}

impl Output {
    pub fn new(terminator: Terminator, ignore_reader: bool, stderr: Stderr) -> Self {
        // By default Linux adds 50 µs to each sleep. Commands would inherit this, so they go without.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZero::<u64>::MIN));
        let kind = match (fd::file_type(stdout()), io::stdout().is_terminal()) {
            (FileType::Fifo, _) => Kind::Pipe(Pipe::new(ignore_reader, stderr.clone())),
            (FileType::Socket, is_terminal) | (_, is_terminal @ true) => {
                Kind::Stream { is_terminal }
            }
            _ => Kind::File,
        };
        let (staged, unwritten) = Default::default();
        Self {
            kind,
            terminator,
            stderr,
            staged,
            unwritten,
            partial: 0,
            granted: Time::ZERO,
            cramped: false,
        }
    }

    fn is_lagging(&self) -> bool {
        matches!(&self.kind, Kind::Pipe(pipe) if pipe.is_lagging())
    }

    /// How much to write next, which may be nothing.
    fn next_piece(&mut self) -> usize {
        let wanted = self.unwritten.len();
        let (mut room, most) = match &mut self.kind {
            Kind::File => return wanted,
            Kind::Pipe(pipe) => (pipe.room(wanted), pipe.size()),
            Kind::Stream { .. } => (0, 0),
        };
        if room < wanted.min(PIPE_BUF) {
            let full =
                waker::readiness(PollFd::from_borrowed_fd(stdout(), PollFlags::OUT)).is_empty();
            room = if full { 0 } else { PIPE_BUF };
        }
        if room == 0 || room >= wanted {
            return room.min(wanted);
        }
        match self.terminator.whole(&self.unwritten[..room]) {
            // A line is split only if it could never be written whole.
            0 if self.partial == 0
                && (wanted <= most || self.terminator.whole(&self.unwritten[..most]) > 0) =>
            {
                self.cramped = true;
                0
            }
            0 => room,
            whole => whole,
        }
    }

    fn write(&mut self, report: &mut dyn Observer) -> Result<(), Stop> {
        self.cramped = false;
        while !self.unwritten.is_empty() && !self.is_lagging() {
            let length = self.next_piece();
            let write = || rustix::io::write(stdout(), &self.unwritten[..length]);
            let written = match self.kind {
                _ if length == 0 => break,
                Kind::Stream { is_terminal: true } => self.stderr.without_bar(write),
                _ => write(),
            };
            match written {
                Ok(written) => self.advance(written, report),
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(Errno::PIPE | Errno::CONNRESET) => return Err(Stop::ConsumerGone),
                Err(error) => {
                    // What is left must not be tried again at the stop.
                    self.unwritten.clear();
                    return Err(anyhow!(io::Error::from(error))
                        .context("cannot write to standard output")
                        .into());
                }
            }
        }
        Ok(())
    }

    fn advance(&mut self, written: usize, report: &mut dyn Observer) {
        let whole = if written == self.unwritten.len() {
            written
        } else {
            self.terminator.whole(&self.unwritten[..written])
        };
        self.unwritten.advance(written);
        let mut done = Vec::new();
        if self.unwritten.is_empty() {
            (done, self.unwritten) = (std::mem::take(&mut self.staged).into(), Bytes::new());
        } else if whole > 0 {
            done = chunk::take_whole(&mut self.staged, self.partial + whole);
        }
        self.partial = if whole > 0 {
            written - whole
        } else {
            self.partial + written
        };
        done.iter()
            .for_each(|run| report.emit(Event::Released(run)));
        if let Kind::Pipe(pipe) = &mut self.kind {
            pipe.wrote(written, done, self.granted);
        }
    }

    /// Gives a reader that is still reading the chance to get a partly written line whole.
    fn finish_line(&mut self, report: &mut dyn Observer) {
        self.unwritten
            .truncate(self.terminator.span(&self.unwritten, 1));
        let mut rest = std::mem::take(&mut self.staged);
        if let Some(first) = rest.front().map(|run| run.cost_of(1)) {
            self.staged = chunk::take_whole(&mut rest, first.bytes as usize).into();
        }
        let deadline = waker::now() + GRACE;
        while !self.unwritten.is_empty() && waker::now() < deadline {
            if self.poll(waker::now(), report, &mut Vec::new()).is_err() {
                break;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        self.staged.append(&mut rest);
    }
}

impl Sink for Output {
    fn poll(
        &mut self,
        now: Time,
        report: &mut dyn Observer,
        feedback: &mut Vec<Feedback>,
    ) -> Result<Readiness, Stop> {
        if let Kind::Pipe(pipe) = &mut self.kind {
            // A batch that is still being written will be stamped later than this anyway.
            let unstamped = (!self.staged.is_empty()).then_some(self.granted);
            feedback.extend(pipe.observe(now, unstamped));
        }
        self.write(report)?;
        Ok(match self.staged.is_empty() {
            _ if self.is_lagging() => Readiness::Stalled,
            true => Readiness::Ready(BATCH),
            false if now < self.granted + PATIENCE => Readiness::Soon,
            false => Readiness::Stalled,
        })
    }

    fn send(&mut self, batch: Vec<Run>, now: Time, report: &mut dyn Observer) -> Result<(), Stop> {
        self.unwritten = match &batch[..] {
            [run] => run.bytes.clone(),
            runs => chunk::join(runs.iter()),
        };
        (self.staged, self.granted) = (batch.into(), now);
        self.write(report)
    }

    fn is_sending(&self) -> bool {
        !self.staged.is_empty()
    }

    fn is_idle(&self) -> bool {
        self.staged.is_empty()
    }

    fn interest(&self, now: Time) -> Interest {
        let mut interest = match &self.kind {
            Kind::Pipe(pipe) => pipe.interest(now, self.cramped),
            _ => Interest {
                stdout_writable: false,
                deadline: Time::NEVER,
            },
        };
        if self.is_sending() && !self.is_lagging() {
            interest.stdout_writable = !self.cramped;
            if now < self.granted + PATIENCE {
                interest.deadline = interest.deadline.min(self.granted + PATIENCE);
            }
        }
        interest
    }

    fn stop(&mut self, report: &mut dyn Observer) -> Vec<Run> {
        if self.partial > 0 && !fd::consumer_is_gone() {
            self.finish_line(report);
        }
        let unread = match &mut self.kind {
            Kind::Pipe(pipe) => pipe.close(self.partial),
            _ => None,
        };
        unread
            .iter()
            .flatten()
            .for_each(|run| report.emit(Event::Lost(run, LossReason::Unread)));
        if let Some(cut) = self
            .staged
            .front()
            .filter(|_| unread.is_none() && !fd::unwrite(stdout(), self.partial))
        {
            self.stderr.say(format_args!(
                "line {} went out only in part, with no terminator",
                cut.first
            ));
        }
        std::mem::take(&mut self.staged).into()
    }
}
