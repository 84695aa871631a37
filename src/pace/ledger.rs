//! Everything that has been spent under the rules of a run.
//!
//! Spending takes two steps. [`Ledger::reserve`] comes before lines leave, and [`Ledger::commit`]
//! after, so the time on record is never earlier than the write, however late the write ran.

use std::hash::{Hash, Hasher};

use indexmap::IndexMap;

use super::account::ceiling;
use super::{Account, Cost, Feedback, Moment, Rule, Rules, Time};

/// The accounts of idle keys are not swept until there are more than this many accounts.
const MIN_KEYS_TO_SWEEP: usize = 1024;

/// The fingerprint of a line's `--key`. Lines that have no key share the default one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u64, pub u64);

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0);
    }
}

pub type KeyMap<V> = IndexMap<Key, V, foldhash::fast::RandomState>;

/// What some lines of one key cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    pub key: Key,
    pub cost: Cost,
    /// The bytes that count against the key's own limits. They differ for the pieces of a line.
    pub own_bytes: u64,
}

impl Charge {
    pub fn new(key: Key, cost: Cost) -> Self {
        Self {
            key,
            cost,
            own_bytes: cost.bytes,
        }
    }

    pub fn own_cost(&self) -> Cost {
        Cost {
            bytes: self.own_bytes,
            ..self.cost
        }
    }
}

/// Permission for some lines to leave. Committing it records when they did.
#[must_use = "lines count against the limits from when their reservation is committed"]
#[derive(Debug, Default)]
pub struct Reservation {
    charges: Vec<Charge>,
}

impl Reservation {
    pub fn add(&mut self, charge: Charge) {
        match self.charges.last_mut() {
            Some(last) if last.key == charge.key => {
                last.cost += charge.cost;
                last.own_bytes += charge.own_bytes;
            }
            _ => self.charges.push(charge),
        }
    }

    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }
}

/// Why a line may not leave yet, and when to ask again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The line's key is over its own limits. Other keys may be able to go.
    Key(Time),
    /// The limits that all lines share are used up.
    All(Time),
}

/// A change to a ledger other than lines leaving.
#[derive(Clone, Debug)]
pub enum Adjustment {
    /// Lines that were sent at `since` have reached the far side only now, so they count from now.
    Late { charges: Vec<Charge>, since: Time },
    /// Earlier runs have spent this, of which some or all may have been counted already.
    Restored(Box<Ledger>),
    /// Other rules are in force from now on.
    Rules(Rules),
    /// A pause that the user began at `since` has ended.
    Unpaused { since: Time },
    /// Lines that were booked for this turn have not used it.
    Refund { charges: Vec<Charge>, turn: Time },
    /// An attempt has ended, and the far side may have asked for a wait. Under `/key` limits that
    /// bears on the key alone.
    Feedback {
        key: Key,
        feedback: Feedback,
        until: Option<Time>,
    },
}

impl Adjustment {
    /// The keys whose accounts it changes.
    pub fn keys(&self) -> Vec<Key> {
        match self {
            Self::Late { charges, .. } | Self::Refund { charges, .. } => {
                charges.iter().map(|charge| charge.key).collect()
            }
            Self::Restored(earlier) => earlier.keys.keys().copied().collect(),
            Self::Feedback { key, .. } => vec![*key],
            Self::Rules(_) | Self::Unpaused { .. } => Vec::new(),
        }
    }
}

/// Whether the far side's responses bear on the pace, which they do with retries or a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Learning {
    #[default]
    Off,
    On,
}

/// Finds the account of a key, or opens one.
pub(super) fn account_of<'a>(
    keys: &'a mut KeyMap<Account>,
    key: Key,
    rules: &Rules,
) -> &'a mut Account {
    keys.entry(key)
        .or_insert_with(|| Account::new(&rules.per_key))
}

#[derive(Clone, Debug)]
pub struct Ledger {
    pub rules: Rules,
    pub learning: Learning,
    /// Counts the changes after which a line may be due sooner than was worked out.
    pub revision: u32,
    pub common: Account,
    /// The keys that have spent something under `/key` limits.
    pub keys: KeyMap<Account>,
    sweep_above: usize,
}

impl Default for Ledger {
    fn default() -> Self {
        Self::new(Rules::default())
    }
}

impl Ledger {
    pub fn new(rules: Rules) -> Self {
        Self {
            common: Account::new(&rules.common),
            rules,
            learning: Learning::Off,
            revision: 0,
            keys: KeyMap::default(),
            sweep_above: MIN_KEYS_TO_SWEEP,
        }
    }

