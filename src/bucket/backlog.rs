//! Where lines wait if they may be reordered, evicted or held back.
//!
//! Each key that has lines has a queue, and the keys take turns. A run without keys has one key.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use super::batch::Denial;
use super::key_slots::WaitingKeys;
use super::{BatchBuilder, KeySlots, LineQueue};
use crate::model::chunk::LineNumber;
use crate::model::item::{self, Item};
use crate::pace::{Cost, Key, KeyMap, Time};

struct KeyQueue<T> {
    lines: LineQueue<T>,
    /// The number of the key's one valid ticket.
    ticket: u32,
    is_asleep: bool,
}

impl<T: Item> KeyQueue<T> {
    fn new() -> Self {
        Self {
            // There may be a million keys with one line each, and a queue would start with room
            // for four.
            lines: LineQueue::with_capacity(1),
            ticket: 0,
            is_asleep: false,
        }
    }

    fn head(&self) -> Option<LineNumber> {
        self.lines.front().map(|first| first.chunk().first)
    }

    /// Gives up the key's place, and wakes it if it is asleep.
    fn renew_ticket(&mut self, key: Key, last_number: &mut u32) -> Ticket {
        let number = last_number.wrapping_add(1);
        *last_number = number;
        self.ticket = number;
        self.is_asleep = false;
        Ticket { number, key }
    }

    fn rank(&self, key: Key) -> Option<Rank> {
        Some((self.lines.load().lines, Reverse(self.head()?), key))
    }
}

/// A key's place among the ready or the sleeping keys.
///
/// Finding a ticket in order to remove it would take time in proportion to the number of keys.
/// A key gives up its place by taking a new number instead, and stale tickets are skipped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    number: u32,
    key: Key,
}

impl Ticket {
    fn is_valid<T>(self, queues: &KeyMap<KeyQueue<T>>) -> bool {
        let queue = queues.get(&self.key);
        queue.is_some_and(|queue| queue.ticket == self.number)
    }
}

/// Orders keys by how many lines they have, and then by who has waited longest.
type Rank = (u64, Reverse<LineNumber>, Key);

pub struct Backlog<T> {
    /// No queue in here is empty.
    queues: KeyMap<KeyQueue<T>>,
    load: Cost,
    ranks: Option<BTreeSet<Rank>>,
    ready: VecDeque<Ticket>,
    /// Keys that may not go before a time, the first to wake on top.
    sleeping: BinaryHeap<Reverse<(Time, Ticket)>>,
    last_ticket: u32,
    /// The revision of the ledger that the times to wake were worked out under.
    revision: u32,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self {
            queues: KeyMap::default(),
            load: Cost::default(),
            ranks: None,
            ready: VecDeque::new(),
            sleeping: BinaryHeap::new(),
            last_ticket: 0,
            revision: 0,
        }
    }
}

impl<T: Item> Backlog<T> {
    /// Makes a backlog that can tell its fullest key.
    pub fn ranked() -> Self {
        Self {
            ranks: Some(BTreeSet::new()),
            ..Self::default()
        }
    }

    pub fn push_back(&mut self, key: Key, item: T) {
        self.edit(key, |lines| lines.push_back(item));
    }

    /// Changes the lines of one key.
    pub fn edit<R>(&mut self, key: Key, edit: impl FnOnce(&mut LineQueue<T>) -> R) -> R {
        let queue = self.queues.entry(key).or_insert_with(KeyQueue::new);
        let old_head = queue.head();
        if let Some(ranks) = &mut self.ranks
            && let Some(rank) = queue.rank(key)
        {
            ranks.remove(&rank);
        }
        self.load -= queue.lines.load();
        let result = edit(&mut queue.lines);
        self.load += queue.lines.load();
        if let Some(ranks) = &mut self.ranks {
            ranks.extend(queue.rank(key));
        }

        // The time to wake was worked out for the old head, and the new one may be able to go
        // sooner.
        let wake_is_stale = queue.is_asleep && old_head != queue.head();
        if queue.lines.is_empty() {
            self.queues.swap_remove(&key);
        } else if old_head.is_none() || wake_is_stale {
            let ticket = queue.renew_ticket(key, &mut self.last_ticket);
            self.ready.push_back(ticket);
            self.discard_stale_tickets();
        }
        result
    }

