//! The bucket of a run that drops lines, serves keys in turn or logs receipts.
//!
//! Each newcomer joins the queue, the lines that may leave are released, and the overflow policy
//! then takes whatever is still over capacity. So a line that may leave at once takes no place.

use std::time::Duration;

use super::channel::MOST_BYTES;
use super::lane::{Lane, SingleLane};
use super::receipt::{self, Ahead};
use super::waiting::WaitingLines;
use super::{BatchBuilder, Bucket, Outlet, Overflow, Policy, Receipts};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Observer};
use crate::model::exit::InputEnd;
use crate::model::item::Item;
use crate::model::loss::LossReason;
use crate::pace::{Cost, Key};

pub struct Backlog<T> {
    channel: Outlet<T>,
    policy: Policy,
    /// Lines that have been taken from the channel, but have no place yet.
    incoming: SingleLane<T>,
    queue: WaitingLines<T>,
    elsewhere: Cost,
    /// Lines that a shared store has sent back, and that may have overfilled the queue.
    returned: Vec<Newcomer>,
    /// The capacity has fallen below what waits, and the queue has not fitted into it since.
    is_shrinking: bool,
    bytes_since_compaction: u64,
    /// Under `fail`, no line gets a place after the first that found none.
    has_overflowed: bool,
    /// The last line of the input, if it had no terminator and has been lent one.
    padded: Option<LineNumber>,
}

/// The lines that are being admitted.
#[derive(Clone, Copy)]
struct Newcomer {
    key: Key,
    first: LineNumber,
    lines: u64,
}

impl Newcomer {
    /// Stands for no line, and answers for all that is over capacity.
    const WHOLE_EXCESS: Self = Self {
        key: Key(0, 0),
        first: LineNumber(u64::MAX),
        lines: u64::MAX,
    };

    fn of(item: &impl Item) -> Self {
        Self {
            key: item.key(),
            first: item.chunk().first,
            lines: item.cost().lines,
        }
    }
}

/// How the lines of one message get to the batch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    ThroughQueue,
    /// No line could take another's place, so queueing and taking turns would only cost time.
    Direct,
}

impl<T: Item> Backlog<T> {
    pub fn new(channel: Outlet<T>, policy: Policy) -> Self {
        Self {
            channel,
            policy,
            incoming: SingleLane::default(),
            queue: WaitingLines::new(policy.order, policy.overflow),
            elsewhere: Cost::default(),
            returned: Vec::new(),
            is_shrinking: false,
            bytes_since_compaction: 0,
            has_overflowed: false,
            padded: None,
        }
    }

    fn receive(&mut self, batch: &BatchBuilder<T>, observer: &mut dyn Observer) -> Route {
        if !self.incoming.is_empty() {
            return Route::ThroughQueue;
        }
        let Some(items) = self.channel.receive(observer) else {
            return Route::ThroughQueue;
        };
        self.incoming.extend(items);
        let arrived = self.incoming.load();

        // Compacting is rare enough to cost little per line, and frequent enough to bound the read
        // buffers that the queue keeps alive.
        self.bytes_since_compaction += arrived.bytes;
        let worthwhile = (8 * self.queue.load().bytes).min(MOST_BYTES / 2) + (4 << 20);
        if self.bytes_since_compaction > worthwhile {
            self.queue.compact();
            self.bytes_since_compaction = 0;
        }

        if self.queue.load().lines == 0 && (self.policy.is_meter() || batch.has_room_for(arrived)) {
            Route::Direct
        } else {
            Route::ThroughQueue
        }
    }

    fn admit(
        &mut self,
        mut item: T,
        route: Route,
        batch: &mut BatchBuilder<T>,
        observer: &mut dyn Observer,
    ) {
        if self.has_overflowed {
            return observer.emit(Event::Lost(item.chunk(), LossReason::Overflow));
        }
        if !item.chunk().is_terminated() && self.queue.other_lanes(item.key()) > 0 {
            if item.cost().bytes >= batch.dearest().bytes {
                return observer.emit(Event::Lost(item.chunk(), LossReason::OverQuota));
            }
            self.pad(&mut item);
        }
        let receipt = match self.policy.receipts {
            Receipts::On => self.prepare_receipt(&item, batch, observer),
            Receipts::Off => None,
        };
        let newcomer = Newcomer::of(&item);

        let goes_direct =
            route == Route::Direct && newcomer.lines == 1 && self.is_first_of(newcomer.key);
        let has_place = if goes_direct {
            self.pass_directly(item, newcomer, batch, observer)
        } else {
            self.enqueue(item, newcomer, batch, observer)
        };
        if has_place && let Some((line, wait)) = receipt {
            observer.emit(Event::Accepted(&line, wait));
        }
    }

