//! The store of a run that shares nothing.

use indexmap::IndexMap;

use super::Accounts;
use crate::model::chunk::Key;
use crate::pace::{Account, Rules, Time};

pub struct Memory {
    pub(super) common: Account,
    pub(super) keys: ExpiringMap<Account>,
    /// The indexes of the keys that may have been charged since the last stamp.
    unstamped: Vec<usize>,
}

impl Memory {
    pub fn new(rules: &Rules) -> Self {
        let common = Account::new(&rules.common);
        Self {
            common,
            keys: ExpiringMap::default(),
            unstamped: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn accounts(&mut self, rules: &Rules, key: Option<Key>, now: Time) -> Accounts<'_> {
        let own = key.map(|key| {
            let entry = self.keys.map.entry(key);
            let index = entry.index();
            let account = entry.or_insert_with(|| Account::new(&rules.per_key));
            if account.leaving.lines == 0 {
                self.unstamped.push(index);
            }
            account
        });
        Accounts {
            common: &mut self.common,
            own,
            now,
        }
    }

    pub(super) fn stamp(&mut self, rules: &Rules, now: Time) {
        self.common.stamp(&rules.common, now);
        for index in self.unstamped.drain(..) {
            self.keys.map[index].stamp(&rules.per_key, now);
        }
        self.keys
            .tidy(|account| account.expires(&rules.per_key) > now);
    }
}

/// A map that is swept each time it has grown by half, which takes constant time per key on average.
pub struct ExpiringMap<V> {
    pub map: IndexMap<Key, V, foldhash::fast::RandomState>,
    sweep_above: usize,
}

const SMALL: usize = 1024;

impl<V> Default for ExpiringMap<V> {
    fn default() -> Self {
        Self {
            map: IndexMap::default(),
            sweep_above: SMALL,
        }
    }
}

impl<V> ExpiringMap<V> {
    pub fn get(&self, key: Key) -> Option<&V> {
        self.map.get(&key)
    }

    /// This changes the indexes.
    pub fn tidy(&mut self, matters: impl Fn(&V) -> bool) {
        if self.map.len() > self.sweep_above {
            let before = self.map.len();
            self.map.retain(|_, value| matters(value));
            self.sweep_above = SMALL.max(self.map.len() * 3 / 2);
            self.map.shrink_to(4 * before);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::digest::Digest;

    #[test]
    fn only_what_no_longer_matters_is_forgotten() {
        let mut keys = ExpiringMap::default();
        for n in 0..100_000 {
            keys.tidy(|&age| age + 100 >= n);
            keys.map.insert(Digest(n, 0), n);
            assert!(keys.get(Digest(n.saturating_sub(100), 0)).is_some());
            assert!(keys.map.len() <= SMALL + 1);
        }
    }
}
