//! Reads what the far side said out of a command's stderr, in bounded memory.

use std::time::{Duration, SystemTime};

use crate::model::outcome::Reply;

/// A longer wait is cut to this, as it also stops every process that shares the limits.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

/// A number of seconds above this is a time since 1970, and not a wait.
const EPOCH_LIKE: f64 = 1e9;

/// Only this much of the start of a line is looked at, and as much of its end.
const KEPT: usize = 160;

#[derive(Default)]
pub struct Scanner {
    line: Vec<u8>,
    answer: Heard,
}

/// What has been seen of the latest answer.
#[derive(Default)]
struct Heard {
    http: Option<u16>,
    retry_after: Option<Duration>,
    retry_after_ms: Option<Duration>,
    is_used_up: bool,
    is_broken_off: bool,
    reset: Option<Duration>,
}

impl Scanner {
    pub fn scan(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            self.line.extend_from_slice(piece);
            if self.line.len() > 2 * KEPT {
                self.line.drain(KEPT..self.line.len() - KEPT);
            }
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                self.end_line(SystemTime::now());
            }
        }
    }

    pub fn finish(&mut self) -> Reply {
        self.end_line(SystemTime::now());
        let answer = &self.answer;
        let reset = answer.reset.filter(|_| answer.is_used_up);
        Reply {
            http: answer.http,
            wait: answer.retry_after_ms.or(answer.retry_after).max(reset),
            is_uncertain: answer.is_broken_off,
            slows_pace: matches!(answer.http, Some(429 | 503 | 529)),
            ..Reply::default()
        }
    }

    fn end_line(&mut self, now: SystemTime) {
        let line = String::from_utf8_lossy(&self.line).into_owned();
        self.line.clear();
        // curl -v marks what it has received like this.
        let line = line.trim().trim_start_matches("< ");
        if line.starts_with("HTTP/") || is_new_request(line) {
            self.answer = Heard::default();
            self.answer.is_broken_off = is_broken_connection(line);
        }
        if let Some(status) = http_status(line) {
            self.answer.http = Some(status);
        } else if let Some((name, value)) = line.split_once(':') {
            self.answer
                .read_header(&name.trim().to_ascii_lowercase(), value.trim(), now);
        }
    }
}

/// Whether a line shows that an earlier answer is not the last word. A request that was sent after
/// a 429 and then cut off may have taken effect.
fn is_new_request(line: &str) -> bool {
    let is_curl_error = line.starts_with("curl: (") && !line.starts_with("curl: (22)");
    is_curl_error || line.starts_with("HTTP request sent")
}

/// Whether curl reports that a connection timed out or broke after it was made.
fn is_broken_connection(line: &str) -> bool {
    let is_reported = |code: &u8| line.starts_with(&format!("curl: ({code})"));
    [16, 18, 28, 52, 55, 56, 92].iter().any(is_reported)
}

impl Heard {
    fn read_header(&mut self, name: &str, value: &str, now: SystemTime) {
        match name {
            "retry-after" => self.retry_after = self.retry_after.max(wait_for(value, now)),
            "retry-after-ms" => {
                self.retry_after_ms = value
                    .parse::<f64>()
                    .ok()
                    .and_then(|millis| seconds(millis / 1000.0))
            }
            "x-ratelimit-remaining" => self.is_used_up = value.parse() == Ok(0.0),
            "x-ratelimit-reset" => self.reset = wait_for(value, now),
            _ => {}
        }
    }
}

