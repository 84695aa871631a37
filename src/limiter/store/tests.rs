//! One contract, kept by every store. Periods are long, so that real time passing changes nothing.

#[cfg(feature = "redis")]
#[path = "../../../tests/support/redis.rs"]
mod server;

use std::ffi::OsStr;
use std::time::Duration;

use super::{Location, Name, Store};
use crate::cli::Options;
use crate::limiter::{Pacer, Verdict};
use crate::model::chunk::{LineNumber, Run, Terminator};
use crate::model::digest::Digest;
use crate::os::stderr::Stderr;
use crate::os::waker::now;
use crate::pace::{Cost, Moment, Time};

fn open(store: Option<&OsStr>, name: &str, limits: &str) -> anyhow::Result<Pacer> {
    let rules = Options::of(limits).rules;
    let shared = store.map(|store| {
        (
            Name::new(name.as_bytes()),
            Location::parse(Some(store)).unwrap(),
        )
    });
    let store = Store::open(shared, &rules, &Stderr::default())?;
    Ok(Pacer::new(rules, store))
}

fn lines(count: usize, key: u64) -> Run {
    Run {
        key: Digest(key, 0),
        ..Run::new(
            "x\n".repeat(count).into(),
            LineNumber(1),
            Terminator::Newline,
        )
    }
}

#[derive(Debug, PartialEq)]
enum Answer {
    Lines(u64),
    KeyWaitsMinutes(u64),
    AllWaitMinutes(u64),
}
use Answer::*;

fn ask(pacer: &mut Pacer, count: usize, key: u64) -> Answer {
    let verdict = pacer
        .grant(&lines(count, key), Cost::UNLIMITED, Moment::at(now()))
        .unwrap();
    pacer.stamp(now());
    let minutes = |time: Time| ((time - now()).as_secs() + 30) / 60;
    match verdict {
        Verdict::Go { cost, .. } => Lines(cost.lines),
        Verdict::KeyWaits(time) => KeyWaitsMinutes(minutes(time)),
        Verdict::AllWait(time) => AllWaitMinutes(minutes(time)),
    }
}

fn keeps_accounts(store: Option<&OsStr>) {
    let pacer = &mut open(store, "burst", "-r 6/h -b 3").unwrap();
    assert_eq!(
        [ask(pacer, 10, 0), ask(pacer, 10, 0)],
        [Lines(3), AllWaitMinutes(10)]
    );

    // A key that must wait is charged to no limit.
    let pacer = &mut open(store, "keys", "-k 1 --quota 3/2h -r 1/h/key").unwrap();
    let answers = [1, 1, 2, 1, 3, 4].map(|key| ask(pacer, 1, key));
    let waits = || KeyWaitsMinutes(60);
    assert_eq!(
        answers,
        [
            Lines(1),
            waits(),
            Lines(1),
            waits(),
            Lines(1),
            AllWaitMinutes(120)
        ]
    );

    let pacer = &mut open(store, "late", "--quota 10B/h").unwrap();
    let granted = now() - Duration::from_secs(1);
    assert_eq!(ask(pacer, 2, 0), Lines(2));
    pacer.postpone(&[lines(2, 0)], granted, now());
    assert_eq!(ask(pacer, 10, 0), Lines(3));

    let pacer = &mut open(store, "pause", "-r 1000/s").unwrap();
    pacer.pause(Duration::from_secs(300), now());
    assert_eq!(ask(pacer, 1, 0), AllWaitMinutes(5));
}

/// Goes on from `keeps_accounts`.
fn shares_accounts(store: Option<&OsStr>) {
    assert_eq!(
        ask(&mut open(store, "burst", "-b 3 -r 6/60m").unwrap(), 1, 0),
        AllWaitMinutes(10)
    );
    assert_eq!(
        ask(
            &mut open(store, "keys", "-k 1 --quota 3/2h -r 1/h/key").unwrap(),
            1,
            2
        ),
        KeyWaitsMinutes(60)
    );
    assert_eq!(
        ask(&mut open(store, "pause", "-r 1000/s").unwrap(), 1, 0),
        AllWaitMinutes(5)
    );

    let refusal = open(store, "burst", "-r 7/h").err().unwrap().to_string();
    assert!(
        refusal.contains("--rate 6/3600s --burst 3") && refusal.contains("--rate 7/3600s"),
        "{refusal}"
    );

    assert_eq!(
        ask(&mut open(store, "brief", "-r 1/10ms").unwrap(), 1, 0),
        Lines(1)
    );
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(
        ask(&mut open(store, "brief", "-r 1/h").unwrap(), 1, 0),
        Lines(1)
    );

    for name in ["a", "A", "a/", "../a", "a:b", "{a}", &"a".repeat(5000)] {
        assert_eq!(
            ask(&mut open(store, name, "-r 1/h").unwrap(), 1, 0),
            Lines(1),
            "{name}"
        );
    }

    let race = || {
        let pacer = &mut open(store, "race", "--quota 200/h").unwrap();
        let answers = std::iter::repeat_with(|| ask(pacer, 1, 0));
        answers
            .take_while(|answer| *answer != AllWaitMinutes(60))
            .filter(|answer| *answer == Lines(1))
            .count()
    };
    let granted: usize = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(race))
            .map(|racer| racer.join().unwrap())
            .iter()
            .sum()
    });
    assert_eq!(granted, 200);
}

#[test]
fn memory_keeps_the_contract() {
    keeps_accounts(None);
}

#[test]
fn a_folder_keeps_the_contract() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("store");
    keeps_accounts(Some(folder.as_os_str()));
    shares_accounts(Some(folder.as_os_str()));
    assert_eq!(parent.path().read_dir().unwrap().count(), 1);
}

#[cfg(feature = "redis")]
#[test]
fn redis_keeps_the_contract() {
    let redis = server::Redis::start(&[]);
    keeps_accounts(Some(redis.url().as_ref()));
    shares_accounts(Some(redis.url().as_ref()));
    // Every record has an expiry.
    let keyspace = redis.ask("INFO keyspace").unwrap();
    let count = |name| {
        keyspace
            .split_once(name)
            .unwrap()
            .1
            .split(',')
            .next()
            .unwrap()
    };
    assert_eq!(count("keys="), count("expires="));
}

#[test]
fn a_store_that_lost_its_state_gets_it_back_from_a_running_process() {
    let folder = tempfile::tempdir().unwrap();
    let open = || open(Some(folder.path().as_os_str()), "x", "--quota 5/h").unwrap();
    let (mut behind, mut latest) = (open(), open());
    assert_eq!(
        [ask(&mut behind, 2, 0), ask(&mut latest, 3, 0)],
        [Lines(2), Lines(3)]
    );
    std::fs::remove_dir_all(&folder).unwrap();
    assert_eq!(
        [ask(&mut behind, 1, 0), ask(&mut latest, 1, 0)],
        [AllWaitMinutes(0), AllWaitMinutes(60)]
    );
    assert_eq!(ask(&mut open(), 1, 0), AllWaitMinutes(60));
}
