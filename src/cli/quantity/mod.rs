//! How limits, bursts and capacities are spelled.

mod amount;
mod duration;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::amount::Amount;
use self::duration::{duration, looks_like_duration};
use crate::bucket::LARGEST_CAPACITY;
use crate::input::Spellings;
use crate::model::caps::{Jobs, MOST_JOBS};
use crate::pace::{Burst, Limit, POINT, Scope, Unit};
use crate::report::Size;
use crate::text::spelling;

/// This bound keeps the pacing arithmetic far from overflow.
const LONGEST_PERIOD: Duration = Duration::from_secs(10 * 366 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    Lines(u64),
    Wait(Duration),
    /// The waiting jobs of each key in a queue.
    PerKey(u64),
}

/// The value of a `--rate`.
#[derive(Clone)]
pub struct Rate {
    pub limit: Limit,
    /// What else to write, if it is spelled as pv and rsync spell bytes a second.
    pub without_unit: Option<Spellings>,
}

impl From<Limit> for Rate {
    fn from(limit: Limit) -> Self {
        Self {
            limit,
            without_unit: None,
        }
    }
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
    parse_limit(text)
        .map_err(|why| format!("{why}; a limit looks like 10/s, 0.5/s, 100/2m, 64KiB/s or 1/s/key"))
}

pub fn rate(text: &str) -> Result<Rate, String> {
    let limit = limit(text)?;
    let (amount, period, scope) = split_limit(text);
    let amount = amount.replace(' ', "");
    let ends_in_multiple = amount
        .trim_end_matches('i')
        .ends_with(['k', 'K', 'M', 'g', 'G']);
    let could_be_bytes = ends_in_multiple && duration(period) == Ok(Duration::from_secs(1));
    let without_unit = could_be_bytes.then(|| Spellings {
        in_bytes: format!("{amount}B/s{}", scope.suffix()),
        in_lines: spelling::limit(limit),
    });
    Ok(Rate {
        limit,
        without_unit,
    })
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

    // The error offers two whole quotas: one rounded down, and one over a longer period.
    let period = period.replace(' ', "");
    let times = |factor: u64| {
        if period.chars().all(char::is_alphabetic) {
            return format!("{factor}{period}");
        }
        let seconds = (limit.period / stretch).as_secs_f64();
        format!("{}s", seconds * factor as f64)
    };
    let stretch = u64::from(stretch);
    let key = limit.scope.suffix();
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

pub fn size(text: &str) -> Result<Size, String> {
    parse_size(text).map_err(|why| format!("{why}; a size looks like 5000 for lines, or 20MB"))
}

fn parse_size(text: &str) -> Result<Size, String> {
    let amount = Amount::parse(text)?;
    let total = amount.numerator / u64::from(amount.denominator);
    match amount.unit {
        Unit::Lines => Ok(Size::Lines(total)),
        Unit::Bytes => Ok(Size::Bytes(total)),
        Unit::Points => Err("a size counts lines or bytes".into()),
    }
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
    if amount.numerator > LARGEST_CAPACITY {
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
