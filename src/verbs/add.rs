//! `leaky add`.

use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::cli::{Addition, Style};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::exit::{Status, UsageError};
use crate::model::framing::Framing;
use crate::os::fd;
use crate::os::stderr::Stderr;
use crate::queue::{Producer, Receipt, Unconfirmed};
use crate::table::{Demands, Row, Rows, Table};
use crate::text::spelling;

/// Lines are added in groups of at most this many, and other producers get a turn in between.
const GROUP: usize = 2048;

pub fn add(addition: Addition) -> Result<Status> {
    ensure!(!fd::stdout_was_closed(), "standard output is closed");
    let adder = Adder {
        producer: Producer::open(&addition.queue)?,
        style: addition.style,
    };
    if addition.lines.is_empty() {
        return adder.add_stdin();
    }
    let lines = addition.lines.into_iter().zip(1..).map(|(line, number)| {
        Chunk::new(line.into_vec().into(), LineNumber(number), Framing::Newline)
    });
    adder.add_lines(lines.collect())
}

struct Adder {
    producer: Producer,
    style: Style,
}

impl Adder {
    /// Each line gets its receipt as soon as it has been read, so a producer can hold a dialogue.
    fn add_stdin(&self) -> Result<Status> {
        let mut rows = Rows::new(Framing::Newline, Table::default(), Demands::default());
        for group in rows.groups_in(io::stdin()) {
            let group = group.context("cannot read standard input")?;
            let chunks = group.into_iter().filter_map(Row::into_data);
            let status = self.add_lines(chunks.flat_map(Chunk::into_lines).collect())?;
            if status != Status::Success {
                return Ok(status);
            }
        }
        Ok(Status::Success)
    }

    fn add_lines(&self, mut lines: Vec<Chunk>) -> Result<Status> {
        lines.retain(|line| !line.is_blank());
        lines.iter().try_for_each(check)?;
        for group in lines.chunks(GROUP) {
            let texts: Vec<_> = group.iter().map(|line| line.text().to_vec()).collect();
            let receipts = match self.producer.add(&texts) {
                Err(error) if !error.is::<Unconfirmed>() => {
                    return Err(error.context(not_taken(&group[0])));
                }
                added => added?,
            };
            self.print(&receipts)
                .context("the jobs were added, but their ids cannot be printed")?;
            if let Some(line) = group.get(receipts.len()) {
                let message = format!(
                    "rate limit exceeded: the queue is full; {}",
                    not_taken(line)
                );
                Stderr::default().say(message);
                return Ok(Status::Rejected);
            }
        }
        Ok(Status::Success)
    }

    fn print(&self, receipts: &[Receipt]) -> io::Result<()> {
        let spell = |Receipt { id, wait }: &Receipt| match self.style {
            Style::Text => format!("{id}\n"),
            Style::Json => {
                let seconds = wait.map(spelling::seconds);
                format!("{}\n", json!({"id": id.0, "wait": seconds}))
            }
        };
        let text: String = receipts.iter().map(spell).collect();
        io::stdout().write_all(text.as_bytes())
    }
}

fn not_taken(line: &Chunk) -> String {
    format!("line {} and all after it were not taken", line.first)
}

/// Refuses the lines of a file that would be misread.
fn check(line: &Chunk) -> Result<()> {
    let fault = if line.text().contains(&0) {
        "holds a NUL byte: if the input is UTF-16, pipe it through iconv -f UTF-16 -t UTF-8"
    } else if line.has_only_cr() {
        "holds a CR: if the lines end in CR alone, pipe them through tr '\\r' '\\n'"
    } else {
        return Ok(());
    };
    bail!(UsageError(format!("line {} {fault}", line.first)))
}
