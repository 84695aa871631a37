//! The bounded channel from the reader to the writer.
//!
//! One message holds many lines, so the channel's bound cannot limit them. A level that both ends
//! share does that: the reader stops while more than the capacity is waiting.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::{BatchBuilder, Bounds, Overflow, Policy};
use crate::model::chunk::Chunk;
use crate::model::event::{Event, Observer};
use crate::model::exit::InputEnd;
use crate::model::item::{Item, total_cost};
use crate::model::loss::LossReason;
use crate::pace::{Cost, Rules};

/// The bucket is full when this many bytes wait, however few the lines.
pub const MAX_BYTES: u64 = 256 << 20;

/// A channel allocates room for all its messages at the start, so their number is kept down.
const MAX_MESSAGES: u64 = 512;

/// A writer that takes every message at once needs only a short channel. That keeps the reader
/// close to it, so that the lines are still in the processor's cache when the writer gets to them.
const FEW_MESSAGES: u64 = 4;

/// How long the writer waits, at the end of a run, for a reader that is stuck in a device.
const READER_TIMEOUT: Duration = Duration::from_secs(1);

/// Lines that were read together.
pub struct Arrival<T> {
    pub items: Vec<T>,
    /// Lines that the reader already knows will not be delivered.
    pub rejected: Vec<(Chunk, LossReason)>,
}

impl<T> From<Vec<T>> for Arrival<T> {
    fn from(items: Vec<T>) -> Self {
        Self {
            items,
            rejected: Vec::new(),
        }
    }
}

enum FromReader<T> {
    Lines(Arrival<T>, Cost),
    End(InputEnd),
}

struct Level {
    policy: Policy,
    /// How many lines may have a place. After the capacity has shrunk, this stays as it was
    /// until the lines fit.
    places: u64,
    in_channel: Cost,
    with_writer: Cost,
    /// How many lines left the last time that any did.
    last_batch: u64,
    bounds: Bounds,
    closed: bool,
    has_ended: bool,
}

impl Level {
    fn waiting(&self) -> Cost {
        self.in_channel + self.with_writer
    }

    /// Whether the reader has to wait.
    fn is_full(&self) -> bool {
        let waiting = self.waiting();
        // A writer that drops lines takes them all, so the reader may go on until the channel is
        // full.
        let has_too_many = waiting.lines > self.policy.capacity && !self.policy.overflow.drops();
        let is_over = has_too_many || waiting.bytes > MAX_BYTES;
        is_over && !self.closed
    }
}

/// Stops the reader while the bucket is full.
struct Gate {
    level: Mutex<Level>,
    opened: Condvar,
    /// Gets the reader out of a wait for input.
    wake_reader: Box<dyn Fn() + Send + Sync>,
}

impl Gate {
    fn level(&self) -> MutexGuard<'_, Level> {
        self.level.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The reader's end of the channel.
pub struct Inlet<T> {
    sender: Sender<FromReader<T>>,
    gate: Arc<Gate>,
}

/// The writer's end of the channel.
pub struct Outlet<T> {
    receiver: Receiver<FromReader<T>>,
    gate: Arc<Gate>,
    input_end: Option<InputEnd>,
}

/// Makes the channel. The `rules` are in force until the writer tells of others.
pub fn channel<T>(
    policy: Policy,
    rules: &Rules,
    wake_reader: impl Fn() + Send + Sync + 'static,
) -> (Inlet<T>, Outlet<T>) {
    // Each line may need a message, and so may the line that finds the bucket full, and the end.
    let wanted = policy.capacity + 2;
    let most = if policy.is_plain() {
        MAX_MESSAGES
    } else {
        FEW_MESSAGES
    };
    let (sender, receiver) = bounded(wanted.min(most) as usize);
    let gate = Arc::new(Gate {
        level: Mutex::new(Level {
            policy,
            places: policy.capacity,
            in_channel: Cost::default(),
            with_writer: Cost::default(),
            last_batch: 0,
            bounds: policy.bounds(rules),
            closed: false,
            has_ended: false,
        }),
        opened: Condvar::new(),
        wake_reader: Box::new(wake_reader),
    });
    let inlet = Inlet {
        sender,
        gate: Arc::clone(&gate),
    };
    (
        inlet,
        Outlet {
            receiver,
            gate,
            input_end: None,
        },
    )
}

impl<T: Item> Inlet<T> {
    pub fn send(&self, arrival: Arrival<T>) {
        let rejected = total_cost(arrival.rejected.iter().map(|(lines, _)| lines));
        let size = total_cost(&arrival.items) + rejected;
        self.gate.level().in_channel += size;
        // Sending fails only when the writer has gone, and the process is ending.
        let _ = self.sender.send(FromReader::Lines(arrival, size));
    }

