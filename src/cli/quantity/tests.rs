use std::time::SystemTime;

use super::*;
use crate::pace::{Change, Rule, Rules};
use crate::text::hostile::Hostile;
use crate::text::spelling;

#[test]
fn every_spelling_means_its_limit() {
    let table: &[(&[&str], &str)] = &[
        (
            &[
                "10/s",
                "10",
                "10/sec",
                "10/S",
                " 10 / s ",
                "10r/s",
                "10rps",
                "10 QPS",
                "10 lines per second",
            ],
            "10/1s",
        ),
        (&["0.5/s", ".5", "1/2s", "0.50/s"], "1/2s"),
        (&["30/m", "30/minute", "30/MIN"], "30/60s"),
        (&["600rpm", "0.6k RPM"], "600/60s"),
        (&["1/month", "1/31d", "1/1 Months"], "1/2678400s"),
        (
            &["1/year", "1/y", "1/366d", "1/11months 25d"],
            "1/31622400s",
        ),
        (&["1/10years"], "1/316224000s"),
        (&["2.5/s"], "5/2s"),
        (&["100/2m"], "100/120s"),
        (&["5000/h", "5k/1H", "5K/hour", "5_000/h"], "5000/3600s"),
        (&["1.5k/d"], "1500/86400s"),
        (&["1M/s"], "1000000/1s"),
        (&["1G/s", "1g/s"], "1000000000/1s"),
        (&["1/1.5s", "1/1s 500ms"], "1/1.5s"),
        (&["1/.5s"], "1/0.5s"),
        (&["960B/s", "960 bytes/s"], "960B/1s"),
        (&["64KiB/s", "64kib/s"], "65536B/1s"),
        (&["2MB/s"], "2000000B/1s"),
        (
            &[
                "30000tokens/m",
                "30k tokens/m",
                "30k Points/m",
                "30000units/m",
            ],
            "30000points/60s",
        ),
        (
            &["1/s/key", "1/S/KEY", "1 / s / key", "1/key", "1rps/key"],
            "1/1s/key",
        ),
    ];
    for (spellings, meaning) in table {
        for text in *spellings {
            let rule = Rule::quota(limit(text).unwrap());
            assert_eq!(
                crate::pace::Rules::new(vec![rule]).to_string(),
                format!("--quota {meaning}"),
                "{text}"
            );
        }
    }
}

#[test]
fn a_bad_limit_names_its_cause_and_a_right_spelling() {
    for (text, cause) in [
        ("", "not a number"),
        ("fast", "not a number"),
        ("1.2.3/s", "not a number"),
        ("0/s", "zero"),
        ("1/0s", "zero"),
        ("-5/s", "negative"),
        ("5/-1s", "negative"),
        ("1,5/s", "comma"),
        ("10/M", "month or minute"),
        ("10/5M", "month or minute"),
        ("10m/s", "milli or million"),
        ("2Mb/s", "bits or bytes"),
        ("100ms", "write 1/100ms;"),
        ("2s/key", "write 1/2s/key;"),
        ("rps", "not a number"),
        ("10/", "not a time"),
        ("10/60", "not a time"),
        ("10/s/host", "not a time"),
        ("10 apples/s", "not a unit"),
        ("99999999999999999999999999999999999999999/s", "too large"),
        ("9999999999999999999.999999999Gi/s", "too large"),
        ("0.0000000001/s", "decimals"),
        ("1/11years", "ten years"),
        ("1/18446744073709551615s 1000ms", "too many digits"),
    ] {
        let error = limit(text).unwrap_err();
        assert!(
            error.contains(cause) && error.contains("10/s"),
            "{text}: {error}"
        );
    }
}

