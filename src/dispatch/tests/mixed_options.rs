//! What holds for any run, whatever its options, its input and its server.

use std::collections::HashMap;

use fastrand::Rng;

use super::outages::{TRANSIENT_FAILURES, between, one_of, out_of_order, seeds};
use super::scenario::Scenario;
use super::servers::{Record, Server};
use crate::pace::CATCH_UP;

/// A request reaches the server at most this many seconds after its start.
const JITTER: f64 = 0.0031;

struct Case {
    scenario: Scenario,
    rate: f64,
    is_per_key: bool,
    is_ordered: bool,
}

fn draw_server(random: &mut Rng, lines: u64) -> Server {
    let mut server = Server {
        latency: between(random, 0.001..1.5),
        noise: one_of(random, &[0.0, 0.0, 0.1]),
        response_when_down: Some(one_of(random, &TRANSIENT_FAILURES)),
        last_key: u64::MAX,
        ..Server::default()
    };
    for _ in 0..random.u32(..3) {
        let start = between(random, 0.1..100.0);
        server
            .outages
            .push(start..start + between(random, 1.0..600.0));
    }
    for _ in 0..random.u32(..5) {
        let response = one_of(random, &TRANSIENT_FAILURES);
        server
            .fixed_responses
            .insert(random.u64(1..=lines), response);
    }
    server
}

fn draw(seed: u64) -> Case {
    let random = &mut Rng::with_seed(seed);
    let rate = between(random, 1.0..100.0).round();
    let keys = one_of(random, &[1, 1, 2, 5, 30]);
    let is_per_key = keys > 1 && random.bool();
    let per_key_cap = if keys > 1 {
        one_of(random, &["", "-j 1/key", "-j 2/key"])
    } else {
        ""
    };
    let options: [&str; _] = [
        &format!("-r {rate}/s{}", if is_per_key { "/key" } else { "" }),
        if keys > 1 { "-k 1" } else { "" },
        one_of(random, &["-j 2", "-j 3", "-j 16", ""]),
        per_key_cap,
        one_of(
            random,
            &[
                "",
                "--queue q",
                "-c 1",
                "-c 5",
                "-c 5 -o drop",
                "-c 5 -o drop-oldest",
            ],
        ),
        one_of(
            random,
            &[
                "--retries 1",
                "--retries 3",
                "--retry-on transient",
                "--retry-on 429",
            ],
        ),
        one_of(
            random,
            &[
                "--give-up-after 3s",
                "--give-up-after 1m",
                "--give-up-after 20m",
            ],
        ),
        "--timeout 2s",
    ];
    let count = random.u64(1..100);
    let gap = between(random, 0.001..10.0);
    let lines = (0..count).map(|line| (line as f64 * gap, random.u64(..keys)));
    let lines = lines.collect();
    let mut scenario = Scenario::new(options.join(" "), lines, draw_server(random, count), seed);
    for _ in 0..random.u32(..3) {
        let start = between(random, 0.1..100.0);
        scenario
            .pauses
            .push(start..start + between(random, 0.1..600.0));
    }
    Case {
        scenario,
        rate,
        is_per_key,
        is_ordered: per_key_cap == "-j 1/key",
    }
}

/// How far the requests under one limit have ever been ahead of an even pace, in seconds.
fn greatest_lead(case: &Case, record: &Record) -> f64 {
    let mut next_turns = HashMap::new();
    let mut greatest = 0.0_f64;
    for request in &record.requests {
        let limit = case.is_per_key.then_some(request.key);
        let turn: &mut f64 = next_turns.entry(limit).or_default();
        greatest = greatest.max(*turn - request.time);
        *turn = turn.max(request.time) + 1.0 / case.rate;
    }
    greatest
}

#[test]
fn any_run_keeps_its_limit_and_ends_each_line_once() {
    for seed in seeds(300) {
        let case = draw(seed);
        let name = format!("seed {seed}, {}", case.scenario.options);
        let record = case.scenario.run();
        assert!(record.has_ended, "{name}: the run does not end");

        let lead = greatest_lead(&case, &record);
        let allowed = JITTER + CATCH_UP.as_secs_f64();
        assert!(lead <= allowed, "{name}: {lead} s ahead of the limit");
        for pause in &case.scenario.pauses {
            let sent = record.requests.iter().map(|request| request.time);
            let mut in_pause = sent.filter(|time| (pause.start + JITTER..pause.end).contains(time));
            assert_eq!(in_pause.next(), None, "{name}: a request in a pause");
        }
        assert!(
            !case.is_ordered || out_of_order(&record) == 0,
            "{name}: out of order"
        );

        let mut ended = Vec::from_iter(record.ends.iter().map(|&(line, _)| line));
        ended.sort_unstable();
        assert_eq!(ended, Vec::from_iter(1..=record.lines_read), "{name}");
        let succeeded = record.ends.iter().filter(|(_, loss)| loss.is_none());
        let served = record.requests.iter().filter(|it| it.status == 200);
        assert_eq!(succeeded.count(), served.count(), "{name}");
    }
}
