//! One line that is handled on its own, because it has a key, a cost or a command.

use super::cause::Cause;
use super::chunk::{Chunk, LineNumber};
use super::item::Item;
use crate::pace::{Charge, Cost, Key, Time};

/// The counts of a job's attempts. They survive a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AttemptCounts {
    /// How many times its command has been started.
    pub attempts: u16,
    pub retries_used: u16,
}

impl AttemptCounts {
    /// If the only job that runs keeps failing, either the job is bad or the far side is down. So
    /// a waiting job that has had more attempts than this is pointed out to the user.
    pub const MAX_UNSUSPICIOUS: u16 = 4;

    pub fn are_suspicious(self) -> bool {
        self.attempts > Self::MAX_UNSUSPICIOUS
    }
}

/// What a run knows of a job that has failed in it. It does not survive a restart.
#[derive(Clone, Debug, Default)]
pub struct RetryState {
    /// When and why it last failed.
    pub failed_at: Time,
    pub cause: Cause,
    /// How many of its failures have used up no retry.
    pub free_attempts: u16,
    pub has_been_refused: bool,
}

/// Identifies one copy of a job in memory. The line number is not enough, because a job that a
/// person has moved in its queue is read again while the old copy may still be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CopyId(LineNumber, u32);

#[derive(Clone, Debug)]
pub struct Job {
    pub line: Chunk,
    pub key: Key,
    /// The number that `--cost` found, in millionths.
    pub points: u64,
    pub tries: AttemptCounts,
    pub retry: Option<Box<RetryState>>,
    /// How many lines of its key were dropped since that key's last job. Its first start sets this.
    pub dropped_before: u64,
    /// The low bits of its place in a queue when it was read. A person who cancels or retries the
    /// job gives it another, which shows that this copy is out of date.
    pub place: u32,
    /// A limit on bytes may send a line in pieces. These are how many of the line's bytes come
    /// before this piece, and how many after it.
    pub before: u32,
    pub after: u32,
}

impl Job {
    pub fn new(line: Chunk) -> Self {
        Self {
            line,
            key: Key::default(),
            points: 0,
            tries: AttemptCounts::default(),
            retry: None,
            dropped_before: 0,
            place: 0,
            before: 0,
            after: 0,
        }
    }

    pub fn copy_id(&self) -> CopyId {
        CopyId(self.line.first, self.place)
    }
}

impl Item for Job {
    fn chunk(&self) -> &Chunk {
        &self.line
    }

    fn chunk_mut(&mut self) -> &mut Chunk {
        &mut self.line
    }

    fn key(&self) -> Key {
        self.key
    }

    fn to_job(&self) -> Job {
        self.clone()
    }

    fn attempts(&self) -> u16 {
        self.tries.attempts
    }

    /// A line counts, and costs its points, when its last piece leaves.
    fn cost(&self) -> Cost {
        let bytes = self.line.bytes.len() as u64 - u64::from(self.before + self.after);
        let is_last_piece = self.after == 0;
        Cost {
            lines: is_last_piece.into(),
            bytes,
            points: if is_last_piece { self.points } else { 0 },
        }
    }

    fn cost_of(&self, _lines: u64) -> Cost {
        self.cost()
    }

    /// A key's limits are charged for the whole line when its last piece leaves.
    fn charge(&self) -> Charge {
        let own_bytes = if self.after == 0 {
            self.line.bytes.len() as u64
        } else {
            0
        };
        Charge {
            key: self.key,
            cost: self.cost(),
            own_bytes,
        }
    }

    fn output(&self) -> &[u8] {
        let bytes = &self.line.bytes;
        &bytes[self.before as usize..bytes.len() - self.after as usize]
    }

    fn cut_piece(&mut self, bytes: u64) -> Option<Self> {
        let after = self
            .cost()
            .bytes
            .checked_sub(bytes)
            .filter(|&after| after > 0)?;
        let piece = Self {
            after: after as u32,
            ..self.clone()
        };
        self.before += bytes as u32;
        Some(piece)
    }

    fn has_begun(&self) -> bool {
        self.before > 0
    }

    fn extend_to_end(&mut self) {
        self.after = 0;
    }
}
