//! Where the lines go: to standard output, or each to a command.

use std::time::Duration;

use crate::bucket::Policy;
use crate::cli::args::Args;
use crate::command::{Plan, Recipient};
use crate::field::{Braces, Passing, Schema, Template};
use crate::input::{Labels, Purpose};
use crate::journal::batch::Resume;
use crate::journal::queue::Queue;
use crate::model::caps::{Caps, Concurrency};
use crate::pace::{Rules, Scope, Unit};
use crate::records::log::CommandId;
use crate::sink::Lag;
use crate::table::OutputHeader;

/// The overall cap on commands when only one for each key is given.
const DEFAULT_JOBS_WITH_KEY_CAP: usize = 64;

const DEFAULT_GIVE_UP_AFTER: Duration = Duration::from_mins(2);

pub enum Destination {
    /// Lines are labeled only if something has to look at them one by one.
    Stdout(Lag, Option<Labels>),
    Command(Box<Plan>, Labels),
}

impl Destination {
    pub fn labels(&mut self) -> Option<&mut Labels> {
        match self {
            Self::Stdout(_, labels) => labels.as_mut(),
            Self::Command(_, labels) => Some(labels),
        }
    }

    pub fn plan(&self) -> Option<&Plan> {
        match self {
            Self::Stdout(..) => None,
            Self::Command(plan, _) => Some(plan),
        }
    }

    /// The caps on running commands, as the `--jobs` options that would set them.
    pub(super) fn jobs(&self) -> Vec<Concurrency> {
        let Some(plan) = self.plan() else {
            return Vec::new();
        };
        let caps = [
            (Scope::Common, plan.caps.overall),
            (Scope::Key, plan.caps.per_key),
        ];
        caps.map(|(scope, count)| Concurrency { scope, count })
            .into()
    }

    pub(super) fn command_id(&self) -> Option<CommandId> {
        let plan = self.plan()?;
        Some(CommandId {
            program: plan.template.program(),
            digest: plan.template.digest(),
        })
    }
}

impl Args {
    pub(super) fn destination(
        &self,
        rules: &Rules,
        policy: Policy,
        schema: &Schema,
    ) -> Result<Destination, String> {
        let labels = |purpose| Labels {
            schema: schema.clone(),
            cost: self.input.cost.clone(),
            purpose,
            code_like_columns: Vec::new(),
            origin: self.origin(),
            output_header: if self.words.is_empty() || self.records.spill.is_some() {
                OutputHeader::FirstHeader
            } else {
                OutputHeader::Nothing
            },
        };
        if !self.words.is_empty() {
            let plan = self.plan(policy, schema)?;
            let purpose = Purpose::Command(plan.template.clone(), self.retry());
            return Ok(Destination::Command(Box::new(plan), labels(purpose)));
        }

        // Under a limit in bytes, each line's size decides whether it is cut, whether a quota
        // refuses it, and whether it is within the rate.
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
        let passing = if command.stdin {
            Passing::Stdin
        } else {
            Passing::Arguments
        };
        let braces = if command.fields || self.input.header {
            Braces::Fields
        } else {
            Braces::LineOnly
        };
        let template = Template::new(self.words.clone(), passing, braces, &schema.table)
            .map_err(|error| error.0)?;

        let has_key_cap = command.jobs.iter().any(|jobs| jobs.scope == Scope::Key);
        let defaults = Caps {
            overall: if has_key_cap {
                DEFAULT_JOBS_WITH_KEY_CAP
            } else {
                1
            },
            per_key: usize::MAX,
        };
        // A queue stands in for the log, and its worker always goes on from the last one.
        let (anchor, resume) = match &self.bucket.queue {
            Some(folder) => (Some(Queue::anchor(folder)), Resume::AnyCommand),
            None => (self.records.log.clone(), self.resume()),
        };
        let is_service = self.bucket.queue.is_some() && !self.bucket.drain;
        Ok(Plan {
            template,
            schema: schema.clone(),
            caps: defaults.with(&command.jobs),
            retry: self.retry(),
            timeout: command.timeout,
            give_up_after: command
                .give_up_after
                .or((!is_service).then_some(DEFAULT_GIVE_UP_AFTER)),
            throttled_if: command.throttled_if.clone(),
            halt: command.halt,
            capacity: policy.capacity,
            drops_lines: policy.overflow.drops(),
            anchor,
            resume,
            recipient: match self.records.results {
                Some(_) => Recipient::Results,
                None => Recipient::Streams,
            },
        })
    }
}
