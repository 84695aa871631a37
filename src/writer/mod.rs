//! The writer: it hands lines from the bucket to the sink, one step at a time, as the limits allow.
//!
//! A step is told the time, so the same step serves a real [`Run`], a dry run and the tests.

mod dry_run;
mod lessons;
mod pace_watch;
mod poll_loop;
mod steering;
#[cfg(test)]
mod tests;

pub use dry_run::dry_run;
pub use poll_loop::Run;
pub use steering::Abilities;

use self::lessons::Outages;
use self::pace_watch::PaceWatch;
use crate::bucket::{Bucket, Readiness};
use crate::limiter::Limiter;
use crate::model::event::{Bottleneck, Observer};
use crate::model::exit::Stop;
use crate::model::item::Item;
use crate::pace::{Adjustment, Cost, Learning, Reservation, Time};
use crate::report::{Hold, Position};
use crate::sink::{Feedback, Sink};

pub struct Writer<T> {
    bucket: Box<dyn Bucket<T>>,
    limiter: Box<dyn Limiter<T>>,
    sink: Box<dyn Sink<T>>,
    /// The reservation of the batch that the sink is still sending.
    uncommitted: Option<Reservation>,
    hold: Hold,
    pace_watch: PaceWatch,
    pub outages: Outages<T>,
    /// When the user paused the run, while it is paused.
    paused_since: Option<Time>,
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
            paused_since: None,
            pace_watch: PaceWatch::default(),
            outages: Outages::default(),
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
        self.look_out();
        let mut readiness = self.poll_sink(clock, observer)?;
        self.meet_outage(clock(), observer);
        let outage_deadline = self.bear_outages(clock(), observer)?;
        if self.paused_since.is_some() {
            readiness = Readiness::Stalled;
        }

        let now = clock();
        let held = self.limiter.waiting();
        let backing_off = self.sink.commands().map(|commands| commands.waiting());
        self.bucket
            .count_elsewhere(backing_off.unwrap_or_default() + held);
        let batch = self
            .limiter
            .reserve(&mut *self.bucket, readiness, now, observer)?;
        // A start may give a retry its turn.
        if !batch.items.is_empty() && backing_off.is_some_and(|jobs| jobs.lines > 0) {
            self.outages.has_news = true;
        }
        if !batch.items.is_empty() {
            if self.limiter.ledger().learning == Learning::On {
                for item in &batch.items {
                    self.pace_watch.look(item, self.limiter.ledger(), observer);
                }
            }
            self.uncommitted = Some(batch.reservation);
            let sent = self.sink.send(batch.items, now, observer);
            let turn = clock();
            self.commit_if_sent(&|| turn);
            let charges = sent?;
            if !charges.is_empty() {
                self.limiter
                    .adjust(Adjustment::Refund { charges, turn }, turn);
                return Ok(now);
            }
        }

        self.hold = self.find_hold(readiness, batch.wake, now);
        // The reader has yet to hear of the room that the limiter has just made.
        if self.limiter.waiting().lines < held.lines {
            return Ok(now);
        }
        if std::mem::take(&mut self.outages.has_news) || self.has_abandoned_lines() {
            return Ok(now);
        }
        Ok(batch
            .wake
            .min(outage_deadline)
            .min(self.sink.deadline(clock())))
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
                Feedback::Lesson(item, lesson, wait) => self.learn(item, lesson, wait, observer),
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
            then: match self.sink.commands() {
                Some(_) => Bottleneck::Jobs,
                None => Bottleneck::Consumer,
            },
        };
        if self.paused_since.is_some() || self.limiter.is_paused() {
            hold.then = Bottleneck::Pause;
        } else if self.is_held_by_outage() {
            hold.then = Bottleneck::Outage;
        } else if readiness == Readiness::Stalled {
            if let Some(next) = self.bucket.next() {
                let ledger = self.limiter.ledger();
                hold.limited_until = ledger.forecast_next(next.first_charge(), now).at;
                if let Some(commands) = self.sink.commands() {
                    commands.holds_back(hold.limited_until);
                }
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

    fn position(&mut self) -> Position<'_> {
        let running = self.sink.commands().map(|commands| commands.running());
        Position {
            ledger: self.limiter.ledger(),
            is_shared: self.limiter.is_shared(),
            waiting: self.bucket.waiting().max(self.limiter.waiting().lines),
            running: running.unwrap_or(0) as u64,
            next: self.bucket.next().map(Item::first_charge),
            hold: self.hold,
        }
    }
}