    /// Clears out the stale tickets once they outnumber the others.
    fn discard_stale_tickets(&mut self) {
        if self.ready.len() + self.sleeping.len() <= 2 * self.queues.len() + 64 {
            return;
        }
        let is_valid = |ticket: &Ticket| ticket.is_valid(&self.queues);
        self.ready.retain(is_valid);
        self.sleeping
            .retain(|Reverse((_, ticket))| is_valid(ticket));
    }

    /// Gives the keys one turn after another, until the batch is closed or no key is ready.
    pub fn serve(&mut self, batch: &mut BatchBuilder<T>) {
        let has_new_rules = self.revision != batch.ledger().revision;
        self.revision = batch.ledger().revision;
        let wake_until = if has_new_rules {
            Time::NEVER
        } else {
            batch.now()
        };
        while let Some(ticket) = self.wake_one(wake_until) {
            self.ready.push_back(ticket);
        }
        for key in batch
            .slots()
            .map(KeySlots::take_unparked)
            .unwrap_or_default()
        {
            self.unpark(key);
        }
        let mut without_slot = Vec::new();
        self.give_turns(batch, &mut without_slot);
        // These keys are asked first next time, when one of their jobs may have ended.
        for ticket in without_slot.into_iter().rev() {
            self.ready.push_front(ticket);
        }
    }

    fn give_turns(&mut self, batch: &mut BatchBuilder<T>, without_slot: &mut Vec<Ticket>) {
        while let Some(ticket) = self.ready.pop_front() {
            if !ticket.is_valid(&self.queues) {
                continue;
            }
            let slots = batch.slots();
            if slots.is_some_and(|slots| slots.park_if_full(ticket.key)) {
                self.sleep(ticket, Time::NEVER);
                continue;
            }
            if slots.is_some_and(|slots| !self.may_have_slot(ticket.key, slots, batch.now())) {
                without_slot.push(ticket);
                continue;
            }
            match self.edit(ticket.key, |lines| batch.take_turn(lines)) {
                Ok(()) if self.queues.contains_key(&ticket.key) => self.ready.push_back(ticket),
                Ok(()) => {}
                Err(Denial::KeyWaits(until)) => self.sleep(ticket, until),
                // The key keeps its turn, so that cheaper lines cannot starve it.
                Err(Denial::Closed) => {
                    self.ready.push_front(ticket);
                    return;
                }
            }
        }
        if let Some(until) = self.next_wake() {
            batch.wake_by(until);
        }
    }

    fn may_have_slot(&self, key: Key, slots: &KeySlots, now: Time) -> bool {
        let waiting = WaitingKeys {
            count: self.queues.len(),
            contains: &|key| self.queues.contains_key(&key),
        };
        slots.allows(key, waiting, now)
    }

    /// Whether a key that no limit of its own holds back may have a job slot.
    pub fn has_key_with_slot(&self, slots: &KeySlots, now: Time) -> bool {
        let has_slot = |key| self.contains(key) && self.may_have_slot(key, slots, now);
        self.ready.iter().any(|ticket| has_slot(ticket.key)) || slots.has_unparked(has_slot)
    }

    /// Gives the next turn to a key that was asleep until it could have a slot.
    fn unpark(&mut self, key: Key) {
        if let Some(queue) = self.queues.get_mut(&key).filter(|queue| queue.is_asleep) {
            let ticket = queue.renew_ticket(key, &mut self.last_ticket);
            self.ready.push_front(ticket);
            self.discard_stale_tickets();
        }
    }

