//! Carries out the verbs.

mod status;

use std::fmt::Display;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use crate::cli::{Target, Turn, Verb};
use crate::control::{self, Request};
use crate::limiter::shared::{self, Waited};
use crate::model::digest::Digest;
use crate::model::exit::{Status, Stop};
use crate::os::stderr::Stderr;
use crate::pace::{Charge, Cost};

pub fn carry_out(verb: Verb) -> Result<Status> {
    match verb {
        Verb::Status(target, style) => return status::show(target, style),
        Verb::Wait(turn) => return wait(turn),
        Verb::Set(Target::Run(pid), limits, jobs) => steer(pid, &Request::Set { limits, jobs })?,
        Verb::Pause(Target::Run(pid)) => steer(pid, &Request::Pause)?,
        Verb::Unpause(Target::Run(pid)) => steer(pid, &Request::Unpause)?,
        Verb::Set(Target::Name(name), change, _) => name.set(&change)?,
        Verb::Clear(name) => name.clear()?,
        Verb::Pause(Target::Name(name)) => name.pause()?,
        Verb::Unpause(Target::Name(name)) => name.unpause()?,
    }
    Ok(Status::Success)
}

fn steer(pid: Option<u32>, request: &Request) -> Result<()> {
    control::find(pid)?.ask(request)?;
    Ok(())
}

fn wait(turn: Turn) -> Result<Status> {
    let key = turn
        .key
        .map(|key| Digest::of(key.as_bytes()))
        .unwrap_or_default();
    let charge = Charge::new(
        key.into(),
        Cost {
            lines: 1,
            bytes: 0,
            points: turn.points,
        },
    );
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
