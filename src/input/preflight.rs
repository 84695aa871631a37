//! Looks through the input's regular files before the run, for faults that should stop it before
//! any line has left.

use std::fs::File;
use std::io::{Seek, SeekFrom};

use anyhow::{Context, Result, bail};

use super::{Input, Labels, Source};
use crate::field::Schema;
use crate::journal::batch::History;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::digest::{Digest, DigestMap};
use crate::model::exit::UsageError;
use crate::table::{Columns, Headers, NamedBy, Rows, TooLong};
use crate::text::secret;

/// Refuses a file that lacks a column that is needed, and an id that two rows have. Returns a
/// schema that knows the headers.
pub fn check_files(input: &Input, labels: &mut Labels) -> Result<Schema> {
    find_code_like_columns(input, labels);
    let schema = labels.schema.fresh();
    if schema.id.is_some() {
        check_ids(input, labels, &schema)?;
    } else if schema.table.headers == Headers::Present {
        find_headers(input, labels, &schema)?;
    }
    labels.check_command(&schema.table)?;
    Ok(schema)
}

fn find_headers(input: &Input, labels: &Labels, schema: &Schema) -> Result<()> {
    each_file(input, labels, schema, |rows, _, file| {
        rows.header_in(file).map(drop)
    })
}

/// Text in braces, such as `Amount (EUR)`, may be code or a column's name. It is a name if every
/// file has a header with it, and then a title above that header must not pass for one.
fn find_code_like_columns(input: &Input, labels: &mut Labels) {
    if labels.schema.table.headers == Headers::Absent || !input.is_in_files() {
        return;
    }
    for column in labels.requirements().columns {
        if column.named_by == NamedBy::MaybeCode {
            labels.code_like_columns.push(column.name);
            if find_headers(input, labels, &labels.schema.fresh()).is_err() {
                labels.code_like_columns.pop();
            }
        }
    }
}

fn check_ids(input: &Input, labels: &Labels, schema: &Schema) -> Result<()> {
    let mut identifier = schema.identifier();
    let mut seen = DigestMap::<(&Source, LineNumber)>::default();
    each_file(input, labels, schema, |rows, source, file| {
        let lines_before = rows.next_line().0 - 1;
        rows.each_in(file, |line| {
            let Some(id) = identifier.id(&line).filter(|_| !line.is_blank()) else {
                return Ok(());
            };
            let number = LineNumber(line.first.0 - lines_before);
            let Some((first_source, first)) = seen.insert(Digest::of(id), (source, number)) else {
                return Ok(());
            };
            let place = if std::ptr::eq(source, first_source) {
                String::new()
            } else {
                format!(" of {first_source}")
            };
            bail!(UsageError(format!(
                "line {number} has the same --id as line {first}{place}, and one id is one job \
                 [{}]",
                secret::for_message(id)
            )))
        })
    })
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
    if history.known_by_text() == 0 || !input.is_in_files() {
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
    let schema = labels.schema.fresh();
    let mut identifier = schema.identifier();
    let mut columns = Columns::new(schema.table.delimiter);
    each_file(input, labels, &schema, |rows, _, file| {
        rows.each_in(file, |line| {
            if !columns.is_blank(&line) && history.take(identifier.identity(&line)).is_none() {
                visit(line);
            }
            Ok(())
        })
    })
}

/// Calls `read` for each regular file, and then restores the file's position.
fn each_file<'a>(
    input: &'a Input,
    labels: &Labels,
    schema: &Schema,
    mut read: impl FnMut(&mut Rows, &'a Source, &File) -> Result<()>,
) -> Result<()> {
    let mut rows = Rows::new(input.framing, schema.table.clone(), labels.requirements());
    let sources = input.sources.iter();
    for source in sources.filter(|source| source.size().is_some()) {
        let mut file = source.open()?;
        let start = file.stream_position()?;
        let outcome = read(&mut rows, source, &file);
        file.seek(SeekFrom::Start(start))?;
        match outcome {
            // The run reports such a line, once the lines before it have left.
            Err(error) if error.is::<TooLong>() => break,
            outcome => outcome.with_context(|| format!("cannot read {source}"))?,
        }
    }
    Ok(())
}
