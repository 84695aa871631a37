//! The shape of the input as a table: its delimiter, and the names that `--header` gives its columns.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use anyhow::{Result, bail};

use super::Field;
use super::column::{self, Columns};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::exit::UsageError;

/// A header with more columns than this is surely something else.
const MOST_COLUMNS: usize = 20_000;

/// Whether the first record of each file names the columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Headers {
    #[default]
    Absent,
    Present,
}

struct Header {
    line: Chunk,
    names: Vec<String>,
}

/// Clones share the headers, so the other threads know each one as soon as the reader does.
#[derive(Clone, Default)]
pub struct Table {
    pub delimiter: Option<u8>,
    pub headers: Headers,
    /// The header of each file so far. Each file may have its columns in another order.
    seen: Arc<RwLock<Vec<Header>>>,
}

/// What a line at the top of a file is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Top {
    /// A blank row or a note for a spreadsheet, which comes before the header.
    Filler,
    Header,
}

impl Table {
    pub fn new(delimiter: Option<u8>, headers: Headers) -> Self {
        Self {
            delimiter,
            headers,
            seen: Arc::default(),
        }
    }

    /// A table of the same shape that has seen no header.
    pub fn fresh(&self) -> Self {
        Self::new(self.delimiter, self.headers)
    }

    /// Whether a line has nothing in it. A spreadsheet writes an empty row as delimiters alone.
    pub fn is_blank(&self, line: &Chunk) -> bool {
        let is_empty_row = |delimiter| {
            line.text()
                .iter()
                .all(|&byte| byte == delimiter || b" \t".contains(&byte))
        };
        line.is_blank() || self.delimiter.is_some_and(is_empty_row)
    }

    /// Reads a line at the top of a file.
    pub fn read_top(&self, line: &Chunk) -> Top {
        let text = line.text();
        if self.is_blank(line) || text.len() == 5 && text.starts_with(b"sep=") {
            return Top::Filler;
        }
        let names = self.names_in(line);
        // A copy lets go of the buffer that the header was read into.
        let line = Chunk {
            bytes: line.bytes.to_vec().into(),
            ..line.clone()
        };
        self.seen
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .push(Header { line, names });
        Top::Header
    }

    fn names_in(&self, header: &Chunk) -> Vec<String> {
        let columns = Columns::new(self.delimiter).first(header.text(), MOST_COLUMNS);
        let names = columns.iter().map(|name| String::from_utf8_lossy(name));
        names.map(String::from).collect()
    }

    /// Whether the latest header names other columns than `header` does, or in another order.
    pub fn differs_from(&self, header: &Chunk) -> bool {
        let names = self.names_in(header);
        self.seen().last().is_some_and(|latest| {
            let mut pairs = latest.names.iter().zip(&names);
            latest.names.len() != names.len() || !pairs.all(|(a, b)| is_same_name(a, b))
        })
    }

    fn seen(&self) -> RwLockReadGuard<'_, Vec<Header>> {
        self.seen.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Refuses a latest header that lacks a name among the `needed` fields.
    pub fn require(&self, needed: &[Field]) -> Result<()> {
        for field in needed {
            match (field, self.seen().last()) {
                (Field::Name(name), Some(header)) => {
                    self.check_name(name, &header.names, header.line.text())?
                }
                (Field::Name(name), None) if field.column_name().is_some() => {
                    bail!(UsageError(Field::needs_header(name)))
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether the first header has this name, or one that it could be a slip for.
    pub(super) fn has_name_like(&self, name: &str) -> bool {
        let most_edits = (name.chars().count() / 3).min(2);
        let is_like = |column: &String| {
            strsim::osa_distance(&column.to_lowercase(), &name.to_lowercase()) <= most_edits
        };
        self.seen()
            .first()
            .is_some_and(|header| header.names.iter().any(is_like))
    }

    /// The header of the file that the line `at` is from.
    pub fn header_above(&self, at: LineNumber) -> Option<Chunk> {
        let seen = self.seen();
        let above = seen.iter().rfind(|header| header.line.first < at)?;
        Some(above.line.clone())
    }

    fn check_name(&self, name: &str, names: &[String], header: &[u8]) -> Result<()> {
        let exact = names.iter().filter(|column| *column == name).count();
        let alike = names
            .iter()
            .filter(|column| is_same_name(column, name))
            .count();
        if exact > 1 || exact == 0 && alike > 1 {
            bail!(UsageError(format!(
                "the header has {alike} columns named '{name}': give the number of the one that \
                 is meant"
            )));
        }
        if alike > 0 || Field::built_in(name).is_some() {
            return Ok(());
        }
        let mut message = format!(
            "the header has no column '{name}'; it has: {}",
            names.join(", ")
        );
        if let Some(likely) = column::likely_delimiter(header, self.delimiter) {
            message += &format!("; to split it, add -d {likely:?}");
        }
        bail!(UsageError(message))
    }

    /// The index of the column of this name, in the file that the line `at` is from.
    pub(super) fn column(&self, name: &str, at: LineNumber) -> Option<usize> {
        if self.headers == Headers::Absent {
            return None;
        }
        let seen = self.seen();
        let later = seen.partition_point(|header| header.line.first < at);
        let names = &seen.get(later.saturating_sub(1))?.names;
        let exact = names.iter().position(|column| column == name);
        exact.or_else(|| names.iter().position(|column| is_same_name(column, name)))
    }

    /// The first file's header, once it has been read.
    pub fn first_header(&self) -> Option<Chunk> {
        let seen = self.seen();
        seen.first().map(|header| header.line.clone())
    }
}

fn is_same_name(column: &str, name: &str) -> bool {
    let lower = |text| str::chars(text).flat_map(char::to_lowercase);
    lower(column).eq(lower(name))
}
