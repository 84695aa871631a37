//! With `--key`: a lane for each key that has lines waiting, and turns among the keys that may go.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::hint::black_box;

use super::batch::Refusal;
use super::holders::{Holder, Holders, Slot};
use super::key_slots::WaitingKeys;
use super::lane::{Lane, SingleLane};
use super::pool::{Chain, Pool, PooledLane};
use super::{BatchBuilder, Overflow};
use crate::model::chunk::LineNumber;
use crate::model::item::Item;
use crate::pace::{Cost, Key, Time};

/// The lines of this many turns are fetched from memory together.
const FETCH_AHEAD: usize = 32;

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
    fn holder(self, holders: &Holders) -> Option<&Holder> {
        holders
            .at(self.slot)
            .filter(|holder| holder.ticket == self.number)
    }
}

/// Orders lanes by their length, and lanes of one length by who has waited longest.
type Rank = (u64, Reverse<LineNumber>, Key);

/// The lines of all lanes, and what is known about them together.
struct Stock<T> {
    pool: Pool<T>,
    load: Cost,
    /// Lanes are ranked only if lines may be dropped.
    ranks: Option<BTreeSet<Rank>>,
}

impl<T: Item> Stock<T> {
    /// Where a lane ranks by length. An empty lane has no rank, and none has if ranks are not kept.
    #[inline]
    fn rank_of(&self, lines: &Chain) -> Option<Rank> {
        self.ranks.as_ref()?;
        let first = self.pool.front_of(lines)?;
        Some((
            lines.load().lines,
            Reverse(first.chunk().first),
            first.key(),
        ))
    }

    /// Runs `change` on a lane, and brings the load and the ranks up to date.
    #[inline]
    fn track<R>(&mut self, lines: &mut Chain, change: impl FnOnce(&mut PooledLane<T>) -> R) -> R {
        let old_rank = self.rank_of(lines);
        self.load -= lines.load();
        let result = change(&mut self.pool.lane(lines));
        self.load += lines.load();
        let new_rank = self.rank_of(lines);
        if let Some(ranks) = &mut self.ranks
            && old_rank != new_rank
        {
            if let Some(old_rank) = old_rank {
                ranks.remove(&old_rank);
            }
            ranks.extend(new_rank);
        }
        result
    }
}

pub struct Turns<T> {
    holders: Holders,
    ready: VecDeque<Ticket>,
    /// Lanes that wait for their key's limits, the first to wake on top.
    resting: BinaryHeap<Reverse<(Time, Ticket)>>,
    last_ticket: u32,
    /// The revision of the rules that the rests were worked out under.
    revision: u32,
    stock: Stock<T>,
}

impl<T: Item> Turns<T> {
    pub fn new(overflow: Overflow) -> Self {
        Self {
            holders: Holders::default(),
            ready: VecDeque::new(),
            resting: BinaryHeap::new(),
            last_ticket: 0,
            revision: 0,
            stock: Stock {
                pool: Pool::new(),
                load: Cost::default(),
                ranks: overflow.drops().then(BTreeSet::new),
            },
        }
    }

