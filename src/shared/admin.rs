//! Reads a shared name for `status`, and changes it for `set`, `pause` and `unpause`.

use anyhow::{Result, anyhow};

use super::Sharing;
use super::store::{BackendError, Effect, LimitSource, ReadSet, State, Store};
use crate::model::exit::UsageError;
use crate::pace::{Adjustment, Change, Ledger, Rules, Time};

/// How often a store that is busy is tried.
const MAX_ATTEMPTS: u32 = 20;

impl Sharing {
    /// The name's state, with no limits if it is not in use. Nothing is changed, or made.
    pub fn look(&self) -> Result<State> {
        if !self.location.may_hold(&self.name) {
            return Ok(State::vacant());
        }
        self.transact(ReadSet::OwnKeys, |_, _| Ok(Effect::Read))
    }

    /// What has been spent under the common limits that a run with these would follow.
    pub fn ledger_for(&self, own: &Rules, now: Time) -> Result<Ledger> {
        let mut state = self.look()?;
        state.join(own, now)?;
        Ok(state.ledger)
    }

    /// Changes the name's limits, and makes them stay until they are cleared.
    pub fn set(&self, change: &Change) -> Result<()> {
        self.change(|state, now| {
            let changed = state.ledger.rules.changed(change);
            let rules = changed.map_err(|why| UsageError(why.into()))?;
            state.ledger.adjust(&Adjustment::Rules(rules), now);
            state.limit_source = LimitSource::Set;
            Ok(Effect::Changed)
        })
    }

    pub fn clear(&self) -> Result<()> {
        self.change(|state, _| {
            if state.limit_source != LimitSource::Set {
                return Ok(Effect::Read);
            }
            state.limit_source = LimitSource::Cleared;
            Ok(Effect::Changed)
        })
    }

    pub fn pause(&self) -> Result<()> {
        self.change(|state, now| {
            state.paused_since.get_or_insert(now);
            Ok(Effect::Changed)
        })
    }

    /// Ends a pause, and every wait that the far side has asked for.
    pub fn unpause(&self) -> Result<()> {
        let rules = self.look()?.ledger.rules;
        let read_set = match rules.per_key.is_empty() {
            true => ReadSet::OwnKeys,
            false => ReadSet::AllKeys,
        };
        self.transact(read_set, |state, now| {
            if state.paused_since.is_none() && state.ledger.rules.is_empty() {
                return Ok(Effect::Read);
            }
            let since = state.paused_since.take().unwrap_or(now);
            state.ledger.adjust(&Adjustment::Unpaused { since }, now);
            Ok(Effect::Changed)
        })?;
        Ok(())
    }

    fn change(&self, change: impl FnMut(&mut State, Time) -> Result<Effect>) -> Result<()> {
        self.transact(ReadSet::OwnKeys, change)?;
        Ok(())
    }

    fn transact(
        &self,
        read_set: ReadSet,
        mut change: impl FnMut(&mut State, Time) -> Result<Effect>,
    ) -> Result<State> {
        let mut store = Store::open(self)?;
        let mut attempts = 0;
        loop {
            attempts += 1;
            match store.transact_over(read_set, &[], |state, now, _| Ok(((), change(state, now)?)))
            {
                Ok(((), state)) => return Ok(state),
                Err(BackendError::Busy(_)) if attempts < MAX_ATTEMPTS => {}
                Err(BackendError::Busy(why)) => return Err(anyhow!("gave up {why}")),
                Err(BackendError::Unreachable(error) | BackendError::Fatal(error)) => {
                    return Err(error);
                }
            }
        }
    }
}
