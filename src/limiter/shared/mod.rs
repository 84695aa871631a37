//! The limiter of a run that shares its limits with other processes.
//!
//! Lines are chosen by a copy of the shared ledger, and the store then confirms each of them.

mod file;
mod location;
mod record;
#[cfg(feature = "redis")]
mod redis;
mod store;
#[cfg(test)]
mod tests;

use anyhow::Result;

pub use location::{Location, Name};

use self::store::{Store, StoreError};
use super::Limiter;
use crate::bucket::{Batch, BatchBuilder, Bucket, Readiness};
use crate::model::event::Observer;
use crate::model::item::Item;
use crate::os::stderr::Stderr;
use crate::pace::{Adjustment, CATCH_UP, Cost, Ledger, Moment, Reservation, Rules, Time};

/// A transaction takes time, so few lines are confirmed before the first of them is sent.
const MOST_KEYED_LINES: u64 = 8;

/// The name that limits are shared under, and where they are kept.
pub struct Sharing {
    pub name: Name,
    pub location: Location,
}

pub struct Shared {
    store: Store,
    /// The ledger as the store last showed it, by this process's clock.
    mirror: Ledger,
    reserved_at: Time,
}

impl Shared {
    pub fn open(sharing: Sharing, rules: Rules, stderr: Stderr) -> Result<Self> {
        let mut mirror = Ledger::new(rules);
        let store = Store::open(sharing.location.open(sharing.name)?, &mut mirror, stderr)?;
        Ok(Self {
            store,
            mirror,
            reserved_at: Time::ZERO,
        })
    }
}

impl<T: Item> Limiter<T> for Shared {
    fn reserve(
        &mut self,
        bucket: &mut dyn Bucket<T>,
        mut sink: Readiness,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Batch<T>> {
        if let Readiness::Ready(room) = &mut sink
            && !self.mirror.rules.per_key.is_empty()
        {
            *room = room.least(Cost {
                lines: MOST_KEYED_LINES,
                ..Cost::UNLIMITED
            });
        }
        let common = self.mirror.common.clone();
        let mut builder = BatchBuilder::new(&mut self.mirror, sink, Moment::at(now));
        bucket.fill(&mut builder, observer);
        let mut batch = builder.finish();
        self.mirror
            .commit(std::mem::take(&mut batch.reservation), now);

        // The copy is charged only by what the store confirms.
        self.mirror.common = common;
        for item in &batch.items {
            self.mirror.keys.swap_remove(&item.key());
        }

        let mut confirmed = 0;
        let mut error = None;
        for item in &batch.items {
            let charge = item.charge();
            let answer = self
                .store
                .update(&mut self.mirror, Some(charge.key), |ledger, now| {
                    let mut reservation = Reservation::default();
                    let answer = ledger.reserve(
                        charge,
                        Moment {
                            now,
                            floor: now - CATCH_UP,
                        },
                        &mut reservation,
                    );
                    ledger.commit(reservation, now);
                    answer
                });
            match answer {
                Ok(Ok(())) => {
                    batch.reservation.add(charge);
                    confirmed += 1;
                    continue;
                }
                Ok(Err(_)) => batch.wake = now,
                Err(StoreError::RetryAt(time)) => batch.wake = time,
                Err(StoreError::Fatal(fatal)) => error = Some(fatal),
            }
            break;
        }
        if error.is_some() {
            confirmed = 0;
        }
        for item in batch.items.drain(confirmed..).rev() {
            bucket.put_back(item);
        }
        self.reserved_at = now;
        error.map_or(Ok(batch), Err)
    }

    /// The store dated the lines when it confirmed them, so only a late write has to be passed on.
    fn commit(&mut self, reservation: Reservation, now: Time) {
        let age = now - self.reserved_at;
        if age > CATCH_UP {
            let charges = reservation.charges().to_vec();
            Limiter::<T>::adjust(self, Adjustment::Late { charges, age }, now);
        }
    }

    /// Trouble with the store is left to the next reservation, which cannot succeed without it.
    fn adjust(&mut self, adjustment: Adjustment, now: Time) {
        self.mirror.adjust(&adjustment, now);
        let Adjustment::Late { charges, age } = adjustment else {
            let _ = self.store.update(&mut self.mirror, None, |ledger, now| {
                ledger.adjust(&adjustment, now)
            });
            return;
        };
        for charge in charges {
            let late = Adjustment::Late {
                charges: vec![charge],
                age,
            };
            let _ = self
                .store
                .update(&mut self.mirror, Some(charge.key), |ledger, now| {
                    ledger.adjust(&late, now)
                });
        }
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn ledger(&self) -> &Ledger {
        &self.mirror
    }
}
