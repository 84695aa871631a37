//! One contract, kept by every store. Periods are long, so that real time passing changes nothing.

mod properties;
#[cfg(feature = "redis")]
#[path = "../../tests/support/redis.rs"]
mod server;
mod simulation;

use std::ffi::OsStr;
use std::time::Duration;

use super::{Location, Name, Shared, Sharing};
use crate::bucket::{self, OutputMode, Readiness};
use crate::cli::Config;
use crate::limiter::{Limiter, Local};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Observer};
use crate::model::framing::Framing;
use crate::model::item::Item;
use crate::model::job::Job;
use crate::os::clock::now;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::pace::{Adjustment, Cost, Key, Ledger, Time};

type AnyLimiter = Box<dyn Limiter<Job>>;

fn open(store: Option<&OsStr>, name: &str, limits: &str) -> anyhow::Result<AnyLimiter> {
    let rules = Config::of(limits).rules;
    if store.is_none() {
        return Ok(Box::new(Local::new(Ledger::new(rules), OutputMode::PLAIN)));
    }
    let sharing = Sharing {
        name: Name::new(name.as_bytes()),
        location: Location::parse(store).unwrap(),
    };
    Ok(Box::new(Shared::open(
        sharing,
        Ledger::new(rules),
        Config::of(limits).policy,
        OutputMode::PLAIN,
        Waker::new()?,
        Stderr::default(),
    )?))
}

fn line(key: u64) -> Job {
    let line = Chunk::new("x\n".into(), LineNumber(1), Framing::Newline);
    Job {
        key: Key(key, 0),
        ..Job::new(line)
    }
}

struct Nobody;

impl Observer for Nobody {
    fn emit(&mut self, _: Event) {}
}

#[derive(Debug, PartialEq)]
enum Answer {
    Lines(u64),
    WaitsMinutes(u64),
}
use Answer::*;

/// Offers `count` lines of one key, and says how many left, or else how long the first must wait.
fn ask(limiter: &mut AnyLimiter, count: usize, key: u64) -> Answer {
    let policy = Config::of("-r 1 -c 100").policy;
    let (inlet, outlet) = bucket::channel(policy, &limiter.ledger().rules, || {});
    let mut bucket = bucket::new(outlet, policy);
    inlet.send(vec![line(key); count].into());
    let mut left = 0;
    loop {
        let sink = Readiness::Ready(Cost::UNLIMITED);
        let batch = limiter
            .reserve(&mut *bucket, sink, now(), &mut Nobody)
            .unwrap();
        left += batch.items.len() as u64;
        limiter.commit(batch.reservation, now());
        let awaits_store =
            limiter.waiting().lines > 0 || batch.wake == Time::NEVER && !bucket.is_empty();
        if awaits_store {
            std::thread::sleep(Duration::from_micros(200));
            continue;
        }
        let wait = batch.wake - now();
        if wait.as_secs() > 5 {
            return if left > 0 {
                Lines(left)
            } else {
                WaitsMinutes((wait.as_secs() + 30) / 60)
            };
        }
        std::thread::sleep(wait);
    }
}

fn keeps_accounts(store: Option<&OsStr>) {
    let limiter = &mut open(store, "burst", "-r 6/h -b 3").unwrap();
    assert_eq!(
        [ask(limiter, 10, 0), ask(limiter, 10, 0)],
        [Lines(3), WaitsMinutes(10)]
    );

    // A key that must wait is charged to no limit.
    let limiter = &mut open(store, "keys", "-k 1 --quota 3/2h -r 1/h/key").unwrap();
    let answers = [1, 1, 2, 1, 3, 4].map(|key| ask(limiter, 1, key));
    let waits = || WaitsMinutes(60);
    assert_eq!(
        answers,
        [
            Lines(1),
            waits(),
            Lines(1),
            waits(),
            Lines(1),
            WaitsMinutes(120)
        ]
    );

    let limiter = &mut open(store, "late", "--quota 10B/h").unwrap();

    assert_eq!(ask(limiter, 2, 0), Lines(2));
    let (charges, since) = (vec![line(0).charge(); 2], now() - Duration::from_secs(1));
    limiter.adjust(Adjustment::Late { charges, since }, now());
    assert_eq!(ask(limiter, 10, 0), Lines(3));

    let limiter = &mut open(store, "pause", "-r 1000/s").unwrap();
    let feedback = crate::pace::Feedback {
        outage: None,
        started: now(),
        ended: now(),
        response: crate::pace::Response::Refused,
    };
    let (key, until) = (Key::default(), Some(now() + Duration::from_secs(300)));
    limiter.adjust(
        Adjustment::Feedback {
            key,
            feedback,
            until,
        },
        now(),
    );
    assert_eq!(ask(limiter, 1, 0), WaitsMinutes(5));
}

/// Goes on from `keeps_accounts`.
fn shares_accounts(store: Option<&OsStr>) {
    assert_eq!(
        ask(&mut open(store, "burst", "-b 3 -r 6/60m").unwrap(), 1, 0),
        WaitsMinutes(10)
    );
    for answer in [Lines(1), WaitsMinutes(60)] {
        let limiter = &mut open(store, "key", "-k 1 -r 1/h/key").unwrap();
        assert_eq!(ask(limiter, 1, 2), answer);
    }
    assert_eq!(
        ask(&mut open(store, "pause", "-r 1000/s").unwrap(), 1, 0),
        WaitsMinutes(5)
    );

    let refusal = open(store, "burst", "-r 7/h").err().unwrap().to_string();
    assert!(
        refusal.contains("rate 6/h with a burst of 3") && refusal.contains("rate 7/h"),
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
        let limiter = &mut open(store, "race", "--quota 200/h").unwrap();
        let answers = std::iter::repeat_with(|| ask(limiter, 1, 0));
        answers
            .take_while(|answer| *answer != WaitsMinutes(60))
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
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(ask(&mut open(), 1, 0), WaitsMinutes(60));
}
