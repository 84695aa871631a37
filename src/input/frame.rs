//! Cuts a byte stream at line ends, in buffers that are handed on without a copy and then reused.

use std::io::{self, Read};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, bounded};

use crate::model::terminator::Terminator;

/// The length of the longest line that is accepted, without its terminator.
const LONGEST_LINE: usize = 64 << 20;

/// This many buffers are kept for reuse, which covers a default bucket of ordinary lines and a pipe.
const SPARE_BUFFERS: usize = 32;

pub struct Framer {
    terminator: Terminator,
    size: usize,
    buffer: Vec<u8>,
    filled: usize,
    /// How much at the start of the buffer is known to hold no terminator.
    scanned: usize,
    /// Buffers come back through this channel when their last line has gone.
    spares: Receiver<Vec<u8>>,
    spares_home: Sender<Vec<u8>>,
}

/// A buffer that goes back to the framer when its last line has gone.
struct Loan {
    buffer: Vec<u8>,
    home: Option<Sender<Vec<u8>>>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(home) = &self.home {
            let _ = home.try_send(std::mem::take(&mut self.buffer));
        }
    }
}

impl Framer {
    pub fn new(terminator: Terminator, size: usize) -> Self {
        let (spares_home, spares) = bounded(SPARE_BUFFERS);
        Self {
            terminator,
            size,
            buffer: vec![0; size],
            filled: 0,
            scanned: 0,
            spares,
            spares_home,
        }
    }

    /// Reads once, up to `most` bytes.
    pub fn fill(&mut self, mut input: impl Read, most: usize) -> io::Result<usize> {
        if self.buffer.len() - self.filled < self.size / 4 {
            self.buffer.resize(self.filled + self.size, 0);
        }
        let end = self.buffer.len().min(self.filled + most.min(self.size));
        let read = input.read(&mut self.buffer[self.filled..end])?;
        self.filled += read;
        Ok(read)
    }

    pub fn is_mid_line(&self) -> bool {
        self.filled > 0
    }

    /// Whether a line is too long. Only the first line in the buffer needs checking, as the others
    /// came in a single read.
    pub fn is_overlong(&self) -> bool {
        self.filled > LONGEST_LINE
            && self
                .terminator
                .whole(&self.buffer[self.scanned..=LONGEST_LINE])
                == 0
    }

    /// Takes the whole lines that have been read.
    pub fn take_lines(&mut self) -> Option<Bytes> {
        let found = self
            .terminator
            .whole(&self.buffer[self.scanned..self.filled]);
        let lines = (found > 0).then(|| self.cut(self.scanned + found));
        self.scanned = self.filled;
        lines
    }

    /// Gives an unterminated last line a terminator, because another file follows it.
    pub fn end_line(&mut self) {
        if self.is_mid_line() {
            self.buffer.truncate(self.filled);
            self.buffer.push(self.terminator.byte());
            self.filled += 1;
        }
    }

    /// Takes what is left at the end of a file, which is at most one line.
    pub fn take_rest(&mut self) -> Option<Bytes> {
        self.scanned = 0;
        let length = std::mem::take(&mut self.filled);
        (length > 0).then(|| Bytes::copy_from_slice(&self.buffer[..length]))
    }

    fn cut(&mut self, end: usize) -> Bytes {
        let rest = end..self.filled;
        self.filled = rest.len();
        // A few lines would tie up a whole buffer for as long as they wait.
        if end < self.buffer.len() / 2 {
            let lines = Bytes::copy_from_slice(&self.buffer[..end]);
            self.buffer.copy_within(rest, 0);
            return lines;
        }
        let mut next = self
            .spares
            .try_recv()
            .unwrap_or_else(|_| vec![0; self.size]);
        next[..rest.len()].copy_from_slice(&self.buffer[rest]);
        let buffer = std::mem::replace(&mut self.buffer, next);
        let home = (buffer.len() == self.size).then(|| self.spares_home.clone());
        let mut lines = Bytes::from_owner(Loan { buffer, home });
        lines.truncate(end);
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_way_of_reading_gives_the_same_whole_lines() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let longest = random.usize(1..300);
            let lines = (0..100).map(|n| n.to_string().repeat(random.usize(..longest)));
            let input = lines.collect::<Vec<_>>().join("\n");
            let (mut rest, mut output) = (input.as_bytes(), Vec::new());
            let mut framer = Framer::new(Terminator::Newline, 64);
            while framer.fill(&mut rest, random.usize(1..=64)).unwrap() > 0 {
                output.extend(
                    framer
                        .take_lines()
                        .inspect(|lines| assert!(lines.ends_with(b"\n"))),
                );
            }
            output.extend(framer.take_rest());
            assert_eq!(output.concat(), input.as_bytes());
        }
    }
}
