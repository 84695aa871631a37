//! The running commands.
//!
//! The writer thread starts them, so that it knows when each began; worker threads supervise to them.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::worker::{Done, Task};
use super::{Plan, Template};
use crate::model::event::Outcome;
use crate::model::job::Job;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;

pub struct Children {
    running: HashMap<Pid, (Child, Job)>,
    workers: usize,
    jobs: (Sender<Task>, Receiver<Task>),
    done: (Sender<Done>, Receiver<Done>),
    holds_output: bool,
    reads_stderr: bool,
    waker: Waker,
    stderr: Stderr,
}

pub struct Ended {
    pub job: Job,
    pub outcome: Outcome,
    pub retry_after: Option<Duration>,
}

impl Ended {
    fn new((mut child, job): (Child, Job), retry_after: Option<Duration>) -> Self {
        let status = child.wait().ok();
        let outcome = match status.and_then(|status| status.code()) {
            Some(code) => Outcome::Exited(code),
            None => Outcome::Killed(
                status
                    .and_then(|status| status.signal())
                    .unwrap_or(libc::SIGKILL),
            ),
        };
        Self {
            job,
            outcome,
            retry_after,
        }
    }
}

impl Children {
    pub fn new(plan: &Plan, waker: Waker, stderr: Stderr) -> Self {
        // Output that shares a terminal with the progress bar has to come between its redraws.
        let holds_output = plan.jobs > 1 || stderr.bar.is_some() && io::stdout().is_terminal();
        let reads_stderr = holds_output || plan.retries > 0;
        let (jobs, done) = (unbounded(), unbounded());
        Self {
            running: HashMap::new(),
            workers: 0,
            jobs,
            done,
            holds_output,
            reads_stderr,
            waker,
            stderr,
        }
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn spawn(&mut self, template: &Template, job: &Job) -> io::Result<()> {
        if self.workers == self.running.len() {
            self.spawn_worker()?;
        }
        let piped_if = |piped| {
            if piped {
                Stdio::piped()
            } else {
                Stdio::inherit()
            }
        };
        let mut words = template.fill(job.line.text());
        let mut child = Command::new(words.next().unwrap_or_default())
            .args(words)
            .stdin(if template.on_stdin {
                Stdio::piped()
            } else {
                Stdio::null()
            })
            .stdout(piped_if(self.holds_output))
            .stderr(piped_if(self.reads_stderr))
            // Out of the reach of Ctrl-C, which is to let running commands finish.
            .process_group(0)
            .spawn()?;
        let input = if template.on_stdin {
            [job.line.text(), &[job.line.terminator.byte()]].concat()
        } else {
            Vec::new()
        };
        let _ = self
            .jobs
            .0
            .send(Task::new(&mut child, input.into(), self.holds_output));
        self.running
            .insert(Pid::from_child(&child), (child, job.clone()));
        Ok(())
    }

    fn spawn_worker(&mut self) -> io::Result<()> {
        let (jobs, done) = (self.jobs.1.clone(), self.done.0.clone());
        let (waker, stderr) = (self.waker.clone(), self.stderr.clone());
        std::thread::Builder::new().spawn(move || {
            for job in jobs {
                let _ = done.send(job.supervise(&stderr));
                waker.wake();
            }
        })?;
        self.workers += 1;
        Ok(())
    }

    /// A command that has ended, and whether its output could be passed on.
    pub fn reap(&mut self) -> Option<(Ended, io::Result<()>)> {
        let Done {
            pid,
            retry_after,
            output,
        } = self.done.1.try_recv().ok()?;
        Some((Ended::new(self.running.remove(&pid)?, retry_after), output))
    }

    /// After a KILL: all that are left, without waiting for their output.
    pub fn abandon(&mut self) -> Vec<Ended> {
        self.running
            .drain()
            .map(|(_, running)| Ended::new(running, None))
            .collect()
    }

    /// A command that prompts on the terminal is stopped by it, and would hold its slot for ever.
    pub fn end_prompts(&self) {
        let stopped = |id, more| {
            waitid(id, WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | more)
                .ok()
                .flatten()
        };
        if stopped(WaitId::All, WaitIdOptions::NOWAIT).is_none() {
            return;
        }
        for (&pid, (_, job)) in &self.running {
            let signal = stopped(WaitId::Pid(pid), WaitIdOptions::empty())
                .and_then(|status| status.stopping_signal());
            if matches!(signal, Some(libc::SIGTTIN | libc::SIGTTOU)) {
                self.stderr.say(format_args!(
                    "line {}: a command cannot prompt on the terminal",
                    job.line.first
                ));
                let _ = kill_process_group(pid, Signal::KILL);
            }
        }
    }

    pub fn signal_all(&self, signal: Signal) {
        self.running
            .keys()
            .for_each(|&pid| _ = kill_process_group(pid, signal));
    }
}
