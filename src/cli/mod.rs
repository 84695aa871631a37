//! The command line. These definitions also make `--help`, the completions and the man page's options.

mod config;
mod hints;
#[cfg(test)]
mod manual;
mod quantity;

use std::ffi::OsString;
use std::path::PathBuf;

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, ValueHint, value_parser};
use clap_complete::Shell;

pub use config::{Config, Destination};

use self::quantity::{Burst, Capacity};
use crate::bucket::Overflow;
use crate::field::Field;
use crate::model::exit::{Status, Stop, UsageError};
use crate::pace::Limit;

/// What the command line asks for.
pub enum Request {
    Run(Box<Config>),
    Completions(Shell),
}

pub fn parse() -> Result<Request> {
    let parsed = Args::try_parse();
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
    if let Some(shell) = args.completions {
        return Ok(Request::Completions(shell));
    }
    let config = Config::try_from(args).map_err(UsageError)?;
    Ok(Request::Run(Box::new(config)))
}

pub fn print_completions(shell: Shell) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "leaky", &mut script);
    match std::io::stdout().write_all(&script) {
        Ok(()) => Ok(Status::Success),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Status::of(&Stop::ConsumerGone)),
        Err(error) => Err(error).context("cannot write to standard output"),
    }
}

/// Pass lines on at an even rate, never over the limit
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    override_usage = "leaky [OPTIONS] [FILE]... [-- COMMAND [ARG]...]",
    help_template = "{about}\n{usage-heading} {usage}\n\n{options}{after-help}",
    after_long_help = "Example: leaky --rate 10/s urls.txt -- curl -gfsS --url '{}#'\nThe manual, \
                       leaky(1), has the rest."
)]
pub struct Args {
    /// Space lines evenly: 10/s, 100/2m, 1MB/s, 1/s/key
    ///
    /// Repeatable; all limits hold at once. One --rate or --quota is required.
    #[arg(short, long, value_name = "LIMIT", value_parser = quantity::limit, allow_hyphen_values = true)]
    rate: Vec<Limit>,

    /// Cap every sliding window, without spacing
    ///
    /// Repeatable.
    #[arg(long, value_name = "LIMIT", value_parser = quantity::quota, allow_hyphen_values = true)]
    quota: Vec<Limit>,

    /// Let this much leave at once after a rest
    ///
    /// Applies to each --rate of the same unit and scope: 40, 1000points, 5/key. Repeatable.
    #[arg(short, long, value_name = "AMOUNT", value_parser = quantity::burst, allow_hyphen_values = true)]
    burst: Vec<Burst>,

    /// Lines that may wait, or how long [default: 30s]
    ///
    /// A duration is that long a wait at the slowest --rate in lines. The default is kept between 1
    /// and 100,000 lines, and is 100,000 with --key or with no --rate in lines.
    #[arg(short, long, value_name = "N|DURATION", value_parser = quantity::capacity, allow_hyphen_values = true)]
    capacity: Option<Capacity>,

    /// If full: block (default), drop, drop-oldest, fail
    ///
    /// block stops reading. drop discards the newcomer, and drop-oldest the line that has waited
    /// longest. fail closes the input, delivers what was accepted and exits 3.
    #[arg(
        short,
        long,
        value_name = "POLICY",
        ignore_case = true,
        hide_possible_values = true
    )]
    overflow: Option<Overflow>,

    /// Show progress on stderr, and a closing summary
    #[arg(short, long)]
    progress: bool,

    /// Append lines that were read but not delivered
    #[arg(long, value_name = "FILE")]
    spill: Option<PathBuf>,

    /// Append one JSON event a line
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,

    /// Serve keys in turn: 2, name, .path, /re/, host
    ///
    /// Enables /key limits.
    #[arg(short, long, value_name = "FIELD")]
    key: Option<Field>,

    /// Where each line's cost in tokens stands
    #[arg(long, value_name = "FIELD")]
    cost: Option<Field>,

    /// Column separator, with CSV quoting
    ///
    /// A tab may be written \t. The default is runs of blanks.
    #[arg(short, long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,

    /// The first record of each FILE names the columns
    ///
    /// It is written once to stdout, and at the top of a new spill file.
    #[arg(long, hide_short_help = true)]
    header: bool,

    /// Commands that may run at once [default: 1]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=10_000), allow_negative_numbers = true)]
    jobs: Option<u16>,

    /// More attempts for a failed command [default: 0]
    ///
    /// Also says that repeating a command is safe, so --resume runs failed and unknown lines again.
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(..=10_000), allow_negative_numbers = true)]
    retries: Option<u16>,

    /// Skip what --log shows was already run
    #[arg(long)]
    resume: bool,

    /// Give the command the line on its stdin
    #[arg(long)]
    stdin: bool,

    /// Share the limits with all runs that use NAME
    #[arg(long, value_name = "NAME")]
    shared: Option<OsString>,

    /// Where shared limits live: a folder, or a Redis or Valkey URL
    ///
    /// The default is $LEAKY_STORE, or else $XDG_STATE_HOME/leaky.
    #[arg(long, value_name = "DIR|URL", value_hint = ValueHint::DirPath, hide_short_help = true)]
    store: Option<OsString>,

    /// Lines end in NUL, in and out
    #[arg(short = '0', long)]
    null: bool,

    /// Print no notices; errors still print
    #[arg(short, long)]
    quiet: bool,

    /// Keep writing into a pipe whose reader lags
    #[arg(long, hide_short_help = true)]
    ignore_reader: bool,

    /// Print completions for bash, zsh or fish
    #[arg(
        long,
        value_name = "SHELL",
        ignore_case = true,
        hide_possible_values = true,
        hide_short_help = true
    )]
    pub completions: Option<Shell>,

    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.to_ascii_lowercase().as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(text.as_bytes()[0]),
        _ => {
            Err("a delimiter is one ASCII character other than a quote, such as , or ';' or '\\t'")
        }
    }
}
