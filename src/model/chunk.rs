//! Consecutive lines of the input. Lines travel in chunks so that a million a second cost little.

use std::borrow::Cow;
use std::fmt::{self, Display};

use bytes::Bytes;

use super::digest::Digest;
use super::framing::{self, Framing};
use crate::pace::Cost;

pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Whether a file that starts like this has the byte-order mark of UTF-16.
pub fn is_utf16(start: &[u8]) -> bool {
    start.starts_with(b"\xFF\xFE") || start.starts_with(b"\xFE\xFF")
}

/// A line's place in the whole input, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineNumber(pub u64);

impl Default for LineNumber {
    /// The first line.
    fn default() -> Self {
        Self(1)
    }
}

impl Display for LineNumber {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub struct Chunk {
    /// The lines with their terminators. Only the last line of the input can lack one.
    pub bytes: Bytes,
    pub first: LineNumber,
    pub count: u32,
    pub framing: Framing,
}

fn size(lines: u64, bytes: usize) -> Cost {
    Cost {
        lines,
        bytes: bytes as u64,
        points: 0,
    }
}

fn lines_in(bytes: &[u8], framing: Framing) -> u32 {
    let unterminated = framing.missing_terminator(bytes).is_some();
    framing.count(bytes) as u32 + u32::from(unterminated)
}

fn text_of(line: &[u8], framing: Framing) -> &[u8] {
    let line = match line.split_last() {
        Some((&last, text)) if Some(last) == framing.terminator() => text,
        _ => line,
    };
    if framing == Framing::Nul {
        return line;
    }
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

impl Chunk {
    /// Counts the lines in `bytes`, which must not be empty.
    pub fn new(bytes: Bytes, first: LineNumber, framing: Framing) -> Self {
        let count = if framing == Framing::Record {
            1
        } else {
            lines_in(&bytes, framing)
        };
        Self {
            bytes,
            first,
            count,
            framing,
        }
    }

    pub fn is_terminated(&self) -> bool {
        self.framing.missing_terminator(&self.bytes).is_none()
    }

    /// Whether this is really several lines that end in CR alone, as old Mac programs write them.
    pub fn has_only_cr(&self) -> bool {
        self.count == 1 && !self.is_terminated() && self.bytes.trim_ascii_end().contains(&b'\r')
    }

    /// The bytes, with a terminator added if the last line lacks one.
    pub fn terminated(&self) -> Bytes {
        match self.framing.missing_terminator(&self.bytes) {
            Some(terminator) => [&self.bytes[..], &[terminator]].concat().into(),
            None => self.bytes.clone(),
        }
    }

    /// The number of the line that follows.
    pub fn end(&self) -> LineNumber {
        let lines = if self.framing == Framing::Record {
            lines_in(&self.bytes, self.framing)
        } else {
            self.count
        };
        LineNumber(self.first.0 + u64::from(lines))
    }

    pub fn size(&self) -> Cost {
        size(self.count.into(), self.bytes.len())
    }

    /// The size of the first `lines` lines.
    pub fn size_of(&self, lines: u64) -> Cost {
        if lines >= self.count.into() {
            return self.size();
        }
        size(lines, self.framing.span(&self.bytes, lines as usize))
    }

    /// The size of as many lines as fit in `room`, which may be none.
    pub fn size_within(&self, room: Cost) -> Cost {
        let by_lines = self.size_of(room.lines);
        if by_lines.bytes <= room.bytes {
            return by_lines;
        }
        if self.count == 1 {
            return Cost::default();
        }
        let length = self.framing.whole(&self.bytes[..room.bytes as usize]);
        size(self.framing.count(&self.bytes[..length]) as u64, length)
    }

    /// Removes the first lines, which have been measured as `part`.
    pub fn split_to(&mut self, part: Cost) -> Self {
        let front = Self {
            bytes: self.bytes.split_to(part.bytes as usize),
            count: part.lines as u32,
            ..*self
        };
        self.first = front.end();
        self.count -= front.count;
        front
    }

    /// Splits the chunk into chunks of one line.
    pub fn into_lines(self) -> impl ExactSizeIterator<Item = Self> {
        let mut start = 0;
        (0..self.count).map(move |index| {
            let end = start + self.framing.span(&self.bytes[start..], 1);
            let line = Self {
                bytes: self.bytes.slice(start..end),
                first: LineNumber(self.first.0 + u64::from(index)),
                count: 1,
                framing: self.framing,
            };
            start = end;
            line
        })
    }

    /// The text as a command gets it, in which a record's inner line ends are newlines too.
    pub fn clean_text(&self) -> Cow<'_, [u8]> {
        let mut text = Cow::from(self.text());
        if self.framing == Framing::Record {
            let length = framing::unify_line_ends(text.to_mut());
            text.to_mut().truncate(length);
        }
        text
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.clean_text())
    }

    /// Whether a single line has nothing to give a command. Under `-0`, blanks may be a file's name.
    pub fn is_blank(&self) -> bool {
        match self.framing {
            Framing::Nul => self.text().is_empty(),
            _ => self.text().trim_ascii().is_empty(),
        }
    }

    /// The text of a single line, without its terminator and without what editors add: a
    /// byte-order mark and a CR.
    pub fn text(&self) -> &[u8] {
        text_of(&self.bytes, self.framing)
    }

    /// The number and the text of each line.
    pub fn texts(&self) -> impl Iterator<Item = (LineNumber, &[u8])> {
        let mut rest = &self.bytes[..];
        let numbers = self.first.0..self.first.0 + u64::from(self.count);
        numbers.map(move |number| {
            let (line, after) = rest.split_at(self.framing.span(rest, 1));
            rest = after;
            (LineNumber(number), text_of(line, self.framing))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_splits_between_lines_wherever_it_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        let lines: Vec<_> = (0..3000)
            .map(|_| "x".repeat(random.usize(..20)) + "\n")
            .collect();
        let whole = Chunk::new(lines.concat().into(), LineNumber(1), Framing::Newline);
        for _ in 0..300 {
            let room = size(random.u64(..2999), random.usize(..40_000));
            let mut rest = whole.clone();
            let front = rest.split_to(whole.size_within(room));
            let taken = front.count as usize;
            assert_eq!(front.bytes, lines[..taken].concat());
            assert_eq!(rest.bytes, lines[taken..].concat());
            assert_eq!(rest.first, LineNumber(taken as u64 + 1));
            assert!(front.size().fits(room));
            assert!(!(front.size() + rest.size_of(1)).fits(room));
        }
    }
}
