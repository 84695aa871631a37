//! Limits that change, and pauses, at random moments.

use std::time::Duration;

use fastrand::Rng;

use super::simulation::{Line, Noise, Steer, simulate};
use crate::cli::Config;

fn at(millis: u64, steer: Steer) -> (Duration, Steer) {
    (Duration::from_millis(millis), steer)
}

fn limits(arguments: &str) -> Steer {
    Steer::Limits(Config::of(arguments).rules)
}

fn times(arguments: &str, lines: usize, steering: Vec<(Duration, Steer)>) -> Vec<u128> {
    let outcome = simulate(
        arguments,
        &vec![Line::default(); lines],
        Noise {
            steering,
            ..Noise::default()
        },
    );
    outcome
        .departures
        .iter()
        .map(|(_, time)| time.as_millis())
        .collect()
}

#[test]
fn a_change_takes_hold_at_once_even_in_a_long_wait() {
    assert_eq!(
        times("-r 1/h", 3, vec![at(5000, limits("-r 10/s"))]),
        [0, 5099, 5200]
    );
    let per_key = limits("-k 1 -r 1/s/key");
    assert_eq!(
        times("-k 1 -r 1/h/key", 2, vec![at(5000, per_key)]),
        [0, 5999]
    );
}

#[test]
fn what_was_spent_under_a_quota_still_counts() {
    let raised = vec![at(1000, limits("--quota 3/10s"))];
    assert_eq!(times("--quota 2/10s", 4, raised), [0, 0, 1000, 10_000]);
}

/// Sends lines at the given seconds, changes the limits at half a second, and counts what is lost.
fn lost(arguments: &str, change: &str, arrivals: &[(u64, usize)]) -> usize {
    let mut lines = Vec::new();
    for &(second, count) in arrivals {
        let line = Line {
            arrival: Duration::from_secs(second),
            ..Line::default()
        };
        lines.extend(vec![line; count]);
    }
    let noise = Noise {
        steering: vec![at(500, limits(change))],
        ..Noise::default()
    };
    simulate(arguments, &lines, noise).lost.len()
}

#[test]
fn a_capacity_in_time_follows_the_rate() {
    // One line leaves at once, and the capacity's worth wait.
    for (arguments, change, capacity) in [
        ("-r 1000/s -c 5s", "-r 10/s", 50),
        ("-r 10/s -c 5s", "-r 100/s", 500),
        ("-r 1000/s", "-r 10/s", 300),
        ("--quota 1000/s", "-r 10/s", 300),
        ("-r 1000/s -c 5s -k 1", "-r 10/s", 50),
        ("-r 1000/s -c 5s", "-r 1/m", 1),
        ("-r 1/m -c 5s", "-r 10/s", 50),
        ("-r 1000/s -c 70", "-r 10/s", 70),
    ] {
        for policy in ["drop", "drop-oldest", "fail"] {
            let arguments = format!("{arguments} -o {policy}");
            let kept = 1000 - lost(&arguments, change, &[(1, 1000)]);
            assert_eq!(kept, 1 + capacity, "{arguments}, then {change}");
        }
    }
}

#[test]
fn only_drop_oldest_drops_waiting_lines_to_fit() {
    // By the change 50 lines have left. Ten more come before the new rate lets another go.
    for (policy, dropped) in [
        ("block", 0),
        ("drop", 10),
        ("fail", 10),
        ("drop-oldest", 310),
    ] {
        let arguments = format!("-r 100/s -c 5s -o {policy}");
        let lost = lost(&arguments, "-r 10/s", &[(0, 400), (1, 10)]);
        assert_eq!(lost, dropped, "{policy}");
    }
}

#[test]
fn a_pause_earns_no_burst() {
    let pause = vec![at(50, Steer::Pause), at(9000, Steer::Unpause)];
    assert_eq!(times("-r 10/s -b 3", 6, pause), [0, 0, 0, 9000, 9100, 9200]);
}

#[test]
fn no_window_is_over_the_loosest_limit_in_force_during_it() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (option, scope) = (
            random.choice(["--rate", "--quota"]).unwrap(),
            random.choice(["", "/key"]).unwrap(),
        );
        let arguments = |amount| format!("-k 1 {option} {amount}/s{scope}");
        let first = random.u64(1..40);
        let mut in_force = vec![(0, first)];
        let (mut steering, mut pauses) = (Vec::new(), Vec::new());
        let mut time = 0;
        for _ in 0..8 {
            time += random.u64(1..1500);
            if random.u8(..4) == 0 {
                let end = time + random.u64(1..3000);
                steering.extend([at(time, Steer::Pause), at(end, Steer::Unpause)]);
                pauses.push(Duration::from_millis(time + 1)..Duration::from_millis(end));
                time = end;
            } else {
                let amount = random.u64(1..40);
                steering.push(at(time, limits(&arguments(amount))));
                in_force.push((time, amount));
            }
        }
        let noise = Noise {
            seed,
            steering,
            lateness: Duration::from_micros(500),
            ..Noise::default()
        };
        let departures = simulate(&arguments(first), &[Line::default(); 300], noise).departures;

        assert_eq!(departures.len(), 300);
        for (index, &(_, start)) in departures.iter().enumerate() {
            assert!(
                !pauses.iter().any(|pause| pause.contains(&start)),
                "seed {seed}: a line left in a pause"
            );
            let end = start + Duration::from_secs(1);
            let inside = departures[index..]
                .iter()
                .take_while(|(_, time)| *time < end)
                .count() as u64;
            let from = in_force
                .partition_point(|&(since, _)| Duration::from_millis(since + 1) <= start)
                .max(1)
                - 1;
            let during = in_force[from..]
                .iter()
                .take_while(|&&(since, _)| Duration::from_millis(since) < end);
            let loosest = during.map(|&(_, amount)| amount).max().unwrap();
            assert!(
                inside <= loosest,
                "seed {seed}: {inside} lines from {start:?}"
            );
        }
    }
}
