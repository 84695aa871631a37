//! The headers by which a server asks for a wait.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// A longer wait is cut to this, as it also stops every process that shares the limits.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

/// A number of seconds above this is a time since 1970, and not a wait.
const EPOCH_LIKE: f64 = 1e9;

/// No more allowances than this are kept of one answer.
const MOST_ALLOWANCES: usize = 32;

/// What the headers of one answer say about waiting.
#[derive(Default)]
pub struct Waits {
    retry_after: Option<Duration>,
    retry_after_ms: Option<Duration>,
    allowances: BTreeMap<String, Allowance>,
}

/// One of the server's limits, such as that on requests or that on tokens.
#[derive(Default)]
struct Allowance {
    remaining: Option<f64>,
    reset: Option<Duration>,
}

impl Allowance {
    fn is_used_up(&self) -> bool {
        self.remaining.is_some_and(|remaining| remaining <= 0.0)
    }
}

impl Waits {
    /// Reads a header whose name is in lower case.
    pub fn read_header(&mut self, name: &str, value: &str, now: SystemTime) {
        match name {
            "retry-after" => self.retry_after = self.retry_after.max(wait_for(value, now)),
            "retry-after-ms" => {
                let millis = value.parse::<f64>().ok();
                self.retry_after_ms = millis.and_then(|millis| seconds(millis / 1000.0));
            }
            "ratelimit" => self.read_ietf_field(value, now),
            _ if name.contains("ratelimit-") || name.contains("rate-limit-") => {
                // The two headers of an allowance differ in one word, wherever that stands.
                let name = name.trim_end_matches("-after");
                let is_member = |word: &&str| ["remaining", "reset"].contains(word);
                if let Some(member) = name.split('-').find(is_member) {
                    self.set(name.replace(member, ""), member, value, now);
                }
            }
            _ => {}
        }
    }

    /// Reads `"hour";r=0;t=30, "day";r=9;t=600`, or the older `limit=9, remaining=0, reset=30`.
    fn read_ietf_field(&mut self, field: &str, now: SystemTime) {
        let mut policy = "";
        for part in field.split([',', ';']).map(str::trim) {
            match part.split_once('=') {
                Some((member, value)) => self.set(policy.into(), member, value, now),
                None => policy = part,
            }
        }
    }

    fn set(&mut self, allowance: String, member: &str, value: &str, now: SystemTime) {
        if self.allowances.len() >= MOST_ALLOWANCES {
            return;
        }
        let allowance = self.allowances.entry(allowance).or_default();
        match member {
            "remaining" | "r" => allowance.remaining = value.parse().ok(),
            "reset" | "t" => allowance.reset = wait_for(value, now),
            _ => {}
        }
    }

    pub fn is_used_up(&self) -> bool {
        self.allowances.values().any(Allowance::is_used_up)
    }

    /// The wait that an answer with this status asks for.
    pub fn asked_for(&self, http: Option<u16>) -> Option<Duration> {
        // On a success, Retry-After says when to ask for a result, and not to stay away.
        let is_success = matches!(http, Some(200..300));
        let retry_after = self.retry_after_ms.or(self.retry_after);
        let binds =
            |it: &&Allowance| it.is_used_up() || (it.remaining.is_none() && http == Some(429));
        let resets = self.allowances.values().filter(binds);
        let last_reset = resets.filter_map(|allowance| allowance.reset).max();
        retry_after.filter(|_| !is_success).or(last_reset)
    }
}

fn seconds(seconds: f64) -> Option<Duration> {
    let is_valid = seconds.is_finite() && seconds >= 0.0;
    is_valid.then(|| Duration::from_secs_f64(seconds.min(LONGEST_WAIT.as_secs_f64())))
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
    let distance = Duration::from_secs(3600 * u64::from(hours) + 60 * u64::from(minutes));
    if offset.starts_with('+') {
        local.checked_sub(distance)
    } else {
        local.checked_add(distance)
    }
}

/// Reads a wait that is given in seconds, as a duration, as a date, or as a time since 1970.
pub(super) fn wait_for(value: &str, now: SystemTime) -> Option<Duration> {
    let since_1970 = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs_f64()
    };
    let end = match value.parse::<f64>() {
        // Some servers count the milliseconds since 1970.
        Ok(number) if number > 1000.0 * EPOCH_LIKE => number / 1000.0,
        Ok(number) if number > EPOCH_LIKE => number,
        Ok(number) => return seconds(number),
        Err(_) => {
            if let Ok(duration) = humantime::parse_duration(value) {
                return Some(duration.min(LONGEST_WAIT));
            }
            let date = httpdate::parse_http_date(value).ok();
            since_1970(date.or_else(|| rfc3339(value))?)
        }
    };
    seconds((end - since_1970(now)).max(0.0))
}
