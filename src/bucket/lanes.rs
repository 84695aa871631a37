//! The lanes of the keys that have lines waiting, found by key or by slot.
//!
//! With a million keys, each lookup misses the processor's cache. So a lane keeps one slot for as
//! long as it lives, and its turns need no lookup.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::lane::Lane;
use crate::pace::Key;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u32);

pub struct Holder<T> {
    pub key: Key,
    pub lane: Lane<T>,
    /// The number of its one valid ticket.
    pub ticket: u32,
    pub is_resting: bool,
}

pub struct Lanes<T> {
    holders: Slab<Holder<T>>,
    slots: HashTable<Slot>,
    hasher: RandomState,
}

impl<T> Lanes<T> {
    pub fn new() -> Self {
        Self {
            holders: Slab::new(),
            slots: HashTable::new(),
            hasher: RandomState::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.holders.len()
    }

    pub fn at(&self, slot: Slot) -> Option<&Holder<T>> {
        self.holders.get(slot.0 as usize)
    }

    pub fn at_mut(&mut self, slot: Slot) -> Option<&mut Holder<T>> {
        self.holders.get_mut(slot.0 as usize)
    }

    #[inline]
    fn slot_of(&self, key: Key) -> Option<Slot> {
        let is_its_slot = |slot: &Slot| self.holders[slot.0 as usize].key == key;
        self.slots
            .find(self.hasher.hash_one(key), is_its_slot)
            .copied()
    }

    pub fn of(&self, key: Key) -> Option<&Holder<T>> {
        self.at(self.slot_of(key)?)
    }

    /// Finds the key's lane, or gives it an empty one.
    #[inline]
    pub fn open(&mut self, key: Key) -> (Slot, &mut Holder<T>) {
        let slot = self.slot_of(key).unwrap_or_else(|| self.add(key));
        (slot, &mut self.holders[slot.0 as usize])
    }

    fn add(&mut self, key: Key) -> Slot {
        let index = self.holders.insert(Holder {
            key,
            lane: Lane::default(),
            ticket: 0,
            is_resting: false,
        });
        let slot = Slot(index as u32);
        let hash_of = |slot: &Slot| self.hasher.hash_one(self.holders[slot.0 as usize].key);
        self.slots.insert_unique(hash_of(&slot), slot, hash_of);
        slot
    }

    pub fn remove(&mut self, slot: Slot) {
        let Some(holder) = self.holders.try_remove(slot.0 as usize) else {
            return;
        };
        let hash = self.hasher.hash_one(holder.key);
        if let Ok(entry) = self.slots.find_entry(hash, |other| *other == slot) {
            entry.remove();
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Lane<T>> {
        self.holders.iter_mut().map(|(_, holder)| &mut holder.lane)
    }
}
