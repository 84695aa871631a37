//! Transactions on the state of a shared name, in whichever backend it is kept.

mod backend;
mod file;
mod file_clock;
mod location;
mod offset;
mod record;
#[cfg(feature = "redis")]
mod redis;
mod state;
mod transaction;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};

pub use backend::BackendError;
pub use location::{Location, Name};
pub use state::{Standing, State};

use self::backend::{Backend, Slot, Snapshot, Write};
use self::offset::Offset;
use self::record::Stamp;
use self::transaction::Transaction;
use super::Sharing;
use crate::os::clock;
use crate::pace::{Key, Time};

/// How long a transaction goes on losing races before it reports that the store is busy.
const PATIENCE: Duration = Duration::from_secs(1);

/// Whether a transaction has changed the state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    Changed,
}

/// A record as this process last saw it.
struct Copy {
    stamp: Stamp,
    bytes: Vec<u8>,
}

pub struct Store {
    backend: Box<dyn Backend>,
    offset: Option<Offset>,
    /// These copies stand in if the backend loses its records.
    copies: BTreeMap<Slot, Copy>,
    /// The latest restoration of the head after which this process has checked its shards.
    checked_after: Option<u64>,
    has_old_keys: bool,
    /// How long the last read took to come back.
    pub round_trip: Duration,
    /// How long the last transaction took, not counting waits for other processes.
    pub duration: Duration,
}

impl Store {
    pub fn open(sharing: &Sharing) -> Result<Self> {
        Ok(Self::new(sharing.location.open(sharing.name.clone())?))
    }

    fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            backend,
            offset: None,
            copies: BTreeMap::new(),
            checked_after: None,
            has_old_keys: false,
            round_trip: Duration::ZERO,
            duration: Duration::ZERO,
        }
    }

    /// Applies `change` to the state and to the accounts of `keys`, atomically. It is told the
    /// time and the store's round trip. It may run more than once, and the last run counts.
    pub fn transact<R>(
        &mut self,
        keys: &[Key],
        mut change: impl FnMut(&mut State, Time, Duration) -> Result<(R, Effect)>,
    ) -> Result<(R, State), BackendError> {
        let give_up_at = clock::now() + PATIENCE;
        let mut checks_all = false;
        loop {
            let slots = self.slots_for(keys, checks_all);
            let snapshot = self.backend.read(&slots)?;
            let (asked, is_claimed) = (snapshot.reading.asked, snapshot.is_claimed);
            let planned = self.plan(&slots, snapshot, keys, &mut checks_all, &mut change);
            let writes = match &planned {
                Ok(Some((_, _, writes))) if !is_claimed => &writes[..],
                _ => &[],
            };
            let is_written = self.backend.write(writes)?;

            if let Some((result, state, writes)) = planned? {
                if writes.is_empty() || is_written && !is_claimed {
                    self.duration = clock::now() - asked;
                    self.remember(writes, checks_all)?;
                    return Ok((result, state));
                }
                if is_claimed {
                    std::thread::sleep(Duration::from_millis(2));
                }
            }
            if clock::now() > give_up_at {
                let place = self.backend.describe(Slot::Head);
                return Err(BackendError::Busy(format!("waiting for a turn at {place}")));
            }
        }
    }

    fn slots_for(&self, keys: &[Key], checks_all: bool) -> Vec<Slot> {
        let shards: std::collections::BTreeSet<_> =
            keys.iter().map(|&key| Slot::shard_of(key)).collect();
        let mut slots = vec![Slot::Head];
        slots.extend(shards);
        if self.has_old_keys {
            slots.extend(keys.iter().map(|&key| Slot::OldKey(key)));
        }
        if checks_all {
            slots.extend(self.copies.keys());
        }
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    /// Works out what to write. Gives nothing if the head shows that more has to be read first.
    fn plan<R>(
        &mut self,
        slots: &[Slot],
        snapshot: Snapshot,
        keys: &[Key],
        checks_all: &mut bool,
        change: &mut impl FnMut(&mut State, Time, Duration) -> Result<(R, Effect)>,
    ) -> Result<Option<(R, State, Vec<Write>)>> {
        let reading = snapshot.reading;
        self.round_trip = reading.answered - reading.asked;
        let offset = self.offset.get_or_insert(Offset::of(reading));
        offset.refine(reading);
        let offset = *offset;

        let mut lost = Vec::new();
        self.copies.retain(|slot, copy| {
            Time(copy.stamp.expires) > reading.time && !matches!(slot, Slot::OldKey(_))
        });
        for (&slot, record) in slots.iter().zip(snapshot.records) {
            let is_lost = self
                .compare_with_copy(slot, record, reading.time)
                .with_context(|| self.unusable(slot))?;
            if is_lost {
                lost.push(slot);
            }
        }
        let records = slots
            .iter()
            .filter_map(|slot| Some((*slot, &self.copies.get(slot)?.bytes[..])));
        let transaction = Transaction::begin(records, keys, &lost, offset, reading.time);
        let mut transaction =
            transaction.map_err(|(slot, error)| error.context(self.unusable(slot)))?;

        let has_old_keys = transaction.has_old_keys();
        let needs_old_keys = has_old_keys && !self.has_old_keys && !keys.is_empty();
        let needs_check = !*checks_all
            && self
                .checked_after
                .is_some_and(|checked| checked != transaction.restored());
        self.has_old_keys = has_old_keys;
        if needs_old_keys || needs_check {
            *checks_all |= needs_check;
            return Ok(None);
        }
        self.checked_after.get_or_insert(transaction.restored());

        let (result, effect) = change(&mut transaction.state, clock::now(), self.round_trip)?;
        let (state, writes) = transaction.finish(effect)?;
        Ok(Some((result, state, writes)))
    }

    /// Keeps whichever of a stored record and its copy knows more. Returns whether that is the
    /// copy.
    fn compare_with_copy(
        &mut self,
        slot: Slot,
        record: Option<Vec<u8>>,
        now: Time,
    ) -> Result<bool> {
        let copy = self.copies.get(&slot);
        let Some(bytes) = record else {
            return Ok(copy.is_some());
        };
        let stamp = record::peek_stamp(&bytes)?;
        if copy.is_some_and(|copy| copy.stamp.knows_more_than(stamp)) {
            return Ok(true);
        }
        if Time(stamp.expires) > now {
            self.copies.insert(slot, Copy { stamp, bytes });
        } else {
            // Damage must not pass for expiry.
            record::check(&bytes)?;
            self.copies.remove(&slot);
        }
        Ok(false)
    }

    fn remember(&mut self, writes: Vec<Write>, has_checked_all: bool) -> Result<()> {
        for Write { slot, bytes, .. } in writes {
            self.copies.insert(
                slot,
                Copy {
                    stamp: record::peek_stamp(&bytes)?,
                    bytes,
                },
            );
        }
        if has_checked_all {
            self.checked_after = match self.copies.get(&Slot::Head) {
                Some(head) => Some(record::decode_head(&head.bytes)?.1.restored),
                None => Some(0),
            };
        }
        Ok(())
    }

    fn unusable(&self, slot: Slot) -> String {
        let place = self.backend.describe(slot);
        format!("cannot use the shared state in {place} (removing it forgets what was spent)")
    }
}
