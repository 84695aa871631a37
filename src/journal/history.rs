//! What earlier runs of a batch have done, for `--resume` and for a queue.
//!
//! Lines with the same id, or else the same text, are interchangeable. So the history counts for
//! each how its occurrences ended, and the order of the input does not matter.

use std::collections::BTreeMap;

use crate::model::chunk::LineNumber;
use crate::model::digest::{DigestMap, Identity};

/// Whether a batch goes on from its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    No,
    SameCommand,
    AnyCommand,
}

impl Resume {
    pub fn is_on(self) -> bool {
        self != Self::No
    }
}

/// Whether a job that was running when an earlier run was cut off is run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    Never,
    Safe,
}

/// How one occurrence of a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Failed,
    /// It failed in a way that the user has said is safe to repeat.
    Repeatable,
    /// Its command was started, and no end is on record.
    Unknown,
}

const ENDINGS: [Ending; 4] = [
    Ending::Succeeded,
    Ending::Failed,
    Ending::Repeatable,
    Ending::Unknown,
];

/// For each job, the number of occurrences with each of the `ENDINGS`.
type Counts = DigestMap<[u32; ENDINGS.len()]>;

#[derive(Clone, Default)]
pub struct History {
    by_id: Counts,
    /// The jobs whose id is not known, which without `--id` is all of them.
    by_text: Counts,
    /// How often each job of a queue that is to start again has been started.
    attempts: BTreeMap<LineNumber, u16>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty() && self.by_text.is_empty()
    }

    pub fn set_attempts(&mut self, id: LineNumber, attempts: u16) {
        self.attempts.insert(id, attempts);
    }

    pub fn take_attempts(&mut self, id: LineNumber) -> u16 {
        self.attempts.remove(&id).unwrap_or(0)
    }

    pub fn add(&mut self, job: Identity, ending: Ending) {
        let counts = if job.id.is_some() {
            &mut self.by_id
        } else {
            &mut self.by_text
        };
        let count = &mut counts.entry(job.digest()).or_default()[ending as usize];
        *count = count.saturating_add(1);
    }

    pub fn count(&self, job: Identity, ending: Ending) -> u32 {
        let by_id = job.id.and_then(|id| self.by_id.get(&id));
        let both = by_id.into_iter().chain(self.by_text.get(&job.text));
        both.map(|counts| counts[ending as usize])
            .fold(0, u32::saturating_add)
    }

    /// Removes one occurrence with this ending. Returns whether there was one.
    pub fn remove(&mut self, job: Identity, ending: Ending) -> bool {
        let by_id = job.id.and_then(|id| self.by_id.get_mut(&id));
        for counts in by_id.into_iter().chain(self.by_text.get_mut(&job.text)) {
            if counts[ending as usize] > 0 {
                counts[ending as usize] -= 1;
                return true;
            }
        }
        false
    }

    /// Uses up one earlier occurrence of a job, if there is one left, and says how it ended.
    pub fn take(&mut self, job: Identity) -> Option<Ending> {
        ENDINGS.into_iter().find(|&ending| self.remove(job, ending))
    }

    /// How many occurrences are known by nothing but their text.
    pub fn known_by_text(&self) -> u64 {
        self.by_text
            .values()
            .flatten()
            .map(|&count| u64::from(count))
            .sum()
    }
}
