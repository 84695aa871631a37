//! The lines that have left the bucket for a booking, and the leases that were booked for them.
//!
//! A lease belongs to a key and not to a line. When one is missed, the lines of its key move up, so
//! they keep their order. The line that is then left over goes back to the bucket.

use std::collections::VecDeque;

use crate::bucket::Backlog;
use crate::model::item::Item;
use crate::pace::{Adjustment, Charge, Cost, Key, KeyMap, Time};

/// Permission for `count` lines of one key to leave between two times.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub charge: Charge,
    pub count: u32,
    pub at: Time,
    pub until: Time,
}

pub struct Leases<T> {
    /// The leases in the order of their times.
    booked: VecDeque<Lease>,
    held: Backlog<T>,
    /// How many of each key's last lines have neither a lease nor a request for one.
    unleased: KeyMap<u64>,
    /// The leases that were not used, and that have yet to be refunded.
    released: Vec<Lease>,
}

impl<T> Default for Leases<T> {
    fn default() -> Self {
        Self {
            booked: VecDeque::new(),
            held: Backlog::default(),
            unleased: KeyMap::default(),
            released: Vec::new(),
        }
    }
}

impl<T: Item> Leases<T> {
    /// The cost of all lines that are held.
    pub fn load(&self) -> Cost {
        self.held.load()
    }

    pub fn first(&self) -> Option<&Lease> {
        self.booked.front()
    }

    pub fn last(&self) -> Option<&Lease> {
        self.booked.back()
    }

    /// The times of the first leases, each with the first line that it is for.
    pub fn upcoming(&self, most: usize) -> Vec<(Time, &T)> {
        let mut earlier = KeyMap::<usize>::default();
        let line_of = |lease: &Lease| {
            let ahead = earlier.entry(lease.charge.key).or_default();
            let line = self.held.nth_of(lease.charge.key, *ahead)?;
            *ahead += 1;
            Some((lease.at, line))
        };
        self.booked.iter().take(most).filter_map(line_of).collect()
    }

    /// Holds lines for which a lease is about to be requested under `key`.
    pub fn hold(&mut self, key: Key, item: T) {
        self.held.push_back(key, item);
    }

    pub fn add(&mut self, lease: Lease) {
        self.booked.push_back(lease);
    }

    /// Notes that `count` lines of a key are not going to get the lease that was meant for them.
    pub fn mark_unleased(&mut self, key: Key, count: u32) {
        if count > 0 && self.held.contains(key) {
            *self.unleased.entry(key).or_default() += u64::from(count);
        }
    }

    /// Gives up the first lease unused. It will be refunded, and its key has lines left over.
    pub fn release_first(&mut self) {
        if let Some(lease) = self.booked.pop_front() {
            self.mark_unleased(lease.charge.key, lease.count);
            self.released.push(lease);
        }
    }

    pub fn release_all(&mut self) {
        while !self.booked.is_empty() {
            self.release_first();
        }
    }

    /// Uses the first lease: moves the lines that it covers into `leaving`, and returns their cost.
    pub fn use_first(&mut self, leaving: &mut Vec<T>) -> Cost {
        let Some(lease) = self.booked.pop_front() else {
            return Cost::default();
        };
        let key = lease.charge.key;
        if !self.held.contains(key) {
            return Cost::default();
        }
        let mut room = lease.charge.cost;
        let mut count = lease.count;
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
            self.unleased.shift_remove(&key);
        }

        self.mark_unleased(key, count);
        if count == lease.count {
            self.released.push(lease);
        }
        lease.charge.cost - room
    }

    /// Takes the lines that have no lease, the last of each key first.
    pub fn take_unleased(&mut self) -> Vec<T> {
        let mut unleased = Vec::new();
        for (key, mut count) in self.unleased.drain(..).rev() {
            while count > 0
                && let Some(last) = self.held.edit(key, |lines| lines.pop_back(count))
            {
                count -= u64::from(last.chunk().count);
                unleased.push(last);
            }
        }
        unleased
    }

    pub fn take_all(&mut self) -> Vec<T> {
        self.release_all();
        self.unleased.clear();
        self.held.take_all()
    }

    pub fn has_refunds(&self) -> bool {
        !self.released.is_empty()
    }

    /// The refunds for the leases that were released, the latest first.
    pub fn take_refunds(&mut self) -> Vec<Adjustment> {
        let groups = self
            .released
            .chunk_by(|a, b| (a.at, a.until) == (b.at, b.until));
        let refund = |leases: &[Lease]| Adjustment::Refund {
            charges: leases.iter().map(|lease| lease.charge).collect(),
            turn: leases[0].at,
        };
        let refunds = groups.rev().map(refund).collect();
        self.released.clear();
        refunds
    }
}
