//! What `wait` costs, and how soon `set` takes effect.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::bench::{Bench, row};

pub fn all(bench: &Bench) {
    wait(bench);
    let mut times: Vec<_> = (0..9).map(|_| time_to_new_rate(bench)).collect();
    times.sort_by(f64::total_cmp);
    row("From `set` to the new rate", times[4], " ms", &[]);
}

fn wait(bench: &Bench) {
    bench.urls("one", 1);
    let leaky = |arguments: &str| {
        let mut command = bench.command(bench.find("leaky")?);
        command.args(arguments.split(' '));
        Some(command)
    };
    let commands = vec![leaky("wait --shared x -r 1G/s"), leaky("-r 10/s one")];
    let times = bench.race(1001, commands);
    let (wait, start_up) = (times[0].unwrap(), times[1].unwrap());
    row("`wait` that need not wait, file", wait, " ms", &[]);
    row("`wait` over leaky's start-up", wait / start_up, "x", &[]);
}

/// Returns the milliseconds from starting `set` to the second line of a run at one line an hour.
fn time_to_new_rate(bench: &Bench) -> f64 {
    bench.urls("two", 2);
    let mut command = bench.command("leaky");
    command.args(["-r", "1/h", "two"]).stdout(Stdio::piped());
    let mut run = command.spawn().unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    // A run does not listen in its first moments.
    std::thread::sleep(Duration::from_millis(100));

    let mut command = bench.command("leaky");
    command.args(["set", &run.id().to_string(), "-r", "1000/s"]);
    let start = Instant::now();
    if !command.status().unwrap().success() {
        run.kill().unwrap();
    }
    let second_line = lines.next();
    let elapsed = start.elapsed();
    run.wait().unwrap();
    assert!(second_line.is_some(), "{command:?} failed");
    elapsed.as_secs_f64() * 1e3
}
