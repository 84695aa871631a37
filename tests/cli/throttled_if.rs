//! Throttling that only a reply's text shows.

use serde_json::json;

use crate::results::assert_has;
use crate::sandbox::{Ran, Sandbox};
use crate::server::{Reply, Server};

/// Runs one job whose first attempt is `first` and whose second succeeds. Returns the run and the
/// number of attempts.
fn run_job(options: &str, first: &str) -> (Ran, usize) {
    let sandbox = Sandbox::new();
    let job = format!("echo >> sent; [ $LEAKY_ATTEMPT = 1 ] || {{ echo done; exit; }}; {first}");
    sandbox.write("job", job);
    let ran = sandbox.run(&format!("echo a | leaky -r 1k/s {options} -- sh job"));
    assert_ne!(ran.status, 2, "{ran:?}");
    (ran, sandbox.lines("sent"))
}

#[test]
fn a_command_that_prints_rate_exceeded_is_repeated() {
    let options = "--throttled-if SlowDown --throttled-if 'Rate exceeded'";
    for first in [
        "echo 'An error occurred (Throttling): Rate exceeded' >&2; exit 254",
        "echo Rate exceeded; exit 1",
        "echo SlowDown",
    ] {
        let (ran, attempts) = run_job(options, first);
        assert_eq!((&*ran.has_status(0).out, attempts), ("done\n", 2));
    }
}

#[test]
fn a_pattern_adds_throttled_to_a_list_and_leaves_plain_retries_alone() {
    for (options, first, expected) in [
        ("", "exit 1", 1),
        ("--retry-on 7", "echo busy; exit 1", 2),
        ("--retry-on 7", "exit 7", 2),
        ("--retry-on 7", "exit 1", 1),
        ("--retries 1", "exit 1", 2),
        ("--retries 1", "echo busy", 2),
    ] {
        let (_, attempts) = run_job(&format!("--throttled-if busy {options}"), first);
        assert_eq!(attempts, expected, "{options}: {first}");
    }
}

#[test]
fn only_the_first_64_kib_are_matched() {
    for (padding, expected) in [(65_000, 2), (66_000, 1)] {
        let first = format!("printf '%{padding}s' ''; echo busy");
        assert_eq!(run_job("--throttled-if busy", &first).1, expected);
    }
}

#[test]
fn a_success_that_matches_counts_as_exit_75() {
    let sandbox = Sandbox::new();
    let script = "echo busy | leaky -r 1k/s --throttled-if busy --retries 0 --log log -- echo";
    sandbox.run(script).has_status(4);
    let expected = json!({"status": 75, "throttled": true});
    assert_has(&sandbox.events("finished")[0], expected);
}

#[test]
fn a_bad_pattern_is_a_usage_error() {
    let ran = Sandbox::new().run("echo a | leaky -r 1k/s --throttled-if '(' -- echo");
    assert_eq!(ran.ends(2, "unclosed group").out, "");
}

#[test]
fn a_pattern_never_applies_to_a_command_that_was_cut_off() {
    for first in ["echo busy; kill -KILL $$", "echo busy; sleep 30"] {
        let (ran, attempts) = run_job("--throttled-if busy --timeout 1s", first);
        assert_eq!((ran.status, attempts), (4, 1), "{first}");
    }
}

#[test]
#[ignore = "needs curl"]
fn a_pattern_never_applies_to_a_request_that_may_have_taken_effect() {
    for (arguments, requests) in [("$U/500", 1), ("$U/503", 1), ("$U/201 $U/200", 2)] {
        let server = Server::scripted(|request, _| match &request.path[1..] {
            "201" => Reply::status(201).body("made"),
            status => Reply::status(status.parse().unwrap()).body("busy"),
        });
        let sandbox = Sandbox::new();
        let ran = sandbox.run(&format!(
            "U={}; echo a | leaky -r 1k/s --throttled-if busy --give-up-after 2s --results results \
             -- curl -sS -d {{}} {arguments}",
            server.url
        ));
        ran.has_status(4);
        assert_eq!(server.requests().len(), requests, "{arguments}");
        let result = &sandbox.records("results")[0];
        assert_has(result, json!({"outcome": "failed", "uncertain": true}));
        assert_ne!(result["throttled"], true, "{result}");
    }
}

/// Sends three jobs to a server that refuses every request for a second after the first one, and
/// asserts that each is served once.
#[track_caller]
fn serve_after_a_second(options: &str, refusal: fn() -> Reply) -> Server {
    let server = Server::scripted(move |request, earlier| match earlier.first() {
        Some(first) if (request.time - first.time).as_secs() >= 1 => {
            Reply::ok(&format!("{}\n", request.body))
        }
        _ => refusal(),
    });
    let ran = Sandbox::new().run(&format!(
        "set -o pipefail; seq 3 | leaky -r 10/s {options} -- curl -sS -d {{}} {} | sort",
        server.url
    ));
    assert_eq!(ran.has_status(0).out, "1\n2\n3\n");
    server
}

#[test]
#[ignore = "needs curl"]
fn githubs_secondary_limit_is_throttling_with_no_pattern() {
    serve_after_a_second("--retry-on throttled", || {
        Reply::status(403)
            .header("x-ratelimit-remaining", "4990")
            .body(r#"{"message":"You have exceeded a secondary rate limit."}"#)
    });
}

#[test]
#[ignore = "needs curl"]
fn a_graphql_api_that_throttles_with_a_200_loses_no_job() {
    serve_after_a_second(r#"--throttled-if '"type": *"RATE_LIMITED"'"#, || {
        Reply::ok(r#"{"errors":[{"type":"RATE_LIMITED"}]}"#)
    });
}

#[test]
#[ignore = "needs curl"]
fn the_group_named_wait_holds_every_job() {
    let options = r"--throttled-if 'try again in (?<wait>\S+s)'";
    let server = serve_after_a_second(options, || {
        Reply::status(400).body("Please try again in 1.5s.")
    });
    let requests = server.requests();
    assert_eq!(requests.len(), 4);
    assert!((requests[1].time - requests[0].time).as_secs_f64() >= 1.5);
}
