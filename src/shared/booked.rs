//! The lines that have left the bucket for a booking, and the turns that have been booked for them.
//!
//! A turn belongs to a key and not to a line. When one is missed, the lines of its key move up, so
//! they keep their order. The line that is then left over goes back to the bucket.

use std::collections::VecDeque;

use crate::bucket::Backlog;
use crate::model::item::Item;
use crate::pace::{Adjustment, Charge, Cost, Key, KeyMap, Time};

/// Permission for `count` lines of one key to leave between two times.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub charge: Charge,
    pub count: u32,
    pub at: Time,
    pub until: Time,
}

pub struct BookedTurns<T> {
    /// The turns in the order of their times.
    booked: VecDeque<Turn>,
    held: Backlog<T>,
    /// How many of each key's last lines have neither a turn nor a wish for one.
    uncovered: KeyMap<u64>,
    /// Turns that were not used, and that the store has yet to hear of.
    given_up: Vec<Turn>,
}

impl<T> Default for BookedTurns<T> {
    fn default() -> Self {
        Self {
            booked: VecDeque::new(),
            held: Backlog::default(),
            uncovered: KeyMap::default(),
            given_up: Vec::new(),
        }
    }
}

impl<T: Item> BookedTurns<T> {
    /// The cost of all lines that are held.
    pub fn load(&self) -> Cost {
        self.held.load()
    }

    pub fn first(&self) -> Option<&Turn> {
        self.booked.front()
    }

    pub fn last(&self) -> Option<&Turn> {
        self.booked.back()
    }

    /// The times of the first turns, each with the first line that it is for.
    pub fn upcoming(&self, most: usize) -> Vec<(Time, &T)> {
        let mut earlier = KeyMap::<usize>::default();
        let line_of = |turn: &Turn| {
            let ahead = earlier.entry(turn.charge.key).or_default();
            let line = self.held.nth_of(turn.charge.key, *ahead)?;
            *ahead += 1;
            Some((turn.at, line))
        };
        self.booked.iter().take(most).filter_map(line_of).collect()
    }

    /// Holds lines for which a turn is about to be asked under `key`.
    pub fn hold(&mut self, key: Key, item: T) {
        self.held.push_back(key, item);
    }

    pub fn add(&mut self, turn: Turn) {
        self.booked.push_back(turn);
    }

    /// Notes that `count` lines of a key are not going to get the turn that was meant for them.
    pub fn uncover(&mut self, key: Key, count: u32) {
        if count > 0 && self.held.contains(key) {
            *self.uncovered.entry(key).or_default() += u64::from(count);
        }
    }

    pub fn give_up_first(&mut self) {
        if let Some(turn) = self.booked.pop_front() {
            self.uncover(turn.charge.key, turn.count);
            self.given_up.push(turn);
        }
    }

    pub fn give_up_all(&mut self) {
        while !self.booked.is_empty() {
            self.give_up_first();
        }
    }

    /// Uses the first turn: moves the lines that it covers into `leaving`, and returns their cost.
    pub fn use_first(&mut self, leaving: &mut Vec<T>) -> Cost {
        let Some(turn) = self.booked.pop_front() else {
            return Cost::default();
        };
        let key = turn.charge.key;
        if !self.held.contains(key) {
            return Cost::default();
        }
        let mut room = turn.charge.cost;
        let mut count = turn.count;
        self.held.edit(key, |lines| {
            while count > 0
                && let Some(part) = lines.front().and_then(|first| first.part_within(room))
                && let Some(item) = lines.pop_part(part)
            {
                room -= part;
                count = count.saturating_sub(item.chunk().count);
                leaving.push(item);
            }
        });
        if !self.held.contains(key) {
            self.uncovered.shift_remove(&key);
        }

        self.uncover(key, count);
        if count == turn.count {
            self.given_up.push(turn);
        }
        turn.charge.cost - room
    }

    /// Takes the uncovered lines, the last of each key first.
    pub fn take_uncovered(&mut self) -> Vec<T> {
        let mut uncovered = Vec::new();
        for (key, mut count) in self.uncovered.drain(..).rev() {
            while count > 0
                && let Some(last) = self.held.edit(key, |lines| lines.pop_back(count))
            {
                count -= u64::from(last.chunk().count);
                uncovered.push(last);
            }
        }
        uncovered
    }

    pub fn take_all(&mut self) -> Vec<T> {
        self.give_up_all();
        self.uncovered.clear();
        self.held.take_all()
    }

    pub fn has_refunds(&self) -> bool {
        !self.given_up.is_empty()
    }

    /// The refunds for the turns that were given up, the latest first.
    pub fn take_refunds(&mut self) -> Vec<Adjustment> {
        let groups = self
            .given_up
            .chunk_by(|a, b| (a.at, a.until) == (b.at, b.until));
        let refund = |turns: &[Turn]| Adjustment::Refund {
            charges: turns.iter().map(|turn| turn.charge).collect(),
            turn: turns[0].at,
        };
        let refunds = groups.rev().map(refund).collect();
        self.given_up.clear();
        refunds
    }
}