#[test]
fn a_quota_is_whole_or_one_per_period() {
    for text in ["16/s", "16.0/s", "0.5/s", "1.5k/d", "0.25tokens/s"] {
        assert_eq!(quota(text).unwrap(), limit(text).unwrap(), "{text}");
    }
    for (text, rounded, exact) in [
        ("16.67/s", "16/s", "1667/100s"),
        ("2.5rpm/key", "2/m/key", "5/2m/key"),
        ("0.3/s", "1/4s", "3/10s"),
        ("2.5 tokens/2m", "2tokens/2m", "5tokens/240s"),
        ("1.5B/s", "1B/s", "3B/2s"),
    ] {
        let error = quota(text).unwrap_err();
        assert!(
            error.contains(&format!("{rounded}, or {exact} ")),
            "{error}"
        );
        assert!(quota(rounded).is_ok());
        assert_eq!(quota(exact), limit(text));
    }
}

#[test]
fn a_capacity_is_a_count_or_a_wait() {
    assert_eq!(capacity("0"), Ok(Capacity::Lines(0)));
    assert_eq!(capacity("10M"), Ok(Capacity::Lines(10_000_000)));
    assert_eq!(capacity("5m"), Ok(Capacity::Wait(Duration::from_mins(5))));
    assert_eq!(capacity("30S"), Ok(Capacity::Wait(Duration::from_secs(30))));
    for text in ["10000001", "1.5", "-1", "1,000", "5MB", "s", "lots", ""] {
        assert!(capacity(text).is_err(), "{text}");
    }
}

#[test]
fn a_burst_has_a_unit_and_a_scope() {
    let amount = 1000 * POINT;
    assert_eq!(
        burst("1k points/key"),
        Ok(Burst {
            scope: Scope::Key,
            unit: Unit::Points,
            amount
        })
    );
    for text in ["0", "1.5", "5/s", "-1"] {
        assert!(burst(text).is_err(), "{text}");
    }
}

fn hostile_quantity(hostile: &mut Hostile) -> String {
    let amount = hostile.number() + hostile.pick(&["", "", "k", "Gi", "B", "MB", "tokens", "rps"]);
    let period = match hostile.0.u8(..3) {
        0 => String::new(),
        1 => hostile.pick(&["/s", "/ns", " per year", "/10y"]).into(),
        _ => format!("/{}", hostile.duration()),
    };
    let scope = hostile.pick(&["", "/key"]);
    hostile.maybe_damaged(&format!("{amount}{period}{scope}"))
}

#[test]
fn a_hostile_limit_is_refused_or_can_be_enforced_and_stored() {
    let mut hostile = Hostile::new(1);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let text = hostile_quantity(&mut hostile);
        let mut change = Change::default();
        change.rates.extend(rate(&text));
        change.quotas.extend(quota(&text));
        let rules = Rules::default().changed(&change).expect(&text);
        assert!(rules.to_string().parse::<Rules>().is_ok(), "{text}");
        assert_eq!(spelling::rules(&rules).is_empty(), change.is_empty());
        accepted += change.rates.len();
    }
    assert!(accepted > 1000, "{accepted}");
}

#[test]
fn any_other_hostile_quantity_is_refused_or_in_range() {
    let mut hostile = Hostile::new(2);
    for _ in 0..10_000 {
        for text in [hostile_quantity(&mut hostile), hostile.value()] {
            if let Ok(burst) = burst(&text) {
                assert!(burst.amount > 0, "{text}");
            }
            if let Ok(jobs) = jobs(&text) {
                assert!((1..=MAX_JOBS).contains(&jobs.count), "{text}");
            }
            if let Ok(Capacity::Lines(lines)) = capacity(&text) {
                assert!(lines <= MAX_CAPACITY, "{text}");
            }
            if let Ok(total) = size(&text) {
                assert!(total.amount < u64::MAX / 2, "{text}");
            }
            if let Ok(timeout) = timeout(&text) {
                assert!(!timeout.is_zero(), "{text}");
                assert!(SystemTime::now().checked_add(timeout).is_some(), "{text}");
            }
        }
    }
}
