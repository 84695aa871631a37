//! Looks through the input's regular files before the run, for faults that should stop it before
//! any line has left.

use std::io::{Seek, SeekFrom};
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};

use super::{Input, Labels};
use crate::field::{Headers, Top};
use crate::model::chunk::Chunk;
use crate::model::exit::UsageError;
use crate::model::framing::Framer;
use crate::model::history::History;

/// Refuses a file whose header lacks a name that is needed.
pub fn check_headers(input: &Input, labels: &Labels) -> Result<()> {
    if labels.table.headers == Headers::Absent {
        return Ok(());
    }
    each_row(input, labels, |_| ControlFlow::Break(()))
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
    if history.is_empty() || input.size().is_none() {
        return Ok(());
    }
    let mut gone = history.clone();
    each_row(input, labels, |line| {
        gone.take(&line.clean_text());
        ControlFlow::Continue(())
    })?;
    if gone.is_empty() {
        return Ok(());
    }

    let mut unused = history.clone();
    let mut not_run = Vec::new();
    each_row(input, labels, |line| {
        if !labels.table.is_blank(&line) && unused.take(&line.clean_text()).is_none() {
            not_run.push(line);
        }
        ControlFlow::Continue(())
    })?;
    if not_run.is_empty() || were_read(&not_run)? {
        return Ok(());
    }
    bail!(UsageError(format!(
        "the input has changed: {} lines that ran have gone from it and others are new, so they \
         may be the same jobs written differently. Name what identifies a job with --id FIELD, \
         use --id line if they really are new, or start a new --log",
        gone.len()
    )))
}

/// Visits the lines below the header of each regular file, and leaves each file where it was.
fn each_row(
    input: &Input,
    labels: &Labels,
    mut visit: impl FnMut(Chunk) -> ControlFlow<()>,
) -> Result<()> {
    let fields = labels.fields();
    for source in input
        .sources
        .iter()
        .filter(|source| source.size().is_some())
    {
        let table = labels.table.fresh();
        let mut top = Ok(if table.headers == Headers::Present {
            Top::Filler
        } else {
            Top::Header
        });
        let mut file = source.open()?;
        let start = file.stream_position()?;
        Framer::each_line(input.format, &file, |line| match top {
            Ok(Top::Header) => visit(line),
            // The reader names the cause of a header that is not text in UTF-8 with newlines.
            Ok(Top::Filler) if line.bytes.contains(&0) || line.text().contains(&b'\r') => {
                ControlFlow::Break(())
            }
            Ok(Top::Filler) => {
                top = table.read_top(&line, &fields);
                ControlFlow::Continue(())
            }
            Err(_) => ControlFlow::Break(()),
        })?;
        file.seek(SeekFrom::Start(start))?;
        top.with_context(|| format!("cannot read {source}"))?;
    }
    Ok(())
}
