//! The lines that have left the bucket for a booking, and the turns that have been booked for them.
//!
//! A turn belongs to a key and not to a line. When one is missed, the lines of its key move up, so
//! they keep their order. The line that is then left over goes back to the bucket.

use std::collections::VecDeque;

use crate::bucket::LineQueue;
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

struct Held<T> {
    items: LineQueue<T>,
    /// How many of the last lines have neither a turn nor a wish for one.
    uncovered: u64,
}

pub struct BookedTurns<T> {
    /// The turns in the order of their times.
    booked: VecDeque<Turn>,
    held: KeyMap<Held<T>>,
    load: Cost,
    /// The keys that have uncovered lines.
    short: Vec<Key>,
    /// Turns that were not used, and that the store has yet to hear of.
    given_up: Vec<Turn>,
}

impl<T> Default for BookedTurns<T> {
    fn default() -> Self {
        Self {
            booked: VecDeque::new(),
            held: KeyMap::default(),
            load: Cost::default(),
            short: Vec::new(),
            given_up: Vec::new(),
        }
    }
}

impl<T: Item> BookedTurns<T> {
    /// The cost of all lines that are held.
    pub fn load(&self) -> Cost {
        self.load
    }

    pub fn first(&self) -> Option<&Turn> {
        self.booked.front()
    }

    pub fn last(&self) -> Option<&Turn> {
        self.booked.back()
    }

    /// Holds lines for which a turn is about to be asked under `key`.
    pub fn hold(&mut self, key: Key, item: T) {
        self.load += item.cost();
        let held = self.held.entry(key).or_insert_with(|| Held {
            items: LineQueue::default(),
            uncovered: 0,
        });
        held.items.push_back(item);
    }

    pub fn add(&mut self, turn: Turn) {
        self.booked.push_back(turn);
    }

    /// Notes that `count` lines of a key are not going to get the turn that was meant for them.
    pub fn uncover(&mut self, key: Key, count: u32) {
        if count > 0
            && let Some(held) = self.held.get_mut(&key)
        {
            if held.uncovered == 0 {
                self.short.push(key);
            }
            held.uncovered += u64::from(count);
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
        let Some(held) = self.held.get_mut(&key) else {
            return Cost::default();
        };
        let mut room = turn.charge.cost;
        let mut count = turn.count;
        while count > 0
            && let Some(part) = held.items.front().and_then(|first| first.part_within(room))
        {
            let Some(item) = held.items.pop_part(part) else {
                break;
            };
            room -= part;
            count = count.saturating_sub(item.chunk().count);
            leaving.push(item);
        }
        if held.items.is_empty() {
            self.held.swap_remove(&key);
        }

        self.uncover(key, count);
        if count == turn.count {
            self.given_up.push(turn);
        }
        let used = turn.charge.cost - room;
        self.load -= used;
        used
    }

    /// Takes the uncovered lines, the last of each key first.
    pub fn take_uncovered(&mut self) -> Vec<T> {
        let mut uncovered = Vec::new();
        for key in self.short.drain(..).rev() {
            let Some(held) = self.held.get_mut(&key) else {
                continue;
            };
            while held.uncovered > 0
                && let Some(last) = held.items.pop_back(held.uncovered)
            {
                held.uncovered -= u64::from(last.chunk().count);
                self.load -= last.cost();
                uncovered.push(last);
            }
            if held.items.is_empty() {
                self.held.swap_remove(&key);
            }
        }
        uncovered
    }

    pub fn take_all(&mut self) -> Vec<T> {
        self.give_up_all();
        self.load = Cost::default();
        self.held
            .drain(..)
            .flat_map(|(_, mut held)| held.items.take_all())
            .collect()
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
