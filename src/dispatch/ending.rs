//! Ends an attempt: it is judged, its output is made safe, and then its end goes to the journal.

use super::far_sides::AttemptEnd;
use super::{Dispatcher, pace_feedback};
use crate::command::{Attempt, Executor, Printed};
use crate::engine::{Clock, Observers};
use crate::model::cause::Cause;
use crate::model::event::{Disposition, Event, Observer};
use crate::model::exit::Stop;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::model::outcome::Outcome;
use crate::os::fd;
use crate::pace::{Learning, Time};

impl<E: Executor> Dispatcher<E> {
    /// Judges the attempts whose commands have ended, and ends those whose output is safe.
    pub(super) fn collect(&mut self, clock: Clock, observers: &mut Observers) -> Result<(), Stop> {
        for mut attempt in self.executor.poll(clock()) {
            // A wait counts from now, and the answer may have come during the poll.
            let now = clock();
            if now - attempt.started < self.lead {
                self.quick_ends.push(now);
            }
            let disposition = self.judge(&mut attempt, now, observers);
            self.save_output(attempt, disposition, now, observers);
        }
        let mut first_failure = None;
        while let Some(Printed { attempt, failure }) = self.printer.receive() {
            if let Some((attempt, disposition)) = attempt {
                self.finish(*attempt, disposition, clock(), observers);
            }
            first_failure = first_failure.or(failure);
        }
        match first_failure {
            Some(error) => Err(Stop::of_write(error, "cannot pass on a command's output")),
            None => Ok(()),
        }
    }

    /// Decides what follows an attempt, and lets the pace learn from it.
    fn judge(
        &mut self,
        attempt: &mut Attempt,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Disposition {
        if self.pacer.limiter.ledger().learning == Learning::Off {
            return Disposition::Done;
        }
        let failure = Cause::of_failed_command(&attempt.outcome, &attempt.reply);
        let end = AttemptEnd {
            failure: failure.as_ref(),
            started: attempt.started,
            ended: now,
            wait: attempt.reply.wait.filter(|wait| !wait.is_zero()),
        };
        let (job, pacer) = (&mut attempt.job, &mut self.pacer);
        let mut feedback = pace_feedback::feedback(job, end, &self.far_sides.policy);
        let outage_before = self.far_sides.outage(job.key, pacer);
        let disposition = self.far_sides.judge(job, end, pacer, observer);
        feedback.outage = self.far_sides.outage(job.key, pacer).or(outage_before);
        self.pace_feedback
            .apply(job, feedback, end.wait, pacer, observer);
        disposition
    }

    /// An attempt ends once its output is safe, which is at once if it has none.
    pub(super) fn save_output(
        &mut self,
        attempt: Attempt,
        disposition: Disposition,
        now: Time,
        observers: &mut Observers,
    ) {
        if self.printer.has_work_for(&attempt) {
            self.printer.print(attempt, disposition, now);
        } else {
            self.finish(attempt, disposition, now, observers);
        }
    }

    /// Records the end of an attempt, and frees its slot.
    fn finish(
        &mut self,
        attempt: Attempt,
        disposition: Disposition,
        now: Time,
        observers: &mut Observers,
    ) {
        let Attempt { job, outcome, .. } = attempt;
        match outcome {
            Outcome::Exited(_) | Outcome::HttpError { .. } => {
                self.key_slots.finish(job.key, attempt.started, now)
            }
            _ => self.key_slots.give_back(job.key),
        }
        let cause = (outcome != Outcome::SUCCESS).then(|| Cause::of(&outcome, &attempt.reply));
        observers.journal.finish(&job, cause.as_ref(), disposition);
        match disposition {
            _ if cause.is_none() => {
                observers.emit(Event::Succeeded(&job));
                if !self.is_halted() {
                    self.failures_in_a_row = 0;
                }
            }
            // The retry is left to the next run.
            Disposition::Retry if self.is_stopping => {
                self.note_left_waiting(&job, observers);
                observers.emit(Event::Lost(&job.line, LossReason::Stopped));
            }
            Disposition::Retry => self.far_sides.back_off(job, &self.pacer, now),
            Disposition::Done => {
                // A run whose consumer has gone ends in silence.
                if outcome != Outcome::Killed(libc::SIGPIPE) || !fd::consumer_is_gone() {
                    observers.emit(Event::Failed(&job, &outcome));
                }
                self.failures_in_a_row += 1;
                self.last_failure = cause.unwrap_or_default();
                observers.emit(Event::Lost(&job.line, LossReason::Failed));
            }
        }
    }

    pub(super) fn note_left_waiting(&self, job: &Job, observer: &mut dyn Observer) {
        if self.has_given_up {
            observer.emit(Event::LeftWaiting(job));
        }
    }
}
