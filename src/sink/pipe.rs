//! Follows what the consumer has taken from the pipe on stdout.
//!
//! Lines that pile up in a pipe run back to back once a slow consumer gets to them. So when it
//! lags, nothing more is written, and what it then takes counts from that moment.

use std::collections::VecDeque;
use std::time::Duration;

use rustix::pipe::PIPE_BUF;
use rustix::stdio::stdout;

use super::TakenLate;
use crate::bucket::LineQueue;
use crate::model::item::{self, Item};
use crate::os::stderr::Stderr;
use crate::os::{clock, fd, unread};
use crate::pace::Time;

/// A consumer that leaves a line in the pipe for longer than this lags.
pub const LAG_THRESHOLD: Duration = Duration::from_millis(10);

/// After lagging for this long, a consumer is no longer checked on a timer. The pipe is shrunk
/// instead, so that poll reports when it is empty.
const STUCK_AFTER: Duration = Duration::from_secs(1);

/// Linux lets any user raise a pipe's size this far.
const MAX_SIZE: usize = 1 << 20;

/// What to do while the consumer lags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lag {
    Wait,
    Ignore,
}

struct PipeWrite<T> {
    bytes: usize,
    /// The lines that this write completed.
    items: Vec<T>,
    reserved: Time,
    at: Time,
}

pub struct Pipe<T> {
    lag: Lag,
    size: usize,
    /// The size that it may grow to.
    max_size: usize,
    /// Another process has been seen to write to the pipe, at any time.
    has_other_writer: bool,
    /// Bytes of another writer may be in the pipe now, so it cannot be told whose are unread.
    holds_foreign_bytes: bool,
    /// The pipe is cut down to one page, so that it polls as writable only once it is empty.
    is_shrunk: bool,
    /// The writes that the consumer has not wholly taken, oldest first.
    writes: VecDeque<PipeWrite<T>>,
    /// How many of those writes are known to be overdue.
    late: usize,
    /// The size of those writes.
    bytes: usize,
    /// The most room that those writes can take up, as Linux keeps a pipe's contents in pages.
    footprint: usize,
    /// How many writes there have been in all.
    write_count: u64,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    stderr: Stderr,
}

fn footprint(bytes: usize) -> usize {
    if cfg!(target_os = "linux") {
        bytes.next_multiple_of(rustix::param::page_size())
    } else {
        bytes
    }
}

impl<T: Item> Pipe<T> {
    pub fn new(lag: Lag, stderr: Stderr) -> Self {
        Self {
            lag,
            size: fd::pipe_size(stdout()),
            has_other_writer: false,
            holds_foreign_bytes: false,
            max_size: MAX_SIZE,
            is_shrunk: false,
            writes: VecDeque::new(),
            late: 0,
            bytes: 0,
            footprint: 0,
            write_count: 0,
            stderr,
        }
    }

    /// The longest line that can be written in one piece.
    pub fn max_write(&self) -> usize {
        if self.has_other_writer {
            PIPE_BUF
        } else {
            self.size
        }
    }

    pub fn is_lagging(&self) -> bool {
        self.late > 0 && self.lag == Lag::Wait
    }

    pub fn has_other_writer(&self) -> bool {
        self.has_other_writer
    }

    pub fn is_shrunk(&self) -> bool {
        self.is_shrunk
    }

    /// Lets the pipe grow until it holds two batches of this size, and no further: all of a user's
    /// pipes share one limit on memory.
    fn grow_for(&mut self, batch: usize) {
        let needed = (2 * batch).min(self.max_size);
        if needed > self.size {
            match fd::resize_pipe(stdout(), needed) {
                Some(size) => self.size = size,
                None => self.max_size = self.size,
            }
        }
    }

    /// How much is sure to fit.
    pub fn room(&mut self, wanted: usize) -> usize {
        self.grow_for(wanted);
        // Until the first write, the pipe may hold what another command has put there.
        if self.write_count == 0 {
            self.count_unread();
        }
        // Another writer's bytes could land in the middle of a write of more than PIPE_BUF. With no
        // room promised, the caller falls back on that size.
        if self.has_other_writer {
            return 0;
        }
        self.size.saturating_sub(self.footprint)
    }

    /// How many of leaky's own bytes are known to be unread.
    fn count_unread(&mut self) -> usize {
        let unread = fd::unread_bytes(stdout());
        if unread == 0 {
            self.holds_foreign_bytes = false;
        } else if unread > self.bytes && unread != usize::MAX {
            self.holds_foreign_bytes = true;
            self.has_other_writer = true;
        }
        if self.holds_foreign_bytes { 0 } else { unread }
    }

    pub fn wrote(&mut self, bytes: usize, items: Vec<T>, reserved: Time) {
        self.writes.push_back(PipeWrite {
            bytes,
            items,
            reserved,
            at: clock::now(),
        });
        self.bytes += bytes;
        self.footprint += footprint(bytes);
        self.write_count += 1;
        // A second write means that there is a pace, which a batching xargs would undo.
        #[cfg(target_os = "linux")]
        if self.write_count == 2 && !self.stderr.is_quiet() {
            super::xargs::warn_if_batching(self.stderr.clone());
        }
    }

