//! The host of the first URL in a line.

use std::net::Ipv4Addr;

use url::{Host, Url};

/// In a URL, these end the authority, which is the `user@host:port` part.
const AUTHORITY_ENDS: [char; 3] = ['/', '?', '#'];

/// Finds the host in `line`, and writes its normal form into `scratch`.
pub fn find<'a>(line: &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let mut line = String::from_utf8_lossy(line);
    // Some JSON writers escape every slash.
    if line.contains('\\') {
        line = line.replace("\\/", "/").into();
    }
    let host = first_host(&line)?.to_string();
    scratch.clear();
    scratch.extend(host.trim_end_matches('.').bytes());
    Some(scratch)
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
    parse_authority(first_bare_host?)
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
    let has_port_or_user = authority.contains([':', '@']);
    if !has_port_or_user {
        return Host::parse(authority).ok();
    }
    let url = Url::parse(&format!("http://{authority}")).ok()?;
    let host = url.host()?;
    Some(host.to_owned())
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
