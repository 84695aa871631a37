//! `--dry-run` shows the commands and the time they need, and changes nothing.

use crate::sandbox::{Sandbox, seq};

#[test]
fn without_a_command_only_the_estimate_is_printed() {
    assert_eq!(
        Sandbox::new().output("seq 2000 | leaky -n -r 10/s"),
        "leaky: 2000 lines would take 200.1 s (0:03:20); rate 10/s binds\n"
    );
}

#[test]
fn the_estimate_follows_the_limit_that_binds() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a 50\nb 50\n".repeat(11));
    for (options, seconds, binding) in [
        ("-r 1k/s --quota 10/m", 120.0, "quota 10/m binds"),
        ("-q -r 1k/s -r 10tokens/s --cost 2", 105.0, "tokens/s binds"),
        ("-r 1k/s -r 1/m/key -k 1", 600.0, "1/m/key binds"),
        ("--quota 100/m", 0.0, "no limit binds"),
    ] {
        let out = sandbox.output(&format!("leaky --dry-run {options} in"));
        assert!(out.contains(binding), "{out}");
        let (_, rest) = out.split_once("22 lines would take ").unwrap();
        let estimate: f64 = rest.split(' ').next().unwrap().parse().unwrap();
        assert!((seconds..=seconds * 1.01).contains(&estimate), "{out}");
    }
}

#[test]
fn the_printed_commands_do_in_a_shell_what_the_run_would() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a b\nit's \"$HOME\" `x` * \\n;\n");
    for command in ["-- printf '<%s>' {} ''", "--stdin -- cat"] {
        let dry = sandbox.run(&format!("leaky -n -r 1k/s in {command}"));
        dry.ends(0, "2 lines would take");
        let real = sandbox.output(&format!("leaky -r 1k/s in {command}"));
        assert_eq!(sandbox.output(&dry.out), real);
    }
}

#[test]
fn a_line_for_stdin_is_shown_as_a_pipe() {
    let ran = Sandbox::new().run("echo 'a b' | leaky -n -r 1k/s --stdin -- cat");
    assert_eq!(ran.has_status(0).out, "printf '%s\\n' 'a b' | cat\n");
}

#[test]
fn nothing_runs_and_no_file_is_made() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\nb\n");
    let ran = sandbox.run(
        "leaky -n -r 1/h --log log --resume --results results --spill spill --shared api in -- \
         touch",
    );
    assert_eq!(ran.has_status(0).takes(0.0).out, "touch a\ntouch b\n");
    assert_eq!(sandbox.output("ls -A"), "in\n");
}

#[test]
fn what_the_log_shows_as_done_is_left_out() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=2));
    sandbox.output("leaky -r 1k/s --log log --resume in -- echo");
    let log = sandbox.read("log");
    sandbox.write("in", seq(1..=4));
    let ran = sandbox.run("leaky -n -r 1k/s --log log --resume in -- echo");
    assert_eq!(ran.ends(0, "2 lines would take").out, "echo 3\necho 4\n");
    assert_eq!(sandbox.read("log"), log);
}

#[test]
fn what_a_shared_name_has_spent_counts_and_is_not_changed() {
    let sandbox = Sandbox::new();
    sandbox.output("seq 2 | leaky --quota 2/h --shared api");
    let checksums = "find state -type f -exec cksum {} +";
    let before = sandbox.output(checksums);
    let out = sandbox.output("seq 2 | leaky -n --quota 2/h --shared api");
    assert!(out.contains("(0:59:") || out.contains("(1:00:"), "{out}");
    assert_eq!(sandbox.output(checksums), before);
}
