//! The options of a run. These definitions also make `--help`, the completions and the man page's
//! list of options.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, ValueHint, value_parser};
use clap_complete::Shell;
use regex::bytes::Regex;

use super::quantity::{self, Capacity, Total};
use crate::bucket::Overflow;
use crate::field::Field;
use crate::journal::policy::Condition;
use crate::model::caps::Concurrency;
use crate::pace::{Burst, Limit};

const EXAMPLES: &str = "\
Examples:
  cat jobs.txt | leaky --rate 10/s --capacity 300 | xargs -n1 curl
  leaky -r 10/s -j 8 urls.txt -- curl -sS {}
Verbs: status, set, pause, unpause, wait, add, results, retry, confirm, cancel";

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
    /// Give it more than once to keep to several limits.
    #[arg(short, long, value_name = "LIMIT", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::rate, allow_hyphen_values = true)]
    pub rate: Vec<Limit>,

    /// Allow this many in any period, with no spacing
    ///
    /// The period is a sliding window. It may be given more than once, and together with --rate.
    #[arg(long, value_name = "LIMIT", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::quota, allow_hyphen_values = true)]
    pub quota: Vec<Limit>,

    /// After a rest, let this many leave at once
    ///
    /// It applies to each --rate that has the same unit and is likewise overall or per key: 40,
    /// 1000points, 5/key. It may be given more than once.
    #[arg(short, long, value_name = "AMOUNT", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::burst, allow_hyphen_values = true)]
    pub burst: Vec<Burst>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Waiting lines")]
pub struct BucketArgs {
    /// Lines that may wait, or how long [default: 30s]
    ///
    /// A duration means the lines that leave in that time at the slowest --rate in lines, so 30s at
    /// 10/s is 300. The default is at least 1 line and at most 100,000. It is 100,000 with --key,
    /// or if no --rate counts lines. With --queue and --key, N/key caps the waiting jobs of each
    /// key, and may be given beside an overall capacity.
    #[arg(short, long, value_name = "N|DURATION", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::capacity, allow_hyphen_values = true)]
    pub capacity: Vec<Capacity>,

    /// If full: block (default), drop, drop-oldest, fail
    ///
    /// With block, leaky stops reading until there is room. With drop, it discards the new line,
    /// and with drop-oldest the line that has waited longest. With fail, it closes the input,
    /// delivers what it has accepted and exits 3.
    #[arg(short, long, value_name = "POLICY")]
    #[arg(ignore_case = true, hide_possible_values = true)]
    pub overflow: Option<Overflow>,

    /// Serve the jobs that 'leaky add' puts in this folder
    ///
    /// leaky then runs until it is stopped or drained, and --capacity is how many jobs may wait on disk.
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, hide_short_help = true)]
    pub queue: Option<PathBuf>,

    /// With --queue, exit once no job waits or runs
    #[arg(long, hide_short_help = true)]
    pub drain: bool,

    /// Keep writing into a pipe even if its reader falls behind
    #[arg(long, hide_short_help = true)]
    pub ignore_reader: bool,
}

impl BucketArgs {
    pub fn overall_capacity(&self) -> Option<Capacity> {
        let mut all = self.capacity.iter().copied();
        all.find(|capacity| !matches!(capacity, Capacity::PerKey(_)))
    }

