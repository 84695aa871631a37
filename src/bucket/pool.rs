//! One store for the waiting lines of all keys, in which each key's lines form a linked list.
//!
//! A deep bucket is far larger than the processor's cache. With a buffer for each key, every line
//! would miss the cache on its way in. Here it takes the place of the line that has just left.

use std::num::NonZeroU32;

use slab::Slab;

use super::lane::Lane;
use crate::model::item::{self, Item};
use crate::pace::Cost;

/// Where in the pool a line is. It counts from 1, so that an `Option` of it takes no more room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place(NonZeroU32);

impl Place {
    fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// The two ends of a list are known from its [`Chain`], so their outer links mean nothing.
struct Link<T> {
    item: T,
    before: Place,
    after: Place,
}

/// The lines of one key.
#[derive(Default)]
pub struct Chain {
    /// The places of the first line and of the last.
    ends: Option<(Place, Place)>,
    load: Cost,
}

impl Chain {
    /// The cost of all its lines.
    pub fn load(&self) -> Cost {
        self.load
    }

    pub fn first(&self) -> Option<Place> {
        self.ends.map(|(first, _)| first)
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_none()
    }
}

pub struct Pool<T>(Slab<Link<T>>);

impl<T: Item> Pool<T> {
    pub fn new() -> Self {
        Self(Slab::new())
    }

    pub fn front_of(&self, chain: &Chain) -> Option<&T> {
        Some(&self.0[chain.first()?.index()].item)
    }

    pub fn lane<'a>(&'a mut self, chain: &'a mut Chain) -> PooledLane<'a, T> {
        PooledLane {
            links: &mut self.0,
            chain,
        }
    }

    pub fn compact(&mut self) {
        // Walking through the pool visits its empty places too, so a pool that was once deep
        // gives them back.
        if self.0.len() < self.0.capacity() / 8 {
            self.0.shrink_to_fit();
        }
        item::compact(self.0.iter_mut().map(|(_, link)| &mut link.item));
    }

    /// Gives up all lines, in no particular order.
    pub fn into_items(self) -> Vec<T> {
        self.0.into_iter().map(|(_, link)| link.item).collect()
    }
}

/// A chain, together with the pool that holds its lines.
pub struct PooledLane<'a, T> {
    links: &'a mut Slab<Link<T>>,
    chain: &'a mut Chain,
}

impl<T: Item> PooledLane<'_, T> {
    /// Stores a line, with links to the chain's present ends, and returns its place.
    #[inline]
    fn insert(&mut self, item: T) -> Place {
        self.chain.load += item.cost();
        let place = Place::at(self.links.vacant_key());
        let (after, before) = self.chain.ends.unwrap_or((place, place));
        self.links.insert(Link {
            item,
            before,
            after,
        });
        place
    }

    #[inline]
    fn remove(&mut self, place: Place) -> T {
        self.chain.load -= self.links[place.index()].item.cost();
        self.links.remove(place.index()).item
    }
}

impl<T: Item> Lane<T> for PooledLane<'_, T> {
    fn front(&self) -> Option<&T> {
        let (first, _) = self.chain.ends?;
        Some(&self.links[first.index()].item)
    }

    fn back(&self) -> Option<&T> {
        let (_, last) = self.chain.ends?;
        Some(&self.links[last.index()].item)
    }

    fn push_front(&mut self, item: T) {
        let place = self.insert(item);
        let (first, last) = self.chain.ends.unwrap_or((place, place));
        self.links[first.index()].before = place;
        self.chain.ends = Some((place, last));
    }

    #[inline]
    fn push_back(&mut self, item: T) {
        let place = self.insert(item);
        let (first, last) = self.chain.ends.unwrap_or((place, place));
        self.links[last.index()].after = place;
        self.chain.ends = Some((first, place));
    }

    #[inline]
    fn take_first(&mut self) -> Option<T> {
        let (first, last) = self.chain.ends?;
        let second = self.links[first.index()].after;
        self.chain.ends = (first != last).then_some((second, last));
        Some(self.remove(first))
    }

    fn take_last(&mut self) -> Option<T> {
        let (first, last) = self.chain.ends?;
        let last_but_one = self.links[last.index()].before;
        self.chain.ends = (first != last).then_some((first, last_but_one));
        Some(self.remove(last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bucket::SingleLane;
    use crate::model::chunk::{Chunk, LineNumber};
    use crate::model::framing::Framing;

    /// Does one of the things that can be done to a lane, and describes what has come of it.
    fn operate(lane: &mut dyn Lane<Chunk>, operation: u8, number: u64) -> [Option<u64>; 3] {
        let lines = Chunk::new("a\nb\n".into(), LineNumber(number), Framing::Newline);
        let mut taken = None;
        match operation {
            0 => lane.push_front(lines),
            1 => lane.push_back(lines),
            2 | 3 => taken = lane.pop_front(u64::from(operation) - 1),
            _ => taken = lane.pop_back(u64::from(operation) - 3),
        }
        [taken.as_ref(), lane.front(), lane.back()].map(|lines| Some(lines?.first.0))
    }

    #[test]
    fn lanes_that_share_a_pool_behave_like_lanes_of_their_own() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pool = Pool::new();
        let mut pairs: [(Chain, SingleLane<Chunk>); 3] = Default::default();
        for step in 0..20_000 {
            let (chain, single) = &mut pairs[random.usize(..3)];
            let operation = random.u8(..6);
            let pooled = operate(&mut pool.lane(chain), operation, 2 * step);
            assert_eq!(pooled, operate(single, operation, 2 * step), "step {step}");
            assert_eq!(chain.load(), single.load());
        }
    }
}
