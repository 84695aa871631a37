//! Carries out the verbs.

mod add;
mod results;
mod settle;
mod status;

use std::fmt::Display;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use crate::cli::{JobLocation, Process, Target, TurnRequest, Verb};
use crate::control::{self, Request};
use crate::journal::batch::LogStore;
use crate::journal::queue::{Queue, QueueStore};
use crate::journal::settling::JobStore;
use crate::model::digest::Digest;
use crate::model::exit::{Status, Stop};
use crate::os::stderr::Stderr;
use crate::pace::{Charge, Cost};
use crate::shared::{self, Waited};

const INCOMPLETE_INPUT: &str =
    "the last run did not read all of its input, so there may be more jobs";

pub fn carry_out(verb: Verb) -> Result<Status> {
    match verb {
        Verb::Status(target, style) => status::show(target, style),
        Verb::JobStatus(location, None, style) => status::show_jobs(&location, style),
        Verb::JobStatus(location, Some(name), style) => status::show_job(&location, &name, style),
        Verb::Results(location, names) => results::print(&location, &names),
        Verb::Add(addition) => add::add(addition),
        Verb::Settle(location, choice, step) => settle::settle(&location, &choice, &step),
        Verb::Wait(turn) => wait(turn),
        Verb::Set(target, limits, jobs) => steer(target, &Request::Set { limits, jobs }),
        Verb::Clear(target) => steer(target, &Request::Clear),
        Verb::Pause(target) => steer(target, &Request::Pause),
        Verb::Unpause(target) => steer(target, &Request::Unpause),
    }
}

/// Opens a store in order to read it.
fn open_to_read(location: &JobLocation) -> Result<Box<dyn JobStore>> {
    Ok(match location {
        JobLocation::Queue(folder, key) => {
            Box::new(QueueStore::open_to_read(folder, key.as_deref())?)
        }
        JobLocation::Log(path) => Box::new(LogStore::open_to_read(path)?),
    })
}

fn steer(target: Target, request: &Request) -> Result<Status> {
    match target {
        Target::Run(Process::Only) => drop(control::find_only()?.ask(request)?),
        Target::Run(Process::WithId(pid)) => drop(control::find(pid)?.ask(request)?),
        Target::Queue(folder) => {
            if let Some(worker) = Queue::open(&folder)?.steer(request)? {
                control::find(worker)?.ask(request)?;
            }
        }
        Target::Name(name) => match request {
            Request::Set { limits, .. } => name.set(limits)?,
            Request::Clear => name.clear()?,
            Request::Pause => name.pause()?,
            Request::Unpause => name.unpause()?,
            Request::Status => {}
        },
    }
    Ok(Status::Success)
}

fn wait(turn: TurnRequest) -> Result<Status> {
    let key = turn.key.map(|key| Digest::of(key.as_bytes()));
    let cost = Cost {
        lines: 1,
        bytes: 0,
        points: turn.points,
    };
    let charge = Charge::new(key.unwrap_or_default().into(), cost);
    match shared::wait(&turn.sharing, turn.rules, charge, turn.timeout)? {
        Waited::Now => return Ok(Status::Success),
        Waited::TooFar(wait) => {
            // Rounding up makes sure that the turn has come after that long.
            print(format_args!("{:.3}", wait.as_secs_f64() + 0.0005))?;
        }
        Waited::OverQuota => Stderr::default().say("the turn costs more than the whole quota"),
    }
    Ok(Status::Rejected)
}

/// Prints a line on stdout.
fn print(line: impl Display) -> Result<Status> {
    match writeln!(std::io::stdout(), "{line}") {
        Ok(()) => Ok(Status::Success),
        Err(error) => Stop::of_stdout(error).into_result(),
    }
}
