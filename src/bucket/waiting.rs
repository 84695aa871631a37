//! The lines that have a place in a backlog, in one lane or in a lane for each key.

use super::lane::{Lane, SingleLane};
use super::turns::Turns;
use super::{BatchBuilder, Order, Overflow};
use crate::model::item::Item;
use crate::pace::{Cost, Key};

pub enum WaitingLines<T> {
    Single(SingleLane<T>),
    Keyed(Turns<T>),
}

impl<T: Item> WaitingLines<T> {
    pub fn new(order: Order, overflow: Overflow) -> Self {
        match order {
            Order::Arrival => Self::Single(SingleLane::default()),
            Order::ByKey => Self::Keyed(Turns::new(overflow)),
        }
    }

    /// The cost of all its lines.
    pub fn load(&self) -> Cost {
        match self {
            Self::Single(lane) => lane.load(),
            Self::Keyed(turns) => turns.load(),
        }
    }

    /// Moves the lines that may leave into `batch`.
    pub fn serve(&mut self, batch: &mut BatchBuilder<T>) {
        match self {
            Self::Single(lane) => batch.take_in_order(lane),
            Self::Keyed(turns) => turns.serve(batch),
        }
    }

    /// Changes the lane that lines with this key wait in.
    pub fn edit<R>(&mut self, key: Key, edit: impl FnOnce(&mut dyn Lane<T>) -> R) -> R {
        match self {
            Self::Single(lane) => edit(lane),
            Self::Keyed(turns) => turns.edit(key, |lane| edit(lane)),
        }
    }

    /// Moves the first `lines` lines of `source` to the backs of their lanes.
    pub fn take_from(&mut self, source: &mut SingleLane<T>, mut lines: u64) {
        match self {
            Self::Single(lane) => {
                while lines > 0
                    && let Some(item) = source.pop_front(lines)
                {
                    lines -= item.cost().lines;
                    lane.push_back(item);
                }
            }
            // Lines that have keys travel singly.
            Self::Keyed(turns) => turns.take_from(source, lines as usize),
        }
    }

    /// The key with the most lines waiting.
    pub fn fullest(&self) -> Key {
        match self {
            Self::Single(_) => Key::default(),
            Self::Keyed(turns) => turns.fullest(),
        }
    }

    /// The cost of the lines in this key's lane.
    pub fn load_of(&self, key: Key) -> Cost {
        match self {
            Self::Single(lane) => lane.load(),
            Self::Keyed(turns) => turns.load_of(key),
        }
    }

    /// How many lanes other than this key's have lines.
    pub fn other_lanes(&self, key: Key) -> u64 {
        match self {
            Self::Single(_) => 0,
            Self::Keyed(turns) => turns.other_lanes(key),
        }
    }

    /// The lines whose turn is next.
    pub fn next(&self) -> Option<&T> {
        match self {
            Self::Single(lane) => lane.front(),
            Self::Keyed(turns) => turns.next(),
        }
    }

    pub fn compact(&mut self) {
        match self {
            Self::Single(lane) => lane.compact(),
            Self::Keyed(turns) => turns.compact(),
        }
    }

    pub fn take_all(&mut self) -> Vec<T> {
        match self {
            Self::Single(lane) => lane.take_all(),
            Self::Keyed(turns) => turns.take_all(),
        }
    }
}
