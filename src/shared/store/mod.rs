//! Transactions on the state of a shared name, in whichever backend it is kept.

mod backend;
mod file_clock;
mod folder;
mod learned;
mod location;
mod offset;
mod record;
#[cfg(feature = "redis")]
mod redis;
mod state;
#[cfg(test)]
pub mod tests;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};

pub use backend::BackendError;
pub use location::{Location, Name};
pub use record::LimitSource;
pub use state::State;

use self::backend::{Backend, Fetched, Reading, RecordId, Write};
use self::offset::ClockOffset;
use self::record::Stamp;
use self::transaction::Transaction;
use super::Sharing;
use crate::pace::{Key, Time};

/// How long a transaction goes on losing races before it reports that the store is busy.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether a transaction has changed the state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    Changed,
}

/// A record as this process last saw it.
struct LastSeen {
    stamp: Stamp,
    bytes: Vec<u8>,
}

/// Which records a transaction reads, besides the head.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadSet {
    /// Those that hold the accounts of its keys.
    OwnKeys,
    /// Also every record of which there is a copy, as the store may have lost them with the head.
    AllCopies,
    /// Every record, with the accounts of all keys.
    AllKeys,
}

/// The result of a transaction whose writes have yet to be made.
struct Prepared<R> {
    result: R,
    state: State,
    writes: Vec<Write>,
}

