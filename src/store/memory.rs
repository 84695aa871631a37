//! The store of a run that shares nothing.

use super::Accounts;
use crate::digest::DigestMap;
use crate::line::Key;
use crate::pace::{Account, Rules, Time};

pub struct Memory {
    pub(super) common: Account,
    pub(super) keys: Forgetful<Account>,
    /// Keys that may have been charged since the last stamp.
    unstamped: Vec<Key>,
}

impl Memory {
    pub fn new(rules: &Rules) -> Self {
        let common = Account::new(&rules.common);
        Self { common, keys: Forgetful::default(), unstamped: Vec::new() }
    }

    #[inline]
    pub(super) fn accounts(&mut self, rules: &Rules, key: Option<Key>, now: Time) -> Accounts<'_> {
        let own = key.map(|key| {
            let keys = self.keys.tidied(|account| account.expires(&rules.per_key) > now);
            let account = keys.entry(key).or_insert_with(|| Account::new(&rules.per_key));
            if account.leaving.lines == 0 {
                self.unstamped.push(key);
            }
            account
        });
        Accounts { common: &mut self.common, own, now }
    }

    pub(super) fn stamp(&mut self, rules: &Rules, now: Time) {
        self.common.stamp(&rules.common, now);
        for key in self.unstamped.drain(..) {
            if let Some(account) = self.keys.map.get_mut(&key) {
                account.stamp(&rules.per_key, now);
            }
        }
    }
}

/// A map that is swept each time it has doubled, which takes constant time per key on average.
pub struct Forgetful<V> {
    map: DigestMap<V>,
    sweep_above: usize,
}

const SMALL: usize = 1024;

impl<V> Default for Forgetful<V> {
    fn default() -> Self {
        Self { map: DigestMap::default(), sweep_above: SMALL }
    }
}

impl<V> Forgetful<V> {
    pub fn get(&self, key: Key) -> Option<&V> {
        self.map.get(&key)
    }

    pub fn tidied(&mut self, matters: impl Fn(&V) -> bool) -> &mut DigestMap<V> {
        if self.map.len() > self.sweep_above {
            self.map.retain(|_, value| matters(value));
            self.sweep_above = SMALL.max(2 * self.map.len());
            self.map.shrink_to(2 * self.sweep_above);
        }
        &mut self.map
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;

    #[test]
    fn only_what_no_longer_matters_is_forgotten() {
        let mut keys = Forgetful::default();
        for n in 0..100_000 {
            keys.tidied(|&age| age + 100 >= n).insert(Digest(n, 0), n);
            assert!(keys.get(Digest(n.saturating_sub(100), 0)).is_some());
            assert!(keys.map.len() <= SMALL + 1);
        }
    }
}
