//! The reader thread: it cuts the input into runs of whole lines and sends them into the bucket.

mod frame;
mod label;
mod source;

use std::fs::File;
use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags};

pub use label::Labeler;
pub use source::Source;

use self::frame::Framer;
use crate::bucket::{Inlet, InputEnd, Message};
use crate::model::chunk::{LineNumber, Run, Terminator};
use crate::os::fd;
use crate::os::stderr::Stderr;
use crate::os::waker::{Waker, readiness};
use crate::pace::Time;

/// Reads are this large, or a quarter of it if each line becomes a run of its own.
const READ_SIZE: usize = 256 << 10;

/// The writer takes a message of single lines in one go. This many keep it from falling behind its schedule.
const LINES_PER_MESSAGE: u64 = 2048;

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
    pub waker: Waker,
    pub writer: Waker,
    pub stderr: Stderr,
}

impl Reader {
    pub fn run(mut self) {
        let size = if self.labeler.is_some() {
            READ_SIZE / 4
        } else {
            READ_SIZE
        };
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
            let end = self.read_one(&file, framer, &mut next, sources.peek().is_some());
            if end.with_context(|| format!("cannot read {source}"))? == InputEnd::Cut {
                return Ok(InputEnd::Cut);
            }
        }
        Ok(InputEnd::Complete)
    }

    fn read_one(
        &mut self,
        file: &File,
        framer: &mut Framer,
        next: &mut LineNumber,
        more: bool,
    ) -> Result<InputEnd> {
        let (start, mut total, mut last_bytes) = (*next, 0, 0..LAST_BYTES);
        loop {
            let most = match self.wait_for_input(file) {
                true => usize::MAX,
                false if has_last_byte(file, framer) && last_bytes.next().is_some() => 1,
                false => return Ok(InputEnd::Cut),
            };
            let read = match framer.fill(file, most) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    continue;
                }
                read => read?,
            };
            if total < FLOOD && total + read >= FLOOD {
                fd::grow_pipe(file);
            }
            total = total.saturating_add(read);
            ensure!(
                !framer.is_overlong(),
                "line {next} is longer than 64 MiB: is it text, with -0 set to match?"
            );
            if let Some(lines) = if read == 0 {
                framer.finish(more)
            } else {
                framer.take()
            } {
                let run = Run::new(lines, *next, self.terminator);
                *next = run.end();
                if let Some(labeler) = self.labeler.as_ref().filter(|_| run.first == start) {
                    labeler.check_format(&run, read == 0)?;
                }
                self.pour(run);
            }
            if read == 0 {
                return Ok(InputEnd::Complete);
            }
            self.inlet.wait_for_room();
        }
    }

    /// Returns false if the bucket is closed.
    fn wait_for_input(&self, file: &File) -> bool {
        while !self.inlet.is_closed() {
            if !self
                .waker
                .wait(Some(PollFd::new(file, PollFlags::IN)), Time::NEVER)
                .is_empty()
            {
                return true;
            }
        }
        false
    }

    fn pour(&mut self, mut run: Run) {
        if self.labeler.is_some() {
            while u64::from(run.count) > LINES_PER_MESSAGE {
                let part = run.split_to(run.cost_of(LINES_PER_MESSAGE));
                self.pour(part);
            }
        }
        let runs = match &mut self.labeler {
            Some(labeler) => labeler.split(run),
            None => vec![run],
        };
        self.send(Message::Lines(runs));
    }

    fn send(&self, message: Message) {
        self.inlet.send(message);
        self.writer.wake();
    }
}

/// Whether one more byte, read without waiting, helps to finish a line or shows that the input had ended.
fn has_last_byte(file: &File, framer: &Framer) -> bool {
    let wanted = framer.is_mid_line() || rustix::io::ioctl_fionread(file) == Ok(0);
    wanted && !readiness(PollFd::new(file, PollFlags::IN)).is_empty()
}
