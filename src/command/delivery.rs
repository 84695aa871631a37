//! Gets the output of jobs to stdout, or else into a file from which a later run can pass it on.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;

use rustix::fs::FileType;
use rustix::stdio::stdout;

use crate::model::chunk::LineNumber;
use crate::model::framing::Framing;
use crate::os::descriptor::{Descriptor, SHUTDOWN_TIMEOUT};
use crate::os::spool::Spool;
use crate::os::stderr::Stderr;
use crate::os::{clock, disk, fd, signals, unread};
use crate::records::append::AppendFile;
use crate::records::kept::KeptFile;

/// Output that is on its way, and how much of it has been written to stdout.
struct PendingOutput {
    /// The job's line. This is `None` for output that an earlier run kept.
    line: Option<LineNumber>,
    output: Spool,
    written: u64,
}

pub struct Delivery {
    stdout: Descriptor,
    is_pipe: bool,
    /// The output that the consumer may not have taken yet, oldest first.
    in_transit: VecDeque<PendingOutput>,
    /// Why a write to stdout has failed. After that, nothing more is written to it.
    failure: Option<ErrorKind>,
    /// Where output is kept that cannot be passed on. Without a log, it is a temporary file.
    kept: Option<KeptFile>,
    has_kept: bool,
    stderr: Stderr,
}

fn kept_output(path: PathBuf) -> KeptFile {
    KeptFile {
        path,
        open: |path| AppendFile::open(path, Framing::Bytes),
    }
}

/// The last `length` bytes that have been written of `outputs`, or all of them if they are fewer.
fn last_written<'a>(
    outputs: impl IntoIterator<Item = &'a PendingOutput>,
    length: u64,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for pending in outputs {
        let start = pending.written.saturating_sub(length);
        let mut end = pending.output.reader(start).take(pending.written - start);
        end.read_to_end(&mut bytes)?;
    }
    Ok(bytes.split_off(bytes.len().saturating_sub(length as usize)))
}

/// What went wrong in delivering one job's output.
pub struct DeliveryErrors {
    /// Why stdout failed, if this output was the first that it did not take.
    pub failure: Option<io::Error>,
    /// Why the output is neither passed on nor kept, if it is not.
    pub loss: Option<io::Error>,
}

impl Delivery {
    pub fn new(kept_path: Option<PathBuf>, stderr: Stderr) -> Self {
        Self {
            stdout: Descriptor::inherited(stdout()),
            is_pipe: fd::file_type(stdout()) == FileType::Fifo,
            in_transit: VecDeque::new(),
            failure: None,
            kept: kept_path.map(kept_output),
            has_kept: false,
            stderr,
        }
    }

    /// Passes on what an earlier run had to keep.
    pub fn resume(&mut self) -> io::Result<()> {
        let Some(kept) = self.kept.clone() else {
            return Ok(());
        };
        let Some(output) = kept.contents()? else {
            return Ok(());
        };
        // A leftover marker file shows that a run was killed while it passed the output on.
        let marker = kept.path.with_extension("passing");
        if marker.exists() {
            self.stderr.say(format_args!(
                "some of the output kept in {} may have been passed on before",
                kept.path.display()
            ));
        }
        let _ = disk::open_to_append(&marker);
        let passed_on = self.pass_on_kept(output, &kept);
        let _ = fs::remove_file(marker);
        passed_on
    }

    fn pass_on_kept(&mut self, output: Spool, kept: &KeptFile) -> io::Result<()> {
        let mut pending = PendingOutput {
            line: None,
            output,
            written: 0,
        };
        let Err(error) = self.write(&mut pending) else {
            let forgotten = kept.forget(&pending.output, pending.written);
            self.in_transit.push_back(pending);
            return forgotten;
        };
        let taken = pending
            .written
            .saturating_sub(self.abandoned_bytes([&pending]));
        self.has_kept = true;
        kept.forget(&pending.output, taken)?;
        Err(error)
    }

    pub fn deliver(&mut self, line: LineNumber, output: Spool) -> DeliveryErrors {
        let mut pending = PendingOutput {
            line: Some(line),
            output,
            written: 0,
        };
        let failure = if self.failure.is_none() {
            self.write(&mut pending).err()
        } else {
            None
        };
        self.in_transit.push_back(pending);
        if self.failure.is_some() {
            return DeliveryErrors {
                failure,
                loss: self.keep_undelivered(Some(line)),
            };
        }
        self.forget_taken(self.unread_bytes());
        DeliveryErrors {
            failure,
            loss: None,
        }
    }