    fn sleep(&mut self, ticket: Ticket, until: Time) {
        if let Some(queue) = self.queues.get_mut(&ticket.key) {
            queue.is_asleep = true;
            self.sleeping.push(Reverse((until, ticket)));
        }
    }

    /// Wakes the first key that is due by `time`. The ticket that it returns may be stale.
    fn wake_one(&mut self, time: Time) -> Option<Ticket> {
        if self.next_wake()? > time {
            return None;
        }
        let Reverse((_, ticket)) = self.sleeping.pop()?;
        if let Some(queue) = self.queues.get_mut(&ticket.key)
            && queue.ticket == ticket.number
        {
            queue.is_asleep = false;
        }
        Some(ticket)
    }

    /// When the first sleeping key is due.
    fn next_wake(&self) -> Option<Time> {
        self.sleeping.peek().map(|&Reverse((until, _))| until)
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// The cost of all its lines.
    pub fn load(&self) -> Cost {
        self.load
    }

    /// The cost of one key's lines.
    pub fn load_of(&self, key: Key) -> Cost {
        self.queues.get(&key).map_or_default(|it| it.lines.load())
    }

    pub fn contains(&self, key: Key) -> bool {
        self.queues.contains_key(&key)
    }

    /// How many keys other than this one have lines.
    pub fn other_keys(&self, key: Key) -> u64 {
        self.queues.len() as u64 - u64::from(self.contains(key))
    }

    /// The key with the most lines, if the backlog is ranked.
    pub fn fullest(&self) -> Key {
        let top = self.ranks.as_ref().and_then(BTreeSet::last);
        top.map_or_default(|&(_, _, key)| key)
    }

    /// The lines whose turn is next, or any if those have just been evicted.
    pub fn next(&self) -> Option<&T> {
        let first_to_wake = self.sleeping.peek().map(|Reverse((_, ticket))| ticket);
        let ticket = self.ready.front().or(first_to_wake)?;
        let queue = self.queues.get(&ticket.key);
        queue.or_else(|| self.queues.values().next())?.lines.front()
    }

    pub fn nth_of(&self, key: Key, index: usize) -> Option<&T> {
        self.queues.get(&key)?.lines.get(index)
    }

    /// About the lines whose turns are next, in their order, and at most `per_key` of each key.
    pub fn upcoming(&self, most: usize, per_key: usize) -> Vec<&T> {
        // The keys that wake first are near the top of the heap.
        let mut sleeping = Vec::from_iter(self.sleeping.iter().take(16 * most));
        sleeping.retain(|Reverse((until, _))| *until != Time::NEVER);
        sleeping.sort_unstable_by_key(|Reverse((until, _))| *until);
        let sleeping = sleeping.into_iter().map(|Reverse((_, ticket))| ticket);
        let tickets = self.ready.iter().chain(sleeping);
        let valid = tickets.filter(|ticket| ticket.is_valid(&self.queues));
        let mut keys = Vec::from_iter(valid.take(most).map(|ticket| ticket.key));
        let mut lines = Vec::new();
        for round in 0..per_key {
            keys.retain(|&key| self.nth_of(key, round).is_some());
            lines.extend(keys.iter().filter_map(|&key| self.nth_of(key, round)));
            if keys.is_empty() || lines.len() >= most {
                break;
            }
        }
        lines
    }

    pub fn compact(&mut self) {
        let queues = self.queues.values_mut();
        item::compact(queues.flat_map(|queue| queue.lines.iter_mut()));
    }

    /// Gives up all lines, each key's in their order.
    pub fn take_all(&mut self) -> Vec<T> {
        self.load = Cost::default();
        self.ranks.iter_mut().for_each(BTreeSet::clear);
        let queues = self.queues.drain(..);
        queues
            .flat_map(|(_, mut queue)| queue.lines.take_all())
            .collect()
    }
}
