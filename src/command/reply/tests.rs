use super::waits::wait_for;
use super::*;

/// Judges a command that has printed `stderr` and exited with `status`.
fn reply(stderr: &str, status: i32) -> (Outcome, Reply) {
    let mut reader = ReplyReader::default();
    for piece in stderr.as_bytes().chunks(7) {
        reader.read_stderr(piece);
    }
    reader.judge(Outcome::Exited(status), None, std::io::empty(), &[])
}

/// Sums up a failure, as in "429 throttled".
fn verdict((outcome, reply): (Outcome, Reply)) -> String {
    let cause = Cause::of(&outcome, &reply);
    let words = [
        cause.http.map(|http| http.to_string()),
        cause.throttled.then(|| "throttled".into()),
        cause.unreachable.then(|| "unreachable".into()),
        cause.uncertain.then(|| "uncertain".into()),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_wait_is_seconds_a_duration_a_date_or_a_time_since_1970() {
    let now = httpdate::parse_http_date("Sat, 02 Jan 2027 10:00:00 GMT").unwrap();
    for (value, seconds) in [
        ("1.5", Some(1.5)),
        ("0", Some(0.0)),
        ("6m0s", Some(360.0)),
        ("2m59.5s", Some(179.5)),
        ("250ms", Some(0.25)),
        ("Sat, 02 Jan 2027 10:00:30 GMT", Some(30.0)),
        ("Sat, 02 Jan 2027 09:00:00 GMT", Some(0.0)),
        ("2027-01-02T10:00:40Z", Some(40.0)),
        ("2027-01-02T10:00:40.5+00:00", Some(40.5)),
        ("2027-01-02T11:00:40+01:00", Some(40.0)),
        ("2027-01-02T04:30:40-05:30", Some(40.0)),
        ("1798884020", Some(20.0)),
        ("1798884020000", Some(20.0)),
        ("1e30", Some(86_400.0)),
        ("", None),
        ("-1", None),
        ("NaN", None),
    ] {
        let expected = seconds.map(Duration::from_secs_f64);
        assert_eq!(wait_for(value, now), expected, "{value}");
    }
}

#[test]
#[rustfmt::skip]
fn each_clients_messages_are_recognised() {
    let sent = "HTTP request sent, awaiting response... ";
    let refused = "Connecting to h (h)|::1|:80... failed: Connection refused.\n";
    for (stderr, expected) in [
        ("curl: (22) The requested URL returned error: 429\n", "429 throttled"),
        ("HTTP/2 429\ncurl: (56) The requested URL returned error: 429\n", "429 throttled"),
        ("curl: (7) Failed to connect to h port 80\n", "unreachable"),
        ("curl: (56) CONNECT tunnel failed, response 407\n", ""),
        ("HTTP/1.1 429 No\ncurl: (52) Empty reply from server\n", "uncertain"),
        ("< HTTP/2 302\r\n< HTTP/1.1 429 No\r\n", "429 uncertain"),
        ("HTTP/2 303\ncurl: (6) Could not resolve host: h\n", "uncertain"),
        ("HTTP/2 500\nHTTP/2 429\n", "429 uncertain"),
        ("curl: (28) Failed to connect to h port 80 after 9 ms: Timeout was reached\n", "unreachable"),
        ("curl: (28) Operation timed out after 9 milliseconds with 0 bytes received\n", "uncertain"),
        ("HTTP/2 307\nHTTP/2 429\n", "429 throttled"),
        ("HTTP/1.1 100 Continue\nHTTP/1.1 429 No\n", "429 throttled"),
        ("HTTP/1.1 200 Connection established\nHTTP/2 429\n", "429 throttled"),
        ("> CONNECT h:443 HTTP/1.1\n< HTTP/1.1 200 OK\n< HTTP/2 429\n", "429 throttled"),
        ("HTTP/2 201\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 5\n", "201"),
        ("HTTP/2 422\nRetry-After: 5\n", "422"),
        ("HTTP/2 502\nRetry-After: 5\n", "502 uncertain"),
        ("HTTP/2 403\nRetry-After: 5\n", "403 throttled"),
        ("HTTP/2 403\nx-ratelimit-remaining: 0\n", "403 throttled"),
        ("Retry-After: 5\n", "throttled"),
        (&format!("{refused}{sent}503 Service Unavailable\n"), "503 uncertain"),
        (&format!("{sent}302 Found\n{sent}429 No\n"), "429 uncertain"),
        (&format!("{sent}\n  HTTP/1.1 429 No\n"), "429 throttled"),
        (&format!("{sent}No data received.\n{refused}"), "uncertain"),
        (refused, "unreachable"),
        ("wget: unable to resolve host address 'h'\n", "unreachable"),
        ("2027-01-02 10:00:00 ERROR 429: Too Many Requests.\n", "429 throttled"),
        ("gh: API rate limit exceeded for user ID 1. (HTTP 403)\n", "403 throttled"),
        ("gh: Must have admin rights (HTTP 403)\n", "403"),
        ("gh: HTTP 502", "502 uncertain"),
        ("HTTP 404: Not Found (https://example.com)", "404"),
        ("urllib.error.HTTPError: HTTP Error 429: Too Many Requests\n", "429 throttled"),
        ("requests.exceptions.HTTPError: 404 Client Error: Not Found for url: u\n", "404"),
        ("httpx.HTTPStatusError: Server error '503 Unavailable' for url 'u'\n", "503 uncertain"),
        ("\nhttp: warning: HTTP 429 Too Many Requests\n", "429 throttled"),
        ("took 429 ms\nERROR 500 rows\nrate limit\n", ""),
    ] {
        assert_eq!(verdict(reply(stderr, 1)), expected, "{stderr}");
    }
}

#[test]
#[rustfmt::skip]
fn headers_ask_for_a_wait() {
    let long_line = "x".repeat(500) + "Retry-After: 9\nX-Retry-After: 8\nretry-after:1\r\nRetry-After: 3";
    let openai = "x-ratelimit-remaining-requests: 5\nx-ratelimit-reset-requests: 6m0s\n\
                  x-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 7s\n";
    let anthropic = "anthropic-ratelimit-input-tokens-remaining: 0\n\
                     anthropic-ratelimit-input-tokens-reset: 2999-01-01T00:00:00Z\n";
    for (http, headers, seconds) in [
        (429, long_line.as_str(), Some(3.0)),
        (429, "retry-after: 2\nretry-after-ms: 1250\n", Some(1.25)),
        (202, "Retry-After: 2\n", None),
        (500, "Retry-After: 2\n", Some(2.0)),
        (200, "X-RateLimit-Reset: 7\nX-RateLimit-Remaining: 0\n", Some(7.0)),
        (200, "X-Rate-Limit-Reset: 7\nX-Rate-Limit-Remaining: 0.0\n", Some(7.0)),
        (429, "RateLimit-Reset: 7\nRateLimit-Remaining: 0\nRetry-After: 2\n", Some(2.0)),
        (429, "x-ratelimit-reset: 7\nx-ratelimit-remaining: 1\n", None),
        (429, "x-ratelimit-reset: 7\n", Some(7.0)),
        (403, "x-ratelimit-reset: 7\n", None),
        (429, openai, Some(7.0)),
        (200, anthropic, Some(86_400.0)),
        (200, "RateLimit: limit=9, remaining=0, reset=7\n", Some(7.0)),
        (200, "RateLimit: \"hour\";r=0;t=7, \"day\";r=9;t=600\n", Some(7.0)),
    ] {
        let status = i32::from(http >= 300);
        let (_, reply) = reply(&format!("HTTP/2 {http}\n{headers}"), status);
        assert_eq!(reply.wait, seconds.map(Duration::from_secs_f64), "{http} {headers}");
    }
}