/// Finds a status as curl, wget and gh report one, or in a status line.
fn http_status(line: &str) -> Option<u16> {
    let after = |marker: &str| Some(line.rsplit_once(marker)?.1);
    let curl = after("The requested URL returned error: ");
    let status_line = || Some(line.strip_prefix("HTTP/")?.split_once(' ')?.1);
    let gh = || after("(HTTP ").or_else(|| line.trim_start_matches("gh: ").strip_prefix("HTTP "));
    // wget puts the date before its error, which tells it from the messages of other programs.
    let wget_error =
        || after(" ERROR ").filter(|rest| line.starts_with("20") && rest.get(3..4) == Some(":"));
    let rest = curl
        .or_else(status_line)
        .or_else(|| after("awaiting response... "))
        .or_else(gh)
        .or_else(wget_error)?;
    let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    digits
        .parse()
        .ok()
        .filter(|status| (100..600).contains(status))
}

fn seconds(seconds: f64) -> Option<Duration> {
    let is_valid = seconds.is_finite() && seconds >= 0.0;
    is_valid.then(|| Duration::from_secs_f64(seconds.min(LONGEST_WAIT.as_secs_f64())))
}

/// Reads a wait that is given in seconds, as a date, or as a time since 1970.
fn wait_for(value: &str, now: SystemTime) -> Option<Duration> {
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
        Err(_) => since_1970(httpdate::parse_http_date(value).ok()?),
    };
    seconds((end - since_1970(now)).max(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(stderr: &str) -> Reply {
        let mut scanner = Scanner::default();
        for piece in stderr.as_bytes().chunks(7) {
            scanner.scan(piece);
        }
        scanner.finish()
    }

    #[test]
    fn a_wait_is_seconds_a_date_or_a_time_since_1970() {
        let now = httpdate::parse_http_date("Sat, 02 Jan 2027 10:00:00 GMT").unwrap();
        for (value, seconds) in [
            ("1.5", Some(1.5)),
            ("0", Some(0.0)),
            ("Sat, 02 Jan 2027 10:00:30 GMT", Some(30.0)),
            ("Sat, 02 Jan 2027 09:00:00 GMT", Some(0.0)),
            ("1798884020", Some(20.0)),
            ("1798884020000", Some(20.0)),
            ("1e30", Some(86_400.0)),
            ("", None),
            ("-1", None),
            ("NaN", None),
        ] {
            assert_eq!(
                wait_for(value, now),
                seconds.map(Duration::from_secs_f64),
                "{value}"
            );
        }
    }

    #[test]
    fn the_status_is_that_of_the_last_answer() {
        for (stderr, status) in [
            (
                "curl: (22) The requested URL returned error: 429\n",
                Some(429),
            ),
            ("< HTTP/2 301\r\n< HTTP/1.1 404 Not Found\r\n", Some(404)),
            (
                "HTTP request sent, awaiting response... 503 Service Unavailable\n",
                Some(503),
            ),
            (
                "2027-01-02 10:00:00 ERROR 429: Too Many Requests.\n",
                Some(429),
            ),
            ("gh: API rate limit exceeded (HTTP 403)\n", Some(403)),
            ("gh: HTTP 502", Some(502)),
            ("HTTP 404: Not Found (https://example.com)", Some(404)),
            (
                "HTTP/1.1 429 No\ncurl: (52) Empty reply from server\n",
                None,
            ),
            ("took 429 ms\nERROR 500 rows\n", None),
        ] {
            assert_eq!(reply(stderr).http, status, "{stderr}");
        }
    }

    #[test]
    fn headers_ask_for_a_wait() {
        let long_line =
            "x".repeat(500) + "Retry-After: 9\nX-Retry-After: 8\nretry-after:1\r\nRetry-After: 3";
        for (stderr, seconds) in [
            (long_line.as_str(), Some(3.0)),
            ("retry-after: 2\nretry-after-ms: 1250\n", Some(1.25)),
            (
                "X-RateLimit-Reset: 7\nX-RateLimit-Remaining: 0\n",
                Some(7.0),
            ),
            ("x-ratelimit-reset: 7\nx-ratelimit-remaining: 1\n", None),
        ] {
            assert_eq!(
                reply(stderr).wait,
                seconds.map(Duration::from_secs_f64),
                "{stderr}"
            );
        }
    }
}
