//! Checks the arguments against each other, and makes each part's own configuration of them.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::Args;
use super::quantity::{Burst, Capacity, LARGEST_CAPACITY};
use crate::bucket::{Cutting, Order, Overflow, Policy, Receipts};
use crate::field::BuiltIn;
use crate::field::{Feed, Field, Headers, Table, Template};

use crate::input::{Input, Labels, Purpose, Repeat, Source};
use crate::limiter::shared::{Location, Name, Sharing};
use crate::model::framing::{Format, Framing};
use crate::model::history::Resume;
use crate::os::stderr::Verbosity;
use crate::pace::{Limit, Rule, Rules, Scope, Unit};
use crate::report::{CommandId, FileOptions, Show};

use crate::sink::Lag;
use crate::sink::command::Plan;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const LARGEST_DEFAULT_CAPACITY: u64 = 100_000;

const LARGEST_STREAM_CAPACITY: u64 = 4 << 20;

pub struct Config {
    pub input: Input,
    pub policy: Policy,
    pub rules: Rules,
    pub table: Table,
    pub sharing: Option<Sharing>,
    pub destination: Destination,
    pub files: FileOptions,
    pub show: Show,
    pub verbosity: Verbosity,
}

pub enum Destination {
    /// Lines are labeled only if something has to look at them one by one.
    Stdout(Lag, Option<Labels>),
    Command(Plan, Labels),
}

impl TryFrom<Args> for Config {
    type Error = String;

    fn try_from(args: Args) -> Result<Self, String> {
        check(&args)?;
        let input = input(&args);
        let rules = rules(&args)?;
        let policy = policy(&args)?;
        let headers = if args.header {
            Headers::Present
        } else {
            Headers::Absent
        };
        let table = Table::new(args.delimiter, headers);
        let destination = destination(&args, &rules, policy, &table)?;
        let command = match &destination {
            Destination::Command(plan, _) => Some(CommandId {
                program: plan.template.program(),
                digest: plan.template.digest(),
            }),
            Destination::Stdout(..) => None,
        };
        Ok(Self {
            sharing: sharing(&args)?,
            files: FileOptions {
                resume: resume(&args),
                spill: args.spill,
                log: args.log,

                format: input.format,
                table: table.clone(),
                key: args.key,
                rules: rules.clone(),
                command,
            },
            show: if args.progress {
                Show::Progress
            } else {
                Show::Nothing
            },
            verbosity: if args.quiet {
                Verbosity::ErrorsOnly
            } else {
                Verbosity::Notices
            },
            input,
            policy,
            rules,
            table,
            destination,
        })
    }
}

fn resume(args: &Args) -> Resume {
    if args.resume { Resume::Yes } else { Resume::No }
}

fn input(args: &Args) -> Input {
    let mut sources: Vec<_> = args.files.iter().cloned().map(Source::from).collect();
    if sources.is_empty() {
        sources.push(Source::Stdin);
    }
    let framing = if is_stream(args) {
        Framing::Bytes
    } else if args.null {
        Framing::Nul
    } else {
        Framing::Newline
    };
    Input {
        sources,
        format: Format {
            framing,
            delimiter: args.delimiter,
        },
    }
}

fn limits(args: &Args) -> impl Iterator<Item = &Limit> {
    args.rate.iter().chain(&args.quota)
}

/// Every field that an option names.
fn fields(args: &Args) -> impl Iterator<Item = &Field> {
    args.key.iter().chain(&args.cost)
}

/// Whether an option needs each line to be looked at on its own.
fn looks_at_lines(args: &Args) -> bool {
    fields(args).next().is_some() || args.log.is_some() || args.header || !args.command.is_empty()
}

/// Whether the input is a stream of bytes, in which lines mean nothing.
fn is_stream(args: &Args) -> bool {
    let counts_lines = args.null
        || args.capacity.is_some()
        || args
            .overflow
            .is_some_and(|overflow| overflow != Overflow::Block);
    limits(args).all(|limit| limit.unit == Unit::Bytes) && !counts_lines && !looks_at_lines(args)
}

fn policy(args: &Args) -> Result<Policy, String> {
    let is_byte_rate = |rate: &Limit| (rate.unit, rate.scope) == (Unit::Bytes, Scope::Common);
    let cuts = args.rate.iter().any(is_byte_rate) && args.command.is_empty() && !is_stream(args);
    Ok(Policy {
        cutting: if cuts {
            Cutting::LongLines
        } else {
            Cutting::Never
        },
        capacity: capacity(args)?,
        overflow: args.overflow.unwrap_or(Overflow::Block),
        order: if args.key.is_some() {
            Order::ByKey
        } else {
            Order::Arrival
        },
        receipts: if args.log.is_some() {
            Receipts::On
        } else {
            Receipts::Off
        },
    })
}

