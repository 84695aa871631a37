//! One line that is looked at on its own, because it has a key, a cost or a command.

use super::chunk::Chunk;
use super::item::Item;
use crate::pace::{Charge, Cost, Key};

/// What a job has had so far. A restart carries it over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tries {
    /// How many times its command has been started.
    pub attempts: u16,
    pub retries_used: u16,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub line: Chunk,
    pub key: Key,
    /// The number that `--cost` found, in millionths.
    pub points: u64,
    pub tries: Tries,
    /// How many bytes at the start and at the end of the line belong to other pieces of it.
    pub before: u32,
    pub after: u32,
}

impl Job {
    pub fn new(line: Chunk) -> Self {
        Self {
            line,
            key: Key::default(),
            points: 0,
            tries: Tries::default(),
            before: 0,
            after: 0,
        }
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

    fn attempts(&self) -> u16 {
        self.tries.attempts
    }

    /// A line counts, and costs its points, when its last piece leaves.
    fn cost(&self) -> Cost {
        let bytes = self.line.bytes.len() as u64 - u64::from(self.before + self.after);
        match self.after {
            0 => Cost {
                lines: 1,
                bytes,
                points: self.points,
            },
            _ => Cost {
                lines: 0,
                bytes,
                points: 0,
            },
        }
    }

    fn cost_of(&self, _lines: u64) -> Cost {
        self.cost()
    }

    /// A key's limits take the line whole, with its last piece.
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
