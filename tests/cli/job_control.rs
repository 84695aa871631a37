//! Commands under a shell's job control, on a terminal and in a container.

use std::fs;
use std::io::Write;

use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::{Sandbox, seq, sorted, until, within};
use crate::terminal::Terminal;

/// Returns one field of the status of a process, or an empty string if the process has gone.
fn status_field(pid: &str, name: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(name));
    value.unwrap_or_default().trim().to_owned()
}

fn is_stopped(pid: &str) -> bool {
    status_field(pid, "State:").starts_with('T')
}

/// Returns the children of a process, zombies included.
fn children(parent: &str) -> Vec<String> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .filter(|pid| status_field(pid, "PPid:") == parent)
        .collect()
}

#[test]
fn commands_stop_and_continue_with_leaky() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start_group(
        "exec leaky -q -r 1k/s -j 2 < <(seq 2) -- sh -c 'echo $$ >> pids; exec sleep 3' sh",
    );
    until(|| sandbox.read("pids").lines().count() == 2);
    let pids = format!("{}{}", sandbox.read("pids"), leaky.0.id());

    // The second round shows that leaky is ready for another Ctrl-Z.
    for _ in 0..2 {
        leaky.signal_group(Signal::TSTP);
        within(0.0, || pids.lines().all(is_stopped));
        leaky.signal_group(Signal::CONT);
        within(0.0, || !pids.lines().any(is_stopped));
    }
    assert_eq!((leaky.wait(), &*sandbox.read("err")), (0, ""));
}

#[test]
fn commands_may_write_to_a_terminal_with_tostop() {
    for jobs in [1, 2] {
        let sandbox = Sandbox::new();
        sandbox.write("in", seq(1..=3));
        let script = format!("stty tostop; leaky -q -r 20/s -j {jobs} in -- echo");
        let (status, shown) = Terminal::start(&sandbox, 80, &script).finish();
        assert_eq!(status, 0, "{shown}");
        assert_eq!(sorted(&shown), [1, 2, 3]);
    }
}

#[test]
fn a_script_with_no_interpreter_line_is_run_by_the_shell() {
    let sandbox = Sandbox::new();
    sandbox.output(r#"mkdir bin; echo 'echo "got $1"' > bin/job; chmod +x bin/job"#);
    for command in ["bin/job", "job"] {
        let script = format!("PATH=$PWD/bin:$PATH; echo 'a b' | leaky -r 1k/s -- {command}");
        assert_eq!(sandbox.output(&script), "got a b\n");
    }
}

/// Runs a program as process 1 of a new namespace, as a container does.
const AS_PROCESS_ONE: &str = "exec unshare --map-root-user --pid --fork --kill-child";

#[test]
#[ignore = "needs unshare"]
fn as_process_one_leaky_ends_with_the_status_of_the_signal() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=100));
    let mut unshare = sandbox.start(&format!("{AS_PROCESS_ONE} leaky -r 5/s in > out"));
    within(2.0, || !sandbox.read("out").is_empty());
    let leaky = &children(&unshare.0.id().to_string())[0];
    let leaky = Pid::from_raw(leaky.parse().unwrap()).unwrap();
    kill_process(leaky, Signal::TERM).unwrap();
    assert_eq!(unshare.wait_within(2.0), 143, "{}", sandbox.read("err"));
}

#[test]
#[ignore = "needs unshare"]
fn as_process_one_leaky_leaves_no_zombies() {
    let sandbox = Sandbox::new();
    let mut unshare = sandbox.start(&format!(
        "{AS_PROCESS_ONE} leaky -q -r 1k/s --log log -- sh -c 'sleep 0.2 &' sh"
    ));
    let mut stdin = unshare.0.stdin.take().unwrap();
    stdin.write_all(seq(1..=3).as_bytes()).unwrap();
    within(2.0, || sandbox.events("finished").len() == 3);

    let leaky = &children(&unshare.0.id().to_string())[0];
    within(0.5, || children(leaky).is_empty());
    drop(stdin);
    assert_eq!(unshare.wait(), 0);
}
