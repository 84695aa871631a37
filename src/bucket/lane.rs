//! Lines that leave first in, first out.

use std::collections::VecDeque;

use crate::model::item::{self, Item};
use crate::pace::Cost;

pub struct Lane<T> {
    items: VecDeque<T>,
    load: Cost,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self {
            items: VecDeque::new(),
            load: Cost::default(),
        }
    }
}

impl<T: Item> Lane<T> {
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

    pub fn back(&self) -> Option<&T> {
        self.items.back()
    }

    pub fn extend(&mut self, items: Vec<T>) {
        self.load += item::total_cost(&items);
        if self.items.is_empty() {
            self.items = items.into();
        } else {
            self.items.extend(items);
        }
    }

    pub fn push_back(&mut self, item: T) {
        // Most keys never have a second line waiting.
        if self.items.capacity() == 0 {
            self.items.reserve_exact(1);
        }
        self.load += item.cost();
        self.items.push_back(item);
    }

    pub fn push_front(&mut self, item: T) {
        self.load += item.cost();
        self.items.push_front(item);
    }

    /// Takes the lines of the first item that have been measured as `part`.
    pub fn pop_part(&mut self, part: Cost) -> Option<T> {
        self.load -= part;
        item::pop_part(&mut self.items, part)
    }

    /// Takes up to `lines` lines from the start of the first item.
    pub fn pop_front(&mut self, lines: u64) -> Option<T> {
        let part = self.front()?.cost_of(lines);
        self.pop_part(part)
    }

    /// Takes up to `lines` lines from the end of the last item.
    pub fn pop_back(&mut self, lines: u64) -> Option<T> {
        let last = item::pop_last(&mut self.items, lines)?;
        self.load -= last.cost();
        Some(last)
    }

    pub fn take_all(&mut self) -> Vec<T> {
        std::mem::take(self).items.into()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut()
    }
}