fn sharing(args: &Args) -> Result<Option<Sharing>, String> {
    let Some(name) = &args.shared else {
        return Ok(None);
    };
    let store = args
        .store
        .clone()
        .or_else(|| std::env::var_os("LEAKY_STORE"));
    Ok(Some(Sharing {
        name: Name::new(name.as_bytes()),
        location: Location::parse(store.as_deref())?,
    }))
}

fn destination(
    args: &Args,
    rules: &Rules,
    policy: Policy,
    table: &Table,
) -> Result<Destination, String> {
    let takes_lines_whole = |rule: &Rule| {
        let is_cut_for = (rule.limit.unit, rule.limit.scope) == (Unit::Bytes, Scope::Common);
        !is_cut_for || policy.cutting == Cutting::Never
    };
    let labels = |purpose| Labels {
        key: args.key.clone(),
        cost: args.cost.clone(),
        table: table.clone(),
        dear: rules.least_amounts(takes_lines_whole),
        dearest: rules.dearest_line(),
        purpose,
    };
    if !args.command.is_empty() {
        let feed = if args.stdin {
            Feed::Stdin
        } else {
            Feed::Arguments
        };
        let template = Template::new(args.command.clone(), feed)?;
        let plan = Plan {
            template: template.clone(),
            capacity: policy.capacity,
            log: args.log.clone(),
            resume: resume(args),
            jobs: args.jobs.unwrap_or(1).into(),
            retries: args.retries.unwrap_or(0),
        };
        let repeat = if plan.retries > 0 {
            Repeat::Safe
        } else {
            Repeat::Never
        };
        return Ok(Destination::Command(
            plan,
            labels(Purpose::Command(template, repeat)),
        ));
    }

    // A line's size decides whether it is cut, whether a quota refuses it, and whether it conforms.
    let size_matters = rules.count(Unit::Bytes) && !is_stream(args);
    let needs_labels = size_matters || looks_at_lines(args);
    let lag = if args.ignore_reader {
        Lag::Ignore
    } else {
        Lag::Wait
    };
    Ok(Destination::Stdout(
        lag,
        needs_labels.then(|| labels(Purpose::Stdout)),
    ))
}

/// Refuses an option that lacks what it needs, or would have no effect.
fn check(args: &Args) -> Result<(), String> {
    if let Some(name) = fields(args).find_map(Field::column_name)
        && !args.header
    {
        return Err(format!(
            "a column's name, such as '{name}', needs --header; a field is otherwise a column \
             number from 1, a JSON path such as .{name}, a /pattern/, host or line"
        ));
    }
    let limits = || limits(args);
    let counts_points = limits().any(|limit| limit.unit == Unit::Points);
    let has_column = args.header || fields(args).any(|field| matches!(field, Field::Column(_)));
    let costs_host = matches!(&args.cost, Some(Field::Name(name)) if Field::built_in(name) == Some(BuiltIn::Host));
    let piped = args.command.is_empty();
    let name = args.shared.as_ref().map(|name| name.to_string_lossy());
    let faults = [
        (
            limits().next().is_none(),
            "a limit is required, such as --rate 10/s or --quota 100/m",
        ),
        (
            args.key.is_none() && limits().any(|limit| limit.scope == Scope::Key),
            "a /key limit needs --key, as in --key host --rate 1/s/key",
        ),
        (
            counts_points && args.cost.is_none(),
            "a limit in tokens needs --cost, as in --rate 30000tokens/m --cost .tokens",
        ),
        (
            !counts_points && args.cost.is_some(),
            "--cost needs a limit that counts it, such as --rate 30000tokens/m",
        ),
        (
            costs_host && !args.header,
            "a host is not a number: use a field such as --cost 2 or --cost .tokens",
        ),
        (
            args.delimiter.is_some() && !has_column,
            "--delimiter needs a column to find, as in -d , --key 2",
        ),
        (
            piped && args.jobs.is_some(),
            "--jobs needs a command, as in --jobs 8 -- curl -g --url {}",
        ),
        (
            piped && args.retries.is_some(),
            "--retries needs a command, as in --retries 3 -- curl -gf --url {}",
        ),
        (
            piped && args.stdin,
            "--stdin needs a command, as in --stdin -- wc -c",
        ),
        (
            args.resume && (piped || args.log.is_none()),
            "--resume needs a log and a command, as in --log run.log --resume -- curl -gf --url {}",
        ),
        (
            !piped && args.ignore_reader,
            "--ignore-reader has no effect with a command: leave it out",
        ),
        (
            args.store.is_some() && name.is_none(),
            "--store needs a name, as in --shared api --store ./limits",
        ),
        (
            name.is_some_and(|name| name.is_empty() || looks_like_url(&name)),
            "--shared takes a name, as in --shared api --store redis://host",
        ),
    ];
    faults
        .iter()
        .find(|(found, _)| *found)
        .map_or(Ok(()), |(_, fault)| Err(fault.to_string()))
}

