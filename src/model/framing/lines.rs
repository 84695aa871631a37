//! Reads a file line by line, for the jobs that need no thread and no bucket.

use std::io::{self, ErrorKind, Read};

use super::{Cut, Format, Framer};
use crate::model::chunk::Chunk;

const READ_SIZE: usize = 256 << 10;

/// Yields a file's lines in groups, each as soon as it has been read. A line that is too long
/// ends them with an error of the kind `InvalidData`.
pub struct LineGroups<R> {
    framer: Framer,
    file: R,
    has_ended: bool,
}

impl<R: Read> LineGroups<R> {
    pub fn new(format: Format, file: R) -> Self {
        Self {
            framer: Framer::new(format, READ_SIZE),
            file,
            has_ended: false,
        }
    }

    fn read(&mut self) -> io::Result<Vec<Chunk>> {
        match self.framer.fill(&mut self.file, READ_SIZE) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(Vec::new()),
            read => self.has_ended = read? == 0,
        }
        if self.framer.is_overlong() {
            self.has_ended = true;
            let number = self.framer.next_line();
            let message = format!("line {number} is longer than 64 MiB");
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
        let cuts = if self.has_ended {
            self.framer.take_rest()
        } else {
            self.framer.take()
        };
        let chunks = cuts.into_iter().map(Cut::into_chunk);
        Ok(chunks.flat_map(Chunk::into_lines).collect())
    }
}

impl<R: Read> Iterator for LineGroups<R> {
    type Item = io::Result<Vec<Chunk>>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.has_ended).then(|| self.read())
    }
}
