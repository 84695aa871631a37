//! The options of a run. These definitions also make `--help`, the completions and the man page's
//! list of options.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, ValueHint, value_parser};
use clap_complete::Shell;

use super::quantity::{self, Capacity};
use crate::bucket::Overflow;
use crate::field::Field;
use crate::model::jobs::Jobs;
use crate::model::retry::Condition;
use crate::pace::{Burst, Limit};

const EXAMPLES: &str = "\
Examples:
  cat jobs.txt | leaky --rate 10/s --capacity 300 | xargs -n1 curl
  leaky -r 10/s -j 8 urls.txt -- curl -gfsS --url '{}#'
Verbs, each with its own --help: status, set, pause, unpause, wait, add";

/// Pass lines on at an even rate, never over the limit
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    override_usage = "leaky [OPTIONS] [FILE]... [-- COMMAND [ARG]...]",
    help_template = "{about}\n{usage-heading} {usage}\n\n{all-args}{after-help}",
    after_help = EXAMPLES,
    disable_help_flag = true,
    disable_version_flag = true
)]
pub struct Args {
    #[command(flatten)]
    pub limits: LimitArgs,
    #[command(flatten)]
    pub bucket: BucketArgs,
    #[command(flatten)]
    pub input: InputArgs,
    #[command(flatten)]
    pub command: CommandArgs,
    #[command(flatten)]
    pub records: RecordArgs,
    #[command(flatten)]
    pub sharing: SharingArgs,
    #[command(flatten)]
    pub other: OtherArgs,

    #[arg(value_name = "FILE", hide = true)]
    pub files: Vec<PathBuf>,

    #[arg(last = true, value_name = "COMMAND", hide = true)]
    pub words: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Space lines evenly: 10/s, 100/2m, 1MB/s, 1/s/key
    ///
    /// Repeatable; all limits hold at once. One --rate or --quota is required.
    #[arg(short, long, value_name = "LIMIT", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::limit, allow_hyphen_values = true)]
    pub rate: Vec<Limit>,

    /// Cap every sliding window, without spacing
    ///
    /// Repeatable.
    #[arg(long, value_name = "LIMIT", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::quota, allow_hyphen_values = true)]
    pub quota: Vec<Limit>,

    /// After a rest, let this many leave at once
    ///
    /// Applies to each --rate of the same unit and scope: 40, 1000points, 5/key. Repeatable.
    #[arg(short, long, value_name = "AMOUNT", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::burst, allow_hyphen_values = true)]
    pub burst: Vec<Burst>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The bucket")]
pub struct BucketArgs {
    /// Lines that may wait, or how long [default: 30s]
    ///
    /// A duration is that long a wait at the slowest --rate in lines. The default is kept between 1
    /// and 100,000 lines, and is 100,000 with --key or with no --rate in lines.
    #[arg(short, long, value_name = "N|DURATION", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::capacity, allow_hyphen_values = true)]
    pub capacity: Option<Capacity>,

    /// If full: block (default), drop, drop-oldest, fail
    ///
    /// block stops reading. drop discards the newcomer, and drop-oldest the line that has waited
    /// longest. fail closes the input, delivers what was accepted and exits 3.
    #[arg(short, long, value_name = "POLICY")]
    #[arg(ignore_case = true, hide_possible_values = true)]
    pub overflow: Option<Overflow>,

    /// Serve the jobs that leaky add puts in this folder
    ///
    /// The worker runs until it is stopped. --capacity is how many jobs may wait on disk.
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, hide_short_help = true)]
    pub queue: Option<PathBuf>,

    /// Keep writing into a pipe whose reader lags
    #[arg(long, hide_short_help = true)]
    pub ignore_reader: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Lines and fields")]
pub struct InputArgs {
    /// Serve keys in turn: 2, name, .path, /re/, host
    ///
    /// Enables /key limits.
    #[arg(short, long, value_name = "FIELD", value_hint = ValueHint::Other)]
    pub key: Option<Field>,

    /// The field that holds each line's cost in tokens
    #[arg(long, value_name = "FIELD", value_hint = ValueHint::Other, hide_short_help = true)]
    pub cost: Option<Field>,

    /// Column separator, with CSV quoting
    ///
    /// A tab may be written \t. The default is runs of blanks.
    #[arg(short, long, value_name = "CHAR", value_hint = ValueHint::Other)]
    #[arg(value_parser = delimiter, hide_short_help = true)]
    pub delimiter: Option<u8>,

    /// The first record of each FILE names the columns
    ///
    /// It is written at the top of a new spill file and, without a command, once to stdout. Implies
    /// --fields.
    #[arg(long, hide_short_help = true)]
    pub header: bool,

