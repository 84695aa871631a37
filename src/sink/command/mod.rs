//! Starts a command for each line.
//!
//! The writer thread starts them, so that it knows when each began; workers attend to them.

mod job;
mod retry;
mod template;

use std::collections::{HashMap, VecDeque};
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow};
use crossbeam_channel::{Receiver, Sender, unbounded};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

pub use template::Template;

use self::job::{Done, Job};
use self::retry::Backoff;
use super::{Feedback, Interest, Sink};
use crate::bucket::Demand;
use crate::event::{Event, Observer, Outcome};
use crate::exit::Stop;
use crate::fate::Fate;
use crate::line::{self, Run};
use crate::pace::{Cost, Time};
use crate::report::Report;
use crate::signals::Signals;
use crate::stderr::Stderr;
use crate::wake::{self, Bell};

/// Once lines have waited this long in all for a slot when the limits allowed them, it is said.
const SLOT_WAIT_WORTH_SAYING: Duration = Duration::from_secs(3);

/// Between TERM and KILL, and between KILL and giving up on a command's output.
const GRACE: Duration = Duration::from_secs(1);

/// How often running commands are checked for a prompt. A SIGCHLD handler would know sooner, but
/// would also break off reads from Redis.
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Plan {
    pub template: Template,
    pub jobs: usize,
    pub retries: u16,
}

pub struct Commands {
    plan: Plan,
    slots: usize,
    /// Granted and not started, which outlasts `send` only if the run is stopping.
    staged: VecDeque<Run>,
    running: HashMap<Pid, (Child, Run)>,
    backoff: Backoff,
    workers: usize,
    jobs: (Sender<Job>, Receiver<Job>),
    done: (Sender<Done>, Receiver<Done>),
    bell: Bell,
    stderr: Stderr,
    /// Since when a line could have started but for the slots, and the sum of such waits.
    slot_wait: (Option<Time>, Duration),
}

impl Commands {
    pub fn new(plan: Plan, bell: Bell, stderr: Stderr) -> Self {
        Self {
            slots: plan.jobs,
            plan,
            staged: VecDeque::new(),
            running: HashMap::new(),
            backoff: Backoff::default(),
            workers: 0,
            jobs: unbounded(),
            done: unbounded(),
            bell,
            stderr,
            slot_wait: (None, Duration::ZERO),
        }
    }

    fn hire_worker(&mut self) -> io::Result<()> {
        let (jobs, done) = (self.jobs.1.clone(), self.done.0.clone());
        let (bell, stderr) = (self.bell.clone(), self.stderr.clone());
        std::thread::Builder::new().spawn(move || {
            for job in jobs {
                let _ = done.send(job.attend(&stderr));
                bell.ring();
            }
        })?;
        self.workers += 1;
        Ok(())
    }

    fn spawn(&mut self, run: &Run) -> io::Result<Child> {
        if self.workers == self.running.len() {
            self.hire_worker()?;
        }
        let Plan { template, jobs, retries } = &self.plan;
        // Output that shares a terminal with the progress bar has to come between its redraws.
        let hold = *jobs > 1 || self.stderr.bar.is_some() && io::stdout().is_terminal();
        let piped_if = |piped| if piped { Stdio::piped() } else { Stdio::inherit() };
        let mut words = template.fill(run.text());
        let mut child = Command::new(words.next().unwrap_or_default())
            .args(words)
            .stdin(if template.on_stdin { Stdio::piped() } else { Stdio::null() })
            .stdout(piped_if(hold))
            .stderr(piped_if(hold || *retries > 0))
            // Out of the reach of Ctrl-C, which is to let running commands finish.
            .process_group(0)
            .spawn()?;
        let input = if template.on_stdin {
            [run.text(), &[run.terminator.byte()]].concat()
        } else {
            Vec::new()
        };
        let _ = self.jobs.0.send(Job::new(&mut child, input.into(), hold));
        Ok(child)
    }

