//! What `leaky results` costs beside `status --log`, and whether long replies raise its memory.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::bench::{Bench, row};

pub fn all(bench: &Bench) {
    for (name, jobs) in [("100,000", 100_000), ("1M", 1_000_000)] {
        let log = write_batch(bench, jobs, 20);
        let verb = |verb| Some(bench.shell(&format!("leaky {verb} --log {log}")));
        let times = bench.race(3, vec![verb("results"), verb("status")]);
        let case = format!("`results`, {name} jobs");
        row(&case, times[0].unwrap(), " ms", &[("`status`", times[1])]);
    }
    let peak = |reply| peak_megabytes(bench, &write_batch(bench, 100_000, reply), 100_000);
    let case = "Peak memory of `results`, 100,000 replies of 4 kB";
    row(case, peak(4000), " MB", &[("of 20 bytes", Some(peak(20)))]);
}

/// Writes the log and results of jobs that all succeeded, and returns the log's name. Running a
/// million commands would take a quarter of an hour.
fn write_batch(bench: &Bench, jobs: u64, reply_bytes: usize) -> String {
    let log = format!("batch-{jobs}-{reply_bytes}.log");
    let results = format!("batch-{jobs}-{reply_bytes}.jsonl");
    let time = r#""time":"2027-01-01T00:00:00.000Z""#;
    let digest = |id| format!("{:032x}", fastrand::Rng::with_seed(id).u128(..));
    let job = |id| format!(r#""id":{id},"digest":"{}","line":"row {id}""#, digest(id));
    let file = json!({"path": results, "length": 0, "spare": format!("{log}.results")});
    bench.input(&log, jobs + 2, |id| match id {
        0 => format!(
            r#"{{"event":"run",{time},"version":1,"program":"sh","command":"{id:032x}","resume":true,"results":{file}}}
"#
        ),
        _ if id > jobs => format!(
            r#"{{"event":"summary",{time},"status":0,"input_complete":true}}
"#
        ),
        _ => format!(
            r#"{{"event":"accepted",{time},{job},"wait":0.0}}
{{"event":"started",{time},{job},"attempt":1}}
{{"event":"launched",{time},"id":{id}}}
{{"event":"finished",{time},{job},"attempt":1,"status":0}}
"#,
            job = job(id)
        ),
    });
    let reply = "x".repeat(reply_bytes);
    bench.input(&results, jobs, |index| {
        let id = index + 1;
        format!(
            r#"{{"version":1,"digest":"{}","outcome":"ok","id":{id},"status":0,"attempts":1,"line":"row {id}","stdout":"{reply}","stderr":""}}
"#,
            digest(id)
        )
    });
    log
}

fn peak_megabytes(bench: &Bench, log: &str, jobs: usize) -> f64 {
    let mut command = bench.command("leaky");
    command.args(["results", "--log", log]);
    let mut leaky = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut rows = BufReader::new(leaky.stdout.take().unwrap()).lines();
    // The unread rows fill the pipe, so that leaky is still there to be measured.
    let last_read = rows.nth(jobs - 10_000).unwrap().unwrap();
    assert!(last_read.contains("stdout"), "{last_read}");
    let status = fs::read_to_string(format!("/proc/{}/status", leaky.id())).unwrap();
    rows.for_each(drop);
    assert!(leaky.wait().unwrap().success());
    let (_, peak) = status.split_once("VmHWM:").unwrap();
    let kibibytes: f64 = peak.split_whitespace().next().unwrap().parse().unwrap();
    kibibytes * 1024.0 / 1e6
}
