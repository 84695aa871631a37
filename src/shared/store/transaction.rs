//! Turns the records that a transaction has read into a state, and the changed state into writes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Error, Result};

use super::Effect;
use super::backend::{RecordId, Write};
use super::offset::ClockOffset;
use super::record::{self, Entry, Shard, Stamp, StoredAccount};
use super::state::{RESTORE_PERIOD, State};
use crate::model::digest::Digest;
use crate::pace::{Key, Time};

/// A record that was saved this much later than now shows that the clock has been set back.
const CLOCK_NOISE: Duration = Duration::from_millis(1);

const FOREVER: Duration = Duration::from_hours(100 * 366 * 24);

pub struct Transaction<'a> {
    pub state: State,
    offset: ClockOffset,
    /// The time of the read, by the store's clock.
    time: Time,
    stamps: BTreeMap<RecordId, Stamp>,
    /// For each shard, the entries that the transaction is not about.
    untouched: BTreeMap<RecordId, Vec<Entry<'a>>>,
    restored: u64,
    /// A record has been lost or is dated in the future, and must be written whatever else happens.
    needs_repair: bool,
}

impl<'a> Transaction<'a> {
    /// `records` starts with the head, if there is one. Those named in `lost` are this
    /// process's copies of records that the store has lost.
    pub fn begin(
        records: impl Iterator<Item = (RecordId, &'a [u8])>,
        is_wanted: impl Fn(Key) -> bool,
        lost: &[RecordId],
        offset: ClockOffset,
        time: Time,
    ) -> Result<Self, (RecordId, Error)> {
        let mut transaction = Self {
            state: State::vacant(),
            offset,
            time,
            stamps: BTreeMap::new(),
            untouched: BTreeMap::new(),
            restored: 0,
            needs_repair: !lost.is_empty(),
        };
        for (id, bytes) in records {
            let loaded = transaction.load(id, bytes, &is_wanted);
            loaded.map_err(|error| (id, error))?;
        }
        if lost.contains(&RecordId::Head) {
            let now = offset.to_local(time);
            transaction.restored = time.0;
            transaction.state.restored = now;
            transaction
                .state
                .ledger
                .common
                .wait_until(now + RESTORE_PERIOD);
        }
        Ok(transaction)
    }

    fn load(&mut self, id: RecordId, bytes: &'a [u8], wanted: impl Fn(Key) -> bool) -> Result<()> {
        let stamp = record::peek_stamp(bytes)?;
        let mut offset = self.offset;
        if Time(stamp.saved) > self.time + CLOCK_NOISE {
            offset = offset.for_record(Time(stamp.saved), self.time);
            self.needs_repair |= !matches!(id, RecordId::OldKey(_));
        }
        let now = self.offset.to_local(self.time);
        match id {
            RecordId::Head => {
                let (_, head) = record::decode_head(bytes)?;
                self.restored = head.restored;
                self.state = State::load(&head, offset)?;
            }
            // With the head gone, the limits that a shard counts against are unknown.
            _ if self.state.ledger.rules.is_empty() => {}
            RecordId::Shard(_) => {
                let (_, shard) = record::decode_shard(bytes)?;
                let moves_in_time = offset.store != self.offset.store;
                let untouched = self.state.load_shard(
                    shard,
                    |key| moves_in_time || wanted(key),
                    offset,
                    now,
                )?;
                self.untouched.insert(id, untouched);
            }
            RecordId::OldKey(key) => {
                self.state
                    .load_old_key(key, &record::decode_head(bytes)?.1, offset, now)?
            }
        }
        self.stamps.insert(id, stamp);
        Ok(())
    }

    pub fn has_old_keys(&self) -> bool {
        self.state.old_keys_until > self.offset.to_local(self.time)
    }

    /// Identifies the latest time that the head was put back.
    pub fn restored(&self) -> u64 {
        self.restored
    }

    pub fn finish(mut self, effect: Effect) -> Result<(State, Vec<Write>)> {
        if effect == Effect::Read && !self.needs_repair {
            return Ok((self.state, Vec::new()));
        }
        let mut writes = self.write_shards()?;

        let state = &mut self.state;
        let common = state.ledger.common.expires(&state.ledger.rules.common);
        let shards = writes
            .iter()
            .map(|write| self.offset.to_local(write.expires));
        state.expires = shards.fold(state.expires.max(common), Time::max);
        let mut head = state.to_head(self.offset);
        head.restored = self.restored;
        let expires = if state.is_permanent() {
            self.time + FOREVER
        } else {
            self.offset.to_store(state.expires)
        };
        writes.push(self.write(RecordId::Head, &head, expires)?);
        Ok((self.state, writes))
    }

    fn write_shards(&mut self) -> Result<Vec<Write>> {
        // The accounts are encoded into one buffer, which the entries then point into.
        let mut buffer = Vec::new();
        let mut places = Vec::with_capacity(self.state.ledger.keys.len());
        for (&key, account) in &self.state.ledger.keys {
            let start = buffer.len();
            buffer = postcard::to_extend(&StoredAccount::of(account, self.offset), buffer)?;
            let expires = account.expires(&self.state.ledger.rules.per_key);
            let expires = self.offset.to_store(expires);
            places.push((key, expires, start..buffer.len()));
        }
        let mut shards = std::mem::take(&mut self.untouched);
        for (key, expires, place) in places {
            let entry = Entry {
                key: Digest::from(key).into(),
                expires: expires.0,
                account: &buffer[place],
            };
            shards
                .entry(RecordId::shard_of(key))
                .or_default()
                .push(entry);
        }

        let limits = self.state.ledger.rules.to_string();
        let mut writes = Vec::new();
        for (id, entries) in shards {
            let expires = entries
                .iter()
                .map(|entry| Time(entry.expires))
                .max()
                .unwrap_or(self.time);
            let shard = Shard {
                limits: &limits,
                entries,
            };
            writes.push(self.write(id, &shard, expires)?);
        }
        Ok(writes)
    }

    fn write(&self, id: RecordId, body: &impl serde::Serialize, expires: Time) -> Result<Write> {
        let new = Stamp {
            created: self.time.0,
            ..Stamp::default()
        };
        let old = self.stamps.get(&id).unwrap_or(&new);
        // A record must not expire before another process's copy of it does, or that process would
        // take it for lost.
        let was_rewound = Time(old.saved) > self.time + CLOCK_NOISE;
        let was_permanent = Time(old.expires) > self.time + FOREVER / 2;
        let expires = if was_rewound {
            expires
        } else if was_permanent {
            expires.max(self.time + 2 * RESTORE_PERIOD)
        } else {
            expires.max(Time(old.expires))
        };
        // While lost state is being put back, a change must not make an older copy look like the
        // latest.
        let is_restoring = self.time < Time(self.restored) + RESTORE_PERIOD;
        let serial = old
            .serial
            .saturating_add((!is_restoring && !self.needs_repair).into());
        let stamp = Stamp {
            created: old.created,
            serial,
            saved: self.time.0,
            expires: expires.0,
        };
        Ok(Write {
            id,
            bytes: record::encode(stamp, body)?,
            expires,
        })
    }
}
