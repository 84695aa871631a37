//! How limits, bursts and capacities are spelled.

mod amount;
mod duration;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::amount::{Amount, has_unit};
use self::duration::{duration, looks_like_duration};
use crate::bucket::MAX_CAPACITY;
use crate::model::caps::{Concurrency, MAX_JOBS};
use crate::pace::{Burst, Limit, POINT, Scope, Unit};

/// This bound keeps the pacing arithmetic far from overflow.
const MAX_PERIOD: Duration = Duration::from_hours(10 * 366 * 24);

/// What other programs take to mean that there is no limit.
const NO_LIMIT: &[&str] = &[
    "0",
    "-1",
    "inf",
    "infinite",
    "infinity",
    "max",
    "none",
    "off",
    "unlimited",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    Lines(u64),
    Wait(Duration),
    /// The waiting jobs of each key in a queue.
    PerKey(u64),
}

/// The value of a `--size`, which may leave its unit to the run.
#[derive(Clone, Copy)]
pub struct Total {
    pub amount: u64,
    pub unit: Option<Unit>,
}

pub fn jobs(text: &str) -> Result<Concurrency, String> {
    let (count, scope) = split_scope(text);
    match count.trim().parse() {
        Ok(count @ 1..=MAX_JOBS) => Ok(Concurrency { scope, count }),
        _ => Err("it is a number in 1..=10000, such as 8 or 2/key".into()),
    }
}

/// A time, in which a bare number is seconds.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let is_bare = text.trim_end().ends_with(|c: char| c.is_ascii_digit());
    if is_bare {
        duration(&format!("{text}s"))
    } else {
        duration(text)
    }
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    match seconds(text)? {
        Duration::ZERO => {
            Err("the time is zero; give one such as 30s, or leave the option out".into())
        }
        timeout => Ok(timeout),
    }
}

pub fn limit(text: &str) -> Result<Limit, String> {
    parse_limit(text).map_err(|mut why| {
        let (amount, ..) = split_limit(text);
        if NO_LIMIT.contains(&amount.trim().to_lowercase().as_str()) {
            why += "; for a limit that is never reached, write 1G/s";
        }
        format!("{why}; a limit looks like 10/s, 0.5/s, 100/2m, 64KiB/s or 1/s/key")
    })
}

/// Reads a limit, but refuses one such as `1M`, which pv, curl and rsync read as bytes a second.
pub fn rate(text: &str) -> Result<Limit, String> {
    let limit = limit(text)?;
    let text = with_slashes(text).replace(' ', "");
    let (amount, scope) = split_scope(&text);
    let has_period = amount.contains('/');
    let has_multiple = amount.contains(char::is_alphabetic);
    if has_multiple && !has_period && !has_unit(amount) {
        let key = scope.suffix();
        return Err(format!(
            "{amount} could mean bytes or lines: write {amount}B/s{key} for bytes, or \
             {amount}/s{key} for lines"
        ));
    }
    Ok(limit)
}

/// Reads a quota, whose whole amount may leave at once. [`limit`] turns `2.5/s` into `5/2s`, which
/// would raise that amount. So a fraction is refused unless it comes to one in some period, as
/// `0.5/s` does.
pub fn quota(text: &str) -> Result<Limit, String> {
    let limit = limit(text)?;
    let text = with_slashes(text);
    let (amount, period, _) = split_limit(&text);
    let denominator = Amount::parse(amount)?.denominator;
    let (count, unit) = match limit.unit {
        Unit::Lines => (limit.amount, ""),
        Unit::Bytes => (limit.amount, "B"),
        Unit::Points => (limit.amount / POINT, "tokens"),
    };
    if denominator == 1 || count == 1 {
        return Ok(limit);
    }

    // The error offers two whole quotas: one rounded down, and one over a longer period.
    let period = period.replace(' ', "");
    let times = |factor: u64| {
        if period.chars().all(char::is_alphabetic) {
            return format!("{factor}{period}");
        }
        let seconds = (limit.period / denominator).as_secs_f64();
        format!("{}s", seconds * factor as f64)
    };
    let denominator = u64::from(denominator);
    let key = limit.scope.suffix();
    let rounded = match count / denominator {
        0 => format!("1{unit}/{}", times(denominator.div_ceil(count))),
        whole => format!("{whole}{unit}/{period}"),
    };
    Err(format!(
        "a quota is a whole number: write {rounded}{key}, or {count}{unit}/{}{key} to let that \
         many leave at once",
        times(denominator)
    ))
}

