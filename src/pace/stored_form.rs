//! The one form in which limits are stored and sent: options, such as `--rate 10/1s --burst 5`.
//!
//! The log and shared state hold this text, so it is part of their formats. People are shown
//! limits through `text::spelling`.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use super::{Burst, Change, Limit, POINT, Rules, Scope, Unit};

const UNREADABLE: &str = "the limits are not in their stored form";

fn amount(unit: Unit, amount: u64) -> String {
    match unit {
        Unit::Lines => amount.to_string(),
        Unit::Bytes => format!("{amount}B"),
        Unit::Points => format!("{}points", amount / POINT),
    }
}

/// A float has too few digits for the nanoseconds of a long period.
fn seconds(period: Duration) -> String {
    let exact = format!("{}.{:09}", period.as_secs(), period.subsec_nanos());
    exact.trim_end_matches('0').trim_end_matches('.').into()
}

fn limit_option(kind: &str, limit: &Limit) -> String {
    let (amount, period) = (amount(limit.unit, limit.amount), seconds(limit.period));
    format!("--{kind} {amount}/{period}s{}", limit.scope.suffix())
}

fn burst_option(burst: &Burst) -> String {
    let amount = amount(burst.unit, burst.amount);
    format!("--burst {amount}{}", burst.scope.suffix())
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rates = self.rates.iter().map(|rate| limit_option("rate", rate));
        let quotas = self.quotas.iter().map(|quota| limit_option("quota", quota));
        let bursts = self.bursts.iter().map(burst_option);
        let options: Vec<_> = rates.chain(quotas).chain(bursts).collect();
        f.write_str(&options.join(" "))
    }
}

/// Each burst follows its rate, which is how every release reads it.
impl Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut options = Vec::new();
        for rule in self.iter() {
            options.push(limit_option(rule.kind(), &rule.limit));
            options.extend(Burst::of(rule).as_ref().map(burst_option));
        }
        f.write_str(&options.join(" "))
    }
}

impl FromStr for Change {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut change = Self::default();
        let mut words = text.split_whitespace();
        while let Some(option) = words.next() {
            let value = words.next().ok_or(UNREADABLE)?;
            match option {
                "--rate" => change.rates.push(read_limit(value).ok_or(UNREADABLE)?),
                "--quota" => change.quotas.push(read_limit(value).ok_or(UNREADABLE)?),
                "--burst" => change.add_burst(read_burst(value).ok_or(UNREADABLE)?),
                _ => return Err(UNREADABLE),
            }
        }
        Ok(change)
    }
}

impl FromStr for Rules {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::default().changed(&text.parse()?)
    }
}

fn read_scope(text: &str) -> (&str, Scope) {
    match text.strip_suffix("/key") {
        Some(text) => (text, Scope::Key),
        None => (text, Scope::Common),
    }
}

fn read_limit(text: &str) -> Option<Limit> {
    let (text, scope) = read_scope(text);
    let (amount, period) = text.split_once('/')?;
    let (unit, amount) = read_amount(amount)?;
    Some(Limit {
        scope,
        unit,
        period: read_seconds(period.strip_suffix('s')?)?,
        amount,
    })
}

/// The fraction is rounded, as earlier releases wrote such periods as 1.1179999999999999.
fn read_seconds(text: &str) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let fraction = format!("0.{fraction}").parse().ok()?;
    let fraction = Duration::try_from_secs_f64(fraction).ok()?;
    Duration::from_secs(whole.parse().ok()?).checked_add(fraction)
}

fn read_burst(text: &str) -> Option<Burst> {
    let (text, scope) = read_scope(text);
    let (unit, amount) = read_amount(text)?;
    Some(Burst {
        scope,
        unit,
        amount,
    })
}

fn read_amount(text: &str) -> Option<(Unit, u64)> {
    if let Some(points) = text.strip_suffix("points") {
        return Some((
            Unit::Points,
            points.parse::<u64>().ok()?.checked_mul(POINT)?,
        ));
    }
    match text.strip_suffix('B') {
        Some(bytes) => Some((Unit::Bytes, bytes.parse().ok()?)),
        None => Some((Unit::Lines, text.parse().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::{Charge, Cost, Key, Ledger, Moment, Reservation, Time};
    use crate::text::hostile::Hostile;
    use crate::text::spelling;

    #[test]
    fn a_limit_of_nothing_or_in_no_time_is_refused() {
        for limit in ["0/1s", "0points/1s", "1/0s", "1/1e-320s", "1/1e19s"] {
            for option in ["--rate", "--quota"] {
                assert!(format!("{option} {limit}").parse::<Rules>().is_err());
            }
        }
    }

    #[test]
    fn hostile_limits_are_refused_or_can_be_enforced() {
        let mut hostile = Hostile::new(1);
        let mut ledger = Ledger::default();
        let mut accepted = 0;
        for _ in 0..20_000 {
            let [amount, period, burst] = [(); 3].map(|()| hostile.number());
            let unit = hostile.pick(&["", "B", "points"]);
            let scope = hostile.pick(&["", "/key"]);
            let limit = format!("{amount}{unit}/{period}s{scope}");
            let text = match hostile.0.bool() {
                true => format!("--quota {limit}"),
                false => format!("--rate {limit} --burst {burst}{unit}{scope}"),
            };
            let Ok(rules) = hostile.maybe_damaged(&text).parse::<Rules>() else {
                continue;
            };
            assert_eq!(rules.to_string().parse(), Ok(rules.clone()), "{text}");
            assert_eq!(spelling::rules(&rules).is_empty(), rules.is_empty());

            let now = Time(1 << 60) + Duration::from_secs(accepted);
            let cost = Cost {
                lines: 1,
                bytes: hostile.integer(),
                points: hostile.integer(),
            };
            let mut reservation = Reservation::default();
            ledger.change_rules(rules.with_calendar_periods(), now);
            let charge = Charge::new(Key::default(), cost);
            let _ = ledger.reserve(charge, Moment::at(now), &mut reservation);
            ledger.commit(reservation, now);
            accepted += 1;
        }
        assert!(accepted > 1000, "{accepted}");
    }
}
