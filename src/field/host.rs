//! The host of the first URL in a line.

use std::net::Ipv4Addr;

use url::{Host, Url};

/// A word with a scheme or a path is a URL for sure. A bare `example.com` could be a file name, so
/// it counts only in a line with nothing better.
pub fn find<'a>(line: &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let mut line = String::from_utf8_lossy(line);
    // Some JSON writers escape every slash.
    if line.contains('\\') {
        line = line.replace("\\/", "/").into();
    }
    let mut bare = None;
    let mut words = line.split(|c: char| c.is_whitespace() || "\"'<>,;|\\()".contains(c));
    let sure = words.find_map(|word| {
        let (start, path) = word.split_at(word.find(['/', '?', '#']).unwrap_or(word.len()));
        if let Some(rest) = path
            .strip_prefix("//")
            .filter(|_| start.is_empty() || start.ends_with(':'))
        {
            return parse(rest.split(['/', '?', '#']).next()?);
        }
        if !path.is_empty() {
            return parse(Some(start).filter(|start| looks_like_host(start))?);
        }
        bare = bare
            .or_else(|| Some(start).filter(|start| !start.contains('@') && looks_like_host(start)));
        None
    });
    let host = sure.or_else(|| parse(bare?))?.to_string();
    scratch.clear();
    scratch.extend(host.trim_end_matches('.').bytes());
    Some(scratch)
}

/// Letter case, port, user and the spelling of an international name make no difference.
fn parse(authority: &str) -> Option<Host> {
    let plain = !authority.contains([':', '@']);
    if plain {
        return Host::parse(authority).ok();
    }
    Some(
        Url::parse(&format!("http://{authority}"))
            .ok()?
            .host()?
            .to_owned(),
    )
}

/// Tells a host from the words, numbers, dates and times that may stand before it.
fn looks_like_host(authority: &str) -> bool {
    let authority = authority.rsplit('@').next().unwrap_or(authority);
    let (name, port) = authority.rsplit_once(':').unwrap_or((authority, ""));
    let last_label = name
        .trim_end_matches('.')
        .rsplit_once('.')
        .map(|(_, last)| last);
    last_label.is_some_and(|last| last.starts_with(char::is_alphabetic) && last.len() > 1)
        || name.parse::<Ipv4Addr>().is_ok()
        || name.eq_ignore_ascii_case("localhost")
        || name.starts_with(char::is_alphabetic) && port.parse::<u16>().is_ok()
        || authority.starts_with('[') && Url::parse(&format!("http://{authority}")).is_ok()
}
