//! Picks a file's header from its first records, or says why none of them is one.

use std::cmp::Reverse;

use super::columns::{COMMON_DELIMITERS, Columns};
use super::header::{Header, Table};
use super::signature::Signature;
use crate::model::chunk::Chunk;
use crate::model::exit::UsageError;
use crate::text::secret;

/// The header is among this many records at the top of a file, not counting blank ones.
const MAX_CANDIDATES: usize = 20;

/// What the options and the command need of each file.
#[derive(Clone, Default)]
pub struct Requirements {
    /// Lines are taken apart or given to a command, so they have to be in an encoding like UTF-8.
    pub needs_text: bool,
    pub columns: Vec<WantedColumn>,
    pub output_header: OutputHeader,
}

/// A column that an option or the command names.
#[derive(Clone)]
pub struct WantedColumn {
    pub name: String,
    /// Longer names that the same text may stand for, as `{Opted in?}` may for `Opted in?`.
    pub longer_names: Vec<String>,
    pub named_by: NamedBy,
}

impl WantedColumn {
    /// The name by which `header` has this column, if it does.
    fn name_in(&self, header: &Header) -> Option<&String> {
        let mut names = self.longer_names.iter().chain([&self.name]);
        names.find(|name| header.column(name).is_some())
    }
}

/// Where the name of a wanted column was given, which decides whether a header must have it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NamedBy {
    Option,
    Command,
    /// The name has another meaning if no column has it, as `host` has.
    BuiltIn,
    /// The text stays in the command if no column has it or nearly has it, as `{print $1}` does.
    MaybeCode,
}

/// The header under which rows are written out, to standard output or a spill file. Every file must
/// then have the same columns as that header.
#[derive(Clone, Default)]
pub enum OutputHeader {
    /// They go only to a command, which gets their fields by name.
    #[default]
    Nothing,
    FirstHeader,
    /// The header of a spill file that an earlier run began.
    Spilled(Chunk),
}

/// The search in one file.
pub struct HeaderSearch {
    requirements: Requirements,
    table: Table,
    columns: Columns,
    /// The records that were not taken for the header, as each lacks a needed column.
    skipped: Vec<Header>,
    /// How many of the skipped records have a blank row somewhere below them.
    skipped_above_blank: usize,
    /// The record that was taken for the header.
    header: Option<Header>,
    signature: Option<Signature>,
}

