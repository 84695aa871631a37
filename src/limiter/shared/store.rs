//! Accounts that several processes use: what is common to every place they can be kept.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::record::Record;
use crate::model::exit::UsageError;
use crate::os::clock::now;
use crate::os::stderr::Stderr;
use crate::pace::{Account, Key, KeyMap, Ledger, Rule, Rules, Time};

pub enum StoreError {
    RetryAt(Time),
    Fatal(anyhow::Error),
}

const RETRY_EVERY: Duration = Duration::from_millis(250);
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
const MENTION_BUSY_AFTER: Duration = Duration::from_secs(1);

/// Nothing is granted for this long after a lost record is put back, so that every other process
/// has retried and the most recent copy has won.
const SETTLE: Duration = Duration::from_secs(1);

/// Names one record: a key's, or the common one.
pub type Slot = Option<Key>;

/// Takes the backend's time and each slot's bytes. Returns, for each slot, new bytes and their
/// expiry, or nothing to leave all as they are.
pub type Change<'a> = dyn FnMut(Time, &[Option<Vec<u8>>]) -> Result<Vec<(Vec<u8>, Time)>> + 'a;

pub trait Backend {
    /// Runs `change` so that no other process writes between the read and the write.
    fn transact(&mut self, slots: &[Slot], change: &mut Change) -> Result<(), BackendError>;

    /// Where a slot is kept, for messages.
    fn describe(&self, slot: Slot) -> String;
}

pub enum BackendError {
    /// Other processes are in the way.
    Busy(String),
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    Unreachable(anyhow::Error),
    Fatal(anyhow::Error),
}

impl From<anyhow::Error> for BackendError {
    fn from(error: anyhow::Error) -> Self {
        Self::Fatal(error)
    }
}

struct Outage {
    since: Time,
    retry_at: Time,
    mentioned: bool,
}

pub struct Store {
    backend: Box<dyn Backend>,
    limits: String,
    stderr: Stderr,
    /// The records as last seen: they stand in if the backend comes back without them.
    common: Record,
    keys: KeyMap<Record>,
    /// The backend's time and ours at its last answer.
    clocks: (Time, Time),
    outage: Option<Outage>,
}

impl Store {
    /// Fails at once if the backend is out of reach, damaged, or holds other limits.
    pub fn open(backend: Box<dyn Backend>, mirror: &mut Ledger, stderr: Stderr) -> Result<Self> {
        let rules = &mirror.rules;
        let mut shared = Self {
            backend,
            limits: rules.to_string(),
            stderr,
            common: Record::new(rules.to_string(), Account::new(&rules.common)),
            keys: KeyMap::default(),
            clocks: (Time::ZERO, Time::ZERO),
            outage: None,
        };
        match shared.attempt(mirror, None, &mut |_, _| ()) {
            Ok(()) | Err(BackendError::Busy(_)) => Ok(shared),
            Err(BackendError::Unreachable(error) | BackendError::Fatal(error)) => Err(error),
        }
    }

    pub(super) fn update<R>(
        &mut self,
        mirror: &mut Ledger,
        key: Slot,
        mut change: impl FnMut(&mut Ledger, Time) -> R,
    ) -> Result<R, StoreError> {
        if let Some(outage) = self
            .outage
            .as_ref()
            .filter(|outage| now() < outage.retry_at)
        {
            return Err(StoreError::RetryAt(outage.retry_at));
        }
        let (mut result, started) = (None, now());
        match self.attempt(mirror, key, &mut |ledger, now| {
            result = Some(change(ledger, now))
        }) {
            Ok(()) => {
                if self.outage.take().is_some_and(|outage| outage.mentioned) {
                    self.stderr.notice("the store answers again");
                }
                result.ok_or(StoreError::RetryAt(started))
            }
            Err(failure) => Err(self.endure(failure, started)),
        }
    }

    fn endure(&mut self, failure: BackendError, started: Time) -> StoreError {
        let outage = self.outage.get_or_insert(Outage {
            since: started,
            retry_at: started,
            mentioned: false,
        });
        let lasted = now() - outage.since;
        let (pause, notice) = match failure {
            BackendError::Fatal(error) => return StoreError::Fatal(error),
            BackendError::Busy(why) => (
                Duration::ZERO,
                (lasted >= MENTION_BUSY_AFTER).then_some(why),
            ),
            BackendError::Unreachable(error) if lasted >= GIVE_UP_AFTER => {
                return StoreError::Fatal(error.context("gave up after 30 s"));
            }
            BackendError::Unreachable(error) => (
                RETRY_EVERY,
                Some(format!(
                    "{error:#}; nothing leaves while leaky retries for 30 s"
                )),
            ),
        };
        if let Some(notice) = notice.filter(|_| !outage.mentioned) {
            self.stderr.notice(notice);
            outage.mentioned = true;
        }
        outage.retry_at = now() + pause;
        StoreError::RetryAt(outage.retry_at)
    }

