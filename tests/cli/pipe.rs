//! Lines in, the same lines out, at the rate.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::sandbox::{Sandbox, assert_takes, pause, seq, until, within};

#[test]
fn lines_leave_as_fast_as_the_limits_allow_and_no_faster() {
    for (count, limits, seconds) in [
        (11, "-r 20/s", 0.5),
        (30_001, "-r 100k/s", 0.29),
        (9, "-r 10/s -b 5", 0.4),
        (7, "--quota 3/200ms", 0.4),
        (7, "-r 1000/s --quota 3/200ms -c 0", 0.4),
        (5, "-r 20B/s", 0.4),
    ] {
        let ran = Sandbox::new().run(&format!("seq {count} | leaky {limits}"));
        assert_eq!(ran.ends_silently(0).out, seq(1..=count));
        println!("timing {limits}");
        ran.takes(seconds);
    }
}

/// The waits are long so that oversleeping by half exceeds the allowance for a busy machine.
#[test]
fn long_waits_end_on_time() {
    let ran = Sandbox::new().run("seq 4 | leaky -r 1/2s");
    ran.ends_silently(0).takes(6.0);
    assert_eq!(ran.out, seq(1..=4));
}

#[test]
fn the_first_line_and_the_exit_wait_for_no_interval() {
    assert_eq!(Sandbox::new().output("echo a | leaky -r 1/h"), "a\n");
    assert_eq!(Sandbox::new().output("leaky -r 1/h < /dev/null"), "");
}

#[test]
fn neither_idling_nor_a_suspend_earns_credit() {
    let sandbox = Sandbox::new();
    for suspend in [false, true] {
        let mut leaky = sandbox.start("exec leaky -r 50/s");
        let (mut stdin, mut lines) = (
            leaky.0.stdin.take().unwrap(),
            BufReader::new(leaky.0.stdout.take().unwrap()).lines(),
        );
        stdin.write_all(b"first\n").unwrap();
        lines.next();
        if suspend {
            leaky.signal(Signal::STOP);
        }
        pause(400);
        let start = Instant::now();
        stdin.write_all(seq(1..=11).as_bytes()).unwrap();
        leaky.signal(Signal::CONT);
        assert_eq!(lines.nth(10).unwrap().unwrap(), "11");
        assert_takes(start.elapsed(), 0.195);
    }
}

#[test]
fn time_spent_stopped_counts_towards_a_wait() {
    for limit in ["--quota 1/2s", "-r 1/2s"] {
        let sandbox = Sandbox::new();
        let leaky = sandbox.start(&format!("exec leaky {limit} < <(seq 3) > out"));
        until(|| !sandbox.read("out").is_empty());
        pause(100);
        leaky.signal(Signal::STOP);
        pause(2000);
        leaky.signal(Signal::CONT);
        within(0.0, || sandbox.read("out") != seq(1..=1));
        pause(100);
        assert_eq!(sandbox.read("out"), seq(1..=2), "{limit}");
    }
}

#[test]
fn a_last_line_with_no_terminator_costs_the_same_with_a_key() {
    for key in ["", "-c 10", "-k 1"] {
        let script = format!("printf abcd | leaky {key} --quota 4B/h");
        assert_eq!(Sandbox::new().output(&script), "abcd");
        let script = format!("printf abcd > in; leaky {key} --quota 4B/h in");
        assert_eq!(Sandbox::new().output(&script), "abcd");
    }
}

#[test]
fn any_bytes_pass_untouched() {
    let sandbox = Sandbox::new();
    let input = [
        b"\xEF\xBB\xBFa\r\n\n\r\n\xFF\xFE\0\n",
        &b"x".repeat(10_000_000)[..],
        b"\nb\nno newline",
    ]
    .concat();
    sandbox.write("in", &input);
    for script in [
        "leaky -r 1000 in > out",
        "cat in | leaky -r 1000 | cat > out",
        "leaky -r 1000 --log log in | cat > out",
        "leaky -0 -r 1k/s < in | cat > out",
    ] {
        sandbox.output(&format!("{script} && cmp in out"));
    }
}

#[test]
fn a_non_blocking_socket_gets_every_byte() {
    let sandbox = Sandbox::new();
    let input = seq(1..100_000) + &"x".repeat(1_000_000);
    sandbox.write("in", &input);
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let leaky = std::process::Command::new(env!("CARGO_BIN_EXE_leaky"))
        .args(["-r", "1G/s"])
        .arg(sandbox.path("in"))
        .stdout(OwnedFd::from(theirs))
        .spawn();
    pause(100);
    let mut output = String::new();
    ours.read_to_string(&mut output).unwrap();
    assert!(leaky.unwrap().wait().unwrap().success() && output == input);
}

#[test]
fn files_are_read_in_order_and_each_ends_its_last_line() {
    let script = "printf a > a; : > empty; printf 'c\\nd' > c; echo b | leaky -r 1k/s a empty - c";
    assert_eq!(Sandbox::new().output(script), "a\nb\nc\nd");
}

