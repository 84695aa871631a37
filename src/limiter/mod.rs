//! Applies the rules to the accounts that a store keeps: check all, then charge all or none.

pub mod store;

use std::time::Duration;

use anyhow::Result;

use crate::limiter::store::{Accounts, Store, StoreError};
use crate::model::chunk::{Key, Run};
use crate::model::digest::DigestMap;
use crate::pace::{Account, Cost, Moment, Rules, Time, Unit};

#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    /// These first lines of the run are charged and may leave. `then` is set if the next must wait.
    Go {
        cost: Cost,
        then: Option<Time>,
    },
    /// This key must wait; others may be able to go.
    KeyWaits(Time),
    AllWait(Time),
}

impl Verdict {
    fn map_time(self, convert: impl Fn(Time) -> Time) -> Self {
        match self {
            Self::Go { cost, then } => Self::Go {
                cost,
                then: then.map(convert),
            },
            Self::KeyWaits(time) => Self::KeyWaits(convert(time)),
            Self::AllWait(time) => Self::AllWait(convert(time)),
        }
    }
}

/// All times that go in and out are the caller's, whichever clock the store keeps.
pub struct Pacer {
    rules: Rules,
    store: Store,
    /// Also kept here, so that a store that is out of reach learns of it later.
    paused_until: Time,
}

impl Pacer {
    pub fn new(rules: Rules, store: Store) -> Self {
        Self {
            rules,
            store,
            paused_until: Time::ZERO,
        }
    }

    /// Charges as much of `run` as the limits allow now. Its first line needs no `room`.
    pub fn grant(&mut self, run: &Run, room: Cost, moment: Moment) -> Result<Verdict> {
        let rules = &self.rules;
        let pause = (self.paused_until > moment.now).then(|| self.paused_until - moment.now);
        let outcome = self
            .store
            .update(rules, Some(run.key), moment.now, |accounts| {
                let Accounts { common, own, now } = accounts;
                if let Some(pause) = pause {
                    common.pause(now + pause);
                }
                let floor = now - (moment.now - moment.floor);
                decide(rules, common, own, run, room, Moment { now, floor })
            });
        match outcome {
            Ok(verdict) => Ok(verdict.map_time(|time| self.store.local(time))),
            Err(StoreError::RetryAt(time)) => Ok(Verdict::AllWait(time)),
            Err(StoreError::Fatal(error)) => Err(error),
        }
    }

    /// Records that everything granted so far has left by `now`.
    pub fn stamp(&mut self, now: Time) {
        self.store.stamp(&self.rules, now);
    }

    /// Makes lines that were granted at `since` or later count from `now` instead.
    pub fn postpone(&mut self, runs: &[Run], since: Time, now: Time) {
        let (rules, age) = (&self.rules, now - since);
        let mut costs = DigestMap::<Cost>::default();
        for run in runs {
            *costs.entry(run.key).or_default() += run.cost();
        }
        let total = costs.values().copied().sum();
        // StoreError with the store is left to the next grant, which cannot succeed without it.
        let _ = self
            .store
            .update(rules, None, now, |Accounts { common, now, .. }| {
                common.postpone(&rules.common, total, now - age, now);
            });
        for (key, cost) in costs.into_iter().filter(|_| !rules.per_key.is_empty()) {
            let _ = self
                .store
                .update(rules, Some(key), now, |Accounts { own, now, .. }| {
                    own.into_iter()
                        .for_each(|own| own.postpone(&rules.per_key, cost, now - age, now));
                });
        }
    }

    /// Grants nothing, to any process that shares the store, for `pause`.
    pub fn pause(&mut self, pause: Duration, now: Time) {
        self.paused_until = self.paused_until.max(now + pause);
        let _ = self
            .store
            .update(&self.rules, None, now, |a| a.common.pause(a.now + pause));
    }

    /// About when a line would leave, with `ahead` before it in all and `own_ahead` in its key.
    pub fn forecast(&self, key: Key, cost: Cost, ahead: Cost, own_ahead: Cost, now: Time) -> Time {
        let (common, own, then) = self.store.peek(key, now);
        let fresh = Account::new(if own.is_none() {
            &self.rules.per_key
        } else {
            &[]
        });
        let common = common.due(&self.rules.common, ahead, cost, then);
        let own = own
            .unwrap_or(&fresh)
            .due(&self.rules.per_key, own_ahead, cost, then);
        now + (common.latest(own).at - then)
    }

    /// How much the common limits seem to allow together.
    pub fn room(&self, now: Time) -> Cost {
        let (common, _, then) = self.store.peek(Key::default(), now);
        common.room(&self.rules.common, Moment::at(then))
    }

    /// Whether the common limits might let one line go although they hold another back.
    pub fn tells_lines_apart(&self) -> bool {
        self.rules
            .common
            .iter()
            .any(|rule| rule.limit.unit != Unit::Lines)
    }

    /// Whether asking the store has taken so long since `start` that its grants should be used first.
    pub fn is_slow_since(&self, start: Time) -> bool {
        self.store.answered_at() > start + Duration::from_millis(1)
    }
}

fn decide(
    rules: &Rules,
    common: &mut Account,
    own: Option<&mut Account>,
    run: &Run,
    room: Cost,
    moment: Moment,
) -> Verdict {
    let wait = |account: &Account, rules, cost| {
        let due = account.due(rules, Cost::default(), cost, moment.now);
        (due.at > moment.now).then_some(due.wake)
    };
    let mut cost = run.cost_of(1);
    if let Some(wake) = own
        .as_deref()
        .and_then(|own| wait(own, &rules.per_key, cost))
    {
        return Verdict::KeyWaits(wake);
    }
    if let Some(wake) = wait(common, &rules.common, cost) {
        return Verdict::AllWait(wake);
    }
    // Longer runs have no key and no points.
    if run.count > 1 {
        cost = cost.zip(
            run.cost_within(room.least(common.room(&rules.common, moment))),
            u64::max,
        );
    }
    common.charge(&rules.common, cost, moment);
    if let Some(own) = own {
        own.charge(&rules.per_key, cost, moment);
    }
    let then = run
        .cost_after(cost)
        .and_then(|next| wait(common, &rules.common, next));
    Verdict::Go { cost, then }
}
