//! Makes each part's own configuration of the arguments.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::args::{Args, LimitArgs, ResumeWith, SharingArgs};
use super::check::check;
use super::quantity::{Capacity, LARGEST_CAPACITY};
use crate::bucket::{Cutting, Order, Overflow, Policy, Receipts};
use crate::field::{Braces, Feed, Field, Headers, Schema, Table, Template};
use crate::input::{Input, Labels, Purpose, Source};
use crate::limiter::shared::{Location, Name, Sharing};
use crate::model::framing::{Format, Framing};
use crate::model::history::{Repeat, Resume};
use crate::model::jobs::Caps;
use crate::model::retry::{Failure, RetryPolicy};
use crate::os::stderr::Verbosity;
use crate::pace::{Change, Limit, Rule, Rules, Scope, Unit};
use crate::queue::{Queue, Service};
use crate::report::{CommandId, FileOptions, Show};
use crate::sink::Lag;
use crate::sink::command::Plan;
use crate::writer::Abilities;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const LARGEST_DEFAULT_CAPACITY: u64 = 100_000;
const LARGEST_STREAM_CAPACITY: u64 = 4 << 20;

/// How many of a queue's jobs are read ahead, unless they are to be served by key.
const QUEUE_READ_AHEAD: u64 = 1024;

const RETRIES_WITH_A_LIST: u16 = 3;

/// The overall cap on commands when only one for each key is given.
const JOBS_BESIDE_KEY_CAP: usize = 64;

pub struct Config {
    pub input: Input,
    pub queue: Option<Service>,
    pub schema: Schema,
    pub policy: Policy,
    pub rules: Rules,
    pub sharing: Option<Sharing>,
    pub destination: Destination,
    pub files: FileOptions,
    pub mode: Mode,
    pub abilities: Abilities,
    pub show: Show,
    pub verbosity: Verbosity,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Real,
    Dry,
}

pub enum Destination {
    /// Lines are labeled only if something has to look at them one by one.
    Stdout(Lag, Option<Labels>),
    Command(Box<Plan>, Labels),
}

impl Destination {
    pub fn labels(&self) -> Option<&Labels> {
        match self {
            Self::Stdout(_, labels) => labels.as_ref(),
            Self::Command(_, labels) => Some(labels),
        }
    }
}

impl TryFrom<Args> for Config {
    type Error = String;

    fn try_from(args: Args) -> Result<Self, String> {
        check(&args)?;
        let input = args.input();
        let schema = args.schema();
        let rules = args.limits.rules()?;
        let policy = args.policy()?;
        let destination = args.destination(&rules, policy, &schema)?;
        let command = match &destination {
            Destination::Command(plan, _) => Some(CommandId {
                program: plan.template.program(),
                digest: plan.template.digest(),
            }),
            Destination::Stdout(..) => None,
        };
        let abilities = args.abilities(&rules, command.as_ref());
        let queue = args.queue(input.format.framing)?;
        let files = FileOptions {
            resume: args.resume(),
            retry: args.retry(),
            spill: args.records.spill,
            log: args.records.log,
            results: args.records.results,
            id_field: args.records.id.map(|(_, spelling)| spelling),
            format: input.format,
            schema: schema.clone(),
            rules: rules.clone(),
            command,
        };
        Ok(Self {
            sharing: args.sharing.sharing()?,
            mode: if args.command.dry_run {
                Mode::Dry
            } else {
                Mode::Real
            },
            show: if args.records.progress {
                Show::Progress
            } else {
                Show::Nothing
            },
            verbosity: if args.other.quiet {
                Verbosity::ErrorsOnly
            } else {
                Verbosity::Notices
            },
            input,
            queue,
            schema,
            policy,
            rules,
            destination,
            files,
            abilities,
        })
    }
}

impl Args {
    /// Every field that an option names.
    pub(super) fn fields(&self) -> impl Iterator<Item = &Field> {
        let id = self.records.id.as_ref().map(|(field, _)| field);
        self.input.key.iter().chain(&self.input.cost).chain(id)
    }

    /// Whether an option needs each line to be looked at on its own.
    fn looks_at_lines(&self) -> bool {
        self.fields().next().is_some()
            || self.records.log.is_some()
            || self.input.header
            || self.bucket.queue.is_some()
            || !self.words.is_empty()
    }

    /// Whether the input is a stream of bytes, in which lines mean nothing.
    fn is_stream(&self) -> bool {
        let counts_lines =
            self.input.null || self.bucket.capacity.is_some() || self.overflow() != Overflow::Block;
        self.limits.all().all(|limit| limit.unit == Unit::Bytes)
            && !counts_lines
            && !self.looks_at_lines()
    }

