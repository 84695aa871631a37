//! Attends to one running command, on a worker thread: its stdin, its output and its exit.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::Child;
use std::sync::Mutex;
use std::time::Duration;

use bytes::{Buf, Bytes};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use rustix::stdio::{stderr, stdout};
use tempfile::SpooledTempFile;

use super::retry::RetryAfter;
use crate::os::fd::Blocking;
use crate::os::stderr::Stderr;

/// Output beyond this waits in a temporary file.
const IN_MEMORY: usize = 64 << 10;

pub struct Task {
    pid: Pid,
    stdin: Option<File>,
    input: Bytes,
    /// stdout and stderr.
    streams: [Stream; 2],
}

pub struct Done {
    pub pid: Pid,
    pub retry_after: Option<Duration>,
    /// Whether its output could be passed on.
    pub output: io::Result<()>,
}

struct Stream {
    from: Option<File>,
    to: BorrowedFd<'static>,
    /// Present if the output is held until the command ends.
    held: Option<SpooledTempFile>,
}

fn file(pipe: impl Into<OwnedFd>) -> File {
    File::from(pipe.into())
}

impl Task {
    pub fn new(child: &mut Child, input: Bytes, hold_output: bool) -> Self {
        let stream = |from, to| Stream {
            from,
            to,
            held: hold_output.then(|| SpooledTempFile::new(IN_MEMORY)),
        };
        Self {
            pid: Pid::from_child(child),
            stdin: child.stdin.take().map(file),
            input,
            streams: [
                stream(child.stdout.take().map(file), stdout()),
                stream(child.stderr.take().map(file), stderr()),
            ],
        }
    }

    /// Leaves the child unreaped, so that its id stays safe to signal until the writer has heard.
    pub fn supervise(mut self, messages: &Stderr) -> Done {
        let mut retry_after = RetryAfter::default();
        let pumped = self.pump(&mut retry_after, messages);
        self.stdin = None;
        self.streams
            .iter_mut()
            .for_each(|stream| stream.from = None);
        let _ = retry_on_intr(|| {
            waitid(
                WaitId::Pid(self.pid),
                WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
            )
        });
        Done {
            pid: self.pid,
            retry_after: retry_after.finish(),
            output: pumped.and(self.print(messages)),
        }
    }

    /// Serves all three pipes together: a command may fill one while leaky waits on another.
    /// Output that cannot be passed on is still read, so that the command gets to finish its work.
    fn pump(&mut self, retry_after: &mut RetryAfter, messages: &Stderr) -> io::Result<()> {
        self.stdin
            .iter()
            .try_for_each(|stdin| rustix::io::ioctl_fionbio(stdin, true))?;
        let mut buffer = [0; 32 << 10];
        let mut passed = Ok(());
        while let Some([stdin, outputs @ ..]) = self.ready()? {
            if stdin {
                self.feed();
            }
            for (at, stream) in self.streams.iter_mut().enumerate() {
                let Some(from) = stream.from.as_mut().filter(|_| outputs[at]) else {
                    continue;
                };
                let read = from.read(&mut buffer)?;
                let bytes = &buffer[..read];
                if at == 1 {
                    retry_after.scan(bytes);
                }
                match &mut stream.held {
                    _ if bytes.is_empty() => stream.from = None,
                    Some(held) => passed = passed.and_then(|()| held.write_all(bytes)),
                    None => _ = messages.without_bar(|| Blocking(stream.to).write_all(bytes)),
                }
            }
        }
        passed
    }

    /// Waits for some of the pipes to be ready. Gives nothing once all are closed.
    fn ready(&self) -> io::Result<Option<[bool; 3]>> {
        let [out, err] = &self.streams;
        let pipes = [
            (&self.stdin, PollFlags::OUT),
            (&out.from, PollFlags::IN),
            (&err.from, PollFlags::IN),
        ];
        let mut fds: Vec<_> = pipes
            .iter()
            .filter_map(|(pipe, on)| Some(PollFd::new(pipe.as_ref()?, *on)))
            .collect();
        if fds.is_empty() {
            return Ok(None);
        }
        retry_on_intr(|| poll(&mut fds, None))?;
        let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
        Ok(Some(pipes.map(|(pipe, _)| {
            pipe.is_some() && ready.next() == Some(true)
        })))
    }

    fn feed(&mut self) {
        match self
            .stdin
            .as_ref()
            .map(|stdin| rustix::io::write(stdin, &self.input))
        {
            Some(Ok(written)) if written < self.input.len() => self.input.advance(written),
            Some(Err(Errno::AGAIN)) => {}
            // All is written, or the command wants no more, which is its own business.
            _ => self.stdin = None,
        }
    }

    fn print(&mut self, messages: &Stderr) -> io::Result<()> {
        static TURN: Mutex<()> = Mutex::new(());
        let mut turn = None;
        for Stream { to, held, .. } in &mut self.streams {
            if let Some(held) = held
                && held.stream_position()? > 0
            {
                turn.get_or_insert_with(|| TURN.lock());
                held.rewind()?;
                messages.without_bar(|| io::copy(held, &mut Blocking(*to)))?;
            }
        }
        Ok(())
    }
}