pub struct Store {
    backend: Box<dyn Backend>,
    offset: Option<ClockOffset>,
    /// These copies stand in if the backend loses its records.
    copies: BTreeMap<RecordId, LastSeen>,
    /// The latest restoration of the head after which this process has checked its shards.
    checked_after: Option<u64>,
    /// Keys may still have records of version 1, so those are read too.
    has_old_keys: bool,
    /// How long the last read took to come back.
    pub round_trip: Duration,
    /// How long the last transaction took, not counting waits for other processes.
    pub duration: Duration,
    /// The last transaction failed in its write, which may have been made all the same.
    pub may_have_written: bool,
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
            may_have_written: false,
        }
    }

    /// The time by this process's clock.
    pub fn now(&self) -> Time {
        self.backend.now()
    }

    /// Applies `change` to the state and to the accounts of `keys`, atomically. It is told the
    /// time and the store's round trip. It may run more than once, and the last run counts.
    pub fn transact<R>(
        &mut self,
        keys: &[Key],
        change: impl FnMut(&mut State, Time, Duration) -> Result<(R, Effect)>,
    ) -> Result<(R, State), BackendError> {
        self.transact_over(ReadSet::OwnKeys, keys, change)
    }

    pub fn transact_over<R>(
        &mut self,
        mut read_set: ReadSet,
        keys: &[Key],
        mut change: impl FnMut(&mut State, Time, Duration) -> Result<(R, Effect)>,
    ) -> Result<(R, State), BackendError> {
        self.may_have_written = false;
        let give_up_at = self.now() + TRANSACTION_TIMEOUT;
        loop {
            let ids = self.records_to_read(keys, read_set);
            let fetched = self.backend.read(&ids)?;
            let asked = fetched.reading.asked;
            let prepared = self.prepare(&ids, fetched, keys, &mut read_set, &mut change);

            // The backend's transaction has to be ended even if there is nothing to write.
            let writes = match &prepared {
                Ok(Some(prepared)) => &prepared.writes[..],
                _ => &[],
            };
            let written = self.backend.write(writes);
            self.may_have_written = written.is_err();
            let has_won = written?;
            if let Some(prepared) = prepared?
                && has_won
            {
                self.duration = self.now() - asked;
                self.remember(prepared.writes, read_set)?;
                return Ok((prepared.result, prepared.state));
            }
            if self.now() > give_up_at {
                return Err(BackendError::contended(
                    &self.backend.describe(RecordId::Head),
                ));
            }
        }
    }

    /// The records to read, in the order in which they are locked.
    fn records_to_read(&self, keys: &[Key], read_set: ReadSet) -> Vec<RecordId> {
        let mut ids = BTreeSet::from([RecordId::Head]);
        ids.extend(keys.iter().map(|&key| RecordId::shard_of(key)));
        if self.has_old_keys {
            ids.extend(keys.iter().map(|&key| RecordId::OldKey(key)));
        }
        match read_set {
            ReadSet::OwnKeys => {}
            ReadSet::AllCopies => ids.extend(self.copies.keys()),
            ReadSet::AllKeys => ids.extend(RecordId::all_shards()),
        }
        ids.into_iter().collect()
    }

    /// Works out what to write. Returns `None` if the head shows that more has to be read first.
    fn prepare<R>(
        &mut self,
        ids: &[RecordId],
        fetched: Fetched,
        keys: &[Key],
        read_set: &mut ReadSet,
        change: &mut impl FnMut(&mut State, Time, Duration) -> Result<(R, Effect)>,
    ) -> Result<Option<Prepared<R>>> {
        let reading = fetched.reading;
        let offset = self.compare_clocks(reading);
        let lost = self.update_copies(ids, fetched)?;
        let records = ids
            .iter()
            .filter_map(|id| Some((*id, &self.copies.get(id)?.bytes[..])));
        let own: foldhash::HashSet<_> = keys.iter().collect();
        let is_wanted = |key| *read_set == ReadSet::AllKeys || own.contains(&key);
        let transaction = Transaction::begin(records, is_wanted, &lost, offset, reading.time);
        let mut transaction =
            transaction.map_err(|(id, error)| error.context(self.unusable(id)))?;

        let lacks_old_keys = transaction.has_old_keys() && !self.has_old_keys && !keys.is_empty();
        self.has_old_keys = transaction.has_old_keys();
        let restored = transaction.restored();
        let was_restored = self.checked_after.is_some_and(|last| last != restored);
        if was_restored && *read_set == ReadSet::OwnKeys {
            *read_set = ReadSet::AllCopies;
            return Ok(None);
        }
        if lacks_old_keys {
            return Ok(None);
        }
        self.checked_after.get_or_insert(restored);

        let (result, effect) = change(&mut transaction.state, self.now(), self.round_trip)?;
        let (state, writes) = transaction.finish(effect)?;
        Ok(Some(Prepared {
            result,
            state,
            writes,
        }))
    }

    fn compare_clocks(&mut self, reading: Reading) -> ClockOffset {
        self.round_trip = reading.answered - reading.asked;
        let offset = self.offset.get_or_insert(ClockOffset::of(reading));
        offset.refine(reading);
        *offset
    }

    /// Takes in the records that were read. Returns those that the store has lost.
    fn update_copies(&mut self, ids: &[RecordId], fetched: Fetched) -> Result<Vec<RecordId>> {
        let now = fetched.reading.time;
        self.copies.retain(|id, copy| {
            Time(copy.stamp.expires) > now && !matches!(id, RecordId::OldKey(_))
        });
        let mut lost = Vec::new();
        for (&id, record) in ids.iter().zip(fetched.records) {
            let is_lost = self.compare_with_copy(id, record, now);
            if is_lost.with_context(|| self.unusable(id))? {
                lost.push(id);
            }
        }
        Ok(lost)
    }

    /// Keeps whichever of a stored record and its copy knows more. Returns whether that is the
    /// copy.
    fn compare_with_copy(
        &mut self,
        id: RecordId,
        record: Option<Vec<u8>>,
        now: Time,
    ) -> Result<bool> {
        let copy = self.copies.get(&id);
        let Some(bytes) = record else {
            return Ok(copy.is_some());
        };
        let stamp = record::peek_stamp(&bytes)?;
        if copy.is_some_and(|copy| copy.stamp.knows_more_than(stamp)) {
            return Ok(true);
        }
        if Time(stamp.expires) > now {
            self.copies.insert(id, LastSeen { stamp, bytes });
        } else {
            // Damage must not pass for expiry.
            record::open(&bytes)?;
            self.copies.remove(&id);
        }
        Ok(false)
    }

    fn remember(&mut self, writes: Vec<Write>, read_set: ReadSet) -> Result<()> {
        for Write { id, bytes, .. } in writes {
            let stamp = record::peek_stamp(&bytes)?;
            self.copies.insert(id, LastSeen { stamp, bytes });
        }
        if read_set == ReadSet::AllCopies {
            self.checked_after = match self.copies.get(&RecordId::Head) {
                Some(head) => Some(record::decode_head(&head.bytes)?.1.restored),
                None => Some(0),
            };
        }
        Ok(())
    }

    fn unusable(&self, id: RecordId) -> String {
        let place = self.backend.describe(id);
        format!("cannot use the shared state in {place} (removing it forgets what was spent)")
    }
}
