//! The headers by which a server asks for a wait.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::text::duration;

/// A longer wait is cut to this, as it also stops every process that shares the limits.
const MAX_WAIT: Duration = Duration::from_hours(24);

/// A number of seconds above this is a time since 1970, and not a wait.
const MIN_TIMESTAMP: f64 = 1e9;

/// No more of the server's limits than this are kept from one response.
const MAX_LIMITS: usize = 32;

/// What the headers of one response say about waiting.
#[derive(Default)]
pub struct WaitHeaders {
    retry_after: Option<Wait>,
    retry_after_ms: Option<Wait>,
    limits: BTreeMap<String, ServerLimit>,
    /// When the response was sent, by the server's clock, and when it was read, by this machine's.
    /// Both count from 1970.
    date: Option<Duration>,
    read_at: Duration,
}

/// A wait as a server gives it. It lasts for at least `length`, and at least until `end`.
#[derive(Clone, Copy, Default)]
struct Wait {
    length: Duration,
    /// A time since 1970, by the server's clock.
    end: Duration,
}

impl Wait {
    /// Reads seconds, a duration, a date, or a time since 1970.
    fn parse(value: &str) -> Option<Self> {
        let mut wait = Self::default();
        match value.parse::<f64>() {
            // Some servers count the milliseconds since 1970.
            Ok(number) if number > 1000.0 * MIN_TIMESTAMP => wait.end = seconds(number / 1000.0)?,
            Ok(number) if number > MIN_TIMESTAMP => wait.end = seconds(number)?,
            Ok(number) => wait.length = seconds(number)?,
            Err(_) => match duration::parse(value) {
                Some(length) => wait.length = length,
                None => wait.end = date(value)?,
            },
        }
        Some(wait)
    }

    /// The wait that satisfies both.
    fn and(self, other: Self) -> Self {
        Self {
            length: self.length.max(other.length),
            end: self.end.max(other.end),
        }
    }

    /// How long it lasts if it begins at `start`, a time since 1970.
    fn counted_from(self, start: Duration) -> Duration {
        let until_end = self.end.saturating_sub(start);
        self.length.max(until_end).min(MAX_WAIT)
    }
}

/// One of the server's limits, such as that on requests or that on tokens.
#[derive(Default)]
struct ServerLimit {
    remaining: Option<f64>,
    reset: Option<Wait>,
}

impl ServerLimit {
    /// A negative remainder means that the limit is not enforced.
    fn is_exhausted(&self) -> bool {
        self.remaining == Some(0.0)
    }
}

impl WaitHeaders {
    /// Reads a header whose name is in lower case.
    pub fn read_header(&mut self, name: &str, value: &str, now: SystemTime) {
        self.read_at = since_1970(now);
        match name {
            "date" => self.date = date(value),
            "retry-after" => {
                let waits = self.retry_after.into_iter().chain(Wait::parse(value));
                self.retry_after = waits.reduce(Wait::and);
            }
            "retry-after-ms" => {
                let millis = value.parse::<f64>().ok();
                let length = millis.and_then(|millis| seconds(millis / 1000.0));
                self.retry_after_ms = length.map(|length| Wait {
                    length,
                    ..Wait::default()
                });
            }
            "ratelimit" => self.read_ietf_field(value),
            _ if name.contains("ratelimit-") || name.contains("rate-limit-") => {
                // The names of one limit's two headers differ only in "remaining" and "reset", so
                // the rest of the name identifies the limit.
                let name = name.trim_end_matches("-after");
                let is_member = |word: &&str| ["remaining", "reset"].contains(word);
                if let Some(member) = name.split('-').find(is_member) {
                    self.set(name.replace(member, ""), member, value);
                }
            }
            _ => {}
        }
    }

    /// Reads `"hour";r=0;t=30, "day";r=9;t=600`, or the older `limit=9, remaining=0, reset=30`.
    fn read_ietf_field(&mut self, field: &str) {
        let mut policy = "";
        for part in field.split([',', ';']).map(str::trim) {
            match part.split_once('=') {
                Some((member, value)) => self.set(policy.into(), member, value),
                None => policy = part,
            }
        }
    }