    /// Checks a line against every limit. If all allow it, it is charged to all, and added to
    /// `reservation`. If any does not, it is charged to none.
    pub fn reserve(
        &mut self,
        charge: Charge,
        moment: Moment,
        reservation: &mut Reservation,
    ) -> Result<(), Wait> {
        let Charge { key, cost, .. } = charge;
        let Self {
            rules,
            common,
            keys,
            learning,
            ..
        } = self;
        let mut own = keys.get_mut(&key);
        if let Some(own) = &own
            && let Some(wake) = own.wait(&rules.per_key, charge.own_cost(), moment.now)
        {
            return Err(Wait::Key(wake));
        }
        if let Some(wake) = common.wait(&rules.common, cost, moment.now) {
            return Err(Wait::All(wake));
        }

        common.reserve(&rules.common, cost, moment);
        if own.is_none() && !rules.per_key.is_empty() {
            own = Some(account_of(keys, key, rules));
        }
        match own {
            Some(own) => {
                own.reserve(&rules.per_key, charge.own_cost(), moment);
                own.count_starts(&rules.per_key, cost, *learning, moment.now);
                reservation.add(charge);
            }
            None => {
                common.count_starts(&rules.common, cost, *learning, moment.now);
                reservation.add(Charge {
                    key: Key::default(),
                    ..charge
                });
            }
        }
        Ok(())
    }

    /// Records that the lines of `reservation` have all left by `now`.
    pub fn commit(&mut self, reservation: Reservation, now: Time) {
        self.common.commit(&self.rules.common, now);
        for charge in reservation.charges {
            if let Some(own) = self.keys.get_mut(&charge.key) {
                own.commit(&self.rules.per_key, now);
            }
        }
        self.forget_idle_keys(now);
    }

    /// Records what an earlier run spent at `time`, whether or not the limits would have allowed it.
    /// If nothing is known from before `unknown_until`, no burst is taken to have been left then.
    pub fn remember(&mut self, charge: Charge, time: Time, unknown_until: Option<Time>) {
        self.for_accounts_of(&[charge], |account, rules, cost| {
            account.remember(rules, cost, time, unknown_until);
        });
        self.forget_idle_keys(time);
    }

    /// Turns what still counts of this ledger into an adjustment to another, if anything does.
    pub fn into_adjustment(mut self, now: Time) -> Option<Adjustment> {
        self.keys
            .retain(|_, account| account.expires(&self.rules.per_key) > now);
        let counts = !self.keys.is_empty() || self.common.expires(&self.rules.common) > now;
        counts.then(|| Adjustment::Restored(Box::new(self)))
    }

    /// Takes in what another ledger has spent and waits for. What both have spent counts once.
    pub fn merge(&mut self, mut other: Self, now: Time) {
        other.change_rules(self.rules.clone(), now);
        self.common.merge(&other.common);
        for (&key, account) in &other.keys {
            account_of(&mut self.keys, key, &self.rules).merge(account);
        }
    }

    /// Notes that a line may be due sooner than was worked out.
    pub fn revise(&mut self) {
        self.revision = self.revision.wrapping_add(1);
    }

    /// Sweeps the keys each time their number has grown by half, which takes constant time per key
    /// on average.
    fn forget_idle_keys(&mut self, now: Time) {
        let before = self.keys.len();
        if before <= self.sweep_above {
            return;
        }
        self.keys
            .retain(|_, account| account.expires(&self.rules.per_key) > now);
        self.keys.shrink_to(4 * before);
        self.sweep_above = MIN_KEYS_TO_SWEEP.max(self.keys.len() * 3 / 2);
    }

    pub fn adjust(&mut self, adjustment: &Adjustment, now: Time) {
        match *adjustment {
            Adjustment::Late { ref charges, since } => {
                self.for_accounts_of(charges, |account, rules, cost| {
                    account.postpone(rules, cost, since, now);
                });
            }
            Adjustment::Refund { ref charges, turn } => {
                self.for_accounts_of(charges, |account, rules, cost| {
                    account.refund(rules, cost, turn, now);
                });
            }
            Adjustment::Restored(ref earlier) => self.merge(Ledger::clone(earlier), now),
            Adjustment::Rules(ref rules) => {
                self.change_rules(rules.clone(), now);
                let accounts = self.keys.values_mut().chain([&mut self.common]);
                accounts.for_each(Account::forget_pace);
            }
            Adjustment::Unpaused { since } => self.unpause(since, now),
            Adjustment::Feedback {
                key,
                feedback,
                until,
            } => self.learn(key, feedback, until),
        }
    }

