//! Reads what the far side said out of a command's stderr, in bounded memory.

use std::time::{Duration, SystemTime};

/// A longer wait is cut to this, as it also stops every process that shares the limits.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

/// Only this much of the start of a line is looked at, and as much of its end.
const KEPT: usize = 160;

/// What a command has shown of the far side's answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub http: Option<u16>,
    pub wait: Option<Duration>,
}

#[derive(Default)]
pub struct Scanner {
    line: Vec<u8>,
    reply: Reply,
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
        self.reply
    }

    fn end_line(&mut self, now: SystemTime) {
        let line = String::from_utf8_lossy(&self.line).into_owned();
        self.line.clear();
        // curl -v marks what it has received like this.
        let line = line.trim().trim_start_matches("< ");
        if let Some(status) = http_status(line) {
            self.reply.http = Some(status);
        } else if let Some((name, value)) = line.split_once(':')
            && name.trim().eq_ignore_ascii_case("retry-after")
        {
            self.reply.wait = self.reply.wait.max(retry_after(value.trim(), now));
        }
    }
}

/// Finds a status as curl, wget and gh report one, or in a status line.
fn http_status(line: &str) -> Option<u16> {
    let after = |marker: &str| Some(line.rsplit_once(marker)?.1);
    let status_line = || Some(line.strip_prefix("HTTP/")?.split_once(' ')?.1);
    let gh = || after("(HTTP ").or_else(|| line.trim_start_matches("gh: ").strip_prefix("HTTP "));
    // wget puts the date before this, which tells it from the messages of other programs.
    let wget = || {
        after("awaiting response... ").or_else(|| {
            after(" ERROR ").filter(|rest| line.starts_with("20") && rest.get(3..4) == Some(":"))
        })
    };
    let rest = after("The requested URL returned error: ")
        .or_else(status_line)
        .or_else(gh)
        .or_else(wget)?;
    let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    digits
        .parse()
        .ok()
        .filter(|status| (100..600).contains(status))
}

fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let seconds = match value.parse::<f64>() {
        Ok(seconds) => Some(seconds).filter(|seconds| seconds.is_finite() && *seconds > 0.0)?,
        Err(_) => httpdate::parse_http_date(value)
            .ok()?
            .duration_since(now)
            .ok()?
            .as_secs_f64(),
    };
    Some(Duration::from_secs_f64(
        seconds.min(LONGEST_WAIT.as_secs_f64()),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Sat, 02 Jan 2027 10:00:00 GMT").unwrap();
        for (value, seconds) in [
            ("1.5", Some(1.5)),
            ("Sat, 02 Jan 2027 10:00:30 GMT", Some(30.0)),
            ("1e30", Some(86_400.0)),
            ("Sat, 02 Jan 2027 09:00:00 GMT", None),
            ("", None),
            ("-1", None),
            ("NaN", None),
        ] {
            assert_eq!(
                retry_after(value, now),
                seconds.map(Duration::from_secs_f64),
                "{value}"
            );
        }
    }

    #[test]
    fn a_wait_is_found_across_reads_and_without_a_newline() {
        let mut scanner = Scanner::default();
        for piece in [
            "x".repeat(500).as_str(),
            "Retry-After: 9\nX-Retry-After: 8\nretry-after:1\r\nRetry-",
            "After: 3",
        ] {
            scanner.scan(piece.as_bytes());
        }
        assert_eq!(scanner.finish().wait, Some(Duration::from_secs(3)));
    }
}