    /// Starts a line whose start is in the log. If that is an error, the line is staged again.
    fn start(&mut self, mut run: Run, report: &mut Report) -> Result<(), Stop> {
        let error = match self.spawn(&run) {
            Ok(child) => {
                self.running.insert(Pid::from_child(&child), (child, run));
                return Ok(());
            }
            Err(error) => error,
        };
        let unfit = match error.kind() {
            io::ErrorKind::InvalidInput if run.text().contains(&0) => {
                "an argument cannot hold a NUL byte; use --stdin"
            }
            io::ErrorKind::ArgumentListTooLong => "it is too long for an argument; use --stdin",
            _ => {
                report.emit(Event::Finished(&run, &Outcome::NotStarted));
                run.attempts -= 1;
                let program = self.plan.template.program();
                let short = matches!(
                    error.raw_os_error(),
                    Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN)
                );
                if short && !self.running.is_empty() {
                    self.slots = self.running.len();
                    self.stderr
                        .notice(format_args!("going on with --jobs {}: {error}", self.slots));
                    self.backoff.push(run, wake::now());
                    return Ok(());
                }
                self.staged.push_front(run);
                return Err(anyhow!(error).context(format!("cannot run {program}")).into());
            }
        };
        self.fail(&run, &Outcome::Unfit(unfit), report);
        Ok(())
    }

    fn fail(&self, run: &Run, outcome: &Outcome, report: &mut Report) {
        report.emit(Event::Finished(run, outcome));
        let tries = if run.attempts > 1 {
            format!(", after {} attempts", run.attempts)
        } else {
            String::new()
        };
        self.stderr.say(format_args!("line {}: {outcome}{tries}", run.first));
        report.emit(Event::Lost(run, Fate::Failed));
    }

    /// Records the end of a command. Returns the pause that it asked for.
    fn reap(&mut self, done: &Done, may_retry: bool, report: &mut Report) -> Option<Duration> {
        let (mut child, run) = self.running.remove(&done.pid)?;
        let status = child.wait().ok();
        let outcome = match status.and_then(|status| status.code()) {
            Some(code) => Outcome::Exited(code),
            None => {
                Outcome::Killed(status.and_then(|status| status.signal()).unwrap_or(libc::SIGKILL))
            }
        };
        if outcome == Outcome::SUCCESS {
            report.emit(Event::Finished(&run, &outcome));
            return None;
        }
        if may_retry && run.attempts <= self.plan.retries {
            report.emit(Event::Finished(&run, &outcome));
            self.backoff.push(run, wake::now());
        } else if outcome == Outcome::Killed(libc::SIGPIPE) && crate::fd::reader_is_gone() {
            report.emit(Event::Finished(&run, &outcome));
            report.emit(Event::Lost(&run, Fate::Failed));
        } else {
            self.fail(&run, &outcome, report);
        }
        done.retry_after.filter(|_| self.plan.retries > 0)
    }

    fn note_slot_wait(&mut self, now: Time) {
        let (since, total) = &mut self.slot_wait;
        let before = *total;
        *total += now - since.take().unwrap_or(now);
        if before < SLOT_WAIT_WORTH_SAYING && *total >= SLOT_WAIT_WORTH_SAYING {
            let jobs = self.slots;
            self.stderr
                .notice(format_args!("--jobs {jobs}, not the limit, is holding the pace down"));
        }
    }

    /// A command that prompts on the terminal is stopped by it, and would hold its slot for ever.
    fn end_prompts(&self) {
        let stopped = |id, more| {
            waitid(id, WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | more).ok().flatten()
        };
        if stopped(WaitId::All, WaitIdOptions::NOWAIT).is_none() {
            return;
        }
        for (&pid, (_, run)) in &self.running {
            let signal = stopped(WaitId::Pid(pid), WaitIdOptions::empty())
                .and_then(|status| status.stopping_signal());
            if matches!(signal, Some(libc::SIGTTIN | libc::SIGTTOU)) {
                self.stderr.say(format_args!(
                    "line {}: a command cannot prompt on the terminal",
                    run.first
                ));
                let _ = kill_process_group(pid, Signal::KILL);
            }
        }
    }

    fn signal_all(&self, signal: Signal) {
        self.running.keys().for_each(|&pid| _ = kill_process_group(pid, signal));
    }
}

