//! Reads logs and results with hostile values, as `--resume` and `status` do.

use std::fs;

use super::{LogStore, Resume, Resumption};
use crate::field::Schema;
use crate::journal::life::JobState;
use crate::journal::settling::{JobName, JobStore};
use crate::model::digest::Digest;
use crate::pace::Ledger;
use crate::records::results::{ResultsMark, StoredResult};
use crate::text::hostile::Hostile;

const LOG: &str = include_str!("../../../tests/data/version-1-with-ids.log");
const RESULTS: &str = include_str!("../../../tests/data/version-1-with-ids.results");

/// The events and members that `LOG` lacks. Each is made a record about the job that failed there.
const MORE_EVENTS: &[&str] = &[
    r#""started","cost":1.5,"bytes":900,"retries_used":1,"key_digest":"1f""#,
    r#""launched""#,
    r#""finished","status":22,"http":429,"throttled":true,"retries_used":1"#,
    r#""finished","status":null"#,
    r#""paused","wait":1.5,"key":"a""#,
    r#""unpaused""#,
    r#""header""#,
    r#""recovered","status":0"#,
    r#""retried","reason":"failed""#,
    r#""cancelled","reason":"waiting""#,
    r#""rejected","unfit":true,"reason":"too long""#,
];
const JOB: &str = r#""time":"2027-01-02T19:25:04.000Z","id":2,"attempt":1,"line":"bad",
    "digest":"45e01f119d688d31bf13f7b7f5840f84""#;

/// Real records in any order, of which some have hostile values or are damaged.
fn hostile_log(hostile: &mut Hostile) -> String {
    let more = MORE_EVENTS.iter();
    let more = more.map(|event| format!(r#"{{"event":{event},{JOB}}}"#).replace('\n', ""));
    let records: Vec<_> = LOG.lines().map(String::from).chain(more).collect();
    let mut log = format!("{}\n", records[0]);
    for _ in 0..10 {
        let record = &records[hostile.0.usize(..records.len())];
        log += &match hostile.0.u8(..16) {
            0 => hostile.maybe_damaged(record),
            1..6 => hostile.json_object(record),
            _ => record.clone(),
        };
        log.push('\n');
    }
    log
}

fn hostile_result(hostile: &mut Hostile) -> String {
    let results: Vec<_> = RESULTS.lines().collect();
    let result = hostile.pick(&results);
    let result = hostile.json_object(result);
    hostile.maybe_damaged(&result)
}

#[test]
fn a_hostile_log_is_refused_or_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let results = ResultsMark {
        path: folder.path().join("results"),
        length: 0,
        spare: None,
    };
    let resumption = Resumption {
        command: Digest::default(),
        resume: Resume::AnyCommand,
        id_field: Some("1"),
        schema: &Schema::default(),
        results: Some(&results),
    };
    let limits = "--rate 2/1s --burst 3 --rate 9B/1s/key --quota 5points/60s";
    let (mut resumed, mut listed) = (0, 0);
    for seed in 0..1000 {
        let mut hostile = Hostile::new(seed);
        fs::write(&path, hostile_log(&mut hostile)).unwrap();
        fs::write(&results.path, hostile_result(&mut hostile)).unwrap();

        let mut ledger = Ledger::new(limits.parse().unwrap());
        resumed += usize::from(resumption.load(&path, None, &mut ledger).is_ok());

        let Ok(store) = LogStore::open_to_read(&path) else {
            continue;
        };
        let counts = store.counts().unwrap();
        for state in JobState::ALL.into_iter().filter(|it| *it != JobState::Ok) {
            let jobs = store.jobs_in(state).unwrap();
            assert_eq!(jobs.len() as u64, counts[state as usize], "seed {seed}");
            listed += jobs.len();
        }
        store.named(&JobName::Id(hostile.number())).unwrap();
    }
    assert!((100..1000).contains(&resumed), "{resumed}");
    assert!(listed > 100, "{listed}");
}

#[test]
fn a_hostile_result_is_passed_over_or_read() {
    let mut hostile = Hostile::new(1);
    let mut read = 0;
    for _ in 0..5000 {
        let text = hostile_result(&mut hostile);
        if let Some(result) = StoredResult::of(text.as_bytes()) {
            assert_eq!(result.cause().is_some(), text.contains("failed"), "{text}");
            read += 1;
        }
    }
    assert!((500..5000).contains(&read), "{read}");
}
