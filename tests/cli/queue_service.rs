//! A queue that many customers share: a cap for each key, and what there is to alert on.

use serde_json::json;

use crate::queues::stop;
use crate::results::assert_has;
use crate::sandbox::{Sandbox, pause, seq, until};

#[test]
fn a_full_key_is_refused_line_by_line_and_the_others_are_taken() {
    let sandbox = Sandbox::new();
    stop(sandbox.worker("-r 1k/s -k 1 -c 2/key -c 5"));
    let ran = sandbox.run("leaky add --queue q a a a b a b");
    assert_eq!(ran.out, seq(1..=4));
    for line in [3, 5] {
        let message = format!("line {line} was not added: rate limit exceeded: its key is full");
        ran.ends(3, &message);
    }
    sandbox.output("leaky cancel --queue q 1");
    assert_eq!(sandbox.add("a c"), "5\n6\n");
    let ran = sandbox.run("leaky add --queue q d");
    assert_eq!(ran.ends(3, "and all after it").out, "");
}

#[test]
fn a_key_that_was_full_stays_refused_for_that_add() {
    let sandbox = Sandbox::new();
    stop(sandbox.worker("-r 1k/s -k 1 -c 1/key"));
    let ran = sandbox.run(
        "{ echo a 1; echo a 2; echo b 1
           until grep -qs 2 ids; do sleep 0.02; done
           leaky cancel --queue q 1 > /dev/null; echo a 3
         } | leaky add --queue q > ids",
    );
    ran.ends(3, "line 4 was not added");
    assert_eq!(sandbox.read("ids"), "1\n2\n");
}

#[test]
fn add_goes_by_the_key_of_the_last_worker() {
    let sandbox = Sandbox::new();
    sandbox.add("a,x b,x");
    sandbox.output("leaky pause --queue q");
    stop(sandbox.worker("-r 1k/s -d , -k 1 -c 2/key"));
    sandbox.add("c,x");
    stop(sandbox.worker("-r 1k/s -d , -k 2 -c 3/key"));
    let ran = sandbox.run("leaky add --queue q d,x a,y");
    assert_eq!(ran.ends(3, "line 1 was not added").out, "4\n");
}

#[test]
fn a_cap_for_each_key_needs_a_queue_and_a_key() {
    let sandbox = Sandbox::new();
    sandbox
        .run("leaky -r 1k/s -k 1 -c 2/key")
        .ends(2, "--queue");
    sandbox.drain("-r 1k/s -c 2/key").ends(2, "--key");
}

#[test]
fn a_line_that_can_never_be_added_wins_over_a_full_queue() {
    let sandbox = Sandbox::new();
    stop(sandbox.worker("-r 1k/s -c 1"));
    sandbox.add("--id 1 'a 5'");
    let ran = sandbox.run("leaky add --queue q --id 1 'a 9' 'b 5'");
    assert_eq!(ran.ends(2, "rate limit exceeded").out, "");
}

#[test]
fn the_oldest_wait_counts_from_add_or_retry() {
    let sandbox = Sandbox::new();
    let oldest = || sandbox.queue()["oldest_wait"].as_f64().unwrap();
    sandbox.add("a");
    pause(2000);
    sandbox.add("b");
    let before = oldest();
    assert!(before >= 2.0, "{before}");
    sandbox.output("leaky cancel --queue q 1 2");
    assert_has(&sandbox.queue(), json!({"oldest_wait": null}));
    sandbox.output("leaky retry --queue q 1");
    assert!(oldest() < before);
}

#[test]
fn a_worker_is_held_only_while_a_job_waits() {
    let sandbox = Sandbox::new();
    let _worker = sandbox.worker("-r 1/h");
    sandbox.add("a");
    sandbox.await_jobs(1, "ok");
    assert_has(&sandbox.queue()["worker"], json!({"held_by": null}));
    assert_has(&sandbox.queue(), json!({"down": []}));
    let text = || sandbox.output("leaky status --queue q");
    assert!(!text().contains("held by"));
    sandbox.add("b");
    until(|| text().contains("held by"));
}

#[test]
fn a_far_side_that_all_jobs_share_is_listed_with_no_key() {
    let sandbox = Sandbox::new();
    sandbox.add("< <(seq 20)");
    sandbox.write("job", "echo busy >&2; exit 75");
    let _worker = sandbox.worker("-r 20/s --retry-on throttled -- sh job");
    let down = || sandbox.queue()["down"].clone();
    until(|| down() != json!([]));
    assert_has(&down()[0], json!({"key": null, "reply": "busy"}));
}

#[test]
fn a_large_cancel_beside_a_worker_leaves_no_large_file() {
    let sandbox = Sandbox::new();
    let _worker = sandbox.worker("-r 1/h");
    sandbox.add("< <(seq -f %0400g 60000)");
    sandbox.output("leaky cancel --queue q --on waiting");
    sandbox.add("a");
    sandbox.add("b");
    let log = std::fs::metadata(sandbox.path("q/jobs.db-wal")).unwrap();
    assert!(log.len() < 12_000_000, "{} bytes", log.len());
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs unshare"]
fn a_full_disk_is_named_when_the_database_has_no_index_file() {
    let ran = Sandbox::new().run_with_small_disk(
        "leaky add --queue disk/q one
         rm -f disk/q/jobs.db-shm
         cat /dev/zero > disk/filler 2> /dev/null || true
         leaky add --queue disk/q lost",
    );
    assert_eq!(ran.ends(1, "No space").out, "1\n");
}
