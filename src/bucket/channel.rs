//! The bounded channel from the reader to the writer.
//!
//! A message is a run of lines, so the channel's slots do not count lines. A shared level does: the
//! reader stops while more than the capacity is on its way or waiting.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::Policy;
use crate::model::chunk::Run;
use crate::pace::Cost;

/// This much waiting counts as full, however few the lines.
pub const MOST_BYTES: u64 = 256 << 20;

/// Slots are all allocated up front. When they run out, the writer moves runs on into its queue.
const MOST_SLOTS: u64 = 1024;

/// If it does so at once anyway, a reader that is kept close behind finds its memory still in cache.
const FEW_SLOTS: u64 = 4;

/// How the input ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputEnd {
    Complete,
    /// The writer closed the bucket first.
    Cut,
    Failed,
}

pub enum Message {
    Lines(Vec<Run>),
    End(InputEnd),
}

#[derive(Default)]
struct Level {
    /// Read, and not yet queued, released or rejected.
    inbound: Cost,
    queued: Cost,
    closed: bool,
}

struct Gate {
    capacity: u64,
    level: Mutex<Level>,
    fallen: Condvar,
    /// Gets the reader out of a wait for input.
    wake_reader: Box<dyn Fn() + Send + Sync>,
}

impl Gate {
    fn level(&self) -> MutexGuard<'_, Level> {
        self.level.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_shut(&self, level: &Level) -> bool {
        let held = level.inbound + level.queued;
        !level.closed
            && level.inbound.lines > 0
            && (held.lines > self.capacity || held.bytes > MOST_BYTES)
    }
}

/// The reader's end.
pub struct Inlet {
    sender: Sender<Message>,
    gate: Arc<Gate>,
}

/// The writer's end.
pub struct Outlet {
    receiver: Receiver<Message>,
    gate: Arc<Gate>,
}

pub fn channel(
    capacity: u64,
    policy: Policy,
    wake_reader: impl Fn() + Send + Sync + 'static,
) -> (Inlet, Outlet) {
    // A slot for each line, one for the line that finds the bucket full, and one for the end.
    let slots = (capacity + 2).min(if policy.is_plain() {
        MOST_SLOTS
    } else {
        FEW_SLOTS
    });
    let (sender, receiver) = bounded(slots as usize);
    let wake_reader = Box::new(wake_reader);
    let gate = Arc::new(Gate {
        capacity,
        level: Mutex::default(),
        fallen: Condvar::new(),
        wake_reader,
    });
    (
        Inlet {
            sender,
            gate: Arc::clone(&gate),
        },
        Outlet { receiver, gate },
    )
}

impl Inlet {
    pub fn send(&self, message: Message) {
        if let Message::Lines(runs) = &message {
            let cost = runs.iter().map(Run::cost).sum();
            self.gate.level().inbound += cost;
        }
        // The writer only goes away with the process.
        let _ = self.sender.send(message);
    }

    /// Waits until what was sent fits in the bucket, has left it, or has been rejected.
    pub fn wait_for_room(&self) {
        drop(
            self.gate
                .fallen
                .wait_while(self.gate.level(), |level| self.gate.is_shut(level)),
        );
    }

    /// Whether `wait_for_room` would return, and a message be taken, at once.
    #[cfg(test)]
    pub fn has_room(&self) -> bool {
        !self.gate.is_shut(&self.gate.level()) && !self.sender.is_full()
    }

    pub fn is_closed(&self) -> bool {
        self.gate.level().closed
    }
}

impl Outlet {
    pub fn capacity(&self) -> u64 {
        self.gate.capacity
    }

    pub fn receive(&self) -> Option<Message> {
        self.receiver.try_recv().ok()
    }

    /// After `close`, what the reader still sends. The timeout covers one that is stuck in a device.
    pub fn receive_last(&self) -> Option<Message> {
        self.receiver.recv_timeout(Duration::from_secs(2)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.receiver.is_full()
    }

    /// Tells the reader how much more of what it sent has been dealt with, and what is queued now.
    pub fn update(&self, admitted: Cost, queued: Cost) {
        let mut level = self.gate.level();
        let was_shut = self.gate.is_shut(&level);
        level.inbound -= admitted;
        level.queued = queued;
        if was_shut && !self.gate.is_shut(&level) {
            drop(level);
            self.gate.fallen.notify_one();
        }
    }

    /// The lines in the bucket, wherever they sit.
    pub fn waiting(&self) -> u64 {
        let level = self.gate.level();
        (level.inbound + level.queued).lines.min(self.gate.capacity)
    }

    /// Asks the reader to stop.
    pub fn close(&self) {
        self.gate.level().closed = true;
        self.gate.fallen.notify_one();
        (self.gate.wake_reader)();
    }
}
