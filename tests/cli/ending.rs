//! However a run ends, every line read is delivered or spilled: once, and whole.

use std::io::{Read, Write};

use fastrand::Rng;
use rustix::process::Signal;

use crate::sandbox::{Sandbox, pause, seq, sorted, until};

#[derive(Clone, Copy, Debug)]
enum End {
    Signal(Signal),
    ClosedReader,
    FullDisk,
}

fn end_at_random(policy: &str, end: End, random: &mut Rng) {
    let sandbox = Sandbox::new();
    let width = random.choice([1, 30, 3000]).unwrap();
    let input: String = (1..)
        .map(|n| format!("{n:width$}\n"))
        .take(4_000_000 / (width + 6))
        .collect();
    sandbox.write("in", input);
    let rate = random.choice(["300/s", "20k/s", "1G/s"]).unwrap();
    let more = random.choice(["", "--ignore-reader", "-k 1"]).unwrap();
    // The input stays open, so that only the chosen end can end the run, apart from `fail`.
    let leaky = format!("exec leaky -p -r {rate} -c 50 -o {policy} {more} in - --spill");
    let script = match end {
        // The size limit would apply to a spill file too, but not to a pipe.
        End::FullDisk => {
            format!(
                "exec 3> >(cat > spill; touch spilled); ulimit -f {}; {leaky} /dev/fd/3 >> out",
                random.u32(1..4)
            )
        }
        _ => format!("touch spilled; {leaky} spill"),
    };
    sandbox.write("out", "\n".repeat(1000));
    let mut leaky = sandbox.start(&script);
    let mut stdout = leaky.0.stdout.take().unwrap();
    let mut taken = Vec::new();
    // A reader that stops somewhere, even in mid-line, and leaves leaky stuck.
    if !matches!(end, End::FullDisk) {
        taken.resize(random.usize(1..50), 0);
        stdout.read_exact(&mut taken).unwrap();
        pause(random.u64(..40));
    }
    let status = match end {
        End::Signal(signal) => {
            leaky.signal(signal);
            leaky.wait();
            stdout.read_to_end(&mut taken).unwrap();
            128 + signal.as_raw()
        }
        End::ClosedReader => {
            drop(stdout);
            taken.truncate(
                taken
                    .iter()
                    .rposition(|&byte| byte == b'\n')
                    .map_or(0, |at| at + 1),
            );
            141
        }
        End::FullDisk => {
            drop(leaky.0.stdin.take());
            leaky.wait();
            taken = sandbox.read("out")[1000..].into();
            1
        }
    };
    let ended = leaky.wait();
    until(|| sandbox.path("spilled").exists());
    let (delivered, spilled, err) = (
        String::from_utf8(taken).unwrap(),
        sandbox.read("spill"),
        sandbox.read("err"),
    );
    let case = format!("{script}, {end:?}, width {width}: {err}");
    if policy == "fail" && ended == 3 && matches!(end, End::ClosedReader) {
        // It had written its last line, and gone, before the reader left.
        return;
    }
    let outran = policy == "fail" && ended == 3
        || matches!(end, End::FullDisk) && policy != "block" && ended == 0;
    assert!(ended == status || outran, "{ended}: {case}");

    let both = [&*delivered, &*spilled].concat();
    assert!(
        both.split_inclusive('\n')
            .all(|line| line.len() > width && line.ends_with('\n')),
        "{case}"
    );
    let all = sorted(&both);
    assert!(all.iter().copied().eq(1..=all.len()), "{case}");
    let counts = format!(
        "{} lines read: {} delivered",
        all.len(),
        delivered.lines().count()
    );
    assert!(
        err.contains(&counts) && err.contains(&format!("; {} spilled", spilled.lines().count())),
        "{case}"
    );
}

fn every_end(policy: &str) {
    let random = &mut Rng::with_seed(policy.len() as u64 + u64::from(policy.as_bytes()[0]));
    let signals = [Signal::INT, Signal::TERM, Signal::HUP].map(End::Signal);
    for end in signals
        .into_iter()
        .chain([End::ClosedReader, End::FullDisk])
        .cycle()
        .take(15)
    {
        end_at_random(policy, end, random);
    }
}

#[test]
fn block_accounts_for_every_line() {
    every_end("block");
}

#[test]
fn drop_accounts_for_every_line() {
    every_end("drop");
}

#[test]
fn drop_oldest_accounts_for_every_line() {
    every_end("drop-oldest");
}

#[test]
fn fail_accounts_for_every_line() {
    every_end("fail");
}

#[test]
fn a_signal_during_a_read_says_where_to_continue_and_spills_no_half_line() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("exec leaky -r 1/h -c 5 --spill spill --log log > out");
    leaky
        .0
        .stdin
        .as_ref()
        .unwrap()
        .write_all(b"1\n2\n3\nhal")
        .unwrap();
    until(|| sandbox.events("accepted").len() == 3);
    leaky.signal(Signal::INT);
    assert_eq!((leaky.wait(), sandbox.read("spill")), (130, seq(2..=3)));
    assert_eq!(
        sandbox.read("err"),
        "leaky: stopped by SIGINT\nleaky: 3 lines read: 1 delivered, 2 undelivered; 2 \
         spilled\nleaky: the input was not read to its end; continue at line 2, or with the \
         spilled lines and then line 4\n"
    );
}

#[test]
fn a_stop_leaves_the_input_at_the_start_of_a_line() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=200_000));
    let script = "{ leaky -r 1/h --spill spill <&0 > out & until [ -s out ]; do sleep 0.01; done; \
                  kill $!; wait; cat > rest; } < in";
    sandbox.run(script).ends(0, "not read to its end");
    sandbox.output("cat out spill rest | cmp - in");
}

#[test]
fn a_stop_spills_little_more_than_the_capacity() {
    let sandbox = Sandbox::new();
    let urls: String = (1..=100_000)
        .map(|number| format!("https://example.com/items/{number}\n"))
        .collect();
    sandbox.write("in", urls);
    let mut leaky = sandbox.start("exec leaky -r 10/s -c 300 --spill spill < in > out");
    until(|| !sandbox.read("out").is_empty());
    pause(500);
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait(), 143);
    let spilled = sandbox.read("spill").lines().count();
    assert!((300..=500).contains(&spilled), "{spilled} lines spilled");
}

#[test]
fn a_line_too_long_for_the_pipe_is_named_and_spilled_whole_if_it_is_cut() {
    let sandbox = Sandbox::new();
    let input = "x".repeat(5_000_000) + "\nnext\n";
    sandbox.write("in", &input);
    let mut leaky = sandbox.start("exec leaky -r 1G/s --spill spill in");
    leaky
        .0
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0])
        .unwrap();
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait(), 143);
    assert!(
        sandbox.read("spill") == input
            && sandbox.read("err").contains("line 1 went out only in part")
    );
}

#[test]
fn a_closed_stdout_swallows_no_lines() {
    Sandbox::new()
        .run("seq 3 | leaky -r 1k/s >&-")
        .ends(1, "standard output is closed");
}

#[test]
fn nohup_is_respected() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("trap '' HUP; exec leaky -r 20/s < <(seq 5) > out");
    until(|| !sandbox.read("out").is_empty());
    leaky.signal(Signal::HUP);
    assert_eq!((leaky.wait(), sandbox.read("out")), (0, seq(1..=5)));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_under_any_file_stops_the_run() {
    for options in [
        "> /dev/full",
        "--log /dev/full",
        "-o drop --spill /dev/full",
    ] {
        Sandbox::new()
            .run(&format!("yes | leaky -r 1/h {options}"))
            .ends(1, "No space left on device");
    }
}
