//! With `--key`: a lane for each key that has lines waiting, and turns among the keys that may go.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use super::batch::Refusal;
use super::key_slots::WaitingKeys;
use super::lane::Lane;
use super::lanes::{Holder, Lanes, Slot};
use super::{BatchBuilder, Overflow};
use crate::model::chunk::LineNumber;
use crate::model::item::Item;
use crate::pace::{Cost, Key, Time};

/// A lane's place among the ready or the resting lanes.
///
/// Finding a ticket in order to remove it would take time in proportion to the number of keys.
/// A lane gives up its place by taking a new number instead, and stale tickets are skipped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    number: u32,
    slot: Slot,
}

impl Ticket {
    /// The lane that it is for, unless it is stale.
    fn holder<T>(self, lanes: &Lanes<T>) -> Option<&Holder<T>> {
        lanes
            .at(self.slot)
            .filter(|holder| holder.ticket == self.number)
    }
}

/// Orders lanes by their length, and lanes of one length by who has waited longest.
type Rank = (u64, Reverse<LineNumber>, Key);

/// What is known about all lanes together.
struct Totals {
    load: Cost,
    /// Lanes are ranked only if lines may be dropped.
    ranks: Option<BTreeSet<Rank>>,
}

fn head<T: Item>(lane: &Lane<T>) -> Option<LineNumber> {
    lane.front().map(|item| item.chunk().first)
}

fn rank<T: Item>(lane: &Lane<T>) -> Option<Rank> {
    let first = lane.front()?;
    Some((lane.load().lines, Reverse(first.chunk().first), first.key()))
}

impl Totals {
    /// Runs `change` on a lane, and brings the totals up to date.
    #[inline]
    fn track<T: Item, R>(
        &mut self,
        lane: &mut Lane<T>,
        change: impl FnOnce(&mut Lane<T>) -> R,
    ) -> R {
        let old_rank = if self.ranks.is_some() {
            rank(lane)
        } else {
            None
        };
        self.load -= lane.load();
        let result = change(lane);
        self.load += lane.load();
        if let Some(ranks) = &mut self.ranks
            && old_rank != rank(lane)
        {
            if let Some(old_rank) = old_rank {
                ranks.remove(&old_rank);
            }
            ranks.extend(rank(lane));
        }
        result
    }
}

pub struct Turns<T> {
    lanes: Lanes<T>,
    ready: VecDeque<Ticket>,
    /// Lanes that wait for their key's limits, the first to wake on top.
    resting: BinaryHeap<Reverse<(Time, Ticket)>>,
    last_ticket: u32,
    /// The revision of the rules that the rests were worked out under.
    revision: u32,
    totals: Totals,
}

impl<T: Item> Turns<T> {
    pub fn new(overflow: Overflow) -> Self {
        Self {
            lanes: Lanes::new(),
            ready: VecDeque::new(),
            resting: BinaryHeap::new(),
            last_ticket: 0,
            revision: 0,
            totals: Totals {
                load: Cost::default(),
                ranks: overflow.drops().then(BTreeSet::new),
            },
        }
    }

    /// Gives the lanes one turn after another, until the batch is closed or no lane is ready.
    pub fn serve(&mut self, batch: &mut BatchBuilder<T>) {
        let has_new_rules = std::mem::replace(&mut self.revision, batch.ledger().revision)
            != batch.ledger().revision;
        while let Some(&Reverse((until, ticket))) = self.resting.peek()
            && (until <= batch.now() || has_new_rules)
        {
            self.resting.pop();
            self.ready.push_back(ticket);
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
            let Some(key) = ticket.holder(&self.lanes).map(|holder| holder.key) else {
                continue;
            };
            let waiting = WaitingKeys {
                count: self.lanes.count(),
                contains: &|key| self.lanes.of(key).is_some(),
            };
            if !batch.has_slot_for(key, waiting) {
                without_slot.push(ticket);
                continue;
            }
            let Some(holder) = self.lanes.at_mut(ticket.slot) else {
                continue;
            };
            let turn = self
                .totals
                .track(&mut holder.lane, |lane| batch.take_turn(lane));
            holder.is_resting = matches!(turn, Err(Refusal::KeyWaits(_)));
            match turn {
                Ok(()) if holder.lane.is_empty() => self.lanes.remove(ticket.slot),
                Ok(()) => self.ready.push_back(ticket),
                Err(Refusal::KeyWaits(until)) => self.resting.push(Reverse((until, ticket))),
                // The lane keeps its turn, so that cheaper lines cannot starve it.
                Err(Refusal::Closed) => {
                    self.ready.push_front(ticket);
                    return;
                }
            }
        }
        if let Some(&Reverse((until, _))) = self.resting.peek() {
            batch.come_back_by(until);
        }
    }

    pub fn edit<R>(&mut self, key: Key, edit: impl FnOnce(&mut Lane<T>) -> R) -> R {
        let (slot, holder) = self.lanes.open(key);
        let old_head = head(&holder.lane);
        let result = self.totals.track(&mut holder.lane, edit);
        if holder.lane.is_empty() {
            self.lanes.remove(slot);
            return result;
        }

        // A rest was worked out for the line at the head, and another line may be able to go sooner.
        let rest_is_stale = holder.is_resting && old_head != head(&holder.lane);
        if old_head.is_none() || rest_is_stale {
            self.last_ticket = self.last_ticket.wrapping_add(1);
            holder.ticket = self.last_ticket;
            holder.is_resting = false;
            self.ready.push_back(Ticket {
                number: self.last_ticket,
                slot,
            });
            self.discard_stale_tickets();
        }
        result
    }

    /// Clears out the stale tickets once they outnumber the others.
    fn discard_stale_tickets(&mut self) {
        if self.ready.len() + self.resting.len() <= 2 * self.lanes.count() + 64 {
            return;
        }
        let is_valid = |ticket: &Ticket| ticket.holder(&self.lanes).is_some();
        self.ready.retain(is_valid);
        self.resting.retain(|Reverse((_, ticket))| is_valid(ticket));
    }

    pub fn load(&self) -> Cost {
        self.totals.load
    }

    pub fn fullest(&self) -> Key {
        let top = self.totals.ranks.as_ref().and_then(BTreeSet::last);
        top.map_or(Key::default(), |&(_, _, key)| key)
    }

    pub fn load_of(&self, key: Key) -> Cost {
        self.lanes
            .of(key)
            .map_or(Cost::default(), |holder| holder.lane.load())
    }

    pub fn other_lanes(&self, key: Key) -> u64 {
        self.lanes.count() as u64 - u64::from(self.lanes.of(key).is_some())
    }

    pub fn next(&self) -> Option<&T> {
        let first_to_wake = self.resting.peek().map(|Reverse((_, ticket))| ticket);
        let ticket = self.ready.front().or(first_to_wake)?;
        self.lanes.at(ticket.slot)?.lane.front()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.lanes.iter_mut().flat_map(Lane::iter_mut)
    }

    pub fn take_all(&mut self) -> Vec<T> {
        self.totals.load = Cost::default();
        let mut lanes = std::mem::replace(&mut self.lanes, Lanes::new());
        lanes.iter_mut().flat_map(Lane::take_all).collect()
    }
}
