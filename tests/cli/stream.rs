//! With only limits in bytes, the input is a stream that has no lines.

use std::io::{Read, Write};

use rustix::process::Signal;

use crate::sandbox::{Sandbox, assert_can_take, pause, until, within};

fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

#[test]
fn any_input_takes_the_time_that_its_bytes_need() {
    let sandbox = Sandbox::new();
    for input in [
        vec![0; 500_000],
        random_bytes(500_000),
        b"some text\r".repeat(50_000),
        [b"x".repeat(499_999), b"\n".to_vec()].concat(),
    ] {
        sandbox.write("in", input);
        assert_can_take(0.48, || {
            let ran = sandbox.run("cat in | leaky -r 1MB/s | cmp - in");
            ran.ends_silently(0).elapsed
        });
    }
}

#[test]
fn files_are_joined_as_cat_joins_them() {
    let sandbox = Sandbox::new();
    sandbox.write("a", b"\xFF\xFEno newline");
    sandbox.write("empty", "");
    sandbox.write("b", random_bytes(3_000_000));
    sandbox.output(
        "printf middle | cat a empty - b a > expected; printf middle | leaky -r 1GB/s a empty - b \
         a | cmp - expected",
    );
}

#[test]
fn whatever_needs_lines_keeps_them() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "a");
    for (options, expected) in [
        ("", "aa"),
        ("--quota 1MB/m -b 1kB --spill spill", "aa"),
        ("-r 1k/s", "a\na"),
        ("-k 1", "a\na"),
        ("-c 10", "a\na"),
        ("-o drop", "a\na"),
        ("--log log", "a\na"),
        ("-0", "a\0a"),
    ] {
        let output = sandbox.output(&format!("leaky -r 1MB/s {options} a a"));
        assert_eq!(output, expected, "{options}");
    }
}

#[test]
fn a_stream_has_no_longest_line() {
    let script = "head -c 70000000 /dev/zero | leaky -r 100GB/s | wc -c";
    assert_eq!(Sandbox::new().output(script).trim(), "70000000");
}

#[test]
fn nothing_waits_for_a_newline() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("exec leaky -r 1kB/s > out");
    let mut stdin = leaky.0.stdin.take().unwrap();
    stdin.write_all(b"login: ").unwrap();
    within(0.1, || sandbox.read("out") == "login: ");
}

#[test]
fn a_quota_splits_a_stream_and_refuses_nothing() {
    let ran = Sandbox::new().run("echo abcdefghi | leaky --quota 4B/300ms");
    assert_eq!(ran.ends_silently(0).takes(0.6).out, "abcdefghi\n");
}

#[test]
fn a_stop_names_the_byte_to_continue_at_and_spills_raw_bytes() {
    let sandbox = Sandbox::new();
    let input = random_bytes(900);
    sandbox.write("in", &input);
    let mut leaky = sandbox.start("exec leaky -r 100B/s --spill spill in > out");
    until(|| sandbox.read("out").len() >= 10);
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait(), 143);

    sandbox.output("cat out spill | cmp - in");
    let delivered = sandbox.path("out").metadata().unwrap().len();
    let err = sandbox.read("err");
    let counts = format!("900 bytes read: {delivered} delivered");
    assert!(err.contains(&counts), "{err}");
    let next = format!("continue at byte {}", delivered + 1);
    assert!(err.contains(&next), "{err}");
}

#[test]
fn a_stream_between_pipes_arrives_whole_and_in_time() {
    let sandbox = Sandbox::new();
    sandbox.write("in", random_bytes(6_000_000));
    assert_can_take(0.29, || {
        let ran = sandbox.run("cat in | leaky -p -r 20MB/s | cmp - in");
        ran.ends(0, "6000000 bytes read: 6000000 delivered").elapsed
    });
    sandbox.output("cat in | leaky -r 100GB/s | { sleep 1.2; cmp - in; }");
}

/// The consumer takes 1000 bytes, and leaves the rest in the pipe until leaky has gone.
#[cfg(target_os = "linux")]
#[test]
fn a_stop_between_pipes_names_the_first_byte_that_the_consumer_lacks() {
    let sandbox = Sandbox::new();
    let input = random_bytes(60_000);
    let mut leaky = sandbox.start("exec leaky -r 1MB/s");
    let (mut stdin, mut stdout) = (
        leaky.0.stdin.take().unwrap(),
        leaky.0.stdout.take().unwrap(),
    );
    stdin.write_all(&input).unwrap();
    let mut got = vec![0; 1000];
    stdout.read_exact(&mut got).unwrap();
    pause(100);
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait(), 143);

    stdout.read_to_end(&mut got).unwrap();
    assert!(got == input[..1000]);
    let err = sandbox.read("err");
    assert!(err.contains("continue at byte 1001"), "{err}");
}

#[test]
fn an_endless_stream_is_read_only_a_little_ahead() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("exec leaky -r 1MB/s --spill spill /dev/zero");
    let mut stdout = leaky.0.stdout.take().unwrap();
    stdout.read_exact(&mut [0; 1]).unwrap();
    pause(300);
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait(), 143);
    // The bucket holds 4 MiB, and a little more is on its way there.
    let spilled = sandbox.path("spill").metadata().unwrap().len();
    assert!((1..8 << 20).contains(&spilled), "{spilled}");
}

#[test]
fn progress_and_the_summary_count_bytes() {
    let ran = Sandbox::new().run("head -c 600000 /dev/zero > in; leaky -p -r 400kB/s in > out");
    ran.ends(0, "%, ETA 0:00:0").ends(0, " kB/s");
    ran.ends(0, "600000 bytes read: 600000 delivered");
}

#[test]
fn a_reader_that_is_ignored_may_wait_until_leaky_has_exited() {
    let script = "head -c 200 /dev/zero | { timeout 9 leaky -r 1kB/s --ignore-reader; touch done; } \
                  | { until test -e done; do sleep 0.02; done; wc -c; }";
    assert_eq!(Sandbox::new().output(script).trim(), "200");
}

#[test]
fn a_stream_at_its_limit_is_held_by_the_limit() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("exec leaky -r 1MB/s < <(cat /dev/zero) > >(cat > out)");
    until(|| sandbox.read("out").len() > 500_000);
    let is_held_by_limit = |_: &u32| sandbox.status(leaky.pid())["held_by"] == "limit";
    let samples = (0..40).filter(is_held_by_limit).count();
    assert!(samples >= 36, "{samples} of 40");
    leaky.signal(Signal::TERM);
    leaky.wait();
}

#[test]
fn the_rate_is_zero_while_the_reader_has_stalled() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("exec leaky -r 1MB/s /dev/zero");
    let mut stdout = leaky.0.stdout.take().unwrap();
    stdout.read_exact(&mut vec![0; 500_000]).unwrap();
    pause(4000);
    let status = sandbox.status(leaky.pid());
    assert_eq!(status["held_by"], "reader");
    assert_eq!(status["byte_rate"], 0.0, "{status}");
}
