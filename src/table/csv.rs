//! CSV quoting. The `csv_core` crate reads each value, and this module adds tolerance for the ways
//! in which people and programs depart from the standard.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};

use crate::model::chunk::BYTE_ORDER_MARK;
use crate::model::framing::unify_line_ends;

pub struct Csv {
    delimiter: u8,
    reader: Box<Reader>,
    /// The value that was read last, without its quotes.
    value: Vec<u8>,
}

/// The state of the quoting at the end of a value or of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    Closed,
    Open,
    /// A quote is closed in the middle of a value, so it was not meant as one.
    Stray,
}

/// One value of a record.
struct Cell<'a> {
    /// The value as it stands in the input, without the delimiter after it.
    raw: &'a [u8],
    /// Its length without its quotes.
    length: usize,
    quoting: Quoting,
    /// What follows its delimiter, if it has one.
    rest: Option<&'a [u8]>,
}

impl Csv {
    pub fn new(delimiter: u8) -> Self {
        // The reader is given one record at a time, so a newline is part of a value. It needs a
        // terminator all the same, and tries the delimiter first, so this one never applies.
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .terminator(Terminator::Any(delimiter))
            .build();
        Self {
            delimiter,
            reader: Box::new(reader),
            value: Vec::new(),
        }
    }

    /// Databases and scripts write tabs between values with no quoting, so there a quote that
    /// does not enclose a value is an ordinary character.
    pub fn may_be_unquoted(&self) -> bool {
        self.delimiter == b'\t'
    }

    /// Reads the value that `bytes` starts with. `opening` is a quote if `bytes` begins inside a
    /// quoted value, and is empty otherwise.
    fn read<'a>(&mut self, opening: &[u8], bytes: &'a [u8]) -> Cell<'a> {
        // The reader stops early if its output fills, so that must be longer than any value.
        if self.value.len() < bytes.len() + 2 {
            self.value.resize(bytes.len() + 2, 0);
        }
        // At the start of its input the reader drops a byte-order mark and terminators unseen.
        // An empty value takes it past that state.
        self.reader.reset();
        let empty_value = [b'"', b'"', self.delimiter];
        self.feed(&empty_value, 0);
        self.feed(opening, 0);

        let (has_delimiter, read, length) = self.feed(bytes, 0);
        let (raw, rest) = if has_delimiter {
            (&bytes[..read - 1], Some(&bytes[read..]))
        } else {
            (bytes, None)
        };
        // Only an open quote keeps a further delimiter from ending the last value.
        let is_closed = has_delimiter || self.feed(&[self.delimiter], length).0;
        let is_quoted = !opening.is_empty() || raw.starts_with(b"\"");
        let quoting = if !is_closed {
            Quoting::Open
        } else if is_quoted && !self.ends_with_its_quote(opening.len() + raw.len(), raw, length) {
            Quoting::Stray
        } else {
            Quoting::Closed
        };
        Cell {
            raw,
            length,
            quoting,
            rest,
        }
    }

    /// Gives `bytes` to the reader, which writes after the first `stored` bytes of the value.
    /// Returns whether the value has ended, how many bytes were read, and how many were written.
    fn feed(&mut self, bytes: &[u8], stored: usize) -> (bool, usize, usize) {
        // The reader would take an empty slice for the end of its input.
        if bytes.is_empty() {
            return (false, 0, 0);
        }
        let (result, read, written) = self.reader.read_field(bytes, &mut self.value[stored..]);
        let has_ended = matches!(result, ReadFieldResult::Field { .. });
        (has_ended, read, written)
    }

    /// Whether a value that took `taken` bytes was all in quotes, with those inside it doubled.
    fn ends_with_its_quote(&self, taken: usize, raw: &[u8], length: usize) -> bool {
        let inner_quotes = memchr::memchr_iter(b'"', &self.value[..length]).count();
        raw.trim_ascii_end().ends_with(b"\"") && taken == length + inner_quotes + 2
    }

    /// Reads the value that `bytes` starts with. If `is_whole` is false, the record may go on in
    /// another line.
    fn next_value<'a>(&mut self, mut bytes: &'a [u8], is_whole: bool) -> Cell<'a> {
        // People type `a, "b, c"`, but CSV treats a quote after a space as ordinary text.
        while self.delimiter != b' ' && bytes.first() == Some(&b' ') {
            bytes = &bytes[1..];
        }
        let value = self.read(b"", bytes);
        let is_misquoted =
            value.quoting == Quoting::Stray || value.quoting == Quoting::Open && is_whole;
        if is_misquoted && self.may_be_unquoted() {
            return self.read_as_written(bytes);
        }
        value
    }

    fn read_as_written<'a>(&mut self, bytes: &'a [u8]) -> Cell<'a> {
        let mut parts = bytes.splitn(2, |&byte| byte == self.delimiter);
        let raw = parts.next().unwrap_or_default();
        self.value[..raw.len()].copy_from_slice(raw);
        Cell {
            raw,
            length: raw.len(),
            quoting: Quoting::Stray,
            rest: parts.next(),
        }
    }

    /// The text of the value that was read last, with plain newlines. Blanks around it go, unless
    /// they are inside its quotes.
    fn text_of(&mut self, value: &Cell) -> &[u8] {
        let blanks_after = value.raw.len() - value.raw.trim_ascii_end().len();
        let text = &mut self.value[..value.length.saturating_sub(blanks_after)];
        let length = unify_line_ends(text);
        if value.raw.starts_with(b"\"") {
            &text[..length]
        } else {
            text[..length].trim_ascii_start()
        }
    }

    /// The value in the column at `index`, counted from 0.
    pub fn nth(&mut self, record: &[u8], index: usize) -> Option<&[u8]> {
        let mut value = self.next_value(record.trim_prefix(BYTE_ORDER_MARK), true);
        for _ in 0..index {
            value = self.next_value(value.rest?, true);
        }
        Some(self.text_of(&value))
    }

    /// The values of all columns.
    pub fn values(&mut self, record: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        let mut rest = Some(record.trim_prefix(BYTE_ORDER_MARK));
        std::iter::from_fn(move || {
            let value = self.next_value(rest?, true);
            rest = value.rest;
            Some(self.text_of(&value).to_vec())
        })
    }

    /// Whether the first line of a record leaves a quote open.
    pub fn opens_quote(&mut self, line: &[u8]) -> bool {
        self.ends_in_quote(line.trim_prefix(BYTE_ORDER_MARK))
    }

    /// The state of the quoting after a line that begins inside a quoted value.
    pub fn continue_in_quote(&mut self, line: &[u8]) -> Quoting {
        let first = self.read(b"\"", line);
        match first.rest {
            Some(rest) if first.quoting == Quoting::Closed && self.ends_in_quote(rest) => {
                Quoting::Open
            }
            _ => first.quoting,
        }
    }

    fn ends_in_quote(&mut self, values: &[u8]) -> bool {
        let mut value = self.next_value(values, false);
        while let Some(rest) = value.rest {
            value = self.next_value(rest, false);
        }
        value.quoting == Quoting::Open
    }
}
