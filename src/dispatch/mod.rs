//! The dispatcher: it owns each job from its turn to its end.
//!
//! ```text
//! bucket ──> journal: start ──> command ──> retry rule ──> output ──> journal: end
//!    ^                                                                    │
//!    └─────────────────── backoff and circuit breaker <───────────────────┘
//! ```

mod breaker;
mod engine;
mod far_side;
mod far_sides;
mod pace_feedback;
mod retry_queue;
mod retry_rule;
mod slots;
mod stopwatch;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::anyhow;

use self::far_sides::{Ending, FarSides};
use self::pace_feedback::PaceFeedback;
use self::slots::Slots;
use crate::bucket::{KeySlots, Readiness};
use crate::command::{Attempt, Executor, Plan, Printed, Printer};
use crate::engine::{Clock, Observers, Pacer, Room};
use crate::journal::Permit;
use crate::model::cause::Cause;
use crate::model::event::{Bottleneck, Event, Observer, Sequel};
use crate::model::exit::Stop;
use crate::model::item::{self, Item};
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::model::outcome::Outcome;
use crate::os::fd;
use crate::os::stderr::Stderr;
use crate::pace::{Charge, Cost, Learning, Time};

/// With this many bytes backing off no job starts, whatever the capacity.
const MOST_BYTES_BACKING_OFF: u64 = 64 << 20;

pub struct Dispatcher<E> {
    pacer: Pacer<Job>,
    executor: E,
    program: String,
    printer: Printer,
    slots: Slots,
    key_slots: KeySlots,
    far_sides: FarSides,
    pace_feedback: PaceFeedback,
    /// The journal's lead, and when attempts have lately ended that took less time than that.
    lead: Duration,
    quick_ends: Vec<Time>,
    /// No job starts while this many back off.
    capacity: u64,
    /// The run halts after this many failures in a row.
    halt: Option<u32>,
    failures_in_a_row: u32,
    /// The jobs whose turn had come when an error ended the run.
    unstarted: Vec<Job>,
    is_stopping: bool,
    has_given_up: bool,
}

impl<E: Executor> Dispatcher<E> {
    pub fn new(
        plan: &Plan,
        pacer: Pacer<Job>,
        key_slots: KeySlots,
        executor: E,
        printer: Printer,
        stderr: Stderr,
    ) -> Self {
        Self {
            pacer,
            executor,
            program: plan.template.program(),
            printer,
            slots: Slots::new(plan.caps.overall, stderr),
            far_sides: FarSides::new(plan.retry.clone(), plan.give_up_after, key_slots.clone()),
            key_slots,
            pace_feedback: PaceFeedback::default(),
            lead: Duration::ZERO,
            quick_ends: Vec::new(),
            capacity: plan.capacity.max(1),
            halt: plan.halt,
            failures_in_a_row: 0,
            unstarted: Vec::new(),
            is_stopping: false,
            has_given_up: false,
        }
    }

    /// Ends the attempts that are over, and starts the jobs that may start. Returns when to take
    /// the next step.
    fn dispatch(&mut self, clock: Clock, observers: &mut Observers) -> Result<Time, Stop> {
        self.slots.end_wait(clock());
        self.collect(clock, observers)?;
        if self.is_halted() {
            return Err(Stop::Halted(self.failures_in_a_row));
        }
        self.drop_withdrawn_retries(observers);

        let now = clock();
        self.far_sides.review(&mut self.pacer, now, observers)?;
        self.lead = observers.journal.lead();
        let readiness = self.readiness(now);
        let retries = self.far_sides.load();
        let batch = self.pacer.reserve(readiness, retries, now, observers)?;
        if !batch.items.is_empty() {
            let mut unused = Vec::new();
            let started = self.start_all(batch.items, &mut unused, clock, observers);
            let turn = clock();
            self.pacer.limiter.commit(batch.reservation, turn);
            started?;
            if !unused.is_empty() {
                self.pacer.refund(unused, turn);
                return Ok(now);
            }
        }
        if self.far_sides.review(&mut self.pacer, now, observers)? {
            return Ok(now);
        }

        self.find_hold(readiness, batch.wake, now);
        let sync_at = self.sync_ahead(clock(), observers)?;
        let own_deadline = self.far_sides.deadline().min(self.executor.deadline());
        Ok(batch.wake.min(sync_at).min(own_deadline))
    }

    fn busy_slots(&self, now: Time) -> usize {
        self.executor.running() + self.printer.slots_held(now - 2 * self.lead)
    }

