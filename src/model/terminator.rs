//! What ends a line.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terminator {
    Newline,
    Nul,
}

impl Terminator {
    pub fn byte(self) -> u8 {
        match self {
            Self::Newline => b'\n',
            Self::Nul => 0,
        }
    }

    /// How many lines end in `bytes`.
    pub fn count(self, bytes: &[u8]) -> usize {
        memchr::memchr_iter(self.byte(), bytes).count()
    }

    /// The length of the whole lines that `bytes` starts with.
    pub fn whole(self, bytes: &[u8]) -> usize {
        memchr::memrchr(self.byte(), bytes).map_or(0, |at| at + 1)
    }

    /// The length of the first `lines` lines, or of all the bytes if they hold fewer.
    pub fn span(self, bytes: &[u8], mut lines: usize) -> usize {
        if lines == 0 {
            return 0;
        }
        // Counting the lines of a block is far quicker than visiting each of them.
        let mut start = 0;
        for block in bytes.chunks_exact(2048) {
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
        let last = memchr::memchr_iter(self.byte(), &bytes[start..]).nth(lines - 1);
        last.map_or(bytes.len(), |at| start + at + 1)
    }
}
