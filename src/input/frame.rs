//! Cuts a byte stream at line ends, in buffers that are handed on without a copy and then reused.

use std::io::{self, Read};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, bounded};

use crate::model::chunk::Terminator;

/// Not counting its terminator.
const LONGEST_LINE: usize = 64 << 20;

/// Enough for a default bucket of ordinary lines, and a pipe.
const SPARE_BUFFERS: usize = 32;

pub struct Framer {
    terminator: Terminator,
    size: usize,
    buffer: Vec<u8>,
    filled: usize,
    /// How much at the start of the buffer is known to hold no terminator.
    scanned: usize,
    spare: (Sender<Vec<u8>>, Receiver<Vec<u8>>),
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
        Self {
            terminator,
            size,
            buffer: vec![0; size],
            filled: 0,
            scanned: 0,
            spare: bounded(SPARE_BUFFERS),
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

    /// Only the first line in the buffer can be: the others came in one read.
    pub fn is_overlong(&self) -> bool {
        self.filled > LONGEST_LINE
            && self
                .terminator
                .whole(&self.buffer[self.scanned..=LONGEST_LINE])
                == 0
    }

    /// The whole lines read so far.
    pub fn take(&mut self) -> Option<Bytes> {
        let found = self
            .terminator
            .whole(&self.buffer[self.scanned..self.filled]);
        let lines = (found > 0).then(|| self.cut(self.scanned + found));
        self.scanned = self.filled;
        lines
    }

    /// At the end of a file, its unterminated last line. It gets a terminator if `more` files follow.
    pub fn finish(&mut self, more: bool) -> Option<Bytes> {
        let terminator = [self.terminator.byte()];
        let line = [
            &self.buffer[..self.filled],
            &terminator[..usize::from(more)],
        ]
        .concat();
        self.scanned = 0;
        (std::mem::take(&mut self.filled) > 0).then(|| line.into())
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
            .spare
            .1
            .try_recv()
            .unwrap_or_else(|_| vec![0; self.size]);
        next[..rest.len()].copy_from_slice(&self.buffer[rest]);
        let buffer = std::mem::replace(&mut self.buffer, next);
        let home = (buffer.len() == self.size).then(|| self.spare.0.clone());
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
                        .take()
                        .inspect(|lines| assert!(lines.ends_with(b"\n"))),
                );
            }
            output.extend(framer.finish(false));
            assert_eq!(output.concat(), input.as_bytes());
        }
    }
}
