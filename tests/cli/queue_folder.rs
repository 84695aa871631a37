//! A queue's folder: its privacy, its format, damage and tidying.

use std::fs;

use crate::queues::stop;
use crate::sandbox::{Sandbox, until, within};

#[test]
fn the_folder_and_all_in_it_are_private() {
    let sandbox = Sandbox::new();
    sandbox.output("umask 0; mkdir q; leaky add --queue q a b");
    let _worker = sandbox.start("umask 0; exec leaky --queue q -r 1/h -c 5");
    sandbox.await_jobs(1, "ok");
    let exposed = "find q -prune ! -perm 700; find q -type f ! -perm 600";
    assert_eq!(sandbox.output(exposed), "");
}

#[test]
fn a_folder_that_is_no_queue_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.output("mkdir -m 755 notes; touch notes/mine");
    for arguments in [
        "add --queue notes a",
        "--queue notes -r 1k",
        "status --queue notes",
        "status --queue missing",
    ] {
        let ran = sandbox.run(&format!("timeout 5 leaky {arguments}"));
        ran.has_status(1);
    }
    assert_eq!(sandbox.output("ls -A notes"), "mine\n");
    assert_eq!(sandbox.output("find notes -prune -perm 755"), "notes\n");
    assert!(!sandbox.path("missing").exists());
}

#[test]
#[ignore = "needs root"]
fn as_root_another_users_queue_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.add("a");
    sandbox.output("chown -R 65534 q");
    let ran = sandbox.run("leaky add --queue q b");
    assert_eq!(ran.has_status(1).out, "");
}

#[test]
fn a_newer_format_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.add("a");
    assert_eq!(sandbox.read("q/version"), "1\n");
    sandbox.write("q/version", "2\n");
    for arguments in ["add --queue q b", "--queue q -r 1k", "status --queue q"] {
        let ran = sandbox.run(&format!("timeout 5 leaky {arguments}"));
        assert_eq!(ran.ends(1, "version").out, "");
    }
}

/// Git keeps neither modes nor empty folders, so the copy has neither.
#[test]
fn a_version_1_queue_is_served() {
    let sandbox = Sandbox::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/version-1.queue");
    sandbox.output(&format!("cp -R '{fixture}' q"));
    assert_eq!(
        sandbox.output("leaky status --queue q"),
        "2 waiting, 0 running, 0 ok, 1 failed, 1 unknown; capacity 5\nno worker is running\n1 \
         failed: one\n2 unknown: two\n"
    );
    assert_eq!(sandbox.add("five"), "5\n");
    let _worker = sandbox.worker("-r 1k -- echo");
    sandbox.await_jobs(3, "ok");
    assert_eq!(sandbox.read("out"), "three\nfour\nfive\n");
}

#[test]
fn a_damaged_job_is_named_and_holds_up_no_other() {
    let sandbox = Sandbox::new();
    sandbox.add("one pay-5 three four");
    let folder = fs::read_dir(sandbox.path("q/waiting")).unwrap();
    let mut files: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let job = fs::read_to_string(&files[1]).unwrap();
    fs::write(&files[1], job.replace("pay-5", "pay-9")).unwrap();
    fs::write(&files[2], "").unwrap();

    let _worker = sandbox.worker("-r 1k -- echo");
    sandbox.await_jobs(2, "ok");
    assert_eq!(sandbox.read("out"), "one\nfour\n");
    for id in [2, 3] {
        assert_eq!(sandbox.job(id)["state"], "failed");
        assert!(sandbox.job(id)["line"].is_null());
        let name = format!("line {id}");
        let is_notice = |line: &str| line.contains(&name) && line.contains("damaged");
        within(1.0, || sandbox.read("err").lines().any(is_notice));
    }
}

#[test]
fn jobs_that_succeeded_shrink_to_their_ids_and_are_then_forgotten() {
    let sandbox = Sandbox::new();
    sandbox.add("bad good good");
    let worker = sandbox.worker("-r 1k -- test good =");
    sandbox.await_jobs(2, "ok");
    stop(worker);

    sandbox.output("cd q/ok; for hour in *; do mv $hour $((hour - 5)); done");
    let worker = sandbox.worker("-r 1k");
    until(|| {
        sandbox
            .output("ls q/ok")
            .lines()
            .all(|name| name.ends_with(".ids"))
    });
    stop(worker);
    assert_eq!(sandbox.job(3)["state"], "ok");
    assert!(sandbox.job(3)["line"].is_null());

    sandbox.output("cd q/ok; for list in *.ids; do mv $list $((${list%.ids} - 168)).ids; done");
    let worker = sandbox.worker("-r 1k");
    until(|| sandbox.output("ls q/ok").is_empty());
    stop(worker);
    sandbox.run("leaky status --queue q 3").has_status(1);
    assert_eq!(sandbox.job(1)["line"], "bad");
    assert_eq!(sandbox.add("new"), "4\n");
}

#[test]
fn deleting_a_failed_jobs_file_forgets_it() {
    let sandbox = Sandbox::new();
    sandbox.add("a");
    let _worker = sandbox.worker("-r 1k -- false");
    sandbox.await_jobs(1, "failed");
    sandbox.output("rm q/failed/*");
    assert_eq!(sandbox.queue()["failed"], 0);
    assert_eq!(sandbox.add("a"), "2\n");
}
