//! Decides which of the waiting lines may leave now.
//!
//! The limiter of a plain run keeps its ledger in memory. The one in [`shared`] keeps it in a store
//! that other processes use too.

pub mod shared;

use anyhow::Result;

use crate::bucket::{Batch, BatchBuilder, Bucket, Readiness};
use crate::model::event::Observer;
use crate::model::item::Item;
use crate::pace::{Adjustment, CATCH_UP, Ledger, Moment, Reservation, Rules, Time};

pub trait Limiter<T> {
    /// Takes the lines that the limits and the sink allow out of the bucket, and reserves their
    /// cost. The reservation must be committed before more is reserved.
    fn reserve(
        &mut self,
        bucket: &mut dyn Bucket<T>,
        sink: Readiness,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Batch<T>>;

    /// Makes reserved lines count from `now`, by when they have all left.
    fn commit(&mut self, reservation: Reservation, now: Time);

    fn adjust(&mut self, adjustment: Adjustment, now: Time);

    /// What has been spent, as far as this process knows.
    fn ledger(&self) -> &Ledger;
}

/// The limiter of a run that shares nothing.
pub struct Local {
    ledger: Ledger,
    /// Since when lines have been waiting for the limits without a break.
    waiting_since: Option<Time>,
}

impl Local {
    pub fn new(rules: Rules) -> Self {
        Self {
            ledger: Ledger::new(rules),
            waiting_since: None,
        }
    }
}

impl<T: Item> Limiter<T> for Local {
    fn reserve(
        &mut self,
        bucket: &mut dyn Bucket<T>,
        sink: Readiness,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Batch<T>> {
        // Lateness is made up only as far back as a line was there to leave.
        let since = self.waiting_since.unwrap_or(now);
        let floor = since.max(now - CATCH_UP);
        let mut batch = BatchBuilder::new(&mut self.ledger, sink, Moment { now, floor });
        bucket.fill(&mut batch, observer);

        let is_waiting = !bucket.is_empty() && sink != Readiness::Stalled;
        self.waiting_since = is_waiting.then_some(since);
        Ok(batch.finish())
    }

    fn commit(&mut self, reservation: Reservation, now: Time) {
        self.ledger.commit(reservation, now);
    }

    fn adjust(&mut self, adjustment: Adjustment, now: Time) {
        self.ledger.adjust(&adjustment, now);
    }

    fn ledger(&self) -> &Ledger {
        &self.ledger
    }
}
