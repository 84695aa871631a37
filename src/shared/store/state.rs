//! The state of a shared name as one transaction sees it, by this process's clock.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::offset::ClockOffset;
use super::record::{self, Entry, Head, LimitSource, Shard, StoredAccount};
use crate::model::digest::Digest;
use crate::model::exit::UsageError;
use crate::pace::{Key, Ledger, Rules, Time};
use crate::text::spelling;

/// How long a span stays in force after the last booking of a process that needs it.
const SPAN_LIFETIME: Duration = Duration::from_secs(3);

/// Nothing is booked for this long after lost state is put back, so that every other process has
/// read the store and the most recent copy has won.
pub(super) const RESTORE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct State {
    /// The limits in force, the common account, and the accounts of the keys that were asked for.
    /// A name that is not in use has no limits.
    pub ledger: Ledger,
    pub limit_source: LimitSource,
    /// When the name was paused with `leaky pause`, while it is.
    pub paused_since: Option<Time>,
    /// When the state was last put back after a loss.
    pub(super) restored: Time,
    /// When all that has been spent stops counting.
    pub(super) expires: Time,
    pub(super) old_keys_until: Time,
    span: Duration,
    span_until: Time,
}

fn parse_rules(limits: &str) -> Result<Rules> {
    limits.parse().ok().context("it is damaged")
}

impl State {
    pub fn vacant() -> Self {
        Self {
            ledger: Ledger::new(Rules::new(Vec::new())),
            limit_source: LimitSource::Own,
            paused_since: None,
            restored: Time::ZERO,
            expires: Time::ZERO,
            old_keys_until: Time::ZERO,
            span: Duration::ZERO,
            span_until: Time::ZERO,
        }
    }

    pub(super) fn load(head: &Head, offset: ClockOffset) -> Result<Self> {
        let mut ledger = Ledger::new(parse_rules(&head.limits)?);
        ledger.common = head.account.to_account(&ledger.rules.common, offset)?;
        Ok(Self {
            ledger,
            limit_source: head.limit_source,
            paused_since: (head.paused_since > 0).then(|| offset.to_local(Time(head.paused_since))),
            restored: offset.to_local(Time(head.restored)),
            expires: offset.to_local(Time(head.spent_until)),
            old_keys_until: offset.to_local(Time(head.old_keys_until)),
            span: Duration::from_nanos(head.span),
            span_until: offset.to_local(Time(head.span_until)),
        })
    }

    pub(super) fn to_head(&self, offset: ClockOffset) -> Head {
        Head {
            limits: self.ledger.rules.to_string(),
            limit_source: self.limit_source,
            paused_since: self
                .paused_since
                .map_or(0, |since| offset.to_store(since).0),
            spent_until: offset.to_store(self.expires).0,
            span: self.span.as_nanos() as u64,
            span_until: offset.to_store(self.span_until).0,
            restored: offset.to_store(self.restored).0,
            old_keys_until: offset.to_store(self.old_keys_until).0,
            account: StoredAccount::of(&self.ledger.common, offset),
        }
    }

    /// Adds a key's account that was stored under the rules `stored_under`.
    fn load_key(
        &mut self,
        key: Key,
        stored: &StoredAccount,
        stored_under: &Rules,
        offset: ClockOffset,
        now: Time,
    ) -> Result<()> {
        let mut account = stored.to_account(&stored_under.per_key, offset)?;
        account.carry_over(&stored_under.per_key, &self.ledger.rules.per_key, now);
        self.ledger.keys.insert(key, account);
        Ok(())
    }

    /// Loads the accounts in `shard` that are `wanted`, and returns the entries that stay as they
    /// are. If the limits have changed since the shard was written, none can.
    pub(super) fn load_shard<'a>(
        &mut self,
        shard: Shard<'a>,
        wanted: impl Fn(Key) -> bool,
        offset: ClockOffset,
        now: Time,
    ) -> Result<Vec<Entry<'a>>> {
        let stored_under = parse_rules(shard.limits)?;
        let is_outdated = stored_under.per_key != self.ledger.rules.per_key;
        let mut untouched = Vec::with_capacity(shard.entries.len());
        for entry in shard.entries {
            let key = Key::from(Digest::from(entry.key));
            if offset.to_local(Time(entry.expires)) <= now {
                continue;
            }
            if is_outdated || wanted(key) {
                self.load_key(
                    key,
                    &record::parse(entry.account)?,
                    &stored_under,
                    offset,
                    now,
                )?;
            } else {
                untouched.push(entry);
            }
        }
        Ok(untouched)
    }

    pub(super) fn load_old_key(
        &mut self,
        key: Key,
        old: &Head,
        offset: ClockOffset,
        now: Time,
    ) -> Result<()> {
        if !self.ledger.keys.contains_key(&key) {
            self.load_key(key, &old.account, &parse_rules(&old.limits)?, offset, now)?;
        }
        Ok(())
    }

    /// Until when a more recent copy may still replace this state, and erase what is booked in it.
    /// A restore makes the common account wait for as long, and `leaky unpause` can end that.
    pub fn restoring_until(&self) -> Time {
        (self.restored + RESTORE_PERIOD).min(self.ledger.common.waits_until)
    }

    /// Whether the record has to stay although nothing that was spent counts any more.
    pub(super) fn is_permanent(&self) -> bool {
        self.limit_source == LimitSource::Set || self.paused_since.is_some()
    }

    /// Takes part in the name with these limits, or with none of one's own. Fails if the name has
    /// others, unless they were given with `leaky set`.
    pub fn join(&mut self, own: &Rules, now: Time) -> Result<()> {
        let stored = &self.ledger.rules;
        if self.limit_source == LimitSource::Set || own.is_empty() && !stored.is_empty() {
            return Ok(());
        }
        if own.is_empty() {
            bail!(UsageError(
                "a limit is required, such as --rate 10/s: none is in force under this --shared \
                 name"
                    .into()
            ));
        }
        let is_in_use = self.limit_source == LimitSource::Own && self.expires > now;
        if is_in_use && stored != own && stored.with_calendar_periods() != *own {
            let left = Duration::from_secs((self.expires - now).as_secs() + 1);
            let left = humantime::format_duration(left);
            let (stored, own) = (spelling::rules(stored), spelling::rules(own));
            bail!(UsageError(format!(
                "other limits are in force under this --shared name, for {left} more: {stored}; \
                 this run has {own}"
            )));
        }
        self.ledger.change_rules(own.clone(), now);
        self.limit_source = LimitSource::Own;
        Ok(())
    }

    /// Returns the length of the span that every process books, given what this one `needs`.
    /// Were each to book its own, the most distant would get the largest share.
    pub fn agree_on_span(&mut self, needs: Duration, now: Time) -> Duration {
        if needs >= self.span.mul_f32(0.8) || now >= self.span_until {
            self.span = needs;
            self.span_until = now + SPAN_LIFETIME;
        }
        self.span
    }
}
