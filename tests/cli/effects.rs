//! A request that may have taken effect is not repeated, and one that failed is never ok.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::results::assert_has;
use crate::sandbox::Sandbox;
use crate::server::{Reply, Server};

/// Answers as the path says. A redirect leads to a 429.
fn server() -> Server {
    Server::scripted(|request, _| match &request.path[1..] {
        "cut" => Reply::cut(),
        "hang" => Reply::hang(),
        "moved" => Reply::status(302).header("Location", "/200"),
        "proxy" => Reply::status(503).header("Retry-After", "0"),
        "login" if request.header("Authorization").is_some() => Reply::ok(""),
        "login" => Reply::status(401).header("WWW-Authenticate", "Basic realm=\"a\""),
        "file" => Reply::status(416).header("Content-Range", "bytes */5"),
        status => Reply::status(status.parse().unwrap()).header("Location", "/429"),
    })
}

/// Runs one job with at most one retry, and returns its result and the paths that were requested.
/// In curl's arguments, `$U` is the server.
fn run_job(retry_on: &str, arguments: &str) -> (Value, Vec<String>) {
    let (sandbox, server) = (Sandbox::new(), server());
    sandbox.write("whole", "12345");
    let ran = sandbox.run(&format!(
        "U={}; echo a | leaky -r 1k/s --retry-on {retry_on} --retries 1 --give-up-after 2s --stdin \
         --results results -- curl -sS {arguments}",
        server.url
    ));
    let result = sandbox.records("results").pop();
    let result = result.unwrap_or_else(|| panic!("no result for {arguments}: {ran:?}"));
    let paths = server.requests().into_iter().map(|it| it.path).collect();
    (result, paths)
}

#[track_caller]
fn assert_sent_once_and_uncertain(arguments: &str) {
    let (result, paths) = run_job("429,throttled,unreachable", arguments);
    let first = paths.iter().filter(|path| **path == paths[0]);
    assert_eq!(first.count(), 1, "{arguments}: {paths:?}");
    assert_has(&result, json!({"outcome": "failed", "uncertain": true}));
    assert_ne!(result["throttled"], true, "{arguments}: {result}");
}

#[test]
#[ignore = "needs curl"]
fn a_503_from_a_proxy_may_have_taken_effect() {
    assert_sent_once_and_uncertain("-d a $U/proxy");
}

#[test]
#[ignore = "needs curl"]
fn a_503_is_repeated_if_the_list_names_it() {
    for item in ["503", "transient"] {
        assert!(run_job(item, "$U/503").1.len() > 1, "{item}");
    }
}

#[test]
#[ignore = "needs curl"]
fn a_429_for_the_second_url_does_not_repeat_the_first() {
    for first in ["$U/500", "$U/cut", "-m 1 $U/hang", "$U/200"] {
        assert_sent_once_and_uncertain(&format!("-d a {first} $U/429"));
    }
}

#[test]
#[ignore = "needs curl"]
fn a_429_for_the_first_url_does_not_repeat_the_second() {
    let (result, paths) = run_job("429", "-d a $U/429 $U/200");
    assert_eq!(paths, ["/429", "/200"]);
    let expected = json!({"outcome": "failed", "http": 429, "uncertain": true});
    assert_has(&result, expected);
}

#[test]
#[ignore = "needs curl"]
fn any_failure_under_next_or_parallel_may_have_taken_effect() {
    assert_sent_once_and_uncertain("-d a $U/200 --next -fsS $U/429");
    assert_sent_once_and_uncertain("-f --parallel $U/429 $U/404");
}

#[test]
#[ignore = "needs curl"]
fn hidden_headers_may_hide_a_request_that_took_effect() {
    assert_sent_once_and_uncertain("-fL -D /dev/null -d a $U/302");
    assert_sent_once_and_uncertain("-f -D /dev/null -d a $U/200 $U/429");
}

#[test]
#[ignore = "needs curl"]
fn the_first_response_that_fails_gives_the_status() {
    for (arguments, http) in [
        ("$U/500 $U/200", 500),
        ("-f $U/500 $U/200", 500),
        ("$U/404 $U/500", 404),
        ("$U/302 $U/200", 302),
        ("$U/401 $U/200", 401),
    ] {
        let (result, _) = run_job("429", arguments);
        assert_has(&result, json!({"outcome": "failed", "http": http}));
    }
}

