//! `--results`: one JSON object for each job.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, within};

const VERSION_1: &str = include_str!("../data/version-1.results");

/// Asserts that a record has at least the members of `expected`.
#[track_caller]
pub fn assert_has(record: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(record.get(name), Some(value), "{name} in {record}");
    }
}

#[test]
fn a_result_holds_the_whole_line_and_the_output_in_place_of_printing_it() {
    let sandbox = Sandbox::new();
    let line = "x".repeat(500);
    sandbox.write("in", &line);
    sandbox.write("job", r#"printf '"é"\t\\\n'; echo note >&2"#);
    let out = sandbox.output("leaky -r 1k/s --results results in -- sh job");
    assert_eq!(out, "");
    let results = sandbox.records("results");
    assert_eq!(results.len(), 1);
    let expected = json!({
        "version": 1, "outcome": "ok", "id": 1, "status": 0, "attempts": 1,
        "line": line, "stdout": "\"é\"\t\\\n", "stderr": "note\n",
    });
    assert_has(&results[0], expected);
}

#[test]
fn a_failure_has_its_id_its_statuses_and_the_last_attempts_output() {
    let sandbox = Sandbox::new();
    let complaint = "curl: (22) The requested URL returned error: 500";
    sandbox.write(
        "job",
        format!("echo $LEAKY_ATTEMPT; echo '{complaint}' >&2; exit 22"),
    );
    sandbox
        .run("echo a 7 | leaky -r 1k/s --id 2 --retries 1 --results results -- sh job")
        .has_status(4);
    let results = sandbox.records("results");
    assert_eq!(results.len(), 1);
    let expected = json!({
        "outcome": "failed", "id": "7", "status": 22, "http": 500, "attempts": 2,
        "stdout": "2\n", "stderr": format!("{complaint}\n"),
    });
    assert_has(&results[0], expected);
}

#[test]
fn what_is_not_utf_8_is_in_base64() {
    let sandbox = Sandbox::new();
    sandbox.write("in", b"\xff\n");
    sandbox.output("leaky -r 1k/s --results results --stdin in -- cat");
    let expected = json!({"stdout_base64": "/wo=", "line_base64": "/w=="});
    assert_has(&sandbox.records("results")[0], expected);
}

#[test]
fn a_refused_line_has_a_result_that_says_why() {
    let sandbox = Sandbox::new();
    sandbox
        .run("echo a | leaky -r 1k/s --fields --results results -- echo {2}")
        .ends(3, "field");
    let result = &sandbox.records("results")[0];
    assert_has(
        result,
        json!({"outcome": "failed", "status": null, "line": "a"}),
    );
    assert!(result["error"].as_str().unwrap().contains("field"));
}

#[test]
fn a_version_1_file_is_appended_to_and_a_job_that_was_cut_off_is_unknown() {
    let sandbox = Sandbox::new();
    sandbox.write("log", include_str!("../data/version-1.log"));
    sandbox.write("results", VERSION_1);
    sandbox.write("in", "ok\nbad\nkill\nnew\n");
    sandbox.write("job", "true");
    sandbox
        .run("leaky -r 1k/s --log log --resume --results results in -- sh job")
        .ends(4, "outcome unknown");
    assert!(sandbox.read("results").starts_with(VERSION_1));
    let results = sandbox.records("results");
    let last_of = |line: &str| results.iter().rfind(|it| it["line"] == line).unwrap();
    assert_has(
        last_of("bad"),
        json!({"outcome": "failed", "stderr": "no\n"}),
    );
    assert_has(
        last_of("kill"),
        json!({"outcome": "unknown", "status": null}),
    );
    assert_has(last_of("new"), json!({"outcome": "ok"}));
}

#[test]
fn a_torn_last_record_is_removed() {
    let sandbox = Sandbox::new();
    sandbox.write("results", format!("{VERSION_1}{}", &VERSION_1[..70]));
    sandbox
        .run("echo new | leaky -r 1k/s --results results -- true")
        .has_status(0);
    let results = sandbox.records("results");
    let lines: Vec<_> = results.iter().map(|result| &result["line"]).collect();
    assert_eq!(lines, ["ok", "bad", "new"]);
}

#[test]
fn a_result_is_written_before_the_log_calls_the_job_done() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start(
        "exec leaky -r 1k/s -j 4 --log log --resume --results results < <(seq 60) -- seq 9999",
    );
    within(3.0, || {
        let finished = sandbox.events("finished").len();
        assert!(sandbox.read("results").lines().count() >= finished);
        finished == 60
    });
    assert_eq!(leaky.wait(), 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_is_kept_and_moved_in_on_resume() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    let batch = |file| format!("leaky -r 1k/s --log log --resume --results {file} in -- echo");
    sandbox.run(&batch("/dev/full")).ends(1, "log.results");
    sandbox.run(&batch("results")).has_status(0);
    let expected = json!({"outcome": "ok", "stdout": "a\n"});
    assert_has(&sandbox.records("results")[0], expected);
    assert_eq!(sandbox.events("started").len(), 1);
    assert_eq!(sandbox.read("log.results"), "");
}

#[test]
#[cfg(target_os = "linux")]
fn a_hundred_megabytes_pass_in_little_memory() {
    use std::io::Write;

    let sandbox = Sandbox::new();
    sandbox.write("job", "head -c 100000000 /dev/zero | tr '\\0' Z");
    let mut leaky = sandbox.start("exec leaky -r 1k/s --log log --results results -- sh job");
    // The input stays open, so that leaky is still there to be measured.
    let mut input = leaky.0.stdin.take().unwrap();
    input.write_all(b"a\n").unwrap();
    within(30.0, || sandbox.events("finished").len() == 1);
    let peak = sandbox.output(&format!("grep VmHWM /proc/{}/status", leaky.0.id()));
    let kilobytes: u64 = peak.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(kilobytes < 32_000, "{peak}");

    drop(input);
    assert_eq!(leaky.wait(), 0);
    assert_eq!(sandbox.output("tr -cd Z < results | wc -c"), "100000000\n");
    let rest = sandbox.output("tr -d Z < results");
    let rest = serde_json::from_str(&rest).unwrap();
    assert_has(&rest, json!({"outcome": "ok", "stdout": ""}));
}
