//! A job is done only when its output is safe, and it ends when its command exits.

use rustix::process::Signal;

use crate::sandbox::{Sandbox, pause, seq, sorted, until};

#[track_caller]
fn assert_names_the_kept_output(err: &str) {
    let names_it = |line: &str| line.contains("kept in") && line.contains("log.output");
    assert!(err.lines().any(names_it), "{err}");
}

#[test]
fn output_that_ctrl_c_cuts_off_is_passed_on_by_the_next_run() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=20));
    // The first four jobs end at once, and the others when the file `go` appears.
    sandbox.write(
        "job",
        "echo $1 >> ran; while [ $1 -gt 4 -a ! -e go -a -e ran ]; do sleep 0.05; done; echo $1",
    );
    let script = "leaky -r 100/s -j 8 --log log --resume in -- sh job | tee -a out";
    let mut pipeline = sandbox.start_group(script);
    until(|| sandbox.read("out").lines().count() == 4);
    until(|| sandbox.read("ran").lines().count() == 12);
    pipeline.signal_group(Signal::INT);
    pause(200);
    sandbox.write("go", "");
    pipeline.wait();
    assert_names_the_kept_output(&sandbox.read("err"));

    // The second of these runs has nothing left to pass on.
    for _ in 0..2 {
        sandbox
            .run(&format!("set -o pipefail; {script}"))
            .has_status(0);
        assert_eq!(sorted(&sandbox.read("out")), Vec::from_iter(1..=20));
        assert_eq!(sorted(&sandbox.read("ran")), Vec::from_iter(1..=20));
    }
}

#[test]
fn output_is_held_in_memory_if_no_temporary_file_can_be_made() {
    let ran =
        Sandbox::new().run("seq 2 | TMPDIR=missing leaky -r 1k/s -j 2 -- sh -c 'seq 100000' sh");
    let expected = seq(1..=100_000).repeat(2);
    assert_eq!(ran.status, 0, "{}", ran.err);
    assert!(ran.out == expected, "{} bytes came", ran.out.len());
}

#[test]
fn output_survives_a_lack_of_descriptors() {
    let ran = Sandbox::new().run(
        "ulimit -n 40; set -o pipefail; seq 30 | leaky -r 1M/s -j 30 -- sh -c 'head -c 200000 \
         /dev/zero; sleep 0.2' sh | wc -c",
    );
    assert_eq!(ran.has_status(0).out.trim(), "6000000");
}

#[test]
fn a_job_whose_output_cannot_be_held_is_ended_and_named() {
    for obstacle in ["ulimit -f 200", "export TMPDIR=missing"] {
        let sandbox = Sandbox::new();
        let mut leaky = sandbox.start(&format!(
            "{obstacle}; exec leaky -r 1k/s -j 2 --spill spill <<< y -- yes > >(cat > /dev/null)"
        ));
        let status = leaky.wait_within(2.0);
        let err = sandbox.read("err");
        assert_eq!(status, 4, "{obstacle}: {err}");
        assert!(err.contains("line 1:") && err.contains("output"), "{err}");
        assert_eq!(sandbox.read("spill"), "y\n");
    }
}

#[test]
fn only_the_last_attempt_is_passed_on() {
    for jobs in [1, 2] {
        let sandbox = Sandbox::new();
        sandbox.write(
            "job",
            "[ -e tried ] || { touch tried; printf half; exit 1; }; echo whole",
        );
        let script = format!("echo a | leaky -q -r 1k/s -j {jobs} --retries 1 -- sh job");
        assert_eq!(sandbox.output(&script), "whole\n");
    }
}

#[test]
fn a_job_ends_with_its_command_and_the_child_it_left_lives_on() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "(sleep 2; echo $1 >> lived) & echo $1");
    let mut leaky = sandbox.start("exec leaky -q -r 1k/s -j 2 < <(seq 4) -- sh job > out");
    assert_eq!(leaky.wait_within(0.2), 0);
    assert_eq!(sorted(&sandbox.read("out")), [1, 2, 3, 4]);
    until(|| sandbox.read("lived").lines().count() == 4);
}

#[cfg(target_os = "linux")]
mod full_disk {
    use super::*;

    #[test]
    fn output_is_kept_and_passed_on_by_the_next_run() {
        let sandbox = Sandbox::new();
        sandbox.write("in", seq(1..=20));
        sandbox.write("job", "echo $1 >> ran; sleep 0.05; echo $1");
        let script = "leaky -r 1k/s -j 8 --log log --resume in -- sh job";
        // The second of these runs cannot pass on what the first has kept.
        for _ in 0..2 {
            let ran = sandbox.run(&format!("{script} > /dev/full"));
            ran.ends(1, "No space left on device");
            assert_names_the_kept_output(&ran.err);
        }
        let ran = sandbox.run(script);
        assert_eq!(sorted(&ran.has_status(0).out), Vec::from_iter(1..=20));
        assert_eq!(sorted(&sandbox.read("ran")), Vec::from_iter(1..=20));
    }

    #[test]
    fn a_job_whose_output_cannot_be_kept_is_named_and_not_delivered() {
        let sandbox = Sandbox::new();
        sandbox.write("in", "a\n");
        sandbox.write("job", "echo $1 >> ran; seq 8000");
        let script = "leaky -r 1k/s -j 2 --log log --resume in -- sh job";
        // The size limit has room for the log, but not for the output.
        let ran = sandbox.run(&format!("ulimit -f 8; {script} > /dev/full"));
        assert!(matches!(ran.status, 1 | 4), "{ran:?}");
        assert!(
            ran.err.contains("line 1:") && ran.err.contains("output"),
            "{ran:?}"
        );
        assert_eq!(sandbox.events("summary")[0]["delivered"], 0);

        assert_eq!(sandbox.run(script).ends(4, "line 1:").out, "");
        assert_eq!(sandbox.read("ran"), "a\n");
    }

    #[test]
    fn a_full_stderr_stops_no_job() {
        for jobs in [1, 2] {
            let ran = Sandbox::new().run(&format!(
                "seq 6 | leaky -r 1k/s -j {jobs} -- sh -c 'echo note >&2; echo $1' sh 2> /dev/full"
            ));
            assert_eq!(sorted(&ran.has_status(0).out), Vec::from_iter(1..=6));
        }
    }
}