    pub fn key_capacity(&self) -> Option<u64> {
        self.capacity.iter().find_map(|capacity| match capacity {
            Capacity::PerKey(jobs) => Some(*jobs),
            _ => None,
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Lines and fields")]
pub struct InputArgs {
    /// Group lines by a field, and serve groups in turn
    ///
    /// FIELD is a column's number or name, a .json.path, a /pattern/, host or line. A limit that
    /// ends in /key applies to each group separately.
    #[arg(short, long, value_name = "FIELD", value_hint = ValueHint::Other)]
    #[arg(value_parser = spelled_field)]
    pub key: Option<(Field, String)>,

    /// Read each line's cost from this field
    ///
    /// The cost counts against limits in tokens, such as 30000tokens/m.
    #[arg(long, value_name = "FIELD", value_hint = ValueHint::Other, hide_short_help = true)]
    pub cost: Option<Field>,

    /// Split columns at this character, with CSV quoting
    ///
    /// A tab may be written \t. By default, columns are split at runs of blanks.
    #[arg(short, long, value_name = "CHAR", value_hint = ValueHint::Other)]
    #[arg(value_parser = delimiter, overrides_with = "delimiter", hide_short_help = true)]
    pub delimiter: Option<u8>,

    /// Read column names from each FILE's header
    ///
    /// This implies --fields.
    #[arg(long, hide_short_help = true)]
    pub header: bool,

    /// End lines with NUL in place of newline, in input and output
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
    /// Write N/key to cap the commands of each key. You may give an overall number as well, whose
    /// default is then 64.
    #[arg(short, long, value_name = "N", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::jobs, allow_negative_numbers = true)]
    pub jobs: Vec<Concurrency>,

    /// Fill in fields such as {2}, {.id}, {amount} and {#} in COMMAND
    #[arg(long, hide_short_help = true)]
    pub fields: bool,

    /// Give the command the line on its standard input
    #[arg(long, hide_short_help = true)]
    pub stdin: bool,

    /// End a command that runs longer than this
    ///
    /// Its process group gets TERM, and KILL a second later. The attempt fails with status 124,
    /// though it may have taken effect.
    #[arg(long, value_name = "DURATION", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::timeout, allow_hyphen_values = true, hide_short_help = true)]
    pub timeout: Option<Duration>,

    /// Try a failed command up to N more times [default: 0]
    ///
    /// Without --retry-on, use this only if every command is safe to repeat. --resume then also
    /// repeats the jobs that failed or were cut off in an earlier run.
    #[arg(long, value_name = "N", value_hint = ValueHint::Other, hide_short_help = true)]
    #[arg(value_parser = value_parser!(u16).range(..=10_000), allow_negative_numbers = true)]
    pub retries: Option<u16>,

    /// Retry only these failures: 429, 5xx, 7, throttled, unreachable, timeout, unknown, transient, any
    ///
    /// 429 and 5xx are HTTP statuses, and 7 is an exit status. This implies --retries 3, and also
    /// decides what --resume runs again.
    #[arg(long, value_name = "LIST", value_hint = ValueHint::Other)]
    #[arg(value_delimiter = ',', hide_short_help = true)]
    pub retry_on: Vec<Condition>,

    /// Take an attempt for throttled if its output matches this pattern
    ///
    /// The first 64 KiB of stdout and of stderr are searched, on a success too. A group named wait
    /// gives the time to wait. This adds throttled to --retry-on, unless --retries is given alone.
    /// It may be given more than once.
    #[arg(long, value_name = "PATTERN", value_hint = ValueHint::Other, hide_short_help = true)]
    #[arg(value_parser = throttling_pattern, allow_hyphen_values = true)]
    pub throttled_if: Vec<Regex>,

    /// How long to wait for a far side that is down [default: 2m]
    ///
    /// The jobs that wait then stay undelivered, and leaky exits 4. A worker without --drain waits
    /// for ever by default.
    #[arg(long, value_name = "DURATION", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::timeout, allow_hyphen_values = true, hide_short_help = true)]
    pub give_up_after: Option<Duration>,

    /// Start nothing more once N jobs in a row have failed
    ///
    /// Running commands finish, and leaky exits 4.
    #[arg(long, value_name = "N", value_hint = ValueHint::Other, hide_short_help = true)]
    #[arg(value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    pub halt: Option<u32>,

    /// Show the commands and how long they would take
    ///
    /// Nothing is run or changed.
    #[arg(short = 'n', long)]
    pub dry_run: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Progress and records")]
pub struct RecordArgs {
    /// Show progress on stderr, and a closing summary
    #[arg(short, long)]
    pub progress: bool,

    /// Expect this much input, in lines or bytes: 5000, 20MB
    ///
    /// This gives a pipe the share done and the ETA that a FILE has. With no unit it counts bytes in
    /// a stream, and lines otherwise. A wrong size changes nothing else.
    #[arg(short, long, value_name = "N", value_hint = ValueHint::Other, hide_short_help = true)]
    #[arg(value_parser = quantity::size, allow_hyphen_values = true)]
    pub size: Option<Total>,

    /// Save lines that were read but not delivered
    ///
    /// They are appended to FILE.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub spill: Option<PathBuf>,

    /// Append a JSON record of each event to FILE
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, hide_short_help = true)]
    pub log: Option<PathBuf>,

    /// Skip the jobs that --log shows have already run
    ///
    /// With =any-command, accept a log that was made with a different command.
    #[arg(long, value_name = "any-command", num_args = 0..=1, require_equals = true)]
    #[arg(
        default_missing_value = "same-command",
        overrides_with = "resume",
        hide_possible_values = true,
        hide_short_help = true
    )]
    pub resume: Option<ResumeWith>,

    /// Identify each job by this field, for --resume and in messages
    #[arg(long, value_name = "FIELD", value_hint = ValueHint::Other, hide_short_help = true)]
    #[arg(value_parser = spelled_field)]
    pub id: Option<(Field, String)>,

    /// Append each job's outcome and output to FILE as JSON
    ///
    /// The output is then not printed.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, hide_short_help = true)]
    pub results: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shared limits")]
pub struct SharingArgs {
    /// Share the limits with all runs that use NAME
    #[arg(long, value_name = "NAME", value_hint = ValueHint::Other, hide_short_help = true)]
    pub shared: Option<OsString>,

    /// Keep shared limits in this folder, or on this Redis or Valkey server
    ///
    /// The default is $LEAKY_STORE, or else $XDG_STATE_HOME/leaky.
    #[arg(long, value_name = "DIR|URL", value_hint = ValueHint::DirPath, hide_short_help = true)]
    pub store: Option<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Other")]
pub struct OtherArgs {
    /// Print errors, but no notices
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

fn throttling_pattern(text: &str) -> Result<Regex, String> {
    let pattern = Regex::new(text).map_err(|error| error.to_string())?;
    if pattern.is_match(b"") {
        return Err("it matches any output, so every job would be repeated".into());
    }
    Ok(pattern)
}

fn spelled_field(text: &str) -> Result<(Field, String), String> {
    Ok((text.parse()?, text.trim().into()))
}
