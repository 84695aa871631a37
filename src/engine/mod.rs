//! What the two engines share: the [`Pacer`], the poll loop and the steering.
//!
//! The writer sends lines to stdout, and the dispatcher runs a command for each. Both work in steps
//! that are told the time, so the same step serves a real [`Run`], a dry run and the tests.

mod pacer;
mod poll_loop;
mod steering;
mod sync_ahead;

use rustix::event::PollFd;

pub use pacer::Pacer;
pub use poll_loop::Run;
pub use steering::Capabilities;
pub use sync_ahead::Room;

use crate::journal::Journal;
use crate::model::caps::Concurrency;
use crate::model::cause::Cause;
use crate::model::chunk::Chunk;
use crate::model::event::{Event, Observer};
use crate::model::exit::{InputEnd, Stop};
use crate::model::item::Item;
use crate::os::signals;
use crate::pace::Time;

pub type Clock<'a> = &'a dyn Fn() -> Time;

/// Passes each event on to the report and to the journal.
pub struct Observers<'a> {
    pub journal: &'a mut Journal,
    pub report: &'a mut dyn Observer,
}

impl Observer for Observers<'_> {
    fn emit(&mut self, event: Event) {
        self.report.emit(event);
        self.journal.record(event);
    }
}

/// A far side that is down.
pub struct DownSince<'a> {
    /// A line of the key that it belongs to. The far side of all jobs has none.
    pub line: Option<&'a Chunk>,
    pub since: Time,
    pub last_failure: &'a Cause,
}

/// What the poll loop needs of the writer or the dispatcher.
pub trait Engine {
    type Item: Item;

    fn pacer(&mut self) -> &mut Pacer<Self::Item>;

    /// Sends what may leave now, and returns when to take the next step.
    fn step(&mut self, clock: Clock, observers: &mut Observers) -> Result<Time, Stop>;

    /// Whether the input has ended, and every line has been dealt with.
    fn is_finished(&self) -> bool;

    /// Adds the descriptors that it waits for.
    fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>);

    /// Begins the end of the run. Nothing more is sent from now on.
    fn stop(&mut self, now: Time);

    /// Gets on with what a stop cannot take back, given how many signals have asked for the stop.
    /// Returns when to call again, unless nothing is left.
    fn wind_down(&mut self, stop_requests: u32, observers: &mut Observers) -> Option<Time>;

    /// Whether a stop has to wind down before it can tell which lines have left.
    fn is_sending(&self) -> bool {
        false
    }

    /// Stops the reader, and gives up every line that has not left.
    fn close(&mut self, observers: &mut Observers) -> (Vec<Self::Item>, InputEnd);

    /// How many commands are running.
    fn running(&self) -> usize {
        0
    }

    /// The far sides that are down, the longest first.
    fn outages(&self) -> Vec<DownSince<'_>> {
        Vec::new()
    }

    /// Changes how many commands may run at once.
    fn set_concurrency(&mut self, _jobs: &[Concurrency], _observer: &mut dyn Observer) {}

    /// Stops the process as Ctrl-Z does, and returns when it is continued.
    fn suspend(&mut self) {
        signals::suspend();
    }
}
