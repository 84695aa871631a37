//! One running command: starting it, feeding its stdin and collecting its output.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use bytes::{Buf, Bytes};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Plan;
use super::headers::HeaderFile;
use super::reply::ReplyReader;
use crate::field::Passing;
use crate::model::job::Job;
use crate::model::outcome::{Outcome, Reply};
use crate::os::clock;
use crate::os::process::killed_before_exec;
use crate::os::spool::Spool;
use crate::os::stderr::Stderr;
use crate::pace::Time;

/// The most that is read from a pipe at a time, so that one command cannot hold up the pace.
const READ_SIZE: usize = 64 << 10;

/// What becomes of one of a command's output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The command writes straight to leaky's own stream.
    Inherit,
    /// leaky reads it, and passes it on at once.
    Relay,
    /// leaky reads it, and passes it on whole when the command has ended.
    Hold,
}

/// Where the output of commands goes in the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipient {
    Streams,
    Results,
}

/// How every command of a run is started.
pub struct SpawnConfig {
    pub plan: Plan,
    pub stdout: Route,
    pub stderr: Route,
    /// Where held output goes if the usual folder for temporary files is unusable.
    pub fallback_folder: Option<PathBuf>,
    pub messages: Stderr,
}

/// An attempt whose command has ended.
pub struct Attempt {
    pub job: Job,
    pub outcome: Outcome,
    pub stdout: Spool,
    pub stderr: Spool,
    pub reply: Reply,
    pub started: Time,
}

