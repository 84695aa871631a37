//! Runs transactions on records whose digests are right, and whose contents are hostile.

pub mod memory;
mod restoring;

use std::time::Duration;

use super::Effect;
use super::backend::{Reading, RecordId};
use super::learned;
use super::offset::ClockOffset;
use super::record::{self, Entry, Head, LimitSource, Shard, Stamp};
use super::state::State;
use super::transaction::Transaction;
use crate::model::digest::Digest;
use crate::pace::{
    Charge, Cost, Feedback, Key, Learned, Moment, Outage, Reservation, Response, Time,
};
use crate::text::hostile::Hostile;

const OUR_NOW: Time = Time(1 << 60);
const STORE_NOW: Time = Time(1_800_000_000_000_000_000);
const KEY: Key = Key(1, 2);

fn offset() -> ClockOffset {
    ClockOffset::of(Reading {
        time: STORE_NOW,
        asked: OUR_NOW,
        answered: OUR_NOW,
    })
}

/// One common rule and one for each key.
fn limits(hostile: &mut Hostile) -> String {
    let [rate, burst, quota] = [(); 3].map(|()| hostile.integer());
    let period = hostile.pick(&["0", "0.000000001", "1", "60", "4294967294"]);
    format!("--rate {rate}/{period}s --burst {burst} --quota {quota}B/1s/key")
}

/// A learned pace, in the layout of 0.2.0 or with some bytes of today's overwritten.
fn learned_pace(hostile: &mut Hostile) -> Vec<u64> {
    let pace: f64 = hostile.number().parse().unwrap_or(2.5);
    if hostile.0.bool() {
        return vec![hostile.integer(), 0, 0, 0, 0, 0, 0, pace.to_bits()];
    }
    let mut numbers = learned::to_numbers(&Learned::at_pace(pace, OUR_NOW), offset());
    for _ in 0..hostile.0.u8(..8) {
        let at = hostile.0.usize(..numbers.len());
        numbers[at] = hostile.pick(&[0, 1, 2, 0x7f, 0xff]);
    }
    numbers
}

/// The bytes of an account under one rule.
fn account(hostile: &mut Hostile) -> Vec<u8> {
    let [waits_until, paid] = [(); 2].map(|()| hostile.integer());
    let window = [(); 3].map(|()| (hostile.integer(), hostile.integer()));
    let states = vec![(paid, window.to_vec())];
    postcard::to_stdvec(&(waits_until, states, learned_pace(hostile))).unwrap()
}

fn stamp(hostile: &mut Hostile) -> Stamp {
    Stamp {
        created: hostile.integer(),
        serial: hostile.integer(),
        saved: hostile.integer(),
        expires: hostile.integer(),
    }
}

fn head(hostile: &mut Hostile) -> Vec<u8> {
    let head = Head {
        limits: limits(hostile),
        limit_source: hostile.pick(&[LimitSource::Own, LimitSource::Set, LimitSource::Cleared]),
        paused_since: hostile.integer(),
        spent_until: hostile.integer(),
        span: hostile.integer(),
        span_until: hostile.integer(),
        restored: hostile.integer(),
        old_keys_until: hostile.integer(),
        account: record::parse(&account(hostile)).unwrap(),
    };
    record::encode(stamp(hostile), &head).unwrap()
}

fn shard(hostile: &mut Hostile) -> Vec<u8> {
    let entry = Entry {
        key: Digest::from(KEY).into(),
        expires: hostile.integer(),
        account: &account(hostile),
    };
    let shard = Shard {
        limits: &limits(hostile),
        entries: vec![entry],
    };
    record::encode(stamp(hostile), &shard).unwrap()
}

/// Does what a run does with the state: it joins, sends a line, and learns from the reply.
fn use_state(state: &mut State, hostile: &mut Hostile) {
    let _ = state.join(&"--rate 5/1s".parse().unwrap(), OUR_NOW);
    state.agree_on_span(Duration::from_millis(10), OUR_NOW);
    let cost = Cost {
        lines: 1,
        bytes: 10,
        points: 0,
    };
    let mut reservation = Reservation::default();
    let ledger = &mut state.ledger;
    let moment = Moment::at(OUR_NOW);
    let _ = ledger.reserve(Charge::new(KEY, cost), moment, &mut reservation);
    ledger.commit(reservation, OUR_NOW);
    if let Some(learned) = &mut ledger.common.learned {
        learned.learn(Feedback {
            started: OUR_NOW,
            ended: OUR_NOW + Duration::from_secs(1),
            response: hostile.pick(&[Response::Served, Response::Refused]),
            outage: hostile.pick(&[None, Some(Outage::Throttling)]),
        });
    }
}

#[test]
fn hostile_state_is_refused_or_written_back_in_a_form_that_can_be_read() {
    let mut used = 0;
    for seed in 0..5000 {
        let mut hostile = Hostile::new(seed);
        let (head, shard) = (head(&mut hostile), shard(&mut hostile));
        let records = [
            (RecordId::Head, &head[..]),
            (RecordId::shard_of(KEY), &shard[..]),
        ];
        let begun = Transaction::begin(records.into_iter(), |_| true, &[], offset(), STORE_NOW);
        let Ok(mut transaction) = begun else {
            continue;
        };
        use_state(&mut transaction.state, &mut hostile);
        let (_, writes) = transaction.finish(Effect::Changed).unwrap();

        // The head is written last, and read first.
        let records = writes.iter().rev().map(|it| (it.id, &it.bytes[..]));
        let again = Transaction::begin(records, |_| true, &[], offset(), STORE_NOW);
        assert!(again.is_ok(), "seed {seed}");
        used += 1;
    }
    assert!((1000..5000).contains(&used), "{used}");
}
