//! Cuts a byte stream into chunks, in buffers that are handed on without a copy and then reused.

use std::io::{self, Read};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, bounded};

use super::line_ends::LineEnds;
use super::records::{MoreInput, Records, Segment};
use super::rows::{FollowedBy, READ_SIZE};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::framing::Framing;

/// The length of the longest line that is accepted, without its terminator.
const MAX_LINE: usize = 64 << 20;

/// This many buffers are kept for reuse, which covers a default bucket of ordinary lines and a pipe.
const MAX_POOLED_BUFFERS: usize = 128;

/// A buffer that has grown beyond this for a long line is not kept for reuse.
const MAX_POOLED_SIZE: usize = 2 << 20;

pub struct Framer {
    framing: Framing,
    /// If there is a delimiter, the input is CSV, in which a quoted value may span lines.
    delimiter: Option<u8>,
    records: Option<Records>,
    line_ends: LineEnds,
    bytes_read: u64,
    next_line: LineNumber,
    buffer: Vec<u8>,
    filled: usize,
    /// How much at the start of the buffer is known to hold no whole line or record.
    scanned: usize,
    /// Buffers come back through this channel when their last line has gone.
    pool: Receiver<Vec<u8>>,
    pool_sender: Sender<Vec<u8>>,
}

/// A buffer that goes back to the framer when its last line has gone.
struct PooledBuffer {
    buffer: Vec<u8>,
    pool_sender: Option<Sender<Vec<u8>>>,
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if let Some(pool_sender) = &self.pool_sender {
            let _ = pool_sender.try_send(std::mem::take(&mut self.buffer));
        }
    }
}

impl Framer {
    pub fn new(framing: Framing, delimiter: Option<u8>) -> Self {
        let (pool_sender, pool) = bounded(MAX_POOLED_BUFFERS);
        let delimiter = delimiter.filter(|_| framing == Framing::Newline);
        Self {
            framing,
            delimiter,
            records: None,
            line_ends: LineEnds::Unknown,
            bytes_read: 0,
            next_line: LineNumber(1),
            buffer: vec![0; READ_SIZE],
            filled: 0,
            scanned: 0,
            pool,
            pool_sender,
        }
    }

    /// Starts a new file, and forgets what is left of one that was not read to its end.
    pub fn begin_file(&mut self) {
        self.filled = 0;
        self.scanned = 0;
        self.records = self.delimiter.map(Records::new);
        self.line_ends = LineEnds::Unknown;
    }

    /// Reads once, up to `max_bytes`.
    pub fn fill(&mut self, mut input: impl Read, max_bytes: usize) -> io::Result<usize> {
        if self.buffer.len() - self.filled < READ_SIZE / 4 {
            self.buffer.resize(self.filled + READ_SIZE, 0);
        }
        let end = self
            .buffer
            .len()
            .min(self.filled + max_bytes.min(READ_SIZE));
        let read = input.read(&mut self.buffer[self.filled..end])?;
        self.bytes_read += read as u64;
        let new = &mut self.buffer[self.filled..self.filled + read];
        self.filled += self.line_ends.convert(new);
        Ok(read)
    }

    /// The number that the next line will get.
    pub fn next_line(&self) -> LineNumber {
        self.next_line
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// The bytes that have been read but not yet taken.
    pub fn unfinished(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// Whether a line is too long. Only the first line in the buffer needs checking, as the others
    /// came in a single read.
    pub fn is_overlong(&self) -> bool {
        self.filled > MAX_LINE && self.framing.whole(&self.buffer[self.scanned..=MAX_LINE]) == 0
    }

    /// Finds out how a CSV file's lines end. Returns false if more must be read to tell.
    fn detect_line_ends(&mut self, more: MoreInput) -> bool {
        let (Some(delimiter), LineEnds::Unknown) = (self.delimiter, self.line_ends) else {
            return true;
        };
        self.line_ends = LineEnds::of(self.unfinished(), delimiter, more);
        self.filled = self.line_ends.convert(&mut self.buffer[..self.filled]);
        self.line_ends != LineEnds::Unknown
    }

    /// Takes the whole lines that have been read.
    pub fn take(&mut self) -> Vec<(Segment, Chunk)> {
        if !self.detect_line_ends(MoreInput::Maybe) {
            return Vec::new();
        }
        let found = self.framing.whole(&self.buffer[self.scanned..self.filled]);
        let segments = if found > 0 {
            self.take_up_to(self.scanned + found, MoreInput::Maybe)
        } else {
            Vec::new()
        };
        self.scanned = self.filled;
        segments
    }

    /// Takes what is left at the end of a file.
    pub fn take_rest(&mut self, followed_by: FollowedBy) -> Vec<(Segment, Chunk)> {
        self.detect_line_ends(MoreInput::No);
        if followed_by == FollowedBy::AnotherFile
            && let Some(terminator) = self.framing.missing_terminator(self.unfinished())
        {
            self.buffer.truncate(self.filled);
            self.buffer.push(terminator);
            self.filled += 1;
        }
        self.scanned = 0;
        self.take_up_to(self.filled, MoreInput::No)
    }

    fn take_up_to(&mut self, end: usize, more: MoreInput) -> Vec<(Segment, Chunk)> {
        let segments = match &mut self.records {
            Some(records) => records.divide(&self.buffer[..end], more),
            None if end == 0 => Vec::new(),
            None => vec![(Segment::Lines, end)],
        };
        let mut bytes = self.cut(segments.iter().map(|(_, length)| length).sum());
        let mut chunks = Vec::with_capacity(segments.len());
        for (segment, length) in segments {
            let framing = if segment == Segment::Record {
                Framing::Record
            } else {
                self.framing
            };
            let chunk = Chunk::new(bytes.split_to(length), self.next_line, framing);
            self.next_line = chunk.end();
            chunks.push((segment, chunk));
        }
        chunks
    }

    /// Removes the first `end` bytes from the buffer.
    fn cut(&mut self, end: usize) -> Bytes {
        if end == 0 {
            return Bytes::new();
        }
        let rest = end..self.filled;
        self.filled = rest.len();
        // A few lines are copied, as they would tie up a whole buffer for as long as they wait.
        if end < READ_SIZE / 4 {
            let lines = Bytes::copy_from_slice(&self.buffer[..end]);
            self.buffer.copy_within(rest, 0);
            return lines;
        }
        let mut next = self.buffer_after(end);
        next[..rest.len()].copy_from_slice(&self.buffer[rest]);
        let buffer = std::mem::replace(&mut self.buffer, next);
        let pool_sender = (buffer.len() <= MAX_POOLED_SIZE).then(|| self.pool_sender.clone());
        let mut lines = Bytes::from_owner(PooledBuffer {
            buffer,
            pool_sender,
        });
        lines.truncate(end);
        lines
    }

    /// The next buffer, after `length` bytes have been cut off. A long line is likely to be
    /// followed by another, so the buffer starts large enough for one.
    fn buffer_after(&self, length: usize) -> Vec<u8> {
        let expected = length.next_multiple_of(READ_SIZE).min(MAX_POOLED_SIZE);
        let size = expected.max(self.filled);
        let Ok(mut spare) = self.pool.try_recv() else {
            return vec![0; size];
        };
        if spare.len() < size || spare.len() > 2 * size {
            spare.resize(size, 0);
            spare.shrink_to_fit();
        }
        spare
    }
}
