//! The keys that have lines waiting, found by key or by slot.
//!
//! With a million keys, each lookup misses the processor's cache. So a key keeps one slot for as
//! long as it has lines, and its turns need no lookup.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::pool::Chain;
use crate::pace::Key;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u32);

pub struct Holder {
    pub key: Key,
    pub lines: Chain,
    /// The number of its one valid ticket.
    pub ticket: u32,
    pub is_resting: bool,
}

#[derive(Default)]
pub struct Holders {
    holders: Slab<Holder>,
    slots: HashTable<Slot>,
    hasher: RandomState,
}

impl Holders {
    pub fn count(&self) -> usize {
        self.holders.len()
    }

    pub fn at(&self, slot: Slot) -> Option<&Holder> {
        self.holders.get(slot.0 as usize)
    }

    #[inline]
    fn slot_of(&self, key: Key) -> Option<Slot> {
        let is_its_slot = |slot: &Slot| self[*slot].key == key;
        self.slots
            .find(self.hasher.hash_one(key), is_its_slot)
            .copied()
    }

    pub fn of(&self, key: Key) -> Option<&Holder> {
        self.at(self.slot_of(key)?)
    }

    /// Finds the key's slot, or gives it one with no lines.
    #[inline]
    pub fn open(&mut self, key: Key) -> Slot {
        self.slot_of(key).unwrap_or_else(|| self.add(key))
    }

    fn add(&mut self, key: Key) -> Slot {
        let index = self.holders.insert(Holder {
            key,
            lines: Chain::default(),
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
}

impl Index<Slot> for Holders {
    type Output = Holder;

    fn index(&self, slot: Slot) -> &Holder {
        &self.holders[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Holders {
    fn index_mut(&mut self, slot: Slot) -> &mut Holder {
        &mut self.holders[slot.0 as usize]
    }
}