    fn write(&mut self, pending: &mut PendingOutput) -> io::Result<()> {
        let mut stdout = self.stdout.counting(&mut pending.written);
        let copied = pending.output.copy_to(0, &mut stdout);
        self.failure = copied.as_ref().err().map(io::Error::kind);
        copied
    }

    fn unread_bytes(&self) -> u64 {
        if self.is_pipe {
            fd::unread_bytes(stdout()) as u64
        } else {
            0
        }
    }

    /// How much of what was written of `outputs` the consumer will never get: what it left in the
    /// pipe when it went or, after a signal, what can be taken back from there.
    fn abandoned_bytes<'a>(&self, outputs: impl IntoIterator<Item = &'a PendingOutput>) -> u64 {
        if fd::consumer_is_gone() {
            return self.unread_bytes();
        }
        let unread = self.unread_bytes();
        if unread == 0 || !signals::is_stopping() {
            return 0;
        }
        // The byte before the unread ones tells whether the consumer is in the middle of a line.
        let Ok(written) = last_written(outputs, unread + 1) else {
            return 0;
        };
        if written.is_empty() {
            return 0;
        }
        let end_of_line = |read: usize| match read.checked_sub(1) {
            None => 0,
            Some(last) => {
                memchr::memchr(b'\n', &written[last..]).map_or(written.len(), |rest| read + rest)
            }
        };
        unread::take_back(&written, end_of_line) as u64
    }

    /// Forgets the outputs that the consumer has read whole, given that the last `unread` bytes
    /// written are still in the pipe. Returns how many bytes it has read of the next output.
    fn forget_taken(&mut self, unread: u64) -> u64 {
        let written: u64 = self.in_transit.iter().map(|pending| pending.written).sum();
        let mut taken = written.saturating_sub(unread);
        while let Some(first) = self.in_transit.pop_front_if(|it| it.output.len() <= taken) {
            taken -= first.output.len();
        }
        taken
    }

    /// Saves the output that will never reach the consumer. If that fails for the job at line
    /// `current`, the error is returned. Earlier jobs have already been counted as delivered, so
    /// their losses are printed instead.
    fn keep_undelivered(&mut self, current: Option<LineNumber>) -> Option<io::Error> {
        let mut taken = self.forget_taken(self.abandoned_bytes(&self.in_transit));
        let mut loss = None;
        while let Some(pending) = self.in_transit.pop_front() {
            match (self.keep(&pending.output, taken), pending.line) {
                (Ok(()), _) => {}
                (Err(error), line) if line.is_some() && line == current => loss = Some(error),
                (Err(error), Some(line)) => self
                    .stderr
                    .say(format_args!("line {line}: its output was lost: {error}")),
                (Err(error), None) => self.stderr.say(format_args!(
                    "the output of an earlier run was lost: {error}"
                )),
            }
            taken = 0;
        }
        loss
    }

    fn keep(&mut self, output: &Spool, offset: u64) -> io::Result<()> {
        let kept = match &self.kept {
            Some(kept) => kept,
            // A consumer such as head wants no more, and with no log nobody will ask for the rest.
            None if fd::consumer_is_gone() && !signals::is_stopping() => return Ok(()),
            None => {
                let file = tempfile::Builder::new()
                    .prefix("leaky-output-")
                    .tempfile()?;
                self.kept.insert(kept_output(file.keep()?.1))
            }
        };
        kept.add(|file| output.copy_to(offset, file))?;
        self.has_kept = true;
        Ok(())
    }

    /// Keeps what the consumer will not take, and says where kept output is.
    pub fn finish(&mut self) {
        if signals::is_stopping() && self.is_pipe && !self.in_transit.is_empty() {
            let unread = unread::await_consumer(clock::now() + SHUTDOWN_TIMEOUT);
            self.forget_taken(unread as u64);
        }
        self.keep_undelivered(None);
        if self.has_kept
            && let Some(kept) = &self.kept
        {
            self.stderr.say(format_args!(
                "output that could not be passed on is kept in {}",
                kept.path.display()
            ));
        }
    }
}