    fn set(&mut self, limit: String, member: &str, value: &str) {
        if self.limits.len() >= MAX_LIMITS {
            return;
        }
        let limit = self.limits.entry(limit).or_default();
        match member {
            "remaining" | "r" => limit.remaining = value.parse().ok(),
            "reset" | "t" => limit.reset = Wait::parse(value),
            _ => {}
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.limits.values().any(ServerLimit::is_exhausted)
    }

    /// The wait that a response with this status asks for.
    pub fn requested_wait(&self, http: Option<u16>) -> Option<Duration> {
        // On a success, Retry-After says when to poll for a result, so it is no reason to pause.
        let is_success = matches!(http, Some(200..300));
        let retry_after = self.retry_after_ms.or(self.retry_after);
        let applies =
            |it: &&ServerLimit| it.is_exhausted() || (it.remaining.is_none() && http == Some(429));
        let resets = self.limits.values().filter(applies);
        let last_reset = resets.filter_map(|limit| limit.reset).reduce(Wait::and);
        let wait = retry_after.filter(|_| !is_success).or(last_reset)?;
        // The server's clock may be off, so its times are compared with its own date.
        Some(wait.counted_from(self.date.unwrap_or(self.read_at)))
    }
}

fn seconds(seconds: f64) -> Option<Duration> {
    let is_valid = seconds.is_finite() && seconds >= 0.0;
    is_valid.then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}

/// Reads a date of HTTP or of RFC 3339 as a time since 1970.
fn date(value: &str) -> Option<Duration> {
    let http_date = httpdate::parse_http_date(value).ok();
    http_date.or_else(|| rfc3339(value)).map(since_1970)
}

/// Reads a time such as `2027-01-02T11:00:40+01:00`. humantime knows only those in UTC.
fn rfc3339(value: &str) -> Option<SystemTime> {
    if value.ends_with('Z') {
        return humantime::parse_rfc3339(value).ok();
    }
    let (local, offset) = value.split_at(value.rfind(['+', '-'])?);
    let local = humantime::parse_rfc3339_weak(local).ok()?;
    let (hours, minutes) = offset[1..].split_once(':')?;
    let (hours, minutes): (u8, u8) = (hours.parse().ok()?, minutes.parse().ok()?);
    let distance = Duration::from_hours(hours.into()) + Duration::from_mins(minutes.into());
    if offset.starts_with('+') {
        local.checked_sub(distance)
    } else {
        local.checked_add(distance)
    }
}

/// Reads a wait that is given in seconds, as a duration, as a date, or as a time since 1970.
pub(super) fn wait_for(value: &str, now: SystemTime) -> Option<Duration> {
    Some(Wait::parse(value)?.counted_from(since_1970(now)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::hostile::Hostile;

    const DATE: (&str, &str) = ("date", "Sat, 02 Jan 2027 10:00:00 GMT");

    fn read(headers: &[(&str, &str)], now: SystemTime) -> WaitHeaders {
        let mut waits = WaitHeaders::default();
        for (name, value) in headers {
            waits.read_header(name, value, now);
        }
        waits
    }

    fn sent() -> SystemTime {
        httpdate::parse_http_date(DATE.1).unwrap()
    }

    #[test]
    fn a_duration_that_overflows_is_the_longest_wait() {
        let reset = ("x-ratelimit-reset", "18446744073709551615s1000ms");
        let waits = read(&[reset], sent());
        assert_eq!(waits.requested_wait(Some(429)), Some(MAX_WAIT));
        assert_eq!(waits.requested_wait(Some(200)), None);
    }

    #[test]
    fn a_time_counts_from_the_date_of_its_reply() {
        let skew = Duration::from_hours(72);
        for header in [
            ("retry-after", "Sat, 02 Jan 2027 10:00:20 GMT"),
            ("retry-after", "20"),
            ("x-ratelimit-reset", "1798884020"),
            ("x-ratelimit-reset", "1798884020000"),
            ("x-ratelimit-reset", "2027-01-02T10:00:20Z"),
            ("ratelimit", "remaining=0, reset=1798884020"),
        ] {
            for (headers, now) in [
                ([DATE, header], sent() - skew),
                ([DATE, header], sent() + skew),
                ([header, DATE], sent() - skew),
                ([header, DATE], sent() + skew),
                ([header, ("date", "today")], sent()),
            ] {
                let wait = read(&headers, now).requested_wait(Some(429));
                assert_eq!(wait, Some(Duration::from_secs(20)), "{headers:?}");
            }
        }
    }

    #[test]
    fn the_longest_of_several_retry_afters_counts() {
        let until = ("retry-after", "Sat, 02 Jan 2027 10:00:20 GMT");
        for (length, longest) in [("5", 20), ("30", 30), ("soon", 20)] {
            let headers = [until, ("retry-after", length), DATE];
            let wait = read(&headers, SystemTime::UNIX_EPOCH).requested_wait(Some(429));
            assert_eq!(wait, Some(Duration::from_secs(longest)));
        }
    }

    #[test]
    fn a_limit_that_is_not_enforced_is_ignored() {
        let headers = [("x-ratelimit-remaining", "-1"), ("x-ratelimit-reset", "60")];
        let waits = read(&headers, sent());
        assert!(!waits.is_exhausted());
        assert_eq!(waits.requested_wait(Some(200)), None);
        assert_eq!(waits.requested_wait(Some(429)), None);
    }

    #[test]
    fn hostile_headers_ask_for_no_more_than_the_longest_wait() {
        let names = [
            "date",
            "retry-after",
            "retry-after-ms",
            "ratelimit",
            "x-ratelimit-remaining",
            "x-ratelimit-reset",
            "x-rate-limit-reset-after",
        ];
        let mut hostile = Hostile::new(1);
        let mut asked = 0;
        for _ in 0..1000 {
            let mut waits = WaitHeaders::default();
            let now = hostile.pick(&[sent(), SystemTime::UNIX_EPOCH - MAX_WAIT]);
            for _ in 0..30 {
                let name = hostile.pick(&names);
                let mut value = hostile.value();
                assert!(wait_for(&value, now) <= Some(MAX_WAIT), "{value}");
                if name == "ratelimit" {
                    value = format!("{};r={};t={value}", hostile.value(), hostile.number());
                }
                waits.read_header(&hostile.maybe_damaged(name), &value, now);
                let wait = waits.requested_wait(hostile.pick(&[None, Some(200), Some(429)]));
                assert!(wait <= Some(MAX_WAIT), "{name}: {value}");
                asked += usize::from(wait.is_some());
            }
        }
        assert!(asked > 1000, "{asked}");
    }
}
