//! When a failed command is tried again.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::model::chunk::LineNumber;
use crate::model::item::Item;
use crate::model::job::Job;
use crate::pace::{Cost, Time};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// With this much backing off the far side is down, and no new line starts, whatever the capacity.
const MOST: Cost = Cost {
    lines: 1000,
    bytes: 64 << 20,
    ..Cost::UNLIMITED
};

/// A longer Retry-After is cut to this, as it also stops every process that shares the limits.
const LONGEST_PAUSE: Duration = Duration::from_secs(86_400);

/// Lines that wait out their backoff.
pub struct Backoff {
    /// No new line starts while this many back off.
    most: u64,
    lines: BTreeMap<(Time, LineNumber), Job>,
    load: Cost,
}

impl Backoff {
    pub fn new(capacity: u64) -> Self {
        Self {
            most: capacity.clamp(1, MOST.lines),
            lines: BTreeMap::new(),
            load: Cost::default(),
        }
    }

    pub fn push(&mut self, job: Job, now: Time) {
        let doublings = job.attempts.saturating_sub(1).min(10);
        self.load += job.cost();
        self.lines.insert(
            (
                now + (FIRST_BACKOFF * (1 << doublings)).min(LONGEST_BACKOFF),
                job.line.first,
            ),
            job,
        );
    }

    pub fn pop(&mut self, now: Time) -> Option<Job> {
        let job = self
            .lines
            .first_entry()
            .filter(|first| first.key().0 <= now)?
            .remove();
        self.load -= job.cost();
        Some(job)
    }

    pub fn next_due(&self) -> Option<Time> {
        self.lines.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn load(&self) -> Cost {
        self.load
    }

    pub fn is_full(&self) -> bool {
        self.load.lines >= self.most || self.load.bytes > MOST.bytes
    }
}

/// Finds `Retry-After` lines in a stream, in bounded memory.
#[derive(Default)]
pub struct RetryAfter {
    line: Vec<u8>,
    longest: Option<Duration>,
}

impl RetryAfter {
    pub fn scan(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            self.line.extend(piece.iter().take(128 - self.line.len()));
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                self.end_line();
            }
        }
    }

    pub fn finish(&mut self) -> Option<Duration> {
        self.end_line();
        self.longest
    }

    fn end_line(&mut self) {
        self.longest = self.longest.max(parse(&self.line, SystemTime::now()));
        self.line.clear();
    }
}

fn parse(line: &[u8], now: SystemTime) -> Option<Duration> {
    let (name, value) = str::from_utf8(line).ok()?.split_once(':')?;
    let value = name
        .trim()
        .eq_ignore_ascii_case("retry-after")
        .then(|| value.trim())?;
    let seconds = match value.parse::<f64>() {
        Ok(seconds) => Some(seconds).filter(|seconds| seconds.is_finite() && *seconds > 0.0)?,
        Err(_) => httpdate::parse_http_date(value)
            .ok()?
            .duration_since(now)
            .ok()?
            .as_secs_f64(),
    };
    Some(Duration::from_secs_f64(
        seconds.min(LONGEST_PAUSE.as_secs_f64()),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Sat, 02 Jan 2027 10:00:00 GMT").unwrap();
        for (line, seconds) in [
            ("Retry-After: 1.5", Some(1.5)),
            ("retry-after:2\r", Some(2.0)),
            ("RETRY-AFTER: Sat, 02 Jan 2027 10:00:30 GMT", Some(30.0)),
            ("Retry-After: 1e30", Some(86_400.0)),
            ("Retry-After: Sat, 02 Jan 2027 09:00:00 GMT", None),
            ("Retry-After: ", None),
            ("Retry-After: -1", None),
            ("Retry-After: NaN", None),
            ("X-Retry-After: 5", None),
        ] {
            assert_eq!(
                parse(line.as_bytes(), now),
                seconds.map(Duration::from_secs_f64),
                "{line}"
            );
        }
    }

    #[test]
    fn retry_after_is_found_across_reads_and_without_a_newline() {
        let mut scanner = RetryAfter::default();
        for piece in [
            "x".repeat(500).as_str(),
            "Retry-After: 9\nRetry-After: 1\nRetry-",
            "After: 3",
        ] {
            scanner.scan(piece.as_bytes());
        }
        assert_eq!(scanner.finish(), Some(Duration::from_secs(3)));
    }
}
