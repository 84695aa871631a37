//! How limits, bursts and capacities are spelled.

use std::time::Duration;

use crate::model::jobs::{Jobs, MOST_JOBS};
use crate::pace::{Burst, Limit, POINT, Scope, Unit};

// These two bounds keep the pacing arithmetic far from overflow.
const LONGEST_PERIOD: Duration = Duration::from_secs(10 * 366 * 86_400);
const LARGEST_AMOUNT: u128 = 1_000_000_000_000_000_000;

pub const LARGEST_CAPACITY: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    Lines(u64),
    Wait(Duration),
}

pub fn jobs(text: &str) -> Result<Jobs, String> {
    let (count, scope) = split_scope(text);
    match count.trim().parse() {
        Ok(count @ 1..=MOST_JOBS) => Ok(Jobs { scope, count }),
        _ => Err("it is a number in 1..=10000, such as 8 or 2/key".into()),
    }
}

/// A time, in which a bare number is seconds.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let is_bare = text.trim_end().ends_with(|c: char| c.is_ascii_digit());
    duration(&if is_bare {
        format!("{text}s")
    } else {
        text.into()
    })
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    match seconds(text)? {
        Duration::ZERO => Err("the time is zero; leave --timeout out to have none".into()),
        timeout => Ok(timeout),
    }
}

pub fn limit(text: &str) -> Result<Limit, String> {
    parse_limit(text)
        .map_err(|why| format!("{why}; a limit looks like 10/s, 0.5/s, 100/2m, 64KiB/s or 1/s/key"))
}

/// Reads a limit whose whole amount may leave at once. Stretching the period of a fraction would
/// raise that amount, so a fraction is refused unless it means one per some period.
pub fn quota(text: &str) -> Result<Limit, String> {
    let limit = limit(text)?;
    let text = with_slashes(text);
    let (amount, period, _) = split_limit(&text);
    let stretch = Amount::parse(amount)?.denominator;
    let (count, unit) = match limit.unit {
        Unit::Lines => (limit.amount, ""),
        Unit::Bytes => (limit.amount, "B"),
        Unit::Points => (limit.amount / POINT, "tokens"),
    };
    if stretch == 1 || count == 1 {
        return Ok(limit);
    }

    let period = period.replace(' ', "");
    let times = |factor: u64| {
        if period.chars().all(char::is_alphabetic) {
            return format!("{factor}{period}");
        }
        let seconds = (limit.period / stretch).as_secs_f64();
        format!("{}s", seconds * factor as f64)
    };
    let stretch = u64::from(stretch);
    let key = if limit.scope == Scope::Key {
        "/key"
    } else {
        ""
    };
    let rounded = match count / stretch {
        0 => format!("1{unit}/{}", times(stretch.div_ceil(count))),
        whole => format!("{whole}{unit}/{period}"),
    };
    Err(format!(
        "a quota is a whole number: write {rounded}{key}, or {count}{unit}/{}{key} to let that \
         many leave at once",
        times(stretch)
    ))
}

pub fn burst(text: &str) -> Result<Burst, String> {
    parse_burst(text).map_err(|why| format!("{why}; a burst looks like 40, 1000points or 5/key"))
}

pub fn capacity(text: &str) -> Result<Capacity, String> {
    parse_capacity(text).map_err(|why| format!("{why}; a capacity looks like 300, 10k or 30s"))
}

fn parse_limit(text: &str) -> Result<Limit, String> {
    let text = with_slashes(text);
    let (amount, period, scope) = split_limit(&text);
    let amount = Amount::parse(amount).map_err(|why| explain_interval(&text).unwrap_or(why))?;
    // A fractional amount is made whole by stretching the period: 2.5/s becomes 5/2s.
    let period = duration(period)?.saturating_mul(amount.denominator);
    if period > LONGEST_PERIOD {
        return Err("the period is longer than ten years".into());
    }
    if period.is_zero() {
        return Err("the period is zero".into());
    }
    amount.check_positive()?;
    Ok(Limit {
        scope,
        unit: amount.unit,
        period,
        amount: amount.numerator,
    })
}