#[test]
fn nul_ends_lines_and_newlines_are_data() {
    let ran = Sandbox::new()
        .run(r"printf 'a\nb\0c\0d' | leaky -0 -r 1/h -c 0 -o drop --spill spill; cat spill");
    assert_eq!(ran.ends(0, "1 delivered, 2 dropped").out, "a\nb\0c\0d\0");
}

#[test]
fn a_sudden_thousand_lines_yield_the_capacity_and_one() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=1000));
    let run = |options| sandbox.run(&format!("cat in | leaky -r 100/s -c 30 {options}"));
    assert_eq!(
        run("-o drop")
            .ends(0, "1000 lines read: 31 delivered, 969 dropped")
            .out,
        seq(1..=31)
    );
    assert_eq!(
        run("-o FAIL -q").ends(3, "rate limit exceeded").out,
        seq(1..=31)
    );
    assert_eq!(
        run("-o drop-oldest").ends(0, "969 dropped").out,
        seq([1].into_iter().chain(971..=1000))
    );
    assert_eq!(run("-o drop").err.lines().count(), 2);
    assert_eq!(run("-o drop -q").err, "");
}

#[test]
fn fail_closes_the_input_while_it_still_delivers() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("exec leaky -r 1/h -c 1 -o fail");
    let mut stdin = leaky.0.stdin.take().unwrap();
    while stdin.write_all(b"line\n").is_ok() {}
    assert!(leaky.0.try_wait().unwrap().is_none());
}

#[test]
fn block_stops_reading_when_the_bucket_is_full() {
    // This is room for the pipe and a few reads, and far less than the input on offer.
    const MOST_BYTES: usize = 1 << 20;
    let sandbox = Sandbox::new();
    // With a small capacity the channel would run out of slots, and so stop even a reader that
    // never waits for room.
    let mut leaky = sandbox.start("exec leaky -r 1/h -c 1000 > out");
    let mut stdin = leaky.0.stdin.take().unwrap();
    stdin.write_all(b"first\n").unwrap();
    until(|| !sandbox.read("out").is_empty());

    // Offer lines until leaky has taken none for half a second.
    rustix::io::ioctl_fionbio(&stdin, true).unwrap();
    let lines = b"line\n".repeat(2000);
    let mut written = 0;
    let mut last_write = Instant::now();
    while last_write.elapsed() < Duration::from_millis(500) {
        match stdin.write(&lines) {
            Ok(count) => {
                written += count;
                last_write = Instant::now();
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => pause(2),
            Err(error) => panic!("leaky closed its input: {error}"),
        }
        assert!(written <= MOST_BYTES, "leaky keeps reading");
    }
}

#[test]
fn drop_keeps_reading_even_for_a_stuck_reader() {
    let sandbox = Sandbox::new();
    for policy in ["drop", "drop-oldest"] {
        let mut leaky = sandbox.start(&format!("exec leaky -r 1G/s -c 10 -o {policy}"));
        leaky
            .0
            .stdin
            .take()
            .unwrap()
            .write_all(&b"line\n".repeat(4_000_000))
            .unwrap();
    }
}

#[test]
fn a_line_past_64_mib_is_an_error_after_the_lines_before() {
    let ran = Sandbox::new().run("seq 3 | leaky -r 100/s - /dev/zero");
    assert_eq!(ran.ends(1, "line 4 is longer than 64 MiB").out, seq(1..=3));
    let longest = r"{ head -c 67108864 /dev/zero | tr '\0' x; echo; } | leaky -r 1 | wc -c";
    assert_eq!(Sandbox::new().output(longest).trim(), "67108865");
}

#[test]
fn a_resumed_run_also_delivers_the_lines_before_one_past_64_mib() {
    let sandbox = Sandbox::new();
    let resume = "leaky -r 1k/s --log log --resume jobs -- echo {}";
    sandbox.output(&format!("seq 1 > jobs; {resume}"));
    sandbox.output("{ seq 3; head -c 67108865 /dev/zero | tr '\\0' x; } > jobs");
    let ran = sandbox.run(resume);
    assert_eq!(ran.ends(1, "line 4 is longer than 64 MiB").out, seq(2..=3));
}

#[test]
fn a_bucket_with_256_mib_waiting_is_full() {
    let sandbox = Sandbox::new();
    let leaky = sandbox.start("exec leaky -r 1/h -c 1000 -o fail > /dev/null");
    let line = [&vec![b'x'; (8 << 20) - 1][..], b"\n"].concat();
    while leaky.0.stdin.as_ref().unwrap().write_all(&line).is_ok() {}
    until(|| {
        sandbox
            .read("err")
            .contains("rate limit exceeded at line 34")
    });
}

#[test]
fn a_bad_file_is_found_before_any_line_leaves() {
    for (file, cause) in [
        ("missing", "missing: No such file"),
        (".", "Is a directory"),
    ] {
        assert_eq!(
            Sandbox::new()
                .run(&format!("echo a | leaky -r 1 - {file}"))
                .ends(1, cause)
                .out,
            ""
        );
    }
}