    /// Has the starts synced of the jobs that are due soon, as far as there will be slots for them.
    /// Slots are expected to come free as often as they just have after quick attempts.
    fn sync_ahead(&mut self, now: Time, observers: &mut Observers) -> Result<Time, Stop> {
        self.quick_ends.retain(|&end| end + 2 * self.lead > now);
        let free = self.slots.free(self.busy_slots(now));
        let room = Room {
            soon: free + self.quick_ends.len().div_ceil(2),
            later: free + self.quick_ends.len(),
            per_key: self.key_slots.caps().per_key,
        };
        let (pacer, far_sides) = (&self.pacer, &self.far_sides);
        let may_start = |job: &Job| {
            far_sides.outage(job.key, pacer).is_none() && far_sides.may_start(job, pacer, now)
        };
        Ok(pacer.sync_ahead(observers.journal, room, may_start, now)?)
    }

    fn readiness(&self, now: Time) -> Readiness {
        let free_slots = self.slots.free(self.busy_slots(now));
        let room = free_slots.min(self.far_sides.room(now));
        let backing_off = self.far_sides.backoff_load();
        let is_full =
            backing_off.lines >= self.capacity || backing_off.bytes > MOST_BYTES_BACKING_OFF;
        if room == 0 || is_full {
            return Readiness::Stalled;
        }
        Readiness::Ready(Cost {
            lines: room as u64,
            ..Cost::UNLIMITED
        })
    }

    fn find_hold(&mut self, readiness: Readiness, wake: Time, now: Time) {
        self.pacer.find_hold(readiness, Bottleneck::Jobs, wake, now);
        if self.pacer.is_paused() {
            return;
        }
        if self.far_sides.is_holding_jobs(&self.pacer) {
            self.pacer.hold.then = Bottleneck::Outage;
        } else if readiness == Readiness::Stalled
            && self.slots.free(self.busy_slots(now)) == 0
            && self.pacer.bucket.next().is_some()
        {
            self.slots.begin_wait(self.pacer.hold.limited_until);
        }
    }

    /// Starts jobs whose turn has come, and notes what those cost that do not start after all.
    fn start_all(
        &mut self,
        jobs: Vec<Job>,
        unused: &mut Vec<Charge>,
        clock: Clock,
        observers: &mut Observers,
    ) -> Result<(), Stop> {
        let mut jobs = jobs.into_iter();
        while let Some(job) = jobs.next() {
            let charge = job.charge();
            match self.start(job, clock, observers) {
                Ok(true) => {}
                Ok(false) => unused.push(charge),
                Err(stop) => {
                    self.unstarted.extend(jobs);
                    return Err(stop);
                }
            }
        }
        Ok(())
    }

    /// Puts a job's start on the disk, and then runs its command. Returns whether that is running.
    fn start(
        &mut self,
        mut job: Job,
        clock: Clock,
        observers: &mut Observers,
    ) -> Result<bool, Stop> {
        item::compact([&mut job].into_iter());
        let now = clock();
        if !self.far_sides.may_start(&job, &self.pacer, now) {
            self.key_slots.give_back(job.key);
            self.far_sides.hold(job, now, &self.pacer, now);
            return Ok(false);
        }
        self.pace_feedback.report(&job, &self.pacer, observers);
        match observers.journal.start_one(&mut job) {
            Ok(Permit::Granted) => {}
            Ok(Permit::Refused(reason)) => {
                self.key_slots.give_back(job.key);
                observers.emit(Event::Lost(&job.line, reason));
                return Ok(false);
            }
            Err(error) => {
                self.unstarted.push(job);
                return Err(error.into());
            }
        }
        if let Err(error) = self.executor.start(&job) {
            self.fail_to_start(job, error, clock(), observers)?;
            return Ok(false);
        }
        observers.journal.launched(&job);
        self.far_sides.record_start(&job, &self.pacer, now);
        Ok(true)
    }