    fn overflow(&self) -> Overflow {
        self.bucket.overflow.unwrap_or(Overflow::Block)
    }

    fn resume(&self) -> Resume {
        match self.records.resume {
            None => Resume::No,
            Some(ResumeWith::SameCommand) => Resume::SameCommand,
            Some(ResumeWith::AnyCommand) => Resume::AnyCommand,
        }
    }

    fn retry(&self) -> RetryPolicy {
        let conditions = self.command.retry_on.clone();
        let default = if conditions.is_empty() {
            0
        } else {
            RETRIES_WITH_A_LIST
        };
        RetryPolicy {
            retries: self.command.retries.unwrap_or(default),
            conditions,
        }
    }

    fn input(&self) -> Input {
        let mut sources: Vec<_> = self.files.iter().cloned().map(Source::from).collect();
        if sources.is_empty() && self.bucket.queue.is_none() {
            sources.push(Source::Stdin);
        }
        let framing = if self.is_stream() {
            Framing::Bytes
        } else if self.input.null {
            Framing::Nul
        } else {
            Framing::Newline
        };
        Input {
            sources,
            format: Format {
                framing,
                delimiter: self.input.delimiter,
            },
        }
    }

    fn schema(&self) -> Schema {
        let headers = if self.input.header {
            Headers::Present
        } else {
            Headers::Absent
        };
        Schema {
            table: Table::new(self.input.delimiter, headers),
            key: self.input.key.clone(),
            id: self.records.id.clone().map(|(field, _)| field),
        }
    }

    fn policy(&self) -> Result<Policy, String> {
        let cuts =
            self.limits.rate.iter().any(is_cut_for) && self.words.is_empty() && !self.is_stream();
        let has_receipts = self.records.log.is_some() && !self.command.dry_run;
        Ok(Policy {
            capacity: self.lines_in_memory()?,
            overflow: self.overflow(),
            order: if self.input.key.is_some() {
                Order::ByKey
            } else {
                Order::Arrival
            },
            receipts: if has_receipts {
                Receipts::On
            } else {
                Receipts::Off
            },
            cutting: if cuts {
                Cutting::LongLines
            } else {
                Cutting::Never
            },
        })
    }

    fn abilities(&self, rules: &Rules, command: Option<&CommandId>) -> Abilities {
        let is_measured =
            |unit: &Unit| rules.count(*unit) || *unit == Unit::Lines && !self.is_stream();
        let mut scopes = vec![Scope::Common];
        if self.input.key.is_some() {
            scopes.push(Scope::Key);
        }
        Abilities {
            units: [Unit::Lines, Unit::Bytes, Unit::Points]
                .into_iter()
                .filter(is_measured)
                .collect(),
            scopes,
            program: command.map(|command| command.program.clone()),
            shared: self
                .sharing
                .shared
                .as_ref()
                .map(|name| name.to_string_lossy().into()),
        }
    }

    fn queue(&self, framing: Framing) -> Result<Option<Service>, String> {
        let Some(folder) = self.bucket.queue.clone() else {
            return Ok(None);
        };
        let capacity = self.bucket.capacity.map(|_| self.capacity()).transpose()?;
        if capacity == Some(0) {
            return Err("--queue needs a --capacity of at least 1, or it would take no job".into());
        }
        Ok(Some(Service {
            folder,
            capacity,
            repeat: self.repeat(),
            framing,
        }))
    }

    fn repeat(&self) -> Repeat {
        if self.retry().resumes_after(Failure::Unknown) {
            Repeat::Safe
        } else {
            Repeat::Never
        }
    }

    /// A queue's own capacity is for the jobs on disk.
    fn lines_in_memory(&self) -> Result<u64, String> {
        Ok(match (&self.bucket.queue, &self.input.key) {
            (None, _) => self.capacity()?,
            (Some(_), Some(_)) => self.capacity()?.max(LARGEST_DEFAULT_CAPACITY),
            (Some(_), None) => QUEUE_READ_AHEAD,
        })
    }

