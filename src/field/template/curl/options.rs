//! Takes curl's command line apart into options, their values and URLs.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

/// The short options that take a value, which may follow in the same word.
pub const SHORT_WITH_VALUE: &[u8] = b"AbcCdDeEFHKmoPQrtTuUwxXyYz";

/// The long options that take a value. The value of one that is missing here passes for a URL,
/// which only makes leaky more careful.
const LONG_WITH_VALUE: &str = "abstract-unix-socket alt-svc aws-sigv4 cacert capath cert cert-type \
    ciphers config connect-timeout connect-to continue-at cookie cookie-jar create-file-mode \
    crlfile data data-ascii data-binary data-raw data-urlencode dns-servers doh-url dump-header \
    etag-compare etag-save expect100-timeout form form-string header hsts interface json \
    keepalive-time key key-type limit-rate local-port mail-from mail-rcpt max-filesize max-redirs \
    max-time netrc-file noproxy oauth2-bearer output output-dir parallel-max pass pinnedpubkey \
    preproxy proto proto-default proto-redir proxy proxy-header proxy-user quote range rate \
    referer request request-target resolve retry retry-delay retry-max-time socks4 socks5 \
    socks5-hostname speed-limit speed-time stderr time-cond tls-max trace trace-ascii unix-socket \
    upload-file url url-query user user-agent variable write-out";

/// The long options without a value that leaky asks about, or that would otherwise pass for an
/// abbreviation of one in `LONG_WITH_VALUE`.
const LONG_FLAGS: &str = "anyauth crlf digest fail fail-with-body follow head location \
    location-trusted negotiate netrc next ntlm parallel proxy-anyauth proxy-digest proxy-negotiate \
    proxy-ntlm";

/// The full name of a long option, and whether it takes a value. curl accepts any start of a name
/// that is not ambiguous, and `--expand-` before it.
pub fn long_option(written: &str) -> (String, bool) {
    let name = written.trim_start_matches("--");
    let name = name.trim_prefix("expand-").to_lowercase();
    let with_value = LONG_WITH_VALUE.split(' ').map(|known| (known, true));
    let all = with_value.chain(LONG_FLAGS.split(' ').map(|known| (known, false)));
    let candidates = all.filter(|(known, _)| !name.is_empty() && known.starts_with(&name));
    let shortest = candidates.min_by_key(|(known, _)| known.len());
    let (name, has_value) = shortest.unwrap_or((&name, false));
    (format!("--{name}"), has_value)
}

/// What one word of the command is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// `-fs` counts as `-f` and `-s`.
    Options(Vec<String>),
    ValueOf(String),
    Url,
}

/// The options in one word, and whether the next word is a value.
fn options_in(word: &[u8]) -> Option<(Vec<String>, bool)> {
    match word {
        [b'-', b'-', ..] => {
            let word = String::from_utf8_lossy(word);
            let (name, is_whole) = match word.split_once('=') {
                Some((name, _)) => (name, false),
                None => (&*word, true),
            };
            let (name, has_value) = long_option(name);
            Some((vec![name], has_value && is_whole))
        }
        [b'-', letters @ ..] => {
            let with_value = letters.iter().position(|it| SHORT_WITH_VALUE.contains(it));
            let count = with_value.map_or(letters.len(), |at| at + 1);
            let spell = |&letter| format!("-{}", char::from(letter));
            let options = letters[..count].iter().map(spell).collect();
            Some((options, with_value.is_some() && count == letters.len()))
        }
        _ => None,
    }
}

/// The role of each word, the program's included.
pub fn roles(words: &[OsString]) -> Vec<Role> {
    let mut roles = vec![Role::Options(Vec::new())];
    let mut awaits_value = None;
    for word in words.iter().skip(1) {
        roles.push(match (awaits_value.take(), options_in(word.as_bytes())) {
            (Some(option), _) => Role::ValueOf(option),
            (None, Some((options, has_value))) => {
                awaits_value = options.last().cloned().filter(|_| has_value);
                Role::Options(options)
            }
            (None, None) => Role::Url,
        });
    }
    roles
}
