//! Where accounts are kept. A store changes them atomically and tells the time; it does no pacing.

mod file;
mod location;
mod memory;
mod record;
#[cfg(feature = "redis")]
mod redis;
mod shared;
#[cfg(test)]
mod tests;

pub use location::{Location, Name};

use self::memory::Memory;
use self::shared::Shared;
use crate::model::chunk::Key;
use crate::os::stderr::Stderr;
use crate::pace::{Account, Rules, Time};

pub enum Store {
    Memory(Box<Memory>),
    Shared(Box<Shared>),
}

/// What a change gets to work on.
pub struct Accounts<'a> {
    pub common: &'a mut Account,
    /// The key's, if there are rules per key.
    pub own: Option<&'a mut Account>,
    /// By the store's clock.
    pub now: Time,
}

#[derive(Debug)]
pub enum StoreError {
    RetryAt(Time),
    Fatal(anyhow::Error),
}

impl Store {
    pub fn open(
        shared: Option<(Name, Location)>,
        rules: &Rules,
        stderr: &Stderr,
    ) -> anyhow::Result<Self> {
        Ok(match shared {
            None => Self::Memory(Box::new(Memory::new(rules))),
            Some((name, location)) => Self::Shared(Box::new(Shared::open(
                location.open(name)?,
                rules,
                stderr.clone(),
            )?)),
        })
    }

    /// Applies `change` atomically. It may run more than once; the last run is the one that counts.
    #[inline]
    pub fn update<R>(
        &mut self,
        rules: &Rules,
        key: Option<Key>,
        now: Time,
        mut change: impl FnMut(Accounts) -> R,
    ) -> Result<R, StoreError> {
        let key = key.filter(|_| !rules.per_key.is_empty());
        match self {
            Self::Memory(memory) => Ok(change(memory.accounts(rules, key, now))),
            Self::Shared(shared) => shared.update(rules, key, change),
        }
    }

    /// Stamps what was charged. A shared store has done so already, at the grant.
    pub fn stamp(&mut self, rules: &Rules, now: Time) {
        if let Self::Memory(memory) = self {
            memory.stamp(rules, now);
        }
    }

    /// The common account and the key's as last seen, and the store's time at the caller's `now`.
    pub fn peek(&self, key: Key, now: Time) -> (&Account, Option<&Account>, Time) {
        match self {
            Self::Memory(memory) => (&memory.common, memory.keys.get(key), now),
            Self::Shared(shared) => shared.peek(key, now),
        }
    }

    /// When, by the caller's clock, to come back for something that is due at the store's `time`.
    pub fn local(&self, time: Time) -> Time {
        match self {
            Self::Memory(_) => time,
            Self::Shared(shared) => shared.local(time),
        }
    }

    /// The caller's time at the last answer that had to be waited for.
    pub fn answered_at(&self) -> Time {
        match self {
            Self::Memory(_) => Time::ZERO,
            Self::Shared(shared) => shared.answered_at(),
        }
    }
}