impl Attempt {
    pub fn new(job: Job, outcome: Outcome) -> Self {
        Self {
            job,
            outcome,
            stdout: Spool::default(),
            stderr: Spool::default(),
            reply: Reply::default(),
            started: clock::now(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stream {
    Stdout,
    Stderr,
}

pub struct Child {
    pub pid: Pid,
    /// The outcome is `NotStarted` until the command ends, or until leaky has a reason to end it.
    attempt: Attempt,
    reply: ReplyReader,
    headers: Option<HeaderFile>,
    /// When the command has run for too long.
    pub deadline: Time,
    stdin: Option<File>,
    unsent: Bytes,
    /// The output pipes that have not reached their end.
    pipes: Vec<(Stream, File)>,
}

fn non_blocking(pipe: impl Into<OwnedFd>) -> File {
    let file = File::from(pipe.into());
    // This cannot fail on a pipe that has just been made.
    let _ = rustix::io::ioctl_fionbio(&file, true);
    file
}

fn spawn(
    words: &[OsString],
    job: &Job,
    name: &[u8],
    config: &SpawnConfig,
) -> io::Result<std::process::Child> {
    let stdio = |route| match route {
        Route::Inherit => Stdio::inherit(),
        Route::Relay | Route::Hold => Stdio::piped(),
    };
    let stdin = if config.plan.template.passing == Passing::Stdin {
        Stdio::piped()
    } else {
        Stdio::null()
    };
    let (program, arguments) = words.split_first().ok_or(ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    if config.plan.drops_lines {
        command.env("LEAKY_DROPPED", job.dropped_before.to_string());
    } else {
        command.env_remove("LEAKY_DROPPED");
    }
    command
        .args(arguments)
        .env("LEAKY_ID", OsStr::from_bytes(name))
        .env("LEAKY_ATTEMPT", job.tries.attempts.to_string())
        .stdin(stdin)
        .stdout(stdio(config.stdout))
        .stderr(stdio(config.stderr))
        // A group of its own puts the command out of the reach of Ctrl-C, which lets it finish.
        .process_group(0)
        .spawn()
}

impl Child {
    /// Runs `words` for a job that is called `name`.
    pub fn start(
        mut words: Vec<OsString>,
        job: &Job,
        name: &[u8],
        config: &SpawnConfig,
    ) -> io::Result<Self> {
        let mut headers = None;
        if let Some(curl) = &config.plan.template.curl {
            if !curl.hides_headers() {
                headers = Some(HeaderFile::new()?);
            }
            curl.add_options(&mut words, headers.as_ref().map(HeaderFile::descriptor));
        }
        let start = || match spawn(&words, job, name, config) {
            // A shell runs a script that has no `#!` line, as it does for xargs.
            Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => {
                let shell = ["/bin/sh", "-c", r#"exec "$0" "$@""#].map(OsString::from);
                spawn(&[&shell[..], &words].concat(), job, name, config)
            }
            process => process,
        };
        let mut process = match &headers {
            Some(headers) => headers.pass_to(start)?,
            None => start()?,
        };

        if killed_before_exec(Pid::from_child(&process)) {
            return Err(ErrorKind::Interrupted.into());
        }

        let timeout = config.plan.timeout;
        let mut child = Self {
            pid: Pid::from_child(&process),
            attempt: Attempt::new(job.clone(), Outcome::NotStarted),
            stdin: process.stdin.take().map(non_blocking),
            unsent: Bytes::new(),
            reply: ReplyReader::default(),
            headers,
            deadline: timeout.map_or(Time::NEVER, |timeout| clock::now() + timeout),
            pipes: Vec::new(),
        };
        if let Some(pipe) = process.stdout.take() {
            child.pipes.push((Stream::Stdout, non_blocking(pipe)));
        }
        if let Some(pipe) = process.stderr.take() {
            child.pipes.push((Stream::Stderr, non_blocking(pipe)));
        }
        if child.stdin.is_some() {
            let text = job.line.clean_text();
            let terminator = job.line.framing.terminator();
            child.unsent = [&text, terminator.as_slice()].concat().into();
            child.feed();
        }
        Ok(child)
    }

    pub fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        if let Some(stdin) = &self.stdin {
            watched.push(PollFd::new(stdin, PollFlags::OUT));
        }
        for (_, pipe) in &self.pipes {
            watched.push(PollFd::new(pipe, PollFlags::IN));
        }
    }

    /// Writes to stdin and reads from the output pipes once, without blocking. To wait on one pipe
    /// could deadlock, as the command may be blocked on another.
    pub fn serve(&mut self, config: &SpawnConfig, buffer: &mut Vec<u8>) {
        self.feed();
        for (stream, pipe) in std::mem::take(&mut self.pipes) {
            if self.collect(stream, &pipe, READ_SIZE, config, buffer) {
                self.pipes.push((stream, pipe));
            }
        }
    }

    fn feed(&mut self) {
        let Some(stdin) = &mut self.stdin else { return };
        match stdin.write(&self.unsent) {
            Ok(written) if written < self.unsent.len() => self.unsent.advance(written),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Either all is written, or the command has closed its stdin, which is no error.
            _ => self.stdin = None,
        }
    }

    /// Reads up to `max_bytes` bytes that are waiting in a pipe. Returns whether more could follow.
    fn collect(
        &mut self,
        stream: Stream,
        pipe: &File,
        max_bytes: usize,
        config: &SpawnConfig,
        buffer: &mut Vec<u8>,
    ) -> bool {
        buffer.clear();
        let is_open = match pipe.take(max_bytes as u64).read_to_end(buffer) {
            Ok(read) => read == max_bytes,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        };
        let (route, spool) = match stream {
            Stream::Stdout => (config.stdout, &mut self.attempt.stdout),
            Stream::Stderr => {
                self.reply.read_stderr(buffer);
                (config.stderr, &mut self.attempt.stderr)
            }
        };
        if route == Route::Relay {
            config.messages.pass_on(buffer);
        } else if let Err(error) = spool.push(buffer, config.fallback_folder.as_deref()) {
            *spool = Spool::default();
            self.kill(Outcome::OutputLost(error.to_string()));
            return false;
        }
        is_open
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process_group(self.pid, signal);
    }

    /// Asks a command that has run for too long to end.
    pub fn time_out(&mut self) {
        self.attempt.outcome = Outcome::TimedOut;
        self.deadline = Time::NEVER;
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
    }

    /// Ends the command, and records why.
    pub fn kill(&mut self, outcome: Outcome) {
        self.attempt.outcome = outcome;
        self.signal(Signal::KILL);
    }

    /// Collects what a command that has exited left in its pipes.
    pub fn finish(mut self, exit: Outcome, config: &SpawnConfig, buffer: &mut Vec<u8>) -> Attempt {
        if self.attempt.outcome == Outcome::NotStarted {
            self.attempt.outcome = exit;
        }
        for (stream, pipe) in std::mem::take(&mut self.pipes) {
            // One byte more than is waiting shows whether the pipe has reached its end.
            let waiting = rustix::io::ioctl_fionread(&pipe).unwrap_or(0) as usize;
            if self.collect(stream, &pipe, waiting + 1, config, buffer) {
                forward_through_cat(stream, pipe, config.plan.recipient);
            }
        }
        let mut attempt = self.attempt;
        let curl = config.plan.template.curl.as_ref().map(|curl| {
            let headers = self.headers.as_ref().map(|headers| headers.scan(curl));
            (curl, headers.unwrap_or_default())
        });
        let stdout = attempt.stdout.reader(0);
        (attempt.outcome, attempt.reply) =
            (self.reply).judge(attempt.outcome, curl, stdout, &config.plan.throttled_if);
        attempt
    }
}

/// Connects a pipe that a child of the command still holds to leaky's own stream, for as long as
/// that child lives. Closing the pipe instead would kill the child at its next write.
fn forward_through_cat(stream: Stream, pipe: File, recipient: Recipient) {
    let _ = rustix::io::ioctl_fionbio(&pipe, false);
    let mut cat = Command::new("cat");
    cat.stdin(pipe).stderr(Stdio::null()).process_group(0);
    if recipient == Recipient::Results {
        cat.stdout(Stdio::null());
    } else if stream == Stream::Stderr {
        cat.stdout(io::stderr());
    }
    // It is reaped with the other children if it ends before leaky does.
    let _ = cat.spawn();
}
