//! Starts a command for each job, and decides what the command's end means for the job.

mod child;
mod children;
mod delivery;
mod headers;
mod plan;
mod printer;
mod reply;
mod retries;
mod slots;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};

use anyhow::{Result, anyhow};
use rustix::event::PollFd;
use rustix::process::Signal;

pub use plan::Plan;
pub use retries::Retries;

use self::child::{Attempt, Recipient, Route};
use self::children::Children;
use self::delivery::Delivery;
use self::printer::{Printed, Printer, Task};
use self::slots::Slots;
use crate::bucket::{KeySlots, Readiness};
use crate::journal::locks::Locks;
use crate::model::caps::Jobs;
use crate::model::cause::Cause;
use crate::model::event::{Event, Observer, Permit, Sequel};
use crate::model::exit::Stop;
use crate::model::item::{self, Item};
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::model::outcome::{Outcome, Reply};
use crate::os::process::GRACE;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::os::{clock, fd, signals};
use crate::pace::{Cost, Key, KeyMap, Response, Scope, Time};
use crate::records::results::Results;
use crate::sink::{CommandControl, Feedback, Outlook, Sink, Unused};

/// How far the end of the run has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// Nothing more starts, and the running commands get to finish.
    Finishing,
    /// The running commands have been sent TERM, and get KILL at this time.
    Terminated(Time),
    Killed,
}

pub struct Commands {
    slots: Slots,
    key_slots: KeySlots,
    /// The run halts after this many failures in a row.
    halt: Option<u32>,
    failures_in_a_row: u32,
    /// Jobs that are reserved but not started. They outlast `send` only if the run is stopping.
    staged: VecDeque<Job>,
    children: Children,
    printer: Printer,
    retries: Retries,
    /// Failures that may show the far side to be down. They are judged once that is known.
    unjudged: Vec<Attempt>,
    /// The keys whose one slot is kept for a job that waits for a retry, so that they stay in order.
    blocked: KeyMap<()>,
    /// A key has been blocked since the last poll, which may give a retry its turn.
    has_blocked: bool,
    /// The keys whose far side has been given up on.
    abandoned: KeyMap<()>,
    stderr: Stderr,
    phase: Phase,
    /// How many signals have asked the run to end.
    stop_requests: u32,
}

impl Commands {
    pub fn new(
        plan: Plan,
        key_slots: KeySlots,
        results: Option<Results>,
        waker: Waker,
        stderr: Stderr,
    ) -> Result<Self> {
        let locks = plan.anchor.as_deref().and_then(Locks::open);
        let delivery = Delivery::new(plan.kept_output(), stderr.clone());
        let recipient = if results.is_some() {
            Recipient::Results
        } else {
            Recipient::Streams
        };
        let mut printer = Printer::spawn(delivery, results, stderr.clone(), waker)?;
        if plan.resume.is_on() {
            printer.send(Task::Resume);
        }
        Ok(Self {
            slots: Slots::new(plan.caps.overall, stderr.clone()),
            key_slots,
            halt: plan.halt,
            failures_in_a_row: 0,
            staged: VecDeque::new(),
            retries: Retries::new(plan.retry.clone(), plan.capacity),
            unjudged: Vec::new(),
            blocked: KeyMap::default(),
            has_blocked: false,
            abandoned: KeyMap::default(),
            children: Children::new(plan.setup(recipient, stderr.clone()), locks),
            printer,
            stderr,
            phase: Phase::Running,
            stop_requests: 0,
        })
    }

    /// A job keeps its slot until its output is safe.
    fn busy(&self) -> usize {
        self.children.count() + self.unjudged.len() + self.printer.pending()
    }