pub fn burst(text: &str) -> Result<Burst, String> {
    parse_burst(text).map_err(|why| format!("{why}; a burst looks like 40, 1000points or 5/key"))
}

pub fn capacity(text: &str) -> Result<Capacity, String> {
    parse_capacity(text).map_err(|why| format!("{why}; a capacity looks like 300, 10k or 30s"))
}

pub fn size(text: &str) -> Result<Total, String> {
    parse_size(text).map_err(|why| format!("{why}; a size looks like 5000lines or 20MB"))
}

fn parse_size(text: &str) -> Result<Total, String> {
    let amount = Amount::parse(text)?;
    if amount.unit == Unit::Points {
        return Err("a size counts lines or bytes".into());
    }
    Ok(Total {
        amount: amount.numerator / u64::from(amount.denominator),
        unit: has_unit(text).then_some(amount.unit),
    })
}

fn parse_limit(text: &str) -> Result<Limit, String> {
    let text = with_slashes(text);
    let (amount, period, scope) = split_limit(&text);
    let explain = |why| match explain_bits(&text) {
        Some(hint) => format!("{why}; {hint}"),
        None => explain_interval(&text).unwrap_or(why),
    };
    let amount = Amount::parse(amount).map_err(explain)?;
    // A fractional amount is made whole by lengthening the period: 2.5/s becomes 5/2s.
    let period = duration(period)?.saturating_mul(amount.denominator);
    if period > MAX_PERIOD {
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
    let key = scope.suffix();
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
    let key = scope.suffix();
    Some(format!("for one line every {time}, write 1/{time}{key}"))
}

/// Shows the limit in bytes, if `text` is spelled as a network's speed is, such as `20Mbit/s`.
fn explain_bits(text: &str) -> Option<String> {
    let (amount, period, scope) = split_limit(text);
    let amount = amount.trim();
    let key = scope.suffix();
    if let Some(number) = amount.strip_suffix("Bps") {
        return Some(format!("write {}B/s{key}", number.replace(' ', "")));
    }
    let amount = amount.to_uppercase();
    let mut units = ["BIT", "BITS", "BPS", "B"].into_iter();
    let number = units.find_map(|unit| amount.strip_suffix(unit))?;
    let bits = Amount::parse(&format!("{number}B")).ok()?;
    let bytes = bits.numerator as f64 / f64::from(bits.denominator) / 8.0;
    let mut multiples = [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter();
    let (factor, prefix) = multiples
        .find(|&(factor, _)| bytes >= factor)
        .unwrap_or((1.0, ""));
    Some(format!(
        "for that many bits, write {}{prefix}B/{period}{key}",
        bytes / factor
    ))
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
    match split_scope(text) {
        (text, Scope::Common) => parse_overall_capacity(text),
        (text, Scope::Key) => match parse_overall_capacity(text)? {
            Capacity::Lines(jobs @ 1..) => Ok(Capacity::PerKey(jobs)),
            _ => Err("a key's capacity is a number of jobs from 1, as in 100/key".into()),
        },
    }
}

fn parse_overall_capacity(text: &str) -> Result<Capacity, String> {
    let amount = match Amount::parse(text) {
        Ok(amount) => amount,
        Err(_) if looks_like_duration(text) => return duration(text).map(Capacity::Wait),
        Err(why) => return Err(why),
    };
    if amount.unit != Unit::Lines {
        return Err("capacity counts lines".into());
    }
    if amount.numerator > MAX_CAPACITY {
        return Err("the most is 10,000,000 lines".into());
    }
    amount.check_whole()?;
    Ok(Capacity::Lines(amount.numerator))
}

/// Removes a final `/key`, and returns the remaining text with the scope that was meant.
fn split_scope(text: &str) -> (&str, Scope) {
    match text.rsplit_once('/') {
        Some((rest, last)) if last.trim().eq_ignore_ascii_case("key") => (rest, Scope::Key),
        _ => (text, Scope::Common),
    }
}
