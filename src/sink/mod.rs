//! Where released lines go: to stdout, or to a command each. No sink makes the writer wait.

mod dry;
mod output;
mod pipe;
#[cfg(target_os = "linux")]
mod xargs;

use std::time::Duration;

use rustix::event::PollFd;

pub use dry::Dry;
pub use output::Output;
pub use pipe::Lag;
#[cfg(target_os = "linux")]
pub use {output::BATCH, pipe::Pipe};

use crate::bucket::{Readiness, Stock};
use crate::model::caps::Jobs;
use crate::model::event::Observer;
use crate::model::exit::Stop;
use crate::model::job::Job;
use crate::pace::{Charge, Cost, Key, KeyMap, Lesson, Scope, Time};

/// What a sink has learned that bears on the pace.
pub enum Feedback<T> {
    /// The consumer has only now taken lines that were sent earlier.
    TakenLate { charges: Vec<Charge>, sent: Time },
    /// These lines are due for another attempt.
    Retry(T),
    /// An attempt has ended, and the far side may have asked for a wait.
    Lesson(T, Lesson, Option<Duration>),
}

/// How a far side stands: that of all jobs, or under `/key` limits that of one key.
#[derive(Clone, Copy, Default)]
pub struct Outlook {
    pub is_down: bool,
    /// What the bucket could send it.
    pub stock: Stock,
}

/// What was reserved for lines that were not permitted to leave, as cancelled jobs are not.
pub type Unused = Vec<Charge>;

pub trait Sink<T> {
    /// Gets on with what is under way, and says how much more it can take.
    fn poll(
        &mut self,
        now: Time,
        observer: &mut dyn Observer,
        feedback: &mut Vec<Feedback<T>>,
    ) -> Result<Readiness, Stop>;

    /// Takes over lines that were reserved at `now`, all of them even if it fails. This follows
    /// only a poll that said `Ready`.
    fn send(
        &mut self,
        items: Vec<T>,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Unused, Stop>;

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

    /// The commands that it runs, if it runs any.
    fn commands(&mut self) -> Option<&mut dyn CommandControl> {
        None
    }
}

/// What the writer can learn of running commands, and ask of them.
pub trait CommandControl {
    /// The lines that wait for another attempt.
    fn waiting(&self) -> Cost;

    fn running(&self) -> usize;

    /// The keys that start nothing until a retry of theirs is due.
    fn blocked_keys(&self) -> KeyMap<()>;

    /// Hears how the far sides stand, and whether each key has its own.
    fn look_out(&mut self, scope: Scope, outlook_of: &dyn Fn(Key) -> Outlook);

    /// Whether a job for this far side is running, or waits for a retry.
    fn has_trials(&self, far_side: Key) -> bool;

    /// Starts nothing more under a key, and gives up its retries.
    fn abandon(&mut self, key: Key) -> Vec<Job>;

    /// Changes how many may run at once.
    fn set_jobs(&mut self, jobs: &[Jobs], observer: &mut dyn Observer);

    /// Hears, while no slot is free, when the limits would let the next line go.
    fn holds_back(&mut self, due: Time);

    /// Stops the commands and leaky itself, and returns when leaky is continued.
    fn suspend(&mut self);

    /// Hears how many times a signal has asked the run to end.
    fn signalled(&mut self, requests: u32, now: Time);
}
