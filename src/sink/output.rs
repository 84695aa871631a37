//! Writes lines to stdout, in pieces that end with a line and never block.

use std::io::{self, IsTerminal};

use bytes::{Buf, Bytes};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::pipe::PIPE_BUF;
use rustix::stdio::stdout;

use super::pipe::{LAG_THRESHOLD, Lag, Pipe};
use super::{Sink, TakenLate};
use crate::bucket::{LineQueue, Readiness};
use crate::model::chunk::LineNumber;
use crate::model::event::{Event, Observer};
use crate::model::exit::Stop;
use crate::model::framing::Framing;
use crate::model::item::{self, Item};
use crate::model::loss::LossReason;
use crate::os::descriptor::{Descriptor, SHUTDOWN_TIMEOUT};
use crate::os::stderr::Stderr;
use crate::os::{alarm, fd, process, signals, unread};
use crate::pace::{Cost, Time};
use crate::table::{Headers, Table};

/// The largest batch. It bounds the time between reserving lines and writing them.
const MAX_BATCH: Cost = Cost {
    bytes: 1 << 20,
    ..Cost::UNLIMITED
};

enum StdoutKind<T> {
    Pipe(Pipe<T>),
    /// A socket or a terminal, which does not show how much the consumer has read.
    Opaque,
    File,
}

pub struct Output<T> {
    stdout: Descriptor,
    kind: StdoutKind<T>,
    framing: Framing,
    stderr: Stderr,
    /// The lines of the batch that are not wholly written.
    staged: LineQueue<T>,
    /// The bytes that are still to be written.
    unwritten: Bytes,
    /// How much of the first staged line is written.
    partial: usize,
    /// The line that earlier pieces have begun, and how many bytes they have written of it.
    begun: Option<(LineNumber, usize)>,
    /// Where the line that is partly written begins, if stdout is a regular file.
    line_start: Option<u64>,
    /// The table whose header is still to be written.
    table: Option<Table>,
    /// How much at the start of `unwritten` is that header.
    header_left: usize,
    /// When the batch was reserved.
    reserved: Time,
    /// The next line does not fit yet, although poll calls stdout writable.
    lacks_room_for_line: bool,
    /// When a stop gives up waiting for the consumer.
    give_up_at: Time,
}

impl<T: Item> Output<T> {
    pub fn new(framing: Framing, table: Table, lag: Lag, stderr: Stderr) -> Self {
        let kind = match fd::file_type(stdout()) {
            FileType::Fifo => StdoutKind::Pipe(Pipe::new(lag, stderr.clone())),
            FileType::Socket => StdoutKind::Opaque,
            _ if io::stdout().is_terminal() => StdoutKind::Opaque,
            _ => StdoutKind::File,
        };
        Self {
            stdout: Descriptor::inherited(stdout()),
            kind,
            framing,
            begun: None,
            line_start: None,
            table: (table.headers == Headers::Present).then_some(table),
            header_left: 0,
            stderr,
            staged: LineQueue::default(),
            unwritten: Bytes::new(),
            partial: 0,
            reserved: Time::ZERO,
            lacks_room_for_line: false,
            give_up_at: Time::NEVER,
        }
    }

    /// Puts the header in front of what is to be written, once it has been read.
    fn add_header(&mut self) {
        if let Some(header) = self.table.as_ref().and_then(Table::first_header) {
            self.header_left = header.bytes.len();
            self.unwritten = [&header.bytes[..], &self.unwritten].concat().into();
            self.table = None;
        }
    }

    fn is_lagging(&self) -> bool {
        matches!(&self.kind, StdoutKind::Pipe(pipe) if pipe.is_lagging())
    }

    fn has_other_writer(&self) -> bool {
        matches!(&self.kind, StdoutKind::Pipe(pipe) if pipe.has_other_writer())
    }

    fn write_piece(&self, piece: &[u8]) -> Result<usize, Errno> {
        let write = || self.stdout.try_write(piece);
        match &self.kind {
            // In a full pipe, new room goes to the writers that are blocked. One that polls would
            // hardly ever get any, so this write blocks too, for a moment.
            StdoutKind::Pipe(pipe) if pipe.has_other_writer() => match write() {
                Err(Errno::AGAIN) => alarm::with_timeout(|| rustix::io::write(stdout(), piece)),
                written => written,
            },
            _ => write(),
        }
    }

