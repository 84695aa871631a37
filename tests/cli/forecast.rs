//! What progress says: the ETA, what holds the run, and the rate reached.

use rustix::process::Signal;

use crate::sandbox::{Sandbox, pause, seq, until, within};

/// Waits for the first whole line of progress, and returns it.
fn first_line(sandbox: &Sandbox) -> String {
    within(3.0, || sandbox.read("err").contains('\n'));
    sandbox.read("err").lines().next().unwrap().to_owned()
}

fn eta_seconds(line: &str) -> u64 {
    let (_, rest) = line.split_once("ETA ").expect(line);
    let clock = rest.split(',').next().unwrap();
    let parts = clock.split(':').map(|part| part.parse::<u64>().unwrap());
    parts.fold(0, |total, part| total * 60 + part)
}

/// Returns a sandbox with the file `in`, whose lines all have the same length.
fn with_lines(count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1000..1000 + count));
    sandbox
}

#[test]
fn the_eta_follows_a_quota_that_has_not_yet_bound() {
    let sandbox = with_lines(3000);
    let _leaky = sandbox.start("exec leaky -r 10/s --quota 100/h -p in > out");
    let line = first_line(&sandbox);
    assert_eq!((eta_seconds(&line) + 1800) / 3600, 29, "{line}");
}

#[test]
fn time_spent_stopped_does_not_lengthen_the_eta() {
    let sandbox = with_lines(1000);
    let leaky = sandbox.start("exec leaky -r 10/s -p in > out");
    until(|| sandbox.read("out").lines().count() >= 5);
    leaky.signal(Signal::STOP);
    pause(2000);
    leaky.signal(Signal::CONT);
    let line = first_line(&sandbox);
    assert!((95..=115).contains(&eta_seconds(&line)), "{line}");
}

#[test]
fn slow_commands_set_the_eta_and_are_named_as_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "0.1\n".repeat(1000));
    let _leaky = sandbox.start("exec leaky -r 500/s -p in -- sleep");
    let line = first_line(&sandbox);
    assert!((80..=250).contains(&eta_seconds(&line)), "{line}");
    assert!(line.ends_with("held by jobs"), "{line}");
}

#[test]
fn a_slow_reader_is_named_as_the_cause() {
    let sandbox = with_lines(3000);
    let mut script =
        sandbox.start_group("leaky -r 500/s -p in | while read -r line; do sleep 0.005; done");
    let line = first_line(&sandbox);
    script.signal_group(Signal::TERM);
    script.wait();
    assert!(line.ends_with("held by reader"), "{line}");
    assert!(eta_seconds(&line) >= 10, "{line}");
}

#[test]
fn a_long_wait_names_its_limit_and_its_end() {
    let sandbox = with_lines(200);
    let _leaky = sandbox.start("exec leaky -r 1000/s --quota 100/h -p in > out");
    let line = first_line(&sandbox);
    let cause = "held by limit (quota 100/h) until ";
    let (_, end) = line.split_once(cause).expect(&line);
    assert!(end.ends_with(" UTC"), "{line}");
    assert_eq!(end.matches(':').count(), 2, "{line}");
}

#[test]
fn the_summary_gives_the_time_and_the_rate_reached() {
    let ran = Sandbox::new().run("seq 21 | leaky -p -r 10/s");
    ran.ends(0, "leaky: took ");
    let (_, summary) = ran.err.split_once("leaky: took ").unwrap();
    let (seconds, rest) = summary.split_once(" s at ").unwrap();
    let (rate, _) = rest.split_once("/s").unwrap();
    let seconds: f64 = seconds.parse().unwrap();
    let rate: f64 = rate.parse().unwrap();
    assert!(seconds >= 2.0, "{summary}");
    assert!((19.0..=22.0).contains(&(seconds * rate)), "{summary}");
}

#[test]
fn a_size_in_either_unit_gives_a_pipe_its_eta_under_a_limit_in_either() {
    // The input is 1000 lines of 5 bytes, which take 100 seconds.
    // A size with no unit counts bytes in a stream, and lines in any other run.
    let runs = [("10/s", "1000"), ("50B/s", "5k"), ("50B/s -c 100", "1k")].map(|(rate, bare)| {
        [bare, "1000lines", "5kB"].map(|size| {
            let sandbox = with_lines(1000);
            let script = format!("exec leaky -r {rate} -p -s {size} < <(cat in) > out");
            (sandbox.start(&script), sandbox, script)
        })
    });
    for (_leaky, sandbox, script) in runs.iter().flatten() {
        let line = first_line(sandbox);
        assert!((92..=125).contains(&eta_seconds(&line)), "{script}: {line}");
        assert!(line.contains("%, "), "{script}: {line}");
    }
}

#[test]
fn a_wrong_size_changes_nothing_else() {
    for rate in ["1000/s", "10kB/s"] {
        for size in ["0", "3", "1G", "2B", "1.3GiB"] {
            let ran = Sandbox::new().run(&format!("seq 20 | leaky -r {rate} -p -s {size}"));
            assert_eq!(ran.has_status(0).out, seq(1..=20));
        }
    }
}
