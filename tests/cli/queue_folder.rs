//! A queue's folder: its privacy, its format, damage and tidying.

use crate::sandbox::{Sandbox, within};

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
        "--queue notes -r 1k/s",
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
    assert_eq!(sandbox.read("q/version"), "3\n");
    sandbox.write("q/version", "4\n");
    for arguments in ["add --queue q b", "--queue q -r 1k/s", "status --queue q"] {
        let ran = sandbox.run(&format!("timeout 5 leaky {arguments}"));
        assert_eq!(ran.ends(1, "version").out, "");
    }
}

#[test]
fn a_version_1_queue_is_served() {
    let sandbox = Sandbox::new();
    sandbox.copy_queue("version-1");
    assert_eq!(
        sandbox.output("leaky status --queue q | grep -v 'oldest job'"),
        "2 waiting, 0 running, 0 ok, 1 failed, 1 unknown; capacity 5\nno worker is running\n1 \
         failed: one (0.2.0 did not keep the cause; may have taken effect)\n2 unknown: two (its run \
         was cut off; may have taken effect)\n"
    );
    assert_eq!(sandbox.add("five"), "5\n");
    let _worker = sandbox.worker("-r 1k/s -- echo");
    sandbox.await_jobs(3, "ok");
    assert_eq!(sandbox.read("out"), "three\nfour\nfive\n");
}

#[test]
fn a_damaged_job_is_named_and_holds_up_no_other() {
    let sandbox = Sandbox::new();
    sandbox.add("one pay-5 three four");
    sandbox.alter_queue(
        "UPDATE jobs SET line = CAST('pay-9' AS BLOB) WHERE id = 2;
         UPDATE jobs SET line = x'' WHERE id = 3",
    );

    let _worker = sandbox.worker("-r 1k/s -- echo");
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
fn a_version_2_queue_is_served() {
    let sandbox = Sandbox::new();
    sandbox.copy_queue("version-2");
    let states = ["ok", "failed", "unknown", "cancelled", "waiting"];
    for (id, state) in (1..).zip(states) {
        assert_eq!(sandbox.job(id)["state"], state);
        assert_eq!(sandbox.job(id)["line"], state);
    }
    assert_eq!(sandbox.queue()["capacity"], 20);
    assert_eq!(sandbox.add("--id 1 waiting new"), "5\n6\n");
    assert_eq!(sandbox.drain("-r 1k/s -- echo").out, "waiting\nnew\n");
}

#[test]
fn a_version_3_queue_keeps_its_keys_ids_and_caps() {
    let sandbox = Sandbox::new();
    sandbox.copy_queue("version-3");
    let of_key = sandbox.status("--queue q -k y");
    assert_eq!([&of_key["failed"], &of_key["waiting"]], [1, 1]);
    assert_eq!(sandbox.status("--queue q --job confirmed")["state"], "ok");
    let ran = sandbox.run("leaky add --queue q new,x second,y third,y");
    assert_eq!(ran.has_status(3).out, "6\n7\n");
    let served = sandbox.drain("-r 1k/s -- echo").out;
    assert_eq!(served, "waiting,y\nnew,x\nsecond,y\n");
}

#[test]
fn a_damaged_database_is_named_and_left_for_repair() {
    for damage in [
        ": > q/jobs.db",
        "rm q/jobs.db",
        "yes | head -c 9000 > q/jobs.db; rm q/jobs.db-wal",
        "rm q/jobs.db-wal",
        // This is in the last transaction of the log.
        "printf damage | dd of=q/jobs.db-wal bs=1 seek=$(($(wc -c < q/jobs.db-wal) - 99)) \
         conv=notrunc 2> /dev/null",
    ] {
        let sandbox = Sandbox::new();
        sandbox.add("a");
        sandbox.add("b");
        let stored = "cat q/jobs.db q/jobs.db-wal 2> /dev/null | cksum";
        let before = sandbox.output(&format!("{damage}; {stored}"));
        for arguments in ["add --queue q c", "--queue q -r 1k/s", "status --queue q"] {
            let ran = sandbox.run(&format!("timeout 5 leaky {arguments}"));
            assert_eq!(ran.ends(1, "damaged").out, "", "{damage}");
        }
        assert_eq!(sandbox.output(stored), before, "{damage}");
    }
}

#[test]
fn a_queue_that_lost_its_last_changes_goes_on_only_when_told_to() {
    let sandbox = Sandbox::new();
    sandbox.add("a");
    sandbox.output("cp q/jobs.db-wal earlier");
    sandbox.drain("-r 1k/s").has_status(0);
    sandbox.output("cp earlier q/jobs.db-wal");
    assert_eq!(
        sandbox
            .drain("-r 1k/s")
            .ends(1, "empty q/jobs.db-synced")
            .out,
        ""
    );
    sandbox.write("q/jobs.db-synced", "");
    assert_eq!(sandbox.drain("-r 1k/s").has_status(0).out, "a\n");
}

#[test]
fn jobs_that_are_ok_or_cancelled_are_forgotten_after_a_week_with_their_ids() {
    let sandbox = Sandbox::new();
    sandbox.add("--id 1 bad recent old cancelled");
    sandbox.output("leaky cancel --queue q 4");
    sandbox.drain("-r 1k/s -- test bad !=").has_status(4);
    sandbox.alter_queue("UPDATE jobs SET changed = changed - 3600000000 * iif(id = 2, 167, 169)");

    let _worker = sandbox.worker("-r 1k/s");
    sandbox.await_jobs(1, "ok");
    for id in [3, 4] {
        sandbox
            .run(&format!("leaky status --queue q {id}"))
            .has_status(1);
    }
    assert_eq!(sandbox.job(1)["line"], "bad");
    assert_eq!(sandbox.add("--id 1 recent old"), "2\n5\n");
}

#[test]
fn cancelling_a_failed_job_takes_it_off_the_list() {
    let sandbox = Sandbox::new();
    sandbox.add("a");
    let _worker = sandbox.worker("-r 1k/s -- false");
    sandbox.await_jobs(1, "failed");
    sandbox.output("leaky cancel --queue q 1");
    assert_eq!(sandbox.queue()["failed"], 0);
    assert_eq!(sandbox.add("a"), "2\n");
}
