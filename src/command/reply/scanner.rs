//! Follows the responses that a command's stderr or curl's headers show, in bounded memory.

use std::time::SystemTime;

use super::clients::{self, ClientEvent};
use super::waits::WaitHeaders;
use crate::field::Curl;

/// Only this much of the start of a line is looked at, and as much of its end.
const LINE_EDGE_BYTES: usize = 160;

/// What has become of one request.
#[derive(Default)]
pub struct Response {
    pub http: Option<u16>,
    pub waits: WaitHeaders,
    pub is_connection_lost: bool,
    pub is_unreachable: bool,
}

impl Response {
    /// Whether the far side may have acted on the request. A 529 says that it has not.
    fn may_have_worked(&self) -> bool {
        let suggests_work = |http| matches!(http, 200..=299 | 301..=303 | 500..) && http != 529;
        self.is_connection_lost || self.http.is_some_and(suggests_work)
    }

    /// Whether it has an HTTP status, or is known to have failed without one.
    pub fn has_result(&self) -> bool {
        self.http.is_some() || self.is_connection_lost || self.is_unreachable
    }
}

/// The responses of one attempt, reduced to what decides its outcome.
pub struct Summary {
    /// The first response that has failed the attempt, or else the last.
    pub decisive: Response,
    /// Another request of the attempt may have taken effect.
    pub follows_work: bool,
}

#[derive(Default)]
pub struct Scanner<'a> {
    /// The curl command, if the text is its response headers. Otherwise the text is stderr, which
    /// is also searched for the messages of HTTP clients.
    headers_of: Option<&'a Curl>,
    line: Vec<u8>,
    pub latest: Response,
    first_failure: Option<Response>,
    follows_work: bool,
    pub has_status_line: bool,
    /// The next status line is a proxy's reply to CONNECT.
    is_tunnelling: bool,
}

impl<'a> Scanner<'a> {
    pub fn of_headers(curl: &'a Curl) -> Self {
        Self {
            headers_of: Some(curl),
            ..Self::default()
        }
    }

    pub fn scan(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            self.line.extend_from_slice(piece);
            if self.line.len() > 2 * LINE_EDGE_BYTES {
                self.line
                    .drain(LINE_EDGE_BYTES..self.line.len() - LINE_EDGE_BYTES);
            }
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                self.end_line();
            }
        }
    }

    pub fn end_line(&mut self) {
        let line = String::from_utf8_lossy_owned(std::mem::take(&mut self.line));
        // curl -v marks what it has received like this.
        let line = line.trim().trim_start_matches("< ");
        let event = match self.headers_of {
            Some(_) => clients::parse_status_line(line),
            None => clients::parse_stderr_line(line),
        };
        if let Some(event) = event {
            self.record(event);
        } else if let Some((name, value)) = line.split_once(':') {
            let name = name.trim().to_ascii_lowercase();
            let waits = &mut self.latest.waits;
            waits.read_header(&name, value.trim(), SystemTime::now());
        }
    }

    pub fn record(&mut self, event: ClientEvent) {
        match event {
            ClientEvent::Tunnelling => self.is_tunnelling = true,
            ClientEvent::Tunnelled => self.is_tunnelling = false,
            ClientEvent::Status(200..300) if self.is_tunnelling => self.is_tunnelling = false,
            ClientEvent::Status(http) => {
                self.is_tunnelling = false;
                self.has_status_line = true;
                self.next_response().http = Some(http).filter(|&http| http >= 200);
            }
            ClientEvent::Error(http) => {
                let latest = &self.latest;
                if latest.has_result() && latest.http != Some(http) {
                    self.next_response();
                }
                self.latest.http = Some(http);
            }
            ClientEvent::Unreachable => self.next_response().is_unreachable = true,
            ClientEvent::ConnectionLost => self.next_response().is_connection_lost = true,
            ClientEvent::Unanswered => {
                self.next_response();
                // After a failed response, this may be a further request that was sent.
                self.follows_work |= self.first_failure.is_some();
            }
        }
    }

    /// Closes the latest response and begins a new one. An earlier response can fail the attempt
    /// only with curl, because other clients retry by themselves.
    fn next_response(&mut self) -> &mut Response {
        let earlier = std::mem::take(&mut self.latest);
        let checked = self.headers_of.zip(earlier.http);
        let has_failed = checked.is_some_and(|(curl, http)| !curl.continues_after(http));
        if has_failed && self.first_failure.is_none() {
            self.first_failure = Some(earlier);
        } else {
            self.follows_work |= earlier.may_have_worked();
        }
        &mut self.latest
    }

    pub fn summary(self) -> Summary {
        match self.first_failure {
            Some(failure) => Summary {
                decisive: failure,
                follows_work: self.follows_work || self.latest.may_have_worked(),
            },
            None => Summary {
                decisive: self.latest,
                follows_work: self.follows_work,
            },
        }
    }
}
