//! The dispatcher: it owns each job from its turn to its end.
//!
//! ```text
//! bucket ──> journal: start ──> command ──> retry rule ──> output ──> journal: end
//!    ^                                                                    │
//!    └─────────────────── backoff and circuit breaker <───────────────────┘
//! ```

mod breaker;
mod drop_counts;
mod ending;
mod engine;
mod far_side;
mod far_sides;
mod pace_feedback;
mod retry_queue;
mod retry_rule;
mod slots;
mod starting;
mod stopwatch;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::drop_counts::DropCounts;
use self::far_sides::FarSides;
use self::pace_feedback::PaceFeedback;
use self::slots::Slots;
use crate::bucket::{Batch, KeySlots, Readiness};
use crate::command::{Executor, Plan, Printer};
use crate::engine::{Clock, Observers, Pacer};
use crate::model::cause::Cause;
use crate::model::event::{Bottleneck, Event, Observer};
use crate::model::exit::Stop;
use crate::model::job::Job;
use crate::os::stderr::Stderr;
use crate::pace::{Cost, Time};

pub struct Dispatcher<E> {
    pacer: Pacer<Job>,
    executor: E,
    program: String,
    printer: Printer,
    slots: Slots,
    key_slots: KeySlots,
    far_sides: FarSides,
    pace_feedback: PaceFeedback,
    drop_counts: DropCounts,
    /// How long before its turn the journal syncs a job's start.
    lead: Duration,
    /// When the recent attempts ended that took less time than the lead.
    quick_ends: Vec<Time>,
    /// The run halts after this many failures in a row.
    halt: Option<u32>,
    failures_in_a_row: u32,
    last_failure: Cause,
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
            far_sides: FarSides::new(plan, key_slots.clone()),
            key_slots,
            pace_feedback: PaceFeedback::default(),
            drop_counts: DropCounts::new(&plan.schema),
            lead: Duration::ZERO,
            quick_ends: Vec::new(),
            halt: plan.halt,
            failures_in_a_row: 0,
            last_failure: Cause::default(),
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
            return Err(Stop::Halted(
                self.failures_in_a_row,
                self.last_failure.with_reply(),
            ));
        }
        self.drop_withdrawn_retries(observers);

        let now = clock();
        self.far_sides.review(&mut self.pacer, now, observers)?;
        self.lead = observers.journal.lead();
        let readiness = self.readiness(now);
        let batch = self.reserve(readiness, now, observers)?;
        if !batch.items.is_empty() {
            let mut unused = Vec::new();
            let started = self.start_all(batch.items, &mut unused, clock, observers);
            let turn = clock();
            self.pacer.limiter.commit(batch.reservation, turn);
            started?;
            if !unused.is_empty() {
                if !self.pacer.limiter.ledger().rules.per_key.is_empty() {
                    for charge in &unused {
                        self.key_slots.wake_key(charge.key);
                    }
                }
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

    /// Takes the jobs whose turn has come, and counts the lines that the bucket drops meanwhile.
    fn reserve(
        &mut self,
        readiness: Readiness,
        now: Time,
        observers: &mut Observers,
    ) -> anyhow::Result<Batch<Job>> {
        self.drop_counts
            .add_up(self.pacer.limiter.waiting().lines > 0);
        let observer = &mut self.drop_counts.watch(observers);
        self.pacer
            .reserve(readiness, self.far_sides.load(), now, observer)
    }

    fn busy_slots(&self, now: Time) -> usize {
        self.executor.running() + self.printer.slots_held(now - 2 * self.lead)
    }

    fn readiness(&self, now: Time) -> Readiness {
        let free_slots = self.slots.free(self.busy_slots(now));
        let room = free_slots.min(self.far_sides.room(now));
        if room == 0 || self.far_sides.is_full() {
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
