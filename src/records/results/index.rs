//! Finds each job's last result, and copies it out. Only where a result lies is kept in memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use super::result_format::StoredResult;
use super::results_file::{self, Span};
use crate::model::chunk::LineNumber;
use crate::model::digest::{Digest, Identity};

/// What a job's results are known by.
#[derive(Clone, Copy)]
pub enum ResultOwner {
    QueueId(u64),
    Line(Identity),
    /// One of several lines with this digest, by its number when it was last started.
    EqualLine(Digest, LineNumber),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    QueueId(u64),
    Digest(Digest),
    /// The last member is the attempt, or 0 if the result only says that the line did not run.
    Attempt(Digest, u64, u16),
}

#[derive(Clone, Copy)]
pub struct Location {
    file: usize,
    span: Span,
    attempt: u16,
    /// It says that a 503 was throttled, as results did up to 0.3.0.
    is_outdated: bool,
}

#[derive(Default)]
pub struct ResultIndex {
    /// Each file with the offset that it has been read to.
    files: Vec<(BufReader<File>, u64)>,
    locations: foldhash::HashMap<Key, Location>,
}

impl ResultIndex {
    /// Adds the results in a file from `offset` on, which count as later than those so far.
    pub fn add_file(&mut self, path: &Path, offset: u64) -> io::Result<()> {
        let file = self.files.len();
        self.files.push((BufReader::new(File::open(path)?), 0));
        results_file::each_result(path, offset, |result, span| {
            self.add(&result, file, span);
        })
    }

    fn add(&mut self, result: &StoredResult, file: usize, span: Span) {
        let attempt = result.attempts * u16::from(result.is_of_attempt());
        let location = Location {
            file,
            span,
            attempt,
            is_outdated: result.is_outdated(),
        };
        let keys = match result.queue_id {
            Some(id) => [Some(Key::QueueId(id)), None],
            None => {
                let of_line = |line| Key::Attempt(result.digest, line, attempt);
                [
                    Some(Key::Digest(result.digest)),
                    result.id.as_u64().map(of_line),
                ]
            }
        };
        let keys = keys.into_iter().flatten();
        self.locations.extend(keys.map(|key| (key, location)));
    }

    /// Finds the last result of a job that has had this many attempts. One of a later attempt is
    /// another job's, whose queue or log has been deleted since.
    pub fn find(&self, owner: ResultOwner, attempts: u16) -> Option<Location> {
        let keys = match owner {
            ResultOwner::QueueId(id) => [Key::QueueId(id); 2],
            ResultOwner::Line(job) => [job.digest(), job.text].map(Key::Digest),
            ResultOwner::EqualLine(digest, line) => {
                [attempts, 0].map(|attempt| Key::Attempt(digest, line.0, attempt))
            }
        };
        let found = keys.iter().find_map(|key| self.locations.get(key));
        found.copied().filter(|it| it.attempt <= attempts)
    }

    /// Copies a result without its opening brace, so that the caller can put members before it.
    pub fn copy_members(&mut self, location: Location, output: &mut impl Write) -> io::Result<()> {
        let (file, position) = &mut self.files[location.file];
        let Span { start, end } = location.span;
        file.seek_relative((start + 1).wrapping_sub(*position) as i64)?;
        *position = end;
        let mut members = file.take(end - start - 1);
        let mut is_ended = false;
        while location.is_outdated && !is_ended {
            let mut member = Vec::new();
            is_ended = members.read_until(b',', &mut member)? == 0;
            if member == br#""throttled":true,"# {
                (member, is_ended) = (br#""uncertain":true,"#.into(), true);
            }
            output.write_all(&member)?;
        }
        // `io::copy` would ask the kernel to do this, at the cost of system calls for each result.
        while let block @ [_, ..] = members.fill_buf()? {
            output.write_all(block)?;
            let length = block.len();
            members.consume(length);
        }
        Ok(())
    }
}
