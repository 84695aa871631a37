//! `leaky results` gives each job's present state with its last result, and `confirm` settles one.

use serde_json::{Value, json};

use crate::queues::stop;
use crate::results::assert_has;
use crate::sandbox::{Sandbox, seq, until};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");
const TARGETS: [&str; 2] = ["--log log", "--queue q"];
const INCOMPLETE: &str = "did not read all of its input";

/// The command notes its line, and then acts as the line's start says.
const JOB: &str = r#"
echo "$1" >> ran
case $1 in
  bad*) test -e mended || exit 9 ;;
  slow*) sleep 0.3 ;;
  held*) for _ in $(seq 500); do test -e go && break; sleep 0.02; done ;;
esac
echo "answer to $1"
"#;

/// Puts the blank-separated `lines` in the file `in`, and in the queue if that is the target.
fn with_jobs(target: &str, lines: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("job", JOB);
    sandbox.write("in", lines.replace(' ', "\n") + "\n");
    if target == "--queue q" {
        sandbox.add("< in");
    }
    sandbox
}

fn script(target: &str, options: &str) -> String {
    let source = match target {
        "--queue q" => "--drain",
        _ => "--resume in",
    };
    format!("exec leaky {target} {source} -r 1k/s --results results {options} -- sh job {{}}")
}

fn finished(target: &str, lines: &str, options: &str) -> Sandbox {
    let sandbox = with_jobs(target, lines);
    sandbox.run(&script(target, options));
    sandbox
}

pub fn rows(json_lines: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    json_lines.lines().map(parse).collect()
}

/// Returns one member of each row, separated by blanks.
pub fn column(json_lines: &str, name: &str) -> String {
    let text = |row: &Value| row[name].to_string().replace('"', "");
    let values: Vec<_> = rows(json_lines).iter().map(text).collect();
    values.join(" ")
}

