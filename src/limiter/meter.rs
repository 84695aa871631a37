//! The limiter of a meter, which has no bucket to wait in and passes only the lines that conform.
//!
//! The policer passes or drops a line when it arrives, by the limits alone. If the sink is busy at
//! that moment, the line waits for it here. The shaper then paces the lines that have waited, with
//! a ledger of its own, so that they do not all leave at once when the sink is free again.

use anyhow::Result;

use super::{Limiter, Local};
use crate::bucket::{Backlog, Batch, Bucket, Order, OutputMode, Readiness};
use crate::model::event::Observer;
use crate::model::item::{self, Item};
use crate::pace::{Adjustment, CATCH_UP, Cost, Ledger, Reservation, Time};

/// When this much waits for a sink that is stuck, even lines that conform are dropped.
const MAX_WAITING: Cost = Cost {
    lines: 100_000,
    bytes: 256 << 20,
    ..Cost::UNLIMITED
};

pub struct Meter<T> {
    policer: Box<dyn Limiter<T>>,
    passed: Backlog<T>,
    order: Order,
    shaper: Local<T>,
    /// When the policer passed a line while none was waiting. No waiting line was passed earlier.
    first_passed: Time,
}

impl<T: Item> Meter<T> {
    pub fn new(policer: Box<dyn Limiter<T>>, order: Order, output_mode: OutputMode) -> Self {
        // The shaper counts only this process's lines, as the policer has allowed for the others'.
        let ledger = policer.ledger();
        let mut own = if policer.is_shared() {
            Ledger::new(ledger.rules.clone())
        } else {
            ledger.clone()
        };
        own.learning = ledger.learning;
        let shaper = Local::new(own, output_mode);
        Self {
            policer,
            passed: Backlog::default(),
            order,
            shaper,
            first_passed: Time::ZERO,
        }
    }
}

impl<T: Item> Limiter<T> for Meter<T> {
    fn reserve(
        &mut self,
        bucket: &mut dyn Bucket<T>,
        sink: Readiness,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Batch<T>> {
        let room = MAX_WAITING - self.passed.load();
        let readiness = if room.lines > 0 && room.bytes > 0 {
            Readiness::Ready(room)
        } else if sink == Readiness::Stalled {
            Readiness::Stalled
        } else {
            Readiness::Soon
        };
        let conforming = self.policer.reserve(bucket, readiness, now, observer)?;
        self.policer.commit(conforming.reservation, now);
        let rules = &self.policer.ledger().rules;
        if *rules != self.shaper.ledger().rules {
            self.shaper.adjust(Adjustment::Rules(rules.clone()), now);
        }
        if self.passed.is_empty() && !conforming.items.is_empty() {
            self.first_passed = now;
        }
        for mut item in conforming.items {
            if sink == Readiness::Stalled {
                item::compact([&mut item].into_iter());
            }
            self.passed.push_back(self.order.key_of(&item), item);
        }

        let mut batch = self.shaper.gather(sink, now, observer, |batch, _| {
            self.passed.serve(batch);
            !self.passed.is_empty()
        });
        batch.wake = batch.wake.min(conforming.wake);
        if readiness == Readiness::Soon && !batch.items.is_empty() {
            batch.wake = now;
        }
        Ok(batch)
    }

    fn commit(&mut self, reservation: Reservation, now: Time) {
        // Other processes go by the policer's ledger, so there a line counts from when it really
        // left.
        let since = self.first_passed;
        if self.policer.is_shared() && now > since + CATCH_UP {
            let charges = reservation.charges().to_vec();
            self.policer
                .adjust(Adjustment::Late { charges, since }, now);
        }
        self.shaper.commit(reservation, now);
    }

    fn adjust(&mut self, adjustment: Adjustment, now: Time) {
        let is_about_the_sink = matches!(adjustment, Adjustment::Late { .. });
        if !is_about_the_sink || self.policer.is_shared() {
            self.policer.adjust(adjustment.clone(), now);
        }
        self.shaper.adjust(adjustment, now);
    }

    fn ledger(&self) -> &Ledger {
        self.policer.ledger()
    }

    fn is_shared(&self) -> bool {
        self.policer.is_shared()
    }

    fn is_paused(&self) -> bool {
        self.policer.is_paused()
    }

    fn waiting(&self) -> Cost {
        self.passed.load() + self.policer.waiting() + self.shaper.waiting()
    }

    fn close(&mut self) -> Vec<T> {
        let mut left = self.passed.take_all();
        left.extend(self.policer.close());
        left.extend(self.shaper.close());
        left
    }
}