    /// Whether the writer has left earlier messages unread, and so need not hear of another.
    pub fn is_backed_up(&self) -> bool {
        self.sender.len() > 1 && !self.sender.is_full()
    }

    pub fn end(&self, end: InputEnd) {
        self.gate.level().has_ended = true;
        let _ = self.sender.send(FromReader::End(end));
    }

    /// Waits while the bucket is full. Returns about how many lines are worth reading next.
    pub fn wait_for_room(&self) -> u64 {
        let level = self
            .gate
            .opened
            .wait_while(self.gate.level(), |level| level.is_full());
        let level = level.unwrap_or_else(PoisonError::into_inner);
        let Policy {
            capacity, overflow, ..
        } = level.policy;
        if overflow != Overflow::Block {
            return u64::MAX;
        }
        let room = capacity.saturating_sub(level.waiting().lines);
        // A little more than there is room for keeps a fast writer from running dry, and the reader
        // from waking for every line.
        let spare = 16 + capacity / 8 + 4 * level.last_batch;
        room + spare
    }

    /// Whether both `wait_for_room` and `send` would return at once.
    #[cfg(test)]
    pub fn has_room(&self) -> bool {
        !self.gate.level().is_full() && !self.sender.is_full()
    }

    pub fn bounds(&self) -> Bounds {
        self.gate.level().bounds
    }

    pub fn is_closed(&self) -> bool {
        self.gate.level().closed
    }
}

impl<T: Item> Outlet<T> {
    /// Takes the lines of the next message, if one is there.
    pub fn receive(&mut self, observer: &mut dyn Observer) -> Option<Vec<T>> {
        let message = self.receiver.try_recv().ok()?;
        Some(self.unpack(message, observer))
    }

    fn unpack(&mut self, message: FromReader<T>, observer: &mut dyn Observer) -> Vec<T> {
        let (arrival, size) = match message {
            FromReader::Lines(arrival, size) => (arrival, size),
            FromReader::End(end) => {
                self.input_end = Some(end);
                return Vec::new();
            }
        };
        let mut level = self.gate.level();
        level.in_channel -= size;
        level.with_writer += size;
        drop(level);

        let last_item = arrival.items.last().map(|item| item.chunk().end());
        let last_rejected = arrival.rejected.last().map(|(lines, _)| lines.end());
        if let Some(next_unread) = last_item.max(last_rejected) {
            observer.emit(Event::Read(size, next_unread));
        }
        for (lines, reason) in &arrival.rejected {
            observer.emit(Event::Lost(lines, *reason));
        }
        arrival.items
    }

    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    pub fn awaits_reader(&self) -> bool {
        let level = self.gate.level();
        !level.has_ended && !level.is_full() && !self.receiver.is_full()
    }

    pub fn is_full(&self) -> bool {
        self.receiver.is_full()
    }

    pub fn has_ended(&self) -> bool {
        self.input_end.is_some()
    }

    /// Tells the reader how much waits on the writer's side, now that `batch` is leaving.
    pub fn update(&self, waiting: Cost, batch: &BatchBuilder<T>) {
        let mut level = self.gate.level();
        let was_full = level.is_full();
        level.with_writer = waiting;
        let rules = &batch.ledger().rules;
        level.policy.follow(rules);
        level.bounds = level.policy.bounds(rules);
        let capacity = level.policy.capacity;
        if capacity > level.places || level.waiting().lines <= capacity {
            level.places = capacity;
        }
        if batch.lines() > 0 {
            level.last_batch = batch.lines();
        }
        if was_full && !level.is_full() {
            drop(level);
            self.gate.opened.notify_one();
        }
    }

    /// How many lines have a place in the bucket.
    pub fn waiting(&self) -> u64 {
        let level = self.gate.level();
        level.waiting().lines.min(level.places)
    }

    /// Asks the reader to stop.
    pub fn close(&self) {
        self.gate.level().closed = true;
        self.gate.opened.notify_one();
        (self.gate.wake_reader)();
    }

    /// Stops the reader, and adds all that it has read to `left`.
    pub fn drain(&mut self, left: &mut Vec<T>, observer: &mut dyn Observer) -> InputEnd {
        self.close();
        loop {
            if let Some(end) = self.input_end {
                return end;
            }
            let message = self.receiver.recv_timeout(READER_TIMEOUT);
            let message = message.unwrap_or(FromReader::End(InputEnd::Cut));
            left.extend(self.unpack(message, observer));
        }
    }
}
