//! The log, the spill file and progress.

use std::io::Write;
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::sandbox::{Sandbox, seq, until};

#[test]
fn a_producer_gets_its_receipts_at_once() {
    let sandbox = Sandbox::new();
    let leaky = sandbox.start("exec leaky -r 1/h -c 1 -o drop --log log > /dev/null");
    leaky
        .0
        .stdin
        .as_ref()
        .unwrap()
        .write_all(b"a \"b\"\r\nsecond\n\xFF\n")
        .unwrap();
    until(|| !sandbox.events("rejected").is_empty());
    let [first, second] = &sandbox.events("accepted")[..] else {
        panic!()
    };
    assert_eq!(
        [&first["id"], &first["line"], &first["wait"]],
        [&json!(1), &json!("a \"b\""), &json!(0.0)]
    );
    assert!((3600.0..3610.0).contains(&second["wait"].as_f64().unwrap()));
    let rejected = &sandbox.events("rejected")[0];
    assert_eq!(
        [&rejected["id"], &rejected["reason"]],
        [&json!(3), &json!("bucket full")]
    );
}

#[test]
fn a_log_runs_from_its_version_to_its_summary() {
    let sandbox = Sandbox::new();
    sandbox.output("seq 3 | leaky -r 1k/s -c 0 --log log");
    let log: Vec<serde_json::Value> = sandbox
        .read("log")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(
        log.iter()
            .all(|record| humantime::parse_rfc3339(record["time"].as_str().unwrap()).is_ok())
    );
    assert_eq!((&log[0]["version"], log.len()), (&json!(1), 8));
    for id in 1..=3 {
        let events: Vec<_> = log
            .iter()
            .filter(|record| record["id"] == id)
            .map(|record| &record["event"])
            .collect();
        assert_eq!(events, ["accepted", "released"]);
    }
    assert_eq!(
        [&log[7]["event"], &log[7]["delivered"], &log[7]["status"]],
        [&json!("summary"), &json!(3), &json!(0)]
    );
}

#[test]
fn lines_that_travel_together_each_get_their_own_records() {
    let sandbox = Sandbox::new();
    let text = |number: usize| format!("{number} \"quoted\"");
    let input: String = (1..=3000).map(|number| text(number) + "\r\n").collect();
    sandbox.write("in", input);
    let mut run = sandbox.start("exec leaky --quota 1000/h -c 1000 -o fail --log log in > out");
    until(|| sandbox.events("rejected").len() == 1000);
    run.signal(Signal::TERM);
    run.wait();

    let lines_of = |event| {
        let mut records = sandbox.events(event);
        records.sort_by_key(|record| record["id"].as_u64());
        let pairs = records
            .iter()
            .map(|record| json!([record["id"], record["line"]]));
        pairs.collect::<Vec<_>>()
    };
    let expected = |numbers: RangeInclusive<usize>| {
        let pairs = numbers.map(|number| json!([number, text(number)]));
        pairs.collect::<Vec<_>>()
    };
    assert_eq!(lines_of("accepted"), expected(1..=2000));
    assert_eq!(lines_of("released"), expected(1..=1000));
    assert_eq!(lines_of("rejected"), expected(1001..=3000));
    let waits = sandbox.events("accepted");
    assert_eq!([&waits[999]["wait"], &waits[1000]["wait"]], [0.0, 3600.0]);
}

#[test]
fn new_files_are_private_and_old_ones_are_appended_to() {
    let sandbox = Sandbox::new();
    let script = "seq 2 | leaky -q -r 1/h -c 0 -o drop --spill spill --log log";
    sandbox.output(&format!("{script}; printf edited >> spill; {script}"));
    assert_eq!(
        (&*sandbox.read("spill"), sandbox.events("run").len()),
        ("2\nedited\n2\n", 2)
    );
    for file in ["spill", "log"] {
        assert_eq!(
            sandbox.path(file).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[test]
fn no_file_serves_two_ends() {
    let sandbox = Sandbox::new();
    sandbox.output("printf a > in; ln in link");
    for options in [
        "--spill in in",
        "--log link < in",
        "in >> in",
        "--spill x --log x in",
        "--spill out in > out",
    ] {
        sandbox
            .run(&format!("leaky -r 1 {options}"))
            .ends(2, "is the same file as");
    }
    assert_eq!(sandbox.read("in"), "a");
}

#[test]
fn a_file_that_cannot_be_opened_costs_no_input() {
    let ran = Sandbox::new().run("seq 3 | { leaky -r 1 --spill no/such; echo $?; cat; }");
    assert_eq!(ran.ends(0, "cannot open no/such").out, "1\n1\n2\n3\n");
}

#[test]
fn progress_off_a_terminal_is_a_plain_line_now_and_then() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=4));
    let _leaky = sandbox.start("exec leaky -p -r 1/h -c 5 in > /dev/null");
    until(|| {
        sandbox
            .read("err")
            .contains("1 delivered, 3 waiting, 0 dropped")
    });
    let err = sandbox.read("err");
    assert!(err.contains("leaky: 25%, "), "{err}");
    assert!(err.contains("held by limit (rate 1/h) until "), "{err}");
    assert!(!err.contains('\x1b'), "{err}");
    sandbox
        .run("seq 30 > in; leaky -p -r 10/s in")
        .ends(0, "%, ETA 0:00:")
        .ends(0, "30 lines read: 30 delivered\n");
}

#[test]
fn sigusr1_says_what_holds_things_up() {
    for (options, holdup) in [
        ("-r 1k/s > /dev/null", "input"),
        ("-r 1/h < <(yes) > /dev/null", "limit"),
        ("-r 50 < <(yes)", "reader"),
        ("-r 1k/s < <(yes 1) -- sleep", "jobs"),
    ] {
        let sandbox = Sandbox::new();
        let leaky = sandbox.start(&format!("exec leaky -q --log log {options}"));
        until(|| !sandbox.events("run").is_empty());
        until(|| {
            leaky.signal(Signal::USR1);
            sandbox.read("err").contains(&format!("held by {holdup}"))
        });
    }
}
