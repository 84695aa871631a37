//! How amounts, rates, times and limits are written for people.

use std::fmt::{self, Display};
use std::time::{Duration, SystemTime};

use crate::pace::{Burst, Forecast, Limit, POINT, Rule, Rules, Time, Unit};

const DAY: u64 = 86_400;
const LONG_SILENCE: Duration = Duration::from_secs(30);

/// The end of the year 9999, counted from 1970. humantime cannot write a time outside that range.
const LAST_MOMENT: Duration = Duration::from_secs(253_402_300_799);

/// A number of seconds, written as hours, minutes and seconds.
pub struct Clock(pub f64);

impl Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let seconds = self.0.round() as u64;
        write!(
            f,
            "{}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        )
    }
}

/// A number of things, such as `1 line` or `2 lines`.
pub fn count(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// A span of time, in seconds if it is short.
pub fn span(span: Duration) -> String {
    let seconds = span.as_secs_f64();
    if seconds < 100.0 {
        format!("{seconds:.1} s")
    } else {
        Clock(seconds).to_string()
    }
}

/// The moment `wait` after `now`, with its date unless it is within half a day.
pub fn moment(now: SystemTime, wait: Duration) -> String {
    let now = now
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let end = SystemTime::UNIX_EPOCH + now.saturating_add(wait).min(LAST_MOMENT);
    let text = humantime::format_rfc3339_seconds(end).to_string();
    let (date, time) = text
        .trim_end_matches('Z')
        .split_once('T')
        .unwrap_or_default();
    if wait.as_secs() < DAY / 2 {
        format!("{time} UTC")
    } else {
        format!("{date} {time} UTC")
    }
}

pub fn bytes(mut amount: f64) -> String {
    if amount < 1000.0 {
        return format!("{amount:.0} B");
    }
    let mut prefixes = "kMGTPE".chars();
    let mut prefix = ' ';
    while amount >= 1000.0
        && let Some(next) = prefixes.next()
    {
        amount /= 1000.0;
        prefix = next;
    }
    let decimals = usize::from(amount < 100.0);
    format!("{amount:.decimals$} {prefix}B")
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        0.0 | 100.0.. => format!("{per_second:.0}/s"),
        1.0.. => format!("{per_second:.1}/s"),
        _ if per_second >= 1.0 / 60.0 => format!("{:.1}/m", per_second * 60.0),
        _ => format!("{:.1}/h", per_second * 3600.0),
    }
}

fn amount(unit: Unit, amount: u64) -> String {
    match unit {
        Unit::Lines => amount.to_string(),
        Unit::Bytes => format!("{amount}B"),
        Unit::Points => format!("{}tokens", amount / POINT),
    }
}

/// A limit as it could be typed, such as `100/2m`.
pub fn limit(limit: Limit) -> String {
    let amount = amount(limit.unit, limit.amount);
    let seconds = limit.period.as_secs();
    let units = [(DAY, "d"), (3600, "h"), (60, "m"), (1, "s")];
    let unit = units
        .into_iter()
        .find(|(length, _)| limit.period.subsec_nanos() == 0 && seconds.is_multiple_of(*length));
    let period = match unit {
        Some((length, name)) if seconds == length => name.to_owned(),
        Some((length, name)) => format!("{}{name}", seconds / length),
        None => format!("{}s", limit.period.as_secs_f64()),
    };
    format!("{amount}/{period}{}", limit.scope.suffix())
}

/// A rule by its kind and limit, such as `quota 100/h`.
pub fn rule(rule: &Rule) -> String {
    format!("{} {}", rule.kind(), limit(rule.limit))
}

/// What to tell the user of a wait, if it is so long that silence would look like a hang.
pub fn long_wait(forecast: Forecast, now: Time) -> Option<String> {
    let wait = forecast.at - now;
    (wait > LONG_SILENCE).then(|| {
        let end = moment(SystemTime::now(), wait);
        let cause = forecast.rule.as_ref().map_or("a pause".into(), rule);
        format!("waiting for {cause} until {end}")
    })
}

/// All the rules, such as `rate 10/s with a burst of 5, quota 100/h`.
pub fn rules(rules: &Rules) -> String {
    let with_burst = |one: &Rule| match Burst::of(one) {
        Some(burst) => format!(
            "{} with a burst of {}",
            rule(one),
            amount(burst.unit, burst.amount)
        ),
        None => rule(one),
    };
    rules.iter().map(with_burst).collect::<Vec<_>>().join(", ")
}

/// A wait as JSON gives it: in seconds, to the millisecond.
pub fn seconds(wait: Duration) -> f64 {
    wait.as_millis() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::hostile::Hostile;

    #[test]
    fn any_wait_can_be_spelled_at_any_time() {
        let mut hostile = Hostile::new(1);
        for _ in 0..1000 {
            let distance = Duration::from_secs(hostile.integer() / 2);
            let epoch = SystemTime::UNIX_EPOCH;
            let now = hostile.pick(&[epoch + distance, epoch - distance]);
            let wait = Duration::new(hostile.integer(), 999_999_999);
            assert!(moment(now, wait).ends_with(" UTC"));
            assert!(!span(wait).is_empty());
        }
    }
}
