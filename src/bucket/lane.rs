//! Lines that leave first in, first out.

use std::collections::VecDeque;

use crate::model::item::{self, Item};
use crate::pace::Cost;

/// Most keys never have a second line waiting, so the first is held without an allocation.
pub struct Lane<T> {
    /// There is none only if the whole lane is empty.
    first: Option<T>,
    rest: Option<Box<Rest<T>>>,
}

struct Rest<T> {
    items: VecDeque<T>,
    load: Cost,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self {
            first: None,
            rest: None,
        }
    }
}

impl<T: Item> Lane<T> {
    /// The cost of all its lines.
    #[inline]
    pub fn load(&self) -> Cost {
        let first = self.first.as_ref().map(Item::cost);
        let rest = self.rest.as_ref().map(|rest| rest.load);
        first.unwrap_or_default() + rest.unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn front(&self) -> Option<&T> {
        self.first.as_ref()
    }

    pub fn back(&self) -> Option<&T> {
        let last = self.rest.as_ref().and_then(|rest| rest.items.back());
        last.or(self.front())
    }

    fn rest(&mut self) -> &mut Rest<T> {
        self.rest.get_or_insert_with(|| {
            Box::new(Rest {
                items: VecDeque::with_capacity(1),
                load: Cost::default(),
            })
        })
    }

    pub fn extend(&mut self, items: Vec<T>) {
        let rest = self.rest();
        rest.load += item::total_cost(&items);
        if rest.items.is_empty() {
            rest.items = items.into();
        } else {
            rest.items.extend(items);
        }
        if self.is_empty() {
            self.first = self.take_second();
        }
    }

    #[inline]
    pub fn push_back(&mut self, item: T) {
        if self.is_empty() {
            self.first = Some(item);
            return;
        }
        let rest = self.rest();
        rest.load += item.cost();
        rest.items.push_back(item);
    }

    pub fn push_front(&mut self, item: T) {
        if let Some(second) = self.first.replace(item) {
            let rest = self.rest();
            rest.load += second.cost();
            rest.items.push_front(second);
        }
    }

    #[inline]
    fn take_second(&mut self) -> Option<T> {
        let rest = self.rest.as_mut()?;
        let second = rest.items.pop_front()?;
        rest.load -= second.cost();
        Some(second)
    }

    /// Takes the lines of the first item that have been measured as `part`.
    #[inline]
    pub fn pop_part(&mut self, part: Cost) -> Option<T> {
        let first = self.first.as_mut()?;
        if part.lines < first.cost().lines {
            return Some(first.split_front(part));
        }
        let second = self.take_second();
        std::mem::replace(&mut self.first, second)
    }

    /// Takes up to `lines` lines from the start of the first item.
    #[inline]
    pub fn pop_front(&mut self, lines: u64) -> Option<T> {
        let part = self.front()?.cost_of(lines);
        self.pop_part(part)
    }

    /// Takes up to `lines` lines from the end of the last item.
    pub fn pop_back(&mut self, lines: u64) -> Option<T> {
        let mut last = self.take_last()?;
        let kept = last.cost().lines.saturating_sub(lines);
        if kept > 0 {
            let front = last.split_front(last.cost_of(kept));
            self.push_back(front);
        }
        Some(last)
    }

    fn take_last(&mut self) -> Option<T> {
        if let Some(rest) = &mut self.rest
            && let Some(last) = rest.items.pop_back()
        {
            rest.load -= last.cost();
            return Some(last);
        }
        self.first.take()
    }

    pub fn take_all(&mut self) -> Vec<T> {
        let rest = self.rest.take().into_iter().flat_map(|rest| rest.items);
        self.first.take().into_iter().chain(rest).collect()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let rest = self.rest.iter_mut().flat_map(|rest| &mut rest.items);
        self.first.iter_mut().chain(rest)
    }
}