impl HeaderSearch {
    pub fn new(requirements: Requirements, table: Table) -> Self {
        Self {
            requirements,
            columns: Columns::new(table.delimiter),
            table,
            skipped: Vec::new(),
            skipped_above_blank: 0,
            header: None,
            signature: None,
        }
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    /// Looks at the next record. If it is the header, the table gets it, and this returns how many
    /// records were skipped.
    pub fn offer(&mut self, record: &Chunk) -> Result<Option<usize>, UsageError> {
        let is_note_for_excel = record.text().len() == 5 && record.text().starts_with(b"sep=");
        if is_note_for_excel || self.columns.is_blank(record) {
            self.skipped_above_blank = self.skipped.len();
            return Ok(None);
        }
        let candidate = Header::new(record, self.table.delimiter);
        if self.missing_from(&candidate).next().is_some() {
            self.skipped.push(candidate);
            if self.skipped.len() == MAX_CANDIDATES {
                self.finish()?;
            }
            return Ok(None);
        }
        self.check_titles(&candidate)?;
        self.check_typos(&candidate)?;
        let needed = self
            .needed()
            .filter_map(|column| column.name_in(&candidate));
        self.signature = Signature::of(&candidate, needed);
        self.header = Some(candidate.clone());
        self.accept(candidate)?;
        Ok(Some(std::mem::take(&mut self.skipped).len()))
    }

    /// Refuses to skip a record that could be the real header, of which `candidate` would be a row.
    /// A title is at most half as wide as the header, or is narrower and set off by a blank row.
    fn check_titles(&self, candidate: &Header) -> Result<(), UsageError> {
        let width = candidate.width();
        for (index, record) in self.skipped.iter().enumerate() {
            let is_above_blank = index < self.skipped_above_blank && record.width() < width;
            let is_title = is_above_blank || 2 * record.width() <= width;
            if !is_title && let Some(wanted) = self.missing_from(record).next() {
                return Err(UsageError(format!(
                    "{}. If line {} is the header, remove the lines above it: line {} is too wide \
                     for a title",
                    self.explain(record, wanted),
                    candidate.line.first,
                    record.line.first
                )));
            }
        }
        Ok(())
    }

    /// Refuses text in braces that would stay as written, but is likely meant as a column: `header`
    /// has a similar name, or would have this one under another delimiter.
    fn check_typos(&self, header: &Header) -> Result<(), UsageError> {
        let is_typo = |wanted: &&WantedColumn| {
            let name = &wanted.name;
            // Code such as `{id,name}` would match a whole header line that another delimiter
            // leaves unsplit, so it proves nothing about the delimiter.
            let is_list = name.bytes().any(|byte| COMMON_DELIMITERS.contains(&byte));
            let is_missplit = !is_list && self.delimiter_that_finds(header, name).is_some();
            wanted.name_in(header).is_none() && (is_missplit || header.nearest(name).is_some())
        };
        match self.unmatched_code().find(is_typo) {
            Some(wanted) => Err(UsageError(self.explain(header, wanted))),
            None => Ok(()),
        }
    }

    /// The texts in braces that may be code, without those that the header has as names.
    fn unmatched_code(&self) -> impl Iterator<Item = &WantedColumn> {
        self.requirements.columns.iter().filter(|wanted| {
            let is_matched = |header| wanted.name_in(header).is_some();
            wanted.named_by == NamedBy::MaybeCode && !self.header.as_ref().is_some_and(is_matched)
        })
    }

    fn accept(&self, header: Header) -> Result<(), UsageError> {
        self.check_duplicates(&header)?;
        self.check_order(&header)?;
        self.table.add(header);
        Ok(())
    }

    /// A quick test of whether these lines may hold another header, as they do where files were
    /// joined or where a title was taken for the header.
    pub fn may_repeat_in(&self, lines: &Chunk) -> bool {
        self.header_just_above(lines).is_some() || self.signature_in(lines).is_some()
    }

    /// The header, if these lines are so close below it that it could be their title.
    fn header_just_above(&self, lines: &Chunk) -> Option<&Header> {
        let is_close =
            |header: &&Header| lines.first.0 < header.line.first.0 + MAX_CANDIDATES as u64;
        let header = self.header.as_ref().filter(is_close);
        header.filter(|_| !self.requirements.columns.is_empty())
    }

    fn signature_in(&self, lines: &Chunk) -> Option<&Signature> {
        let signature = self.signature.as_ref();
        signature.filter(|signature| signature.word.is_match(&lines.bytes))
    }

    /// Looks at a row below the header, and returns whether it is a header too. If so, it names the
    /// columns from there on.
    pub fn accept_repeat(&self, row: &Chunk) -> Result<bool, UsageError> {
        if !self.may_repeat_in(row) {
            return Ok(false);
        }
        let candidate = Header::new(row, self.table.delimiter);
        let signature = self.signature_in(row);
        let signature = signature.filter(|it| it.matches(&candidate, self.table.delimiter));
        let number = row.first;
        if signature.is_some_and(|signature| signature.has_all_names(&candidate)) {
            let accepted = self.accept(candidate);
            accepted
                .map_err(|why| UsageError(format!("line {number} is a header too, but {why}")))?;
            return Ok(true);
        }
        if let Some(header) = self.header_just_above(row) {
            self.check_not_title(header, &candidate)?;
        }
        if signature.is_some() {
            return Err(UsageError(format!(
                "line {number} may be a row or another header, as it has some of the header's \
                 names: give each table as a FILE of its own, or give the columns by number"
            )));
        }
        Ok(false)
    }

    /// Refuses to go on if `row` makes a better header than the record that was taken for one.
    fn check_not_title(&self, header: &Header, row: &Header) -> Result<(), UsageError> {
        // Without a delimiter, a wider row may just be a sentence.
        let is_wider = self.table.delimiter.is_some() && row.width() > header.width();
        if is_wider {
            self.check_typos(row)?;
        }
        // Text without letters, as in Python's `{0}`, could be any row's value.
        let is_in_row = |wanted: &WantedColumn| {
            wanted.name.contains(char::is_alphabetic) && wanted.name_in(row).is_some()
        };
        if is_wider && self.requirements.columns.iter().any(is_in_row)
            || self.unmatched_code().any(is_in_row)
        {
            return Err(UsageError(format!(
                "line {} may be the header, and line {} a title: remove the lines above the \
                 header, or give the columns by number",
                row.line.first, header.line.first
            )));
        }
        Ok(())
    }

    /// The columns without which a record is no header.
    fn needed(&self) -> impl Iterator<Item = &WantedColumn> {
        let wanted = self.requirements.columns.iter();
        wanted.filter(|column| matches!(column.named_by, NamedBy::Option | NamedBy::Command))
    }

    /// The columns that are needed, and that `header` does not have.
    fn missing_from(&self, header: &Header) -> impl Iterator<Item = &WantedColumn> {
        self.needed().filter(|it| it.name_in(header).is_none())
    }

    /// Refuses a header in which a wanted name could mean more than one column.
    fn check_duplicates(&self, header: &Header) -> Result<(), UsageError> {
        let wanted = self.requirements.columns.iter();
        for name in wanted.filter_map(|column| column.name_in(header)) {
            let exact = header.names.iter().filter(|column| *column == name).count();
            let alike = header.columns_like(name).count();
            if exact > 1 || exact == 0 && alike > 1 {
                return Err(UsageError(format!(
                    "the header has {alike} columns named '{name}': give the number of the one \
                     that is meant"
                )));
            }
        }
        Ok(())
    }

    /// Refuses rows that would be misread below the header of another file.
    fn check_order(&self, header: &Header) -> Result<(), UsageError> {
        let (above, advice) = match &self.requirements.output_header {
            OutputHeader::Nothing => return Ok(()),
            OutputHeader::FirstHeader => (
                self.table.first_header(),
                "the first FILE, whose header its rows would go below: give them a run of their own",
            ),
            OutputHeader::Spilled(above) => (
                Some(above.clone()),
                "the spill file: give --spill a new file",
            ),
        };
        match above {
            Some(above) if !Header::new(&above, self.table.delimiter).agrees_with(header) => Err(
                UsageError(format!("its columns differ from those of {advice}")),
            ),
            _ => Ok(()),
        }
    }

    /// Ends the search. It is an error if there were records, and none of them was the header.
    pub fn finish(&self) -> Result<(), UsageError> {
        // The record that was meant as the header lacks the fewest columns, and is the widest.
        let distance = |header: &&Header| {
            let named = header.names.iter().filter(|name| !name.is_empty());
            (self.missing_from(header).count(), Reverse(named.count()))
        };
        if let Some(likeliest) = self.skipped.iter().min_by_key(distance)
            && let Some(wanted) = self.missing_from(likeliest).next()
        {
            return Err(UsageError(self.explain(likeliest, wanted)));
        }
        Ok(())
    }

    /// The message for a header that lacks a column, with the likeliest cause.
    fn explain(&self, header: &Header, wanted: &WantedColumn) -> String {
        let name = &wanted.name;
        let show = |name: &str| secret::for_message(name.as_bytes());
        let nearest = match header.nearest(name) {
            Some(column) => format!(" (the nearest is '{}')", show(column)),
            None => String::new(),
        };
        let is_text = |header: &Header| str::from_utf8(header.line.text()).is_ok();
        if !name.is_ascii() && !self.skipped.iter().chain([header]).all(is_text) {
            return format!(
                "it is not UTF-8, so the column '{name}' cannot be found{nearest}: save it as \
                 UTF-8, or pipe it through iconv -f WINDOWS-1252 -t UTF-8"
            );
        }
        let lacks = format!("the header has no column '{name}'");
        if let Some(delimiter) = self.delimiter_that_finds(header, name) {
            return format!("{lacks} as it is split now; to split it, add -d {delimiter:?}");
        }
        let names: Vec<_> = header.names.iter().map(|name| show(name)).collect();
        let message = format!("{lacks}{nearest}; it has: {}", names.join(", "));
        if wanted.named_by == NamedBy::Option {
            return message;
        }
        format!("{message}. To pass {{{name}}} as it is, write {{{{{name}}}}}")
    }

    /// A common delimiter with which one of the records so far would have this column, if the
    /// present one finds it in none.
    fn delimiter_that_finds(&self, header: &Header, name: &str) -> Option<char> {
        let finds = |delimiter: Option<u8>| {
            let mut records = self.skipped.iter().chain([header]);
            records.any(|record| Header::new(&record.line, delimiter).column(name).is_some())
        };
        if finds(self.table.delimiter) {
            return None;
        }
        let mut others = COMMON_DELIMITERS.into_iter();
        others.find(|&other| finds(Some(other))).map(char::from)
    }
}