    /// Catches up with the consumer, and reports the lines that it took late. Lines of the batch
    /// that was reserved at the time `uncommitted` are left out.
    pub fn observe(&mut self, now: Time, uncommitted: Option<Time>) -> Option<TakenLate> {
        if self.writes.is_empty() {
            return None;
        }
        let unread = self.count_unread();
        let mut charges = Vec::new();
        let mut sent = Time::NEVER;
        while let Some(write) = self.pop_taken(unread) {
            if self.is_lagging() && uncommitted != Some(write.reserved) {
                charges.extend(write.items.iter().map(Item::charge));
                sent = sent.min(write.reserved);
            }
            self.late = self.late.saturating_sub(1);
        }
        while let Some(write) = self.writes.get_mut(self.late)
            && write.at + LAG_THRESHOLD <= now
        {
            item::compact(write.items.iter_mut());
            self.late += 1;
        }
        let is_stuck = self
            .writes
            .front()
            .is_some_and(|oldest| oldest.at + STUCK_AFTER <= now);
        if self.is_lagging() && is_stuck && !self.has_other_writer {
            self.shrink();
        } else {
            self.restore_size();
        }
        (!charges.is_empty()).then_some(TakenLate { charges, sent })
    }

    /// Removes the oldest write if none of it is among the `unread` bytes.
    fn pop_taken(&mut self, unread: usize) -> Option<PipeWrite<T>> {
        let bytes = self.writes.front()?.bytes;
        if self.bytes - bytes < unread {
            return None;
        }
        self.bytes -= bytes;
        self.footprint -= footprint(bytes);
        self.writes.pop_front()
    }

    /// The kernel refuses to shrink a pipe while more than a page of it is in use.
    fn shrink(&mut self) {
        if !self.is_shrunk {
            self.is_shrunk = fd::resize_pipe(stdout(), 1).is_some();
        }
    }

    fn restore_size(&mut self) {
        if self.is_shrunk {
            self.is_shrunk = false;
            fd::resize_pipe(stdout(), self.size);
            self.size = fd::pipe_size(stdout());
        }
    }

    /// When to look at the pipe again in order to tell whether the consumer lags.
    pub fn deadline(&self, now: Time) -> Time {
        match self.writes.front() {
            _ if self.is_shrunk => Time::NEVER,
            _ if self.is_lagging() => self.next_check(now),
            Some(oldest) if self.lag == Lag::Wait => oldest.at + LAG_THRESHOLD,
            _ => Time::NEVER,
        }
    }

    /// No event tells that the consumer has taken a little, so the pipe is looked at again and
    /// again, less often the longer the wait has lasted.
    pub fn next_check(&self, now: Time) -> Time {
        let waited = self
            .writes
            .front()
            .map_or(LAG_THRESHOLD, |oldest| now - oldest.at);
        now + (waited / 16).clamp(Duration::from_micros(100), Duration::from_millis(250))
    }

    /// Leaves the pipe usable for later writers, and returns the lines that the consumer will never
    /// take whole. It returns `None` if all that was written stays with the consumer.
    ///
    /// The last `partial` bytes that were written are the start of `next`. After a signal, the
    /// consumer has until `give_up_at` to take its lines.
    pub fn close(
        &mut self,
        next: Option<&T>,
        partial: usize,
        give_up_at: Option<Time>,
    ) -> Option<Vec<T>> {
        self.restore_size();
        let mut unread = self.count_unread();
        if let Some(give_up_at) = give_up_at.filter(|_| unread > 0) {
            unread = unread::await_consumer(give_up_at).min(self.count_unread());
        }
        let writes = std::mem::take(&mut self.writes);
        let items: Vec<T> = writes.into_iter().flat_map(|write| write.items).collect();
        let written = item::total_cost(&items).bytes as usize + partial;

        if fd::consumer_is_gone() {
            unread = unread.min(self.count_unread());
        } else {
            // A consumer whose lag is ignored may be waiting for leaky to exit before it reads.
            if give_up_at.is_none() || unread == 0 || self.lag == Lag::Ignore {
                return None;
            }
            let begun: Vec<T> = items.iter().chain(next).cloned().collect();
            let bytes = item::join(&begun);
            let end_of_line = |read| end_of_line(begun, read);
            unread = unread::take_back(&bytes[..written.min(bytes.len())], end_of_line);
            if unread == 0 {
                return None;
            }
        }
        let mut lines = LineQueue::default();
        lines.extend(items);
        lines.take_whole(written.saturating_sub(unread));
        Some(lines.take_all())
    }
}

/// The first offset in the bytes of `items`, from `offset` on, that does not lie within a line.
fn end_of_line<T: Item>(items: Vec<T>, offset: usize) -> usize {
    let mut rest = LineQueue::default();
    rest.extend(items);
    let mut end = item::total_cost(&rest.take_whole(offset)).bytes as usize;
    while let Some(next) = rest.pop_front(1)
        && (end < offset || next.has_begun())
    {
        end += next.cost().bytes as usize;
    }
    end
}
