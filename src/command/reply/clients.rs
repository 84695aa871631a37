//! Recognises the messages in which HTTP clients report what became of a request.

use std::sync::LazyLock;

use regex::Regex;

/// What one line of a client's output says about a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientEvent {
    /// A response with this status begins.
    Status(u16),
    /// The client reports this status, whose headers it may have shown before.
    Error(u16),
    /// A proxy is asked for a tunnel.
    Tunnelling,
    /// A proxy has made a tunnel.
    Tunnelled,
    Unreachable,
    /// A connection timed out or broke after it was made.
    ConnectionLost,
    /// A request has no response, or none yet, so an earlier response is not the final one.
    Unanswered,
}

/// What a rule makes of a line, given the number that its pattern has captured.
type ToEvent = fn(u16) -> Option<ClientEvent>;

const STATUS: ToEvent = |http| {
    (100..600)
        .contains(&http)
        .then_some(ClientEvent::Status(http))
};
const ERROR: ToEvent = |http| {
    (100..600)
        .contains(&http)
        .then_some(ClientEvent::Error(http))
};

/// The first rule whose pattern matches a line says what it means.
const RULES: &[(&str, ToEvent)] = &[
    (r"^> CONNECT ", |_| Some(ClientEvent::Tunnelling)),
    (r"^HTTP/[0-9.]+ 200 (?i:connection established)", |_| {
        Some(ClientEvent::Tunnelled)
    }),
    (r"^HTTP/[0-9.]+ ([0-9]{3})", STATUS),
    // curl
    (r"The requested URL returned error: ([0-9]{3})", ERROR),
    (r"curl: \(56\) .*CONNECT", |_| Some(ClientEvent::Unanswered)),
    (
        r"curl: \(28\) (?:Failed to connect|Connection time(?:d out|out) after|Resolving timed out|SSL connection timeout)",
        |_| Some(ClientEvent::Unreachable),
    ),
    (r"curl: \(1\) Received HTTP/0.9", |_| {
        Some(ClientEvent::ConnectionLost)
    }),
    (r"curl: \(([0-9]+)\)", |status| curl_error(status.into())),
    // wget. It puts the date before its error, which tells that from other programs' messages.
    (r"awaiting response\.\.\. ([0-9]{3})", STATUS),
    (
        r"(?:^|response\.\.\. )(?:No data received|Read error \()",
        |_| Some(ClientEvent::ConnectionLost),
    ),
    (r"^(?:HTTP|Proxy) request sent", |_| {
        Some(ClientEvent::Unanswered)
    }),
    (r"^20.* ERROR ([0-9]{3}):", ERROR),
    (r"^wget: unable to resolve host address", |_| {
        Some(ClientEvent::Unreachable)
    }),
    (
        r"^(?:Connecting to .*)?failed: (?:Connection (?:refused|timed out)|No route to host|Network is unreachable)\.$",
        |_| Some(ClientEvent::Unreachable),
    ),
    // gh
    (r"\(HTTP ([0-9]{3})", ERROR),
    (r"^(?:gh: )?HTTP ([0-9]{3})", ERROR),
    // httpie
    (r"^https?: (?:warning|error): HTTP ([0-9]{3})", ERROR),
    // Python's urllib, requests and httpx
    (r"HTTP Error ([0-9]{3}):", ERROR),
    (r"([0-9]{3}) (?:Client|Server) Error:", ERROR),
    (
        r"(?:Client error|Server error|Redirect response) '([0-9]{3}) ",
        ERROR,
    ),
];

/// The patterns of the rules, in their order.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let compile = |(pattern, _): &(&str, _)| Regex::new(pattern).expect("the rules are tested");
    RULES.iter().map(compile).collect()
});

/// Reads a line of a command's stderr.
pub fn parse_stderr_line(line: &str) -> Option<ClientEvent> {
    if line.is_empty() {
        return None;
    }
    let rule = PATTERNS.iter().position(|pattern| pattern.is_match(line))?;
    let number = PATTERNS[rule].captures(line)?.get(1);
    let number = number.and_then(|number| number.as_str().parse().ok());
    let (_, to_event) = RULES[rule];
    to_event(number.unwrap_or(0))
}

/// Reads a line of response headers.
pub fn parse_status_line(line: &str) -> Option<ClientEvent> {
    let status = line.strip_prefix("HTTP/")?.split(' ').nth(1)?;
    STATUS(status.parse().ok()?)
}

/// What one of curl's exit statuses shows, beyond any HTTP status.
pub fn curl_error(status: i32) -> Option<ClientEvent> {
    match status {
        0 | 22 => None,
        6 | 7 => Some(ClientEvent::Unreachable),
        8 | 16 | 18 | 28 | 52 | 55 | 56 | 92 | 95 | 100 => Some(ClientEvent::ConnectionLost),
        _ => Some(ClientEvent::Unanswered),
    }
}
