//! leaky: a leaky bucket for shell pipelines.
//!
//! ```text
//! input ──> bucket ──> writer ──> sink
//!                       │   └──> report
//!                    limiter
//! ```
//!
//! The reader thread ([`input`]) sends lines into a bounded channel, which is the [`bucket`]. The
//! [`writer`] takes them out as fast as the [`limiter`] allows, and hands them to a [`sink`].
//! [`run`] puts them together.

#![deny(unsafe_code)]

mod bucket;
mod cli;
mod command;
mod control;
mod field;
mod input;
mod journal;
mod limiter;
mod model;
mod os;
mod pace;
mod records;
mod report;
mod run;
mod shared;
mod sink;
#[cfg(target_os = "linux")]
mod splice;
mod table;
mod text;
mod verbs;
mod writer;

use std::process::ExitCode;

use crate::cli::Invocation;
use crate::model::exit::{Status, Stop};
use crate::os::signals;
use crate::os::stderr::Stderr;

fn main() -> ExitCode {
    let outcome = cli::parse().and_then(|request| match request {
        Invocation::Run(config) => run::run(*config),
        Invocation::Verb(verb) => verbs::carry_out(verb),
        Invocation::Completions(shell) => cli::print_completions(shell),
    });
    let status = outcome.unwrap_or_else(|error| {
        let stop = Stop::Error(error);
        Stderr::default().say(&stop);
        Status::of(&stop)
    });
    if let Status::Signal(signal) = status {
        signals::die_of(signal);
    }
    status.code().into()
}
