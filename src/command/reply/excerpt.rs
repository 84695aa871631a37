//! A short excerpt of a failure's reply, without secrets or control characters.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::secret;

const MAX_CHARACTERS: usize = 200;

/// Secrets are looked for in this many bytes, which go far beyond what is kept.
const MAX_SEARCHED_BYTES: usize = 4096;

/// Matches the response headers that `curl -i` puts before a body.
static HEADERS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\A(?:HTTP/(?s:.)*?(?:\r?\n\r?\n|\z))+").expect("the pattern is tested")
});

/// The start of a stream's last non-blank line.
#[derive(Default)]
pub struct LastLine {
    start: Vec<u8>,
    is_ended: bool,
}

impl LastLine {
    pub fn read(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            if self.is_ended && piece.trim_ascii().is_empty() {
                continue;
            }
            if self.is_ended {
                self.start.clear();
            }
            let room = MAX_SEARCHED_BYTES - self.start.len();
            self.start.extend(&piece[..piece.len().min(room)]);
            self.is_ended = piece.ends_with(b"\n") || piece.ends_with(b"\r");
        }
    }

    pub fn excerpt(&self) -> Option<String> {
        sanitize(&String::from_utf8_lossy(&self.start))
    }
}

pub fn of_body(stdout: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(stdout);
    let body = &text[HEADERS.find(&text).map_or(0, |headers| headers.end())..];
    let start = secret::start_with_whole_logins(body.as_bytes(), MAX_SEARCHED_BYTES);
    sanitize(&String::from_utf8_lossy(start))
}

fn sanitize(text: &str) -> Option<String> {
    let mut excerpt = String::new();
    for character in secret::hide_in_reply(text.trim()).chars() {
        match character.is_control() {
            true => excerpt.extend(character.escape_default()),
            false => excerpt.push(character),
        }
    }
    (!excerpt.is_empty()).then(|| excerpt.chars().take(MAX_CHARACTERS).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_kept_without_headers_secrets_or_control_characters() {
        let long = format!("{}https://ann:{}@h", "x".repeat(180), "s".repeat(9000));
        let cut = format!("{}https://ann:***@h", "x".repeat(180));
        for (stdout, expected) in [
            (" no\n\x1b[2Jway\n", Some(r"no\n\u{1b}[2Jway")),
            (
                "HTTP/1.1 100 Go\r\n\r\nHTTP/2 400\r\nA: b\r\n\r\nbad",
                Some("bad"),
            ),
            ("HTTP/2 400\r\nSet-Cookie: s\r\n\r\n", None),
            (&"é".repeat(300), Some(&"é".repeat(200))),
            (&long, Some(&cut)),
        ] {
            assert_eq!(of_body(stdout.as_bytes()).as_deref(), expected);
        }
    }

    #[test]
    fn the_last_line_is_the_last_that_is_not_blank() {
        let mut last = LastLine::default();
        for piece in b"first\r\nsecond one\r\n \n\n".chunks(3) {
            last.read(piece);
        }
        assert_eq!(last.excerpt().as_deref(), Some("second one"));
    }
}
