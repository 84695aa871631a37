//! Holds one stream of a command's output until the command has ended.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Output beyond this much goes to a temporary file.
const FILE_THRESHOLD: usize = 64 << 10;

/// This much is held in memory if the temporary file cannot be made, or cannot grow.
const MAX_IN_MEMORY: usize = 8 << 20;

/// The start of the output is in the file, if there is one, and the rest is in memory.
#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    in_file: u64,
    memory: Vec<u8>,
}

impl Spool {
    pub fn of_file(file: File) -> io::Result<Self> {
        let in_file = file.metadata()?.len();
        Ok(Self {
            file: Some(file),
            in_file,
            memory: Vec::new(),
        })
    }

    pub fn len(&self) -> u64 {
        self.in_file + self.memory.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds to the output. The temporary file goes in `fallback_folder` if the usual one is unusable.
    pub fn push(&mut self, bytes: &[u8], fallback_folder: Option<&Path>) -> io::Result<()> {
        self.memory.extend_from_slice(bytes);
        if self.memory.len() <= FILE_THRESHOLD {
            return Ok(());
        }
        match self.move_to_file(fallback_folder) {
            Err(error) if self.memory.len() > MAX_IN_MEMORY => Err(error),
            _ => Ok(()),
        }
    }

    fn move_to_file(&mut self, fallback_folder: Option<&Path>) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(temporary_file(fallback_folder)?),
        };
        file.write_all_at(&self.memory, self.in_file)?;
        self.in_file += self.memory.len() as u64;
        self.memory.clear();
        Ok(())
    }

    /// Reads the output from `offset` on.
    pub fn reader(&self, offset: u64) -> impl Read {
        SpoolReader {
            spool: self,
            offset,
        }
    }

    /// Writes the output from `offset` on.
    pub fn copy_to(&self, offset: u64, target: &mut dyn Write) -> io::Result<()> {
        let mut reader = io::BufReader::with_capacity(FILE_THRESHOLD, self.reader(offset));
        io::copy(&mut reader, target)?;
        Ok(())
    }
}

fn temporary_file(fallback_folder: Option<&Path>) -> io::Result<File> {
    match (tempfile::tempfile(), fallback_folder) {
        (Err(_), Some(folder)) => tempfile::tempfile_in(folder),
        (file, _) => file,
    }
}

struct SpoolReader<'a> {
    spool: &'a Spool,
    offset: u64,
}

impl Read for SpoolReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Spool {
            file,
            in_file,
            memory,
        } = self.spool;
        let read = match file {
            Some(file) if self.offset < *in_file => {
                let max_bytes = buffer.len().min((in_file - self.offset) as usize);
                file.read_at(&mut buffer[..max_bytes], self.offset)?
            }
            _ => {
                let mut rest = memory
                    .get((self.offset - in_file) as usize..)
                    .unwrap_or_default();
                rest.read(buffer)?
            }
        };
        self.offset += read as u64;
        Ok(read)
    }
}
