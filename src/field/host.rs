//! The host of the first URL in a line.

use std::net::Ipv4Addr;

use url::{Host, Url};

/// In a URL, these end the authority, which is the `user@host:port` part.
const AUTHORITY_ENDS: [char; 3] = ['/', '?', '#'];

/// These may divide a line's columns, and may also stand in a URL's user or password.
const DELIMITERS: [char; 2] = [',', ';'];

/// Quotes, brackets and emphasis that prose and markup put around a URL.
const WRAPPERS: [char; 14] = [
    '[', ']', '{', '}', '`', '*', '!', '“', '”', '„', '‘', '’', '«', '»',
];

/// Finds the host in `line`, and writes its normal form into `scratch`.
pub fn find<'a>(line: &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let mut line = String::from_utf8_lossy(line);
    // Some JSON writers escape every slash.
    if line.contains('\\') {
        line = line.replace("\\/", "/").into();
    }
    if line.contains('@') {
        line = without_users(&line).into();
    }
    let host = first_host(&line)?.to_string();
    scratch.clear();
    scratch.extend(host.trim_end_matches('.').bytes());
    Some(scratch)
}

/// Removes the `user:password@` of each URL, as it may hold characters that otherwise end a word.
fn without_users(line: &str) -> String {
    let pieces = line.split_inclusive("//").enumerate();
    pieces
        .map(|(index, piece)| match user_end(piece) {
            Some(end) if index > 0 => &piece[end..],
            _ => piece,
        })
        .collect()
}

/// Returns the length of the `user:password@` that starts the text after a `//`.
fn user_end(text: &str) -> Option<usize> {
    let ends_authority = |c: char| c.is_whitespace() || "/?#\"<>|\\".contains(c);
    let authority = text.split(ends_authority).next()?;
    let (user, host) = authority.rsplit_once('@')?;
    let has_path =
        !host.contains(DELIMITERS) && text[authority.len()..].starts_with(AUTHORITY_ENDS);
    (!starts_with_column(user, has_path)).then_some(user.len() + 1)
}

/// Whether the text before an `@` is a host followed by another column, as in
/// `https://example.com,me@other.org`, and not a login. A password or a path points to a login, as
/// an email address has neither.
fn starts_with_column(user: &str, has_path: bool) -> bool {
    let Some((column, _)) = user.split_once(DELIMITERS) else {
        return false;
    };
    let column = column.trim_end_matches(['\'', ')']);
    let has_password = user.contains(':');
    let is_login = if looks_like_host(column) {
        has_password && has_path
    } else {
        has_password || has_path
    };
    !is_login && parse_authority(column).is_some()
}

/// A word with a scheme or a path is certainly a URL. A bare `example.com` could be a file name, so
/// it counts only in a line with nothing better.
fn first_host(line: &str) -> Option<Host> {
    let mut first_bare_host = None;
    for word in line.split(is_word_separator) {
        let Some(end) = word.find(AUTHORITY_ENDS) else {
            // A bare word with an `@` is more likely an email address.
            if first_bare_host.is_none() && !word.contains('@') && looks_like_host(word) {
                first_bare_host = Some(word);
            }
            continue;
        };
        let (start, rest) = word.split_at(end);
        if let Some(host) = host_of_url(start, rest) {
            return Some(host);
        }
    }
    let bare_host = first_bare_host?;
    parse_authority(bare_host).or_else(|| parse_authority(bare_host.trim_start_matches(WRAPPERS)))
}

fn is_word_separator(c: char) -> bool {
    c.is_whitespace() || "\"'<>,;|\\()".contains(c)
}

/// Reads a word that was split before its first `/`, `?` or `#`. The `start` is then a scheme, as
/// in `https://example.com`, or empty, as in `//example.com`, or the host, as in `example.com/a`.
fn host_of_url(start: &str, rest: &str) -> Option<Host> {
    let may_be_scheme = start.is_empty() || start.ends_with(':');
    if may_be_scheme && let Some(after_slashes) = rest.strip_prefix("//") {
        let authority = after_slashes.split(AUTHORITY_ENDS).next()?;
        return parse_authority(authority);
    }
    if !looks_like_host(start) {
        return None;
    }
    parse_authority(start)
}

/// Returns the same host whatever the letter case, port, user or spelling of an international name.
fn parse_authority(authority: &str) -> Option<Host> {
    let authority = without_wrapper(authority.rsplit('@').next()?);
    let has_port = authority.contains(':');
    if !has_port {
        return Host::parse(authority).ok();
    }
    let url = Url::parse(&format!("http://{authority}")).ok()?;
    let host = url.host()?;
    Some(host.to_owned())
}

/// Cuts off a closing quote or bracket, and what follows it. An IPv6 address keeps its own brackets.
fn without_wrapper(authority: &str) -> &str {
    let end = if authority.starts_with('[') {
        authority.find(']').map(|bracket| bracket + 1)
    } else {
        authority.find(WRAPPERS)
    };
    &authority[..end.unwrap_or(authority.len())]
}

/// Tells a host from the words, numbers, dates and times that may stand before it.
fn looks_like_host(authority: &str) -> bool {
    let without_user = authority.rsplit('@').next().unwrap_or(authority);
    let (name, port) = without_user.rsplit_once(':').unwrap_or((without_user, ""));
    has_top_level_domain(name)
        || name.parse::<Ipv4Addr>().is_ok()
        || name.eq_ignore_ascii_case("localhost")
        || (name.starts_with(char::is_alphabetic) && port.parse::<u16>().is_ok())
        || is_ipv6_address(without_user)
}

fn has_top_level_domain(name: &str) -> bool {
    match name.trim_end_matches('.').rsplit_once('.') {
        Some((_, last_label)) => {
            last_label.starts_with(char::is_alphabetic) && last_label.len() > 1
        }
        None => false,
    }
}

/// Recognises an address in brackets, with or without a port.
fn is_ipv6_address(authority: &str) -> bool {
    authority.starts_with('[') && Url::parse(&format!("http://{authority}")).is_ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_user_with_a_separator_is_told_from_an_address_in_the_next_column() {
        for (line, host) in [
            ("(https://u;v:p@a.example/2)", "a.example"),
            ("https://u,v:p@a.example", "a.example"),
            ("https://u;v@a.example?x", "a.example"),
            ("https://first.last;v:p@a.example:8080/2,x", "a.example"),
            ("https://u:12;3@a.example/2", "a.example"),
            ("https://intranet;me@other.org", "intranet"),
            ("https://intranet,me@other.org,2027/01/02", "intranet"),
            ("https://a.example:8080,me@other.org", "a.example"),
            ("https://a.example,mailto:me@other.org", "a.example"),
        ] {
            let mut scratch = Vec::new();
            let found = super::find(line.as_bytes(), &mut scratch);
            assert_eq!(found, Some(host.as_bytes()), "{line}");
        }
    }
}