    fn capacity(&self) -> Result<u64, String> {
        let unit = if self.is_stream() {
            Unit::Bytes
        } else {
            Unit::Lines
        };
        let sent_in = |wait: Duration| {
            let rates = self.limits.rate.iter().filter(|rate| rate.unit == unit);
            let amounts = rates.map(|rate| {
                wait.as_nanos().saturating_mul(rate.amount.into()) / rate.period.as_nanos()
            });
            amounts
                .min()
                .map(|amount| u64::try_from(amount).unwrap_or(u64::MAX))
        };
        match self.bucket.capacity {
            Some(Capacity::Lines(lines)) => Ok(lines),
            Some(Capacity::Wait(wait)) => match sent_in(wait) {
                None => Err(
                    "a --capacity in time needs a --rate in lines; give a count, such as \
                     --capacity 300"
                        .into(),
                ),
                Some(lines) if lines > LARGEST_CAPACITY => Err(format!(
                    "that --capacity is {lines} lines, and the most is 10,000,000 (--capacity 10M)"
                )),
                Some(lines) => Ok(lines),
            },
            None if self.input.key.is_some() => Ok(LARGEST_DEFAULT_CAPACITY),
            None => {
                let largest = if unit == Unit::Bytes {
                    LARGEST_STREAM_CAPACITY
                } else {
                    LARGEST_DEFAULT_CAPACITY
                };
                Ok(sent_in(DEFAULT_WAIT).unwrap_or(largest).clamp(1, largest))
            }
        }
    }

    fn destination(
        &self,
        rules: &Rules,
        policy: Policy,
        schema: &Schema,
    ) -> Result<Destination, String> {
        let takes_lines_whole =
            |rule: &Rule| policy.cutting == Cutting::Never || !is_cut_for(&rule.limit);
        let labels = |purpose| Labels {
            schema: schema.clone(),
            cost: self.input.cost.clone(),
            dear: rules.least_amounts(takes_lines_whole),
            dearest: rules.dearest_line(),
            purpose,
        };
        if !self.words.is_empty() {
            let plan = self.plan(policy, schema)?;
            let purpose = Purpose::Command(plan.template.clone(), self.repeat());
            return Ok(Destination::Command(Box::new(plan), labels(purpose)));
        }

        // A line's size decides whether it is cut, whether a quota refuses it, and whether it conforms.
        let size_matters = rules.count(Unit::Bytes) && !self.is_stream();
        let needs_labels = size_matters || self.looks_at_lines();
        let lag = if self.bucket.ignore_reader {
            Lag::Ignore
        } else {
            Lag::Wait
        };
        Ok(Destination::Stdout(
            lag,
            needs_labels.then(|| labels(Purpose::Stdout)),
        ))
    }

    fn plan(&self, policy: Policy, schema: &Schema) -> Result<Plan, String> {
        let command = &self.command;
        let feed = if command.stdin {
            Feed::Stdin
        } else {
            Feed::Arguments
        };
        let braces = if command.fields || self.input.header {
            Braces::Fields
        } else {
            Braces::LineOnly
        };
        let template = Template::new(self.words.clone(), feed, braces).map_err(|error| error.0)?;

        let has_key_cap = command.jobs.iter().any(|jobs| jobs.scope == Scope::Key);
        let defaults = Caps {
            overall: if has_key_cap { JOBS_BESIDE_KEY_CAP } else { 1 },
            per_key: usize::MAX,
        };
        let queue = self.bucket.queue.as_deref();
        Ok(Plan {
            template,
            schema: schema.clone(),
            caps: defaults.with(&command.jobs),
            retry: self.retry(),
            timeout: command.timeout,
            halt: command.halt,
            capacity: policy.capacity,
            anchor: queue.map(Queue::anchor).or(self.records.log.clone()),
            resume: queue.map_or(self.resume(), |_| Resume::AnyCommand),
        })
    }
}

/// Whether long lines leave in pieces for the sake of a rate with this limit.
fn is_cut_for(limit: &Limit) -> bool {
    (limit.unit, limit.scope) == (Unit::Bytes, Scope::Common)
}

impl SharingArgs {
    pub(super) fn sharing(&self) -> Result<Option<Sharing>, String> {
        let Some(name) = &self.shared else {
            return Ok(None);
        };
        let store = self
            .store
            .clone()
            .or_else(|| std::env::var_os("LEAKY_STORE"));
        Ok(Some(Sharing {
            name: Name::new(name.as_bytes()),
            location: Location::parse(store.as_deref())?,
        }))
    }
}

impl LimitArgs {
    pub(super) fn all(&self) -> impl Iterator<Item = &Limit> {
        self.rate.iter().chain(&self.quota)
    }

    pub(super) fn change(&self) -> Change {
        Change {
            rates: self.rate.clone(),
            quotas: self.quota.clone(),
            bursts: self.burst.clone(),
        }
    }

    pub(super) fn rules(&self) -> Result<Rules, String> {
        Ok(Rules::default().changed(&self.change())?)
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