    fn attempt(
        &mut self,
        mirror: &mut Ledger,
        key: Slot,
        change: &mut dyn FnMut(&mut Ledger, Time),
    ) -> Result<(), BackendError> {
        let rules = &mirror.rules;
        let key = key.filter(|_| !rules.per_key.is_empty());
        let slots = &[None, key][..1 + usize::from(key.is_some())];
        let places: Vec<_> = slots
            .iter()
            .map(|&slot| self.backend.describe(slot))
            .collect();
        let Self {
            backend,
            limits,
            common,
            keys,
            clocks,
            ..
        } = self;
        let mut outcome = None;
        backend.transact(slots, &mut |time, stored| {
            *clocks = (time, now());
            let load = |at: usize, seen, rules| {
                load(
                    stored[at].as_deref(),
                    seen,
                    limits,
                    rules,
                    time,
                    &places[at],
                )
            };
            let mut common = load(0, Some(&*common), &rules.common)?;
            let mut own = key
                .map(|key| load(1, keys.get(&key), &rules.per_key))
                .transpose()?;
            if common.restored {
                common.record.account.pause(time + SETTLE);
            }
            let before = common.record.account.clone();
            let own_before = own.as_ref().map(|own| own.record.account.clone());
            let mut ledger = Ledger::new(rules.clone());
            ledger.common = before.clone();
            ledger.keys.extend(key.zip(own_before.clone()));
            change(&mut ledger, time);
            common.record.account = ledger.common;
            if let Some(own) = &mut own
                && let Some((_, account)) = ledger.keys.pop()
            {
                own.record.account = account;
            }

            let mut dirty = common.close(Some(before), &rules.common, time);
            if let Some(own) = &mut own {
                dirty |= own.close(own_before, &rules.per_key, time);
                common.record.expires = common.record.expires.max(own.record.expires);
            }
            let (common, own) = outcome.insert((common.record, own.map(|own| own.record)));
            let records = std::iter::once(&*common).chain(&*own).filter(|_| dirty);
            records
                .map(|record| Ok((record.encode()?, record.expires)))
                .collect()
        })?;
        if let Some((record, own)) = outcome {
            let (theirs, ours) = *clocks;
            mirror.common = record.account.by_other_clock(theirs, ours);
            *common = record;
            if let Some((key, own)) = key.zip(own) {
                mirror
                    .keys
                    .insert(key, own.account.by_other_clock(theirs, ours));
                keys.insert(key, own);
                if keys.len() == keys.capacity() {
                    keys.retain(|_, record| record.expires > theirs);
                    keys.reserve(keys.len());
                }
            }
        }
        Ok(())
    }
}

struct Loaded {
    record: Record,
    /// The backend had lost it, and it comes from this process's copy.
    restored: bool,
    rewound: bool,
}

fn load(
    stored: Option<&[u8]>,
    seen: Option<&Record>,
    limits: &str,
    rules: &[Rule],
    now: Time,
    place: &str,
) -> Result<Loaded> {
    let unusable =
        || format!("cannot use the shared state in {place} (removing it forgets what was spent)");
    let stored = stored
        .map(|bytes| Record::decode(bytes, now))
        .transpose()
        .with_context(unusable)?;
    let mut stored = stored.filter(|(record, _)| record.expires > now);
    if let Some((record, _)) = &mut stored
        && record
            .limits
            .parse::<Rules>()
            .is_ok_and(|old| old.with_calendar_periods().to_string() == limits)
    {
        record.limits = limits.into();
    }
    if let Some((record, _)) = stored
        .as_ref()
        .filter(|(record, _)| record.limits != limits)
    {
        let (theirs, left) = (
            &record.limits,
            Duration::from_secs((record.expires - now).as_secs() + 1),
        );
        return Err(anyhow!(UsageError(format!(
            "other limits are in force under this --shared name, for {} more: {theirs}; this run \
             has {limits}",
            humantime::format_duration(left)
        ))));
    }
    let serial = stored.as_ref().map_or(0, |(record, _)| record.serial);
    let newer = seen.filter(|seen| seen.serial > serial && seen.expires > now);
    let (record, rewound) = match (newer, stored) {
        (Some(seen), _) => Record::decode(&seen.encode()?, now)?,
        (None, Some(stored)) => stored,
        (None, None) => (Record::new(limits.into(), Account::new(rules)), false),
    };
    if record.account.states.len() != rules.len() {
        return Err(anyhow!("it is damaged").context(unusable()));
    }
    Ok(Loaded {
        record,
        restored: newer.is_some(),
        rewound,
    })
}

impl Loaded {
    /// Dates the record, and says whether the record needs writing.
    fn close(&mut self, before: Option<Account>, rules: &[Rule], now: Time) -> bool {
        let record = &mut self.record;

        let changed = before.as_ref() != Some(&record.account);
        record.serial += u64::from(changed);
        record.saved = now;
        record.expires = record.expires.max(record.account.expires(rules));
        changed || self.restored || self.rewound
    }
}