    /// How much to write next, which may be nothing.
    fn next_piece(&mut self) -> usize {
        let wanted = self.unwritten.len();
        let (mut room, max_write) = match &mut self.kind {
            StdoutKind::File => return wanted,
            StdoutKind::Pipe(pipe) => (pipe.room(wanted), pipe.max_write()),
            StdoutKind::Opaque => (0, 0),
        };
        if room < wanted.min(PIPE_BUF) {
            if !self.has_other_writer() && fd::poll_now(stdout(), PollFlags::OUT).is_empty() {
                return 0;
            }
            room = PIPE_BUF;
        }
        if room >= wanted {
            return wanted;
        }
        let whole_lines = self.framing.whole(&self.unwritten[..room]);
        if whole_lines > 0 {
            return whole_lines;
        }
        // A line is split only if it could never be written whole.
        let writable = &self.unwritten[..wanted.min(max_write)];
        self.lacks_room_for_line =
            self.partial == 0 && (wanted <= max_write || self.framing.whole(writable) > 0);
        if self.lacks_room_for_line { 0 } else { room }
    }

    fn write(&mut self, observer: &mut dyn Observer) -> Result<(), Stop> {
        self.add_header();
        self.lacks_room_for_line = false;
        while !self.unwritten.is_empty() && !self.is_lagging() {
            let length = self.next_piece();
            if length == 0 {
                break;
            }
            match self.write_piece(&self.unwritten[..length]) {
                Ok(written) => self.advance(written, observer),
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) => {
                    // What is left must not be tried again at the stop.
                    self.unwritten.clear();
                    return Err(Stop::of_stdout(error.into()));
                }
            }
        }
        Ok(())
    }

    /// Accounts for `written` more bytes, and reports the lines that they complete.
    fn advance(&mut self, written: usize, observer: &mut dyn Observer) {
        let ends_a_line =
            written == self.unwritten.len() || self.framing.whole(&self.unwritten[..written]) > 0;
        self.unwritten.advance(written);
        if self.unwritten.is_empty() {
            // This lets go of the buffer.
            self.unwritten = Bytes::new();
        }
        let of_header = written.min(self.header_left);
        self.header_left -= of_header;
        self.partial += written - of_header;
        let done = if ends_a_line {
            self.staged.take_whole(self.partial)
        } else {
            Vec::new()
        };
        self.partial -= item::total_cost(&done).bytes as usize;
        for item in &done {
            let cost = item.cost();
            if cost.lines > 0 {
                observer.emit(Event::Released(item.chunk()));
                self.begun = None;
            } else {
                let (_, bytes) = self.begun.get_or_insert((item.chunk().first, 0));
                *bytes += cost.bytes as usize;
            }
        }
        let has_begun_a_line = (1..=written).contains(&self.written_of_line());
        match &mut self.kind {
            StdoutKind::Pipe(pipe) => pipe.wrote(written, done, self.reserved),
            StdoutKind::File if has_begun_a_line => self.line_start = self.apparent_line_start(),
            _ => {}
        }
    }

    /// How many bytes have been written of a line that is not whole yet.
    fn written_of_line(&self) -> usize {
        let earlier_pieces = self.begun.map_or(0, |(_, bytes)| bytes);
        earlier_pieces + self.partial
    }

    /// Where the partial line begins in the file, unless another program has written within it.
    fn apparent_line_start(&self) -> Option<u64> {
        fd::position(stdout())?.checked_sub(self.written_of_line() as u64)
    }

    /// Removes the partial line from the end of a regular file. Returns whether none of it is left.
    fn truncate_partial_line(&self) -> bool {
        let written = self.written_of_line();
        let is_unbroken = self.line_start == self.apparent_line_start();
        written == 0 || is_unbroken && fd::truncate_last(stdout(), written)
    }
}

