//! Columns between runs of blanks, or between delimiters with CSV quoting.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

pub enum Columns {
    Blanks,
    Csv(u8, Box<Reader>),
}

fn is_blank(byte: &u8) -> bool {
    byte.is_ascii_whitespace()
}

impl Columns {
    pub fn new(delimiter: Option<u8>) -> Self {
        delimiter.map_or(Self::Blanks, |delimiter| {
            // A line is one record, so the reader must find no end to it.
            let never = csv_core::Terminator::Any(0);
            Self::Csv(
                delimiter,
                Box::new(
                    ReaderBuilder::new()
                        .delimiter(delimiter)
                        .terminator(never)
                        .build(),
                ),
            )
        })
    }

    pub fn nth<'a>(
        &mut self,
        mut line: &'a [u8],
        index: usize,
        scratch: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        let Self::Csv(delimiter, reader) = self else {
            return line
                .split(is_blank)
                .filter(|column| !column.is_empty())
                .nth(index);
        };
        scratch.resize(scratch.len().max(line.len() + 1), 0);
        reader.reset();
        for column in 0..=index {
            // People type `a, "b, c"`, and CSV would take a quote after a space for text.
            line = &line[line
                .iter()
                .take_while(|&&byte| byte == b' ' && byte != *delimiter)
                .count()..];
            let (result, read, written) = reader.read_field(line, scratch);
            if column == index {
                return Some(scratch[..written].trim_ascii());
            }
            if result != (ReadFieldResult::Field { record_end: false }) {
                break;
            }
            line = &line[read..];
        }
        None
    }

    pub fn likely_delimiter(&self, line: &[u8]) -> Option<char> {
        let splits = match self {
            Self::Blanks => line.trim_ascii().iter().any(is_blank),
            Self::Csv(delimiter, _) => line.contains(delimiter),
        };
        b"\t;,|"
            .iter()
            .find(|&other| !splits && line.trim_ascii().contains(other))
            .map(|&byte| byte.into())
    }
}
