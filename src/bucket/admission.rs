//! Admits lines to the backlog of a run that drops lines, serves keys in turn or logs receipts.
//!
//! Each incoming line joins the queue, the lines that may leave are released, and the overflow policy
//! then takes whatever is still over capacity. So a line that may leave at once takes no place.

use std::time::Duration;

use super::KeySlots;
use super::channel::MAX_BYTES;
use super::receipt::{self, Ahead};
use super::{Backlog, BatchBuilder, Bucket, LineQueue, Order, Outlet, Overflow, Policy, Receipts};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Observer};
use crate::model::exit::InputEnd;
use crate::model::item::Item;
use crate::model::loss::LossReason;
use crate::pace::{Cost, Key, Time};

/// Logging this many receipts takes under a millisecond, after which lines may be due.
const MAX_RECEIPTS: u64 = 1024;

pub struct Admission<T> {
    channel: Outlet<T>,
    policy: Policy,
    /// Lines that have been taken from the channel, but have no place yet.
    incoming: LineQueue<T>,
    queue: Backlog<T>,
    /// What has left the bucket but still counts against its capacity, such as retries.
    elsewhere: Cost,
    /// Lines that a shared store has sent back, and that may have overfilled the queue.
    returned: Vec<Incoming>,
    /// The capacity has fallen below what waits, and the queue has not fitted into it since.
    is_shrinking: bool,
    bytes_since_compaction: u64,
    /// Under `fail`, no line gets a place after the first that found none.
    has_overflowed: bool,
    /// The last line of the input, if it had no terminator and has been given one.
    padded: Option<LineNumber>,
}

/// The lines that are being admitted.
#[derive(Clone, Copy)]
struct Incoming {
    key: Key,
    first: LineNumber,
    lines: u64,
}

impl Incoming {
    /// A stand-in for when the capacity has shrunk. Shedding for it drops all that is over
    /// capacity.
    const WHOLE_EXCESS: Self = Self {
        key: Key(0, 0),
        first: LineNumber(u64::MAX),
        lines: u64::MAX,
    };

    fn of(item: &impl Item, order: Order) -> Self {
        Self {
            key: order.key_of(item),
            first: item.chunk().first,
            lines: item.cost().lines,
        }
    }
}

impl<T: Item> Admission<T> {
    pub fn new(channel: Outlet<T>, policy: Policy) -> Self {
        Self {
            channel,
            policy,
            incoming: LineQueue::default(),
            queue: if policy.overflow.drops() {
                Backlog::ranked()
            } else {
                Backlog::default()
            },
            elsewhere: Cost::default(),
            returned: Vec::new(),
            is_shrinking: false,
            bytes_since_compaction: 0,
            has_overflowed: false,
            padded: None,
        }
    }

    /// Takes the next message from the channel once the last has been admitted. Returns whether all
    /// its lines can leave at once, as far as the common limits and the sink go.
    fn receive(&mut self, batch: &BatchBuilder<T>, observer: &mut dyn Observer) -> bool {
        if !self.incoming.is_empty() {
            return false;
        }
        let Some(items) = self.channel.receive(observer) else {
            return false;
        };
        self.incoming.extend(items);
        let arrived = self.incoming.load();

        // Compacting is rare enough to cost little per line, and frequent enough to bound the read
        // buffers that the queue keeps alive.
        self.bytes_since_compaction += arrived.bytes;
        let worthwhile = (8 * self.queue.load().bytes).min(MAX_BYTES / 2) + (4 << 20);
        if self.bytes_since_compaction > worthwhile {
            self.queue.compact();
            self.bytes_since_compaction = 0;
        }

        self.queue.is_empty() && batch.has_room_for(arrived)
    }

    fn admit(&mut self, mut item: T, batch: &mut BatchBuilder<T>, observer: &mut dyn Observer) {
        if self.has_overflowed {
            return observer.emit(Event::Lost(item.chunk(), LossReason::Overflow));
        }
        let incoming = Incoming::of(&item, self.policy.order);
        if !item.chunk().is_terminated() && self.queue.other_keys(incoming.key) > 0 {
            if item.cost().bytes >= batch.max_cost().bytes {
                return observer.emit(Event::Lost(item.chunk(), LossReason::OverQuota));
            }
            self.pad(&mut item);
        }
        let receipt = match self.policy.receipts {
            Receipts::On => self.prepare_receipt(&item, batch, observer),
            Receipts::Off => None,
        };
        self.queue.push_back(incoming.key, item);
        let mut has_place = true;
        if self.excess_lines() > 0 || self.has_excess_bytes() {
            self.release(batch);
            has_place = self.shed(incoming, batch, observer);
        }
        if has_place && let Some((line, wait)) = receipt {
            observer.emit(Event::Accepted(&line, wait));
        }
    }

