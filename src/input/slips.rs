//! Refuses an input whose start shows that it is not made of the lines that the limits count. It
//! would otherwise leave with next to no limit.

use std::io::{self, Read};

use crate::model::chunk::is_utf16;
use crate::model::exit::UsageError;

/// No more than this much of the input is looked at.
const HEAD: usize = 64 << 10;

/// The slips that the command line leaves room for.
#[derive(Clone, Default)]
pub struct Slips {
    /// A rate that counts lines, but that pv and rsync would take for bytes.
    pub rate_without_unit: Option<Spellings>,
    /// Whether lines end in newlines and no limit counts bytes, so that a list with NUL between its
    /// items would leave at once, as one line.
    pub may_lack_null: bool,
}

/// The two ways to write a rate such as `1M/s` that leave no doubt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spellings {
    pub in_bytes: String,
    pub in_lines: String,
}

/// Looks at what is read, up to the read that ends the first line.
pub(super) struct Lookout {
    slips: Slips,
    head: Vec<u8>,
    has_ended: bool,
    is_satisfied: bool,
}

/// A file whose bytes are shown to a lookout as they are read.
struct Watched<'a, R>(R, &'a mut Lookout);

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, lookout) = self;
        let read = file.read(buffer)?;
        if !lookout.is_satisfied {
            let wanted = read.min(HEAD - lookout.head.len());
            lookout.head.extend_from_slice(&buffer[..wanted]);
            lookout.has_ended = read == 0;
        }
        Ok(read)
    }
}

impl Lookout {
    pub fn new(slips: Slips) -> Self {
        Self {
            is_satisfied: !slips.may_lack_null && slips.rate_without_unit.is_none(),
            slips,
            head: Vec::new(),
            has_ended: false,
        }
    }

    pub fn watch(&mut self, file: impl Read) -> impl Read {
        Watched(file, self)
    }

    /// Is called after each read, before its lines are sent on.
    pub fn check(&mut self) -> Result<(), UsageError> {
        if self.is_satisfied || self.head.is_empty() {
            return Ok(());
        }
        let has_newline = self.head.contains(&b'\n');
        let is_whole = self.has_ended || self.head.len() == HEAD;
        self.is_satisfied = has_newline || is_whole;

        // UTF-16 is full of NULs, and has a message of its own where it would be misread.
        if is_utf16(&self.head) || !self.head.contains(&0) {
            return Ok(());
        }
        if let Some(Spellings { in_bytes, in_lines }) = &self.slips.rate_without_unit {
            return Err(UsageError(format!(
                "it holds NUL bytes, but a rate with no unit counts lines: write -r {in_bytes} for \
                 bytes or -r {in_lines} for lines, with -0 if they end in NUL"
            )));
        }
        if self.slips.may_lack_null && is_whole && !has_newline {
            let why = "it starts with NUL bytes and no newline, so it would leave as one line: add \
                       -0 if lines end in NUL, or limit bytes, as in -r 1MB/s";
            return Err(UsageError(why.into()));
        }
        Ok(())
    }
}
