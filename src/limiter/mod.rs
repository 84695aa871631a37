//! Decides which of the waiting lines may leave now.
//!
//! The limiter of a plain run keeps its ledger in memory. The one in [`shared`](crate::shared)
//! keeps it in a store that other processes use too.

mod meter;

use anyhow::Result;

use self::meter::Meter;
use crate::bucket::{Batch, BatchBuilder, Bucket, OutputMode, OutputState, Policy, Readiness};
use crate::model::event::Observer;
use crate::model::item::{self, Item};
use crate::pace::{Adjustment, CATCH_UP, Cost, Ledger, Moment, Reservation, Time};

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

    /// Whether other processes go by the same ledger.
    fn is_shared(&self) -> bool {
        false
    }

    /// Whether the user has paused the name that its limits are shared under.
    fn is_paused(&self) -> bool {
        false
    }

    /// The lines that it has taken out of the bucket and not handed on yet.
    fn waiting(&self) -> Cost;

    /// The first of those lines that hold leases, with the times of their turns.
    fn booked(&self, _most: usize) -> Vec<(Time, &T)> {
        Vec::new()
    }

    /// Whether the lines that it holds wait for nothing but a store's answer.
    fn awaits_store(&self) -> bool {
        false
    }

    /// Gives up those lines at the end of a run.
    fn close(&mut self) -> Vec<T>;
}

/// Opens a limiter with `open`, and wraps it in a meter if the bucket's policy calls for one.
pub fn for_policy<T: Item>(
    policy: Policy,
    output_mode: OutputMode,
    open: impl FnOnce(OutputMode) -> Result<Box<dyn Limiter<T>>>,
) -> Result<Box<dyn Limiter<T>>> {
    if !policy.is_meter() {
        return open(output_mode);
    }
    // The policer takes each line whole, and pays no heed to job slots.
    let policer = open(OutputMode::PLAIN)?;
    Ok(Box::new(Meter::new(policer, policy.order, output_mode)))
}

/// The limiter of a run that shares nothing.
pub struct Local<T> {
    ledger: Ledger,
    output_state: OutputState<T>,
    /// Since when lines have been waiting for the limits without a break.
    waiting_since: Option<Time>,
}

impl<T: Item> Local<T> {
    pub fn new(ledger: Ledger, output_mode: OutputMode) -> Self {
        Self {
            ledger,
            output_state: OutputState::new(output_mode),
            waiting_since: None,
        }
    }

    /// Makes a batch of the lines that `fill` offers. `fill` returns whether any are left waiting.
    fn gather(
        &mut self,
        sink: Readiness,
        now: Time,
        observer: &mut dyn Observer,
        fill: impl FnOnce(&mut BatchBuilder<T>, &mut dyn Observer) -> bool,
    ) -> Batch<T> {
        // Lateness is made up only as far back as a line was there to leave.
        let since = self.waiting_since.unwrap_or(now);
        let floor = since.max(now - CATCH_UP);
        let mut batch = BatchBuilder::new(
            &mut self.ledger,
            &mut self.output_state,
            sink,
            Moment { now, floor },
        );
        let has_more = fill(&mut batch, observer);
        let batch = batch.finish(observer);
        let is_waiting =
            (has_more || self.output_state.rest.is_some()) && sink != Readiness::Stalled;
        self.waiting_since = is_waiting.then_some(since);
        batch
    }
}

impl<T: Item> Limiter<T> for Local<T> {
    fn reserve(
        &mut self,
        bucket: &mut dyn Bucket<T>,
        sink: Readiness,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Batch<T>> {
        Ok(self.gather(sink, now, observer, |batch, observer| {
            bucket.fill(batch, observer);
            !bucket.is_empty()
        }))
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

    fn waiting(&self) -> Cost {
        item::total_cost(&self.output_state.rest)
    }

    fn close(&mut self) -> Vec<T> {
        Vec::from_iter(self.output_state.rest.take())
    }
}
