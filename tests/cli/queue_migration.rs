//! A queue of format 1 or 2 is migrated whole.

use std::fs::File;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::reading_out::column;
use crate::sandbox::{Sandbox, pause};

/// The state, the line and the attempts of each job of the fixture, which 0.2.0 wrote. It had kept
/// only the ids of the first two, and the file of a tenth was deleted.
const JOBS: [(&str, Option<&str>, u64); 9] = [
    ("ok", None, 0),
    ("ok", None, 0),
    ("ok", Some("ok"), 1),
    ("failed", Some("failed"), 1),
    ("unknown", Some("unknown"), 1),
    ("waiting", Some("retrying"), 1),
    ("unknown", Some("running"), 1),
    ("waiting", Some("waiting"), 0),
    ("waiting", Some("waiting too"), 0),
];

/// Copies the fixture, and dates its five starts ten minutes ago.
fn copy_old_queue(sandbox: &Sandbox) {
    sandbox.copy_queue("version-1-every-state");
    let time = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_micros()
        - 600_000_000;
    sandbox.output(&format!(
        r#"for job in $(grep -rl '"time"' q); do
             sed 's/"time":[0-9]*/"time":{time}/' $job > dated; mv dated $job
           done"#
    ));
}

fn old_queue() -> Sandbox {
    let sandbox = Sandbox::new();
    copy_old_queue(&sandbox);
    sandbox
}

#[track_caller]
fn assert_whole(sandbox: &Sandbox) {
    sandbox.output("for id in {1..9}; do leaky status --queue q $id --json; done > jobs");
    let found = sandbox.records("jobs").into_iter();
    let found = found.map(|job| json!([job["state"], job["line"], job["attempts"]]));
    assert_eq!(json!(Vec::from_iter(found)), json!(JOBS));
    let queue = sandbox.queue();
    let counts = ["waiting", "ok", "failed", "unknown", "capacity"].map(|name| &queue[name]);
    assert_eq!(counts, [3, 3, 1, 2, 20]);
    assert_eq!(sandbox.add("new"), "11\n");
    assert_eq!(sandbox.read("q/version"), "3\n");
    assert_eq!(
        sandbox.output("ls q | grep -v -e jobs.db -e worker.running"),
        "version\nworker\n"
    );

    let database = rusqlite::Connection::open(sandbox.path("q/jobs.db")).unwrap();
    let starts = database.query_row("SELECT count(*) FROM starts", [], |row| row.get(0));
    assert_eq!(starts, Ok(5));
}

#[test]
fn jobs_in_every_state_are_kept_and_only_the_waiting_ones_run() {
    let sandbox = old_queue();
    assert_whole(&sandbox);
    sandbox.write("job", "echo $1 $LEAKY_ATTEMPT");
    let ran = sandbox.drain("-r 1k/s -- sh job");
    assert_eq!(ran.out, "retrying 2\nwaiting 1\nwaiting too 1\nnew 1\n");
}

#[test]
fn what_was_spent_still_counts() {
    let sandbox = old_queue();
    let _worker = sandbox.worker("--quota 7/h");
    sandbox.await_jobs(5, "ok");
    pause(200);
    assert_eq!(sandbox.read("out"), "retrying\nwaiting\n");
}

#[test]
fn a_job_keeps_only_the_retries_that_it_had_left() {
    let sandbox = old_queue();
    sandbox
        .drain("-r 1k/s --retries 1 --retry-on 1 -- test retrying !=")
        .has_status(4);
    assert_eq!(sandbox.job(6)["attempts"], 2);
}

#[test]
fn the_last_workers_limits_still_give_the_wait() {
    let sandbox = old_queue();
    sandbox.add("--json new > receipt");
    let wait = sandbox.records("receipt")[0]["wait"].as_f64().unwrap();
    assert!((0.02..0.05).contains(&wait), "{wait}");
}

#[test]
fn several_processes_may_be_the_first_to_use_it() {
    let sandbox = old_queue();
    sandbox.output("for _ in {1..6}; do leaky status --queue q & done; wait");
    assert_whole(&sandbox);
}

