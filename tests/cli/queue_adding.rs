//! `leaky add`: receipts, input and a full queue.

use serde_json::json;

use crate::queues::stop;
use crate::sandbox::{Sandbox, seq, sorted, until};

#[test]
fn each_line_gets_the_next_id_with_no_worker() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.add("same same"), "1\n2\n");
    assert_eq!(sandbox.add("< <(seq 2)"), "3\n4\n");
    let expected = json!({
        "waiting": 4, "running": 0, "ok": 0, "failed": 0, "unknown": 0, "cancelled": 0,
        "capacity": 100_000, "pid": null, "paused": false, "set": false, "jobs": [],
    });
    crate::results::assert_has(&sandbox.queue(), expected);
}

#[test]
fn blank_lines_line_ends_and_a_byte_order_mark_are_removed() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "\u{feff}a\r\n\r\n  \nb c\nlast");
    assert_eq!(sandbox.add("< in"), seq(1..=3));
    for (id, line) in [(1, "a"), (2, "b c"), (3, "last")] {
        assert_eq!(sandbox.job(id)["line"], line);
    }
}

#[test]
fn what_is_no_line_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.add("first");
    sandbox.write("utf-16", b"\xff\xfea\0\n\0");
    for lines in ["good ''", "good ' '", r"good $'a\nb'", "< utf-16"] {
        let ran = sandbox.run(&format!("leaky add --queue q {lines}"));
        assert_eq!(ran.has_status(2).out, "", "{lines}");
    }
    assert_eq!(sandbox.queue()["waiting"], 1);
}

#[test]
fn json_gives_the_wait_by_the_last_workers_limits() {
    let sandbox = Sandbox::new();
    sandbox.add("--json a > first");
    assert_eq!(sandbox.records("first"), [json!({"id": 1, "wait": null})]);
    let worker = sandbox.worker("-r 10/s -c 100");
    sandbox.await_jobs(1, "ok");
    stop(worker);

    sandbox.add("--json < <(seq 51) > receipts");
    let receipts = sandbox.records("receipts");
    assert_eq!(receipts[50]["id"], 52);
    let wait = receipts[50]["wait"].as_f64().unwrap();
    assert!((4.9..5.3).contains(&wait), "{wait}");
}

#[test]
fn a_full_queue_takes_what_fits_and_names_the_rest() {
    let sandbox = Sandbox::new();
    stop(sandbox.worker("-r 1k/s -c 3"));
    let ran = sandbox.run("seq 6 | leaky add --queue q");
    ran.ends(3, "rate limit exceeded").takes(0.0);
    ran.ends(3, "line 4 and all after it were not taken");
    assert_eq!(ran.out, seq(1..=3));

    let _worker = sandbox.worker("-r 1k/s");
    sandbox.await_jobs(3, "ok");
    assert_eq!(sandbox.queue()["capacity"], 3);
    assert_eq!(sandbox.add("again"), "4\n");
}

#[test]
fn jobs_that_a_worker_holds_back_count_against_the_capacity() {
    let sandbox = Sandbox::new();
    let _worker = sandbox.worker("-r 1/h -c 3");
    sandbox.add("first");
    sandbox.await_jobs(1, "ok");
    sandbox.add("a b c");
    let ran = sandbox.run("sleep 0.1; leaky add --queue q d");
    assert_eq!(ran.ends(3, "rate limit exceeded").out, "");
}

