//! Lets the kernel move a stream from one pipe to another, so that leaky copies none of it.
//!
//! The reader moves bytes into a pipe of leaky's own, and the bucket holds only their numbers. A
//! file is never spliced: its bytes would be read only once the consumer took them, by when a
//! script might have rewritten it. Nor is a stream whose consumer is ignored: each spliced piece
//! takes a whole slot of the pipe, which would be full after 16 of them.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};
use bytes::Bytes;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, splice};
use rustix::stdio::{stdin, stdout};

use crate::bucket::{LineQueue, Policy, Readiness};
use crate::input::{FLOOD, Input, Links, Source};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Observer};
use crate::model::exit::{InputEnd, Stop};
use crate::model::framing::Framing;
use crate::model::item::Item;
use crate::model::loss::LossReason;
use crate::os::descriptor::PATIENCE_AFTER_SIGNAL;
use crate::os::stderr::Stderr;
use crate::os::{fd, process, signals};
use crate::pace::{Cost, Time};
use crate::report::Size;
use crate::sink::{BATCH, Lag, Pipe, Sink, TakenLate};

const CAPACITY: u64 = 256 << 10;

/// Whether the input is a stream between two pipes, of which no line has to be counted.
pub fn suits(input: &Input) -> bool {
    let is_pipe = |fd| fd::file_type(fd) == FileType::Fifo;
    input.framing == Framing::Bytes
        && matches!(input.sources[..], [Source::Stdin])
        && !matches!(input.expected, Some(Size::Lines(_)))
        && is_pipe(stdin())
        && is_pipe(stdout())
}

/// Keeps the bucket well below what leaky's pipe holds. The reader then waits for the bucket, and
/// refills it in large steps, where it would wake for every page that leaves the pipe.
pub fn fit(policy: &mut Policy) {
    policy.capacity = policy.capacity.min(CAPACITY);
    if let Some(depth) = &mut policy.depth {
        depth.most = depth.most.min(CAPACITY);
    }
}

/// Consecutive bytes that lie in leaky's pipe. Their chunk has their place and count, and no text.
#[derive(Clone)]
pub struct Span(Chunk);

impl Span {
    fn new(first: LineNumber, count: u32) -> Self {
        Self(Chunk {
            bytes: Bytes::new(),
            first,
            count,
            framing: Framing::Bytes,
        })
    }
}

impl Item for Span {
    fn chunk(&self) -> &Chunk {
        &self.0
    }

    fn chunk_mut(&mut self) -> &mut Chunk {
        &mut self.0
    }

    fn cost(&self) -> Cost {
        self.cost_of(u64::MAX)
    }

    fn cost_of(&self, lines: u64) -> Cost {
        let bytes = lines.min(self.0.count.into());
        Cost {
            lines: bytes,
            bytes,
            points: 0,
        }
    }

    fn part_within(&self, room: Cost) -> Option<Cost> {
        Some(self.cost_of(room.lines.min(room.bytes))).filter(|part| part.bytes > 0)
    }

    fn split_front(&mut self, part: Cost) -> Self {
        let front = Self::new(self.0.first, part.bytes as u32);
        *self = Self::new(front.0.end(), self.0.count - front.0.count);
        front
    }
}

fn move_bytes(from: impl AsFd, to: impl AsFd, most: u64) -> Result<usize, Errno> {
    let most = most.min(BATCH.bytes) as usize;
    splice(from, None, to, None, most, SpliceFlags::NONBLOCK)
}