impl Sink for Commands {
    fn tend(
        &mut self,
        now: Time,
        report: &mut Report,
        feedback: &mut Vec<Feedback>,
    ) -> Result<Demand, Stop> {
        self.note_slot_wait(now);
        self.end_prompts();
        while let Ok(done) = self.done.1.try_recv() {
            feedback.extend(self.reap(&done, true, report).map(Feedback::Pause));
            if done.reader_is_gone() {
                return Err(Stop::ReaderGone);
            }
            done.output.context("cannot pass on a command's output")?;
        }
        feedback.extend(std::iter::from_fn(|| self.backoff.pop(now)).map(Feedback::Retry));
        Ok(match self.slots.saturating_sub(self.running.len()) {
            free if free == 0 || self.backoff.is_full() => Demand::Stalled,
            free => Demand::Ready(Cost { lines: free as u64, ..Cost::UNLIMITED }),
        })
    }

    fn send(&mut self, batch: Vec<Run>, _: Time, report: &mut Report) -> Result<(), Stop> {
        self.staged = batch.into();
        while let Some(mut run) = self.staged.pop_front() {
            line::compact([&mut run].into_iter());
            run.attempts += 1;
            report.emit(Event::Started(&run));
            if let Err(error) = report.commit() {
                report.emit(Event::Finished(&run, &Outcome::NotStarted));
                run.attempts -= 1;
                self.staged.push_front(run);
                return Err(error.into());
            }
            self.start(run, report)?;
        }
        Ok(())
    }

    fn is_sending(&self) -> bool {
        false
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty() && self.backoff.next_due().is_none()
    }

    fn interest(&self, now: Time) -> Interest {
        let check = if self.running.is_empty() { Time::NEVER } else { now + CHECK_EVERY };
        Interest {
            stdout_writable: false,
            deadline: self.backoff.next_due().map_or(check, |due| due.min(check)),
        }
    }

    fn holds_back(&mut self, due: Time) {
        self.slot_wait.0 = (!self.backoff.is_full()).then_some(due);
    }

    fn stop(&mut self, _: &mut Report) -> Vec<Run> {
        self.staged.drain(..).chain(std::iter::from_fn(|| self.backoff.pop(Time::NEVER))).collect()
    }

    fn finish(&mut self, signals: &mut Signals, report: &mut Report) {
        let mut asked = false;
        let mut steps = [Signal::TERM, Signal::KILL].into_iter();
        let mut deadline = Time::NEVER;
        loop {
            while let Ok(done) = self.done.1.try_recv() {
                self.reap(&done, false, report);
            }
            if signals.status_requested() {
                report.status();
            }
            // An error here is kept for the final report.
            let _ = report.flush();
            if self.running.is_empty() {
                return;
            }
            self.end_prompts();
            if !asked && signals.first_stop().is_some() {
                let running = self.running.len();
                self.stderr.notice(format_args!(
                    "waiting for {running} running; signal again to end them"
                ));
                asked = true;
            }
            if asked && signals.stop_requested().is_some() || wake::now() >= deadline {
                let Some(signal) = steps.next() else { break };
                self.signal_all(signal);
                self.signal_all(Signal::CONT);
                deadline = wake::now() + GRACE;
            }
            self.bell.wait(None, deadline.min(wake::now() + CHECK_EVERY));
        }
        // They are dead, but their output is stuck.
        for pid in self.running.keys().copied().collect::<Vec<_>>() {
            self.reap(&Done { pid, retry_after: None, output: Ok(()) }, false, report);
        }
    }
}
