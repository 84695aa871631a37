//! `leaky add`.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::cli::{AddRequest, Style};
use crate::field::{Identifier, Schema};
use crate::journal::life::JobState;
use crate::journal::queue::{Added, NewJob, Producer, Receipt, Unconfirmed};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::digest::Digest;
use crate::model::exit::{Status, UsageError};
use crate::model::framing::Framing;
use crate::os::fd;
use crate::os::stderr::Stderr;
use crate::table::{Requirements, Row, Rows, Table};
use crate::text::spelling;

/// Lines are added in groups of at most this many, and other producers get a turn in between.
const MAX_GROUP: usize = 8192;

pub fn add(addition: AddRequest) -> Result<Status> {
    ensure!(!fd::stdout_was_closed(), "standard output is closed");
    let schema = Schema {
        id: addition.id,
        ..Schema::default()
    };
    let mut adder = Adder {
        producer: Producer::open(&addition.queue)?,
        identifier: schema.identifier(),
        style: addition.style,
        has_refused: false,
        has_full_key: false,
        is_full: false,
    };
    if addition.lines.is_empty() {
        adder.add_stdin()?;
        return Ok(adder.status());
    }
    let lines = addition.lines.into_iter().zip(1..).map(|(line, number)| {
        Chunk::new(line.into_vec().into(), LineNumber(number), Framing::Newline)
    });
    adder.add_lines(lines.collect())?;
    Ok(adder.status())
}

struct Adder {
    producer: Producer,
    identifier: Identifier,
    style: Style,
    /// A line has been refused for good, so adding it again would not help.
    has_refused: bool,
    has_full_key: bool,
    is_full: bool,
}

impl Adder {
    fn status(&self) -> Status {
        if self.has_refused {
            Status::Usage
        } else if self.is_full || self.has_full_key {
            Status::Rejected
        } else {
            Status::Success
        }
    }

    /// Each line gets its receipt as soon as it has been read, so a producer can wait for it
    /// before it sends the next line.
    fn add_stdin(&mut self) -> Result<()> {
        let mut rows = Rows::new(Framing::Newline, Table::default(), Requirements::default());
        for group in rows.groups_in(io::stdin()) {
            let group = group.context("cannot read standard input")?;
            let chunks = group.into_iter().filter_map(Row::into_data);
            self.add_lines(chunks.flat_map(Chunk::into_lines).collect())?;
            if self.is_full {
                break;
            }
        }
        Ok(())
    }

    fn add_lines(&mut self, mut lines: Vec<Chunk>) -> Result<()> {
        lines.retain(|line| !line.is_blank());
        lines.iter().try_for_each(check_encoding)?;
        lines.retain(|line| match self.identifier.find(line) {
            Ok(_) => true,
            Err(reason) => {
                self.refuse(line, reason);
                false
            }
        });
        for group in lines.chunks(MAX_GROUP) {
            if !self.is_full {
                self.add_group(group)?;
            }
        }
        Ok(())
    }

    fn add_group(&mut self, lines: &[Chunk]) -> Result<()> {
        let new_job = |line| NewJob {
            name: self.identifier.id(line).map(Digest::of),
            line,
        };
        let jobs: Vec<_> = lines.iter().map(new_job).collect();
        let added = match self.producer.add(&jobs) {
            Err(error) if !error.is::<Unconfirmed>() => {
                return Err(error.context(not_taken(&lines[0])));
            }
            added => added?,
        };

        let mut receipts = String::new();
        for (line, added) in lines.iter().zip(&added) {
            match added {
                Added::Job(receipt) => receipts += &self.format_receipt(receipt, line),
                Added::KeyIsFull => {
                    say_not_added(line, "rate limit exceeded: its key is full");
                    self.has_full_key = true;
                }
                Added::Differs(id) => {
                    self.refuse(
                        line,
                        format_args!("job {id} has the same --id but other text"),
                    );
                }
            }
        }
        let printed = io::stdout().write_all(receipts.as_bytes());
        printed.context("the jobs were added, but their ids cannot be printed")?;

        if let Some(line) = lines.get(added.len()) {
            let rest = not_taken(line);
            Stderr::default().say(format_args!(
                "rate limit exceeded: the queue is full; {rest}"
            ));
            self.is_full = true;
        }
        Ok(())
    }

    fn refuse(&mut self, line: &Chunk, why: impl Display) {
        say_not_added(line, why);
        self.has_refused = true;
    }

    fn format_receipt(&self, receipt: &Receipt, line: &Chunk) -> String {
        let Receipt { id, state, .. } = receipt;
        if matches!(
            state,
            JobState::Failed | JobState::Unknown | JobState::Cancelled
        ) {
            Stderr::default().say(format_args!(
                "line {} is job {id}, which is {state}, and runs again only after leaky retry",
                line.first
            ));
        }
        match self.style {
            Style::Text => format!("{id}\n"),
            Style::Json => {
                let wait = self.producer.estimated_wait(receipt, line.text());
                format!(
                    "{}\n",
                    json!({"id": id.0, "wait": wait.map(spelling::seconds)})
                )
            }
        }
    }
}

fn say_not_added(line: &Chunk, why: impl Display) {
    Stderr::default().say(format_args!("line {} was not added: {why}", line.first));
}

fn not_taken(line: &Chunk) -> String {
    format!("line {} and all after it were not taken", line.first)
}

/// Refuses the lines of a file that would be misread.
fn check_encoding(line: &Chunk) -> Result<()> {
    let fault = if line.text().contains(&0) {
        "holds a NUL byte: if the input is UTF-16, pipe it through iconv -f UTF-16 -t UTF-8"
    } else if line.has_only_cr() {
        "holds a CR: if the lines end in CR alone, pipe them through tr '\\r' '\\n'"
    } else {
        return Ok(());
    };
    bail!(UsageError(format!("line {} {fault}", line.first)))
}