    /// Fails the job if its line is the cause, and tries it again if the cause will pass. Any other
    /// cause ends the run.
    fn fail_to_start(
        &mut self,
        mut job: Job,
        error: io::Error,
        now: Time,
        observers: &mut Observers,
    ) -> Result<(), Stop> {
        if let Some(why) = blame_line(&error) {
            observers.journal.launched(&job);
            let attempt = Attempt::new(job, Outcome::Unfit(why));
            self.save_output(attempt, Sequel::Done, now, observers);
            return Ok(());
        }
        observers.journal.take_back(&mut job);
        let is_short_of_resources = matches!(
            error.raw_os_error(),
            Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN)
        );
        // A shortage passes when one of the other commands ends.
        let busy = self.busy_slots(now);
        if is_short_of_resources && busy > 0 {
            self.slots.cut_down_to(busy, &error);
        } else if error.kind() != ErrorKind::Interrupted {
            self.unstarted.push(job);
            let context = format!("cannot run {}", self.program);
            return Err(anyhow!(error).context(context).into());
        }
        self.key_slots.give_back(job.key);
        self.far_sides.back_off(job, &self.pacer, now);
        Ok(())
    }

    /// Judges the attempts whose commands have ended, and ends those whose output is safe.
    fn collect(&mut self, clock: Clock, observers: &mut Observers) -> Result<(), Stop> {
        for mut attempt in self.executor.poll(clock()) {
            // A wait counts from now, and the answer may have come during the poll.
            let now = clock();
            if now - attempt.started < self.lead {
                self.quick_ends.push(now);
            }
            let sequel = self.judge(&mut attempt, now, observers);
            self.save_output(attempt, sequel, now, observers);
        }
        let mut first_failure = None;
        while let Some(Printed { attempt, failure }) = self.printer.receive() {
            if let Some((attempt, sequel)) = attempt {
                self.finish(*attempt, sequel, clock(), observers);
            }
            first_failure = first_failure.or(failure);
        }
        match first_failure {
            Some(error) => Err(Stop::of_write(error, "cannot pass on a command's output")),
            None => Ok(()),
        }
    }

    /// Decides what follows an attempt, and lets the pace learn from it.
    fn judge(&mut self, attempt: &mut Attempt, now: Time, observer: &mut dyn Observer) -> Sequel {
        if self.pacer.limiter.ledger().learning == Learning::Off {
            return Sequel::Done;
        }
        let failure = Cause::of_failed_command(&attempt.outcome, attempt.reply);
        let ending = Ending {
            failure: failure.as_ref(),
            started: attempt.started,
            ended: now,
            wait: attempt.reply.wait.filter(|wait| !wait.is_zero()),
        };
        let (job, pacer) = (&mut attempt.job, &mut self.pacer);
        let mut lesson = pace_feedback::lesson(job, ending, &self.far_sides.policy);
        let outage_before = self.far_sides.outage(job.key, pacer);
        let sequel = self.far_sides.judge(job, ending, pacer, observer);
        lesson.outage = self.far_sides.outage(job.key, pacer).or(outage_before);
        self.pace_feedback
            .teach(job, lesson, ending.wait, pacer, observer);
        sequel
    }

    /// An attempt ends once its output is safe, which is at once if it has none.
    fn save_output(
        &mut self,
        attempt: Attempt,
        sequel: Sequel,
        now: Time,
        observers: &mut Observers,
    ) {
        if self.printer.has_use_for(&attempt) {
            self.printer.print(attempt, sequel, now);
        } else {
            self.finish(attempt, sequel, now, observers);
        }
    }

    /// Records the end of an attempt, and frees its slot.
    fn finish(&mut self, attempt: Attempt, sequel: Sequel, now: Time, observers: &mut Observers) {
        let Attempt { job, outcome, .. } = attempt;
        match outcome {
            Outcome::Exited(_) | Outcome::HttpError { .. } => {
                self.key_slots.finish(job.key, attempt.started, now)
            }
            _ => self.key_slots.give_back(job.key),
        }
        let cause = (outcome != Outcome::SUCCESS).then(|| Cause::of(&outcome, attempt.reply));
        observers.journal.finish(&job, cause.as_ref(), sequel);
        match sequel {
            _ if cause.is_none() => {
                observers.emit(Event::Succeeded(&job));
                if !self.is_halted() {
                    self.failures_in_a_row = 0;
                }
            }
            // The retry is left to the next run.
            Sequel::Retry if self.is_stopping => {
                self.note_left_waiting(&job, observers);
                observers.emit(Event::Lost(&job.line, LossReason::Stopped));
            }
            Sequel::Retry => self.far_sides.back_off(job, &self.pacer, now),
            Sequel::Done => {
                // A run whose consumer has gone ends in silence.
                if outcome != Outcome::Killed(libc::SIGPIPE) || !fd::consumer_is_gone() {
                    observers.emit(Event::Failed(&job, &outcome));
                }
                self.failures_in_a_row += 1;
                observers.emit(Event::Lost(&job.line, LossReason::Failed));
            }
        }
    }

    fn note_left_waiting(&self, job: &Job, observer: &mut dyn Observer) {
        if self.has_given_up {
            observer.emit(Event::LeftWaiting(job));
        }
    }

    /// Lets go of the retries that a person has cancelled, so that their keys go on.
    fn drop_withdrawn_retries(&mut self, observers: &mut Observers) {
        if self.far_sides.load().lines == 0 || !observers.journal.has_new_withdrawals() {
            return;
        }
        let mut reasons = Vec::new();
        self.far_sides.extract(|job| {
            let reason = observers.journal.withdrawal_of(job);
            reasons.extend(reason.map(|reason| (job.line.clone(), reason)));
            reason.is_some()
        });
        for (line, reason) in reasons {
            observers.emit(Event::Lost(&line, reason));
        }
    }

    fn is_halted(&self) -> bool {
        self.halt.is_some_and(|most| self.failures_in_a_row >= most)
    }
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
