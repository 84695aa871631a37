//! Cuts a byte stream into chunks, in buffers that are handed on without a copy and then reused.

use std::io::{self, Read};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, bounded};

use super::csv::{Csv, RecordEnd};
use super::{Format, Framing};
use crate::model::chunk::{BYTE_ORDER_MARK, Chunk, LineNumber};

/// The length of the longest line that is accepted, without its terminator.
const LONGEST_LINE: usize = 64 << 20;

/// A quote has to be closed within this many bytes of the start of its record.
const LONGEST_RECORD: usize = 1 << 20;

/// This many buffers are kept for reuse, which covers a default bucket of ordinary lines and a pipe.
const SPARE_BUFFERS: usize = 32;

/// A buffer that has grown beyond this for a long line is not kept for reuse.
const LARGEST_SPARE: usize = 2 << 20;

pub enum Cut {
    Lines(Chunk),
    /// One line with a quote that is never closed.
    Unclosed(Chunk),
}

impl Cut {
    pub fn into_chunk(self) -> Chunk {
        let (Self::Lines(chunk) | Self::Unclosed(chunk)) = self;
        chunk
    }
}

/// What a stretch of the buffer holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Lines,
    Record,
    Unclosed,
}

/// Whether more of the file may follow what has been read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum More {
    Maybe,
    No,
}

