//! How runs are found, and who can reach them.
//!
//! A test that names no target or alters the sockets' folder has a /tmp of its own, so that it
//! meets no run but those it has started.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Instant;

use rustix::process::geteuid;
use serde_json::Value;

use crate::sandbox::{Ran, Running, Sandbox, assert_takes, seq};

/// Mounts an empty /tmp. The sandbox stays the working directory, and the binary, which may have
/// been built under /tmp, is mounted into it. `start` leaves an idle run's pid in `$!`.
const PRELUDE: &str = r#"
set -e
mkdir bin
touch bin/leaky
mount --bind "$(command -v leaky)" bin/leaky
mount -t tmpfs tmpfs /tmp
PATH=bin:$PATH
trap 'kill -KILL $(jobs -p) 2> /dev/null || true' EXIT
mkfifo idle
start() {
    leaky -r 10/s <> idle > /dev/null 2>&1 &
    leaky status $! > /dev/null
}
"#;

/// Runs a script as user 0 with a /tmp of its own. It ends at the first command that fails.
fn run_alone(sandbox: &Sandbox, script: &str) -> Ran {
    sandbox.write("script", format!("{PRELUDE}{script}"));
    let flags = if geteuid().is_root() { "-m" } else { "-rm" };
    sandbox.run(&format!("unshare {flags} bash script"))
}

fn socket_of(run: &Running) -> Option<PathBuf> {
    let folder = format!("/tmp/leaky-{}", geteuid().as_raw());
    let prefix = format!("{}-", run.pid());
    let mut entries = fs::read_dir(folder).unwrap().flatten();
    let entry = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))?;
    Some(entry.path())
}

#[test]
fn the_socket_is_private_and_is_removed_at_the_end() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("umask 0; exec leaky -r 10/s");
    sandbox.status(run.pid());
    let socket = socket_of(&run).unwrap();
    let folder = fs::metadata(socket.parent().unwrap()).unwrap();
    assert_eq!(folder.mode() & 0o777, 0o700);
    drop(run.0.stdin.take());
    assert_eq!(run.wait(), 0);
    assert!(!socket.exists());
}

/// systemd-tmpfiles spares an old socket only if the kernel knows it by its present name.
#[test]
fn the_socket_keeps_the_name_that_it_was_bound_to() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("exec leaky -r 10/s");
    sandbox.status(run.pid());
    let socket = socket_of(&run).unwrap();
    let bound = UnixStream::connect(&socket).unwrap().peer_addr().unwrap();
    assert_eq!(bound.as_pathname(), Some(&*socket));
}

#[test]
fn a_client_that_stalls_or_sends_rubbish_delays_no_line() {
    let sandbox = Sandbox::new();
    let start = Instant::now();
    let mut run = sandbox.start("exec leaky -r 50/s < <(seq 76) > out");
    sandbox.status(run.pid());
    let socket = socket_of(&run).unwrap();
    let mut clients = Vec::new();
    for request in [&b"\xff\0\n"[..], b"[]\n", &[b'x'; 20_000], b"{", b""] {
        let mut client = UnixStream::connect(&socket).unwrap();
        // The run may hang up before it has read everything.
        let _ = client.write_all(request);
        clients.push(client);
    }
    assert_eq!(run.wait(), 0);
    assert_takes(start.elapsed(), 1.5);
    assert_eq!(sandbox.read("out"), seq(1..=76));
}

#[test]
#[ignore = "needs unshare"]
fn with_no_run_there_is_nothing_to_list_or_steer() {
    let listed = run_alone(&Sandbox::new(), "leaky status; leaky status --json");
    assert_eq!(listed.has_status(0).out.trim(), "[]");
    run_alone(&Sandbox::new(), "leaky pause").ends(1, "no running leaky");
}