    /// Syncs a job's start and then runs its command. If that is an error, the job is staged again.
    fn start(
        &mut self,
        mut job: Job,
        unused: &mut Unused,
        observer: &mut dyn Observer,
    ) -> Result<(), Stop> {
        item::compact([&mut job].into_iter());
        let permit = match self.abandoned.contains_key(&job.key) {
            true => Ok(Permit::Refused(LossReason::FarSideDown)),
            false => observer.start(&mut job),
        };
        match permit {
            Ok(Permit::Granted) => self.retries.started(&job),
            Ok(Permit::Refused(reason)) => {
                self.retries.finish(job.line.first);
                self.key_slots.give_back(job.key);
                unused.push(job.charge());
                observer.emit(Event::Lost(&job.line, reason));
                return Ok(());
            }
            Err(error) => {
                self.staged.push_front(undo_start(job, observer));
                return Err(error.into());
            }
        }
        let launched = self.children.start(&job);
        observer.emit(Event::Launched(&job));
        let Err(error) = launched else {
            return Ok(());
        };

        let is_short_of_resources = matches!(
            error.raw_os_error(),
            Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN)
        );
        // A shortage passes when one of the other commands ends.
        let may_work_later =
            error.kind() == ErrorKind::Interrupted || (is_short_of_resources && self.busy() > 0);
        unused.push(job.charge());
        if let Some(why) = blame_line(&error) {
            self.ended(Attempt::new(job, Outcome::Unfit(why)), observer);
        } else if may_work_later {
            if is_short_of_resources {
                self.slots.cut_down_to(self.busy(), &error);
            }
            self.key_slots.give_back(job.key);
            self.back_off(undo_start(job, observer));
        } else {
            self.staged.push_front(undo_start(job, observer));
            let program = self.children.setup.template.program();
            return Err(anyhow!(error)
                .context(format!("cannot run {program}"))
                .into());
        }
        Ok(())
    }

    /// Decides what follows an attempt. That takes effect once its output is safe.
    fn ended(&mut self, mut attempt: Attempt, observer: &mut dyn Observer) {
        let failure = Cause::of_failed_command(&attempt.outcome, attempt.reply);
        let sequel = (self.retries).judge(
            &mut attempt.job,
            failure.as_ref(),
            attempt.started,
            clock::now(),
        );
        let is_silent = attempt.stdout.is_empty() && attempt.stderr.is_empty();
        if is_silent && self.children.setup.recipient == Recipient::Streams {
            self.record(attempt, sequel, observer);
        } else {
            self.printer.send(Task::Print(Box::new(attempt), sequel));
        }
    }

    fn record(&mut self, attempt: Attempt, sequel: Sequel, observer: &mut dyn Observer) {
        let Attempt {
            job,
            outcome,
            started,
            reply,
            ..
        } = attempt;
        match outcome {
            Outcome::Exited(_) | Outcome::HttpError { .. } => {
                self.key_slots.finish(job.key, started, clock::now())
            }
            _ => self.key_slots.give_back(job.key),
        }
        observer.emit(Event::Finished(&job, &outcome, reply, sequel));
        if sequel == Sequel::Done {
            self.retries.finish(job.line.first);
        }
        if outcome == Outcome::SUCCESS {
            if !self.is_halted() {
                self.failures_in_a_row = 0;
            }
            return;
        }
        match (sequel, self.phase) {
            (Sequel::Retry, Phase::Running) => return self.back_off(job),
            // The retry is left to the next run.
            (Sequel::Retry, _) => {
                return observer.emit(Event::Lost(&job.line, LossReason::Stopped));
            }
            (Sequel::Done, _) => {}
        }
        // A run whose consumer has gone ends in silence.
        let is_silent = outcome == Outcome::Killed(libc::SIGPIPE) && fd::consumer_is_gone();
        if !is_silent {
            observer.emit(Event::GaveUp(&job, &outcome));
        }
        self.failures_in_a_row += 1;
        observer.emit(Event::Lost(&job.line, LossReason::Failed));
    }

    fn back_off(&mut self, job: Job) {
        let now = clock::now();
        if self.key_slots.caps().per_key == 1 && self.blocked.insert(job.key, ()).is_none() {
            self.key_slots.take(job.key, now);
            self.has_blocked = true;
        }
        self.retries.back_off(job, now);
    }

    fn is_halted(&self) -> bool {
        self.halt.is_some_and(|most| self.failures_in_a_row >= most)
    }

    /// Sends the running commands TERM, or KILL if they have had that.
    fn hurry(&mut self, now: Time) {
        if matches!(self.phase, Phase::Running | Phase::Finishing) {
            self.children.signal_all(Signal::TERM);
            self.children.signal_all(Signal::CONT);
            self.phase = Phase::Terminated(now + GRACE);
        } else {
            self.children.signal_all(Signal::KILL);
            self.phase = Phase::Killed;
        }
    }
}

/// Undoes a start that was logged but not made.
fn undo_start(mut job: Job, observer: &mut dyn Observer) -> Job {
    observer.emit(Event::Finished(
        &job,
        &Outcome::NotStarted,
        Reply::default(),
        Sequel::Done,
    ));
    job.tries.attempts -= 1;
    job
}

/// Says why the line itself is the cause of a failed start, if it is.
fn blame_line(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        // The standard library finds a NUL itself, before any system call.
        ErrorKind::InvalidInput if error.raw_os_error().is_none() => {
            Some("an argument cannot hold a NUL byte; use --stdin")
        }
        ErrorKind::ArgumentListTooLong => Some("it is too long for an argument; use --stdin"),
        _ => None,
    }
}

