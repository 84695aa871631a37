//! However a resumable batch is cut off, no command runs twice and no output is lost in silence.

use std::io::Read;

use fastrand::Rng;
use rustix::process::Signal;

use crate::sandbox::{Sandbox, pause, seq, sorted};

const LINES: usize = 200;

#[derive(Clone, Copy, Debug)]
enum Cut {
    /// Ctrl-C, which ends the reader too.
    Interrupt,
    Kill,
    ReaderLeaves,
    FullDisk,
}

/// What all the runs of one batch have written.
#[derive(Default)]
struct Written {
    out: String,
    err: String,
}

/// Reads up to `count` lines a byte at a time, so that the rest stays in the pipe.
fn take_lines(pipe: &mut impl Read, count: usize, taken: &mut String) {
    let mut left = count;
    let mut byte = [0];
    while left > 0 && pipe.read(&mut byte).unwrap() == 1 {
        taken.push(char::from(byte[0]));
        left -= usize::from(byte[0] == b'\n');
    }
}

fn run_and_cut(sandbox: &Sandbox, script: &str, cut: Cut, random: &mut Rng, written: &mut Written) {
    let redirection = match cut {
        Cut::FullDisk => "> /dev/full",
        _ => "",
    };
    let mut leaky = sandbox.start_group(&format!("{script} {redirection}"));
    let mut stdout = leaky.0.stdout.take().unwrap();
    take_lines(&mut stdout, random.usize(1..8), &mut written.out);
    pause(random.u64(..20));
    match cut {
        Cut::Interrupt => {
            // The reader goes first. Once leaky has exited, it cannot know what is left unread.
            drop(stdout);
            leaky.signal_group(Signal::INT);
        }
        Cut::Kill => {
            leaky.signal_group(Signal::KILL);
            stdout.read_to_string(&mut written.out).unwrap();
        }
        Cut::ReaderLeaves | Cut::FullDisk => drop(stdout),
    }
    leaky.wait();
    written.err += &sandbox.read("err");
}

/// Cuts a batch off twice in each way, in random order, and then runs it to its end.
fn run_batch(seed: u64, jobs: usize, cuts: &[Cut]) -> Written {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=LINES));
    sandbox.write("job", "echo $1 >> ran; sleep 0.005; echo $1");
    let script = format!("exec leaky -r 150/s -j {jobs} --log log --resume in -- sh job");
    let mut random = Rng::with_seed(seed);
    let mut cuts = cuts.repeat(2);
    random.shuffle(&mut cuts);

    let mut written = Written::default();
    for cut in cuts {
        run_and_cut(&sandbox, &script, cut, &mut random, &mut written);
    }
    let mut last = sandbox.run(&script);
    // A command that was being started at a kill holds the log for an instant more.
    while last.err.contains("another leaky") {
        last = sandbox.run(&script);
    }
    assert!(matches!(last.status, 0 | 4), "{last:?}");
    written.out += &last.out;
    written.err += &last.err;

    let ran = sorted(&sandbox.read("ran"));
    let twice = ran.windows(2).find(|pair| pair[0] == pair[1]);
    assert_eq!(twice, None, "a command ran twice");
    written
}

/// Tells whether a message names the line. The hint on where to continue does not count.
fn is_named(line: usize, err: &str) -> bool {
    let name = format!("line {line}");
    err.lines()
        .filter(|message| !message.contains("continue at"))
        .flat_map(|message| message.split(&name).skip(1))
        .any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
}

fn assert_output_arrives_once_or_is_named(seed: u64, jobs: usize) {
    let cuts = [Cut::Interrupt, Cut::Kill, Cut::ReaderLeaves, Cut::FullDisk];
    let Written { out, err } = run_batch(seed, jobs, &cuts);
    let arrived = sorted(&out);
    for line in 1..=LINES {
        let times = arrived.iter().filter(|&&number| number == line).count();
        assert!(
            times == 1 || is_named(line, &err) || times > 1 && err.contains("passed on before"),
            "the output of line {line} arrived {times} times: {err}"
        );
    }
}

#[test]
fn with_one_job_each_output_arrives_once_or_its_line_is_named() {
    assert_output_arrives_once_or_is_named(1, 1);
}

#[test]
fn with_several_jobs_each_output_arrives_once_or_its_line_is_named() {
    assert_output_arrives_once_or_is_named(2, 4);
}

#[test]
fn short_of_a_kill_all_output_arrives_once() {
    let written = run_batch(3, 4, &[Cut::Interrupt, Cut::ReaderLeaves, Cut::FullDisk]);
    assert_eq!(
        sorted(&written.out),
        Vec::from_iter(1..=LINES),
        "{}",
        written.err
    );
}
