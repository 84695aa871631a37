//! Picks a file's header from its first records, or says why none of them is one.

use std::cmp::Reverse;

use super::columns::{COMMON_DELIMITERS, Columns};
use super::header::{Header, Table};
use super::signature::Signature;
use crate::model::chunk::Chunk;
use crate::model::exit::UsageError;
use crate::text::secret;

/// The header is among this many records at the top of a file, not counting blank ones.
const MOST_CANDIDATES: usize = 20;

/// What the options and the command need of each file.
#[derive(Clone, Default)]
pub struct Demands {
    /// Lines are taken apart or given to a command, so they have to be in an encoding like UTF-8.
    pub needs_text: bool,
    pub columns: Vec<WantedColumn>,
    pub rows_go_below: RowsGoBelow,
}

#[derive(Clone)]
pub struct WantedColumn {
    pub name: String,
    pub named_by: NamedBy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NamedBy {
    Option,
    Command,
    /// The name has another meaning if no column has it, as `host` has.
    Chance,
}

/// The header that rows come to stand below when they are written out.
#[derive(Clone, Default)]
pub enum RowsGoBelow {
    /// They go only to a command, which gets their fields by name.
    #[default]
    Nothing,
    FirstHeader,
    /// The header of a spill file that an earlier run began.
    Spilled(Chunk),
}

/// The search in one file.
pub struct HeaderSearch {
    demands: Demands,
    table: Table,
    columns: Columns,
    /// The records so far, each of which lacks a column.
    passed_over: Vec<Header>,
    /// The header has been found.
    pub is_over: bool,
    signature: Option<Signature>,
}

impl HeaderSearch {
    pub fn new(demands: Demands, table: Table) -> Self {
        Self {
            demands,
            columns: Columns::new(table.delimiter),
            table,
            passed_over: Vec::new(),
            is_over: false,
            signature: None,
        }
    }

    /// Looks at the next record. If it is the header, the table gets it, and this returns how many
    /// records were passed over.
    pub fn offer(&mut self, record: &Chunk) -> Result<Option<usize>, UsageError> {
        let is_note_for_excel = record.text().len() == 5 && record.text().starts_with(b"sep=");
        if is_note_for_excel || self.columns.is_blank(record) {
            return Ok(None);
        }
        let candidate = Header::new(record, self.table.delimiter);
        if self.lacking(&candidate).next().is_some() {
            self.passed_over.push(candidate);
            if self.passed_over.len() == MOST_CANDIDATES {
                self.give_up()?;
            }
            return Ok(None);
        }
        let needed = self.needed().map(|column| &column.name);
        self.signature = Signature::of(&candidate, needed);
        self.adopt(candidate)?;
        self.is_over = true;
        Ok(Some(std::mem::take(&mut self.passed_over).len()))
    }

    fn adopt(&self, header: Header) -> Result<(), UsageError> {
        self.check_twins(&header)?;
        self.check_order(&header)?;
        self.table.add(header);
        Ok(())
    }

    /// Whether a header may come again among these lines, as it does where files were joined.
    pub fn may_recur_in(&self, lines: &Chunk) -> bool {
        let signature = self.signature.as_ref();
        signature.is_some_and(|signature| signature.word.is_match(&lines.bytes))
    }

    /// Looks at a row below the header, and returns whether it is a header too. Its columns then
    /// hold from there on.
    pub fn recurs_in(&self, row: &Chunk) -> Result<bool, UsageError> {
        let Some(signature) = self.signature.as_ref().filter(|_| self.may_recur_in(row)) else {
            return Ok(false);
        };
        let candidate = Header::new(row, self.table.delimiter);
        if !signature.matches(&candidate, self.table.delimiter) {
            return Ok(false);
        }
        let adopted = self.adopt(candidate);
        adopted
            .map_err(|why| UsageError(format!("line {} is a header too, but {why}", row.first)))?;
        Ok(true)
    }

    /// The columns without which a record is no header.
    fn needed(&self) -> impl Iterator<Item = &WantedColumn> {
        let wanted = self.demands.columns.iter();
        wanted.filter(|column| column.named_by != NamedBy::Chance)
    }

    /// The columns that are needed, and that `header` does not have.
    fn lacking(&self, header: &Header) -> impl Iterator<Item = &WantedColumn> {
        self.needed().filter(|it| header.column(&it.name).is_none())
    }

    fn check_twins(&self, header: &Header) -> Result<(), UsageError> {
        for WantedColumn { name, .. } in &self.demands.columns {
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
        let (above, advice) = match &self.demands.rows_go_below {
            RowsGoBelow::Nothing => return Ok(()),
            RowsGoBelow::FirstHeader => (
                self.table.first_header(),
                "the first FILE, whose header its rows would go below: give them a run of their own",
            ),
            RowsGoBelow::Spilled(above) => (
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

    /// Ends the search with no header. That is an error unless the file has no record at all.
    pub fn give_up(&self) -> Result<(), UsageError> {
        // The record that was meant as the header lacks the fewest columns, and is the widest.
        let distance = |header: &&Header| {
            let named = header.names.iter().filter(|name| !name.is_empty());
            (self.lacking(header).count(), Reverse(named.count()))
        };
        let Some(likeliest) = self.passed_over.iter().min_by_key(distance) else {
            return Ok(());
        };
        match self.lacking(likeliest).next() {
            Some(wanted) => Err(UsageError(self.explain(likeliest, wanted))),
            None => Ok(()),
        }
    }

    fn explain(&self, header: &Header, wanted: &WantedColumn) -> String {
        let name = &wanted.name;
        let is_text = |header: &Header| str::from_utf8(header.line.text()).is_ok();
        if !name.is_ascii() && !self.passed_over.iter().all(is_text) {
            return format!(
                "it is not UTF-8, so the column '{name}' cannot be found: save it as UTF-8, or \
                 pipe it through iconv -f WINDOWS-1252 -t UTF-8"
            );
        }
        let lacks = format!("the header has no column '{name}'");
        if let Some(delimiter) = self.delimiter_that_finds(name) {
            return format!("{lacks} as it is split now; to split it, add -d {delimiter:?}");
        }
        let show = |name: &String| secret::for_message(name.as_bytes());
        let names: Vec<_> = header.names.iter().map(show).collect();
        let message = format!("{lacks}; it has: {}", names.join(", "));
        if wanted.named_by == NamedBy::Command {
            return format!("{message}. To pass {{{name}}} as it is, write {{{{{name}}}}}");
        }
        message
    }

    /// Another delimiter, if there is one at which a record would have the column that all lack.
    fn delimiter_that_finds(&self, name: &str) -> Option<char> {
        let finds = |delimiter: Option<u8>| {
            let mut records = self.passed_over.iter();
            records.any(|record| Header::new(&record.line, delimiter).column(name).is_some())
        };
        if finds(self.table.delimiter) {
            return None;
        }
        let mut others = COMMON_DELIMITERS.into_iter();
        others.find(|&other| finds(Some(other))).map(char::from)
    }
}