#[test]
#[ignore = "needs curl"]
fn a_redirect_or_a_challenge_that_curl_was_told_to_follow_is_no_failure() {
    for arguments in ["-L $U/moved", "--anyauth -u ann:pw $U/login"] {
        let (result, paths) = run_job("429", arguments);
        assert_eq!(paths.len(), 2, "{arguments}");
        assert_has(&result, json!({"outcome": "ok"}));
    }
}

#[test]
#[ignore = "needs curl"]
fn resuming_a_finished_download_is_ok() {
    let (result, _) = run_job("429", "-C - -o whole $U/file");
    assert_has(&result, json!({"outcome": "ok"}));
    let (result, _) = run_job("429", "$U/file");
    assert_has(&result, json!({"outcome": "failed", "http": 416}));
}

#[test]
#[ignore = "needs curl"]
fn a_timeout_before_anything_was_sent_is_unreachable() {
    // Nothing answers the TLS handshake.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let arguments = format!("--connect-timeout 0.2 https://{address}/");
    let (result, _) = run_job("unreachable", &arguments);
    let expected = json!({"status": 28, "unreachable": true, "attempts": 2});
    assert_has(&result, expected);
    assert_ne!(result["uncertain"], true, "{result}");

    assert_sent_once_and_uncertain("--connect-timeout 1 -m 1 -d a $U/hang");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs curl, unshare and root"]
fn headers_are_read_without_dev_fd_as_root() {
    let (sandbox, server) = (Sandbox::new(), server());
    let script = format!(
        "set -e
         mkdir dev; touch dev/null; mount --bind /dev/null dev/null; mount --rbind dev /dev
         test ! -e /dev/fd
         printf '200\\n404\\n' | leaky -r 1k/s --results results -- curl -sS {}/{{}}",
        server.url
    );
    sandbox.write("script", script);
    sandbox.run("unshare -m bash script").ends(4, "HTTP 404");
    assert_eq!(sandbox.records("results")[0]["outcome"], "ok");
}

/// Copies a file in which 0.3.0 stored a 503 as throttled.
fn copy_fixture(sandbox: &Sandbox, extension: &str) {
    let data = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");
    sandbox.output(&format!(
        "cp '{data}/throttled-503.{extension}' {extension}"
    ));
}

#[track_caller]
fn assert_old_503_is_uncertain(sandbox: &Sandbox, target: &str) {
    let job = sandbox.status(format!("{target} 1"));
    let expected = json!({"state": "failed", "http": 503, "uncertain": true});
    assert_has(&job, expected);
    let text = sandbox.run(&format!("leaky status {target}")).out;
    assert!(text.contains("may have taken effect"), "{text}");
    let retry = |list| sandbox.run(&format!("leaky retry {target} --on {list}"));
    assert_eq!(retry("throttled").out, "");
    assert_eq!(retry("503").out, "1\n");
}

#[test]
fn a_503_in_an_old_log_may_have_taken_effect() {
    let sandbox = Sandbox::new();
    copy_fixture(&sandbox, "log");
    assert_old_503_is_uncertain(&sandbox, "--log log");
}

#[test]
fn a_503_in_an_old_queue_may_have_taken_effect() {
    let sandbox = Sandbox::new();
    sandbox.copy_queue("throttled-503");
    assert_old_503_is_uncertain(&sandbox, "--queue q");
}

#[test]
fn a_503_in_an_old_result_may_have_taken_effect() {
    let sandbox = Sandbox::new();
    copy_fixture(&sandbox, "log");
    copy_fixture(&sandbox, "results");
    // The run was killed after it wrote the result, and before it logged the job's end.
    let log = sandbox.read("log");
    let end = log.find(r#"{"event":"finished""#).unwrap();
    sandbox.write("log", &log[..end]);
    sandbox.write("job", "touch sent");
    let ran = sandbox.run(
        "echo a | leaky -r 1k/s --log log --resume --results results --retry-on throttled -- sh job",
    );
    assert!(!sandbox.path("sent").exists(), "{ran:?}");
    assert_old_503_is_uncertain(&sandbox, "--log log");
}