#[test]
fn each_job_gets_its_stored_result_in_input_order() {
    for target in TARGETS {
        let sandbox = finished(target, "slow bad good good", "-j 4");
        let out = sandbox.output(&format!("leaky results {target}"));
        assert_eq!(column(&out, "line"), "slow bad good good");
        assert_eq!(column(&out, "state"), "ok failed ok ok");
        assert_eq!(column(&out, "id"), "1 2 3 4");
        assert!(out.lines().all(|line| line.starts_with(r#"{"state":"#)));
        let stored = sandbox.records("results");
        for mut row in rows(&out) {
            row.as_object_mut().unwrap().remove("state");
            assert!(stored.contains(&row), "{row}");
        }
    }
}

#[test]
fn a_job_that_ran_again_keeps_its_place_and_shows_its_last_result() {
    for target in TARGETS {
        let sandbox = finished(target, "bad1 bad2 good", "");
        sandbox.output(&format!("leaky retry {target} 1; leaky cancel {target} 2"));
        let results = format!("leaky results {target}");
        let out = sandbox.output(&results);
        assert_eq!(column(&out, "state"), "waiting cancelled ok");
        assert_eq!(column(&out, "outcome"), "failed failed ok");
        sandbox.write("mended", "");
        sandbox.run(&script(target, "")).has_status(0);
        let out = sandbox.output(&results);
        assert_eq!(column(&out, "state"), "ok cancelled ok");
        assert_eq!(rows(&out)[0]["stdout"], "answer to bad1\n");
    }
}

#[test]
fn a_reordered_file_leaves_the_order_in_which_jobs_were_first_read() {
    let sandbox = finished("--log log", "a b", "--id 1");
    sandbox.write("in", "c\nb\na\n");
    sandbox.run(&script("--log log", "--id 1")).has_status(0);
    let out = sandbox.output("leaky results --log log");
    assert_eq!(column(&out, "id"), "a b c");
}

#[test]
fn ids_choose_jobs_and_an_unknown_one_is_named() {
    for target in TARGETS {
        let sandbox = finished(target, "a b c", "");
        let ran = sandbox.run(&format!("leaky results {target} 2 77"));
        assert_eq!(column(&ran.ends(1, "77").out, "line"), "b");
    }
}

#[test]
fn the_results_file_is_found_from_elsewhere_and_missed_when_it_has_gone() {
    for target in TARGETS {
        let sandbox = finished(target, "a bad", "");
        let from_below = target.replace(' ', " ../");
        let out = sandbox.output(&format!("mkdir d; cd d; leaky results {from_below}"));
        assert_eq!(column(&out, "status"), "0 9");
        let ran = sandbox.run(&format!("rm results; leaky results {target}"));
        assert_eq!(column(&ran.ends(1, "has gone").out, "state"), "ok failed");
    }
}

#[test]
fn a_results_file_that_moved_with_its_log_is_found() {
    let sandbox = finished("--log log", "a bad", "");
    let out = sandbox.output("mkdir d; mv log results d; leaky results --log d/log");
    assert_eq!(column(&out, "status"), "0 9");
}

#[test]
fn results_work_beside_a_run_whose_job_cannot_be_confirmed() {
    for target in TARGETS {
        let sandbox = with_jobs(target, "a held c");
        let mut run = sandbox.start(&script(target, ""));
        until(|| sandbox.lines("ran") == 2 && sandbox.status(target)["ok"] == 1);
        let found = rows(&sandbox.run(&format!("leaky results {target}")).out);
        assert_eq!(found.len(), 3);
        assert_has(&found[0], json!({"state": "ok", "stdout": "answer to a\n"}));
        assert_eq!(
            found[1],
            json!({"state": "running", "id": 2, "line": "held"})
        );
        assert_eq!(found[2], json!({"state": "waiting", "id": 3, "line": "c"}));
        let ran = sandbox.run(&format!("leaky confirm {target} 2"));
        assert_eq!(ran.has_status(1).out, "");
        sandbox.write("go", "");
        assert_eq!(run.wait(), 0);
    }
}

#[test]
fn a_confirmed_job_is_ok_and_never_runs_again() {
    for target in TARGETS {
        let sandbox = finished(target, "bad good", "");
        assert_eq!(sandbox.output(&format!("leaky confirm {target} 1")), "1\n");
        assert_has(&sandbox.status(target), json!({"ok": 2, "failed": 0}));
        let out = sandbox.output(&format!("leaky results {target} 1"));
        assert_has(&rows(&out)[0], json!({"state": "ok", "outcome": "failed"}));
        sandbox
            .run(&format!("leaky retry {target} 1"))
            .has_status(1);
        sandbox.run(&script(target, "--retry-on any")).has_status(0);
        assert_eq!(sandbox.read("ran"), "bad\ngood\n");
        if target == "--log log" {
            assert_eq!(sandbox.events("confirmed").len(), 1);
        }
    }
}

#[test]
fn confirm_takes_only_the_ids_of_jobs_that_were_started() {
    for target in TARGETS {
        let sandbox = finished(target, "bad never", "--halt 1");
        for choice in ["", "--on any"] {
            let ran = sandbox.run(&format!("leaky confirm {target} {choice}"));
            assert_eq!(ran.has_status(2).out, "");
        }
        let ran = sandbox.run(&format!("leaky confirm {target} 2 77 1"));
        assert_eq!(ran.ends(1, "77").out, "1\n");
        assert_has(&sandbox.status(target), json!({"ok": 1, "waiting": 1}));
    }
}

#[test]
fn a_file_with_the_name_of_a_new_verb_needs_a_path() {
    let sandbox = Sandbox::new();
    for verb in ["results", "confirm"] {
        sandbox.write(verb, "a\n");
        sandbox.run(&format!("leaky {verb} -r 1k/s")).has_status(2);
        assert_eq!(sandbox.output(&format!("leaky ./{verb} -r 1k/s")), "a\n");
    }
}

/// Runs a batch of 2000 rows that halts at its first.
fn halted_early() -> Sandbox {
    let lines = format!("bad {}", seq(2..=2000).trim());
    finished("--log log", &lines, "--id 1 -c 5 --halt 1")
}

#[test]
fn a_batch_that_stopped_early_says_that_rows_are_unread() {
    let sandbox = halted_early();
    assert_eq!(sandbox.status("--log log")["input_complete"], false);
    assert!(
        sandbox
            .output("leaky status --log log")
            .contains(INCOMPLETE)
    );
    let ran = sandbox.run("leaky results --log log");
    assert!(ran.err.contains(INCOMPLETE), "{ran:?}");
    let ran = sandbox.run("leaky cancel --log log --on waiting");
    assert!(ran.has_status(1).out.starts_with("2\n"), "{ran:?}");

    let sandbox = finished("--log log", "a", "");
    assert_eq!(sandbox.status("--log log")["input_complete"], true);
    assert!(
        !sandbox
            .output("leaky status --log log")
            .contains(INCOMPLETE)
    );
}

#[test]
fn an_id_that_no_run_has_read_can_be_cancelled() {
    let sandbox = halted_early();
    sandbox.run("leaky cancel --log log 1999").ends(1, "1999");
    sandbox.write("in", seq(1998..=2000));
    sandbox.run(&script("--log log", "--id 1"));
    assert_eq!(sandbox.read("ran"), "bad\n1998\n2000\n");
}

#[test]
fn a_job_that_succeeded_shows_its_own_attempts_and_line() {
    let sandbox = finished("--log log", "a", "");
    let expected = json!({"state": "ok", "attempts": 1, "line": "a"});
    assert_has(&sandbox.status("--log log 1"), expected);
}

#[test]
fn rows_that_changed_after_they_ran_are_skipped_and_counted_once() {
    let options = "--fields -d , --id 1";
    let sandbox = finished("--log log", "a,5 b,5 c,5", options);
    sandbox.write("in", "a,5000\nb,5\nc,5000\n");
    let ran = sandbox.run(&script("--log log", options));
    ran.ends(0, "2 rows have changed since they ran");
    assert_eq!(ran.err.matches("have changed").count(), 1);
    assert_eq!(sandbox.lines("ran"), 3);
}

#[test]
fn a_rejected_record_is_read_by_its_code_and_not_its_words() {
    let sandbox = finished("--log log", "bad -x", "");
    let rejected = sandbox.events("rejected");
    let mut codes: Vec<_> = rejected.iter().map(|it| it["code"].to_string()).collect();
    codes.sort();
    assert_eq!(codes, [r#""failed""#, r#""refused""#]);
    let results = "leaky results --log log";
    let before = column(&sandbox.output(results), "state");
    sandbox.output(r#"sed 's/"reason":"[^"]*"/"reason":"reworded"/' log > new; mv new log"#);
    assert_eq!(column(&sandbox.output(results), "state"), before);

    sandbox.run("rm log; seq 9 | leaky -r 1/h -c 0 -o drop --log log");
    assert_eq!(sandbox.events("rejected")[0]["code"], "dropped");
}

/// Returns the seconds that `cancel` with every id and then `status` take on so many equal lines.
fn seconds_to_cancel(count: usize) -> f64 {
    let sandbox = Sandbox::new();
    sandbox.write("in", "same\n".repeat(count));
    let mut run = sandbox.start("exec leaky -r 1/h -c 1M --log log --resume in -- true");
    until(|| sandbox.read("log").matches("accepted").count() == count);
    run.signal(rustix::process::Signal::TERM);
    run.wait();
    let script = format!("leaky cancel --log log $(seq 2 {count}); leaky status --log log");
    let ran = sandbox.run(&script);
    assert_eq!(sandbox.status("--log log")["cancelled"], count - 1);
    ran.elapsed.as_secs_f64()
}

#[test]
fn cancelling_equal_lines_takes_linear_time() {
    // The least of several tries leaves out the time that other tests take from this one.
    let least = |count, tries| {
        let times = (0..tries).map(|_| seconds_to_cancel(count));
        times.fold(f64::INFINITY, f64::min)
    };
    let (few, many) = (least(1000, 5), least(20_000, 2));
    assert!(many < 20.0 * few * 3.0 + 1.0, "{few} s, and then {many} s");
}

#[test]
fn a_job_can_be_named_by_the_id_of_its_producer_or_its_worker() {
    for (producer, worker) in [("--id 1", ""), ("", "--id 1")] {
        let sandbox = with_jobs("", "bad1 bad2 bad3 good");
        sandbox.add(&format!("{producer} < in"));
        sandbox.run(&script("--queue q", worker)).has_status(4);
        assert_eq!(sandbox.status("--queue q --job bad2")["line"], "bad2");
        for (verb, job) in [("retry", "bad1"), ("cancel", "bad2"), ("confirm", "bad3")] {
            sandbox.output(&format!("leaky {verb} --queue q --job {job}"));
        }
        let out = sandbox.output("leaky results --queue q --job bad1 --job bad2 --job bad3");
        assert_eq!(column(&out, "state"), "waiting cancelled ok");
        let ran = sandbox.run("leaky cancel --queue q --job nobody");
        ran.ends(1, "nobody");
    }
}

#[test]
fn a_key_keeps_the_verbs_to_its_jobs() {
    let sandbox = finished("--queue q", "bad,x bad,y good,x bad,x", "-d , -k 2");
    assert_has(
        &sandbox.status("--queue q -k x"),
        json!({"ok": 1, "failed": 2}),
    );
    let out = sandbox.output("leaky results --queue q -k x");
    assert_eq!(column(&out, "id"), "1 3 4");
    let ran = sandbox.run("leaky confirm --queue q -k x 2");
    assert_eq!(ran.has_status(1).out, "");
    assert_eq!(sandbox.output("leaky retry --queue q -k y --on any"), "2\n");
    sandbox.add("new,x");
    assert_eq!(sandbox.output("leaky cancel --queue q -k x"), "1\n4\n5\n");

    sandbox.output("leaky pause --queue q");
    stop(sandbox.worker("-r 1k/s"));
    sandbox.run("leaky cancel --queue q -k y").ends(1, "--key");
    assert_eq!(sandbox.job(2)["state"], "waiting");
}

#[test]
fn every_stored_queue_is_read_out_whole() {
    for (fixture, states) in [
        ("version-1", "failed unknown waiting waiting"),
        (
            "version-1-every-state",
            "ok ok ok failed unknown waiting unknown waiting waiting",
        ),
        ("version-2", "ok failed unknown cancelled waiting"),
        ("version-3", "ok failed cancelled ok waiting"),
        ("throttled-503", "failed"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.copy_queue(fixture);
        let ran = sandbox.run("leaky results --queue q");
        assert_eq!(column(&ran.out, "state"), states, "{fixture}: {ran:?}");
    }
}

#[test]
fn every_stored_log_is_read_out_whole() {
    for (fixture, states, lines) in [
        ("version-1", "ok failed unknown", "ok bad kill"),
        ("version-1-with-ids", "ok failed unknown", "ok bad kill"),
        ("throttled-503", "failed", "a"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.output(&format!(
            "cp '{DATA}/{fixture}.log' log; cp '{DATA}/{fixture}.results' results"
        ));
        let ran = sandbox.run("leaky results --log log");
        assert_eq!(column(&ran.out, "state"), states, "{fixture}: {ran:?}");
        assert_eq!(column(&ran.out, "line"), lines, "{fixture}");
        // The logs of releases before 0.3.0 do not name their results file.
        if fixture == "throttled-503" {
            assert_eq!(column(&ran.out, "http"), "503");
        }
    }
}
