//! The running commands: their timeouts, the signals that they get, and their exits.
//!
//! They are started on the dispatcher's own thread, so that it knows exactly when each began.

use std::io;

use rustix::event::{PollFd, Timespec, poll};
use rustix::process::{Pid, Signal, WaitStatus, kill_process_group, test_kill_process_group};

use super::child::{Attempt, Child, Route, SpawnConfig};
use super::{Executor, Plan};
use crate::field::{Filler, Identifier};
use crate::journal::locks::Locks;
use crate::model::job::Job;
use crate::model::outcome::Outcome;
use crate::os::process::{self, GRACE_PERIOD};
use crate::os::stderr::Stderr;
use crate::os::{clock, signals};
use crate::pace::Time;

pub struct Children {
    config: SpawnConfig,
    locks: Option<Locks>,
    filler: Filler,
    identifier: Identifier,
    running: Vec<Child>,
    /// The process groups that have been sent TERM, and when each gets KILL.
    pending_kills: Vec<(Pid, Time)>,
    buffer: Vec<u8>,
    /// How many signals have asked the run to end.
    stop_requests: u32,
}

impl Children {
    pub fn new(plan: &Plan, stderr: Stderr) -> Self {
        if let Some(curl) = &plan.template.curl
            && curl.hides_headers()
            && !curl.fails_on_errors()
        {
            stderr.notice(
                "curl's -D or --next hides the HTTP status, so an error counts as a success; add -f",
            );
        }
        Self {
            identifier: plan.schema.identifier(),
            filler: Filler::new(plan.template.clone(), plan.schema.table.clone()),
            config: plan.spawn_config(stderr),
            locks: plan.anchor.as_deref().and_then(Locks::open),
            pending_kills: Vec::new(),
            running: Vec::new(),
            buffer: Vec::new(),
            stop_requests: 0,
        }
    }

    pub fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        for child in &self.running {
            child.watch(watched);
        }
    }

    fn enforce_timeouts(&mut self, now: Time) {
        for child in &mut self.running {
            if child.deadline <= now {
                child.time_out();
                self.pending_kills.push((child.pid, now + GRACE_PERIOD));
            }
        }
        // A group gets its KILL even if its leader has gone, as the leader's children may not have.
        self.pending_kills
            .retain(|&(group, _)| test_kill_process_group(group).is_ok());
        for (group, _) in self
            .pending_kills
            .extract_if(.., |(_, kill_at)| *kill_at <= now)
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    /// Whether no command runs, and none has left a process that is yet to be killed.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.pending_kills.is_empty()
    }

    /// Holds the output of the commands that start from now on, as several may run at once.
    pub fn hold_output(&mut self) {
        self.config.stdout = Route::Hold;
        self.config.stderr = Route::Hold;
    }

    /// Stops the commands and leaky itself, as Ctrl-Z does not reach their process groups. The time
    /// until leaky is continued does not count towards their timeouts.
    pub fn suspend(&mut self) {
        self.signal_all(Signal::STOP);
        let stopped_at = clock::now();
        signals::suspend();
        let stopped_for = clock::now() - stopped_at;
        for child in &mut self.running {
            child.deadline = child.deadline + stopped_for;
        }
        self.signal_all(Signal::CONT);
    }

    /// Acts on the number of signals that have asked the run to end. The first lets the commands
    /// finish. The second sends them TERM, and KILL follows after the grace period or at the third.
    pub fn signalled(&mut self, requests: u32, now: Time) {
        let earlier = std::mem::replace(&mut self.stop_requests, requests);
        let running = self.running.len();
        if earlier == 0 && requests > 0 && running > 0 {
            self.config.messages.notice(format_args!(
                "waiting for {running} running; signal again to end them"
            ));
        }
        if requests <= earlier.max(1) {
            return;
        }
        if earlier > 1 {
            return self.signal_all(Signal::KILL);
        }
        self.signal_all(Signal::TERM);
        self.signal_all(Signal::CONT);
        let groups = self
            .running
            .iter()
            .map(|child| (child.pid, now + GRACE_PERIOD));
        self.pending_kills.extend(groups);
    }

    /// The indexes of the commands with a pipe that is ready to be read or written.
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

    fn signal_all(&self, signal: Signal) {
        for child in &self.running {
            child.signal(signal);
        }
    }
}

impl Executor for Children {
    fn start(&mut self, job: &Job) -> io::Result<()> {
        let words = self.filler.fill(&job.line).map_err(io::Error::other)?;
        let name = self.identifier.name(&job.line);
        let start = || Child::start(words, job, &name, &self.config);
        let child = match &self.locks {
            Some(locks) => locks.pass_to(job.line.first, start, |child| child.pid)?,
            None => start()?,
        };
        self.running.push(child);
        Ok(())
    }

    /// Serves the pipes that are ready, and returns the attempts whose commands have ended.
    fn poll(&mut self, now: Time) -> Vec<Attempt> {
        for index in self.ready() {
            self.running[index].serve(&self.config, &mut self.buffer);
        }
        let mut ended = Vec::new();
        while let Some((pid, status)) = process::next_change() {
            let Some(index) = self.running.iter().position(|child| child.pid == pid) else {
                continue;
            };
            if let Some(exit) = exit_of(status) {
                let child = self.running.swap_remove(index);
                let attempt = child.finish(exit, &self.config, &mut self.buffer);
                if let Some(locks) = &self.locks {
                    locks.remove(attempt.job.line.first);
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
        self.enforce_timeouts(now);
        ended
    }

    fn running(&self) -> usize {
        self.running.len()
    }

    /// When the next timeout or KILL is due.
    fn deadline(&self) -> Time {
        let timeouts = self.running.iter().map(|child| child.deadline);
        let kills = self.pending_kills.iter().map(|&(_, kill_at)| kill_at);
        timeouts.chain(kills).min().unwrap_or(Time::NEVER)
    }
}

fn exit_of(status: WaitStatus) -> Option<Outcome> {
    let killed = status.terminating_signal().map(Outcome::Killed);
    status.exit_status().map(Outcome::Exited).or(killed)
}
