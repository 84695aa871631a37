//! Books leases, which are turns in the future, in a ledger that several processes share.
//!
//! A lease may be used from its start until a tolerance later, and the windows count it from the end
//! of that. So no window is over at the write, wherever in its tolerance each line leaves.

use std::collections::HashSet;
use std::time::Duration;

use super::ledger::account_of;
use super::spacing::BATCH;
use super::{Charge, Cost, Ledger, Moment, Time};

/// Lines for which a lease is wanted.
#[derive(Clone, Copy, Debug)]
pub struct LeaseRequest {
    pub charge: Charge,
    /// When the process's own copy of the ledger would let them leave.
    pub planned: Time,
}

#[derive(Clone, Copy, Debug)]
pub struct LeaseBounds {
    /// No lease begins before this time, by when the process will have the store's answer.
    pub earliest: Time,
    /// The first lease begins no later than this.
    pub horizon: Time,
    /// The last lease begins at most this long after the first, so that processes alternate.
    pub span: Duration,
    pub tolerance: Duration,
    /// The booking ends at the first request that is refused, whatever the keys of the later ones.
    pub is_contiguous: bool,
}

impl Ledger {
    /// Returns when each lease begins. A request is refused if its lease would be too far off, and
    /// so is every later request of the same key.
    pub fn book(
        &mut self,
        lease_requests: &[LeaseRequest],
        bounds: LeaseBounds,
        now: Time,
    ) -> Vec<Option<Time>> {
        let Self {
            rules,
            common,
            keys,
            learning,
            ..
        } = self;
        // The process planned as if leases counted from their starts, but they count from their
        // ends, so a lease may come this much later than planned.
        let slack = bounds.tolerance + 2 * BATCH;
        let mut turns = Vec::with_capacity(lease_requests.len());
        let mut refused = HashSet::new();
        let mut first_turn = None;
        let mut cursor = bounds.earliest;
        for &LeaseRequest { charge, planned } in lease_requests {
            let Charge { key, cost, .. } = charge;
            let wanted = cursor.max(planned);
            let mut at = common.wait(&rules.common, cost, wanted).unwrap_or(wanted);
            let latest = first_turn.map_or(bounds.horizon, |first| first + bounds.span);
            if at > latest + slack {
                break;
            }

            if rules.per_key.is_empty() {
                common.count_starts(&rules.common, cost, *learning, at);
            } else {
                let own = account_of(keys, key, rules);
                let own_due = own
                    .due(&rules.per_key, Cost::default(), charge.own_cost(), at)
                    .at;
                // Waiting longer for one key would keep every process from the common limits.
                if own_due > at + slack || refused.contains(&key) {
                    if bounds.is_contiguous {
                        break;
                    }
                    refused.insert(key);
                    turns.push(None);
                    continue;
                }
                at = at.max(own_due);
                own.count_starts(&rules.per_key, cost, *learning, at);
                own.book(
                    &rules.per_key,
                    charge.own_cost(),
                    moment_of(at),
                    at + bounds.tolerance,
                    now,
                );
            }
            common.book(
                &rules.common,
                cost,
                moment_of(at),
                at + bounds.tolerance,
                now,
            );
            first_turn.get_or_insert(at);
            cursor = at;
            turns.push(Some(at));
        }
        turns.resize(lease_requests.len(), None);
        turns
    }
}

/// A lease begins at the end of a batch, whose lines were due up to one batch earlier.
fn moment_of(turn: Time) -> Moment {
    Moment {
        now: turn,
        floor: turn - BATCH,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::{Key, Limit, Rule, Rules, Scope, Unit};

    #[test]
    fn a_lease_counts_from_the_end_of_its_tolerance() {
        let period = Duration::from_secs(1);
        let tolerance = Duration::from_millis(200);
        let now = Time::ZERO + period;
        let line = Cost {
            lines: 1,
            ..Cost::default()
        };
        for scope in [Scope::Common, Scope::Key] {
            let mut ledger = Ledger::new(Rules::new(vec![Rule::quota(Limit {
                scope,
                unit: Unit::Lines,
                period,
                amount: 1,
            })]));
            let mut book = |planned| {
                let charge = Charge::new(Key::default(), line);
                let bounds = LeaseBounds {
                    earliest: planned,
                    horizon: planned + period,
                    span: period,
                    tolerance,
                    is_contiguous: false,
                };
                ledger.book(&[LeaseRequest { charge, planned }], bounds, now)[0].unwrap()
            };
            let first = book(now);
            let second = book(first + period + tolerance / 2);
            assert!(second - first >= period + tolerance, "{scope:?}");
        }
    }
}
