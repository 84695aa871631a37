//! The command line.

mod args;
mod check;
mod config;
mod hints;
#[cfg(test)]
mod manual;
mod quantity;

use std::io::Write;

use anyhow::Result;
use clap::{Command, CommandFactory, FromArgMatches};
use clap_complete::Shell;

pub use config::{Config, Destination, Mode};

use self::args::Args;
use crate::model::exit::{Status, Stop, UsageError};

/// What the command line asks for.
pub enum Request {
    Run(Box<Config>),
    Completions(Shell),
}

/// `-h` lists its few options without the headings that group those of `--help`.
fn definition() -> Command {
    if std::env::args_os().any(|word| word == "--help") {
        return Args::command();
    }
    Args::command().help_template("{about}\n{usage-heading} {usage}\n\n{options}{after-help}")
}

pub fn parse() -> Result<Request> {
    let parsed = definition()
        .try_get_matches()
        .and_then(|matches| Args::from_arg_matches(&matches));
    // The hints come before clap's errors, which could quote the arguments of a misplaced command.
    let may_hold_slip = match &parsed {
        Ok(args) => !args.files.is_empty(),
        Err(error) => error.use_stderr(),
    };
    if may_hold_slip {
        let words: Vec<_> = std::env::args_os().skip(1).collect();
        if let Some(hint) = hints::find(&Args::command(), &words) {
            return Err(UsageError(hint).into());
        }
    }
    let args = parsed.unwrap_or_else(|error| error.exit());
    if let Some(shell) = args.other.completions {
        return Ok(Request::Completions(shell));
    }
    let config = Config::try_from(args).map_err(UsageError)?;
    Ok(Request::Run(Box::new(config)))
}

pub fn print_completions(shell: Shell) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "leaky", &mut script);
    std::io::stdout().write_all(&script).map_or_else(
        |error| Stop::of_stdout(error).into_result(),
        |()| Ok(Status::Success),
    )
}
