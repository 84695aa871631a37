//! Looks through the input before a batch is resumed, to see whether it is still the same batch.
//!
//! A spreadsheet that is saved again may spell every row differently. Each row would then look like
//! a new job, and run a second time.

use std::io::{Seek, SeekFrom};

use anyhow::{Result, bail};

use super::Input;
use super::frame::Framer;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::exit::UsageError;
use crate::model::history::History;

/// Refuses an input from which lines that ran have gone while new ones have come. `were_read` tells
/// whether an earlier run read all of the given lines, and is asked only if it matters.
pub fn check_unchanged(
    input: &Input,
    history: &History,
    were_read: impl FnOnce(&[Chunk]) -> Result<bool>,
) -> Result<()> {
    if history.is_empty() || input.size().is_none() {
        return Ok(());
    }
    let mut gone = history.clone();
    each_line(input, |line| {
        gone.take(line.text());
    })?;
    if gone.is_empty() {
        return Ok(());
    }

    let mut unused = history.clone();
    let mut not_run = Vec::new();
    each_line(input, |line| {
        if !line.is_blank() && unused.take(line.text()).is_none() {
            not_run.push(line);
        }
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

/// Reads every source, which are all regular files, and leaves each where it was.
fn each_line(input: &Input, mut visit: impl FnMut(Chunk)) -> Result<()> {
    let mut framer = Framer::new(input.terminator, 256 << 10);
    let mut visit_all = |bytes| {
        Chunk::new(bytes, LineNumber(1), input.terminator)
            .into_lines()
            .for_each(&mut visit)
    };
    for source in &input.sources {
        let mut file = source.open()?;
        let start = file.stream_position()?;
        while framer.fill(&file, usize::MAX)? > 0 && !framer.is_overlong() {
            if let Some(lines) = framer.take_lines() {
                visit_all(lines);
            }
        }
        if let Some(last_line) = framer.take_rest() {
            visit_all(last_line);
        }
        file.seek(SeekFrom::Start(start))?;
    }
    Ok(())
}
