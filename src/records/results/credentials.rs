//! Keeps the credentials in the HTTP headers and URLs that a command prints out of its result.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::os::spool::Spool;
use crate::text::secret;

/// A longer line is read in pieces.
const MAX_PIECE: u64 = 64 << 10;

/// Matches up to where a secret begins: in a bare header, or in one as `curl -v` or Python's
/// http.client shows it.
static BEFORE_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let lead = r"^\s*|[<>] |\* .*\[|^send: .*?\\n|^header: ";
    let name = "(?:proxy-)?authorization|(?:set-)?cookie|(?:x-|x-goog-)?api-key";
    let pattern = format!(r"(?i-u)(?:{lead})(?:{name}): ?|\* (?:added|replaced) cookie ");
    Regex::new(&pattern).expect("the pattern is tested")
});

/// Reads a command's stderr, with stars in place of each secret.
pub fn hidden_in_stderr(stderr: &Spool) -> impl Read {
    SecretHider {
        output: BufReader::new(stderr.reader(0)),
        shown: VecDeque::new(),
        is_in_secret: false,
    }
}

/// Matches output that starts with headers, or that has curl's verbose trace in it.
static HAS_HEADERS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)\A(?:HTTP/|\*   Try|\* Host )|> [A-Z]+ \S+ HTTP/[0-9.]+\r\n";
    Regex::new(pattern).expect("the pattern is tested")
});

/// Reads a command's stdout. That is data, and stays as it is unless its start shows headers.
pub fn hidden_in_stdout(stdout: &Spool) -> io::Result<Box<dyn Read + '_>> {
    let mut start = Vec::new();
    stdout.reader(0).take(MAX_PIECE).read_to_end(&mut start)?;
    if HAS_HEADERS.is_match(&start) {
        return Ok(Box::new(hidden_in_stderr(stdout)));
    }
    Ok(Box::new(stdout.reader(0)))
}

struct SecretHider<R> {
    output: R,
    shown: VecDeque<u8>,
    /// The last piece ended in the middle of a secret.
    is_in_secret: bool,
}

impl<R: BufRead> Read for SecretHider<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut piece = Vec::new();
        while self.shown.is_empty() {
            piece.clear();
            if self
                .output
                .by_ref()
                .take(MAX_PIECE)
                .read_until(b'\n', &mut piece)?
                == 0
            {
                break;
            }
            if !self.is_in_secret {
                if let Ok(text) = str::from_utf8(&piece) {
                    piece = secret::hide_passwords(text.into()).into_owned().into();
                }
                let Some(before) = BEFORE_SECRET.find(&piece) else {
                    self.shown.extend(&piece);
                    break;
                };
                self.shown.extend(&piece[..before.end()]);
                self.shown.extend(b"***");
            }
            let mut line_ends = [&b"\r\n"[..], b"\n"].into_iter();
            let line_end = line_ends.find(|end| piece.ends_with(end));
            self.is_in_secret = line_end.is_none();
            self.shown.extend(line_end.unwrap_or_default());
        }
        self.shown.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_values_of_secret_headers_are_hidden() {
        let long = format!("Cookie: {}\nrest", "s".repeat(200_000));
        for (text, shown) in [
            (
                "> Authorization: Bearer s\r\n> A: b\r\n",
                "> Authorization: ***\r\n> A: b\r\n",
            ),
            (
                "* [HTTP/2] [1] [authorization: s]\n",
                "* [HTTP/2] [1] [authorization: ***\n",
            ),
            ("  Set-Cookie: s", "  Set-Cookie: ***"),
            ("* Added cookie a=\"s\"\n", "* Added cookie ***\n"),
            (
                "* to this URL: 'http://a:s@h'\n",
                "* to this URL: 'http://a:***@h'\n",
            ),
            ("bad cookie: stale\n", "bad cookie: stale\n"),
            (&long, "Cookie: ***\nrest"),
        ] {
            let mut output = Spool::default();
            output.push(text.as_bytes(), None).unwrap();
            assert_eq!(
                io::read_to_string(hidden_in_stderr(&output)).unwrap(),
                shown
            );
        }
    }
}
