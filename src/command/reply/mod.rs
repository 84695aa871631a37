//! Judges an attempt by what the far side said: in curl's headers, on stderr, or in the body.

mod clients;
mod excerpt;
#[cfg(test)]
mod properties;
mod scanner;
#[cfg(test)]
mod tests;
mod waits;

use std::io::Read;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use regex::bytes::{Captures, Regex};

pub use scanner::Scanner;

use self::clients::ClientEvent;
use self::scanner::Summary;
use crate::field::Curl;
use crate::model::cause::Cause;
use crate::model::outcome::{EX_TEMPFAIL, Outcome, Reply};

/// Patterns are searched for in this much of the start of stdout and of stderr.
const MAX_SEARCHED_BYTES: usize = 64 << 10;

/// The exit status that `curl -f` gives for an HTTP error.
const CURL_HTTP_ERROR: i32 = 22;

/// The exit status that curl 8.7 gives in its place over HTTP/2.
const CURL_RECEIVE_ERROR: i32 = 56;

static RATE_LIMIT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i-u)rate limit").expect("the pattern is tested"));

/// Reads one attempt's reply.
#[derive(Default)]
pub struct ReplyReader {
    stderr: Scanner<'static>,
    stderr_start: Vec<u8>,
    last_line: excerpt::LastLine,
}

/// The starts of a command's stdout and stderr.
struct OutputStart {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl OutputStart {
    fn find(&self, pattern: &Regex) -> Option<Captures<'_>> {
        let in_stdout = pattern.captures(&self.stdout);
        in_stdout.or_else(|| pattern.captures(&self.stderr))
    }
}

impl ReplyReader {
    pub fn read_stderr(&mut self, bytes: &[u8]) {
        self.stderr.scan(bytes);
        self.last_line.read(bytes);
        let room = MAX_SEARCHED_BYTES - self.stderr_start.len();
        self.stderr_start.extend(&bytes[..bytes.len().min(room)]);
    }

    /// Judges an attempt whose command has ended with `outcome`. If that was `curl`, it comes with
    /// a scanner of its headers. `throttled_if` has the user's patterns.
    pub fn judge(
        mut self,
        mut outcome: Outcome,
        curl: Option<(&Curl, Scanner)>,
        stdout: impl Read,
        throttled_if: &[Regex],
    ) -> (Outcome, Reply) {
        self.stderr.end_line();
        let summary = match (curl, &mut outcome) {
            (Some((curl, headers)), Outcome::Exited(status)) => {
                summary_of_curl(curl, headers, self.stderr, status)
            }
            _ => self.stderr.summary(),
        };
        let response = summary.decisive;
        let mut reply = Reply {
            http: response.http,
            wait: response.waits.requested_wait(response.http),
            is_over_limit: response.waits.is_exhausted(),
            is_unreachable: response.is_unreachable,
            is_uncertain: response.is_connection_lost,
            follows_work: summary.follows_work,
            ..Reply::default()
        };

        let mut output = OutputStart {
            stdout: Vec::new(),
            stderr: self.stderr_start,
        };
        if outcome != Outcome::SUCCESS || !throttled_if.is_empty() {
            let _ = stdout
                .take(MAX_SEARCHED_BYTES as u64)
                .read_to_end(&mut output.stdout);
            detect_throttling(&output, throttled_if, &mut outcome, &mut reply);
        }
        if outcome == Outcome::SUCCESS {
            let wait = reply.wait;
            let reply = Reply {
                wait,
                ..Reply::default()
            };
            return (outcome, reply);
        }

        let is_match_in_stdout = throttled_if.iter().any(|it| it.is_match(&output.stdout));
        let has_body = reply.http >= Some(300) || is_match_in_stdout;
        let of_body = has_body.then(|| excerpt::of_body(&output.stdout));
        reply.excerpt = of_body.flatten().or_else(|| self.last_line.excerpt());
        match (outcome, reply.http) {
            (Outcome::Exited(status), Some(http @ 300..)) => {
                (Outcome::HttpError { status, http }, reply)
            }
            (outcome, _) => (outcome, reply),
        }
    }
}

/// Marks the attempt as throttled if its output matches a pattern of `--throttled-if`, or if a 403
/// speaks of a rate limit. A match turns a success into a failure.
fn detect_throttling(
    output: &OutputStart,
    throttled_if: &[Regex],
    outcome: &mut Outcome,
    reply: &mut Reply,
) {
    reply.is_over_limit |= reply.http == Some(403) && output.find(&RATE_LIMIT).is_some();
    let matches = Vec::from_iter(throttled_if.iter().filter_map(|it| output.find(it)));
    if matches.is_empty() {
        return;
    }
    if *outcome == Outcome::SUCCESS {
        *outcome = Outcome::Exited(EX_TEMPFAIL);
    } else if Cause::of(outcome, reply).uncertain || matches!(reply.http, Some(301..=303)) {
        // The request may have taken effect, so it must not be retried as a throttled one.
        return;
    }
    reply.says_throttled = true;
    reply.wait = reply.wait.max(matches.iter().filter_map(wait_in).max());
}

fn wait_in(found: &Captures) -> Option<Duration> {
    let text = str::from_utf8(found.name("wait")?.as_bytes()).ok()?;
    waits::wait_for(text.trim(), SystemTime::now())
}

/// Sums up the responses of a curl that has exited with `status`. If curl exited with 0 although a
/// response was an HTTP error, `status` becomes that of `curl -f`.
fn summary_of_curl(
    curl: &Curl,
    mut headers: Scanner,
    mut stderr: Scanner,
    status: &mut i32,
) -> Summary {
    // curl's message on stderr is more exact than its exit status, but -s suppresses it.
    let error = match clients::curl_error(*status) {
        Some(ClientEvent::ConnectionLost) if stderr.latest.is_unreachable => {
            Some(ClientEvent::Unreachable)
        }
        Some(ClientEvent::Unanswered) if stderr.latest.is_connection_lost => {
            Some(ClientEvent::ConnectionLost)
        }
        error => error,
    };
    if !headers.has_status_line {
        let are_headers_hidden = curl.hides_headers() || stderr.latest.http.is_some();
        let hides_responses = are_headers_hidden && !stderr.has_status_line;
        if let Some(error) = error.filter(|_| !stderr.latest.has_result()) {
            stderr.record(error);
        }
        let mut summary = stderr.summary();
        summary.follows_work |= curl.hides_order() || hides_responses && curl.may_send_several();
        return summary;
    }

    let is_http_error = *status == CURL_RECEIVE_ERROR
        && headers.latest.http >= Some(400)
        && curl.fails_on_errors()
        && !curl.retries()
        && !stderr.latest.is_connection_lost;
    if let Some(error) = error.filter(|_| !is_http_error) {
        headers.record(error);
    }
    let mut summary = headers.summary();
    summary.follows_work |= curl.hides_order();
    if *status == 0 && (summary.decisive.http).is_some_and(|http| !curl.succeeds_with(http)) {
        *status = CURL_HTTP_ERROR;
    }
    summary
}