    /// Gives the last line of the input a terminator, as lines of other keys may leave after it.
    fn pad(&mut self, item: &mut T) {
        let line = item.chunk_mut();
        line.bytes = line.terminated();
        self.padded = Some(line.first);
    }

    /// Takes the terminator back if the padded line leaves last after all.
    fn unpad(&self, batch: &mut BatchBuilder<T>) {
        if self.placed_lines() == 0
            && let Some(last) = batch.last_mut()
            && Some(last.chunk().first) == self.padded
            && last.output().len() > 1
            && last.cost().lines > 0
        {
            let bytes = &mut last.chunk_mut().bytes;
            bytes.truncate(bytes.len() - 1);
        }
    }

    /// How many lines take up a place in the bucket.
    fn placed_lines(&self) -> u64 {
        self.queue.load().lines + self.elsewhere.lines
    }

    /// How many of the incoming lines are sure of a place.
    fn free_places(&self) -> u64 {
        let bytes = self.queue.load().bytes + self.incoming.load().bytes;
        if bytes > MAX_BYTES || self.has_overflowed {
            return 0;
        }
        self.policy.capacity.saturating_sub(self.placed_lines())
    }

    /// Takes the next lines to admit. With receipts, several go together only if all are sure of a
    /// place.
    fn next_to_admit(&mut self) -> Option<T> {
        match self.policy.receipts {
            Receipts::On => self
                .incoming
                .pop_front(self.free_places().clamp(1, MAX_RECEIPTS)),
            Receipts::Off => self.incoming.pop_front(u64::MAX),
        }
    }

    /// Returns what a single line's receipt will say if the line gets a place. Several lines are
    /// sure of theirs, and get their receipts at once.
    fn prepare_receipt(
        &self,
        item: &T,
        batch: &BatchBuilder<T>,
        observer: &mut dyn Observer,
    ) -> Option<(Chunk, Duration)> {
        // Each other key gets a turn for each turn of the incoming line's key.
        let key = self.policy.order.key_of(item);
        let own = self.queue.load_of(key);
        let others = (own + item.cost()).times(self.queue.other_keys(key));
        let all = (own + others).least(self.queue.load());
        let ahead = Ahead { own, all };
        if item.cost().lines > 1 {
            receipt::give_to_all(item.clone(), ahead, batch.ledger(), batch.now(), observer);
            return None;
        }
        let wait = ahead.wait(item.charge(), batch.ledger(), batch.now());
        Some((item.chunk().clone(), wait))
    }

    fn release(&mut self, batch: &mut BatchBuilder<T>) {
        if batch.is_open() {
            self.queue.serve(batch);
        }
    }

    fn excess_lines(&self) -> u64 {
        self.placed_lines().saturating_sub(self.policy.capacity)
    }

    fn has_excess_bytes(&self) -> bool {
        self.queue.load().bytes > MAX_BYTES
    }

    /// Takes up the capacity that the limits in force call for. Lines that already wait are dropped
    /// to fit it only under `drop-oldest`.
    fn update_capacity(&mut self, batch: &BatchBuilder<T>) {
        let before = self.policy.capacity;
        self.policy.follow(&batch.ledger().rules);
        let has_shrunk = self.policy.capacity < before;
        self.is_shrinking = (self.is_shrinking || has_shrunk) && self.excess_lines() > 0;
        if !self.is_shrinking {
            return;
        }
        self.returned.clear();
        if self.policy.overflow == Overflow::DropOldest {
            self.returned.push(Incoming::WHOLE_EXCESS);
        }
    }

    /// Brings the queue back within capacity. Returns whether the first incoming line kept its place.
    fn shed(
        &mut self,
        incoming: Incoming,
        batch: &mut BatchBuilder<T>,
        observer: &mut dyn Observer,
    ) -> bool {
        // Lines that the limits would let go must not be dropped just because the batch is full.
        let overflow = if batch.is_interrupted() {
            Overflow::Block
        } else {
            self.policy.overflow
        };
        // Retries may have overfilled the bucket already, but no more lines are dropped than came
        // in.
        let mut excess = self.excess_lines().min(incoming.lines);
        let mut has_place = true;
        while excess > 0 || self.has_excess_bytes() {
            let most = if excess > 0 { excess } else { u64::MAX };
            let Some(victim) = self.take_victim(overflow, incoming, most) else {
                break;
            };
            excess = excess.saturating_sub(victim.cost().lines);
            if victim.chunk().first == incoming.first {
                has_place = false;
            }
            let reason = match overflow {
                Overflow::Block => {
                    self.incoming.push_front(victim);
                    continue;
                }
                Overflow::Fail => {
                    self.has_overflowed = true;
                    self.channel.close();
                    LossReason::Overflow
                }
                Overflow::Drop => LossReason::Dropped,
                Overflow::DropOldest => LossReason::Evicted,
            };
            observer.emit(Event::Lost(victim.chunk(), reason));
            batch.reopen_after_drop();
        }
        has_place
    }