    /// Lines end in NUL, in and out
    #[arg(short = '0', long, hide_short_help = true)]
    pub null: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ResumeWith {
    #[value(hide = true)]
    SameCommand,
    AnyCommand,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Commands")]
pub struct CommandArgs {
    /// Commands that may run at once [default: 1]
    ///
    /// N/key is a cap for each key, beside the overall one, whose default is then 64.
    #[arg(short, long, value_name = "N", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::jobs, allow_negative_numbers = true)]
    pub jobs: Vec<Jobs>,

    /// Fill {2}, {.id}, {amount} and {#} in COMMAND
    #[arg(long, hide_short_help = true)]
    pub fields: bool,

    /// Give the command the line on its stdin
    #[arg(long, hide_short_help = true)]
    pub stdin: bool,

    /// End a command that runs longer
    ///
    /// Its process group gets TERM, and KILL a second later.
    #[arg(long, value_name = "DURATION", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::timeout, allow_hyphen_values = true, hide_short_help = true)]
    pub timeout: Option<Duration>,

    /// More attempts for a failed command [default: 0]
    ///
    /// Without --retry-on, it says that repeating any command is safe, so --resume runs failed and
    /// unknown lines again.
    #[arg(long, value_name = "N", value_hint = ValueHint::Other, hide_short_help = true)]
    #[arg(value_parser = value_parser!(u16).range(..=10_000), allow_negative_numbers = true)]
    pub retries: Option<u16>,

    /// Repeat only these: 429, 5xx, 7, throttled, timeout, unknown, any
    ///
    /// 429 and 5xx are HTTP statuses, and 7 is an exit status. Implies --retries 3, and also
    /// decides what --resume runs again.
    #[arg(long, value_name = "LIST", value_hint = ValueHint::Other)]
    #[arg(value_delimiter = ',', hide_short_help = true)]
    pub retry_on: Vec<Condition>,

    /// Start nothing more once N jobs in a row have failed
    #[arg(long, value_name = "N", value_hint = ValueHint::Other, hide_short_help = true)]
    #[arg(value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    pub halt: Option<u32>,

    /// Show the commands and how long they would take
    ///
    /// Runs and changes nothing.
    #[arg(short = 'n', long)]
    pub dry_run: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Records")]
pub struct RecordArgs {
    /// Show progress on stderr, and a closing summary
    #[arg(short, long)]
    pub progress: bool,

    /// Append lines that were read but not delivered
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub spill: Option<PathBuf>,

    /// Append one JSON event a line
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, hide_short_help = true)]
    pub log: Option<PathBuf>,

    /// Skip what --log shows was already run
    ///
    /// --resume=any-command accepts a log that was made with another command line.
    #[arg(long, value_name = "any-command", num_args = 0..=1, require_equals = true)]
    #[arg(
        default_missing_value = "same-command",
        hide_possible_values = true,
        hide_short_help = true
    )]
    pub resume: Option<ResumeWith>,

    /// The field that identifies a job, and names it
    #[arg(long, value_name = "FIELD", value_hint = ValueHint::Other, hide_short_help = true)]
    #[arg(value_parser = spelled_field)]
    pub id: Option<(Field, String)>,

    /// Append one JSON object per job, in place of its output
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, hide_short_help = true)]
    pub results: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shared limits")]
pub struct SharingArgs {
    /// Share the limits with all runs that use NAME
    #[arg(long, value_name = "NAME", value_hint = ValueHint::Other, hide_short_help = true)]
    pub shared: Option<OsString>,

    /// Where shared limits live: a folder, or a Redis or Valkey URL
    ///
    /// The default is $LEAKY_STORE, or else $XDG_STATE_HOME/leaky.
    #[arg(long, value_name = "DIR|URL", value_hint = ValueHint::DirPath, hide_short_help = true)]
    pub store: Option<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Other")]
pub struct OtherArgs {
    /// Print no notices; errors still print
    #[arg(short, long, hide_short_help = true)]
    pub quiet: bool,

    /// Print completions for bash, zsh or fish
    #[arg(long, value_name = "SHELL", ignore_case = true)]
    #[arg(hide_possible_values = true, hide_short_help = true)]
    pub completions: Option<Shell>,

    /// Print help; --help shows every option
    #[arg(short, long, action = clap::ArgAction::Help)]
    help: Option<bool>,

    /// Print the version
    #[arg(short = 'V', long, action = clap::ArgAction::Version, hide_short_help = true)]
    version: Option<bool>,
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

fn spelled_field(text: &str) -> Result<(Field, String), String> {
    Ok((text.parse()?, text.trim().into()))
}
