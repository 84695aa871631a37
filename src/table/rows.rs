//! The reader of rows.

use std::fmt::{self, Display};
use std::io::{ErrorKind, Read};

use anyhow::{Result, bail, ensure};

use super::framer::Framer;
use super::header::{Headers, Table};
use super::records::Segment;
use super::search::{HeaderSearch, Requirements};
use crate::model::chunk::{Chunk, LineNumber, is_utf16};
use crate::model::framing::Framing;

/// The most bytes to read at a time, unless the caller asks for fewer.
pub const READ_SIZE: usize = 128 << 10;

/// How the files of spreadsheet programs begin: .xlsx and .ods, and .xls.
const WORKBOOKS: [&[u8]; 2] = [b"PK\x03\x04", b"\xD0\xCF\x11\xE0"];

pub enum Row {
    /// A file's header, which the table now knows, with the number of records skipped above it.
    Header(Chunk, usize),
    /// The line of a further header in the same file.
    RepeatedHeader(LineNumber),
    /// One row, or several that are a line each.
    Lines(Chunk),
    /// One line with a quote that is never closed.
    Unclosed(Chunk),
}

impl Row {
    /// The lines, unless this is a header.
    pub fn into_data(self) -> Option<Chunk> {
        match self {
            Self::Header(..) | Self::RepeatedHeader(_) => None,
            Self::Lines(lines) | Self::Unclosed(lines) => Some(lines),
        }
    }
}

/// What comes after a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FollowedBy {
    /// Its last line gets a terminator if it lacks one.
    AnotherFile,
    Nothing,
}

/// The error for a line that is longer than leaky accepts.
#[derive(Debug)]
pub struct TooLong(LineNumber);

impl Display for TooLong {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let number = self.0;
        write!(
            f,
            "line {number} is longer than 64 MiB: is it text, with -0 set to match?"
        )
    }
}

impl std::error::Error for TooLong {}

/// Reads one file after another, and numbers their lines as one input.
pub struct Rows {
    framer: Framer,
    table: Table,
    requirements: Requirements,
    /// The search for the present file's header, under `--header`.
    search: Option<HeaderSearch>,
    first_of_file: LineNumber,
    followed_by: FollowedBy,
    has_ended: bool,
}

impl Rows {
    pub fn new(framing: Framing, table: Table, requirements: Requirements) -> Self {
        Self {
            framer: Framer::new(framing, table.delimiter),
            table,
            requirements,
            search: None,
            first_of_file: LineNumber(1),
            followed_by: FollowedBy::Nothing,
            has_ended: true,
        }
    }

    pub fn begin_file(&mut self, followed_by: FollowedBy) {
        self.framer.begin_file();
        self.search = (self.table.headers == Headers::Present)
            .then(|| HeaderSearch::new(self.requirements.clone(), self.table.clone()));
        self.first_of_file = self.next_line();
        self.followed_by = followed_by;
        self.has_ended = false;
    }

    /// Reads the file once, up to `max_bytes`, and adds the rows that are now whole to `rows`.
    /// After an error, `rows` still holds those that came before its cause.
    pub fn read(&mut self, file: impl Read, max_bytes: usize, rows: &mut Vec<Row>) -> Result<()> {
        match self.framer.fill(file, max_bytes) {
            Ok(read) => self.has_ended = read == 0,
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::Interrupted => return Ok(()),
                _ => bail!(error),
            },
        }
        ensure!(!self.framer.is_overlong(), TooLong(self.next_line()));

        let segments = if self.has_ended {
            self.framer.take_rest(self.followed_by)
        } else {
            self.framer.take()
        };
        for (segment, lines) in segments {
            self.add(segment, lines, rows)?;
        }
        if self.has_ended
            && let Some(search) = &self.search
        {
            search.finish()?;
        }
        Ok(())
    }

    fn add(&mut self, segment: Segment, mut lines: Chunk, rows: &mut Vec<Row>) -> Result<()> {
        if lines.first == self.first_of_file && self.requirements.needs_text {
            check_text(&lines)?;
        }
        while let Some(search) = &mut self.search
            && !search.has_header()
        {
            let is_last = lines.count == 1;
            let record = lines.split_to(lines.size_of(1));
            if let Some(skipped) = search.offer(&record)? {
                ensure!(
                    segment != Segment::Unclosed,
                    "a quote is not closed in its header"
                );
                rows.push(Row::Header(record, skipped));
            }
            if is_last {
                return Ok(());
            }
        }
        if let Some(search) = &self.search
            && segment != Segment::Unclosed
            && search.may_repeat_in(&lines)
        {
            for line in lines.into_lines() {
                rows.push(match search.accept_repeat(&line)? {
                    true => Row::RepeatedHeader(line.first),
                    false => Row::Lines(line),
                });
            }
            return Ok(());
        }
        rows.push(match segment {
            Segment::Lines | Segment::Record => Row::Lines(lines),
            Segment::Unclosed => Row::Unclosed(lines),
        });
        Ok(())
    }

    /// Reads a whole file, and yields its rows in groups, each as soon as it has been read.
    pub fn groups_in(&mut self, mut file: impl Read) -> impl Iterator<Item = Result<Vec<Row>>> {
        self.begin_file(FollowedBy::Nothing);
        std::iter::from_fn(move || {
            if self.has_ended {
                return None;
            }
            let mut group = Vec::new();
            let read = self.read(&mut file, usize::MAX, &mut group);
            self.has_ended |= read.is_err();
            Some(read.map(|()| group))
        })
    }

    /// Reads a whole file, and visits each row below its header.
    pub fn each_in(
        &mut self,
        file: impl Read,
        mut visit: impl FnMut(Chunk) -> Result<()>,
    ) -> Result<()> {
        for group in self.groups_in(file) {
            let chunks = group?.into_iter().filter_map(Row::into_data);
            chunks
                .flat_map(Chunk::into_lines)
                .try_for_each(&mut visit)?;
        }
        Ok(())
    }

    /// Reads a file only as far as its header, and returns that.
    pub fn header_in(&mut self, file: impl Read) -> Result<Option<Chunk>> {
        for group in self.groups_in(file) {
            if let Some(first) = group?.into_iter().next() {
                let Row::Header(header, _) = first else { break };
                return Ok(Some(header));
            }
        }
        Ok(None)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The number that the next line will get.
    pub fn next_line(&self) -> LineNumber {
        self.framer.next_line()
    }

    /// How many bytes have been read of all files.
    pub fn bytes_read(&self) -> u64 {
        self.framer.bytes_read()
    }

    /// Whether part of a row has been read.
    pub fn is_mid_row(&self) -> bool {
        !self.framer.unfinished().is_empty()
    }
}

/// Refuses, by its first lines, a file in which fields or arguments would be misread.
fn check_text(first: &Chunk) -> Result<()> {
    if first.framing == Framing::Nul {
        return Ok(());
    }
    ensure!(
        !is_utf16(&first.bytes),
        "it is UTF-16: save it as UTF-8, or pipe it through iconv -f UTF-16 -t UTF-8"
    );
    let is_workbook = WORKBOOKS.iter().any(|start| first.bytes.starts_with(start));
    ensure!(
        !is_workbook,
        "it is a workbook or a zip file, and not text: save it as CSV"
    );
    ensure!(
        !first.has_only_cr(),
        "its lines end in CR alone: pipe it through tr '\\r' '\\n'"
    );
    Ok(())
}
