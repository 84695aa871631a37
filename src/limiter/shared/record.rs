//! The stored form of a shared account: `MAGIC`, a version byte, a `Version1` in postcard, and a
//! digest of all that.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::model::digest::Digest;
use crate::pace::{Account, RuleState, Spacing, Time};

const MAGIC: &[u8] = b"leaky";
const VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// All limits under the name, as options.
    pub limits: String,
    /// Counts changes, so that a store that has lost some can be told from one that has not.
    pub serial: u64,
    pub saved: Time,
    pub expires: Time,
    pub account: Account,
}

/// Times are nanoseconds since 1970.
#[derive(Serialize, Deserialize)]
struct Version1 {
    limits: String,
    serial: u64,
    saved: u64,
    expires: u64,
    paused_until: u64,
    /// For each rule: when its spacing is paid off, and its window as (time since the entry before, amount).
    states: Vec<(u64, Vec<(u64, u64)>)>,
}

fn seal(bytes: &[u8]) -> [u8; 8] {
    Digest::of(bytes).0.to_le_bytes()
}

impl Record {
    pub fn new(limits: String, account: Account) -> Self {
        Self {
            limits,
            serial: 0,
            saved: Time::ZERO,
            expires: Time::ZERO,
            account,
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let state = |state: &RuleState| {
            let mut before = 0;
            let gaps = state
                .window
                .history()
                .map(|(time, amount)| (time.0 - std::mem::replace(&mut before, time.0), amount));
            (state.spacing.paid().0, gaps.collect())
        };
        let stored = Version1 {
            limits: self.limits.clone(),
            serial: self.serial,
            saved: self.saved.0,
            expires: self.expires.0,
            paused_until: self.account.paused_until.0,
            states: self.account.states.iter().map(state).collect(),
        };
        let mut bytes = postcard::to_extend(&stored, [MAGIC, &[VERSION]].concat())?;
        bytes.extend(seal(&bytes));
        Ok(bytes)
    }

    /// If the clock has been set back behind the record, no time counts as having passed since.
    /// That is a change, which the second value reports.
    pub fn decode(bytes: &[u8], now: Time) -> Result<(Self, bool)> {
        let (sealed, digest) = bytes.split_last_chunk().context("it is damaged")?;
        let stored: Version1 = match sealed.strip_prefix(MAGIC) {
            Some([version, ..]) if *version > VERSION => {
                bail!("it is damaged, or from a newer leaky")
            }
            Some([VERSION, body @ ..]) if *digest == seal(sealed) => {
                postcard::from_bytes(body).context("it is damaged")?
            }
            _ => bail!("it is damaged"),
        };
        let step = Time(stored.saved) - now;
        let state = |(paid, gaps): (u64, Vec<(u64, u64)>)| {
            let mut time = Time::ZERO;
            let history = gaps.into_iter().map(|(gap, amount)| {
                time = time + Duration::from_nanos(gap);
                (time - step, amount)
            });
            RuleState {
                spacing: Spacing::paid_at(Time(paid) - step),
                window: history.collect(),
            }
        };
        let account = Account {
            states: stored.states.into_iter().map(state).collect(),
            paused_until: Time(stored.paused_until) - step,
            ..Account::default()
        };
        let (saved, expires) = (Time(stored.saved) - step, Time(stored.expires) - step);
        ensure!(stored.serial < u64::MAX, "it is damaged");
        let record = Self {
            limits: stored.limits,
            serial: stored.serial,
            saved,
            expires,
            account,
        };
        Ok((record, !step.is_zero()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(shift: u64) -> Record {
        let state = RuleState {
            spacing: Spacing::paid_at(Time(1100 - shift)),
            window: [(Time(900 - shift), 2), (Time(1000 - shift), 1)]
                .into_iter()
                .collect(),
        };
        let account = Account {
            states: [state].into(),
            paused_until: Time(1200 - shift),
            ..Account::default()
        };
        let (saved, expires) = (Time(1000 - shift), Time(2000 - shift));
        Record {
            limits: "--rate 3/1s".into(),
            serial: 7,
            saved,
            expires,
            account,
        }
    }

    #[test]
    fn a_record_reads_back_unchanged() {
        let bytes = sample(0).encode().unwrap();
        assert_eq!(
            Record::decode(&bytes, Time(1500)).unwrap(),
            (sample(0), false)
        );
    }

    #[test]
    fn a_clock_set_back_takes_the_record_with_it() {
        let bytes = sample(0).encode().unwrap();
        assert_eq!(
            Record::decode(&bytes, Time(400)).unwrap(),
            (sample(600), true)
        );
    }

    #[test]
    fn any_cut_or_flipped_bit_is_damage() {
        let bytes = sample(0).encode().unwrap();
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 4;
            assert!(Record::decode(&flipped, Time(1500)).is_err());
            assert!(Record::decode(&bytes[..at], Time(1500)).is_err());
        }
    }
}
