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
use crate::os::signals::Signals;
use crate::os::{clock, fd};
use crate::pace::{Adjustment, Cost, Reservation, Time};
use crate::report::Report;
use crate::sink::{Feedback, Sink};

pub struct Writer<T> {
    bucket: Box<dyn Bucket<T>>,
    limiter: Box<dyn Limiter<T>>,
    sink: Box<dyn Sink<T>>,
    /// The reservation of the batch that the sink is still sending.
    uncommitted: Option<Reservation>,
    bottleneck: Bottleneck,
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
            bottleneck: Bottleneck::Input,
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
        self.bucket
            .count_elsewhere(self.sink.waiting() + self.limiter.waiting());
        let batch = self
            .limiter
            .reserve(&mut *self.bucket, readiness, now, observer)?;
        if !batch.items.is_empty() {
            self.uncommitted = Some(batch.reservation);
            let sent = self.sink.send(batch.items, now, observer);
            self.commit_if_sent(clock);
            sent?;
        }

        self.bottleneck = self.find_bottleneck(readiness, now);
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

    fn find_bottleneck(&mut self, readiness: Readiness, now: Time) -> Bottleneck {
        if readiness == Readiness::Stalled {
            let Some(next) = self.bucket.next() else {
                return self.sink.bottleneck();
            };
            let nothing = Cost::default();
            let due = self
                .limiter
                .ledger()
                .forecast(next.first_charge(), nothing, nothing, now);
            self.sink.holds_back(due);
            return if due > now {
                Bottleneck::Limit
            } else {
                self.sink.bottleneck()
            };
        }
        if self.limiter.waiting().lines > 0 {
            Bottleneck::Limit
        } else if self.bucket.is_finished() {
            self.sink.bottleneck()
        } else if self.bucket.is_empty() {
            Bottleneck::Input
        } else {
            Bottleneck::Limit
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
        for item in left {
            self.report
                .emit(Event::Lost(item.chunk(), LossReason::Stopped));
        }
        input_end
    }

    /// Shows progress, and sleeps until `wake` or until there is something new to do.
    fn sleep(&mut self, wake: Time, consumer: Option<PollFd<'static>>) -> Result<(), Stop> {
        let waiting = self
            .writer
            .bucket
            .waiting()
            .max(self.writer.limiter.waiting().lines);
        let redraw = self
            .report
            .show(clock::now(), waiting, self.writer.bottleneck);
        if self.signals.take_status_request() {
            self.report.status();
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
