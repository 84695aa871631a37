//! One line that is looked at on its own, because it has a key, a cost, a log record or a command.

use super::chunk::Chunk;
use super::item::Item;
use crate::pace::Key;

#[derive(Clone, Debug)]
pub struct Job {
    pub line: Chunk,
    pub key: Key,
    /// The number that `--cost` found, in millionths.
    pub points: u64,
    /// How many times its command has been started.
    pub attempts: u16,
}

impl Job {
    pub fn new(line: Chunk) -> Self {
        Self {
            line,
            key: Key::default(),
            points: 0,
            attempts: 0,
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

    fn points(&self) -> u64 {
        self.points
    }

    fn attempts(&self) -> u16 {
        self.attempts
    }
}