    fn unpause(&mut self, since: Time, now: Time) {
        self.revise();
        self.common.unpause(&self.rules.common, since, now);
        for own in self.keys.values_mut() {
            own.unpause(&self.rules.per_key, since, now);
        }
    }

    fn learn(&mut self, key: Key, feedback: Feedback, until: Option<Time>) {
        let account = self.far_side_mut(Some(key));
        account.wait_until(until.unwrap_or_default());
        account.learned.get_or_insert_default().learn(feedback);
    }

    /// The key that names the far side of this key's jobs. Under `/key` limits each key has a far
    /// side of its own. Otherwise all jobs have the same one, which has no key.
    pub fn far_side_key(&self, key: Key) -> Option<Key> {
        (!self.rules.per_key.is_empty()).then_some(key)
    }

    /// The account that holds what is known of a key's far side, or of that of all lines.
    pub fn far_side(&self, key: Option<Key>) -> Option<&Account> {
        match key.and_then(|key| self.far_side_key(key)) {
            Some(key) => self.keys.get(&key),
            None => Some(&self.common),
        }
    }

    pub fn far_side_mut(&mut self, key: Option<Key>) -> &mut Account {
        match key.and_then(|key| self.far_side_key(key)) {
            Some(key) => account_of(&mut self.keys, key, &self.rules),
            None => &mut self.common,
        }
    }

    /// The pace learned from a far side's responses, if that is below the rates that were given.
    pub fn learned_pace(&self, key: Option<Key>) -> Option<f64> {
        let rules = match key.and_then(|key| self.far_side_key(key)) {
            Some(_) => &self.rules.per_key,
            None => &self.rules.common,
        };
        let pace = self.far_side(key)?.learned_pace()?;
        (pace < ceiling(rules).unwrap_or(f64::INFINITY)).then_some(pace)
    }

    /// Goes over to other rules. What has been spent still counts.
    pub fn change_rules(&mut self, rules: Rules, now: Time) {
        if rules == self.rules {
            return;
        }
        self.revise();
        self.common
            .carry_over(&self.rules.common, &rules.common, now);
        if rules.per_key.is_empty() {
            self.keys.clear();
        } else if rules.per_key != self.rules.per_key {
            for account in self.keys.values_mut() {
                account.carry_over(&self.rules.per_key, &rules.per_key, now);
            }
        }
        self.rules = rules;
    }

    /// Calls `change` once for each account that `charges` count against, with their sum for it.
    fn for_accounts_of(
        &mut self,
        charges: &[Charge],
        change: impl Fn(&mut Account, &[Rule], Cost),
    ) {
        let total = charges.iter().map(|charge| charge.cost).sum();
        change(&mut self.common, &self.rules.common, total);
        if self.rules.per_key.is_empty() {
            return;
        }
        let mut costs = KeyMap::<Cost>::default();
        for charge in charges {
            *costs.entry(charge.key).or_default() += charge.own_cost();
        }
        for (key, cost) in costs {
            let own = account_of(&mut self.keys, key, &self.rules);
            change(own, &self.rules.per_key, cost);
        }
    }

    /// How much the common limits allow to leave together.
    pub fn room(&self, moment: Moment) -> Cost {
        self.common.room(&self.rules.common, moment)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::pace::{Limit, Scope, Unit};

    #[test]
    fn only_keys_that_no_longer_matter_are_forgotten() {
        let period = Duration::from_nanos(100);
        let limit = Limit {
            scope: Scope::Key,
            unit: Unit::Lines,
            period,
            amount: 1,
        };
        let mut ledger = Ledger::new(Rules::new(vec![Rule::quota(limit)]));
        let cost = Cost {
            lines: 1,
            ..Cost::default()
        };
        for n in 1..100_000 {
            let mut reservation = Reservation::default();
            let charge = Charge::new(Key(n, 0), cost);
            ledger
                .reserve(charge, Moment::at(Time(n)), &mut reservation)
                .unwrap();
            ledger.commit(reservation, Time(n));
            assert!(
                ledger
                    .keys
                    .contains_key(&Key(n.saturating_sub(99).max(1), 0))
            );
            assert!(ledger.keys.len() <= MIN_KEYS_TO_SWEEP + 1);
        }
    }
}
