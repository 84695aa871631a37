//! leaky: a leaky bucket for shell pipelines.
//!
//! ```text
//!                      ┌─> writer ─────> sink ─────> stdout
//! input ──> bucket ──> ┤     │
//!             │        └─> dispatcher ─> commands
//!          limiter           │
//!                            └─> journal, report
//! ```
//!
//! The reader thread ([`input`]) sends lines into a bounded channel, which is the [`bucket`]. One of
//! two engines takes them out as fast as the [`limiter`] allows: the [`writer`] hands them to a
//! [`sink`], and the dispatcher ([`dispatch`]) runs a command for each. [`run`] puts them together.
//!
//! Each row imports only rows below it.
//!
//! | In `src` | Job |
//! |---|---|
//! | `run.rs` | Puts a run together from its configuration |
//! | `verbs/` | Carries out the verbs, such as `status`, `add` and `results` |
//! | `cli/` | Turns arguments into each part's configuration, and makes the help and the completions |
//! | `writer/` | Sends lines to the sink, one step at a time |
//! | `dispatch/` | Takes each job from its turn to its end, with its retries and the circuit breaker |
//! | `engine/` | Has what both share: the loop that sleeps between steps, and the steering |
//! | `input/` | Reads lines, CSV records, raw bytes or a queue's jobs on a thread of its own, and labels them |
//! | `command/` | Runs commands, and reads what the far side said |
//! | `sink/` | Writes to standard output, or to nowhere in a dry run |
//! | `report/` | Turns one stream of events into messages and progress |
//! | `journal/` | Keeps each job's history, in a batch's log or in a queue, and recovers it |
//! | `records/` | Appends to the log, the results and the spill file |
//! | `shared/` | Books leases in a store that other processes use too |
//! | `control/` | Lets a verb reach a run through a socket |
//! | `limiter/` | Decides which lines may leave now |
//! | `bucket/` | Holds the waiting lines, handles overflow, and gives keys their turns |
//! | `field/` | Finds a field in a line, and fills fields into a command |
//! | `table/` | Reads a file as rows, and finds its header |
//! | `model/` | Defines chunks, jobs and events |
//! | `text/` | Spells amounts and lines for people |
//! | `os/` | Wraps the clock, signals, processes and descriptors |
//! | `pace/` | Does the arithmetic, with no clock or I/O |
//!
//! | Word | Meaning |
//! |---|---|
//! | chunk | Consecutive lines that travel together in one buffer |
//! | job, attempt | A line that a command is run for, and one such run |
//! | key, cost | The field that groups lines, and what a line counts for: lines, bytes and points |
//! | limit, rule | So much per period, and that limit enforced as a rate (even) or a quota (at once) |
//! | account, ledger | What one key or all lines have spent, and every account with the rules |
//! | turn | The time at which the limits let a line leave |
//! | lease | A turn that has been booked in a shared store, and expires if it is not used |
//! | slot | Room for one running command under `--jobs` |
//! | far side | The service that the commands call. Under `/key` limits, each key has its own |
//! | transient failure | Throttling, no connection, a 5xx or a timeout. Any other outcome is an answer |
//! | outage | The time for which a far side's circuit breaker is open |
//! | feedback | The end of an attempt, as evidence of the pace that the far side takes |
//! | journal | The record of each job's state: a batch's log, or a queue's database |
//! | worker, orphan | The run that serves a queue, and a command that has outlived a killed run |
//! | consumer | The process that reads standard output. The manual calls it the reader |
//! | spill | To write undelivered lines to the file of `--spill` |
//! | verb | A subcommand, such as `status` |
//! | settle | To retry, cancel or confirm a job, which only a person does |

#![deny(unsafe_code)]

mod bucket;
mod cli;
mod command;
mod control;
mod dispatch;
mod engine;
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
#[cfg(test)]
mod seeds;
mod shared;
mod sink;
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
    signals::survive_file_size_limit();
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
