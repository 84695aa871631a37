//! Columns between runs of blanks, or between delimiters with CSV quoting.

use super::csv::Csv;
use crate::model::chunk::Chunk;

pub(super) const COMMON_DELIMITERS: [u8; 4] = *b"\t;,|";

/// How a line is split into columns.
pub enum Columns {
    Blanks,
    Csv(Csv),
}

impl Columns {
    pub fn new(delimiter: Option<u8>) -> Self {
        delimiter.map_or(Self::Blanks, |delimiter| Self::Csv(Csv::new(delimiter)))
    }

    /// Returns the column at `index`, counted from 0.
    pub fn nth<'a>(&'a mut self, line: &'a [u8], index: usize) -> Option<&'a [u8]> {
        match self {
            Self::Blanks => between_blanks(line).nth(index),
            Self::Csv(csv) => csv.nth(line, index),
        }
    }

    /// Whether a line has nothing in it. A spreadsheet writes an empty row as empty values.
    pub fn is_blank(&mut self, line: &Chunk) -> bool {
        match self {
            Self::Blanks => line.is_blank(),
            Self::Csv(csv) => csv
                .values(line.text())
                .all(|value| value.trim_ascii().is_empty()),
        }
    }

    /// Returns the first columns, up to `max_columns` of them.
    pub fn first(&mut self, line: &[u8], max_columns: usize) -> Vec<Vec<u8>> {
        match self {
            Self::Blanks => between_blanks(line)
                .take(max_columns)
                .map(Vec::from)
                .collect(),
            Self::Csv(csv) => csv.values(line).take(max_columns).collect(),
        }
    }
}

pub(super) fn between_blanks(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|column| !column.is_empty())
}

/// Returns a common delimiter that `line` contains, if the one in force does not split it.
pub fn likely_delimiter(line: &[u8], in_force: Option<u8>) -> Option<char> {
    let trimmed = line.trim_ascii();
    let already_splits = match in_force {
        None => trimmed.iter().any(u8::is_ascii_whitespace),
        Some(delimiter) => line.contains(&delimiter),
    };
    if already_splits {
        return None;
    }
    let delimiter = COMMON_DELIMITERS
        .iter()
        .find(|byte| trimmed.contains(byte))?;
    Some(char::from(*delimiter))
}
