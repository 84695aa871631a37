//! Starts an attempt: its start goes to the journal, and then its command runs.

use std::io::{self, ErrorKind};

use anyhow::anyhow;

use super::Dispatcher;
use crate::command::{Attempt, Executor};
use crate::engine::{Clock, Observers, Room};
use crate::journal::Permit;
use crate::model::event::{Disposition, Event, Observer};
use crate::model::exit::Stop;
use crate::model::item::{self, Item};
use crate::model::job::Job;
use crate::model::outcome::Outcome;
use crate::pace::{Charge, Time};

impl<E: Executor> Dispatcher<E> {
    /// Starts jobs whose turn has come, and adds to `unused` the charges of any that do not start.
    pub(super) fn start_all(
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
        if job.retry.is_none() {
            job.dropped_before += self.drop_counts.take(&job);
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
            self.save_output(attempt, Disposition::Done, now, observers);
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
            self.slots.reduce_to(busy, &error);
        } else if error.kind() != ErrorKind::Interrupted {
            self.unstarted.push(job);
            let context = format!("cannot run {}", self.program);
            return Err(anyhow!(error).context(context).into());
        }
        self.key_slots.give_back(job.key);
        self.far_sides.back_off(job, &self.pacer, now);
        Ok(())
    }

    /// Has the journal sync the starts of the jobs that are due soon, if there will be slots for
    /// them. Slots are expected to come free as often as they just have after quick attempts.
    pub(super) fn sync_ahead(
        &mut self,
        now: Time,
        observers: &mut Observers,
    ) -> Result<Time, Stop> {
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
