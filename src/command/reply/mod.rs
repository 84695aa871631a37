//! Reads what the far side said out of a command's stderr and curl's headers, in bounded memory.

mod clients;
#[cfg(test)]
mod tests;
mod waits;

use std::time::SystemTime;

use self::clients::Sign;
use self::waits::Waits;
use crate::field::Curl;
use crate::model::outcome::{Outcome, Reply};

/// Only this much of the start of a line is looked at, and as much of its end.
const KEPT: usize = 160;

/// The exit status that `curl -f` gives for an HTTP error.
const CURL_HTTP_ERROR: i32 = 22;

/// The exit status that curl 8.7 gives in its place over HTTP/2.
const CURL_RECEIVE_ERROR: i32 = 56;

#[derive(Default)]
pub struct Scanner {
    /// The text is nothing but response headers, so no client's message is looked for in it.
    is_headers: bool,
    line: Vec<u8>,
    answer: Answer,
    /// An earlier request may have done the work.
    follows_work: bool,
    /// The next status line is a proxy's reply to CONNECT.
    is_tunnelling: bool,
    mentions_rate_limit: bool,
}

/// What has become of the latest request.
#[derive(Default)]
struct Answer {
    http: Option<u16>,
    waits: Waits,
    is_broken_off: bool,
    is_unreachable: bool,
}

impl Scanner {
    pub fn of_headers() -> Self {
        Self {
            is_headers: true,
            ..Self::default()
        }
    }

    pub fn scan(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            self.line.extend_from_slice(piece);
            if self.line.len() > 2 * KEPT {
                self.line.drain(KEPT..self.line.len() - KEPT);
            }
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&self.line).into_owned();
        self.line.clear();
        // curl -v marks what it has received like this.
        let line = line.trim().trim_start_matches("< ");
        let sign = if self.is_headers {
            clients::status_line(line)
        } else {
            self.mentions_rate_limit |= line.to_ascii_lowercase().contains("rate limit");
            clients::sign_in(line)
        };
        if let Some(sign) = sign {
            self.note(sign);
        } else if let Some((name, value)) = line.split_once(':') {
            let name = name.trim().to_ascii_lowercase();
            let waits = &mut self.answer.waits;
            waits.read_header(&name, value.trim(), SystemTime::now());
        }
    }

    fn note(&mut self, sign: Sign) {
        match sign {
            Sign::Tunnelling => self.is_tunnelling = true,
            Sign::Tunnelled => self.is_tunnelling = false,
            Sign::Status(200..300) if self.is_tunnelling => self.is_tunnelling = false,
            Sign::Status(http) => {
                self.is_tunnelling = false;
                self.next_answer().http = Some(http).filter(|&http| http >= 200);
            }
            Sign::Error(http) => {
                let answer = &self.answer;
                let is_of_another = answer.http.is_some_and(|earlier| earlier != http);
                if is_of_another || answer.is_broken_off || answer.is_unreachable {
                    self.next_answer();
                }
                self.answer.http = Some(http);
            }
            Sign::Unreachable => self.next_answer().is_unreachable = true,
            Sign::BrokenOff => self.next_answer().is_broken_off = true,
            Sign::Unanswered => {
                self.next_answer();
            }
        }
    }

    /// Forgets the answer so far, which is not the last word.
    fn next_answer(&mut self) -> &mut Answer {
        let earlier = std::mem::take(&mut self.answer);
        self.follows_work |=
            earlier.is_broken_off || matches!(earlier.http, Some(200..=299 | 301..=303));
        &mut self.answer
    }

    /// Judges an attempt of curl, given this scanner of its stderr and one of its headers.
    pub fn finish_curl(
        mut self,
        curl: &Curl,
        mut headers: Self,
        outcome: Outcome,
    ) -> (Outcome, Reply) {
        self.end_line();
        let Outcome::Exited(mut status) = outcome else {
            return self.finish(outcome);
        };
        let http = headers.answer.http;
        let has_headers = http.is_some() || headers.follows_work;
        if !has_headers {
            // Under -s, the exit status is all that tells of a connection.
            let answer = &self.answer;
            let is_told = answer.http.is_some() || answer.is_broken_off || answer.is_unreachable;
            if !is_told && let Some(sign) = clients::curl_error(status) {
                self.note(sign);
            }
            return self.finish(outcome);
        }

        let is_http_error = status == CURL_RECEIVE_ERROR
            && http >= Some(400)
            && curl.fails_on_errors()
            && !curl.retries()
            && !self.answer.is_broken_off;
        if !is_http_error && let Some(sign) = clients::curl_error(status) {
            headers.note(sign);
        }
        if status == 0 && !matches!(http, None | Some(200..=299 | 303 | 304)) {
            status = CURL_HTTP_ERROR;
        }
        headers.mentions_rate_limit = self.mentions_rate_limit;
        headers.finish(Outcome::Exited(status))
    }

    /// Judges an attempt whose command has ended with `outcome`.
    pub fn finish(mut self, outcome: Outcome) -> (Outcome, Reply) {
        self.end_line();
        let answer = self.answer;
        let wait = answer.waits.asked_for(answer.http);
        if outcome == Outcome::SUCCESS {
            let reply = Reply {
                wait,
                ..Reply::default()
            };
            return (outcome, reply);
        }
        let reply = Reply {
            http: answer.http,
            wait,
            is_over_limit: self.mentions_rate_limit || answer.waits.is_used_up(),
            is_unreachable: answer.is_unreachable,
            is_uncertain: answer.is_broken_off,
            follows_work: self.follows_work,
        };
        match (outcome, reply.http) {
            (Outcome::Exited(status), Some(http @ 300..)) => {
                (Outcome::HttpError { status, http }, reply)
            }
            (outcome, _) => (outcome, reply),
        }
    }
}
