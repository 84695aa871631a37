//! Starts a command for each line, and decides what its end means for the line.

mod children;
mod retry;
mod template;
mod worker;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::process::Signal;

pub use template::Template;

use self::children::{Children, Ended};
use self::retry::Backoff;
use super::{Feedback, Interest, Sink};
use crate::bucket::Readiness;
use crate::model::chunk::{self, Run};
use crate::model::event::{Event, Observer, Outcome};
use crate::model::exit::Stop;
use crate::model::loss::LossReason;
use crate::os::fd;
use crate::os::signals::Signals;
use crate::os::stderr::Stderr;
use crate::os::waker::{self, Waker};
use crate::pace::{Cost, Time};
use crate::report::Report;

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
    children: Children,
    backoff: Backoff,
    stderr: Stderr,
    /// Since when a line could have started but for the slots, and the sum of such waits.
    slot_wait: (Option<Time>, Duration),
}

impl Commands {
    pub fn new(plan: Plan, waker: Waker, stderr: Stderr) -> Self {
        Self {
            slots: plan.jobs,
            children: Children::new(&plan, waker, stderr.clone()),
            plan,
            staged: VecDeque::new(),
            backoff: Backoff::default(),
            stderr,
            slot_wait: (None, Duration::ZERO),
        }
    }

    /// Logs a line's start and then makes it. If that is an error, the line is staged again.
    fn start(&mut self, mut run: Run, report: &mut dyn Observer) -> Result<(), Stop> {
        chunk::compact([&mut run].into_iter());
        run.attempts += 1;
        report.emit(Event::Started(&run));
        if let Err(error) = report.commit() {
            self.staged.push_front(take_back(run, report));
            return Err(error.into());
        }
        let Err(error) = self.children.spawn(&self.plan.template, &run) else {
            return Ok(());
        };
        let is_short = matches!(
            error.raw_os_error(),
            Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN)
        );
        if let Some(why) = unfit(&run, &error) {
            self.record(
                Ended {
                    run,
                    outcome: Outcome::Unfit(why),
                    retry_after: None,
                },
                false,
                report,
            );
        } else if is_short && self.children.running() > 0 {
            self.slots = self.children.running();
            self.stderr
                .notice(format_args!("going on with --jobs {}: {error}", self.slots));
            self.backoff.push(take_back(run, report), waker::now());
        } else {
            self.staged.push_front(take_back(run, report));
            return Err(anyhow!(error)
                .context(format!("cannot run {}", self.plan.template.program()))
                .into());
        }
        Ok(())
    }

    /// Records the end of an attempt. Returns the pause that it asked for.
    fn record(
        &mut self,
        ended: Ended,
        may_retry: bool,
        report: &mut dyn Observer,
    ) -> Option<Duration> {
        let Ended {
            run,
            outcome,
            retry_after,
        } = ended;
        report.emit(Event::Finished(&run, &outcome));
        if outcome == Outcome::SUCCESS {
            return None;
        }
        if may_retry && run.attempts <= self.plan.retries {
            self.backoff.push(run, waker::now());
        } else {
            // A run whose reader has gone ends in silence.
            if outcome != Outcome::Killed(libc::SIGPIPE) || !fd::consumer_is_gone() {
                let tries = if run.attempts > 1 {
                    format!(", after {} attempts", run.attempts)
                } else {
                    String::new()
                };
                self.stderr
                    .say(format_args!("line {}: {outcome}{tries}", run.first));
            }
            report.emit(Event::Lost(&run, LossReason::Failed));
        }
        retry_after.filter(|_| self.plan.retries > 0)
    }

    fn note_slot_wait(&mut self, now: Time) {
        let (since, total) = &mut self.slot_wait;
        let before = *total;
        *total += now - since.take().unwrap_or(now);
        if before < SLOT_WAIT_WORTH_SAYING && *total >= SLOT_WAIT_WORTH_SAYING {
            let jobs = self.slots;
            self.stderr.notice(format_args!(
                "--jobs {jobs}, not the limit, is holding the pace down"
            ));
        }
    }
}

