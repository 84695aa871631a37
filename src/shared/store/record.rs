//! The stored form of shared state: `MAGIC`, a version byte, a [`Stamp`] and a body in postcard,
//! and a digest of all that. Times are nanoseconds since 1970, by the store's clock.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::learned;
use super::offset::ClockOffset;
use crate::model::digest::Digest;
use crate::pace::{Account, Rule, RuleState, Spacing, Time};

const MAGIC: &[u8] = b"leaky";
const VERSION: u8 = 2;

/// What every record starts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// When the record was first written.
    pub created: u64,
    /// Counts its changes.
    pub serial: u64,
    pub saved: u64,
    pub expires: u64,
}

impl Stamp {
    /// Whether a store that holds `other` has lost what this copy knows. A record that was born
    /// later was started from nothing, by a process that came after the loss.
    pub fn knows_more_than(self, other: Self) -> bool {
        (Reverse(self.created), self.serial) > (Reverse(other.created), other.serial)
    }
}

/// Where the limits of a name come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LimitSource {
    /// The runs that use the name have brought them.
    #[default]
    Own,
    /// They were given with `leaky set`, and every run follows them.
    Set,
    /// They were set and have been cleared, so the next run's limits take their place.
    Cleared,
}

/// The body of a name's head record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    /// All limits under the name, as options.
    pub limits: String,
    pub limit_source: LimitSource,
    /// When the name was paused with `leaky pause`, or zero.
    pub paused_since: u64,
    /// When all that has been spent stops counting.
    pub spent_until: u64,
    /// The booking span that the most distant process needs, and until when it is in force.
    pub span: u64,
    pub span_until: u64,
    /// When a process last put the record back after a loss.
    pub restored: u64,
    /// Until when keys may still have records of version 1.
    pub old_keys_until: u64,
    pub account: StoredAccount,
}

/// The body of a record that holds the accounts of some keys.
#[derive(Serialize, Deserialize)]
pub struct Shard<'a> {
    /// The limits that the accounts were last written under.
    pub limits: &'a str,
    #[serde(borrow)]
    pub entries: Vec<Entry<'a>>,
}

/// A key's account is decoded only if the transaction is about that key.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry<'a> {
    #[serde(with = "postcard::fixint::le")]
    pub key: u128,
    #[serde(with = "postcard::fixint::le")]
    pub expires: u64,
    pub account: &'a [u8],
}

/// What has been spent under one rule: when its spacing is paid off, and its window as pairs of the
/// time since the entry before and an amount.
type StoredRuleState = (u64, Vec<(u64, u64)>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StoredAccount {
    waits_until: u64,
    states: Vec<StoredRuleState>,
    /// The pace that this account has learned from feedback. It is empty if there is none.
    learned: Vec<u64>,
}

impl StoredAccount {
    pub fn of(account: &Account, offset: ClockOffset) -> Self {
        let store = |state: &RuleState| {
            let mut before = 0;
            let mut gaps = Vec::new();
            for (time, amount) in state.window.history() {
                let time = offset.to_store(time).0.max(before);
                gaps.push((time - before, amount));
                before = time;
            }
            (offset.to_store(state.spacing.paid()).0, gaps)
        };
        Self {
            waits_until: offset.to_store(account.waits_until).0,
            states: account.states.iter().map(store).collect(),
            learned: (account.learned.as_deref())
                .map_or(Vec::new(), |learned| learned::to_numbers(learned, offset)),
        }
    }

    pub fn to_account(&self, rules: &[Rule], offset: ClockOffset) -> Result<Account> {
        ensure!(self.states.len() == rules.len(), "it is damaged");
        let load = |(paid, gaps): &StoredRuleState| {
            let mut time = Time::ZERO;
            let history = gaps.iter().map(|&(gap, amount)| {
                time = time + Duration::from_nanos(gap);
                (offset.to_local(time), amount)
            });
            RuleState {
                spacing: Spacing::paid_at(offset.to_local(Time(*paid))),
                window: history.collect(),
            }
        };
        Ok(Account {
            states: self.states.iter().map(load).collect(),
            waits_until: offset.to_local(Time(self.waits_until)),
            learned: learned::from_numbers(&self.learned, offset).map(Box::new),
            ..Account::default()
        })
    }
}

/// A record of version 1, which held one account: the common one, or a key's.
#[derive(Deserialize)]
struct Version1 {
    limits: String,
    serial: u64,
    saved: u64,
    expires: u64,
    waits_until: u64,
    states: Vec<StoredRuleState>,
}

impl Version1 {
    fn migrate(self) -> (Stamp, Head) {
        let Self {
            limits,
            serial,
            saved,
            expires,
            waits_until,
            states,
        } = self;
        let old_keys_until = if limits.contains("/key") { expires } else { 0 };
        let account = StoredAccount {
            waits_until,
            states,
            learned: Vec::new(),
        };
        (
            Stamp {
                created: saved,
                serial,
                saved,
                expires,
            },
            Head {
                limits,
                spent_until: expires,
                old_keys_until,
                account,
                ..Head::default()
            },
        )
    }
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    Digest::of(bytes).0.to_le_bytes()
}

pub fn encode(stamp: Stamp, body: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(&(stamp, body), [MAGIC, &[VERSION]].concat())?;
    bytes.extend(checksum(&bytes));
    Ok(bytes)
}

/// Checks a record, and returns its version and contents.
pub fn open(bytes: &[u8]) -> Result<(u8, &[u8])> {
    let (checked, digest) = bytes.split_last_chunk().context("it is damaged")?;
    match checked.strip_prefix(MAGIC) {
        Some([version, ..]) if *version > VERSION => bail!("it is damaged, or from a newer leaky"),
        Some([version @ 1..=VERSION, contents @ ..]) if *digest == checksum(checked) => {
            Ok((*version, contents))
        }
        _ => bail!("it is damaged"),
    }
}

pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).ok().context("it is damaged")
}

/// Reads a head record, or any record of version 1 as if it were one.
pub fn decode_head(bytes: &[u8]) -> Result<(Stamp, Head)> {
    match open(bytes)? {
        (1, contents) => Ok(parse::<Version1>(contents)?.migrate()),
        (_, contents) => parse(contents),
    }
}

pub fn decode_shard(bytes: &[u8]) -> Result<(Stamp, Shard<'_>)> {
    let (_, contents) = open(bytes)?;
    parse(contents)
}

/// Reads the stamp of a record of any kind, without checking the rest.
pub fn peek_stamp(bytes: &[u8]) -> Result<Stamp> {
    match bytes.strip_prefix(MAGIC) {
        Some([VERSION, contents @ ..]) => parse(contents),
        _ => Ok(decode_head(bytes)?.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cut_or_flipped_bit_is_damage() {
        let head = Head {
            limits: "--rate 3/1s".into(),
            ..Head::default()
        };
        let bytes = encode(Stamp::default(), &head).unwrap();
        assert_eq!(decode_head(&bytes).unwrap().1.limits, head.limits);
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 4;
            assert!(decode_head(&flipped).is_err());
            assert!(decode_head(&bytes[..at]).is_err());
        }
    }
}
