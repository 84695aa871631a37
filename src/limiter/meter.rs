//! The limiter of a meter, which has no bucket to wait in and passes only the lines that conform.
//!
//! A line is judged when it arrives, by the limits alone. If the sink is busy at that moment, the
//! line waits for it here. A second ledger then paces the lines that have waited, so that they do
//! not all leave at once when the sink is free again.

use anyhow::Result;

use super::{Limiter, Local};
use crate::bucket::{Backlog, Batch, Bucket, Order, OutputMode, Readiness};
use crate::model::event::Observer;
use crate::model::item::{self, Item};
use crate::pace::{Adjustment, CATCH_UP, Cost, Ledger, Reservation, Time};

/// When this much waits for a sink that is stuck, even lines that conform are dropped.
const MOST: Cost = Cost {
    lines: 100_000,
    bytes: 256 << 20,
    ..Cost::UNLIMITED
};

pub struct Meter<T> {
    judge: Box<dyn Limiter<T>>,
    passed: Backlog<T>,
    order: Order,
    exit: Local<T>,
    /// When the judge passed a line while none was waiting. No waiting line was judged earlier.
    first_judged: Time,
}

impl<T: Item> Meter<T> {
    pub fn new(judge: Box<dyn Limiter<T>>, order: Order, output_mode: OutputMode) -> Self {
        // Other processes' lines are the judge's concern alone.
        let ledger = judge.ledger();
        let mut own = if judge.is_shared() {
            Ledger::new(ledger.rules.clone())
        } else {
            ledger.clone()
        };
        own.learning = ledger.learning;
        let exit = Local::new(own, output_mode);
        Self {
            judge,
            passed: Backlog::default(),
            order,
            exit,
            first_judged: Time::ZERO,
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
        let room = MOST - self.passed.load();
        let readiness = if room.lines > 0 && room.bytes > 0 {
            Readiness::Ready(room)
        } else if sink == Readiness::Stalled {
            Readiness::Stalled
        } else {
            Readiness::Soon
        };
        let judged = self.judge.reserve(bucket, readiness, now, observer)?;
        self.judge.commit(judged.reservation, now);
        let rules = &self.judge.ledger().rules;
        if *rules != self.exit.ledger().rules {
            self.exit.adjust(Adjustment::Rules(rules.clone()), now);
        }
        if self.passed.is_empty() && !judged.items.is_empty() {
            self.first_judged = now;
        }
        for mut item in judged.items {
            if sink == Readiness::Stalled {
                item::compact([&mut item].into_iter());
            }
            self.passed.push_back(self.order.key_of(&item), item);
        }

        let mut batch = self.exit.gather(sink, now, observer, |batch, _| {
            self.passed.serve(batch);
            !self.passed.is_empty()
        });
        batch.wake = batch.wake.min(judged.wake);
        if readiness == Readiness::Soon && !batch.items.is_empty() {
            batch.wake = now;
        }
        Ok(batch)
    }

    fn commit(&mut self, reservation: Reservation, now: Time) {
        // Other processes go by the judge's ledger, so there a line counts from when it really
        // left.
        let since = self.first_judged;
        if self.judge.is_shared() && now > since + CATCH_UP {
            let charges = reservation.charges().to_vec();
            self.judge.adjust(Adjustment::Late { charges, since }, now);
        }
        self.exit.commit(reservation, now);
    }

    fn adjust(&mut self, adjustment: Adjustment, now: Time) {
        let is_about_the_sink = matches!(adjustment, Adjustment::Late { .. });
        if !is_about_the_sink || self.judge.is_shared() {
            self.judge.adjust(adjustment.clone(), now);
        }
        self.exit.adjust(adjustment, now);
    }

    fn ledger(&self) -> &Ledger {
        self.judge.ledger()
    }

    fn is_shared(&self) -> bool {
        self.judge.is_shared()
    }

    fn is_paused(&self) -> bool {
        self.judge.is_paused()
    }

    fn waiting(&self) -> Cost {
        self.passed.load() + self.judge.waiting() + self.exit.waiting()
    }

    fn close(&mut self) -> Vec<T> {
        let mut left = self.passed.take_all();
        left.extend(self.judge.close());
        left.extend(self.exit.close());
        left
    }
}