#[test]
fn sixteen_producers_fill_a_queue_exactly() {
    let sandbox = Sandbox::new();
    stop(sandbox.worker("-r 10/s -c 500"));
    sandbox.output(
        "for producer in {1..16}; do
           for line in {1..40}; do
             leaky add --queue q $producer-$line >> ids 2>> refusals
             echo $? >> statuses
           done &
         done
         wait",
    );
    assert_eq!(sorted(&sandbox.read("ids")), Vec::from_iter(1..=500));
    let expected = [vec![0; 500], vec![3; 140]].concat();
    assert_eq!(sorted(&sandbox.read("statuses")), expected);
    assert_eq!(sandbox.queue()["waiting"], 500);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs strace"]
fn a_job_is_synced_before_its_receipt() {
    let sandbox = Sandbox::new();
    sandbox.add("first");
    sandbox.output(
        "strace -f -o calls -e trace=fsync,fdatasync,syncfs,write leaky add --queue q second",
    );
    let calls = sandbox.read("calls");
    let (before, after) = calls.split_once("write(1,").expect("no receipt");
    assert!(before.contains("sync"), "{calls}");
    assert!(!after.contains("sync"), "{calls}");
    assert!(!calls.contains("syncfs"), "{calls}");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs unshare"]
fn a_full_disk_gives_no_receipt_and_leaves_the_queue_whole() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run_with_small_disk(
        "leaky add --queue disk/q one two
         cat /dev/zero > disk/filler 2> /dev/null || true
         leaky add --queue disk/q lost || echo status $?
         rm disk/filler
         leaky add --queue disk/q three > receipt
         cp -a disk/q q",
    );
    assert_eq!(ran.ends(0, "No space").out, "1\n2\nstatus 1\n");
    assert_eq!(sandbox.lines("receipt"), 1);

    let _worker = sandbox.worker("-r 1k/s");
    sandbox.await_jobs(3, "ok");
    assert_eq!(sandbox.read("out"), "one\ntwo\nthree\n");
    assert_eq!(sandbox.queue()["jobs"], json!([]));
}

#[test]
fn jobs_that_wait_for_a_retry_count_against_the_capacity() {
    let sandbox = Sandbox::new();
    sandbox.add("1 2 3 4 5");
    // The quota keeps the retries from starting, as a job that has started takes no room.
    let _worker = sandbox.worker("--quota 5/h -c 5 --retries 50 -- sh -c 'echo >> tried; false'");
    until(|| sandbox.lines("tried") == 5);
    sandbox.await_jobs(5, "waiting");
    sandbox.run("leaky add --queue q 6").has_status(3);
}

#[test]
fn a_line_with_a_known_id_gets_the_first_jobs_receipt() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.add("--id 1 'a x' 'b x' 'a x'"), "1\n2\n1\n");
    sandbox.drain("-r 1k/s").has_status(0);
    assert_eq!(sandbox.add("--id 1 'b x' 'c x'"), "2\n3\n");
    assert_eq!(sandbox.drain("-r 1k/s").has_status(0).out, "c x\n");
}

#[test]
fn four_producers_that_retry_at_once_add_each_job_once() {
    let sandbox = Sandbox::new();
    sandbox.output(
        "for producer in {1..4}; do
           for line in {1..20}; do leaky add --queue q --id 1 $line; done > ids-$producer &
         done
         wait",
    );
    for producer in 1..=4 {
        assert_eq!(sandbox.read(&format!("ids-{producer}")), seq(1..=20));
    }
    assert_eq!(sandbox.drain("-r 1k/s").has_status(0).out, seq(1..=20));
}

#[test]
fn a_known_id_gets_its_receipt_from_a_full_queue() {
    let sandbox = Sandbox::new();
    stop(sandbox.worker("-r 1k/s -c 2"));
    sandbox.add("--id 1 a b");
    assert_eq!(sandbox.add("--id 1 b a"), "2\n1\n");
    let ran = sandbox.run("leaky add --queue q --id 1 a c");
    assert_eq!(ran.ends(3, "line 2 and all after it").out, "1\n");
}

#[test]
fn a_known_id_on_another_line_is_refused_alone() {
    let sandbox = Sandbox::new();
    sandbox.add(r#"--id .id '{"id":7,"pay":5}'"#);
    let ran = sandbox.run(r#"leaky add --queue q --id .id '{"id":7,"pay":9}' '{"id":8}'"#);
    assert_eq!(ran.ends(2, "line 1 was not added: job 1").out, "2\n");
    assert_eq!(sandbox.job(1)["line"], r#"{"id":7,"pay":5}"#);
    let ran = sandbox.run("leaky add --queue q --id .id {}");
    assert_eq!(ran.ends(2, "--id").out, "");
    assert_eq!(sandbox.queue()["waiting"], 2);
}

#[test]
fn a_first_job_that_failed_or_was_cancelled_is_named_and_stays_so() {
    let sandbox = Sandbox::new();
    sandbox.add("--id 1 a b");
    sandbox.output("leaky cancel --queue q 2");
    sandbox.drain("-r 1k/s -- false").has_status(4);
    for (line, id, state) in [("a", 1, "failed"), ("b", 2, "cancelled")] {
        let ran = sandbox.run(&format!("leaky add --queue q --id 1 {line}"));
        assert_eq!(ran.ends(0, state).out, seq([id]));
        assert_eq!(sandbox.job(id)["state"], state);
    }
}
