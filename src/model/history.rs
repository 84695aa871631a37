//! What earlier runs of a batch have done, for `--resume`.
//!
//! Lines with the same text are interchangeable, so the history counts for each text how its
//! occurrences ended. The order of the input does not matter.

use super::digest::{Digest, DigestMap};

/// Whether a batch goes on from its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    No,
    Yes,
}

/// How one occurrence of a line ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Failed,
    /// Its command was started, and no end is on record.
    Unknown,
}

#[derive(Clone, Default)]
pub struct History {
    /// The number of occurrences with each ending, in the order in which `Ending` lists them.
    lines: DigestMap<[u32; 3]>,
}

impl History {
    pub fn add(&mut self, line: Digest, ending: Ending) {
        let count = &mut self.lines.entry(line).or_default()[ending as usize];
        *count = count.saturating_add(1);
    }

    pub fn count(&self, line: Digest, ending: Ending) -> u32 {
        self.lines
            .get(&line)
            .map_or(0, |counts| counts[ending as usize])
    }

    /// How many occurrences there are in all.
    pub fn len(&self) -> u64 {
        self.lines
            .values()
            .flatten()
            .map(|&count| u64::from(count))
            .sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn remove(&mut self, line: Digest, ending: Ending) {
        if let Some(counts) = self.lines.get_mut(&line) {
            counts[ending as usize] = counts[ending as usize].saturating_sub(1);
        }
    }

    /// Uses up one earlier occurrence of `text`, if there is one left, and says how it ended.
    pub fn take(&mut self, text: &[u8]) -> Option<Ending> {
        if self.lines.is_empty() {
            return None;
        }
        let counts = self.lines.get_mut(&Digest::of(text))?;
        let endings = [Ending::Succeeded, Ending::Failed, Ending::Unknown];
        let ending = endings
            .into_iter()
            .find(|&ending| counts[ending as usize] > 0)?;
        counts[ending as usize] -= 1;
        Some(ending)
    }
}
