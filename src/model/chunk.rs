//! Lines, and the runs in which they travel.

use std::collections::VecDeque;
use std::fmt::{self, Display};

use bytes::Bytes;

use crate::model::digest::Digest;
use crate::model::loss::LossReason;
use crate::pace::Cost;

/// The digest of a line's `--key`. Lines with no key share the default one.
pub type Key = Digest;

/// A line's place in the whole input, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineNumber(pub u64);

impl Display for LineNumber {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terminator {
    Newline,
    Nul,
}

pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

impl Terminator {
    pub fn byte(self) -> u8 {
        match self {
            Self::Newline => b'\n',
            Self::Nul => 0,
        }
    }

    pub fn count(self, bytes: &[u8]) -> usize {
        memchr::memchr_iter(self.byte(), bytes).count()
    }

    /// The length of the whole lines that `bytes` starts with.
    pub fn whole(self, bytes: &[u8]) -> usize {
        memchr::memrchr(self.byte(), bytes).map_or(0, |at| at + 1)
    }

    /// The length of the first `lines` lines, or of all that there is.
    pub fn span(self, bytes: &[u8], mut lines: usize) -> usize {
        // Counting a block is far quicker than visiting each of its terminators.
        const BLOCK: usize = 2048;
        let mut start = 0;
        while lines > 64
            && let Some(block) = bytes.get(start..start + BLOCK)
            && let inside = self.count(block)
            && inside < lines
        {
            start += BLOCK;
            lines -= inside;
        }
        let Some(skip) = lines.checked_sub(1) else {
            return 0;
        };
        let last = memchr::memchr_iter(self.byte(), &bytes[start..]).nth(skip);
        last.map_or(bytes.len(), |at| start + at + 1)
    }
}

/// Consecutive lines that the limits treat alike. Lines with a key, a cost or a command of their
/// own travel in runs of one.
#[derive(Clone, Debug)]
pub struct Run {
    /// Terminators included. Only the input's last line can lack one.
    pub bytes: Bytes,
    pub first: LineNumber,
    pub count: u32,
    pub terminator: Terminator,
    /// The last terminator is not the input's: it keeps the line apart if others leave after it.
    pub padded: bool,
    pub key: Key,
    pub points: u64,
    /// How many times its command has been started.
    pub attempts: u16,
    /// Set if the reader already knows that it is not to be delivered.
    pub reason: Option<LossReason>,
}

impl Run {
    /// `bytes` is not empty.
    pub fn new(bytes: Bytes, first: LineNumber, terminator: Terminator) -> Self {
        let unterminated = bytes.last() != Some(&terminator.byte());
        Self {
            count: terminator.count(&bytes) as u32 + u32::from(unterminated),
            bytes,
            first,
            terminator,
            padded: false,
            key: Key::default(),
            points: 0,
            attempts: 0,
            reason: None,
        }
    }

    /// The number of the line that follows.
    pub fn end(&self) -> LineNumber {
        LineNumber(self.first.0 + u64::from(self.count))
    }

    pub fn cost(&self) -> Cost {
        self.part(self.count.into(), self.bytes.len())
    }

    /// The cost of the first `lines` lines.
    pub fn cost_of(&self, lines: u64) -> Cost {
        if lines >= self.count.into() {
            return self.cost();
        }
        self.part(lines, self.terminator.span(&self.bytes, lines as usize))
    }

    /// The cost of as many lines as fit in `room`, which may be none.
    pub fn cost_within(&self, room: Cost) -> Cost {
        let cost = self.cost_of(room.lines);
        if cost.bytes <= room.bytes {
            return cost;
        }
        let whole = &self.bytes[..self.terminator.whole(&self.bytes[..room.bytes as usize])];
        self.part(self.terminator.count(whole) as u64, whole.len())
    }

    /// The cost of the line after the first `part`, if there is one.
    pub fn cost_after(&self, part: Cost) -> Option<Cost> {
        let rest = &self.bytes[part.bytes as usize..];
        (!rest.is_empty()).then(|| self.part(1, self.terminator.span(rest, 1)))
    }

    fn part(&self, lines: u64, bytes: usize) -> Cost {
        Cost {
            lines,
            bytes: bytes as u64,
            points: self.points,
        }
    }