/// Rewrites `10 per s` and `10rps` as `10/s`.
fn with_slashes(text: &str) -> String {
    let text = text.replace(" per ", "/");
    let (rate, scope) = split_scope(&text);
    let rate = rate.trim_end();
    let key = if scope == Scope::Key { "/key" } else { "" };
    for (suffix, period) in [
        ("rps", "s"),
        ("qps", "s"),
        ("rpm", "m"),
        ("rph", "h"),
        ("rpd", "d"),
    ] {
        if rate.to_ascii_lowercase().ends_with(suffix) {
            let amount = &rate[..rate.len() - suffix.len()];
            return format!("{amount}/{period}{key}");
        }
    }
    text
}

/// Splits a limit into its amount, its period and its scope.
fn split_limit(text: &str) -> (&str, &str, Scope) {
    let (text, scope) = split_scope(text);
    let (amount, period) = text.split_once('/').unwrap_or((text, "s"));
    (amount, period, scope)
}

/// Shows the limit that was meant, if `text` is the time between two lines.
fn explain_interval(text: &str) -> Option<String> {
    let (time, scope) = split_scope(text);
    if !looks_like_duration(time) || duration(time).ok()?.is_zero() {
        return None;
    }
    let time = time.replace(' ', "");
    let key = if scope == Scope::Key { "/key" } else { "" };
    Some(format!("for one line every {time}, write 1/{time}{key}"))
}

fn parse_burst(text: &str) -> Result<Burst, String> {
    let (text, scope) = split_scope(text);
    if text.contains('/') {
        return Err("a burst has no period".into());
    }
    let amount = Amount::parse(text)?;
    amount.check_whole()?;
    amount.check_positive()?;
    Ok(Burst {
        scope,
        unit: amount.unit,
        amount: amount.numerator,
    })
}

fn parse_capacity(text: &str) -> Result<Capacity, String> {
    let amount = match Amount::parse(text) {
        Ok(amount) => amount,
        Err(_) if looks_like_duration(text) => return duration(text).map(Capacity::Wait),
        Err(why) => return Err(why),
    };
    if amount.unit != Unit::Lines {
        return Err("capacity counts lines".into());
    }
    if amount.numerator > LARGEST_CAPACITY {
        return Err("the most is 10,000,000 lines".into());
    }
    amount.check_whole()?;
    Ok(Capacity::Lines(amount.numerator))
}

/// A wait such as `30s` ends with a letter, but does not start with one.
fn looks_like_duration(text: &str) -> bool {
    let text = text.trim();
    text.ends_with(char::is_alphabetic) && !text.starts_with(char::is_alphabetic)
}

/// Removes a final `/key`, and returns the remaining text with the scope that was meant.
fn split_scope(text: &str) -> (&str, Scope) {
    match text.rsplit_once('/') {
        Some((rest, last)) if last.trim().eq_ignore_ascii_case("key") => (rest, Scope::Key),
        _ => (text, Scope::Common),
    }
}

/// A number with a unit, such as `1.5k tokens`, kept as an exact fraction.
///
/// The fraction is reduced to its lowest terms. For points, the numerator is then scaled by `POINT`.
struct Amount {
    numerator: u64,
    denominator: u32,
    unit: Unit,
}

impl Amount {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        check_number(text)?;
        let number_end = text
            .find(|c| !matches!(c, '0'..='9' | '.' | '_'))
            .unwrap_or(text.len());
        let (number, suffix) = text.split_at(number_end);
        let (digits, denominator) = parse_decimal(number)?;
        let (multiple, unit) = parse_suffix(&suffix.replace(' ', ""))?;

        let numerator = digits * multiple;
        let common_factor = gcd(numerator, denominator);
        let mut numerator = numerator / common_factor;
        let denominator = denominator / common_factor;
        if unit == Unit::Points {
            numerator = numerator.saturating_mul(POINT.into());
        }
        if numerator > LARGEST_AMOUNT {
            return Err("the amount is too large".into());
        }
        Ok(Self {
            numerator: numerator as u64,
            denominator: denominator as u32,
            unit,
        })
    }

    fn check_whole(&self) -> Result<(), String> {
        if self.denominator != 1 {
            return Err("it must be a whole number".into());
        }
        Ok(())
    }

    fn check_positive(&self) -> Result<(), String> {
        if self.numerator == 0 {
            return Err("the amount is zero".into());
        }
        Ok(())
    }
}

