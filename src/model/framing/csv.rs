//! CSV quoting, for finding both the columns of a record and its end.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};

use crate::model::chunk::BYTE_ORDER_MARK;

pub struct Csv {
    delimiter: u8,
    reader: Box<Reader>,
    /// The value that was read last, without its quotes.
    value: Vec<u8>,
}

/// Where a record that has quotes in it ends.
#[derive(Debug, PartialEq, Eq)]
pub enum RecordEnd {
    After(usize),
    /// A quote is still open at the end of the bytes.
    Open,
    /// A quote that spans lines is closed in the middle of a value, so it was a stray one.
    Stray,
}

/// One value as it stands in the input.
struct Value<'a> {
    raw: &'a [u8],
    length: usize,
    result: ReadFieldResult,
}

impl Csv {
    /// A reader for single records, in which a newline is part of a value.
    pub fn for_columns(delimiter: u8) -> Self {
        // The reader needs a terminator. It tries the delimiter first, so this one never applies.
        Self::new(delimiter, delimiter)
    }

    pub fn for_records(delimiter: u8) -> Self {
        Self::new(delimiter, b'\n')
    }

    fn new(delimiter: u8, terminator: u8) -> Self {
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .terminator(Terminator::Any(terminator))
            .build();
        Self {
            delimiter,
            reader: Box::new(reader),
            value: Vec::new(),
        }
    }

    /// Prepares to read the record that `bytes` starts with, and returns where its values start.
    fn begin<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        // The reader stops early if its output fills, so that must be longer than any value.
        if self.value.len() <= bytes.len() {
            self.value.resize(bytes.len() + 1, 0);
        }
        self.reader.reset();
        // At the start of its input the reader drops a byte-order mark and terminators unseen.
        // An empty value takes it past that state.
        let empty_value = [b'"', b'"', self.delimiter];
        self.reader.read_field(&empty_value, &mut self.value);
        bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)
    }

    /// Reads the value that `rest` starts with, and moves past it.
    fn read<'a>(&mut self, rest: &mut &'a [u8]) -> Value<'a> {
        // People type `a, "b, c"`, but CSV treats a quote after a space as ordinary text.
        while self.delimiter != b' ' && rest.first() == Some(&b' ') {
            *rest = &rest[1..];
        }
        let (result, read, length) = self.reader.read_field(rest, &mut self.value);
        let (raw, after) = rest.split_at(read);
        *rest = after;
        Value {
            raw,
            length,
            result,
        }
    }

    /// The value in the column at `index`, counted from 0, without quotes or blanks around it.
    pub fn nth(&mut self, record: &[u8], index: usize) -> Option<&[u8]> {
        let mut rest = self.begin(record);
        for _ in 0..index {
            if self.read(&mut rest).result != (ReadFieldResult::Field { record_end: false }) {
                return None;
            }
        }
        let length = self.read(&mut rest).length;
        Some(self.clean_value(length))
    }

    /// The values of all columns, as `nth` gives them.
    pub fn values(&mut self, record: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        let mut rest = self.begin(record);
        let mut has_more = true;
        std::iter::from_fn(move || {
            if !has_more {
                return None;
            }
            let Value { length, result, .. } = self.read(&mut rest);
            has_more = result == ReadFieldResult::Field { record_end: false };
            Some(self.clean_value(length).to_vec())
        })
    }

    /// The value that was read last, with plain newlines and without blanks around it.
    fn clean_value(&mut self, length: usize) -> &[u8] {
        let length = unify_line_ends(&mut self.value[..length]);
        self.value[..length].trim_ascii()
    }

    /// Whether `line` ends outside quotes, and so is a whole record. Nearly all lines do, and going
    /// from quote to quote is far quicker than reading each value.
    pub fn is_whole_record(&self, line: &[u8]) -> bool {
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        let mut is_inside = false;
        let mut after_closing = None;
        for quote in memchr::memchr_iter(b'"', line) {
            if is_inside {
                is_inside = false;
                after_closing = Some(quote + 1);
            } else {
                // A doubled quote counts as closing its value and opening it again.
                is_inside =
                    after_closing == Some(quote) || self.ends_between_values(&line[..quote]);
            }
        }
        !is_inside && line.ends_with(b"\n")
    }

    /// Whether a quote after this text opens a value. Anywhere else it is an ordinary byte.
    fn ends_between_values(&self, text: &[u8]) -> bool {
        let is_padding = |byte: u8| byte == b' ' && self.delimiter != b' ';
        let last = text.iter().rfind(|&&byte| !is_padding(byte));
        last.is_none_or(|&byte| byte == self.delimiter)
    }

    /// Finds the end of the record that `lines` starts with.
    pub fn end_of_record(&mut self, lines: &[u8]) -> RecordEnd {
        let mut rest = self.begin(lines);
        loop {
            let Value {
                raw,
                length,
                result,
            } = self.read(&mut rest);
            let ReadFieldResult::Field { record_end } = result else {
                // The last line of a file may end without a newline.
                let is_open = raw.starts_with(b"\"") && !is_well_quoted(raw, &self.value[..length]);
                return if is_open {
                    RecordEnd::Open
                } else {
                    RecordEnd::After(lines.len())
                };
            };
            let value = &self.value[..length];
            let without_separator = &raw[..raw.len().saturating_sub(1)];
            if value.contains(&b'\n') && !is_well_quoted(without_separator, value) {
                return RecordEnd::Stray;
            }
            if record_end {
                return RecordEnd::After(lines.len() - rest.len());
            }
        }
    }
}

