//! The dispatcher in a real run, where it also has to stop, suspend and be steered.

use rustix::event::PollFd;

use super::Dispatcher;
use crate::command::{Children, Executor};
use crate::engine::{Clock, DownSince, Engine, Observers, Pacer};
use crate::model::caps::Concurrency;
use crate::model::event::{Event, Observer};
use crate::model::exit::{InputEnd, Stop};
use crate::model::job::Job;
use crate::os::clock;
use crate::pace::Time;

impl Dispatcher<Children> {
    fn is_idle(&self) -> bool {
        self.executor.is_idle() && self.printer.is_idle()
    }
}

impl Engine for Dispatcher<Children> {
    type Item = Job;

    fn pacer(&mut self) -> &mut Pacer<Job> {
        &mut self.pacer
    }

    fn step(&mut self, clock: Clock, observers: &mut Observers) -> Result<Time, Stop> {
        let wake = self.dispatch(clock, observers);
        self.has_given_up = matches!(wake, Err(Stop::GaveUp(..)));
        wake
    }

    fn is_finished(&self) -> bool {
        self.pacer.is_finished() && self.far_sides.load().lines == 0 && self.is_idle()
    }

    fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        self.executor.watch(watched);
    }

    fn stop(&mut self, _: Time) {
        self.is_stopping = true;
    }

    /// The running commands get to finish, unless a further signal asks for their end.
    fn wind_down(&mut self, stop_requests: u32, observers: &mut Observers) -> Option<Time> {
        self.executor.signalled(stop_requests, clock::now());
        // The run is ending already, and the printer has said what it could not pass on.
        let _ = self.collect(&clock::now, observers);
        (!self.is_idle()).then(|| self.executor.deadline())
    }

    fn close(&mut self, observers: &mut Observers) -> (Vec<Job>, InputEnd) {
        let (mut left, input_end) = self.pacer.close(observers);
        left.append(&mut self.unstarted);
        left.extend(self.far_sides.extract(|_| true));
        for job in &left {
            self.note_left_waiting(job, observers);
        }
        (left, input_end)
    }

    fn running(&self) -> usize {
        self.executor.running()
    }

    fn outages(&self) -> Vec<DownSince<'_>> {
        self.far_sides.outages()
    }

    fn set_concurrency(&mut self, jobs: &[Concurrency], observer: &mut dyn Observer) {
        let caps = self.key_slots.caps().with(jobs);
        self.key_slots.set_caps(caps);
        self.slots.resize(caps.overall);
        if caps.overall > 1 {
            self.executor.hold_output();
        }
        observer.emit(Event::JobsChanged(caps));
    }

    fn suspend(&mut self) {
        self.executor.suspend();
    }
}
