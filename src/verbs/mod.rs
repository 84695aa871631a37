//! Carries out the verbs.

mod add;
mod status;

use std::fmt::Display;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};

use crate::cli::{Process, Target, Verb, WantedTurn};
use crate::control::{self, Request, RunningLeaky};
use crate::model::digest::Digest;
use crate::model::exit::{Status, Stop};
use crate::os::stderr::Stderr;
use crate::pace::{Charge, Cost};
use crate::queue::Queue;
use crate::shared::{self, Waited};

pub fn carry_out(verb: Verb) -> Result<Status> {
    match verb {
        Verb::Status(target, style) => return status::show(target, style),
        Verb::JobStatus(queue, id, style) => return status::show_job(&queue, id, style),
        Verb::Add(addition) => return add::add(addition),
        Verb::Wait(turn) => return wait(turn),
        Verb::Set(Target::Run(run), limits, jobs) => steer(run, &Request::Set { limits, jobs })?,
        Verb::Pause(Target::Run(run)) => steer(run, &Request::Pause)?,
        Verb::Unpause(Target::Run(run)) => steer(run, &Request::Unpause)?,
        Verb::Set(Target::Name(name), change, _) => name.set(&change)?,
        Verb::Clear(name) => name.clear()?,
        Verb::Pause(Target::Name(name)) => name.pause()?,
        Verb::Unpause(Target::Name(name)) => name.unpause()?,
    }
    Ok(Status::Success)
}

fn steer(process: Process, request: &Request) -> Result<()> {
    find(process)?.ask(request)?;
    Ok(())
}

fn find(process: Process) -> Result<RunningLeaky> {
    match process {
        Process::Only => control::find_only(),
        Process::WithId(pid) => control::find(pid),
        Process::WorkerOf(folder) => {
            let Some(pid) = Queue::open(&folder)?.worker() else {
                bail!("no worker is running for {}", folder.display());
            };
            control::find(pid)
        }
    }
}

fn wait(turn: WantedTurn) -> Result<Status> {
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
        Waited::TooDear => Stderr::default().say("the turn costs more than the whole quota"),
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