/// Moves standard input into `held`, until it ends or the bucket is closed.
pub fn read(held: &PipeWriter, links: &Links<Span>) -> Result<InputEnd> {
    let wait_for = |fd: BorrowedFd, event| {
        links
            .waker
            .sleep(&mut vec![PollFd::new(&fd, event)], Time::NEVER);
    };
    let mut next = LineNumber(1);
    loop {
        let most = links.inlet.wait_for_room();
        if links.inlet.is_closed() {
            let has_ended =
                !fd::poll_now(stdin(), PollFlags::IN).is_empty() && fd::unread_bytes(stdin()) == 0;
            return Ok(if has_ended {
                InputEnd::Complete
            } else {
                InputEnd::Cut
            });
        }
        match move_bytes(stdin(), held, most) {
            Ok(0) => return Ok(InputEnd::Complete),
            Ok(count) => {
                let span = Span::new(next, count as u32);
                if (next.0..span.0.end().0).contains(&FLOOD) {
                    fd::grow_pipe(stdin());
                    fd::grow_pipe(held);
                }
                next = span.0.end();
                links.send(vec![span].into());
            }
            Err(Errno::AGAIN | Errno::INTR) if fd::poll_now(held, PollFlags::OUT).is_empty() => {
                wait_for(held.as_fd(), PollFlags::OUT);
            }
            Err(Errno::AGAIN | Errno::INTR) => wait_for(stdin(), PollFlags::IN),
            Err(error) => return Err(error).context("cannot read standard input"),
        }
    }
}

/// Moves the bytes whose turn has come from leaky's pipe to stdout.
pub struct Splicer {
    held: PipeReader,
    stdout: Pipe<Span>,
    /// What is left of the batch, and when that was reserved.
    staged: LineQueue<Span>,
    reserved: Time,
    /// When a stop gives up waiting for the consumer.
    give_up_at: Time,
}

impl Splicer {
    /// Also returns the end of leaky's pipe that [`read`] fills.
    pub fn new(stderr: Stderr) -> Result<(Self, PipeWriter)> {
        let (held, inlet) = io::pipe().context("cannot make a pipe")?;
        let splicer = Self {
            held,
            stdout: Pipe::new(Lag::Wait, stderr),
            staged: LineQueue::default(),
            reserved: Time::ZERO,
            give_up_at: Time::NEVER,
        };
        Ok((splicer, inlet))
    }

    fn write(&mut self, observer: &mut dyn Observer) -> Result<(), Stop> {
        while self.is_sending() && !self.stdout.is_lagging() {
            let wanted = self.staged.load().bytes;
            self.stdout.prepare_for(wanted as usize);
            let moved = match move_bytes(&self.held, stdout(), wanted) {
                Ok(moved) => moved,
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) => return Err(Stop::of_stdout(error.into())),
            };
            let done = self.staged.take_whole(moved);
            for span in &done {
                observer.emit(Event::Released(span.chunk()));
            }
            self.stdout.wrote(moved, done, self.reserved);
        }
        Ok(())
    }
}

impl Sink<Span> for Splicer {
    fn poll(
        &mut self,
        now: Time,
        observer: &mut dyn Observer,
        late: &mut Option<TakenLate>,
    ) -> Result<Readiness, Stop> {
        process::reap_orphans();
        let uncommitted = self.is_sending().then_some(self.reserved);
        *late = self.stdout.observe(now, uncommitted);
        self.write(observer)?;
        if self.stdout.is_lagging() {
            Ok(Readiness::Stalled)
        } else if self.is_sending() {
            Ok(Readiness::Soon)
        } else {
            Ok(Readiness::Ready(BATCH))
        }
    }

    fn send(
        &mut self,
        spans: Vec<Span>,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<(), Stop> {
        self.staged.extend(spans);
        self.reserved = now;
        self.write(observer)
    }

    /// A stream can be cut anywhere, so a stop need not finish the batch.
    fn is_sending(&self) -> bool {
        !self.staged.is_empty() && self.give_up_at == Time::NEVER
    }

    fn is_idle(&self) -> bool {
        !self.is_sending()
    }

    fn deadline(&self, now: Time) -> Time {
        self.stdout.deadline(now)
    }

    fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        if self.is_sending() && !self.stdout.is_lagging() || self.stdout.is_shrunk() {
            watched.push(PollFd::from_borrowed_fd(stdout(), PollFlags::OUT));
        }
    }

    fn stop(&mut self, now: Time) {
        self.give_up_at = now + PATIENCE_AFTER_SIGNAL;
    }

    fn take_back(&mut self, observer: &mut dyn Observer) -> Vec<Span> {
        let give_up_at = signals::is_stopping().then_some(self.give_up_at);
        for span in self.stdout.close(None, 0, give_up_at).unwrap_or_default() {
            observer.emit(Event::Lost(span.chunk(), LossReason::Unread));
        }
        self.staged.take_all()
    }
}
