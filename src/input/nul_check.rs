//! Refuses an input that starts with NULs and no newline. It is most likely a list with NUL between
//! its items, which would leave at once as a single line.

use std::io::{self, Read};

use crate::model::chunk::is_utf16;
use crate::model::exit::UsageError;

/// No more than this much of the input is looked at.
const MAX_HEAD: usize = 64 << 10;

/// Looks at the input as it is read, up to the end of the first line.
#[derive(Default)]
pub(super) struct NulCheck {
    is_pending: bool,
    head: Vec<u8>,
    has_ended: bool,
}

/// A file whose first bytes are copied for the check as they are read.
struct Tee<'a, R>(R, &'a mut NulCheck);

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, check) = self;
        let read = file.read(buffer)?;
        if check.is_pending {
            let wanted = read.min(MAX_HEAD - check.head.len());
            check.head.extend_from_slice(&buffer[..wanted]);
            check.has_ended = read == 0;
        }
        Ok(read)
    }
}

impl NulCheck {
    pub fn new(is_wanted: bool) -> Self {
        Self {
            is_pending: is_wanted,
            ..Self::default()
        }
    }

    pub fn tee(&mut self, file: impl Read) -> impl Read {
        Tee(file, self)
    }

    /// Checks what has been read so far. Call it after each read, before the lines are sent on.
    pub fn check(&mut self) -> Result<(), UsageError> {
        if !self.is_pending || self.head.is_empty() {
            return Ok(());
        }
        let has_newline = self.head.contains(&b'\n');
        let is_whole = self.has_ended || self.head.len() == MAX_HEAD;
        self.is_pending = !has_newline && !is_whole;

        // UTF-16 is full of NULs, and has a message of its own where it would be misread.
        if is_whole && !has_newline && self.head.contains(&0) && !is_utf16(&self.head) {
            let why = "it starts with NUL bytes and no newline, so it would leave as one line: add \
                       -0 if lines end in NUL, or limit bytes, as in -r 1MB/s";
            return Err(UsageError(why.into()));
        }
        Ok(())
    }
}