#[test]
#[ignore = "needs unshare"]
fn the_only_run_needs_no_target() {
    let script = "start; leaky set -r 5/s; leaky pause > /dev/null; leaky status --json";
    let ran = run_alone(&Sandbox::new(), script);
    let runs: Vec<Value> = serde_json::from_str(&ran.has_status(0).out).unwrap();
    assert_eq!(runs.len(), 1);
    assert_eq!(runs[0]["paused"], true);
    assert_eq!(runs[0]["limits"][0], "rate 5/s");
}

#[test]
#[ignore = "needs unshare"]
fn several_runs_are_listed_and_need_a_target() {
    let sandbox = Sandbox::new();
    let script = "start; echo $! > pids; start; echo $! >> pids; leaky status; leaky pause";
    let ran = run_alone(&sandbox, script);
    assert_eq!(ran.has_status(2).out.lines().count(), 2, "{ran:?}");
    for pid in sandbox.read("pids").lines() {
        assert!(ran.out.lines().any(|line| line.starts_with(pid)), "{ran:?}");
        ran.ends(2, pid);
    }
}

#[test]
#[ignore = "needs unshare"]
fn what_a_kill_leaves_is_cleared() {
    for clearer in ["leaky status", "seq 3 | leaky -r 10/s"] {
        let script = format!(
            "start; kill -KILL $!; wait $! || true; ls /tmp/leaky-0 | wc -l; {clearer} > \
             /dev/null; ls /tmp/leaky-0 | wc -l"
        );
        let ran = run_alone(&Sandbox::new(), &script);
        assert_eq!(ran.has_status(0).out, "1\n0\n", "{clearer}");
    }
}

#[test]
#[ignore = "needs unshare"]
fn a_reused_process_id_is_not_taken_for_a_run() {
    // The dead run's socket is renamed for the shell, which is alive and is no leaky.
    let script = "start; kill -KILL $!; wait $! || true
        name=$(ls /tmp/leaky-0)
        mv /tmp/leaky-0/$name /tmp/leaky-0/$$-${name#*-}
        leaky status $$";
    run_alone(&Sandbox::new(), script).ends(1, "no running leaky");
}

#[test]
#[ignore = "needs unshare"]
fn a_read_only_tmp_does_not_stop_a_run() {
    let script = "mount -o remount,bind,ro /tmp; seq 3 | leaky -r 10/s";
    let ran = run_alone(&Sandbox::new(), script);
    assert_eq!(ran.ends_silently(0).out, seq(1..=3));
}

/// Asserts that a run goes on, and puts no socket in the folder that `prepare` has made.
#[track_caller]
fn assert_folder_is_shunned(prepare: &str) {
    let script = format!("{prepare}; (seq 3; sleep 0.3; ls /tmp/leaky-0/) | leaky -r 100/s");
    let ran = run_alone(&Sandbox::new(), &script);
    assert_eq!(ran.has_status(0).out, seq(1..=3));
}

#[test]
#[ignore = "needs unshare"]
fn a_folder_that_is_open_to_others_is_not_used() {
    assert_folder_is_shunned("mkdir -m 777 /tmp/leaky-0");
}

#[test]
#[ignore = "needs unshare and root"]
fn as_root_a_folder_of_another_owner_is_not_used() {
    assert_folder_is_shunned("mkdir -m 700 /tmp/leaky-0; chown 65534 /tmp/leaky-0");
}

#[test]
#[ignore = "needs unshare, setpriv and root"]
fn as_root_another_user_can_neither_see_nor_steer_a_run() {
    let script = "start
        install -m 755 bin/leaky /tmp/program
        other='setpriv --reuid 65534 --regid 65534 --clear-groups /tmp/program'
        $other status
        $other pause $! || echo $?
        leaky status $! --json > status";
    let sandbox = Sandbox::new();
    let ran = run_alone(&sandbox, script);
    assert_eq!(ran.ends(0, "no running leaky").out, "1\n");
    let status: Value = serde_json::from_str(&sandbox.read("status")).unwrap();
    assert_eq!(status["paused"], false);
}
