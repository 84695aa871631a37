//! Where released lines go: to stdout, or to a command each. No sink makes the writer wait.

pub mod command;
mod output;
mod pipe;
#[cfg(target_os = "linux")]
mod xargs;

use std::time::Duration;

pub use output::Output;

use crate::bucket::Readiness;
use crate::model::chunk::Run;
use crate::model::event::Observer;
use crate::model::exit::Stop;
use crate::os::signals::Signals;
use crate::pace::Time;
use crate::report::Report;

/// What a sink has learned that bears on the pace.
pub enum Feedback {
    /// The reader has only now taken these lines, which were granted at that time.
    TakenLate(Vec<Run>, Time),
    Retry(Run),
    Pause(Duration),
}

/// What the writer should wake for on the sink's behalf, besides the waker.
pub struct Interest {
    pub stdout_writable: bool,
    pub deadline: Time,
}

pub trait Sink {
    /// Gets on with what is under way, and says how much more it can take.
    fn poll(
        &mut self,
        now: Time,
        report: &mut dyn Observer,
        feedback: &mut Vec<Feedback>,
    ) -> Result<Readiness, Stop>;

    /// Takes over lines granted at `now`, all of them even if it fails. Only follows `Readiness::Ready`.
    fn send(&mut self, batch: Vec<Run>, now: Time, report: &mut dyn Observer) -> Result<(), Stop>;

    /// Whether some of the last batch has yet to leave.
    fn is_sending(&self) -> bool;

    /// Whether nothing is under way that the end of the run must wait for.
    fn is_idle(&self) -> bool;

    fn interest(&self, now: Time) -> Interest;

    /// Tells a stalled sink when the limits would let the next line go.
    fn holds_back(&mut self, _due: Time) {}

    /// Gives back the lines that have not left.
    fn stop(&mut self, report: &mut dyn Observer) -> Vec<Run>;

    /// After `stop`, waits for what cannot be taken back.
    fn finish(&mut self, _signals: &mut Signals, _report: &mut Report) {}
}