/// Whether `raw` is exactly `value` in quotes, with the quotes inside it doubled.
fn is_well_quoted(raw: &[u8], value: &[u8]) -> bool {
    let inner_quotes = memchr::memchr_iter(b'"', value).count();
    raw.trim_ascii_end().ends_with(b"\"") && raw.len() == value.len() + inner_quotes + 2
}

/// Turns each CRLF inside a value into a newline, and returns the new length.
pub fn unify_line_ends(value: &mut [u8]) -> usize {
    if !value.contains(&b'\r') {
        return value.len();
    }
    let mut length = 0;
    for at in 0..value.len() {
        if !value[at..].starts_with(b"\r\n") {
            value[length] = value[at];
            length += 1;
        }
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_ends_at_the_first_newline_outside_quotes() {
        for (lines, end) in [
            ("a,\"b\"\nc\n", RecordEnd::After(6)),
            ("a,\"b\nc\"\r\nd\n", RecordEnd::After(9)),
            ("a, \"b,\"\nc\n", RecordEnd::After(8)),
            ("5\" nail,b\nc\n", RecordEnd::After(10)),
            ("\"a\n\"\"b\"\"\"", RecordEnd::After(9)),
            ("a,\"b\nc\n", RecordEnd::Open),
            ("a,\"b\nc,\"d\"\n", RecordEnd::Stray),
        ] {
            assert_eq!(
                Csv::for_records(b',').end_of_record(lines.as_bytes()),
                end,
                "{lines:?}"
            );
        }
    }

    #[test]
    fn the_quick_look_at_a_line_agrees_with_reading_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for delimiter in [b',', b' '] {
            let mut csv = Csv::for_records(delimiter);
            for _ in 0..20_000 {
                let length = random.usize(1..10);
                let text = (0..length).map(|_| b"a, \"\""[random.usize(..5)]);
                let line: Vec<_> = text.chain([b'\n']).collect();
                let end = csv.end_of_record(&[&line[..], b"\",next\n"].concat());
                let is_whole = end == RecordEnd::After(line.len());
                assert_eq!(
                    csv.is_whole_record(&line),
                    is_whole,
                    "{}",
                    line.escape_ascii()
                );
            }
        }
    }
}
