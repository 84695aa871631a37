//! Gathers the lines that the limits let leave at one moment.

use std::time::Duration;

use super::KeySlots;
use super::line_queue::LineQueue;
use super::output_state::{Cutting, OutputState};
use crate::model::event::{Event, Observer};
use crate::model::item::Item;
use crate::model::loss::LossReason;
use crate::pace::{Charge, Cost, Ledger, Moment, Reservation, Time, Wait};

/// Reserving this many items takes about a millisecond, so a batch is sent before it grows further.
const MAX_ITEMS: usize = 4096;

/// A line that takes longer than this at a rate in bytes leaves in pieces.
const LONG_LINE: Duration = Duration::from_millis(10);

/// What the sink can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready(Cost),
    /// It can take nothing just now, but it is keeping up, so no line is dropped on its account.
    Soon,
    /// It can take nothing, because the consumer lags or no job may start.
    Stalled,
}

/// Lines that may leave now.
pub struct Batch<T> {
    pub items: Vec<T>,
    pub reservation: Reservation,
    /// When more lines may be able to leave.
    pub wake: Time,
}

/// Why an offer of lines was turned down.
#[derive(Clone, Copy)]
pub enum Denial {
    /// Their key must wait until this time. Other keys may be able to go.
    KeyWaits(Time),
    /// The batch takes nothing more.
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BatchState {
    Open,
    /// The common limits allow no more.
    Limited,
    /// The sink has all that it can take in one go. Another batch follows as soon as it is ready.
    Interrupted,
    Stalled,
}

pub struct BatchBuilder<'a, T> {
    ledger: &'a mut Ledger,
    output_state: &'a mut OutputState<T>,
    moment: Moment,
    /// How much more the sink can take.
    room: Cost,
    state: BatchState,
    lines: u64,
    /// The most that a line may cost. The reader refuses costlier ones, but a quota can be
    /// lowered while a line waits.
    max_cost: Cost,
    over_quota: Vec<T>,
    batch: Batch<T>,
}

impl<'a, T: Item> BatchBuilder<'a, T> {
    /// Begins a batch, with more of the line that has begun to leave if there is one.
    pub fn new(
        ledger: &'a mut Ledger,
        output_state: &'a mut OutputState<T>,
        sink: Readiness,
        moment: Moment,
    ) -> Self {
        let (room, state) = match sink {
            Readiness::Ready(room) => (room, BatchState::Open),
            Readiness::Soon => (Cost::default(), BatchState::Interrupted),
            Readiness::Stalled => (Cost::default(), BatchState::Stalled),
        };
        let batch = Batch {
            items: Vec::new(),
            reservation: Reservation::default(),
            wake: Time::NEVER,
        };
        let mut builder = Self {
            max_cost: ledger.rules.max_line_cost(),
            over_quota: Vec::new(),
            ledger,
            output_state,
            moment,
            room,
            state,
            lines: 0,
            batch,
        };
        builder.take_pieces();
        builder
    }

    pub fn finish(self, observer: &mut dyn Observer) -> Batch<T> {
        for line in &self.over_quota {
            observer.emit(Event::Lost(line.chunk(), LossReason::OverQuota));
        }
        self.batch
    }

    /// Moves lines from the front of `queue` into the batch until one has to wait.
    pub(super) fn take_in_order(&mut self, queue: &mut LineQueue<T>) {
        loop {
            match self.take_turn(queue) {
                Ok(()) => {}
                Err(Denial::KeyWaits(until)) => return self.wake_by(until),
                Err(Denial::Closed) => return,
            }
        }
    }

    /// Moves lines from the front of `queue` into the batch until one has to wait, unless keys
    /// compete for job slots. This spares lines that need no turn the way through a backlog.
    pub(super) fn take_while_free(&mut self, queue: &mut LineQueue<T>) {
        while self.output_state.slots.is_none() && self.take_turn(queue).is_ok() {}
    }

    /// Moves as much of the first item of `queue` into the batch as the limits allow.
    pub(super) fn take_turn(&mut self, queue: &mut LineQueue<T>) -> Result<(), Denial> {
        let first = queue.front().ok_or(Denial::Closed)?;
        if self.is_over_quota(first) {
            self.over_quota.extend(queue.pop_front(1));
            return Ok(());
        }
        if self.needs_cutting(first) {
            self.check_beginning(first)?;
            self.output_state.rest = queue.pop_front(1);
            self.take_pieces();
            return Ok(());
        }
        let part = self.reserve(first)?;
        self.batch.items.extend(queue.pop_part(part));
        Ok(())
    }

    /// The job slots, if keys compete for them.
    pub(super) fn slots(&self) -> Option<&KeySlots> {
        self.output_state.slots.as_ref()
    }

    fn is_over_quota(&self, lines: &T) -> bool {
        !lines.cost_of(1).fits(self.max_cost)
    }

