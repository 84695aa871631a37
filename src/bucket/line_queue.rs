//! Lines that leave first in, first out.

use std::collections::VecDeque;

use crate::model::item::{self, Item};
use crate::pace::Cost;

/// A queue that knows the cost of its lines, and splits an item to give up a part of it.
pub struct LineQueue<T> {
    items: VecDeque<T>,
    load: Cost,
}

impl<T> Default for LineQueue<T> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<T> LineQueue<T> {
    pub fn with_capacity(items: usize) -> Self {
        Self {
            items: VecDeque::with_capacity(items),
            load: Cost::default(),
        }
    }
}

impl<T: Item> LineQueue<T> {
    /// The cost of all its lines.
    pub fn load(&self) -> Cost {
        self.load
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn front(&self) -> Option<&T> {
        self.items.front()
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        self.items.get(index)
    }

    pub fn back(&self) -> Option<&T> {
        self.items.back()
    }

    /// The caller must not change what the items cost.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut()
    }

    pub fn push_front(&mut self, item: T) {
        self.load += item.cost();
        self.items.push_front(item);
    }

    pub fn push_back(&mut self, item: T) {
        self.load += item.cost();
        self.items.push_back(item);
    }

    pub fn extend(&mut self, items: Vec<T>) {
        self.load += item::total_cost(&items);
        self.items.extend(items);
    }

    /// Takes the lines of the first item that have been measured as `part`.
    pub fn pop_part(&mut self, part: Cost) -> Option<T> {
        let first = self.items.front_mut()?;
        let taken = if part.lines < first.cost().lines {
            first.split_front(part)
        } else {
            self.items.pop_front()?
        };
        self.load -= taken.cost();
        Some(taken)
    }

    /// Takes up to `lines` lines from the start of the first item.
    pub fn pop_front(&mut self, lines: u64) -> Option<T> {
        let part = self.front()?.cost_of(lines);
        self.pop_part(part)
    }

    /// Takes up to `lines` lines from the end of the last item.
    pub fn pop_back(&mut self, lines: u64) -> Option<T> {
        let mut last = self.items.pop_back()?;
        let kept = last.cost().lines.saturating_sub(lines);
        if kept > 0 {
            let front = last.split_front(last.cost_of(kept));
            self.items.push_back(front);
        }
        self.load -= last.cost();
        Some(last)
    }

    /// Takes the lines that lie wholly within the first `bytes` bytes.
    pub fn take_whole(&mut self, bytes: usize) -> Vec<T> {
        if self.load.bytes <= bytes as u64 {
            return self.take_all();
        }
        let mut room = Cost {
            bytes: bytes as u64,
            ..Cost::UNLIMITED
        };
        let mut taken = Vec::new();
        while let Some(part) = self.front().and_then(|first| first.part_within(room)) {
            room.bytes -= part.bytes;
            taken.extend(self.pop_part(part));
        }
        taken
    }

    pub fn take_all(&mut self) -> Vec<T> {
        std::mem::take(self).items.into()
    }
}
