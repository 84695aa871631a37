//! `--resume`: what a log shows to have been run already.
//!
//! Lines with the same text are interchangeable, so the history is a count per text of how its
//! occurrences ended. Order in the input does not matter.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::model::digest::{Digest, DigestMap};
use crate::model::exit::UsageError;
use crate::model::loss::LossReason;
use crate::report::LOG_VERSION;
use crate::sink::command::Template;

#[derive(Clone, Copy, Default)]
struct Occurrences {
    succeeded: u32,
    failed: u32,
    /// Started, with no end on record.
    unknown: u32,
}

/// Takes one from `count`, if there is one.
fn take(count: &mut u32) -> bool {
    count.checked_sub(1).map(|left| *count = left).is_some()
}

#[derive(Default)]
pub struct History {
    lines: DigestMap<Occurrences>,
    may_repeat: bool,
}

/// The members that matter here.
#[derive(Deserialize)]
struct Record<'a> {
    event: &'a str,
    version: Option<u32>,
    program: Option<String>,
    command: Option<&'a str>,
    digest: Option<&'a str>,
    attempt: Option<u32>,
    status: Option<i32>,
}

impl History {
    pub fn load(path: &Path, command: &Template, may_repeat: bool) -> Result<Self> {
        let load = || {
            ensure!(path.metadata()?.is_file(), "it is not a regular file");
            Self::read(
                BufReader::with_capacity(256 << 10, File::open(path)?),
                command,
                may_repeat,
            )
        };
        load().with_context(|| format!("cannot resume from {}", path.display()))
    }

    fn read(mut log: impl BufRead, command: &Template, may_repeat: bool) -> Result<Self> {
        let mut history = Self {
            may_repeat,
            ..Self::default()
        };
        let ours = command.digest().to_string();
        // Of the run being read: its program if its command is another, and its starts that took effect.
        let (mut foreign, mut starts) = (None, 0_i64);
        let (mut line, mut cut_off, mut begun) = (Vec::new(), None, false);
        for number in 1_u64.. {
            line.clear();
            let at_end = log.read_until(b'\n', &mut line)? == 0;
            let text = line
                .strip_prefix(crate::model::chunk::BYTE_ORDER_MARK)
                .unwrap_or(&line)
                .trim_ascii();
            // These are half the log, and say nothing about what ran.
            if !at_end
                && (text.is_empty()
                    || begun && cut_off.is_none() && text.starts_with(b"{\"event\":\"accepted\""))
            {
                continue;
            }
            let record = match serde_json::from_slice::<Record>(text) {
                _ if at_end => None,
                Ok(record) => Some(record),
                // Only a run's last record can have been cut off.
                Err(_) if begun || is_start_of_run(text) => {
                    ensure!(
                        cut_off.is_none() || is_start_of_run(text),
                        "line {} is damaged",
                        number - 1
                    );
                    cut_off = Some(number);
                    continue;
                }
                Err(_) => bail!("line {number} is not a record of a leaky log"),
            };
            if record.as_ref().is_none_or(|record| record.event == "run") {
                if let Some(program) = foreign.take().filter(|_| starts > 0) {
                    bail!(UsageError(format!(
                        "it was made with a different command (that one ran {program}): \
                         repeat that command exactly, or give this one a new --log"
                    )));
                }
                let Some(run) = record else { break };
                ensure!(
                    run.version.is_some_and(|v| v <= LOG_VERSION),
                    "it is from a newer leaky"
                );
                foreign = run.program.filter(|_| run.command != Some(&ours));
                (starts, cut_off, begun) = (0, None, true);
            } else if let Some(record) = record {
                ensure!(begun, "line {number} is not a record of a leaky log");
                ensure!(
                    cut_off.is_none(),
                    "line {} is damaged",
                    cut_off.unwrap_or(number)
                );
                starts += history
                    .apply(&record)
                    .with_context(|| format!("line {number} is damaged"))?;
            }
        }
        Ok(history)
    }

    /// Returns by how much the record changes the number of commands that have run.
    fn apply(&mut self, record: &Record) -> Option<i64> {
        if !["started", "finished"].contains(&record.event) {
            return Some(0);
        }
        let line = self
            .lines
            .entry(Digest::from_hex(record.digest?)?)
            .or_default();
        let is_repeat = record.attempt? > 1;
        if record.event == "started" {
            // A repeat stands in for an occurrence that is counted already.
            if !is_repeat || take(&mut line.failed) || line.unknown == 0 {
                line.unknown = line.unknown.saturating_add(1);
            }
            return Some(1);
        }
        take(&mut line.unknown);
        match record.status {
            Some(0) => line.succeeded = line.succeeded.saturating_add(1),
            None if !is_repeat => {}
            _ => line.failed = line.failed.saturating_add(1),
        }
        Some(if record.status.is_none() { -1 } else { 0 })
    }

    /// For the next occurrence of `text`: the attempts to count as made, or why it is not to run.
    pub fn earlier_attempts(&mut self, text: &[u8]) -> Result<u16, LossReason> {
        let known = if self.lines.is_empty() {
            None
        } else {
            self.lines.get_mut(&Digest::of(text))
        };
        let Some(line) = known else { return Ok(0) };
        let reason = match () {
            () if take(&mut line.succeeded) => return Err(LossReason::DoneEarlier),
            () if take(&mut line.failed) => LossReason::FailedEarlier,
            () if take(&mut line.unknown) => LossReason::OutcomeUnknown,
            () => return Ok(0),
        };
        if self.may_repeat { Ok(1) } else { Err(reason) }
    }
}

/// Whether this could be a run's first record, itself cut off.
fn is_start_of_run(text: &[u8]) -> bool {
    text.iter().zip(b"{\"event\":\"run\"").all(|(a, b)| a == b)
}
