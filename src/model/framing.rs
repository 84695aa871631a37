//! How the input is divided into the things that limits count: lines, CSV records or raw bytes.
//!
//! Everything after the reader calls these things lines, and asks this module where they end.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    #[default]
    Newline,
    Nul,
    /// One CSV record that spans several lines of the input, and travels as one.
    Record,
    /// A stream, in which every byte stands alone.
    Bytes,
}

impl Framing {
    pub fn terminator(self) -> Option<u8> {
        match self {
            Self::Newline | Self::Record => Some(b'\n'),
            Self::Nul => Some(0),
            Self::Bytes => None,
        }
    }

    /// What messages call one line.
    pub fn noun(self) -> &'static str {
        if self == Self::Bytes { "byte" } else { "line" }
    }

    /// The terminator that `bytes` lacks, if it ends in the middle of a line.
    pub fn missing_terminator(self, bytes: &[u8]) -> Option<u8> {
        let last = bytes.last()?;
        self.terminator().filter(|terminator| terminator != last)
    }

    /// How many lines of the input end in `bytes`.
    pub fn count(self, bytes: &[u8]) -> usize {
        match self.terminator() {
            Some(terminator) => memchr::memchr_iter(terminator, bytes).count(),
            None => bytes.len(),
        }
    }

    /// The length of the whole lines that `bytes` starts with.
    pub fn whole(self, bytes: &[u8]) -> usize {
        match self.terminator() {
            Some(terminator) => memchr::memrchr(terminator, bytes).map_or(0, |at| at + 1),
            None => bytes.len(),
        }
    }

    /// The length of the first `lines` lines, or of all the bytes if they hold fewer.
    pub fn span(self, bytes: &[u8], mut lines: usize) -> usize {
        let terminator = match self {
            _ if lines == 0 => return 0,
            Self::Bytes => return lines.min(bytes.len()),
            Self::Record => return bytes.len(),
            Self::Newline => b'\n',
            Self::Nul => 0,
        };
        // Counting the lines of a block is far quicker than visiting each of them.
        let mut start = 0;
        for block in bytes.as_chunks::<2048>().0 {
            if lines <= 64 {
                break;
            }
            let inside = self.count(block);
            if inside >= lines {
                break;
            }
            start += block.len();
            lines -= inside;
        }
        let last = memchr::memchr_iter(terminator, &bytes[start..]).nth(lines - 1);
        last.map_or(bytes.len(), |at| start + at + 1)
    }
}

/// Turns each CRLF inside a value into a newline, and returns the new length.
pub fn unify_line_ends(value: &mut [u8]) -> usize {
    if !value.contains(&b'\r') {
        return value.len();
    }
    let mut length = 0;
    for at in 0..value.len() {
        if !value[at..].starts_with(b"\r\n") {
            value[length] = value[at];
            length += 1;
        }
    }
    length
}