/// Undoes a start that was logged but not made.
fn take_back(mut run: Run, report: &mut dyn Observer) -> Run {
    report.emit(Event::Finished(&run, &Outcome::NotStarted));
    run.attempts -= 1;
    run
}

/// Why the line is to blame for a failed start, if it is.
fn unfit(run: &Run, error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        io::ErrorKind::InvalidInput if run.text().contains(&0) => {
            Some("an argument cannot hold a NUL byte; use --stdin")
        }
        io::ErrorKind::ArgumentListTooLong => Some("it is too long for an argument; use --stdin"),
        _ => None,
    }
}

impl Sink for Commands {
    fn poll(
        &mut self,
        now: Time,
        report: &mut dyn Observer,
        feedback: &mut Vec<Feedback>,
    ) -> Result<Readiness, Stop> {
        self.note_slot_wait(now);
        self.children.end_prompts();
        while let Some((ended, output)) = self.children.reap() {
            feedback.extend(self.record(ended, true, report).map(Feedback::Pause));
            match output {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Err(Stop::ConsumerGone);
                }
                output => output.context("cannot pass on a command's output")?,
            }
        }
        feedback.extend(std::iter::from_fn(|| self.backoff.pop(now)).map(Feedback::Retry));
        Ok(match self.slots.saturating_sub(self.children.running()) {
            free if free == 0 || self.backoff.is_full() => Readiness::Stalled,
            free => Readiness::Ready(Cost {
                lines: free as u64,
                ..Cost::UNLIMITED
            }),
        })
    }

    fn send(&mut self, batch: Vec<Run>, _: Time, report: &mut dyn Observer) -> Result<(), Stop> {
        self.staged = batch.into();
        while let Some(run) = self.staged.pop_front() {
            self.start(run, report)?;
        }
        Ok(())
    }

    fn is_sending(&self) -> bool {
        false
    }

    fn is_idle(&self) -> bool {
        self.children.running() == 0 && self.backoff.next_due().is_none()
    }

    fn interest(&self, now: Time) -> Interest {
        let check = if self.children.running() == 0 {
            Time::NEVER
        } else {
            now + CHECK_EVERY
        };
        Interest {
            stdout_writable: false,
            deadline: self.backoff.next_due().map_or(check, |due| due.min(check)),
        }
    }

    fn holds_back(&mut self, due: Time) {
        self.slot_wait.0 = (!self.backoff.is_full()).then_some(due);
    }

    fn stop(&mut self, _: &mut dyn Observer) -> Vec<Run> {
        self.staged
            .drain(..)
            .chain(std::iter::from_fn(|| self.backoff.pop(Time::NEVER)))
            .collect()
    }

    fn finish(&mut self, signals: &mut Signals, report: &mut Report) {
        let mut asked = false;
        let mut steps = [Signal::TERM, Signal::KILL].into_iter();
        let mut deadline = Time::NEVER;
        loop {
            while let Some((ended, _)) = self.children.reap() {
                self.record(ended, false, report);
            }
            if signals.status_requested() {
                report.status();
            }
            // An error here is kept for the final report.
            let _ = report.flush();
            if self.children.running() == 0 {
                return;
            }
            self.children.end_prompts();
            if !asked && signals.first_stop().is_some() {
                let running = self.children.running();
                self.stderr.notice(format_args!(
                    "waiting for {running} running; signal again to end them"
                ));
                asked = true;
            }
            if asked && signals.stop_requested().is_some() || waker::now() >= deadline {
                let Some(signal) = steps.next() else { break };
                self.children.signal_all(signal);
                self.children.signal_all(Signal::CONT);
                deadline = waker::now() + GRACE;
            }
            signals
                .waker
                .wait(None, deadline.min(waker::now() + CHECK_EVERY));
        }
        // They are dead, but their output is stuck.
        for ended in self.children.abandon() {
            self.record(ended, false, report);
        }
    }
}
