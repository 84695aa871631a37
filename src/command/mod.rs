//! Runs a command for a job, reads what the far side said, and delivers the command's output.

mod child;
mod children;
mod delivery;
mod headers;
mod plan;
mod printer;
mod reply;

use std::io;

pub use child::{Attempt, Recipient};
pub use children::Children;
pub use plan::Plan;
pub use printer::{Printed, Printer};

use crate::model::job::Job;
use crate::pace::Time;

/// Carries out attempts: [`Children`] in a real run, and a model of a server in the tests.
pub trait Executor {
    fn start(&mut self, job: &Job) -> io::Result<()>;

    /// Returns the attempts that have ended.
    fn poll(&mut self, now: Time) -> Vec<Attempt>;

    fn running(&self) -> usize;

    /// When to poll again, if nothing wakes the dispatcher sooner.
    fn deadline(&self) -> Time;
}
