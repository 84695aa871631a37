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
use super::{Feedback, Sink};
use crate::bucket::Readiness;
use crate::model::event::{Bottleneck, Event, Observer, Outcome};
use crate::model::exit::Stop;
use crate::model::item;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::os::fd;

use crate::os::clock;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::pace::{Cost, Time};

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

/// How far the end of the run has got, and when each step gives way to the next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Waiting,
    Terminated(Time),
    Killed(Time),
}

pub struct Commands {
    plan: Plan,
    slots: usize,
    /// Granted and not started, which outlasts `send` only if the run is stopping.
    staged: VecDeque<Job>,
    children: Children,
    backoff: Backoff,
    stderr: Stderr,
    /// Since when a line could have started but for the slots, and the sum of such waits.
    slot_wait: (Option<Time>, Duration),
    phase: Phase,
    /// How many signals have asked the run to end.
    stop_requests: u32,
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
            phase: Phase::Running,
            stop_requests: 0,
        }
    }

    /// Logs a line's start and then makes it. If that is an error, the line is staged again.
    fn start(&mut self, mut job: Job, report: &mut dyn Observer) -> Result<(), Stop> {
        item::compact([&mut job].into_iter());
        job.attempts += 1;
        report.emit(Event::Started(&job));
        if let Err(error) = report.sync() {
            self.staged.push_front(take_back(job, report));
            return Err(error.into());
        }
        let Err(error) = self.children.spawn(&self.plan.template, &job) else {
            return Ok(());
        };
        let is_short = matches!(
            error.raw_os_error(),
            Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN)
        );
        if let Some(why) = unfit(&job, &error) {
            self.record(
                Ended {
                    job,
                    outcome: Outcome::Unfit(why),
                    retry_after: None,
                },
                report,
            );
        } else if is_short && self.children.running() > 0 {
            self.slots = self.children.running();
            self.stderr
                .notice(format_args!("going on with --jobs {}: {error}", self.slots));
            self.backoff.push(take_back(job, report), clock::now());
        } else {
            self.staged.push_front(take_back(job, report));
            return Err(anyhow!(error)
                .context(format!("cannot run {}", self.plan.template.program()))
                .into());
        }
        Ok(())
    }

    /// Records the end of an attempt. Returns the pause that it asked for.
    fn record(&mut self, ended: Ended, report: &mut dyn Observer) -> Option<Duration> {
        let Ended {
            job,
            outcome,
            retry_after,
        } = ended;
        report.emit(Event::Finished(&job, &outcome));
        if outcome == Outcome::SUCCESS {
            return None;
        }
        if self.phase == Phase::Running && job.attempts <= self.plan.retries {
            self.backoff.push(job, clock::now());
        } else {
            // A run whose reader has gone ends in silence.
            if outcome != Outcome::Killed(libc::SIGPIPE) || !fd::consumer_is_gone() {
                let tries = if job.attempts > 1 {
                    format!(", after {} attempts", job.attempts)
                } else {
                    String::new()
                };
                self.stderr
                    .say(format_args!("line {}: {outcome}{tries}", job.line.first));
            }
            report.emit(Event::Lost(&job.line, LossReason::Failed));
        }
        retry_after.filter(|_| self.plan.retries > 0)
    }

    /// Takes the next step towards ending the running commands.
    fn hurry(&mut self, now: Time) {
        let (signal, phase) = match self.phase {
            Phase::Running | Phase::Waiting => (Signal::TERM, Phase::Terminated(now + GRACE)),
            Phase::Terminated(_) => (Signal::KILL, Phase::Killed(now + GRACE)),
            Phase::Killed(_) => (Signal::KILL, Phase::Killed(Time::ZERO)),
        };
        self.children.signal_all(signal);
        self.children.signal_all(Signal::CONT);
        self.phase = phase;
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
fn take_back(mut job: Job, report: &mut dyn Observer) -> Job {
    report.emit(Event::Finished(&job, &Outcome::NotStarted));
    job.attempts -= 1;
    job
}

/// Why the line is to blame for a failed start, if it is.
fn unfit(job: &Job, error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        io::ErrorKind::InvalidInput if job.line.text().contains(&0) => {
            Some("an argument cannot hold a NUL byte; use --stdin")
        }
        io::ErrorKind::ArgumentListTooLong => Some("it is too long for an argument; use --stdin"),
        _ => None,
    }
}

impl Sink<Job> for Commands {
    fn poll(
        &mut self,
        now: Time,
        report: &mut dyn Observer,
        feedback: &mut Vec<Feedback<Job>>,
    ) -> Result<Readiness, Stop> {
        self.note_slot_wait(now);
        if let Phase::Terminated(until) | Phase::Killed(until) = self.phase
            && now >= until
        {
            self.hurry(now);
        }
        self.children.end_prompts();
        while let Some((ended, output)) = self.children.reap() {
            feedback.extend(self.record(ended, report).map(Feedback::Pause));
            match output {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Err(Stop::ConsumerGone);
                }
                output => output.context("cannot pass on a command's output")?,
            }
        }
        if self.phase == Phase::Killed(Time::ZERO) {
            for ended in self.children.abandon() {
                self.record(ended, report);
            }
        }
        if self.phase != Phase::Running {
            return Ok(Readiness::Stalled);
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

    fn send(&mut self, batch: Vec<Job>, _: Time, report: &mut dyn Observer) -> Result<(), Stop> {
        self.staged = batch.into();
        while let Some(job) = self.staged.pop_front() {
            self.start(job, report)?;
        }
        Ok(())
    }

    fn is_sending(&self) -> bool {
        false
    }

    fn is_idle(&self) -> bool {
        self.children.running() == 0 && self.backoff.next_due().is_none()
    }

    fn deadline(&self, now: Time) -> Time {
        let mut deadline = self.backoff.next_due().unwrap_or(Time::NEVER);
        if self.children.running() > 0 {
            deadline = deadline.min(now + CHECK_EVERY);
        }
        if let Phase::Terminated(until) | Phase::Killed(until) = self.phase {
            deadline = deadline.min(until);
        }
        deadline
    }

    fn waiting(&self) -> Cost {
        self.backoff.load()
    }

    fn bottleneck(&self) -> Bottleneck {
        Bottleneck::Jobs
    }

    fn holds_back(&mut self, due: Time) {
        self.slot_wait.0 = (!self.backoff.is_full()).then_some(due);
    }

    fn stop(&mut self, _: Time) {
        self.phase = Phase::Waiting;
    }

    fn take_back(&mut self, _: &mut dyn Observer) -> Vec<Job> {
        self.staged
            .drain(..)
            .chain(std::iter::from_fn(|| self.backoff.pop(Time::NEVER)))
            .collect()
    }

    fn signalled(&mut self, requests: u32, now: Time) {
        let earlier = std::mem::replace(&mut self.stop_requests, requests);
        if earlier == 0 && requests > 0 {
            let running = self.children.running();
            self.stderr.notice(format_args!(
                "waiting for {running} running; signal again to end them"
            ));
        }
        if requests > earlier.max(1) {
            self.hurry(now);
        }
    }
}
