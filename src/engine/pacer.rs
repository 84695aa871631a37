//! The bucket and the limiter together: they decide which lines may leave, and when.

use anyhow::Result;

use crate::bucket::{Batch, Bucket, Readiness};
use crate::limiter::Limiter;
use crate::model::event::{Bottleneck, Event, Observer};
use crate::model::exit::InputEnd;
use crate::model::item::Item;
use crate::pace::{Adjustment, Charge, Cost, Rules, Time};
use crate::report::{Hold, Position};

pub struct Pacer<T> {
    pub bucket: Box<dyn Bucket<T>>,
    pub limiter: Box<dyn Limiter<T>>,
    /// What keeps the next line from leaving, as of the last step.
    pub hold: Hold,
    /// When the user paused the run, while it is paused.
    paused_since: Option<Time>,
}

impl<T: Item> Pacer<T> {
    pub fn new(bucket: Box<dyn Bucket<T>>, limiter: Box<dyn Limiter<T>>) -> Self {
        Self {
            bucket,
            limiter,
            hold: Hold {
                limited_until: Time::ZERO,
                then: Bottleneck::Input,
            },
            paused_since: None,
        }
    }

    /// Takes the lines that may leave now. The lines that wait in the engine, such as retries, cost
    /// `held_by_engine` and count against the capacity.
    pub fn reserve(
        &mut self,
        mut readiness: Readiness,
        held_by_engine: Cost,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Batch<T>> {
        if self.paused_since.is_some() {
            readiness = Readiness::Stalled;
        }
        let held_by_limiter = self.limiter.waiting();
        let bucket = &mut *self.bucket;
        bucket.set_held_elsewhere(held_by_engine + held_by_limiter);
        let mut batch = self.limiter.reserve(bucket, readiness, now, observer)?;
        // The reader has yet to hear of the room that the limiter has just made.
        if self.limiter.waiting().lines < held_by_limiter.lines {
            batch.wake = now;
        }
        Ok(batch)
    }

    /// Takes back what was committed at `turn` for lines that have not left after all.
    pub fn refund(&mut self, charges: Vec<Charge>, turn: Time) {
        self.limiter
            .adjust(Adjustment::Refund { charges, turn }, turn);
    }

    /// Whether no line waits for its turn.
    pub fn is_empty(&self) -> bool {
        self.bucket.is_empty() && self.limiter.waiting() == Cost::default()
    }

    pub fn is_finished(&self) -> bool {
        self.bucket.is_finished() && self.is_empty()
    }

    /// Whether the user has paused the run, or the name that it shares its limits under.
    pub fn is_paused(&self) -> bool {
        self.paused_since.is_some() || self.limiter.is_paused()
    }

    /// Works out what keeps the next line from leaving, given when the limiter wants to be asked
    /// again. If nothing here does, it is the engine's own `bottleneck`.
    pub fn find_hold(
        &mut self,
        readiness: Readiness,
        bottleneck: Bottleneck,
        wake: Time,
        now: Time,
    ) {
        let mut hold = Hold {
            limited_until: now,
            then: bottleneck,
        };
        if self.is_paused() {
            hold.then = Bottleneck::Pause;
        } else if readiness == Readiness::Stalled {
            if let Some(next) = self.bucket.next() {
                let ledger = self.limiter.ledger();
                hold.limited_until = ledger.forecast_next(next.first_charge(), now).at;
            }
        } else if self.limiter.awaits_store() {
            hold.then = Bottleneck::Store;
        } else if self.is_empty() {
            if !self.bucket.is_finished() {
                hold.then = Bottleneck::Input;
            }
        } else if wake > now {
            hold = Hold {
                limited_until: wake,
                then: Bottleneck::Limit,
            };
        }
        self.hold = hold;
    }

    pub fn position(&self, running: usize) -> Position<'_> {
        Position {
            ledger: self.limiter.ledger(),
            is_shared: self.limiter.is_shared(),
            waiting: self.bucket.waiting().max(self.limiter.waiting().lines),
            running: running as u64,
            next: self.bucket.next().map(Item::first_charge),
            hold: self.hold,
        }
    }

    pub fn change_rules(&mut self, rules: Rules, observer: &mut dyn Observer, now: Time) {
        observer.emit(Event::LimitsChanged(&rules));
        self.limiter.adjust(Adjustment::Rules(rules), now);
    }

    pub fn pause(&mut self, observer: &mut dyn Observer, now: Time) {
        if self.paused_since.is_none() {
            self.paused_since = Some(now);
            self.hold.then = Bottleneck::Pause;
            observer.emit(Event::Paused);
        }
    }

    pub fn unpause(&mut self, observer: &mut dyn Observer, now: Time) {
        // A run that is not paused may still be waiting for the far side, which this ends too.
        // Under a shared name the other processes have gone on, and the pause's credit is theirs.
        let paused_since = self.paused_since.take();
        let since = paused_since.filter(|_| !self.limiter.is_shared());
        let since = since.unwrap_or(now);
        self.limiter.adjust(Adjustment::Unpaused { since }, now);
        observer.emit(Event::Unpaused);
    }

    /// Stops the reader, and gives up every line that still waits.
    pub fn close(&mut self, observer: &mut dyn Observer) -> (Vec<T>, InputEnd) {
        let (mut left, input_end) = self.bucket.close(observer);
        left.extend(self.limiter.close());
        (left, input_end)
    }
}
