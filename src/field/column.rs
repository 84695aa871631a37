//! Columns between runs of blanks, or between delimiters with CSV quoting.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

/// How a line is split into columns.
pub enum Columns {
    Blanks,
    Csv { delimiter: u8, reader: Box<Reader> },
}

impl Columns {
    pub fn new(delimiter: Option<u8>) -> Self {
        let Some(delimiter) = delimiter else {
            return Self::Blanks;
        };
        // Each line is one record, so the CSV reader must not end a record at a CR or an LF.
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .terminator(csv_core::Terminator::Any(0))
            .build();
        Self::Csv {
            delimiter,
            reader: Box::new(reader),
        }
    }

    /// Returns the column at `index`, counted from 0. A CSV column is unquoted into `scratch`.
    pub fn nth<'a>(
        &mut self,
        line: &'a [u8],
        index: usize,
        scratch: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        match self {
            Self::Blanks => line
                .split(is_blank)
                .filter(|column| !column.is_empty())
                .nth(index),
            Self::Csv { delimiter, reader } => nth_csv(reader, *delimiter, line, index, scratch),
        }
    }

    /// Returns a common delimiter that `line` contains, if the one in force does not split it.
    pub fn likely_delimiter(&self, line: &[u8]) -> Option<char> {
        let trimmed = line.trim_ascii();
        let already_splits = match self {
            Self::Blanks => trimmed.iter().any(is_blank),
            Self::Csv { delimiter, .. } => line.contains(delimiter),
        };
        if already_splits {
            return None;
        }
        let delimiter = b"\t;,|".iter().find(|byte| trimmed.contains(byte))?;
        Some(char::from(*delimiter))
    }
}

fn nth_csv<'a>(
    reader: &mut Reader,
    delimiter: u8,
    line: &[u8],
    index: usize,
    scratch: &'a mut Vec<u8>,
) -> Option<&'a [u8]> {
    // The reader stops early if its output fills, so `scratch` must be longer than any column.
    if scratch.len() <= line.len() {
        scratch.resize(line.len() + 1, 0);
    }
    reader.reset();
    let mut rest = line;
    for column in 0..=index {
        // People type `a, "b, c"`, but CSV treats a quote after a space as ordinary text.
        if delimiter != b' ' {
            let spaces = rest.iter().take_while(|&&byte| byte == b' ').count();
            rest = &rest[spaces..];
        }
        let (result, read, written) = reader.read_field(rest, scratch);
        if column == index {
            return Some(scratch[..written].trim_ascii());
        }
        let has_next_column = matches!(result, ReadFieldResult::Field { record_end: false });
        if !has_next_column {
            break;
        }
        rest = &rest[read..];
    }
    None
}

fn is_blank(byte: &u8) -> bool {
    byte.is_ascii_whitespace()
}
