//! The shape of the input as a table: its delimiter, and the names that `--header` gives its columns.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use super::columns::{Columns, between_blanks};
use super::records::count_tabs;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::loss::LossReason;

/// A header with more columns than this is surely something else.
const MAX_COLUMNS: usize = 20_000;

/// Two names count as similar from this Jaro similarity on, where 1 means equal.
const MIN_SIMILARITY: f64 = 0.8;

/// Whether a record at the top of each file names the columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Headers {
    #[default]
    Absent,
    Present,
}

#[derive(Clone)]
pub struct Header {
    pub(super) line: Chunk,
    pub(super) names: Vec<String>,
}

impl Header {
    pub fn new(line: &Chunk, delimiter: Option<u8>) -> Self {
        let columns = Columns::new(delimiter).first(line.text(), MAX_COLUMNS);
        let names = columns
            .iter()
            .map(|name| String::from_utf8_lossy(name.trim_ascii()).into());
        // A copy lets go of the buffer that the header was read into.
        let line = Chunk {
            bytes: line.bytes.to_vec().into(),
            ..line.clone()
        };
        Self {
            line,
            names: names.collect(),
        }
    }

    /// The index of the column of this name. Letter case matters only to choose between two.
    pub(super) fn column(&self, name: &str) -> Option<usize> {
        let exact = self.names.iter().position(|column| column == name);
        exact.or_else(|| self.columns_like(name).next())
    }

    /// The indexes of the columns that have this name in any letter case.
    pub(super) fn columns_like(&self, name: &str) -> impl Iterator<Item = usize> {
        (0..self.names.len()).filter(|&index| is_same_name(&self.names[index], name))
    }

    /// The number of columns up to the last that has a name. A spreadsheet pads a title with
    /// empty values.
    pub(super) fn width(&self) -> usize {
        let last = self.names.iter().rposition(|name| !name.is_empty());
        last.map_or(0, |index| index + 1)
    }

    /// The column that `text` most likely misspells. Code may mention a column on purpose, as
    /// `count++` does, so text with such punctuation matches only a name that has it too.
    pub(super) fn nearest(&self, text: &str) -> Option<&str> {
        let plain = |name: &str| name.to_lowercase().replace(char::is_whitespace, "");
        let typed = plain(text);
        let has_variable = typed
            .split('$')
            .skip(1)
            .any(|rest| rest.starts_with(char::is_alphanumeric));
        if has_variable || !typed.contains(char::is_alphabetic) {
            return None;
        }
        let marks = || typed.matches(['"', '=', ';', ':', '+', ',', '|', '!']);
        let (name, similarity) = (self.names.iter())
            .filter(|name| marks().all(|mark| name.contains(mark)))
            .map(|name| (name, strsim::jaro(&typed, &plain(name))))
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        (similarity >= MIN_SIMILARITY).then_some(name)
    }

    /// Refuses a row whose values would not be found under their names.
    fn check_row(&self, row: &[u8], columns: &mut Columns) -> Result<(), LossReason> {
        let width = self.names.len();
        let Columns::Csv(csv) = columns else {
            let tabs = count_tabs(self.line.text());
            let is_between_tabs = tabs > 0 && count_tabs(row) == tabs;
            if is_between_tabs && between_blanks(row).count() != width {
                return Err(LossReason::NeedsTabs);
            }
            return Ok(());
        };
        // Some programs end each row with a delimiter, so extra values count only if they are not
        // empty.
        if csv.nth(row, width).is_some() && csv.values(row).skip(width).any(|it| !it.is_empty()) {
            return Err(LossReason::TooManyColumns);
        }
        Ok(())
    }

    /// Whether both name the same columns, in the same order.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        let mut pairs = self.names.iter().zip(&other.names);
        self.names.len() == other.names.len() && pairs.all(|(a, b)| is_same_name(a, b))
    }
}

/// Compares two names, ignoring letter case and the kind of whitespace between words, as a cell may
/// have a line break there.
fn is_same_name(column: &str, name: &str) -> bool {
    let letters = |text| {
        let words = str::split_whitespace(text);
        words.flat_map(|word| word.chars().flat_map(char::to_lowercase).chain([' ']))
    };
    letters(column).eq(letters(name))
}

/// The last of the `headers` above a line, or else the first.
fn in_force(headers: &[Header], at: LineNumber) -> Option<&Header> {
    let later = headers.partition_point(|header| header.line.first < at);
    headers.get(later.saturating_sub(1))
}

/// The input's delimiter and headers. Clones share the headers, so the other threads know each one
/// as soon as the reader does.
#[derive(Clone, Default)]
pub struct Table {
    pub delimiter: Option<u8>,
    pub headers: Headers,
    /// The header of each file so far. Each file may have its columns in another order.
    seen: Arc<RwLock<Vec<Header>>>,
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

    /// Makes a header name the columns of the lines below it.
    pub fn add(&self, header: Header) {
        let mut seen = self.seen.write().unwrap_or_else(PoisonError::into_inner);
        // A report may repeat its header on every page.
        if seen
            .last()
            .is_none_or(|last| last.line.bytes != header.line.bytes)
        {
            seen.push(header);
        }
    }

    fn seen(&self) -> RwLockReadGuard<'_, Vec<Header>> {
        self.seen.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The header of the file that the line `at` is from.
    pub fn header_above(&self, at: LineNumber) -> Option<Chunk> {
        Some(in_force(&self.seen(), at)?.line.clone())
    }

    /// The index of the column of this name, in the file that the line `at` is from.
    pub fn column(&self, name: &str, at: LineNumber) -> Option<usize> {
        if self.headers == Headers::Absent {
            return None;
        }
        in_force(&self.seen(), at)?.column(name)
    }

    /// Refuses a row whose values would not be found under the names of its header.
    pub fn check_row(&self, row: &Chunk, columns: &mut Columns) -> Result<(), LossReason> {
        match in_force(&self.seen(), row.first) {
            Some(header) => header.check_row(row.text(), columns),
            None => Ok(()),
        }
    }

    /// Whether the first file has a column of this name.
    pub fn has_column(&self, name: &str) -> bool {
        self.column(name, LineNumber(1)).is_some()
    }

    /// Whether the first file has a column of this name, or nearly so.
    pub fn has_column_near(&self, name: &str) -> bool {
        let is_near = |header: &Header| header.nearest(name).is_some();
        self.has_column(name) || self.seen().first().is_some_and(is_near)
    }

    /// The number of columns in the first file's header.
    pub fn width(&self) -> usize {
        self.seen().first().map_or(0, |header| header.names.len())
    }

    /// The first file's header, once it has been read.
    pub fn first_header(&self) -> Option<Chunk> {
        let seen = self.seen();
        seen.first().map(|header| header.line.clone())
    }
}
