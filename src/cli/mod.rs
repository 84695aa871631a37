//! The command line.

mod args;
mod check;
mod completions;
mod config;
mod hints;
#[cfg(test)]
mod manual;
mod quantity;
mod verbs;

use anyhow::Result;
use clap::{Command, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

pub use completions::print_completions;
pub use config::{Config, Destination, Mode};
pub use verbs::{AddRequest, JobLocation, Process, Style, Target, TurnRequest, Verb};

use self::args::{Args, LimitArgs};
use self::verbs::{VerbArgs, Verbs};
use crate::model::exit::UsageError;
use crate::shared::LimitSource;

/// What the command line asks for.
pub enum Invocation {
    Run(Box<Config>),
    Verb(Verb),
    Completions(Shell),
}

/// `-h` lists its few options without the headings that group those of `--help`.
fn definition() -> Command {
    if std::env::args_os().any(|word| word == "--help") {
        return Args::command();
    }
    Args::command().help_template("{about}\n{usage-heading} {usage}\n\n{options}{after-help}")
}

pub fn parse() -> Result<Invocation> {
    let first = std::env::args_os().nth(1).unwrap_or_default();
    if first.to_str().is_some_and(Verbs::has_subcommand) {
        let verb = Verb::try_from(VerbArgs::parse().verb).map_err(UsageError)?;
        return Ok(Invocation::Verb(verb));
    }

    let parsed = definition()
        .try_get_matches()
        .and_then(|matches| Args::from_arg_matches(&matches));
    // The hints come before clap's errors, which could quote the arguments of a misplaced command.
    let may_have_mistake = match &parsed {
        Ok(args) => args.files.iter().any(|file| hints::is_missing(file)),
        Err(error) => error.use_stderr(),
    };
    if may_have_mistake {
        let words: Vec<_> = std::env::args_os().skip(1).collect();
        if let Some(hint) = hints::find(&Args::command(), &words) {
            return Err(UsageError(hint).into());
        }
    }
    let mut args = parsed.unwrap_or_else(|error| error.exit());
    if let Some(shell) = args.other.completions {
        return Ok(Invocation::Completions(shell));
    }
    take_limits_from_name(&mut args)?;
    let config = Config::try_from(args).map_err(UsageError)?;
    Ok(Invocation::Run(Box::new(config)))
}

/// A run that is given no limits takes those that have been set for its name. They decide how its
/// input is read, so they have to be known before the run is put together.
fn take_limits_from_name(args: &mut Args) -> Result<()> {
    if !args.limits.change().is_empty() {
        return Ok(());
    }
    check::check_sharing(&args.sharing).map_err(UsageError)?;
    let Some(sharing) = args.sharing.sharing().map_err(UsageError)? else {
        return Ok(());
    };
    let state = sharing.look()?;
    if state.limit_source == LimitSource::Set {
        let change = state.ledger.rules.as_change();
        args.limits = LimitArgs {
            rate: change.rates,
            quota: change.quotas,
            burst: change.bursts,
        };
    }
    Ok(())
}