    /// Removes the first lines, as measured by one of the `cost` methods. Some must remain.
    pub fn split_to(&mut self, part: Cost) -> Self {
        let head = Self {
            bytes: self.bytes.split_to(part.bytes as usize),
            count: part.lines as u32,
            padded: false,
            ..*self
        };
        self.first = head.end();
        self.count -= head.count;
        head
    }

    /// The text of a run of one, without what editors add: a byte-order mark and a CR.
    pub fn text(&self) -> &[u8] {
        let line = self
            .bytes
            .strip_suffix(&[self.terminator.byte()])
            .unwrap_or(&self.bytes);
        if self.terminator == Terminator::Nul {
            return line;
        }
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line)
    }
}

/// Removes the lines that lie wholly within the first `bytes` bytes of `runs`.
pub fn take_whole(runs: &mut VecDeque<Run>, bytes: usize) -> Vec<Run> {
    let mut room = bytes;
    let fits = |run: &&Run| {
        room.checked_sub(run.bytes.len())
            .map(|left| room = left)
            .is_some()
    };
    let whole = runs.iter().take_while(fits).count();
    let mut taken: Vec<_> = runs.drain(..whole).collect();
    if let Some(run) = runs.front_mut() {
        let part = run.cost_within(Cost {
            bytes: room as u64,
            ..Cost::UNLIMITED
        });
        taken.extend((part.lines > 0).then(|| run.split_to(part)));
    }
    taken
}

/// The bytes of several runs in one buffer.
pub fn join<'a>(runs: impl Iterator<Item = &'a Run> + Clone) -> Bytes {
    let mut joined = Vec::with_capacity(runs.clone().map(|run| run.bytes.len()).sum());
    runs.for_each(|run| joined.extend_from_slice(&run.bytes));
    joined.into()
}

/// Copies runs out of the read buffers that they point into: a few lines that outlive their
/// neighbours would otherwise keep a whole buffer alive each.
pub fn compact<'a>(runs: impl Iterator<Item = &'a mut Run>) {
    // A run of this size is most of its buffer. Copying no more at a time lets old buffers go meanwhile.
    const LARGE: usize = 128 << 10;
    let mut small = runs.filter(|run| run.bytes.len() < LARGE).peekable();
    while small.peek().is_some() {
        let mut size = 0;
        let next = || {
            small
                .next_if(|_| size < LARGE)
                .inspect(|run| size += run.bytes.len())
        };
        let group: Vec<_> = std::iter::from_fn(next).collect();
        let mut joined = join(group.iter().map(|run| &**run));
        for run in group {
            run.bytes = joined.split_to(run.bytes.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compacted_runs_keep_their_bytes_and_let_go_of_their_buffer() {
        let buffer = Bytes::from(
            (0..400_000)
                .map(|n| format!("{n:07}\n"))
                .collect::<String>(),
        );
        let line = |n: usize| {
            Run::new(
                buffer.slice(n * 8..n * 8 + 8),
                LineNumber(1),
                Terminator::Newline,
            )
        };
        let mut runs: Vec<_> = (0..400_000).step_by(7).map(line).collect();
        let before = join(runs.iter());
        compact(runs.iter_mut());
        assert!(join(runs.iter()) == before && buffer.is_unique());
    }

    #[test]
    fn a_run_splits_between_lines_wherever_it_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        let lines: Vec<_> = (0..3000)
            .map(|_| "x".repeat(random.usize(..20)) + "\n")
            .collect();
        let whole = Run::new(lines.concat().into(), LineNumber(1), Terminator::Newline);
        for _ in 0..300 {
            let room = Cost {
                lines: random.u64(..2999),
                bytes: random.u64(..40_000),
                points: 0,
            };
            let mut rest = whole.clone();
            let head = rest.split_to(whole.cost_within(room));
            let taken = head.count as usize;
            assert_eq!(head.bytes, lines[..taken].concat());
            assert_eq!(rest.bytes, lines[taken..].concat());
            assert_eq!(rest.first, LineNumber(taken as u64 + 1));
            assert!(head.cost().fits(room));
            assert!(!(head.cost() + rest.cost_of(1)).fits(room));
        }
    }
}
