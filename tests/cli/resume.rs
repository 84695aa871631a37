//! `--resume`.

use rustix::process::Signal;

use crate::sandbox::{Sandbox, pause, seq, sorted, until};

const ECHO: &str = "leaky -r 1k/s --log log --resume in -- echo";

#[test]
fn runs_cut_at_random_send_no_line_twice_and_lose_none() {
    let mut random = fastrand::Rng::with_seed(5);
    for signal in [Signal::INT, Signal::KILL] {
        let sandbox = Sandbox::new();
        sandbox.write("in", seq(1..=300));
        let script =
            "exec leaky -q -r 400/s -j 4 --log log --resume in -- sh -c 'echo $1 >> ran' sh";
        for _ in 0..6 {
            let runs = sandbox.read("log").matches("\"run\"").count();
            let mut leaky = sandbox.start(script);
            // A command that was being started at a kill holds the log for an instant more.
            until(|| {
                sandbox.read("log").matches("\"run\"").count() > runs
                    || !sandbox.read("err").is_empty()
            });
            pause(random.u64(..80));
            leaky.signal(signal);
            leaky.wait();
        }
        let mut last = sandbox.run(script);
        while last.err.contains("another leaky") {
            last = sandbox.run(script);
        }
        let ran = sorted(&sandbox.read("ran"));
        assert!(
            ran.windows(2).all(|pair| pair[0] < pair[1]),
            "a line ran twice"
        );
        for line in (1..=300).filter(|line| !ran.contains(line)) {
            last.ends(4, &format!("line {line}: outcome unknown"));
        }
        assert!(signal == Signal::KILL || last.status == 0, "{last:?}");
    }
}

#[test]
fn a_line_is_known_by_its_text_and_occurrence() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\nb\na\n");
    assert_eq!(sandbox.output(ECHO), "a\nb\na\n");
    sandbox.write("in", "\u{feff}b\r\nnew\r\na\r\na\r\na");
    assert_eq!(
        sandbox.run(ECHO).ends(0, "2 delivered, 3 done earlier").out,
        "new\na\n"
    );
}

#[test]
fn a_failed_line_runs_again_only_with_retries() {
    let sandbox = Sandbox::new();
    let run = |options| {
        sandbox.run(&format!(
            "echo file | leaky -r 1k/s --log log --resume {options} -- cat"
        ))
    };
    run("").ends(4, "command failed");
    sandbox.write("file", "contents");
    assert_eq!(
        run("--spill spill")
            .ends(4, "line 1: failed in an earlier run")
            .out,
        ""
    );
    assert_eq!(
        (
            &*run("--retries 1").ends_silently(0).out,
            &*sandbox.read("spill")
        ),
        ("contents", "file\n")
    );
    assert_eq!(run("--retries 1").ends(0, "1 done earlier").out, "");
}

/// A log of format version 1, which every later leaky must read.
const VERSION_1: &str = include_str!("../data/version-1.log");

#[test]
fn a_version_1_log_resumes() {
    let sandbox = Sandbox::new();
    sandbox.write("log", VERSION_1);
    let ran = sandbox
        .run("printf 'ok\\nbad\\nkill\\nok\\n' | leaky -r 1k/s --log log --resume -- sh job");
    ran.ends(4, "line 2: failed in an earlier run")
        .ends(4, "line 3: outcome unknown")
        .ends(4, "1 done earlier");
    assert_eq!(sandbox.events("started").last().unwrap()["id"], 4);
}

#[test]
fn a_log_cut_off_anywhere_resumes_and_then_resumes_again() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.output(ECHO);
    let log = sandbox.read("log");
    let end_of = |event| {
        log.find(event)
            .map(|at| at + log[at..].find('\n').unwrap())
            .unwrap()
    };
    for cut in (1..log.len())
        .step_by(23)
        .chain([end_of("started"), end_of("finished")])
    {
        sandbox.write("log", &log[..cut]);
        let status = if (end_of("started")..end_of("finished")).contains(&cut) {
            4
        } else {
            0
        };
        assert_eq!(
            sandbox.run(ECHO).has_status(status).out,
            if cut < end_of("started") { "a\n" } else { "" }
        );
        assert_eq!(sandbox.run(ECHO).has_status(status).out, "");
    }
}

#[test]
fn a_log_that_cannot_be_trusted_is_refused_and_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.output(&format!("{ECHO} secret"));
    let log = sandbox.read("log");
    assert!(!log.contains("secret"));
    for (log, status, cause) in [
        (log.clone(), 2, "different command"),
        (
            log.replace("\"version\":1", "\"version\":2"),
            1,
            "newer leaky",
        ),
        (
            log.replace("\"started\",", "\"started\""),
            1,
            "line 3 is damaged",
        ),
        ("{\"notes\":1}\n".into(), 1, "not a record of a leaky log"),
    ] {
        sandbox.write("log", &log);
        assert_eq!(
            (
                &*sandbox.run(ECHO).ends(status, cause).out,
                sandbox.read("log")
            ),
            ("", log)
        );
    }
}

#[test]
fn a_mistyped_command_does_not_spoil_the_log() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox
        .run(&format!("{ECHO}oo"))
        .ends(1, "cannot run echooo");
    assert_eq!(sandbox.output(ECHO), "a\n");
}

#[test]
fn two_runs_cannot_use_one_log() {
    let sandbox = Sandbox::new();
    let _first = sandbox.start("exec leaky -r 1 --log log -- echo");
    until(|| !sandbox.events("run").is_empty());
    sandbox
        .run("echo a | leaky -r 1 --log log --resume -- echo")
        .ends(1, "another leaky is using the log");
}

#[test]
fn the_hint_after_a_failure_is_a_command_that_can_be_copied() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("echo x | leaky -r 1k/s --log 'my log' --resume -- false");
    ran.ends(4, "leaky status --log 'my log' shows why jobs failed");
}