impl Sink<Job> for Commands {
    fn poll(
        &mut self,
        now: Time,
        observer: &mut dyn Observer,
        feedback: &mut Vec<Feedback<Job>>,
    ) -> Result<Readiness, Stop> {
        self.has_blocked = false;
        self.slots.end_wait(now);

        if matches!(self.phase, Phase::Terminated(kill_at) if now >= kill_at) {
            self.hurry(now);
        }
        for attempt in std::mem::take(&mut self.unjudged) {
            self.ended(attempt, observer);
        }
        for attempt in self.children.poll(now) {
            let Attempt {
                job,
                outcome,
                reply,
                started,
                ..
            } = &attempt;
            let failure = Cause::of_failed_command(outcome, *reply);
            // A wait counts from the lesson, and the answer may have come after `now` was read.
            let ended = clock::now();
            let lesson = self.retries.lesson(job, failure.as_ref(), *started, ended);
            feedback.push(Feedback::Lesson(job.clone(), lesson, reply.wait));
            match lesson.response {
                Response::Served => self.ended(attempt, observer),
                _ => self.unjudged.push(attempt),
            }
        }
        let mut first_failure = None;
        while let Some(Printed { task, failure }) = self.printer.receive() {
            if let Task::Print(attempt, sequel) = task {
                self.record(*attempt, sequel, observer);
            }
            first_failure = first_failure.or(failure);
        }
        if let Some(failure) = first_failure {
            return Err(Stop::of_write(failure, "cannot pass on a command's output"));
        }

        if self.is_halted() {
            return Err(Stop::Halted(self.failures_in_a_row));
        }

        let free = self.slots.free(self.busy());
        if self.phase == Phase::Running {
            // Each goes to the front of the bucket, so the one that is to be first goes last.
            for job in self.retries.take_due(now).into_iter().rev() {
                if self.blocked.swap_remove(&job.key).is_some() {
                    self.key_slots.give_back(job.key);
                }
                feedback.push(Feedback::Retry(job));
            }
        }
        if free == 0 || self.retries.is_full() {
            return Ok(Readiness::Stalled);
        }
        Ok(Readiness::Ready(Cost {
            lines: free as u64,
            ..Cost::UNLIMITED
        }))
    }

    fn send(
        &mut self,
        jobs: Vec<Job>,
        _: Time,
        observer: &mut dyn Observer,
    ) -> Result<Unused, Stop> {
        let mut unused = Unused::new();
        self.staged = jobs.into();
        while let Some(job) = self.staged.pop_front() {
            self.start(job, &mut unused, observer)?;
        }
        Ok(unused)
    }

    fn is_sending(&self) -> bool {
        false
    }

    fn is_idle(&self) -> bool {
        self.busy() == 0 && !self.children.has_doomed() && self.retries.load().lines == 0
    }

    fn deadline(&self, now: Time) -> Time {
        let own = match self.phase {
            _ if !self.unjudged.is_empty() || self.has_blocked => now,
            Phase::Terminated(kill_at) => kill_at,
            _ => self.retries.next_due().unwrap_or(Time::NEVER),
        };
        own.min(self.children.deadline())
    }

    fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        self.children.watch(watched);
    }

    fn stop(&mut self, _: Time) {
        self.phase = Phase::Finishing;
    }

    fn take_back(&mut self, _: &mut dyn Observer) -> Vec<Job> {
        let mut left = Vec::from(std::mem::take(&mut self.staged));
        left.extend(self.retries.take_all());
        left
    }

    fn commands(&mut self) -> Option<&mut dyn CommandControl> {
        Some(self)
    }
}

impl CommandControl for Commands {
    fn waiting(&self) -> Cost {
        self.retries.load()
    }

    fn running(&self) -> usize {
        self.children.count()
    }

    fn blocked_keys(&self) -> KeyMap<()> {
        self.blocked.clone()
    }

    fn look_out(&mut self, scope: Scope, outlook_of: &dyn Fn(Key) -> Outlook) {
        self.retries.look_out(scope, outlook_of);
    }

    fn has_trials(&self, far_side: Key) -> bool {
        self.retries.has_trials(far_side)
    }

    fn abandon(&mut self, key: Key) -> Vec<Job> {
        self.abandoned.insert(key, ());
        self.retries.take_key(key)
    }

    fn set_jobs(&mut self, jobs: &[Jobs], observer: &mut dyn Observer) {
        let caps = self.key_slots.caps().with(jobs);
        self.key_slots.set_caps(caps);
        self.slots = Slots::new(caps.overall, self.stderr.clone());
        if caps.overall > 1 {
            self.children.setup.stdout = Route::Hold;
            self.children.setup.stderr = Route::Hold;
        }
        observer.emit(Event::JobsChanged(caps));
    }

    fn holds_back(&mut self, due: Time) {
        if self.slots.free(self.busy()) == 0 {
            self.slots.begin_wait(due);
        }
    }

    /// Ctrl-Z does not reach the commands' process groups, so it is passed on.
    fn suspend(&mut self) {
        self.children.signal_all(Signal::STOP);
        let stopped_at = clock::now();
        signals::suspend();
        self.children.extend_deadlines(clock::now() - stopped_at);
        self.children.signal_all(Signal::CONT);
    }

    fn signalled(&mut self, requests: u32, now: Time) {
        let earlier = std::mem::replace(&mut self.stop_requests, requests);
        let running = self.children.count();
        if earlier == 0 && requests > 0 && running > 0 {
            self.stderr.notice(format_args!(
                "waiting for {running} running; signal again to end them"
            ));
        }
        if requests > earlier.max(1) {
            self.hurry(now);
        }
    }
}
