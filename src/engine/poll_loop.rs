//! The one poll loop: it takes an engine's steps in real time, and sleeps between them.

use anyhow::Result;
use rustix::event::PollFd;

use super::{Capabilities, Engine, Observers};
use crate::control::Server;
use crate::journal::Journal;
use crate::model::event::{Event, Observer};
use crate::model::exit::{InputEnd, Status, Stop};
use crate::model::item::Item;
use crate::model::loss::LossReason;
use crate::os::descriptor::SHUTDOWN_TIMEOUT;
use crate::os::signals::Signals;
use crate::os::{clock, fd};
use crate::pace::Time;
use crate::report::Report;

/// Whether this is a line with no terminator, of which nothing has left.
fn is_fragment(item: &mut impl Item) -> bool {
    !item.chunk().is_terminated() && !item.has_begun() && item.attempts() == 0
}

/// An engine at work in real time.
pub struct Run<E> {
    pub engine: E,
    pub journal: Journal,
    pub report: Report,
    pub signals: Signals,
    pub capabilities: Capabilities,
    /// Whether a worker ends once its queue is empty.
    pub drains: bool,
}

impl<E: Engine> Run<E> {
    /// Sends every line, or stops early and accounts for the lines that are left.
    pub fn until_done(mut self) -> Status {
        let server = &mut Server::new(self.signals.waker.clone());
        let mut stop = self.run_steps(server).err();

        self.engine.stop(clock::now());
        if self.engine.is_sending() {
            self.wind_down(server);
        }
        let input_end = self.account_for_the_rest();
        self.wind_down(server);

        // Dropping the engine makes the last of its output safe.
        drop(self.engine);

        // Ctrl-C reaches the producer and the consumer too, which may be quicker to die than leaky
        // is to notice. A write that was given up after a signal is no error of its own either.
        let is_producer_stopped = matches!(input_end, InputEnd::PipeClosed(_));
        if (stop.is_some() || is_producer_stopped || self.report.has_unread_lines())
            && let Some(signal) = self.signals.first_stop()
        {
            stop = Some(Stop::Signal(signal));
        }
        self.report.finish(stop, input_end, |summary, status| {
            self.journal.close(summary, status)
        })
    }

    /// Borrows the engine and the observers of its events at the same time.
    pub(super) fn parts(&mut self) -> (&mut E, Observers<'_>) {
        let observers = Observers {
            journal: &mut self.journal,
            report: &mut self.report,
        };
        (&mut self.engine, observers)
    }

    /// Writes out what has been recorded. Once a file has failed, this keeps failing.
    pub(super) fn flush(&mut self) -> Result<()> {
        let reported = self.report.flush();
        let recorded = self.journal.flush();
        reported.and(recorded)
    }

    fn run_steps(&mut self, server: &mut Server) -> Result<(), Stop> {
        let consumer = fd::watch_consumer();
        loop {
            if let Some(signal) = self.signals.first_stop() {
                return Err(Stop::Signal(signal));
            }
            let (engine, mut observers) = self.parts();
            let wake = engine.step(&clock::now, &mut observers)?;
            self.flush()?;
            if self.engine.is_finished() || self.drains && self.journal.is_drained() {
                return Ok(());
            }
            self.sleep(wake, consumer.clone(), server)?;
        }
    }

    /// Lets the engine finish what it cannot take back.
    fn wind_down(&mut self, server: &mut Server) {
        loop {
            let stop_requests = self.signals.stop_requests();
            let (engine, mut observers) = self.parts();
            let wake = engine.wind_down(stop_requests, &mut observers);
            // The run is ending already, and each file keeps its error for the end.
            let _ = self.flush();
            let Some(wake) = wake else { return };
            let _ = self.sleep(wake, None, server);
        }
    }

    fn account_for_the_rest(&mut self) -> InputEnd {
        let (engine, mut observers) = self.parts();
        observers.journal.take_back_early_starts();
        let (mut left, mut input_end) = engine.close(&mut observers);
        left.sort_unstable_by_key(|item| item.chunk().first);
        if let InputEnd::PipeClosed(time) = input_end {
            if time + SHUTDOWN_TIMEOUT < self.signals.stopped_at() {
                input_end = InputEnd::Complete;
            } else if let Some(fragment) = left.pop_if(is_fragment) {
                self.report.unread(fragment.chunk());
            }
        }

        let (_, mut observers) = self.parts();
        // Of a line in pieces, only the last piece stands for the line.
        for item in left.iter().filter(|item| item.cost().lines > 0) {
            let withdrawal = observers.journal.withdrawal_of(item);
            let reason = withdrawal.unwrap_or(LossReason::Stopped);
            observers.emit(Event::Lost(item.chunk(), reason));
        }
        input_end
    }

    /// Shows progress, and sleeps until `wake` or until there is something new to do.
    fn sleep(
        &mut self,
        wake: Time,
        consumer: Option<PollFd<'static>>,
        server: &mut Server,
    ) -> Result<(), Stop> {
        if self.signals.take_suspend_request() {
            self.journal.take_back_early_starts();
            self.flush()?;
            self.report.clear_progress();
            self.engine.suspend();
            return Ok(());
        }
        let now = clock::now();
        if self.signals.take_continuation() {
            self.report.continued(now);
        }
        // After a request, the next step is due at once.
        if server.serve(now, |request| self.answer(request, now)) {
            return Ok(());
        }
        if self.signals.take_resize() {
            self.report.resized();
        }
        if self.signals.take_status_request() {
            let snapshot = self.snapshot(now);
            self.report.status(snapshot);
        }
        let running = self.engine.running();
        let redraw = self.report.show(self.engine.pacer().position(running), now);
        let sync_at = self.journal.sync_when_idle(now);

        let watches_consumer = consumer.is_some();
        let mut watched = Vec::from_iter(consumer);
        self.engine.watch(&mut watched);
        let deadline = wake.min(redraw).min(sync_at).min(server.deadline());
        self.signals.waker.sleep(&mut watched, deadline);
        if watches_consumer && fd::has_hung_up(&watched[0]) {
            return Err(Stop::ConsumerGone);
        }
        Ok(())
    }
}
