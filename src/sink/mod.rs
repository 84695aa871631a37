//! Where released lines go: to stdout, or nowhere in a dry run. No sink makes the writer wait.

mod dry;
mod output;
mod pipe;
#[cfg(target_os = "linux")]
mod xargs;

use rustix::event::PollFd;

pub use dry::Dry;
pub use output::Output;
pub use pipe::Lag;

use crate::bucket::Readiness;
use crate::model::event::Observer;
use crate::model::exit::Stop;
use crate::pace::{Charge, Time};

/// The consumer has only now taken lines that were sent earlier.
pub struct TakenLate {
    pub charges: Vec<Charge>,
    pub sent: Time,
}

pub trait Sink<T> {
    /// Continues any unfinished write, and says how much more the sink can take. It sets `late` if
    /// a lagging consumer has caught up on some lines.
    fn poll(
        &mut self,
        now: Time,
        observer: &mut dyn Observer,
        late: &mut Option<TakenLate>,
    ) -> Result<Readiness, Stop>;

    /// Takes over lines that were reserved at `now`, all of them even if it fails. This follows
    /// only a poll that said `Ready`.
    fn send(&mut self, items: Vec<T>, now: Time, observer: &mut dyn Observer) -> Result<(), Stop>;

    /// Whether some of the last batch has yet to leave.
    fn is_sending(&self) -> bool;

    /// Whether nothing is under way that the end of the run must wait for.
    fn is_idle(&self) -> bool;

    /// When to poll again, if none of its descriptors is ready sooner.
    fn deadline(&self, now: Time) -> Time;

    /// Adds the descriptors that it waits for.
    fn watch<'a>(&'a self, _watched: &mut Vec<PollFd<'a>>) {}

    /// Begins the end of the run. From now on, polling only finishes what cannot be taken back.
    fn stop(&mut self, now: Time);

    /// Gives back the lines that have not left, once a stopped sink is no longer sending.
    fn take_back(&mut self, observer: &mut dyn Observer) -> Vec<T>;
}