/// Reads a decimal number as a numerator and a denominator: `2.50` is 250 over 100.
fn parse_decimal(text: &str) -> Result<(u128, u128), String> {
    let text = text.replace('_', "");
    let (whole, decimals) = text.split_once('.').unwrap_or((&text, ""));
    if whole.len() > 19 {
        return Err("the amount is too large".into());
    }
    let Ok(numerator) = format!("{whole}{decimals}").parse::<u128>() else {
        return Err("the amount is not a number".into());
    };
    if decimals.len() > 9 {
        return Err("the amount has more than nine decimals".into());
    }
    let denominator = 10u128.pow(decimals.len() as u32);
    Ok((numerator, denominator))
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Refuses a minus sign or a comma, with a better message than "not a number".
fn check_number(text: &str) -> Result<(), String> {
    if text.starts_with('-') {
        return Err("it cannot be negative".into());
    }
    if text.contains(',') {
        return Err("a comma could mark decimals or thousands: write 1.5 or 1500".into());
    }
    Ok(())
}

/// Reads what follows the number: a multiple, a unit, or both.
fn parse_suffix(suffix: &str) -> Result<(u128, Unit), String> {
    const MULTIPLES: [(&str, u128); 7] = [
        ("", 1),
        ("k", 1_000),
        ("m", 1_000_000),
        ("g", 1_000_000_000),
        ("ki", 1 << 10),
        ("mi", 1 << 20),
        ("gi", 1 << 30),
    ];
    let lower = suffix.to_ascii_lowercase();
    for (prefix, multiple) in MULTIPLES {
        let unit = match lower.strip_prefix(prefix) {
            Some("" | "r" | "req" | "reqs" | "request" | "requests" | "line" | "lines") => {
                Unit::Lines
            }
            Some("b") if suffix.ends_with('b') && !prefix.ends_with('i') => {
                let bytes = suffix.to_ascii_uppercase();
                return Err(format!(
                    "'{suffix}' could mean bits or bytes: write {bytes} for bytes"
                ));
            }
            Some("b" | "byte" | "bytes") => Unit::Bytes,
            Some("token" | "tokens" | "point" | "points" | "unit" | "units") => Unit::Points,
            _ => continue,
        };
        if prefix == "m" && suffix.starts_with('m') && unit != Unit::Bytes {
            return Err("'m' could mean milli or million: write M for million".into());
        }
        return Ok((multiple, unit));
    }
    Err(format!("'{suffix}' is not a unit"))
}

/// Reads a time such as `30s`. A unit alone, as in `10/s`, means one of that unit.
fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    check_number(text)?;
    let mut units = text.split(|c: char| !c.is_alphabetic());
    let has_capital_m = units.any(|unit| unit == "M");
    if has_capital_m {
        return Err("'M' could mean month or minute: write month or m".into());
    }
    // humantime panics on sums near the end of its range, which so few digits cannot reach.
    if text.bytes().filter(u8::is_ascii_digit).count() > 11 {
        return Err("the time has too many digits".into());
    }
    // humantime needs a leading digit, so `.5s` becomes `0.5s` and `s` becomes `1s`.
    let leading_digit = match text.chars().next() {
        Some('.') => "0",
        Some('0'..='9') => "",
        _ => "1",
    };
    sum_of_terms(&format!("{leading_digit}{}", text.to_lowercase()))
        .ok_or_else(|| format!("'{text}' is not a time such as s, 30s, 1.5m, h or d"))
}

/// Adds up terms such as `1h 30m`. A month and a year have their greatest lengths, not humantime's
/// averages, so that no calendar month or year holds more than the limit.
fn sum_of_terms(mut text: &str) -> Option<Duration> {
    let mut sum = Duration::ZERO;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(char::is_alphabetic)?);
        let unit_end = rest.find(|c: char| !c.is_alphabetic());
        let (unit, rest) = rest.split_at(unit_end.unwrap_or(rest.len()));
        let (unit, multiple) = match unit {
            "month" | "months" => ("d", 31),
            "y" | "yr" | "yrs" | "year" | "years" => ("d", 366),
            _ => (unit, 1),
        };
        let term = humantime::parse_duration(&format!("{number}{unit}")).ok()?;
        sum = sum.saturating_add(term.saturating_mul(multiple));
        text = rest;
    }
    Some(sum)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::Rule;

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
                assert_eq!(rule.to_string(), format!("--quota {meaning}"), "{text}");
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
        assert_eq!(capacity("5m"), Ok(Capacity::Wait(Duration::from_secs(300))));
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
}
