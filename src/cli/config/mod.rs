//! Turns the arguments into each part's own configuration.

mod capacity;
mod destination;

use std::os::unix::ffi::OsStrExt;

pub use destination::Destination;

use super::args::{Args, LimitArgs, ResumeWith, SharingArgs};
use super::check::check;
use super::quantity::{Capacity, Total};
use crate::bucket::{Cutting, Order, Overflow, Policy, Receipts, is_cut_for};
use crate::engine::Capabilities;
use crate::field::{Field, Schema};
use crate::input::{Input, Source};
use crate::journal::batch::Resume;
use crate::journal::policy::{Condition, RetryPolicy};
use crate::journal::queue::{LabelFields, Queue, QueueCapacity, WorkerConfig};
use crate::model::framing::Framing;
use crate::os::stderr::Verbosity;
use crate::pace::{Change, Learning, Limit, Rules, Scope, Unit};
use crate::records::results::Origin;
use crate::report::{FileOptions, Show, Size};
use crate::shared::{Location, Name, Sharing};
use crate::table::{Headers, Table};

pub struct Config {
    pub input: Input,
    pub queue: Option<WorkerConfig>,
    pub drains: bool,
    pub schema: Schema,
    pub policy: Policy,
    pub rules: Rules,
    pub sharing: Option<Sharing>,
    pub destination: Destination,
    pub files: FileOptions,
    pub mode: Mode,
    pub capabilities: Capabilities,
    pub show: Show,
    pub verbosity: Verbosity,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Real,
    Dry,
}

impl Config {
    /// Whether feedback from the far side changes the pace. It does with retries or a queue, but
    /// never in a dry run.
    pub fn learning(&self) -> Learning {
        match self.destination.plan().filter(|_| self.mode == Mode::Real) {
            Some(plan) if plan.retry.retries > 0 || self.queue.is_some() => Learning::On,
            _ => Learning::Off,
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
        let command = destination.command_id();
        let capabilities = args.capabilities(&rules, &destination);
        let queue = args.queue(input.framing)?;
        let files = FileOptions {
            resume: args.resume(),
            queue_anchor: args.bucket.queue.as_deref().map(Queue::anchor),
            spill: args.records.spill,
            log: args.records.log,
            results: args.records.results,
            id_field: args.records.id.map(|(_, spelling)| spelling),
            framing: input.framing,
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
            drains: args.bucket.drain,
            input,
            queue,
            schema,
            policy,
            rules,
            destination,
            files,
            capabilities,
        })
    }
}

impl Args {
    /// Every field that an option names.
    pub(super) fn fields(&self) -> impl Iterator<Item = &Field> {
        let [key, id] = [&self.input.key, &self.records.id].map(|it| it.iter().map(|(it, _)| it));
        key.chain(&self.input.cost).chain(id)
    }

    /// Whether an option needs each line to be looked at on its own.
    fn looks_at_lines(&self) -> bool {
        self.fields().next().is_some()
            || self.input.header
            || self.bucket.queue.is_some()
            || !self.words.is_empty()
    }

    /// Whether the input is a stream of bytes, in which lines mean nothing.
    fn is_stream(&self) -> bool {
        let counts_lines = self.input.null
            || self.records.log.is_some()
            || self.records.size.and_then(|size| size.unit) == Some(Unit::Lines)
            || !self.bucket.capacity.is_empty()
            || self.overflow() != Overflow::Block;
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

    fn origin(&self) -> Origin {
        match self.bucket.queue {
            Some(_) => Origin::Queue,
            None => Origin::Batch,
        }
    }

    fn retry(&self) -> RetryPolicy {
        let command = &self.command;
        let mut conditions = command.retry_on.clone();
        let has_only_count = conditions.is_empty() && command.retries.is_some();
        if !command.throttled_if.is_empty() && !has_only_count {
            conditions.push(Condition::Throttled);
        }
        RetryPolicy::new(command.retries, conditions, self.origin())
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
        let counts_bytes = self.limits.all().any(|limit| limit.unit == Unit::Bytes);
        Input {
            sources,
            framing,
            expected: self.size(),
            checks_for_nul: !self.input.null && !counts_bytes,
        }
    }

    /// A `--size` with no unit counts bytes in a stream, and lines in any other run.
    fn size(&self) -> Option<Size> {
        let Total { amount, unit } = self.records.size?;
        Some(if unit == Some(Unit::Bytes) || self.is_stream() {
            Size::Bytes(amount)
        } else {
            Size::Lines(amount)
        })
    }

    fn schema(&self) -> Schema {
        let headers = if self.input.header {
            Headers::Present
        } else {
            Headers::Absent
        };
        Schema {
            table: Table::new(self.input.delimiter, headers),
            key: self.input.key.clone().map(|(field, _)| field),
            id: self.records.id.clone().map(|(field, _)| field),
        }
    }

    fn policy(&self) -> Result<Policy, String> {
        let cuts =
            self.limits.rate.iter().any(is_cut_for) && self.words.is_empty() && !self.is_stream();
        let has_receipts = self.records.log.is_some() && !self.command.dry_run;
        let (capacity, depth) = self.bucket_capacity()?;
        Ok(Policy {
            capacity,
            depth,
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
            is_queue: self.bucket.queue.is_some(),
        })
    }

    /// What `leaky set` may change while the run goes on, and what `leaky status` calls it.
    fn capabilities(&self, rules: &Rules, destination: &Destination) -> Capabilities {
        let is_measured =
            |unit: &Unit| rules.count(*unit) || (*unit == Unit::Lines && !self.is_stream());
        let mut scopes = vec![Scope::Common];
        if self.input.key.is_some() {
            scopes.push(Scope::Key);
        }
        let units = [Unit::Lines, Unit::Bytes, Unit::Points];
        let name = self.sharing.shared.as_ref();
        Capabilities {
            units: units.into_iter().filter(is_measured).collect(),
            scopes,
            program: destination.command_id().map(|command| command.program),
            own_rules: rules.clone(),
            own_concurrency: destination.jobs(),
            shared: name.map(|name| name.to_string_lossy().into()),
        }
    }

    fn queue(&self, framing: Framing) -> Result<Option<WorkerConfig>, String> {
        let Some(folder) = self.bucket.queue.clone() else {
            return Ok(None);
        };
        let mut capacity = None;
        if let Some(given) = self.bucket.overall_capacity() {
            let (jobs, _) = self.capacity_and_depth()?;
            if jobs == 0 {
                let why = "--queue needs a --capacity of at least 1, or it would take no job";
                return Err(why.into());
            }
            let wait = match given {
                Capacity::Wait(wait) => Some(wait),
                _ => None,
            };
            capacity = Some(QueueCapacity { jobs, wait });
        }
        Ok(Some(WorkerConfig {
            folder,
            capacity,
            retry: self.retry(),
            timeout: self.command.timeout,
            key_capacity: self.bucket.key_capacity(),
            fields: LabelFields {
                key: self.input.key.clone().map(|(_, spelling)| spelling),
                id: self.records.id.clone().map(|(_, spelling)| spelling),
                delimiter: self.input.delimiter,
            },
            framing,
        }))
    }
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