pub struct Framer {
    framing: Framing,
    csv: Option<Csv>,
    next_line: LineNumber,
    size: usize,
    buffer: Vec<u8>,
    filled: usize,
    /// How much at the start of the buffer is known to hold no whole line or record.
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
    /// Makes a framer that reads up to `size` bytes at a time.
    pub fn new(format: Format, size: usize) -> Self {
        let (spares_home, spares) = bounded(SPARE_BUFFERS);
        let delimiter = format
            .delimiter
            .filter(|_| format.framing == Framing::Newline);
        Self {
            framing: format.framing,
            csv: delimiter.map(Csv::for_records),
            next_line: LineNumber(1),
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

    /// The number that the next line will get.
    pub fn next_line(&self) -> LineNumber {
        self.next_line
    }

    pub fn is_mid_line(&self) -> bool {
        self.filled > 0
    }

    /// Whether a line is too long. Only the first line in the buffer needs checking, as the others
    /// came in a single read.
    pub fn is_overlong(&self) -> bool {
        self.filled > LONGEST_LINE
            && self
                .framing
                .whole(&self.buffer[self.scanned..=LONGEST_LINE])
                == 0
    }

    /// Takes the whole lines that have been read.
    pub fn take(&mut self) -> Vec<Cut> {
        let found = self.framing.whole(&self.buffer[self.scanned..self.filled]);
        let cuts = if found > 0 {
            self.take_up_to(self.scanned + found, More::Maybe)
        } else {
            Vec::new()
        };
        self.scanned = self.filled;
        cuts
    }

    /// Gives an unterminated last line a terminator, because another file follows it.
    pub fn end_line(&mut self) {
        if let Some(terminator) = self.framing.missing_terminator(&self.buffer[..self.filled]) {
            self.buffer.truncate(self.filled);
            self.buffer.push(terminator);
            self.filled += 1;
        }
    }

    /// Takes what is left at the end of a file.
    pub fn take_rest(&mut self) -> Vec<Cut> {
        self.scanned = 0;
        self.take_up_to(self.filled, More::No)
    }

    fn take_up_to(&mut self, end: usize, more: More) -> Vec<Cut> {
        let stretches = match &mut self.csv {
            Some(csv) => find_records(csv, &self.buffer[..end], more),
            None if end == 0 => Vec::new(),
            None => vec![(Kind::Lines, end)],
        };
        let mut bytes = self.cut(stretches.iter().map(|(_, length)| length).sum());
        let mut cuts = Vec::with_capacity(stretches.len());
        for (kind, length) in stretches {
            let framing = if kind == Kind::Record {
                Framing::Record
            } else {
                self.framing
            };
            let chunk = Chunk::new(bytes.split_to(length), self.next_line, framing);
            self.next_line = chunk.end();
            cuts.push(if kind == Kind::Unclosed {
                Cut::Unclosed(chunk)
            } else {
                Cut::Lines(chunk)
            });
        }
        cuts
    }

    /// Removes the first `end` bytes from the buffer.
    fn cut(&mut self, end: usize) -> Bytes {
        let rest = end..self.filled;
        self.filled = rest.len();
        // A few lines would tie up a whole buffer for as long as they wait.
        if end < self.size / 2 {
            let lines = Bytes::copy_from_slice(&self.buffer[..end]);
            self.buffer.copy_within(rest, 0);
            return lines;
        }
        let mut next = self.buffer_after(end);
        next[..rest.len()].copy_from_slice(&self.buffer[rest]);
        let buffer = std::mem::replace(&mut self.buffer, next);
        let home = (buffer.len() <= LARGEST_SPARE).then(|| self.spares_home.clone());
        let mut lines = Bytes::from_owner(Loan { buffer, home });
        lines.truncate(end);
        lines
    }

    /// The buffer to go on with after `length` bytes have been cut off. A long line is likely to be
    /// followed by another, which then needs no buffer to grow.
    fn buffer_after(&self, length: usize) -> Vec<u8> {
        let expected = length.next_multiple_of(self.size).min(LARGEST_SPARE);
        let size = expected.max(self.filled);
        let Ok(mut spare) = self.spares.try_recv() else {
            return vec![0; size];
        };
        if spare.len() < size || spare.len() > 2 * size {
            spare.resize(size, 0);
            spare.shrink_to_fit();
        }
        spare
    }
}

/// Divides `lines` into stretches, and stops before a record whose quote may yet be closed.
fn find_records(csv: &mut Csv, mut lines: &[u8], more: More) -> Vec<(Kind, usize)> {
    let mut stretches: Vec<(Kind, usize)> = Vec::new();
    while !lines.is_empty() {
        let unquoted = match memchr::memchr(b'"', lines) {
            Some(quote) => Framing::Newline.whole(&lines[..quote]),
            None => lines.len(),
        };
        let stretch = match unquoted {
            0 => first_record(csv, lines, more),
            _ => Some((Kind::Lines, unquoted)),
        };
        let Some((kind, length)) = stretch else {
            break;
        };
        match stretches.last_mut() {
            Some((Kind::Lines, earlier)) if kind == Kind::Lines => *earlier += length,
            _ => stretches.push((kind, length)),
        }
        lines = &lines[length..];
    }
    stretches
}

fn first_record(csv: &mut Csv, lines: &[u8], more: More) -> Option<(Kind, usize)> {
    let first_line = Framing::Newline.span(lines, 1);

    let start = if lines.starts_with(BYTE_ORDER_MARK) {
        BYTE_ORDER_MARK.len()
    } else {
        0
    };
    if csv.is_whole_record(&lines[start..first_line]) {
        return Some((Kind::Lines, first_line));
    }
    let end = lines.len().min(LONGEST_RECORD.max(first_line));
    // Without a further quote, the record cannot end after its first line.
    let has_more_quotes = memchr::memchr(b'"', &lines[first_line..end]).is_some();
    let searched = if has_more_quotes { end } else { first_line };
    match csv.end_of_record(&lines[start..searched]) {
        RecordEnd::After(length) if start + length == first_line => Some((Kind::Lines, first_line)),
        RecordEnd::After(length) if start + length < LONGEST_RECORD => {
            Some((Kind::Record, start + length))
        }
        RecordEnd::Open if more == More::Maybe && lines.len() < LONGEST_RECORD => None,
        _ => Some((Kind::Unclosed, first_line)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::framing::LineGroups;

    /// Gives a few bytes at a time.
    struct Trickle<'a>(&'a [u8], fastrand::Rng);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let most = self.1.usize(1..=64).min(buffer.len());
            self.0.read(&mut buffer[..most])
        }
    }

    fn lines_of(format: Format, input: impl Read) -> Vec<(u64, Bytes)> {
        let lines = LineGroups::new(format, input).flat_map(Result::unwrap);
        lines.map(|line| (line.first.0, line.bytes)).collect()
    }

    #[test]
    fn any_way_of_reading_gives_the_same_lines() {
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            let input: Vec<u8> = (0..300)
                .map(|_| *random.choice(b"aaaaaa,, \"\n\n\r").unwrap())
                .collect();
            let delimiter = random.bool().then_some(b',');
            let format = Format {
                framing: Framing::Newline,
                delimiter,
            };
            let lines = lines_of(format, &input[..]);
            assert_eq!(
                lines_of(format, Trickle(&input, random)),
                lines,
                "seed {seed}"
            );
            let bytes: Vec<_> = lines.iter().flat_map(|(_, line)| line.to_vec()).collect();
            assert_eq!(bytes, input);
        }
    }

    #[test]
    fn a_quote_after_two_byte_order_marks_stays_open_between_reads() {
        let record = "\u{feff}\u{feff}\"a\nb\",c\n";
        let (first, second) = record.as_bytes().split_at(record.find('b').unwrap());
        let format = Format {
            framing: Framing::Newline,
            delimiter: Some(b','),
        };
        assert_eq!(lines_of(format, first.chain(second)), [(1, record.into())]);
    }
}
