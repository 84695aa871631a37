//! Looks through the input's regular files before the run, for faults that should stop it before
//! any line has left.

use std::fs::File;
use std::io::{ErrorKind, Seek, SeekFrom};
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};

use super::{Input, Labels};
use crate::field::{Headers, Schema, Table, Top};
use crate::model::chunk::Chunk;
use crate::model::exit::UsageError;
use crate::model::framing::{Format, LineGroups};
use crate::model::history::History;

/// Refuses a file whose header lacks a name that is needed. Returns a schema that knows the headers.
pub fn check_headers(input: &Input, labels: &Labels) -> Result<Schema> {
    let schema = labels.schema.fresh();
    match schema.table.headers {
        Headers::Absent => labels.check(&schema.table)?,
        Headers::Present => each_row(input, labels, &schema, |_| ControlFlow::Break(()))?,
    }
    Ok(schema)
}

/// Refuses to resume with an input from which lines that ran have gone while new ones have come. A
/// spreadsheet that is saved again may spell every row differently, and each would then run twice.
///
/// `were_read` tells whether an earlier run read all of the given lines.
pub fn check_unchanged(
    input: &Input,
    labels: &Labels,
    history: &History,
    were_read: impl FnOnce(&[Chunk]) -> Result<bool>,
) -> Result<()> {
    if history.known_by_text() == 0 || input.size().is_none() {
        return Ok(());
    }
    let mut gone = history.clone();
    each_new_row(input, labels, &mut gone, |_| {})?;
    if gone.known_by_text() == 0 {
        return Ok(());
    }

    let mut not_run = Vec::new();
    each_new_row(input, labels, &mut history.clone(), |line| {
        not_run.push(line)
    })?;
    if not_run.is_empty() || were_read(&not_run)? {
        return Ok(());
    }
    bail!(UsageError(format!(
        "the input has changed: {} lines that ran have gone from it and others are new, so they \
         may be the same jobs written differently. Name what identifies a job with --id FIELD, \
         use --id line if they really are new, or start a new --log",
        gone.known_by_text()
    )))
}

/// Takes the rows that have run out of `history`, and visits the others.
fn each_new_row(
    input: &Input,
    labels: &Labels,
    history: &mut History,
    mut visit: impl FnMut(Chunk),
) -> Result<()> {
    for source in &input.sources {
        // Each file's lines are numbered from 1 here, so each needs a schema of its own.
        let schema = labels.schema.fresh();
        let mut identifier = schema.identifier();
        let file = Input {
            sources: vec![source.clone()],
            ..input.clone()
        };
        each_row(&file, labels, &schema, |line| {
            if !schema.table.is_blank(&line) && history.take(identifier.identity(&line)).is_none() {
                visit(line);
            }
            ControlFlow::Continue(())
        })?;
    }
    Ok(())
}

/// Visits the lines below the header of each regular file, and leaves each file where it was.
fn each_row(
    input: &Input,
    labels: &Labels,
    schema: &Schema,
    mut visit: impl FnMut(Chunk) -> ControlFlow<()>,
) -> Result<()> {
    let files = input
        .sources
        .iter()
        .filter(|source| source.size().is_some());
    for source in files {
        let mut file = source.open()?;
        let start = file.stream_position()?;
        let visited = visit_rows(&file, input.format, labels, &schema.table, &mut visit);
        file.seek(SeekFrom::Start(start))?;
        visited.with_context(|| format!("cannot read {source}"))?;
    }
    Ok(())
}

fn visit_rows(
    file: &File,
    format: Format,
    labels: &Labels,
    table: &Table,
    mut visit: impl FnMut(Chunk) -> ControlFlow<()>,
) -> Result<()> {
    let mut awaits_header = table.headers == Headers::Present;
    for group in LineGroups::new(format, file) {
        let lines = match group {
            // The reader reports a line that is too long, once the lines before it have left.
            Err(error) if error.kind() == ErrorKind::InvalidData => return Ok(()),
            group => group?,
        };
        for line in lines {
            if !awaits_header {
                if visit(line).is_break() {
                    return Ok(());
                }
            } else if line.bytes.contains(&0) || line.text().contains(&b'\r') {
                // The reader names the cause of a header that is not text in UTF-8 with newlines.
                return Ok(());
            } else if table.read_top(&line) == Top::Header {
                labels.check(table)?;
                awaits_header = false;
            }
        }
    }
    Ok(())
}