/// A name goes into file names and messages, so a store's address given by mistake must not pass for one.
fn looks_like_url(name: &str) -> bool {
    let has_password = name
        .split_once('@')
        .is_some_and(|(login, _)| login.contains(':'));
    name.contains("://") || has_password
}

fn rules(args: &Args) -> Result<Rules, String> {
    let applies =
        |burst: &Burst, rate: &Limit| (burst.unit, burst.scope) == (rate.unit, rate.scope);
    if args
        .burst
        .iter()
        .any(|burst| !args.rate.iter().any(|rate| applies(burst, rate)))
    {
        return Err(
            "a --burst needs a --rate of its unit and scope, as in -r 2/s -b 40, -r 1/s/key -b \
             5/key or -r 1MB/s -b 64KiB"
                .into(),
        );
    }
    let mut rules: Vec<_> = args.quota.iter().copied().map(Rule::quota).collect();
    for rate in &args.rate {
        let mut bursts = args.burst.iter().filter(|burst| applies(burst, rate));
        rules.push(Rule::rate(
            *rate,
            bursts.next().map_or(0, |burst| burst.amount),
        ));
        if bursts.next().is_some() {
            return Err("give one --burst for each unit and scope, as in -b 40 -b 5/key".into());
        }
    }
    Ok(Rules::new(rules))
}

fn capacity(args: &Args) -> Result<u64, String> {
    let unit = if is_stream(args) {
        Unit::Bytes
    } else {
        Unit::Lines
    };
    let lines_in = |wait: Duration| {
        let rates = args.rate.iter().filter(|rate| rate.unit == unit);
        let lines = rates.map(|rate| {
            wait.as_nanos().saturating_mul(rate.amount.into()) / rate.period.as_nanos()
        });
        lines
            .min()
            .map(|lines| u64::try_from(lines).unwrap_or(u64::MAX))
    };
    match args.capacity {
        Some(Capacity::Lines(lines)) => Ok(lines),
        Some(Capacity::Wait(wait)) => match lines_in(wait) {
            None => Err(
                "a --capacity in time needs a --rate in lines; give a count, such as --capacity \
                 300"
                .into(),
            ),
            Some(lines) if lines > LARGEST_CAPACITY => Err(format!(
                "that --capacity is {lines} lines, and the most is 10,000,000 (--capacity 10M)"
            )),
            Some(lines) => Ok(lines),
        },
        None if unit == Unit::Bytes => Ok(lines_in(DEFAULT_WAIT)
            .unwrap_or(u64::MAX)
            .clamp(1, LARGEST_STREAM_CAPACITY)),
        None => {
            let lines = lines_in(DEFAULT_WAIT).filter(|_| args.key.is_none());
            Ok(lines.unwrap_or(u64::MAX).clamp(1, LARGEST_DEFAULT_CAPACITY))
        }
    }
}

#[cfg(test)]
impl Config {
    pub fn of(arguments: &str) -> Self {
        let words = std::iter::once("leaky").chain(arguments.split_whitespace());
        Self::try_from(<Args as clap::Parser>::parse_from(words)).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_follows_the_slowest_rate_in_lines() {
        for (arguments, capacity) in [
            ("-r 10/s", 300),
            ("-r 10/s -c 1m", 600),
            ("-r 10/s -r 60/m -r 1B/h", 30),
            ("-r 1/h", 1),
            ("-r 1M/s", 100_000),
            ("-r 1M/s -c 2s", 2_000_000),
            ("-r 10/s -k 1", 100_000),
            ("-r 10/s -k 1 -c 30s", 300),
            ("--quota 10/s", 100_000),
            ("-r 10/s -c 0", 0),
        ] {
            assert_eq!(
                Config::of(arguments).policy.capacity,
                capacity,
                "{arguments}"
            );
        }
    }

    #[test]
    fn the_same_limits_read_the_same_in_any_order_and_spelling() {
        let text = "--rate 10/1s --burst 5 --quota 100/120s --rate 1/1s/key";
        for arguments in [
            "-k 1 -r 10/s -b 5 --quota 100/2m -r 1/s/key",
            "-r 1/key --quota 100/120s -b 5 -r 10 -k 2",
        ] {
            assert_eq!(Config::of(arguments).rules.to_string(), text);
        }
    }
}
