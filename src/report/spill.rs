//! `--spill`: the lines that were read but not delivered.
//!
//! Lines are appended as they are lost, so that a crash loses none. A resumed run settles lines
//! that earlier runs spilled, and takes those out of the file when it ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::ControlFlow;

use anyhow::{Context, Result};

use super::append::AppendFile;
use crate::field::Table;
use crate::model::chunk::Chunk;
use crate::model::digest::DigestMap;
use crate::model::exit::InputEnd;
use crate::model::framing::{Format, Framer};
use crate::model::history::{Ending, History};
use crate::os::disk;

pub struct Spill {
    pub file: AppendFile,
    format: Format,
    table: Table,
    /// The file is new, and gets the input's header above its first line.
    needs_header: bool,
    /// How many lines this run has added.
    added: u64,
    /// How many bytes at the start of the file earlier runs of a resumed batch wrote.
    earlier_bytes: u64,
    /// For each line among those, how many times this run has come to an end with it.
    settled: DigestMap<u32>,
}

impl Spill {
    pub fn new(file: AppendFile, format: Format, table: Table) -> Self {
        let needs_header = file
            .file
            .metadata()
            .is_ok_and(|metadata| metadata.len() == 0);
        Self {
            file,
            format,
            table,
            needs_header,
            added: 0,
            earlier_bytes: 0,
            settled: DigestMap::default(),
        }
    }

    /// Takes note of what earlier runs have spilled.
    pub fn resume(&mut self, history: &History) -> Result<()> {
        let metadata = self.file.path.metadata()?;
        if !metadata.is_file() {
            return Ok(());
        }
        self.earlier_bytes = metadata.len();
        Framer::each_line(self.format, File::open(&self.file.path)?, |line| {
            let digest = line.digest();
            self.settled
                .insert(digest, history.count(digest, Ending::Succeeded));
            ControlFlow::Continue(())
        })?;
        Ok(())
    }

    pub fn add(&mut self, lines: &Chunk) {
        if std::mem::take(&mut self.needs_header)
            && let Some(header) = self.table.first_header()
        {
            self.file
                .append(|buffer| buffer.extend_from_slice(&header.bytes));
        }
        self.file
            .append(|buffer| buffer.extend_from_slice(&lines.bytes));
        self.added += u64::from(lines.count);
    }

    /// How many lines this run has spilled. After a failed write, only the file can tell.
    pub fn count(&self) -> u64 {
        self.added.min(self.file.written())
    }

    /// Notes that this run has delivered a line, skipped it or spilled it afresh.
    pub fn settle(&mut self, line: &Chunk) {
        if !self.settled.is_empty()
            && let Some(times) = self.settled.get_mut(&line.digest())
        {
            *times = times.saturating_add(1);
        }
    }

    /// Leaves in the file only the lines that are still owed.
    pub fn tidy(&mut self, input: InputEnd) -> Result<()> {
        if self.earlier_bytes == 0 {
            return Ok(());
        }
        let path = self.file.path.canonicalize()?;
        let mut old = BufReader::new(File::open(&path)?);
        let replaced = disk::replace(&path, |new| {
            let mut new = BufWriter::new(new);
            self.copy_owed(old.by_ref().take(self.earlier_bytes), &mut new, input)?;
            // An unterminated last line of the earlier part was given its terminator by this run.
            if old.fill_buf()?.first().copied() == self.format.framing.terminator() {
                old.consume(1);
            }
            io::copy(&mut old, &mut new)?;
            new.flush()
        });
        replaced.with_context(|| format!("cannot rewrite {}", path.display()))
    }

    fn copy_owed(
        &mut self,
        earlier: impl Read,
        new: &mut impl Write,
        input: InputEnd,
    ) -> io::Result<()> {
        let mut owed = Vec::new();
        Framer::each_line(self.format, earlier, |line| {
            let times = self.settled.entry(line.digest()).or_default();
            if *times == 0 {
                owed.push(line);
            } else if input != InputEnd::Complete {
                // A further copy may stand for an equal line that this run did not get to.
                *times -= 1;
            }
            ControlFlow::Continue(())
        })?;
        // A header with nothing below it is left out, so that an empty file means that all is done.
        if self.table.first_header().is_some() && owed.len() == 1 && self.added == 0 {
            return Ok(());
        }
        for line in owed {
            new.write_all(&line.terminated())?;
        }
        Ok(())
    }
}