    /// Puts a line straight into the batch, unless it has to wait. Returns whether it was kept.
    fn pass_directly(
        &mut self,
        line: T,
        newcomer: Newcomer,
        batch: &mut BatchBuilder<T>,
        observer: &mut dyn Observer,
    ) -> bool {
        let Err(line) = batch.take_line(line) else {
            return true;
        };
        // A meter has no place to weigh a line for, and drops most of what it reads.
        if self.is_dropping_meter() && !batch.is_interrupted() {
            observer.emit(Event::Lost(line.chunk(), self.drop_reason(&line)));
            batch.reconsider();
            return false;
        }
        self.enqueue(line, newcomer, batch, observer)
    }

    /// Returns whether the first of the lines has kept its place.
    #[inline]
    fn enqueue(
        &mut self,
        lines: T,
        newcomer: Newcomer,
        batch: &mut BatchBuilder<T>,
        observer: &mut dyn Observer,
    ) -> bool {
        self.queue.edit(newcomer.key, |lane| lane.push_back(lines));
        if self.excess_lines() == 0 && !self.has_excess_bytes() {
            return true;
        }
        self.release(batch);
        self.shed(newcomer, batch, observer)
    }

    fn is_dropping_meter(&self) -> bool {
        self.policy.is_meter() && self.policy.overflow != Overflow::Fail
    }

    fn drop_reason(&self, loser: &T) -> LossReason {
        match self.policy.overflow {
            _ if loser.attempts() > 0 => LossReason::RetryDropped,
            Overflow::DropOldest => LossReason::Evicted,
            _ => LossReason::Dropped,
        }
    }

    fn is_first_of(&self, key: Key) -> bool {
        self.queue.load().lines == 0 || self.queue.load_of(key).lines == 0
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
        if bytes > MOST_BYTES || self.has_overflowed {
            return 0;
        }
        self.policy.capacity.saturating_sub(self.placed_lines())
    }

    /// Takes the next lines to admit. With receipts, several go together only if all are sure of a
    /// place. Without, the lines that are sure of one need no admitting, and go into the queue.
    fn next_to_admit(&mut self, route: Route) -> Option<T> {
        if self.policy.receipts == Receipts::On {
            return self.incoming.pop_front(self.free_places().max(1));
        }
        if route == Route::ThroughQueue {
            // The last line is left to be admitted, as it may have to be given a terminator.
            let all_but_last = self.incoming.load().lines.saturating_sub(1);
            let lines = self.free_places().min(all_but_last);
            self.queue.take_from(&mut self.incoming, lines);
        }
        self.incoming.take_first()
    }

    /// Returns what a single line's receipt will say if the line gets a place. Several lines are
    /// sure of theirs, and get their receipts at once.
    fn prepare_receipt(
        &self,
        item: &T,
        batch: &BatchBuilder<T>,
        observer: &mut dyn Observer,
    ) -> Option<(Chunk, Duration)> {
        // Each other key gets a turn for each turn of the newcomer's key.
        let own = self.queue.load_of(item.key());
        let others = (own + item.cost()).times(self.queue.other_lanes(item.key()));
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
        self.queue.load().bytes > MOST_BYTES
    }

    /// Takes up the capacity that the limits in force call for. Lines that already wait are dropped
    /// to fit it only under `drop-oldest`.
    fn follow_limits(&mut self, batch: &BatchBuilder<T>) {
        let before = self.policy.capacity;
        self.policy.follow(&batch.ledger().rules);
        let has_shrunk = self.policy.capacity < before;
        self.is_shrinking = (self.is_shrinking || has_shrunk) && self.excess_lines() > 0;
        if !self.is_shrinking {
            return;
        }
        self.returned.clear();
        if self.policy.overflow == Overflow::DropOldest {
            self.returned.push(Newcomer::WHOLE_EXCESS);
        }
    }

