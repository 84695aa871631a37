//! Under a limit in bytes, a long line leaves in pieces.

use std::time::Instant;

use rustix::process::Signal;

use crate::sandbox::{Sandbox, pause, until};

fn line(letter: &str, bytes: usize) -> String {
    letter.repeat(bytes - 1) + "\n"
}

#[test]
fn a_long_line_is_never_ahead_of_the_rate() {
    let sandbox = Sandbox::new();
    let input = line("x", 10_000);
    sandbox.write("in", &input);
    let start = Instant::now();
    let mut leaky = sandbox.start("exec leaky -r 10kB/s -r 1/h in > out");
    let mut saw_a_part = false;
    until(|| {
        let written = sandbox.read("out").len();
        let allowed = start.elapsed().as_secs_f64() * 10_000.0 + 150.0;
        assert!(written as f64 <= allowed, "{written} bytes came too soon");
        saw_a_part |= (1..input.len()).contains(&written);
        written == input.len()
    });
    assert!(saw_a_part);
    assert_eq!(leaky.wait(), 0);
}

#[test]
fn no_other_line_comes_between_the_pieces() {
    let sandbox = Sandbox::new();
    let input = ["a", "b", "c"].map(|key| format!("{key} {}", line(key, 9_998)));
    sandbox.write("in", input.concat());
    let ran = sandbox.run("leaky -k 1 -r 100kB/s in");
    ran.ends_silently(0).takes(0.28);
    assert!(ran.out == input.concat());
}

#[test]
fn a_long_line_counts_as_a_line_when_its_terminator_leaves() {
    let sandbox = Sandbox::new();
    sandbox.write("in", line("x", 5_000) + "y\n");
    let ran = sandbox.run("leaky -r 10kB/s -r 2/s in > out; cmp in out");
    ran.ends_silently(0).takes(0.98);
}

#[test]
fn a_stop_names_the_line_that_it_cut_and_spills_it_whole() {
    let sandbox = Sandbox::new();
    let owed = line("x", 10_000) + "last\n";
    sandbox.write("in", format!("first\n{owed}"));
    let mut leaky = sandbox.start("exec leaky -r 1kB/s -c 10 --spill spill in > out");
    until(|| sandbox.read("out").contains('x'));
    pause(50);
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait(), 143);

    assert!(sandbox.read("spill") == owed, "line 2 was not spilled");
    let err = sandbox.read("err");
    assert!(err.contains("3 lines read: 1 delivered"), "{err}");
    assert!(err.contains("line 2"), "{err}");
}

#[test]
fn a_stop_takes_a_cut_line_out_of_a_file_unless_another_program_wrote_in_between() {
    for other in ["", "OTHER"] {
        let sandbox = Sandbox::new();
        sandbox.write("in", line("a", 5000));
        sandbox.write("out", "first\n");
        let mut run = sandbox.start("exec leaky -r 100B/s -c 10 in >> out 2> err");
        until(|| sandbox.read("out").ends_with("aaaaaaaa"));
        sandbox.output(&format!("printf '{other}' >> out"));
        until(|| sandbox.read("out").contains(&format!("{other}a")));
        run.signal(Signal::TERM);
        run.wait();
        if other.is_empty() {
            assert_eq!(sandbox.read("out"), "first\n");
        } else {
            assert!(sandbox.read("out").contains(other));
            assert!(sandbox.read("err").contains("line 1 went out only in part"));
        }
    }
}

#[test]
fn a_burst_that_covers_a_line_lets_it_go_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("in", line("x", 1_000));
    let ran = sandbox.run("leaky -r 100B/s -b 1kB -c 10 in | cmp - in");
    ran.ends_silently(0).takes(0.0);
}

#[test]
fn a_command_or_a_limit_by_key_takes_a_line_whole_with_one_notice() {
    let sandbox = Sandbox::new();
    let input = line("x", 150).repeat(2);
    sandbox.write("in", &input);
    for options in ["-r 100B/100ms in -- echo", "-k 1 -r 100B/100ms/key in"] {
        let ran = sandbox.run(&format!("leaky {options}"));
        assert_eq!(ran.has_status(0).takes(0.14).out, input);
        assert_eq!(ran.err.matches("costs more than").count(), 1, "{ran:?}");
    }
}
