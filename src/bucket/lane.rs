//! Lines that leave first in, first out.

use std::collections::VecDeque;

use crate::model::item::{self, Item};
use crate::pace::Cost;

/// Waiting lines in their order of arrival, wherever they are stored.
pub trait Lane<T: Item> {
    fn front(&self) -> Option<&T>;

    fn back(&self) -> Option<&T>;

    fn push_front(&mut self, item: T);

    fn push_back(&mut self, item: T);

    fn take_first(&mut self) -> Option<T>;

    fn take_last(&mut self) -> Option<T>;

    /// Takes the lines of the first item that have been measured as `part`.
    #[inline]
    fn pop_part(&mut self, part: Cost) -> Option<T> {
        if part.lines >= self.front()?.cost().lines {
            return self.take_first();
        }
        let mut first = self.take_first()?;
        let front = first.split_front(part);
        self.push_front(first);
        Some(front)
    }

    /// Takes up to `lines` lines from the start of the first item.
    #[inline]
    fn pop_front(&mut self, lines: u64) -> Option<T> {
        let part = self.front()?.cost_of(lines);
        self.pop_part(part)
    }

    /// Takes up to `lines` lines from the end of the last item.
    fn pop_back(&mut self, lines: u64) -> Option<T> {
        let mut last = self.take_last()?;
        let kept = last.cost().lines.saturating_sub(lines);
        if kept > 0 {
            let front = last.split_front(last.cost_of(kept));
            self.push_back(front);
        }
        Some(last)
    }
}

/// A lane that has its memory to itself.
pub struct SingleLane<T> {
    items: VecDeque<T>,
    load: Cost,
}

impl<T> Default for SingleLane<T> {
    fn default() -> Self {
        Self {
            items: VecDeque::new(),
            load: Cost::default(),
        }
    }
}

impl<T: Item> SingleLane<T> {
    /// The cost of all its lines.
    pub fn load(&self) -> Cost {
        self.load
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn extend(&mut self, items: Vec<T>) {
        self.load += item::total_cost(&items);
        if self.is_empty() {
            self.items = items.into();
        } else {
            self.items.extend(items);
        }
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

    /// Takes the first `items` items, of which there must be that many.
    pub fn drain(&mut self, items: usize) -> impl Iterator<Item = T> + use<'_, T> {
        self.load -= item::total_cost(self.items.range(..items));
        self.items.drain(..items)
    }

    pub fn take_all(&mut self) -> Vec<T> {
        std::mem::take(self).items.into()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter()
    }

    pub fn compact(&mut self) {
        item::compact(self.items.iter_mut());
    }
}

impl<T: Item> Lane<T> for SingleLane<T> {
    fn front(&self) -> Option<&T> {
        self.items.front()
    }

    fn back(&self) -> Option<&T> {
        self.items.back()
    }

    fn push_front(&mut self, item: T) {
        self.load += item.cost();
        self.items.push_front(item);
    }

    fn push_back(&mut self, item: T) {
        self.load += item.cost();
        self.items.push_back(item);
    }

    #[inline]
    fn take_first(&mut self) -> Option<T> {
        self.load -= self.items.front()?.cost();
        self.items.pop_front()
    }

    fn take_last(&mut self) -> Option<T> {
        self.load -= self.items.back()?.cost();
        self.items.pop_back()
    }
}