    /// Brings the queue back within capacity. Returns whether the newcomer's first line kept its place.
    fn shed(
        &mut self,
        newcomer: Newcomer,
        batch: &mut BatchBuilder<T>,
        observer: &mut dyn Observer,
    ) -> bool {
        // Lines that the limits would let go must not be dropped just because the batch is full.
        let overflow = if batch.is_interrupted() {
            Overflow::Block
        } else {
            self.policy.overflow
        };
        // Retries may have overfilled the bucket already. A newcomer answers only for itself.
        let mut owed = self.excess_lines().min(newcomer.lines);
        let mut has_place = true;
        while owed > 0 || self.has_excess_bytes() {
            let most = if owed > 0 { owed } else { u64::MAX };
            let Some(loser) = self.take_loser(overflow, newcomer, most) else {
                break;
            };
            owed = owed.saturating_sub(loser.cost().lines);
            if loser.chunk().first == newcomer.first {
                has_place = false;
            }
            let reason = match overflow {
                Overflow::Block => {
                    self.incoming.push_front(loser);
                    continue;
                }
                Overflow::Fail => {
                    self.has_overflowed = true;
                    self.channel.close();
                    LossReason::Overflow
                }
                Overflow::Drop | Overflow::DropOldest => self.drop_reason(&loser),
            };
            observer.emit(Event::Lost(loser.chunk(), reason));
            batch.reconsider();
        }
        has_place
    }

    /// Takes up to `lines` lines of those that pay for a newcomer.
    fn take_loser(&mut self, overflow: Overflow, newcomer: Newcomer, lines: u64) -> Option<T> {
        let queue = &mut self.queue;
        let fullest = queue.fullest();
        match overflow {
            Overflow::Block | Overflow::Fail => queue.edit(newcomer.key, |lane| {
                let is_newcomer = lane.back()?.chunk().first >= newcomer.first;
                if is_newcomer {
                    lane.pop_back(lines)
                } else {
                    None
                }
            }),
            Overflow::Drop => {
                let is_fuller = queue.load_of(fullest).lines > queue.load_of(newcomer.key).lines;
                let payer = if is_fuller { fullest } else { newcomer.key };
                queue.edit(payer, |lane| lane.pop_back(lines))
            }
            Overflow::DropOldest => queue.edit(fullest, |lane| lane.pop_front(lines)),
        }
    }

    /// What the reader is told is waiting. Only lines that have no place yet may hold it up, unless
    /// it is meant to wait.
    fn level(&self) -> Cost {
        let placed = self.queue.load() + self.elsewhere;
        let most = Cost {
            lines: self.policy.capacity,
            bytes: MOST_BYTES,
            points: 0,
        };
        placed.least(most) + self.incoming.load()
    }
}

impl<T: Item> Bucket<T> for Backlog<T> {
    fn fill(&mut self, batch: &mut BatchBuilder<T>, observer: &mut dyn Observer) {
        self.follow_limits(batch);
        if !self.returned.is_empty() {
            self.release(batch);
            if !batch.is_interrupted() {
                for newcomer in std::mem::take(&mut self.returned) {
                    self.shed(newcomer, batch, observer);
                }
            }
        }
        let route = self.receive(batch, observer);
        while let Some(item) = self.next_to_admit(route) {
            let behind = self.incoming.load().lines;
            self.admit(item, route, batch, observer);
            let came_back = self.incoming.load().lines > behind;
            if came_back {
                break;
            }
        }
        self.release(batch);
        self.unpad(batch);
        self.channel.update(self.level(), batch);
        if self.incoming.is_empty() && !self.channel.is_empty() {
            batch.come_back_at_once();
        }
    }

    fn put_back(&mut self, item: T) {
        if item.attempts() == 0 && self.policy.overflow != Overflow::Block {
            self.returned.push(Newcomer::of(&item));
        }
        self.elsewhere -= item.cost();
        self.queue.edit(item.key(), |lane| lane.push_front(item));
    }

    fn count_elsewhere(&mut self, waiting: Cost) {
        self.elsewhere = waiting;
    }

    fn next(&self) -> Option<&T> {
        self.queue.next().or(self.incoming.front())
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
        self.queue.load().lines == 0 && self.incoming.is_empty() && self.channel.is_empty()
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
