//! The statuses and waits that leaky reads from a failed attempt's stderr.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::sandbox::{Sandbox, assert_takes, within};
use crate::server::{Reply, Server};

/// Returns the `finished` record of a command that prints `text` on stderr and exits.
fn finished(text: &str, status: u8) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write("text", text);
    sandbox.write("job", format!("cat text >&2; exit {status}"));
    sandbox.run("echo a | leaky -r 1k/s --log log -- sh job");
    sandbox.events("finished").remove(0)
}

/// Returns the seconds for which leaky pauses after a failed attempt prints `text`.
fn pause_after(text: &str) -> f64 {
    let sandbox = Sandbox::new();
    sandbox.write("text", text);
    sandbox.write("job", "cat text >&2; exit 1");
    let _run = sandbox.start("exec leaky -r 1k/s --retries 1 --log log <<< a -- sh job");
    within(2.0, || !sandbox.events("finished").is_empty());
    assert_eq!(sandbox.events("finished")[0]["throttled"], true, "{text}");
    sandbox.events("paused")[0]["wait"].as_f64().unwrap()
}

fn epoch_in(seconds: u64) -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds
}

#[test]
fn each_form_of_a_status_is_read() {
    for (text, http) in [
        ("curl: (22) The requested URL returned error: 404\n", 404),
        ("2027-01-02 11:54:57 ERROR 502: Bad Gateway.\n\n", 502),
        ("gh: HTTP 429\n", 429),
        ("gh: API rate limit exceeded (HTTP 403)\n", 403),
        ("HTTP/2 503 \r\n\r\n", 503),
        ("< HTTP/1.1 500 Internal Server Error\r\n", 500),
        ("HTTP/1.1 302 Found\r\n\r\nHTTP/1.1 410 Gone\r\n\r\n", 410),
    ] {
        assert_eq!(finished(text, 1)["http"], http, "{text}");
    }
}

#[test]
fn other_numbers_and_successful_attempts_show_no_status() {
    assert!(finished("cannot open order 429\n", 1)["http"].is_null());
    let success = finished("gh: HTTP 429\nRetry-After: 5\n", 0);
    assert!(success["http"].is_null());
    assert_ne!(success["throttled"], true);
}

#[test]
fn only_429_529_and_exit_75_are_throttled_without_a_wait() {
    for http in [403, 404, 408, 429, 500, 502, 503, 529] {
        let record = finished(&format!("gh: HTTP {http}\n"), 1);
        let expected = [429, 529].contains(&http);
        assert_eq!(record["throttled"] == true, expected, "{record}");
    }
    assert_eq!(finished("", 75)["throttled"], true);
    assert_ne!(finished("", 74)["throttled"], true);
}

#[test]
fn a_reset_with_requests_remaining_is_no_wait() {
    let text = "HTTP/2 403\r\nx-ratelimit-remaining: 7\r\nx-ratelimit-reset: 600\r\n";
    let record = finished(text, 22);
    assert_eq!(record["http"], 403);
    assert_ne!(record["throttled"], true);
}

#[test]
fn each_form_of_a_wait_is_read() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(600));
    let epoch = epoch_in(600);
    for text in [
        "Retry-After: 600\n".to_owned(),
        format!("Retry-After: {date}\r\n"),
        format!("< retry-after: {epoch}\r\n"),
        "retry-after-ms: 600000\n".to_owned(),
        "x-ratelimit-remaining: 0\nx-ratelimit-reset: 600\n".to_owned(),
        format!("  X-RateLimit-Reset: {epoch}\n  X-RateLimit-Remaining: 0\n"),
    ] {
        let wait = pause_after(&text);
        assert!((585.0..=602.0).contains(&wait), "{wait} s after {text}");
    }
}

#[test]
fn a_wait_is_at_most_a_day() {
    assert_eq!(pause_after("Retry-After: 900000\n").round(), 86_400.0);
}

/// Runs a real client against a 429 with `Retry-After: 1`, which only some options show.
fn check_client(client: &str, shows_headers: bool) {
    let (sandbox, server) = (Sandbox::new(), Server::start());
    let url = &server.url;
    let script = format!("echo {url}/busy | leaky -r 1k/s --retry-on 429 --log log -- {client}");
    sandbox.run(&script).has_status(0);
    assert_eq!(sandbox.events("finished")[0]["http"], 429, "{client}");
    let pauses = sandbox.events("paused");
    assert_eq!(pauses.len(), usize::from(shows_headers), "{client}");
    let requests = server.requests();
    assert_eq!(requests.len(), 2, "{client}");
    if shows_headers {
        assert_takes(requests[1].time - requests[0].time, 1.0);
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_is_understood() {
    check_client("curl -fsS", true);
    check_client("curl -fS", true);
    check_client("curl -fsS -D /dev/stderr", true);
    check_client("curl -fsv", true);
}

#[test]
#[ignore = "needs wget"]
fn wget_is_understood() {
    check_client("wget -O-", false);
    check_client("wget -O- -nv", false);
    check_client("wget -O- -S", true);
    check_client("wget -O- -qS", true);
}

#[test]
#[ignore = "needs curl"]
fn a_403_with_a_reset_waits_until_the_reset_and_loses_no_job() {
    let reset = epoch_in(3);
    let server = Server::scripted(move |request, earlier| {
        if earlier.len() < 2 || epoch_in(0) >= reset {
            return Reply::ok(&format!("{}\n", &request.path[1..]));
        }
        Reply::status(403)
            .header("x-ratelimit-remaining", "0")
            .header("x-ratelimit-reset", &reset.to_string())
    });
    let url = &server.url;
    let ran = Sandbox::new().run(&format!(
        "set -o pipefail; seq 5 | leaky -r 20/s --retries 1 -- curl -fsS -D /dev/stderr \
         {url}/{{}} | sort"
    ));
    assert_eq!(ran.has_status(0).out, "1\n2\n3\n4\n5\n");
    assert_eq!(server.requests().len(), 6);
}
