//! Keeps the passwords in a line out of logs and messages.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// Each pattern matches a secret, and its first group what comes before that.
static SECRETS_IN_REPLY: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let header = r#"(?i)((?:authorization|cookie)\\?["']?\s*[:=]\s*\\?["']?)[^"'\r\n]+"#;
    let name = r"(?:api[-_ ]?key(?: provided)?|token|password|secret)";
    let member = format!(r#"(?i)({name}\\?["']?\s*[:=]\s*\\?["']?|\bbearer )[^\s"'&,;]+"#);
    let query = r#"(/[^\s"'?]*\?)[^\s"']*=[^\s"']*"#;
    [header, &member, query].map(|pattern| Regex::new(pattern).expect("the pattern is tested"))
});

/// Hides what may be a secret in the words of a server or a client, which often quote the request.
pub fn hide_in_reply(text: &str) -> String {
    let mut shown = hide_passwords(text.into()).into_owned();
    for secret in &*SECRETS_IN_REPLY {
        shown = secret.replace_all(&shown, "$1***").into_owned();
    }
    shown
}

/// Replaces the password of every `scheme://user:password@host` in `text` with stars.
pub fn hide_passwords(text: Cow<str>) -> Cow<str> {
    if !text.contains('@') {
        return text;
    }
    let mut shown = String::with_capacity(text.len());
    let mut rest = &*text;
    while let Some(start) = start_of_authority(rest) {
        let (before, url) = rest.split_at(start);
        shown.push_str(before);
        rest = url;
        let authority = url
            .split(|c: char| c == '/' || c.is_whitespace())
            .next()
            .unwrap_or(url);
        if let Some((login, _)) = authority.rsplit_once('@')
            && let Some((user, _)) = login.split_once(':')
        {
            shown.push_str(user);
            shown.push_str(":***");
            rest = &url[login.len()..];
        }
    }
    shown.push_str(rest);
    shown.into()
}

/// The offset after the first `://`. Some JSON writers escape every slash.
fn start_of_authority(text: &str) -> Option<usize> {
    text.match_indices(':').find_map(|(colon, _)| {
        let rest = &text[colon..];
        let mark = ["://", r":\/\/"]
            .into_iter()
            .find(|mark| rest.starts_with(mark))?;
        Some(colon + mark.len())
    })
}

/// The first `length` bytes, and as many more as it takes not to end inside a URL's login. A
/// password is recognised only by the `@` after it, and a token can be thousands of bytes long.
pub fn start_with_whole_logins(bytes: &[u8], length: usize) -> &[u8] {
    let rest = bytes.get(length..).unwrap_or_default();
    let ends_authority = |byte: &u8| *byte == b'/' || byte.is_ascii_whitespace();
    let authority = rest.split(ends_authority).next().unwrap_or_default();
    let extra = if authority.contains(&b'@') {
        authority.len()
    } else {
        0
    };
    &bytes[..bytes.len().min(length + extra)]
}

/// The start of a line or a field, fit to be shown: on one line, with no password and no query.
pub fn for_message(bytes: &[u8]) -> String {
    const MAX_CHARS: usize = 60;
    let start = start_with_whole_logins(bytes, 1000);
    let text = hide_passwords(String::from_utf8_lossy(start));
    let mut shown = String::new();
    let mut is_url = false;
    let mut is_query = false;
    for c in text.chars() {
        if c.is_whitespace() || c == '"' {
            (is_url, is_query) = (false, false);
        }
        is_url |= c == '/' || c == '.';
        is_query |= is_url && (c == '?' || c == '#');
        if is_query {
            continue;
        }
        if shown.chars().count() == MAX_CHARS {
            return shown + "...";
        }
        shown.push(if c.is_control() { ' ' } else { c });
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_passwords_are_hidden() {
        for (text, shown) in [
            ("https://u:p@ss@h/a", "https://u:***@h/a"),
            (
                "a ftp://u:1@h b http://v:2@i:80",
                "a ftp://u:***@h b http://v:***@i:80",
            ),
            ("https://h:80/a@b me@h", "https://h:80/a@b me@h"),
        ] {
            assert_eq!(hide_passwords(text.into()), shown);
        }
    }

    #[test]
    fn a_reply_keeps_no_secret_that_it_quotes() {
        for (text, shown) in [
            (
                "> Authorization: Basic s\r\nA: b",
                "> Authorization: ***\r\nA: b",
            ),
            (
                r#"{"Cookie":"a=s; b=s","c":1}"#,
                r#"{"Cookie":"***","c":1}"#,
            ),
            (r#"{"access_token": "s"}"#, r#"{"access_token": "***"}"#),
            ("bad header Bearer s, sorry", "bad header Bearer ***, sorry"),
            (
                "404 for url: http://u:s@h/a?k=s",
                "404 for url: http://u:***@h/a?***",
            ),
            (
                "30000 tokens/min used. Retry?",
                "30000 tokens/min used. Retry?",
            ),
        ] {
            assert_eq!(hide_in_reply(text), shown);
        }
    }

    #[test]
    fn a_password_of_any_length_stays_out_of_a_message() {
        let url = format!("https://user:{}@host", "secret".repeat(500));
        assert_eq!(for_message(url.as_bytes()), "https://user:***@host");
    }

    #[test]
    fn a_password_is_hidden_where_json_has_escaped_the_slashes() {
        let text = r#"{"a":"ftp:\/\/u:1@h\/x@y","b":"http://v:2@i"}"#;
        let shown = r#"{"a":"ftp:\/\/u:***@h\/x@y","b":"http://v:***@i"}"#;
        assert_eq!(hide_passwords(text.into()), shown);
    }
}