    /// Gives the lanes one turn after another, until the batch is closed or no lane is ready.
    pub fn serve(&mut self, batch: &mut BatchBuilder<T>) {
        let has_new_rules = self.revision != batch.ledger().revision;
        self.revision = batch.ledger().revision;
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
        let mut turns = 0;
        while let Some(ticket) = self.ready.pop_front() {
            turns += 1;
            // Fetching begins at the second turn, because many calls end at their first and would
            // fetch in vain.
            if turns % FETCH_AHEAD == 2 {
                self.fetch_ahead();
            }
            let Some(key) = ticket.holder(&self.holders).map(|holder| holder.key) else {
                continue;
            };
            let waiting = WaitingKeys {
                count: self.holders.count(),
                contains: &|key| self.holders.of(key).is_some(),
            };
            if !batch.has_slot_for(key, waiting) {
                without_slot.push(ticket);
                continue;
            }
            let holder = &mut self.holders[ticket.slot];
            let turn = self
                .stock
                .track(&mut holder.lines, |lane| batch.take_turn(lane));
            holder.is_resting = matches!(turn, Err(Refusal::KeyWaits(_)));
            match turn {
                Ok(()) if holder.lines.is_empty() => self.holders.remove(ticket.slot),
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

    /// Reads what the next turns will need: their lines, and the lookup of each key that its turn
    /// will empty. All that has left the processor's cache while the lines waited, and many reads in
    /// a row take hardly longer than one.
    fn fetch_ahead(&self) {
        let tickets = self.ready.iter().take(FETCH_AHEAD);
        for holder in tickets.filter_map(|ticket| self.holders.at(ticket.slot)) {
            let line = self.stock.pool.front_of(&holder.lines);
            black_box(line.map(|line| (line.charge(), line.chunk().count)));
            if holder.lines.load().lines == 1 {
                black_box(self.holders.of(holder.key));
            }
        }
    }

    pub fn edit<R>(&mut self, key: Key, edit: impl FnOnce(&mut PooledLane<T>) -> R) -> R {
        let slot = self.holders.open(key);
        self.edit_at(slot, edit)
    }

    /// Moves the first `items` items of `source` to the backs of their lanes. All lanes are looked up
    /// first, because lookups in a row wait for memory together.
    pub fn take_from(&mut self, source: &mut SingleLane<T>, items: usize) {
        let keys = source.iter().take(items).map(Item::key);
        let slots: Vec<_> = keys.map(|key| self.holders.open(key)).collect();
        for (item, slot) in source.drain(slots.len()).zip(slots) {
            self.edit_at(slot, |lane| lane.push_back(item));
        }
    }

    #[inline]
    fn edit_at<R>(&mut self, slot: Slot, edit: impl FnOnce(&mut PooledLane<T>) -> R) -> R {
        let holder = &mut self.holders[slot];
        let old_head = holder.lines.first();
        let result = self.stock.track(&mut holder.lines, edit);
        if holder.lines.is_empty() {
            self.holders.remove(slot);
            return result;
        }

        // A rest was worked out for the line at the head, and another line may be able to go sooner.
        let rest_is_stale = holder.is_resting && old_head != holder.lines.first();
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
        if self.ready.len() + self.resting.len() <= 2 * self.holders.count() + 64 {
            return;
        }
        let is_valid = |ticket: &Ticket| ticket.holder(&self.holders).is_some();
        self.ready.retain(is_valid);
        self.resting.retain(|Reverse((_, ticket))| is_valid(ticket));
    }

    pub fn load(&self) -> Cost {
        self.stock.load
    }

    pub fn fullest(&self) -> Key {
        let top = self.stock.ranks.as_ref().and_then(BTreeSet::last);
        top.map_or(Key::default(), |&(_, _, key)| key)
    }

    pub fn load_of(&self, key: Key) -> Cost {
        self.holders
            .of(key)
            .map_or(Cost::default(), |holder| holder.lines.load())
    }

    pub fn other_lanes(&self, key: Key) -> u64 {
        self.holders.count() as u64 - u64::from(self.holders.of(key).is_some())
    }

    pub fn next(&self) -> Option<&T> {
        let first_to_wake = self.resting.peek().map(|Reverse((_, ticket))| ticket);
        let ticket = self.ready.front().or(first_to_wake)?;
        self.stock
            .pool
            .front_of(&self.holders.at(ticket.slot)?.lines)
    }

    pub fn compact(&mut self) {
        self.stock.pool.compact();
    }

    /// Gives up all lines, in no particular order.
    pub fn take_all(&mut self) -> Vec<T> {
        self.holders = Holders::default();
        self.stock.load = Cost::default();
        std::mem::replace(&mut self.stock.pool, Pool::new()).into_items()
    }
}
