//! `--spill`: the lines that were read but not delivered.
//!
//! Lines are appended as they are lost, so that a crash loses none. A resumed run settles lines
//! that earlier runs spilled, and takes those out of the file when it ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use anyhow::{Context, Result};

use super::append::AppendFile;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::digest::{Digest, DigestMap};
use crate::model::exit::InputEnd;
use crate::model::history::{Ending, History};
use crate::model::terminator::Terminator;
use crate::os::disk;

pub struct Spill {
    pub file: AppendFile,
    terminator: Terminator,
    /// How many bytes at the start of the file earlier runs of a resumed batch wrote.
    earlier_bytes: u64,
    /// For each line among those, how many times this run has come to an end with it.
    settled: DigestMap<u32>,
}

impl Spill {
    pub fn new(file: AppendFile, terminator: Terminator) -> Self {
        Self {
            file,
            terminator,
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
        let mut earlier = BufReader::new(File::open(&self.file.path)?);
        while let Some(line) = next_line(&mut earlier, self.terminator)? {
            let digest = Digest::of(line.text());
            self.settled
                .insert(digest, history.count(digest, Ending::Succeeded));
        }
        Ok(())
    }

    pub fn add(&mut self, lines: &Chunk) {
        self.file
            .append(|buffer| buffer.extend_from_slice(&lines.bytes));
    }

    /// Notes that this run has delivered a line, skipped it or spilled it afresh.
    pub fn settle(&mut self, line: &Chunk) {
        if !self.settled.is_empty()
            && let Some(times) = self.settled.get_mut(&Digest::of(line.text()))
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
            self.copy_owed(&mut old.by_ref().take(self.earlier_bytes), &mut new, input)?;
            // An unterminated last line of the earlier part was given its terminator by this run.
            if old.fill_buf()?.first() == Some(&self.terminator.byte()) {
                old.consume(1);
            }
            io::copy(&mut old, &mut new)?;
            new.flush()
        });
        replaced.with_context(|| format!("cannot rewrite {}", path.display()))
    }

    fn copy_owed(
        &mut self,
        earlier: &mut impl BufRead,
        new: &mut impl Write,
        input: InputEnd,
    ) -> io::Result<()> {
        while let Some(line) = next_line(earlier, self.terminator)? {
            let times = self.settled.entry(Digest::of(line.text())).or_default();
            if *times == 0 {
                new.write_all(&line.bytes)?;
            } else if input != InputEnd::Complete {
                // A further copy may stand for an equal line that this run did not get to.
                *times -= 1;
            }
        }
        Ok(())
    }
}

fn next_line(file: &mut impl BufRead, terminator: Terminator) -> io::Result<Option<Chunk>> {
    let mut bytes = Vec::new();
    if file.read_until(terminator.byte(), &mut bytes)? == 0 {
        return Ok(None);
    }
    if bytes.last() != Some(&terminator.byte()) {
        bytes.push(terminator.byte());
    }
    Ok(Some(Chunk::new(bytes.into(), LineNumber(1), terminator)))
}
