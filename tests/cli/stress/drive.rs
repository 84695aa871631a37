//! Runs a case: feeds the input, reads the output and disturbs the run.

use std::io::{Read, Write};
use std::process::{ChildStdin, ChildStdout};
use std::thread;
use std::time::Instant;

use fastrand::Rng;
use rustix::process::Signal;

use super::case::{Action, Case, Consumer, JOB};
use crate::sandbox::{Running, Sandbox, pause, within};

/// A run that takes longer than this many seconds has hung.
const TIMEOUT: f64 = 12.0;

/// What a run has left behind.
pub struct Outcome {
    pub sandbox: Sandbox,
    pub status: i32,
    pub out: String,
}

pub fn run(case: &Case) -> Outcome {
    let sandbox = Sandbox::new();
    sandbox.write("in", case.input());
    sandbox.write("job", JOB);
    let mut run = sandbox.start(&format!("exec {}", case.command_line()));
    let stdin = run.0.stdin.take().unwrap();
    let stdout = run.0.stdout.take().unwrap();
    let (status, out) = thread::scope(|scope| {
        // A panic drops the run, which kills it and so frees the two threads.
        let mut run = run;
        if case.is_piped {
            scope.spawn(|| feed(case, stdin));
        }
        let consumer = scope.spawn(|| consume(case, stdout));
        disturb(case, &sandbox, &mut run);
        (await_end(&sandbox, &mut run), consumer.join().unwrap())
    });
    Outcome {
        sandbox,
        status,
        out,
    }
}

/// Writes the input in a few pieces, which need not end where lines do.
fn feed(case: &Case, mut stdin: ChildStdin) {
    let mut rng = Rng::with_seed(case.seed + 1);
    let input = case.input();
    let size = input.len().div_ceil(rng.usize(1..20));
    for piece in input.as_bytes().chunks(size) {
        if stdin.write_all(piece).is_err() {
            return;
        }
        pause(rng.u64(..15));
    }
}

fn consume(case: &Case, stdout: ChildStdout) -> String {
    let mut rng = Rng::with_seed(case.seed + 2);
    let mut stdout = match case.consumer {
        Consumer::LeavesAfter(bytes) => stdout.take(bytes as u64),
        _ => stdout.take(u64::MAX),
    };
    let mut out = String::new();
    if case.consumer == Consumer::Stalling {
        for _ in 0..3 {
            let bytes = rng.u64(..=case.input().len() as u64 / 3);
            let mut part = stdout.by_ref().take(bytes);
            part.read_to_string(&mut out).unwrap();
            pause(rng.u64(..100));
        }
    }
    stdout.read_to_string(&mut out).unwrap();
    out
}

pub fn has_ended(run: &mut Running) -> bool {
    run.0.try_wait().unwrap().is_some()
}

/// Returns the run's exit status, or fails with all that is known of a run that hangs.
pub fn await_end(sandbox: &Sandbox, run: &mut Running) -> i32 {
    let start = Instant::now();
    while !has_ended(run) {
        if start.elapsed().as_secs_f64() > TIMEOUT {
            let status = sandbox.run(&format!("leaky status {} --json", run.pid()));
            panic!("it hangs: {status:?}\n{}", sandbox.read("err"));
        }
        pause(2);
    }
    run.wait()
}

fn disturb(case: &Case, sandbox: &Sandbox, run: &mut Running) {
    if case.actions.is_empty() {
        return;
    }
    let pid = run.pid();
    // A verb may be refused, or come after the end of the run.
    let steer = |verb: &str| {
        let ran = sandbox.run(&format!("leaky {verb} {pid}"));
        assert!(ran.status <= 2, "{verb}: {ran:?}");
        ran.status == 0
    };
    // A run that answers has its signal handlers in place.
    within(TIMEOUT, || has_ended(run) || steer("status"));

    let mut rng = Rng::with_seed(case.seed + 3);
    for action in &case.actions {
        pause(rng.u64(..30));
        if has_ended(run) {
            return;
        }
        match *action {
            Action::Report => run.signal(Signal::USR1),
            Action::End(signal) => run.signal(signal),
            Action::Suspend => {
                run.signal(Signal::STOP);
                pause(rng.u64(..50));
                run.signal(Signal::CONT);
            }
            Action::Pause => _ = steer("pause"),
            Action::Unpause => _ = steer("unpause"),
            Action::SetRate(rate) => _ = steer(&format!("set --rate {rate}/s")),
        }
    }
}
