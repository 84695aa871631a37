//! Counts each key's dropped lines, for `LEAKY_DROPPED`.
//!
//! A job is told of the lines that were dropped before its turn. It starts a little after that
//! turn, or under a meter long after, and the lines dropped meanwhile belong to the key's next job.
//! Their line numbers tell them apart, so each drop is kept singly until no such job is left.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::field::{Extractor, Schema};
use crate::model::chunk::LineNumber;
use crate::model::digest::Digest;
use crate::model::event::{Event, Observer};
use crate::model::job::Job;
use crate::model::loss::Class;
use crate::pace::{Key, KeyMap};

/// The counts of at least this many keys are kept, and at most this many single drops.
const MAX_KEPT: usize = 100_000;

pub struct DropCounts {
    key: Option<Extractor>,
    recent: BTreeSet<(Key, LineNumber)>,
    /// How many earlier lines each key has lost, and the last of them.
    totals: KeyMap<(u64, LineNumber)>,
}

/// Passes events on, and counts the drops among them.
struct Counting<'a>(&'a mut DropCounts, &'a mut dyn Observer);

impl Observer for Counting<'_> {
    fn emit(&mut self, event: Event) {
        let Self(counts, observer) = self;
        if let Event::Lost(line, reason) = event
            && reason.class() == Class::Dropped
        {
            let value = counts.key.as_mut().and_then(|key| key.find(line).ok());
            let key = value.map_or_default(|value| Digest::of(value).into());
            counts.recent.insert((key, line.first));
        }
        observer.emit(event);
    }
}

impl DropCounts {
    pub fn new(schema: &Schema) -> Self {
        Self {
            key: schema.key_extractor(),
            recent: BTreeSet::new(),
            totals: KeyMap::default(),
        }
    }

    pub fn watch<'a>(&'a mut self, observer: &'a mut dyn Observer) -> impl Observer {
        Counting(self, observer)
    }

    /// Returns how many lines of its key were dropped before a job's turn, and forgets them.
    pub fn take(&mut self, job: &Job) -> u64 {
        let before_job = (job.key, LineNumber(0))..(job.key, job.line.first);
        let recent = self.recent.extract_if(before_job, |_| true).count();
        let total = self.totals.swap_remove(&job.key);
        total.map_or(0, |(lines, _)| lines) + recent as u64
    }

    /// Adds the single drops to the totals, unless a job that has had its turn still waits to start.
    pub fn add_up(&mut self, is_job_waiting: bool) {
        if is_job_waiting && self.recent.len() < MAX_KEPT {
            return;
        }
        for (key, line) in std::mem::take(&mut self.recent) {
            let (lines, last) = self.totals.entry(key).or_insert((0, line));
            *lines += 1;
            *last = line;
        }
        // Sorting costs little for each key if it is done this seldom.
        if self.totals.len() >= 2 * MAX_KEPT {
            self.totals
                .sort_unstable_by_key(|_, &(_, last)| Reverse(last));
            self.totals.truncate(MAX_KEPT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::chunk::Chunk;
    use crate::model::framing::Framing;

    #[test]
    fn the_counts_of_the_latest_keys_are_kept_and_no_more_than_twice_as_many() {
        let mut counts = DropCounts::new(&Schema::default());
        let keys = 2 * MAX_KEPT as u64;
        // Key 0 has the first drop, and also one of the latest.
        for (line, key) in (1..).zip((0..keys - 1).chain([0, keys - 1])) {
            counts.recent.insert((Key(key, 0), LineNumber(line)));
            counts.add_up(false);
        }
        assert_eq!(counts.totals.len(), MAX_KEPT);
        let mut job = Job::new(Chunk::new(
            "a".into(),
            LineNumber(2 * keys),
            Framing::Newline,
        ));
        for (key, lines) in [(0, 2), (0, 0), (1, 0), (keys / 2 + 1, 1), (keys - 1, 1)] {
            job.key = Key(key, 0);
            assert_eq!(counts.take(&job), lines, "key {key}");
        }
    }
}