    fn needs_cutting(&self, line: &T) -> bool {
        let bytes = line.cost().bytes;
        self.output_state.cutting == Cutting::LongLines
            && self.ledger.time_to_send(bytes) > LONG_LINE
            && self.ledger.room(self.moment).bytes < bytes
    }

    /// A line that has begun holds up all others, so it begins only if nothing will stop it halfway.
    fn check_beginning(&mut self, line: &T) -> Result<(), Denial> {
        if !self.is_open() {
            return Err(Denial::Closed);
        }
        let now = self.moment.now;
        if let Some(until) = self.ledger.key_wait(line.charge(), now) {
            return Err(Denial::KeyWaits(until));
        }
        let one_byte = Cost {
            bytes: 1,
            ..Cost::default()
        };
        let first_byte = self
            .ledger
            .common
            .wait(&self.ledger.rules.common, one_byte, now);
        let due = self
            .ledger
            .due_to_begin(line.cost(), now)
            .max(first_byte.unwrap_or(now));
        if due > now {
            self.close(BatchState::Limited, due);
            return Err(Denial::Closed);
        }
        Ok(())
    }

    /// Moves as much of the line that has begun into the batch as the limits allow.
    fn take_pieces(&mut self) {
        while let Some(rest) = self.output_state.rest.take() {
            let room = self
                .ledger
                .room(self.moment)
                .bytes
                .min(self.room.bytes)
                .max(1);
            let mut after = rest.clone();
            let (piece, after) = match after.cut_piece(room) {
                Some(piece) => (piece, Some(after)),
                None => (after, None),
            };
            if let Err(denial) = self.reserve(&piece) {
                if let Denial::KeyWaits(until) = denial {
                    self.close(BatchState::Limited, until);
                }
                self.output_state.rest = Some(rest);
                return;
            }
            self.batch.items.push(piece);
            self.output_state.rest = after;
        }
    }

    /// Reserves the first lines of `item`, and returns their cost.
    fn reserve(&mut self, item: &T) -> Result<Cost, Denial> {
        if !self.is_open() {
            return Err(Denial::Closed);
        }
        if self.room.lines == 0 || self.room.bytes == 0 || self.batch.items.len() >= MAX_ITEMS {
            self.close(BatchState::Interrupted, self.moment.now);
            return Err(Denial::Closed);
        }

        let charge = self.part_to_ask_for(item);
        let cost = charge.cost;
        match self
            .ledger
            .reserve(charge, self.moment, &mut self.batch.reservation)
        {
            Ok(()) => {
                self.room -= cost;
                self.lines += cost.lines;
                if let Some(slots) = &self.output_state.slots {
                    slots.take(charge.key, self.moment.now);
                }
                Ok(cost)
            }
            Err(Wait::Key(until)) => Err(Denial::KeyWaits(until)),
            Err(Wait::All(until)) => {
                self.close(BatchState::Limited, until);
                Err(Denial::Closed)
            }
        }
    }

    /// The lines of `item` that there is room for, and at least the first.
    fn part_to_ask_for(&self, item: &T) -> Charge {
        if item.chunk().count == 1 {
            return item.charge();
        }
        let room = self.room.least(self.ledger.room(self.moment));
        let part = item.part_within(room).unwrap_or_else(|| item.cost_of(1));
        Charge::new(item.key(), part)
    }

    fn close(&mut self, state: BatchState, wake: Time) {
        self.state = state;
        self.wake_by(wake);
    }

    pub(super) fn wake_by(&mut self, time: Time) {
        self.batch.wake = self.batch.wake.min(time);
    }

    pub(super) fn wake_at_once(&mut self) {
        self.wake_by(self.moment.now);
    }

    pub(super) fn now(&self) -> Time {
        self.moment.now
    }

    pub(super) fn ledger(&self) -> &Ledger {
        self.ledger
    }

    pub(super) fn max_cost(&self) -> Cost {
        self.max_cost
    }

    /// How many lines the batch holds.
    pub(super) fn lines(&self) -> u64 {
        self.lines
    }

    pub(super) fn last_mut(&mut self) -> Option<&mut T> {
        self.batch.items.last_mut()
    }

    pub(super) fn is_open(&self) -> bool {
        self.state == BatchState::Open
    }

    /// Whether lines may be waiting that the limits would let go.
    pub(super) fn is_interrupted(&self) -> bool {
        self.state == BatchState::Interrupted
    }

    /// Opens the batch again after a drop, because the limits may allow a cheaper line than the
    /// one that they held back.
    pub(super) fn reopen_after_drop(&mut self) {
        if self.state == BatchState::Limited
            && self.ledger.rules.has_variable_cost()
            && self.output_state.rest.is_none()
        {
            self.state = BatchState::Open;
        }
    }

    /// Whether this much could leave at once, if its keys allow.
    pub(super) fn has_room_for(&self, cost: Cost) -> bool {
        cost.fits(self.room) && cost.fits(self.ledger.room(Moment::at(self.moment.now)))
    }
}