impl<T: Item> Sink<T> for Output<T> {
    fn poll(
        &mut self,
        now: Time,
        observer: &mut dyn Observer,
        late: &mut Option<TakenLate>,
    ) -> Result<Readiness, Stop> {
        process::reap_orphans();
        if now >= self.give_up_at {
            self.unwritten.clear();
        }
        // A batch that is still being written will be committed later than this anyway.
        let uncommitted = self.is_sending().then_some(self.reserved);
        if let StdoutKind::Pipe(pipe) = &mut self.kind {
            *late = pipe.observe(now, uncommitted);
        }
        self.write(observer)?;
        if self.is_lagging() {
            Ok(Readiness::Stalled)
        } else if !self.is_sending() {
            Ok(Readiness::Ready(MAX_BATCH))
        } else if now < self.reserved + LAG_THRESHOLD {
            Ok(Readiness::Soon)
        } else {
            Ok(Readiness::Stalled)
        }
    }

    fn send(&mut self, items: Vec<T>, now: Time, observer: &mut dyn Observer) -> Result<(), Stop> {
        self.unwritten = item::join(&items);
        self.staged.extend(items);
        self.reserved = now;
        self.write(observer)
    }

    fn is_sending(&self) -> bool {
        !self.unwritten.is_empty()
    }

    fn is_idle(&self) -> bool {
        let has_pending_header = self
            .table
            .as_ref()
            .is_some_and(|table| table.first_header().is_some());
        !self.is_sending() && !has_pending_header
    }

    fn deadline(&self, now: Time) -> Time {
        let mut deadline = self.give_up_at;
        if let StdoutKind::Pipe(pipe) = &self.kind {
            deadline = deadline.min(pipe.deadline(now));
            if self.lacks_room_for_line || self.is_sending() && pipe.has_other_writer() {
                deadline = deadline.min(pipe.next_check(now));
            }
        }
        // Where poll would not report that the consumer has gone, only another write finds out.
        if self.is_sending() && !fd::poll_sees_end_of(stdout()) {
            deadline = deadline.min(now + 10 * LAG_THRESHOLD);
        }
        let stalled_at = self.reserved + LAG_THRESHOLD;
        if self.is_sending() && now < stalled_at {
            deadline = deadline.min(stalled_at);
        }
        deadline
    }

    fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        let waits_for_room = self.is_sending() && !self.is_lagging() && !self.lacks_room_for_line;
        let waits_until_empty = matches!(&self.kind, StdoutKind::Pipe(pipe) if pipe.is_shrunk());
        if waits_for_room || waits_until_empty {
            watched.push(PollFd::from_borrowed_fd(stdout(), PollFlags::OUT));
        }
    }

    /// A consumer that is still reading gets the chance to take a partly written line whole.
    fn stop(&mut self, now: Time) {
        self.table = None;
        self.give_up_at = now + SHUTDOWN_TIMEOUT;
        if self.partial == 0 || fd::consumer_is_gone() {
            return self.unwritten.clear();
        }
        let first_line = self
            .staged
            .front()
            .map_or(0, |first| first.cost_of(1).bytes as usize);
        let rest_of_line = first_line.saturating_sub(self.partial);
        self.unwritten.truncate(rest_of_line);
    }

    fn take_back(&mut self, observer: &mut dyn Observer) -> Vec<T> {
        let give_up_at = signals::is_stopping().then_some(self.give_up_at);
        let unread = match &mut self.kind {
            StdoutKind::Pipe(pipe) => pipe.close(self.staged.front(), self.partial, give_up_at),
            _ => None,
        };
        if fd::watch_consumer().is_some() {
            if let Some(give_up_at) = give_up_at {
                unread::await_exit(give_up_at);
            }
            if fd::consumer_is_gone() {
                observer.emit(Event::ConsumerGone);
            }
        }
        let begun = self.begun.map(|(line, _)| line);
        let cut = begun.or(self.staged.front().map(|first| first.chunk().first));
        if let Some(unread) = unread {
            for item in unread.iter().filter(|item| item.cost().lines > 0) {
                observer.emit(Event::Lost(item.chunk(), LossReason::Unread));
            }
        } else if let Some(cut) = cut
            && !self.truncate_partial_line()
        {
            self.stderr.say(format_args!(
                "line {cut} went out only in part, with no terminator"
            ));
        }
        self.staged.take_all()
    }
}