#[test]
fn it_is_left_alone_while_an_old_worker_holds_it() {
    let sandbox = old_queue();
    let files = "find q -type f | sort | xargs cksum";
    let before = sandbox.output(files);
    let lock = File::open(sandbox.path("q/worker")).unwrap();
    lock.lock().unwrap();
    for arguments in ["add --queue q a", "--queue q -r 1k/s", "status --queue q"] {
        let ran = sandbox.run(&format!("timeout 5 leaky {arguments}"));
        assert_eq!(ran.ends(1, "0.2.0 is running").out, "");
    }
    assert_eq!(sandbox.output(files), before);
    lock.unlock().unwrap();
    assert_whole(&sandbox);
}

/// Does `harm` at the first of each of `calls`, then at the second, and so on to the last.
#[cfg(target_os = "linux")]
fn survives(harm: &str, calls: &[&str]) {
    survives_from(harm, calls, copy_old_queue, assert_whole);
}

#[cfg(target_os = "linux")]
fn survives_from(harm: &str, calls: &[&str], copy: fn(&Sandbox), check: fn(&Sandbox)) {
    let sandbox = Sandbox::new();
    for call in calls {
        for nth in 1.. {
            copy(&sandbox);
            sandbox.run(&format!(
                "strace -o calls -e 'trace={call}' -e 'inject={call}:{harm}:when={nth}' \
                 leaky status --queue q"
            ));
            let trace = sandbox.read("calls");
            if !trace.contains("INJECTED") && !trace.contains("killed by") {
                assert!(nth > 1, "there was no {call}");
                break;
            }
            println!("{harm} at {call} number {nth}");
            check(&sandbox);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs strace"]
fn it_survives_a_kill_at_any_write() {
    survives("signal=KILL", &["write", "pwrite64", "ftruncate"]);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs strace"]
fn it_survives_a_kill_at_any_sync_rename_or_unlink() {
    let calls = ["fsync", "fdatasync", "/^rename", "/^unlink", "unlinkat"];
    survives("signal=KILL", &calls);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs strace"]
fn it_survives_a_failure_of_any_sync() {
    survives("error=EIO", &["fsync", "fdatasync"]);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs unshare"]
fn a_full_disk_puts_it_off() {
    let sandbox = old_queue();
    let ran = sandbox.run_with_small_disk(
        "mv q disk/q
         cat /dev/zero > disk/filler 2> /dev/null || true
         leaky add --queue disk/q lost || echo status $?
         cp -a disk/q q",
    );
    assert_eq!(ran.ends(0, "No space").out, "status 1\n");
    assert_whole(&sandbox);
}

#[track_caller]
fn assert_format_2_is_whole(sandbox: &Sandbox) {
    let out = sandbox.run("leaky results --queue q").out;
    assert_eq!(column(&out, "state"), "ok failed unknown cancelled waiting");
    assert_eq!(sandbox.add("new"), "6\n");
    assert_eq!(sandbox.read("q/version"), "3\n");
    assert_eq!(sandbox.drain("-r 1k/s").out, "waiting\nnew\n");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs strace"]
fn format_2_survives_a_kill_at_any_write_or_sync() {
    let calls = ["write", "pwrite64", "/sync$", "/^rename"];
    let copy = |sandbox: &Sandbox| sandbox.copy_queue("version-2");
    survives_from("signal=KILL", &calls, copy, assert_format_2_is_whole);
}

#[test]
fn format_2_is_migrated_while_an_old_worker_holds_it() {
    let sandbox = Sandbox::new();
    sandbox.copy_queue("version-2");
    let lock = File::open(sandbox.path("q/worker")).unwrap();
    lock.lock().unwrap();
    sandbox.output("leaky status --queue q 5");
    assert_eq!(sandbox.read("q/version"), "3\n");
    lock.unlock().unwrap();
    assert_format_2_is_whole(&sandbox);
}

#[test]
fn a_dry_run_leaves_an_older_queue_as_it_is() {
    for fixture in ["version-1-every-state", "version-2"] {
        let sandbox = Sandbox::new();
        sandbox.copy_queue(fixture);
        let files = "find q -type f | sort | xargs cksum";
        let before = sandbox.output(files);
        let ran = sandbox.run("leaky --queue q -r 1k/s -n -- echo");
        assert!(ran.has_status(0).out.contains("echo waiting"), "{ran:?}");
        assert_eq!(sandbox.output(files), before, "{fixture}");
    }
}