    /// Takes up to `lines` of the lines that the overflow policy gives up when an incoming line does not
    /// fit.
    fn take_victim(&mut self, overflow: Overflow, incoming: Incoming, lines: u64) -> Option<T> {
        let queue = &mut self.queue;
        let fullest = queue.fullest();
        match overflow {
            Overflow::Block | Overflow::Fail => queue.edit(incoming.key, |own| {
                let is_newcomer = own.back()?.chunk().first >= incoming.first;
                if is_newcomer {
                    own.pop_back(lines)
                } else {
                    None
                }
            }),
            Overflow::Drop => {
                let is_fuller = queue.load_of(fullest).lines > queue.load_of(incoming.key).lines;
                let victim_key = if is_fuller { fullest } else { incoming.key };
                queue.edit(victim_key, |own| own.pop_back(lines))
            }
            Overflow::DropOldest => queue.edit(fullest, |own| own.pop_front(lines)),
        }
    }

    /// What the reader is told is waiting. Only lines that have no place yet may hold it up, unless
    /// it is meant to wait.
    fn level(&self) -> Cost {
        let placed = self.queue.load() + self.elsewhere;
        let most = Cost {
            lines: self.policy.capacity,
            bytes: MAX_BYTES,
            points: 0,
        };
        placed.least(most) + self.incoming.load()
    }
}

impl<T: Item> Bucket<T> for Admission<T> {
    fn fill(&mut self, batch: &mut BatchBuilder<T>, observer: &mut dyn Observer) {
        self.update_capacity(batch);
        if !self.returned.is_empty() {
            self.release(batch);
            if !batch.is_interrupted() {
                for incoming in std::mem::take(&mut self.returned) {
                    self.shed(incoming, batch, observer);
                }
            }
        }
        let all_can_leave = self.receive(batch, observer);
        if all_can_leave && self.policy.receipts == Receipts::Off && !self.has_overflowed {
            batch.take_while_free(&mut self.incoming);
        }
        let mut receipts = 0;
        while let Some(item) = self.next_to_admit() {
            let behind = self.incoming.load().lines;
            if self.policy.receipts == Receipts::On {
                receipts += item.cost().lines;
            }
            self.admit(item, batch, observer);
            // Lines that need not compete for turns keep the order of the input.
            if all_can_leave {
                self.release(batch);
            }
            let was_put_back = self.incoming.load().lines > behind;
            if was_put_back {
                break;
            }
            if receipts >= MAX_RECEIPTS {
                batch.wake_at_once();
                break;
            }
        }
        self.release(batch);
        self.unpad(batch);
        self.channel.update(self.level(), batch);
        if self.incoming.is_empty() && !self.channel.is_empty() {
            batch.wake_at_once();
        }
    }

    fn put_back(&mut self, item: T) {
        if item.attempts() == 0 && self.policy.overflow != Overflow::Block {
            self.returned.push(Incoming::of(&item, self.policy.order));
        }
        self.elsewhere -= item.cost();
        let key = self.policy.order.key_of(&item);
        self.queue.edit(key, |own| own.push_front(item));
    }

    fn set_held_elsewhere(&mut self, waiting: Cost) {
        self.elsewhere = waiting;
    }

    fn next(&self) -> Option<&T> {
        self.queue.next().or(self.incoming.front())
    }

    fn upcoming(&self, most: usize, per_key: usize) -> Vec<&T> {
        self.queue.upcoming(most, per_key)
    }

    fn waiting(&self) -> u64 {
        let over_capacity = if self.is_shrinking {
            self.placed_lines()
        } else {
            0
        };
        self.channel.waiting().max(over_capacity)
    }

    fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.incoming.is_empty() && self.channel.is_empty()
    }

    fn lines_of(&self, key: Key) -> u64 {
        self.queue.load_of(key).lines
    }

    fn has_line_with_slot(&self, slots: &KeySlots, now: Time) -> bool {
        match self.policy.order {
            Order::Arrival => !self.queue.is_empty(),
            Order::ByKey => self.queue.has_key_with_slot(slots, now),
        }
    }

    fn take_key(&mut self, key: Key) -> Vec<T> {
        self.queue.edit(key, LineQueue::take_all)
    }

    fn awaits_reader(&self) -> bool {
        self.channel.awaits_reader()
    }

    fn is_finished(&self) -> bool {
        self.channel.has_ended() && self.is_empty()
    }

    fn close(&mut self, observer: &mut dyn Observer) -> (Vec<T>, InputEnd) {
        let mut left = self.queue.take_all();
        left.extend(self.incoming.take_all());
        let end = self.channel.drain(&mut left, observer);
        (left, end)
    }
}
