//! The running commands. The writer thread starts and serves them, so it knows when each began.

use std::io;

use rustix::event::{PollFd, Timespec, poll};
use rustix::process::{Signal, WaitStatus};

use super::child::{Attempt, Child, Setup};
use super::locks::Locks;
use crate::model::event::Outcome;
use crate::model::job::Job;
use crate::os::process;

pub struct Children {
    pub setup: Setup,
    locks: Option<Locks>,
    running: Vec<Child>,
    buffer: Vec<u8>,
}

impl Children {
    pub fn new(setup: Setup, locks: Option<Locks>) -> Self {
        Self {
            setup,
            locks,
            running: Vec::new(),
            buffer: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.running.len()
    }

    pub fn start(&mut self, job: &Job) -> io::Result<()> {
        let start = || Child::start(job, &self.setup);
        let child = match &self.locks {
            Some(locks) => locks.pass_to(job, start)?,
            None => start()?,
        };
        self.running.push(child);
        Ok(())
    }

    pub fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        for child in &self.running {
            child.watch(watched);
        }
    }

    /// Serves the pipes that are ready, and returns the attempts whose commands have ended.
    pub fn poll(&mut self) -> Vec<Attempt> {
        for index in self.ready() {
            self.running[index].serve(&self.setup, &mut self.buffer);
        }
        let mut ended = Vec::new();
        while let Some((pid, status)) = process::next_change() {
            let Some(index) = self.running.iter().position(|child| child.pid == pid) else {
                continue;
            };
            if let Some(exit) = exit_of(status) {
                let child = self.running.swap_remove(index);
                let attempt = child.finish(exit, &self.setup, &mut self.buffer);
                if let Some(locks) = &self.locks {
                    locks.remove(&attempt.job);
                }
                ended.push(attempt);
            } else if matches!(
                status.stopping_signal(),
                Some(libc::SIGTTIN | libc::SIGTTOU)
            ) {
                // The terminal stops a command that prompts, which would hold its slot for ever.
                self.running[index].kill(Outcome::Prompted);
            }
        }
        ended
    }

    /// The indexes of the commands that have a pipe to serve.
    fn ready(&self) -> Vec<usize> {
        let mut watched = Vec::new();
        let mut owners = Vec::new();
        for (index, child) in self.running.iter().enumerate() {
            child.watch(&mut watched);
            owners.resize(watched.len(), index);
        }
        if watched.is_empty() || poll(&mut watched, Some(&Timespec::default())).is_err() {
            return Vec::new();
        }
        let polled = owners.into_iter().zip(&watched);
        let mut ready: Vec<_> = polled
            .filter(|(_, fd)| !fd.revents().is_empty())
            .map(|(owner, _)| owner)
            .collect();
        ready.dedup();
        ready
    }

    pub fn signal_all(&self, signal: Signal) {
        for child in &self.running {
            child.signal(signal);
        }
    }
}

fn exit_of(status: WaitStatus) -> Option<Outcome> {
    let killed = status.terminating_signal().map(Outcome::Killed);
    status.exit_status().map(Outcome::Exited).or(killed)
}
