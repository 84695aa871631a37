//! The writer: the one loop that waits for the limits and hands lines from the bucket to the sink.

#[cfg(test)]
mod tests;

use rustix::event::PollFd;

use crate::bucket::{Bucket, Readiness};
use crate::limiter::Limiter;
use crate::model::event::{Bottleneck, Event, Observer, PauseCause};
use crate::model::exit::{InputEnd, Status, Stop};
use crate::model::item::Item;
use crate::model::loss::LossReason;
use crate::os::signals::{self, Signals};
use crate::os::{clock, fd};
use crate::pace::{Adjustment, Cost, Reservation, Time};
use crate::report::{Hold, Position, Report};
use crate::sink::{Feedback, Sink};

pub struct Writer<T> {
    bucket: Box<dyn Bucket<T>>,
    limiter: Box<dyn Limiter<T>>,
    sink: Box<dyn Sink<T>>,
    /// The reservation of the batch that the sink is still sending.
    uncommitted: Option<Reservation>,
    hold: Hold,
}

impl<T: Item> Writer<T> {
    pub fn new(
        bucket: Box<dyn Bucket<T>>,
        limiter: Box<dyn Limiter<T>>,
        sink: Box<dyn Sink<T>>,
    ) -> Self {
        Self {
            bucket,
            limiter,
            sink,
            uncommitted: None,
            hold: Hold {
                limited_until: Time::ZERO,
                then: Bottleneck::Input,
            },
        }
    }

    /// Sends the lines that may leave now, and returns when to take the next step.
    pub fn step(
        &mut self,
        clock: &dyn Fn() -> Time,
        observer: &mut dyn Observer,
    ) -> Result<Time, Stop> {
        let readiness = self.poll_sink(clock, observer)?;

        let now = clock();
        let held = self.limiter.waiting();
        self.bucket.count_elsewhere(self.sink.waiting() + held);
        let batch = self
            .limiter
            .reserve(&mut *self.bucket, readiness, now, observer)?;
        if !batch.items.is_empty() {
            self.uncommitted = Some(batch.reservation);
            let sent = self.sink.send(batch.items, now, observer);
            self.commit_if_sent(clock);
            sent?;
        }

        self.hold = self.find_hold(readiness, batch.wake, now);
        // The reader has yet to hear of the room that the limiter has just made.
        if self.limiter.waiting().lines < held.lines {
            return Ok(now);
        }
        Ok(batch.wake.min(self.sink.deadline(clock())))
    }

    pub fn is_finished(&self) -> bool {
        self.bucket.is_finished()
            && self.limiter.waiting() == Cost::default()
            && self.sink.is_idle()
    }

    /// Lets the sink get on with its work, and acts on what it has learned.
    fn poll_sink(
        &mut self,
        clock: &dyn Fn() -> Time,
        observer: &mut dyn Observer,
    ) -> Result<Readiness, Stop> {
        let mut feedback = Vec::new();
        let readiness = self.sink.poll(clock(), observer, &mut feedback);
        self.commit_if_sent(clock);
        for feedback in feedback {
            let now = clock();
            match feedback {
                Feedback::TakenLate { charges, sent } => {
                    self.limiter.adjust(
                        Adjustment::Late {
                            charges,
                            since: sent,
                        },
                        now,
                    );
                }
                Feedback::Retry(item) => self.bucket.put_back(item),
                Feedback::Pause(pause) => {
                    observer.emit(Event::Paused(pause, PauseCause::RetryAfter));
                    self.limiter.adjust(Adjustment::Pause(now + pause), now);
                }
            }
        }
        readiness
    }

    /// Lines count from when they are out, so the clock is read after the write.
    fn commit_if_sent(&mut self, clock: &dyn Fn() -> Time) {
        if !self.sink.is_sending()
            && let Some(reservation) = self.uncommitted.take()
        {
            self.limiter.commit(reservation, clock());
        }
    }

    /// Works out what keeps the next line from leaving, given when the limiter wants to be asked again.
    fn find_hold(&mut self, readiness: Readiness, wake: Time, now: Time) -> Hold {
        let mut hold = Hold {
            limited_until: now,
            then: self.sink.bottleneck(),
        };
        if readiness == Readiness::Stalled {
            if let Some(next) = self.bucket.next() {
                let nothing = Cost::default();
                hold.limited_until = self
                    .limiter
                    .ledger()
                    .forecast(next.first_charge(), nothing, nothing, now)
                    .at;
                self.sink.holds_back(hold.limited_until);
            }
        } else if self.limiter.awaits_store() {
            hold.then = Bottleneck::Store;
        } else if self.bucket.is_empty() && self.limiter.waiting() == Cost::default() {
            if !self.bucket.is_finished() {
                hold.then = Bottleneck::Input;
            }
        } else if wake > now && !self.sink.is_sending() {
            hold = Hold {
                limited_until: wake,
                then: Bottleneck::Limit,
            };
        }
        hold
    }

    fn position(&self) -> Position<'_> {
        Position {
            ledger: self.limiter.ledger(),
            waiting: self.bucket.waiting().max(self.limiter.waiting().lines),
            next: self.bucket.next().map(Item::first_charge),
            hold: self.hold,
        }
    }
}

/// A writer at work in real time.
pub struct Run<T> {
    pub writer: Writer<T>,
    pub report: Report,
    pub signals: Signals,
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
        if stop.is_some()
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
            if self.writer.is_finished() {
                return Ok(());
            }
            self.sleep(wake, consumer.clone())?;
        }
    }

    /// Lets the sink finish what it cannot take back. Further signals make it hurry.
    fn wind_down_while(&mut self, is_busy: impl Fn(&dyn Sink<T>) -> bool) {
        while is_busy(&*self.writer.sink) {
            self.writer
                .sink
                .signalled(self.signals.stop_requests(), clock::now());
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
            self.report
                .emit(Event::Lost(item.chunk(), LossReason::Stopped));
        }
        input_end
    }

    /// Shows progress, and sleeps until `wake` or until there is something new to do.
    fn sleep(&mut self, wake: Time, consumer: Option<PollFd<'static>>) -> Result<(), Stop> {
        if self.signals.take_suspend_request() {
            self.report.clear_progress();
            self.writer.sink.while_suspended(&signals::suspend);
            return Ok(());
        }
        let now = clock::now();
        if self.signals.take_continuation() {
            self.report.continued(now);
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
        self.signals.waker.sleep(&mut watched, wake.min(redraw));
        if watches_consumer && fd::has_hung_up(&watched[0]) {
            return Err(Stop::ConsumerGone);
        }
        Ok(())
    }
}
