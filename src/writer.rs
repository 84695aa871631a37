//! The writer: the one loop that waits for the limits and hands lines to the sink.

#[cfg(test)]
mod tests;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use rustix::stdio::stdout;

use crate::bucket::{Bucket, Readiness};
use crate::limiter::Pacer;
use crate::model::event::{Event, Observer};
use crate::model::exit::{Status, Stop};
use crate::model::loss::LossReason;
use crate::os::signals::Signals;
use crate::os::{fd, waker};
use crate::pace::Time;
use crate::report::{Bottleneck, Report};
use crate::sink::{Feedback, Sink};

pub struct Writer {
    pub bucket: Bucket,
    pub pacer: Pacer,
    pub sink: Box<dyn Sink>,
    /// What to call it when the sink holds things up.
    pub sink_bottleneck: Bottleneck,
}

impl Writer {
    pub fn run(mut self, mut report: Report, mut signals: Signals) -> Status {
        let stop = self.leak_until_done(&mut report, &mut signals).err();
        self.account_for_the_rest(stop, report, signals)
    }

    fn leak_until_done(&mut self, report: &mut Report, signals: &mut Signals) -> Result<(), Stop> {
        let has_reader = matches!(fd::file_type(stdout()), FileType::Fifo | FileType::Socket);
        loop {
            if let Some(signal) = signals.stop_requested() {
                return Err(Stop::Signal(signal));
            }
            let (wake, bottleneck) = self.step(&waker::now, report)?;
            report.flush()?;
            if self.bucket.is_finished() && self.sink.is_idle() {
                return Ok(());
            }
            let now = waker::now();
            let redraw = report.show(now, self.bucket.waiting(), bottleneck);
            if signals.status_requested() {
                report.status();
            }

            let interest = self.sink.interest(now);
            // RDBAND never comes, but macOS reports a hang-up only if some event is asked for.
            let events = if interest.stdout_writable {
                PollFlags::OUT
            } else {
                PollFlags::RDBAND
            };
            let watch = (has_reader || interest.stdout_writable)
                .then(|| PollFd::from_borrowed_fd(stdout(), events));
            let happened = signals
                .waker
                .wait(watch, wake.min(redraw).min(interest.deadline));
            if has_reader && happened.intersects(PollFlags::ERR | PollFlags::HUP) {
                return Err(Stop::ConsumerGone);
            }
        }
    }

    /// Sends what may leave now. Returns when more may, and what is in the way.
    fn step(
        &mut self,
        clock: &dyn Fn() -> Time,
        observer: &mut dyn Observer,
    ) -> Result<(Time, Bottleneck), Stop> {
        let mut feedback = Vec::new();
        let readiness = self.sink.poll(clock(), observer, &mut feedback);
        let now = self.stamp(clock);
        for feedback in feedback {
            match feedback {
                Feedback::TakenLate(runs, since) => self.pacer.postpone(&runs, since, now),
                Feedback::Retry(run) => self.bucket.retry(run),
                Feedback::Pause(pause) => {
                    observer.emit(Event::Paused(pause));
                    self.pacer.pause(pause, now);
                }
            }
        }
        let readiness = readiness?;

        let mut batch = Vec::new();
        let wake = self
            .bucket
            .leak(&mut self.pacer, readiness, now, &mut batch, observer);
        if !batch.is_empty() {
            self.sink.send(batch, now, observer)?;
            self.stamp(clock);
        }
        let due = (readiness == Readiness::Stalled)
            .then(|| self.bucket.next_due(&self.pacer, now))
            .flatten();
        due.into_iter().for_each(|due| self.sink.holds_back(due));
        let bottleneck = match readiness {
            Readiness::Stalled if due.is_none_or(|due| due <= now) => self.sink_bottleneck,
            _ if !self.bucket.is_empty() => Bottleneck::Limit,
            _ if self.bucket.is_finished() => self.sink_bottleneck,
            _ => Bottleneck::Input,
        };
        Ok((wake?, bottleneck))
    }

    /// Lines count from when they are out, so the clock is read after the write. Returns the time.
    fn stamp(&mut self, clock: &dyn Fn() -> Time) -> Time {
        let now = clock();
        if !self.sink.is_sending() {
            self.pacer.stamp(now);
        }
        now
    }

    fn account_for_the_rest(
        mut self,
        stop: Option<Stop>,
        mut report: Report,
        mut signals: Signals,
    ) -> Status {
        let (mut left, input_end) = self.bucket.close(&mut report);
        left.extend(self.sink.stop(&mut report));
        left.sort_unstable_by_key(|run| run.first);
        for run in left {
            report.emit(Event::Lost(&run, run.reason.unwrap_or(LossReason::Stopped)));
        }
        self.sink.finish(&mut signals, &mut report);
        // Ctrl-C reaches the reader too, which may be quicker to die than leaky is to notice.
        let signal = signals.first_stop().map(Stop::Signal);
        let stop = match stop {
            Some(Stop::ConsumerGone) => signal.or(stop),
            stop => stop,
        };
        report.finish(stop, input_end)
    }
}
