//! The one poll loop: it takes the writer's steps in real time, and sleeps between them.

use rustix::event::PollFd;

use super::{Abilities, Writer};
use crate::control::Server;
use crate::model::event::{Event, Observer};
use crate::model::exit::{InputEnd, Status, Stop};
use crate::model::item::Item;
use crate::model::loss::LossReason;
use crate::os::signals::{self, Signals};
use crate::os::{clock, fd};
use crate::pace::Time;
use crate::report::Report;
use crate::sink::Sink;

/// A writer at work in real time.
pub struct Run<T> {
    pub writer: Writer<T>,
    pub report: Report,
    pub signals: Signals,
    pub server: Server,
    pub abilities: Abilities,
    /// Whether a worker ends once its queue is empty.
    pub drains: bool,
}

impl<T: Item> Run<T> {
    /// Sends every line, or stops early and accounts for the lines that are left.
    pub fn until_done(mut self) -> Status {
        let mut stop = self.leak().err();

        self.writer.sink.stop(clock::now());
        self.wind_down_while(|sink| sink.is_sending());
        let input_end = self.account_for_the_rest();
        self.wind_down_while(|sink| !sink.is_idle());

        // Dropping the sink makes the last of its output safe.
        drop(self.writer);

        // Ctrl-C reaches the consumer too, which may be quicker to die than leaky is to notice. A
        // write that was given up after a signal is no error of its own either.
        if (stop.is_some() || self.report.has_unread_lines())
            && let Some(signal) = self.signals.first_stop()
        {
            stop = Some(Stop::Signal(signal));
        }
        self.report.finish(stop, input_end)
    }

    fn leak(&mut self) -> Result<(), Stop> {
        let consumer = fd::watch_consumer();
        loop {
            if let Some(signal) = self.signals.first_stop() {
                return Err(Stop::Signal(signal));
            }
            let wake = self.writer.step(&clock::now, &mut self.report)?;
            self.report.flush()?;
            if self.writer.is_finished() || self.is_drained() {
                return Ok(());
            }
            self.sleep(wake, consumer.clone())?;
        }
    }

    fn is_drained(&mut self) -> bool {
        self.drains && self.report.queue().is_some_and(|queue| queue.is_drained())
    }

    /// Lets the sink finish what it cannot take back. Further signals make it hurry.
    fn wind_down_while(&mut self, is_busy: impl Fn(&dyn Sink<T>) -> bool) {
        while is_busy(&*self.writer.sink) {
            if let Some(commands) = self.writer.sink.commands() {
                commands.signalled(self.signals.stop_requests(), clock::now());
            }
            // The run is ending already, and the report keeps any error of its own for the end.
            let _ = self.writer.poll_sink(&clock::now, &mut self.report);
            let _ = self.report.flush();
            if is_busy(&*self.writer.sink) {
                let _ = self.sleep(self.writer.sink.deadline(clock::now()), None);
            }
        }
    }

    fn account_for_the_rest(&mut self) -> InputEnd {
        let (mut left, input_end) = self.writer.bucket.close(&mut self.report);
        left.extend(self.writer.limiter.close());
        left.extend(self.writer.sink.take_back(&mut self.report));
        left.sort_unstable_by_key(|item| item.chunk().first);
        // Of a line in pieces, only the last piece stands for the line.
        for item in left.iter().filter(|item| item.cost().lines > 0) {
            let reason = match self.report.queue() {
                Some(queue) if queue.is_cancelled(item.chunk().first) => LossReason::Cancelled,
                _ => LossReason::Stopped,
            };
            self.report.emit(Event::Lost(item.chunk(), reason));
        }
        input_end
    }

    /// Returns whether there were any, in which case the next step is due at once.
    fn answer_requests(&mut self, now: Time) -> bool {
        let Self {
            writer,
            report,
            server,
            abilities,
            ..
        } = self;
        server.serve(now, |request| {
            writer.answer(request, abilities, report, now)
        })
    }

    /// Shows progress, and sleeps until `wake` or until there is something new to do.
    fn sleep(&mut self, wake: Time, consumer: Option<PollFd<'static>>) -> Result<(), Stop> {
        if self.signals.take_suspend_request() {
            self.report.clear_progress();
            match self.writer.sink.commands() {
                Some(commands) => commands.suspend(),
                None => signals::suspend(),
            }
            return Ok(());
        }
        let now = clock::now();
        if self.signals.take_continuation() {
            self.report.continued(now);
        }
        if self.answer_requests(now) {
            return Ok(());
        }
        if self.signals.take_resize() {
            self.report.resized();
        }
        let position = self.writer.position();
        let redraw = self.report.show(position, now);
        if self.signals.take_status_request() {
            self.report.status(position, now);
        }

        let watches_consumer = consumer.is_some();
        let mut watched = Vec::from_iter(consumer);
        self.writer.sink.watch(&mut watched);
        self.signals
            .waker
            .sleep(&mut watched, wake.min(redraw).min(self.server.deadline()));
        if watches_consumer && fd::has_hung_up(&watched[0]) {
            return Err(Stop::ConsumerGone);
        }
        Ok(())
    }
}
