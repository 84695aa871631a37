//! `--spill`: the lines that were read but not delivered.
//!
//! Lines are appended as they are lost, so that a crash loses none. A resumed run may deliver
//! lines that earlier runs spilled, and takes those out of the file when it ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use anyhow::{Context, Result};

use super::append::AppendFile;
use crate::field::{Identifier, Schema};
use crate::model::chunk::Chunk;
use crate::model::digest::DigestMap;
use crate::model::digest::Identity;
use crate::model::exit::InputEnd;
use crate::model::framing::Framing;
use crate::os::disk;
use crate::table::{Requirements, Rows};

pub struct Spill {
    pub file: AppendFile,
    framing: Framing,
    schema: Schema,
    identifier: Identifier,
    /// The file is new, and gets the input's header above its first line.
    needs_header: bool,
    /// How many lines this run has added.
    added: u64,
    /// How many bytes at the start of the file earlier runs of a resumed batch wrote.
    earlier_bytes: u64,
    /// For each line among those, how many times it has been delivered, skipped or spilled afresh.
    deliveries: DigestMap<u32>,
}

impl Spill {
    pub fn new(file: AppendFile, framing: Framing, schema: Schema) -> Self {
        let needs_header = file
            .file
            .metadata()
            .is_ok_and(|metadata| metadata.len() == 0);
        Self {
            file,
            framing,
            identifier: schema.identifier(),
            schema,
            needs_header,
            added: 0,
            earlier_bytes: 0,
            deliveries: DigestMap::default(),
        }
    }

    /// Takes note of what earlier runs have spilled, given how often each job has succeeded.
    pub fn resume(&mut self, successes: impl Fn(Identity) -> u32) -> Result<()> {
        if !self.file.is_regular {
            return Ok(());
        }
        self.earlier_bytes = self.file.path.metadata()?.len();
        let file = File::open(&self.file.path)?;
        each_row(file, self.framing, &self.schema, |_, job| {
            self.deliveries.insert(job.digest(), successes(job));
        })?;
        Ok(())
    }

    pub fn add(&mut self, lines: &Chunk) {
        if self.needs_header
            && let Some(header) = self.schema.table.first_header()
        {
            self.file
                .append(|buffer| buffer.extend_from_slice(&header.bytes));
        }
        self.file
            .append(|buffer| buffer.extend_from_slice(&lines.bytes));
        self.needs_header = false;
        self.added += u64::from(lines.count);
    }

    /// How many lines this run has spilled. After a failed write, only the file can tell.
    pub fn count(&self) -> u64 {
        self.added.min(self.file.written())
    }

    /// Notes that this run has delivered a line, skipped it or spilled it afresh.
    pub fn mark_delivered(&mut self, line: &Chunk) {
        if !self.deliveries.is_empty()
            && let Some(times) = self
                .deliveries
                .get_mut(&self.identifier.identity(line).digest())
        {
            *times = times.saturating_add(1);
        }
    }

    /// Leaves in the file only the lines that are still undelivered.
    pub fn tidy(&mut self, input: InputEnd) -> Result<()> {
        if self.earlier_bytes == 0 {
            return Ok(());
        }
        let path = self.file.path.canonicalize()?;
        let mut old = BufReader::new(File::open(&path)?);
        let replaced = disk::replace(&path, |new| {
            let mut new = BufWriter::new(new);
            self.copy_undelivered(old.by_ref().take(self.earlier_bytes), &mut new, input)?;
            // An unterminated last line of the earlier part was given its terminator by this run.
            if old.fill_buf()?.first().copied() == self.framing.terminator() {
                old.consume(1);
            }
            io::copy(&mut old, &mut new)?;
            new.flush()
        });
        replaced.with_context(|| format!("cannot rewrite {}", path.display()))
    }

    fn copy_undelivered(
        &mut self,
        earlier: impl Read,
        new: &mut impl Write,
        input: InputEnd,
    ) -> io::Result<()> {
        let mut undelivered = Vec::new();
        let header = each_row(earlier, self.framing, &self.schema, |line, job| {
            let times = self.deliveries.entry(job.digest()).or_default();
            if *times == 0 {
                undelivered.push(line);
            } else if input != InputEnd::Complete {
                // A further copy may stand for an equal line that this run did not get to.
                *times -= 1;
            }
        });
        let header = header.map_err(io::Error::other)?;
        // A header with nothing below it is left out, so that an empty file means that all is done.
        if undelivered.is_empty() && self.added == 0 {
            return Ok(());
        }
        for line in header.iter().chain(&undelivered) {
            new.write_all(&line.terminated())?;
        }
        Ok(())
    }
}

/// Visits each row of a spill file with its identity, and returns the file's header.
fn each_row(
    file: impl Read,
    framing: Framing,
    schema: &Schema,
    mut visit: impl FnMut(Chunk, Identity),
) -> Result<Option<Chunk>> {
    let schema = schema.fresh();
    let mut identifier = schema.identifier();
    let mut rows = Rows::new(framing, schema.table.clone(), Requirements::default());
    rows.each_in(file, |line| {
        let job = identifier.identity(&line);
        visit(line, job);
        Ok(())
    })?;
    Ok(schema.table.first_header())
}
