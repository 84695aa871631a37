//! The reader thread: it cuts the input into runs of whole lines and sends them into the bucket.

pub mod field;
mod frame;
mod label;
mod source;

use std::fs::File;
use std::io::ErrorKind;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use rustix::event::{PollFd, PollFlags};

pub use label::Labeler;
pub use source::Source;

use self::frame::Framer;
use crate::bucket::{Inlet, InputEnd, Message};
use crate::fd;
use crate::line::{LineNumber, Run, Terminator};
use crate::pace::Time;
use crate::stderr::Stderr;
use crate::wake::{Bell, readiness};

/// Reads are this large, or a quarter of it if each line becomes a run of its own.
const READ_SIZE: usize = 256 << 10;

/// An input that has given this much is worth a larger pipe.
const FLOOD: usize = 4 << 20;

/// When the bucket closes in mid-line, this much more is read, if it is there, to finish the line.
const LAST_BYTES: usize = 256 << 10;

pub struct Reader {
    pub sources: Vec<Source>,
    pub terminator: Terminator,
    /// Present if lines need looking at one by one.
    pub labeler: Option<Labeler>,
    pub inlet: Inlet,
    /// Rings when the bucket is closed.
    pub bell: Bell,
    pub writer: Bell,
    pub stderr: Stderr,
}

impl Reader {
    pub fn run(mut self) {
        let size = if self.labeler.is_some() { READ_SIZE / 4 } else { READ_SIZE };
        let mut framer = Framer::new(self.terminator, size);
        let end = self.read_all(&mut framer).unwrap_or_else(|error| {
            self.stderr.say(format_args!("{error:#}"));
            InputEnd::Failed
        });
        // Let go of stdin, so that a producer with more to say finds that nobody is listening.
        if end != InputEnd::Complete {
            let _ = File::open("/dev/null").map(rustix::stdio::dup2_stdin);
        }
        self.labeler.iter_mut().for_each(Labeler::finish);
        self.send(Message::End(end));
    }

    fn read_all(&mut self, framer: &mut Framer) -> Result<InputEnd> {
        let mut next = LineNumber(1);
        let mut sources = std::mem::take(&mut self.sources).into_iter().peekable();
        while let Some(source) = sources.next() {
            let file = source.open()?;
            let (start, mut total, mut last_bytes) = (next, 0, 0..LAST_BYTES);
            loop {
                let readable = PollFd::new(&file, PollFlags::IN);
                let most = if self.inlet.is_closed() {
                    // Take only what finishes a line, or shows that the input had ended anyway.
                    let wanted = framer.is_mid_line() || rustix::io::ioctl_fionread(&file) == Ok(0);
                    if !wanted || readiness(readable).is_empty() || last_bytes.next().is_none() {
                        return Ok(InputEnd::Cut);
                    }
                    1
                } else if self.bell.wait(Some(readable), Time::NEVER).is_empty() {
                    continue;
                } else {
                    usize::MAX
                };
                let read = match framer.fill(&file, most) {
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::WouldBlock | ErrorKind::Interrupted
                        ) =>
                    {
                        continue;
                    }
                    read => read.with_context(|| format!("cannot read {source}"))?,
                };
                if total < FLOOD && total + read >= FLOOD {
                    fd::grow_pipe(&file);
                }
                total = total.saturating_add(read);
                let lines = match read {
                    0 => framer.finish(sources.peek().is_some()),
                    _ if framer.is_overlong() => {
                        bail!(
                            "line {next} is longer than 64 MiB, in {source}: is it text, with -0 set to match?"
                        )
                    }
                    _ => framer.take(),
                };
                if let Some(lines) = lines {
                    if next == start
                        && let Some(labeler) = &self.labeler
                    {
                        labeler
                            .check_format(&lines, read == 0, self.terminator)
                            .with_context(|| format!("cannot use {source}"))?;
                    }
                    next = self.pour(lines, next);
                }
                if read == 0 {
                    break;
                }
                self.inlet.wait_for_room();
            }
        }
        Ok(InputEnd::Complete)
    }

    /// Returns the number of the line that follows.
    fn pour(&mut self, lines: Bytes, first: LineNumber) -> LineNumber {
        let run = Run::new(lines, first, self.terminator);
        let next = run.end();
        let runs = match &mut self.labeler {
            Some(labeler) => labeler.split(run),
            None => vec![run],
        };
        self.send(Message::Lines(runs));
        next
    }

    fn send(&self, message: Message) {
        self.inlet.send(message);
        self.writer.ring();
    }
}
