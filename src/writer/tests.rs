//! The real writer, bucket and limiter together, in virtual time.

mod properties;
mod simulation;
mod steering;

use std::time::Duration;

use self::simulation::{Line, Noise, simulate};

fn sudden(count: usize) -> Vec<Line> {
    vec![Line::default(); count]
}

fn keyed(keys: &str) -> Vec<Line> {
    keys.bytes()
        .map(|key| Line {
            key: key.into(),
            ..Line::default()
        })
        .collect()
}

fn delivered(arguments: &str, lines: &[Line]) -> Vec<usize> {
    simulate(arguments, lines, Noise::default())
        .departures
        .iter()
        .map(|&(line, _)| line + 1)
        .collect()
}

#[test]
fn capacity_is_exact_and_a_line_that_may_leave_takes_no_place() {
    for (arguments, count) in [
        ("-r 10/s -c 300", 301),
        ("-r 1000/s -c 30", 31),
        ("-r 10/s -c 0", 1),
        ("-r 10/s -b 40 -c 300", 340),
        ("--quota 100/m -c 0", 100),
        ("-r 10/s -c 30 --log unused", 31),
        ("-r 10/s -c 30 -k 1", 31),
    ] {
        for policy in ["drop", "fail"] {
            let first = (1..=count).collect::<Vec<_>>();
            assert_eq!(
                delivered(&format!("{arguments} -o {policy}"), &sudden(1000)),
                first,
                "{arguments}"
            );
        }
    }
}

#[test]
fn drop_oldest_keeps_the_newest() {
    assert_eq!(
        delivered("-r 10/s -c 3 -o drop-oldest", &sudden(100)),
        [1, 98, 99, 100]
    );
    assert_eq!(
        delivered("-r 10/s -c 3 -o drop-oldest -k 1", &keyed("abcdefgh")),
        [1, 6, 7, 8]
    );
}

#[test]
fn the_meter_passes_only_what_conforms_on_arrival() {
    let lines = [0, 50, 101, 150, 199, 300].map(|ms| Line {
        arrival: Duration::from_millis(ms),
        ..Line::default()
    });
    assert_eq!(delivered("-r 10/s -c 0 -o drop", &lines), [1, 3, 6]);
    assert_eq!(
        delivered("-r 1/s/key -k 1 -c 0 -o drop", &keyed("aabacb")),
        [1, 3, 5]
    );
}

#[test]
fn the_meter_passes_a_cheap_line_after_dropping_a_costly_one() {
    let lines = [6, 6, 4, 1].map(|points| Line {
        points,
        ..Line::default()
    });
    for limit in ["10points/s", "10points/s/key -k 2"] {
        assert_eq!(
            delivered(&format!("--quota {limit} --cost 1 -c 0 -o drop"), &lines),
            [1, 3]
        );
    }
}

#[test]
fn the_meter_judges_by_the_limits_alone() {
    let stall = Duration::ZERO..Duration::from_millis(450);
    let noise = || Noise {
        stalls: vec![stall.clone()],
        room: Some(1),
        ..Noise::default()
    };
    let outcome = simulate("-k 1 -r 1/m/key -c 0 -o drop", &keyed("abca"), noise());
    assert_eq!((outcome.delivered, outcome.lost), (vec![0, 1, 2], vec![3]));

    let lines = [0, 50, 150, 300].map(|ms| Line {
        arrival: Duration::from_millis(ms),
        ..Line::default()
    });
    let departures = simulate("-r 10/s -c 0 -o drop", &lines, noise()).departures;
    let left: Vec<_> = departures
        .iter()
        .map(|(line, time)| (*line, time.as_millis()))
        .collect();
    assert_eq!(left, [(0, 450), (2, 550), (3, 650)]);
}

#[test]
fn a_quiet_key_is_served_within_one_round() {
    assert_eq!(
        delivered("-r 10/s -k 1", &keyed(&("a".repeat(50) + "b")))[..3],
        [1, 51, 2]
    );
    assert_eq!(delivered("--quota 2/s -k 1", &keyed("aaab"))[..2], [1, 4]);
}

#[test]
fn the_flooding_key_takes_the_losses() {
    let lines = keyed("aaaaaaaabc");
    assert_eq!(
        delivered("-r 10/s -k 1 -c 4 -o drop", &lines),
        [1, 2, 9, 10, 3]
    );
    assert_eq!(
        delivered("-r 10/s -k 1 -c 4 -o drop-oldest", &lines),
        [1, 7, 9, 10, 8]
    );
}

#[test]
fn a_costly_line_does_not_starve_behind_cheap_ones() {
    let mut lines = vec![
        Line {
            points: 1,
            ..Line::default()
        };
        100
    ];
    lines[20] = Line {
        key: 1,
        points: 10,
        ..Line::default()
    };
    assert_eq!(delivered("--quota 10points/s --cost 1 -k 2", &lines)[1], 21);
}

#[test]
fn fifty_sorted_hosts_are_crawled_side_by_side() {
    let lines: Vec<_> = (0..500)
        .map(|n| Line {
            key: n / 10,
            ..Line::default()
        })
        .collect();
    let outcome = simulate("-k 1 -r 5/s/key -r 1000/s", &lines, Noise::default());
    assert!((1800..1860).contains(&outcome.departures[499].1.as_millis()));
}

#[test]
fn receipts_tell_the_wait() {
    for (arguments, lines) in [
        ("-r 10/s", sudden(50)),
        ("-r 10/s -b 5", sudden(50)),
        ("-r 100k/s", sudden(12_000)),
        ("--quota 4000/s", sudden(12_000)),
        ("-r 20/s --quota 10/2s", sudden(5)),
        ("--quota 10/2s", sudden(50)),
        ("-r 2/s/key -k 1", keyed("aaabbc")),
    ] {
        let outcome = simulate(
            &format!("{arguments} --log unused"),
            &lines,
            Noise::default(),
        );
        assert_eq!(outcome.waits.len(), lines.len());
        for (line, left) in outcome.departures {
            assert!(
                outcome.waits[line].abs_diff(left) < Duration::from_millis(5),
                "{arguments}: line {line}"
            );
        }
    }
}

#[test]
fn late_wake_ups_cost_under_half_a_percent_at_any_rate() {
    for (rate, per_second, count) in [
        ("1/h", 1.0 / 3600.0, 30),
        ("30/m", 0.5, 200),
        ("10/s", 10.0, 200),
        ("1000/s", 1e3, 10_000),
        ("60000/m", 1e3, 200_000),
        ("100k/s", 1e5, 500_000),
    ] {
        let noise = Noise {
            lateness: Duration::from_millis(2),
            ..Noise::default()
        };
        let outcome = simulate(&format!("-r {rate}"), &sudden(count), noise);
        let reached =
            (count - 1) as f64 / outcome.departures[count - 1].1.as_secs_f64() / per_second;
        assert!((0.995..=1.0).contains(&reached), "{rate}: {reached}");
    }
}
