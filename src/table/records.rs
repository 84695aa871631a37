//! Finds where CSV records end, in time that is linear in the input however its quotes stand.

use super::csv::{Csv, Quoting};
use crate::model::chunk::BYTE_ORDER_MARK;
use crate::model::framing::Framing;

/// A quote has to be closed within this many bytes of the start of its record.
pub const MAX_RECORD: usize = 1 << 20;

/// What a part of the input holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Segment {
    /// Lines that are each a record.
    Lines,
    /// One record of several lines.
    Record,
    /// One line with a quote that is never closed.
    Unclosed,
}

/// Whether more of the file may follow what has been read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MoreInput {
    Maybe,
    No,
}

pub struct Records {
    csv: Csv,
    /// How many bytes have been searched for the end of an open quote, and the state of the quoting
    /// there. The result is the same for a quote that opens on any line on the way, so those lines
    /// are never searched twice.
    followed: usize,
    quoting: Quoting,
}

impl Records {
    pub fn new(delimiter: u8) -> Self {
        Self {
            csv: Csv::new(delimiter),
            followed: 0,
            quoting: Quoting::Open,
        }
    }

    /// Divides `lines` into segments with their lengths. It stops before a record whose quote may
    /// yet be closed, and the next call must begin there.
    pub fn divide(&mut self, mut lines: &[u8], more: MoreInput) -> Vec<(Segment, usize)> {
        let mut segments = Vec::new();
        while !lines.is_empty() {
            let Some((segment, length)) = self.first_segment(lines, more) else {
                break;
            };
            match segments.last_mut() {
                Some((Segment::Lines, earlier)) if segment == Segment::Lines => *earlier += length,
                _ => segments.push((segment, length)),
            }
            lines = &lines[length..];
            self.followed = self.followed.saturating_sub(length);
        }
        segments
    }

    fn first_segment(&mut self, lines: &[u8], more: MoreInput) -> Option<(Segment, usize)> {
        let first = first_line(lines);
        // `Chunk::text` drops one byte-order mark before `Csv` drops another, so this does too.
        let text = first.trim_prefix(BYTE_ORDER_MARK);
        if !text.contains(&b'"') || !self.csv.opens_quote(text) {
            return Some((Segment::Lines, first.len()));
        }

        self.follow_quote(first, lines);
        let is_within_reach = self.followed < MAX_RECORD;
        match self.quoting {
            Quoting::Closed if is_within_reach => Some((Segment::Record, self.followed)),
            Quoting::Open if is_within_reach && more == MoreInput::Maybe => None,
            _ if self.csv.may_be_unquoted() => Some((Segment::Lines, first.len())),
            _ => Some((Segment::Unclosed, first.len())),
        }
    }

    /// Searches `lines` for the end of the quote that the `first` of them leaves open.
    fn follow_quote(&mut self, first: &[u8], lines: &[u8]) {
        if self.followed <= first.len() {
            self.followed = first.len();
            self.quoting = Quoting::Open;
        }
        let tabs = self.csv.may_be_unquoted().then(|| Tabs::of(first));
        while self.quoting == Quoting::Open && self.followed < lines.len().min(MAX_RECORD) {
            let line = first_line(&lines[self.followed..]);
            self.followed += line.len();
            self.quoting = match &tabs {
                Some(tabs) if tabs.show_another_row(line) => Quoting::Stray,
                _ => self.csv.continue_in_quote(line),
            };
        }
    }
}

fn first_line(lines: &[u8]) -> &[u8] {
    &lines[..Framing::Newline.span(lines, 1)]
}

/// The tabs of a line that leaves a quote open.
struct Tabs {
    count: usize,
    has_some_in_quote: bool,
}

impl Tabs {
    fn of(line: &[u8]) -> Self {
        let after_quote = line.rsplit(|&byte| byte == b'"').next().unwrap_or_default();
        Self {
            count: count_tabs(line),
            has_some_in_quote: after_quote.contains(&b'\t'),
        }
    }

    /// Whether a later line is a row of its own and not the rest of a cell. It is if it has as many
    /// columns, and the cell would have to hold a tab, which a spreadsheet's does not.
    fn show_another_row(&self, line: &[u8]) -> bool {
        let before_quote = line.split(|&byte| byte == b'"').next().unwrap_or_default();
        let cell_has_tab = self.has_some_in_quote || before_quote.contains(&b'\t');
        cell_has_tab && count_tabs(line) == self.count
    }
}

pub fn count_tabs(line: &[u8]) -> usize {
    memchr::memchr_iter(b'\t', line).count()
}
