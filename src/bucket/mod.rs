//! The bucket: the bounded channel in which lines wait, and the writer's side of it.
//!
//! In a plain run the lines stay in the channel, and the writer sees only the head ([`Fifo`]).
//! To drop lines, serve keys in turn or log receipts, the writer has to see each line as it
//! arrives. [`Admission`] then takes them over into a [`Backlog`] of the same capacity.
//!
//! In this module "the writer" is whichever engine takes the lines out, and "the sink" is where it
//! sends them. For the dispatcher, that is the job slots.

mod admission;
mod backlog;
mod batch;
mod channel;
mod depth;
mod fifo;
mod key_slots;
mod line_queue;
mod output_state;
mod receipt;

pub use backlog::Backlog;
pub use batch::{Batch, BatchBuilder, Readiness};
pub use channel::{Arrival, Inlet, Outlet, channel};
pub use depth::{Depth, MAX_CAPACITY};
pub use key_slots::KeySlots;
pub use line_queue::LineQueue;
pub use output_state::{Cutting, OutputMode, OutputState, is_cut_for};

use self::admission::Admission;
use self::fifo::Fifo;
use crate::model::event::Observer;
use crate::model::exit::InputEnd;
use crate::model::item::Item;
use crate::pace::{Cost, Key, Rule, Rules, Time};

/// The writer's side of the bucket.
pub trait Bucket<T> {
    /// Takes in what has arrived, and offers lines to `batch` in the order of their turns.
    fn fill(&mut self, batch: &mut BatchBuilder<T>, observer: &mut dyn Observer);

    /// Takes back lines that have left the bucket. They go ahead of their key's other lines.
    fn put_back(&mut self, item: T);

    /// Sets how much has left the bucket but still waits, and so counts against the capacity.
    fn set_held_elsewhere(&mut self, waiting: Cost);

    /// The lines whose turn is next, as far as the writer has seen.
    fn next(&self) -> Option<&T>;

    /// About the first `most` lines to leave, with at most `per_key` of each key.
    fn upcoming(&self, most: usize, per_key: usize) -> Vec<&T>;

    /// How many lines wait, wherever they are.
    fn waiting(&self) -> u64;

    fn is_empty(&self) -> bool;

    /// How many lines wait under a key.
    fn lines_of(&self, key: Key) -> u64;

    /// Whether a line waits whose key may have a job slot.
    fn has_line_with_slot(&self, slots: &KeySlots, now: Time) -> bool;

    /// Gives up the lines that wait under a key.
    fn take_key(&mut self, key: Key) -> Vec<T>;

    /// Whether the reader has more to bring, and room to put it.
    fn awaits_reader(&self) -> bool;

    /// Whether the input has ended and every line has left.
    fn is_finished(&self) -> bool;

    /// Stops the reader, and gives up every line that it read and that is still here.
    fn close(&mut self, observer: &mut dyn Observer) -> (Vec<T>, InputEnd);
}

/// What happens to a line that finds the bucket full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Overflow {
    Block,
    Drop,
    DropOldest,
    Fail,
}

impl Overflow {
    pub fn drops(self) -> bool {
        matches!(self, Self::Drop | Self::DropOldest)
    }
}

/// The order in which waiting lines leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Arrival,
    /// Keys take turns, and each key's lines leave in the order of their arrival.
    ByKey,
}

impl Order {
    /// The key that these lines wait under in a backlog.
    pub fn key_of(self, lines: &impl Item) -> Key {
        match self {
            Self::Arrival => Key::default(),
            Self::ByKey => lines.key(),
        }
    }
}

/// Whether a line that gets a place is announced with its expected wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipts {
    Off,
    On,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub capacity: u64,
    /// The time that the capacity stands for, unless it is a fixed number.
    pub depth: Option<Depth>,
    pub overflow: Overflow,
    pub order: Order,
    pub receipts: Receipts,
    pub cutting: Cutting,
    /// Whether the lines are a queue's jobs, whose starts may be synced ahead of their turns.
    pub is_queue: bool,
}

/// What the limits in force mean for the cost of a single line.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    /// No wait would get a line that costs more than this past the quotas.
    pub max_cost: Cost,
    /// A line that costs more than this exceeds what some rate allows in a period. Rates that long
    /// lines are cut for are left out.
    pub rate_amount: Cost,
}

impl Policy {
    /// Whether lines are to pass only if they conform when they arrive.
    pub fn is_meter(self) -> bool {
        self.capacity == 0 && self.overflow != Overflow::Block
    }

    /// Fits a capacity that stands for a time to the limits now in force.
    pub fn follow(&mut self, rules: &Rules) {
        if let Some(capacity) = self.depth.and_then(|depth| depth.capacity_under(rules)) {
            self.capacity = capacity;
        }
    }

    fn bounds(self, rules: &Rules) -> Bounds {
        let cuts_for = |rule: &Rule| self.cutting == Cutting::LongLines && is_cut_for(&rule.limit);
        Bounds {
            max_cost: rules.max_line_cost(),
            rate_amount: rules.least_amounts(|rule| rule.is_rate() && !cuts_for(rule)),
        }
    }

    /// Whether every line leaves, in order, and none has to be looked at before its turn.
    fn is_plain(self) -> bool {
        self.overflow == Overflow::Block
            && self.order == Order::Arrival
            && self.receipts == Receipts::Off
            && !self.is_queue
    }
}

/// Makes the bucket that `policy` calls for, around the writer's end of a channel.
pub fn new<T: Item>(outlet: Outlet<T>, policy: Policy) -> Box<dyn Bucket<T>> {
    if policy.is_plain() {
        Box::new(Fifo::new(outlet))
    } else {
        Box::new(Admission::new(outlet, policy))
    }
}
