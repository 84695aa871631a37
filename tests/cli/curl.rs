//! What leaky does when the command is curl, judged by what a server gets.

use std::net::TcpListener;

use serde_json::json;

use crate::batches::recipe;
use crate::results::assert_has;
use crate::sandbox::{Sandbox, assert_takes};
use crate::server::{Reply, Server};

/// Every path that was requested, in sorted order.
fn paths(server: &Server) -> Vec<String> {
    let mut paths: Vec<_> = server.requests().into_iter().map(|it| it.path).collect();
    paths.sort();
    paths
}

/// Answers with the status that the path names. A redirect leads to a 429.
fn statuses() -> Server {
    Server::scripted(|request, _| {
        Reply::status(request.path[1..].parse().unwrap())
            .header("Location", "/429")
            .header("Set-Cookie", "session=hunter2")
    })
}

#[test]
#[ignore = "needs curl"]
fn the_refund_recipe_repeats_only_a_429_and_keeps_an_errors_body() {
    let server = Server::scripted(|request, earlier| {
        let is_new = earlier.iter().all(|other| other.path != request.path);
        match request.path.split('/').nth(2).unwrap() {
            "busy" if is_new => Reply::status(429),
            "moved" => Reply::status(301).header("Location", "/elsewhere"),
            "wrong" => Reply::status(400).body("amount too large"),
            "gateway" => Reply::status(502).header("Retry-After", "0"),
            "cut" => Reply::cut(),
            _ => Reply::status(201),
        }
    });
    let sandbox = Sandbox::new();
    let rows = "id,amount\nbusy,1\nmoved,2\nwrong,3\ngateway,4\nfine,5\ncut,6\n";
    sandbox.write("refunds.csv", rows);
    let ran = sandbox.run(&recipe("refunds.csv", &server));
    ran.ends(4, "HTTP 400 [wrong]").ends(4, "HTTP 301 [moved]");

    let sent = ["busy", "busy", "cut", "fine", "gateway", "moved", "wrong"];
    assert_eq!(
        paths(&server),
        sent.map(|id| format!("/charges/{id}/refund"))
    );
    let results = sandbox.records("refunds.jsonl");
    let of = |id: &str| results.iter().find(|it| it["id"] == id).unwrap();
    assert_has(of("busy"), json!({"outcome": "ok", "attempts": 2}));
    let refused = json!({"status": 22, "http": 400, "stdout": "amount too large"});
    assert_has(of("wrong"), refused);
    for id in ["moved", "wrong", "gateway", "cut"] {
        let is_uncertain = id == "gateway" || id == "cut";
        assert_eq!(of(id)["uncertain"] == true, is_uncertain, "{id}");
    }
}

#[test]
#[ignore = "needs curl"]
fn only_2xx_303_and_304_succeed_unless_curl_is_left_alone() {
    let server = statuses();
    let run = |http: u16, curl: &str| {
        Sandbox::new().run(&format!(
            "echo {}/{http} | leaky -r 1k/s -- {curl} {{}}",
            server.url
        ))
    };
    for (http, status) in [(204, 0), (303, 0), (304, 0), (302, 4), (404, 4), (500, 4)] {
        run(http, "curl -s").has_status(status);
    }
    run(404, "env curl -s").has_status(0);
    run(404, "curl -sD /dev/null").ends(0, "add -f");
}

#[test]
#[ignore = "needs curl"]
fn a_post_that_was_redirected_is_not_repeated_for_a_429_even_on_resume() {
    let (sandbox, server) = (Sandbox::new(), statuses());
    let script = format!(
        "echo {}/303 | leaky -r 1k/s --retry-on 429,throttled --log log --resume -- curl -sL -d x {{}}",
        server.url
    );
    sandbox.run(&script).ends(4, "HTTP 429");
    sandbox.run(&script).ends(4, "may have taken effect");
    assert_eq!(paths(&server), ["/303", "/429"]);
}

#[test]
#[ignore = "needs curl"]
fn a_refused_connection_is_unreachable_in_a_run_and_in_its_log() {
    let sandbox = Sandbox::new();
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let ran = sandbox.run(&format!(
        "echo http://{closed} | leaky -r 1k/s --retry-on unreachable --retries 1 --log log -- curl -s"
    ));
    ran.ends(4, "after 2 attempts");
    assert_eq!(
        sandbox.output("leaky retry --log log --on unreachable"),
        "1\n"
    );
}

#[test]
#[ignore = "needs curl"]
fn a_success_that_uses_up_the_allowance_holds_the_next_request() {
    let server = Server::scripted(|_, earlier| {
        Reply::ok("")
            .header("x-ratelimit-remaining", &earlier.len().to_string())
            .header("x-ratelimit-reset", "1")
    });
    let script = format!(
        "seq 2 | leaky -r 1k/s --retries 1 -- curl -sS {}/{{}}",
        server.url
    );
    Sandbox::new().run(&script).has_status(0);
    let requests = server.requests();
    assert_eq!(requests.len(), 2);
    assert_takes(requests[1].time - requests[0].time, 1.0);
}

#[test]
#[ignore = "needs curl"]
fn credentials_reach_neither_results_nor_the_log() {
    let (sandbox, server) = (Sandbox::new(), statuses());
    sandbox.output(&format!(
        "echo {}/200 | leaky -r 1k/s --log log --results results \
         -- curl -vi -H 'Authorization: Bearer hunter2' -b a=hunter2 {{}}",
        server.url
    ));
    let stored = sandbox.read("results") + &sandbox.read("log");
    assert!(stored.contains("Authorization: ***"), "{stored}");
    assert!(!stored.contains("hunter2"), "{stored}");
}

#[test]
#[ignore = "needs curl"]
fn a_line_is_never_the_name_of_a_file_and_a_dry_runs_command_works() {
    let (sandbox, server) = (Sandbox::new(), Server::start());
    sandbox.write("notes", "private");
    let run = |option: &str, rest: &str| {
        sandbox.run(&format!(
            "echo @notes | leaky -r 1k/s {option} {{}} {} {rest}",
            server.url
        ))
    };
    run("-- curl -s -d", "").ends(3, "--data-raw");
    run("-n -- curl -s --data-raw", "| sh").has_status(0);
    let bodies: Vec<_> = server.requests().into_iter().map(|it| it.body).collect();
    assert_eq!(bodies, ["@notes"]);
}

#[test]
#[ignore = "needs curl"]
fn a_retry_in_curls_own_settings_repeats_no_request() {
    let (sandbox, server) = (Sandbox::new(), statuses());
    sandbox.write(".curlrc", "retry = 1\n");
    let url = &server.url;
    let script = format!("echo {url}/502 | CURL_HOME=$PWD leaky -r 1k/s -- curl -s");
    sandbox.run(&script).ends(4, "HTTP 502");
    assert_eq!(paths(&server), ["/502"]);
}

#[test]
#[ignore = "needs curl"]
fn a_server_that_gives_no_answer_is_down() {
    for reply in [Reply::cut, Reply::hang] {
        let (sandbox, server) = (Sandbox::new(), Server::scripted(move |_, _| reply()));
        let url = &server.url;
        let ran = sandbox.run(&format!(
            "seq 40 | leaky -r 5/s --retry-on 429 --give-up-after 1s -- curl -sS -m 0.2 {url}/{{}}"
        ));
        ran.ends(4, "gave up: the far side");
        let mut sent = paths(&server);
        let requests = sent.len();
        sent.dedup();
        assert_eq!(sent.len(), requests);
        assert!(requests < 20, "{requests}");
    }
}

#[test]
#[ignore = "needs curl"]
fn a_line_never_becomes_an_option_or_a_file_by_another_spelling() {
    let (sandbox, server) = (Sandbox::new(), Server::start());
    sandbox.write("notes", "X-Note: private\n");
    for (line, arguments) in [
        ("-d@notes", "--fail {}"),
        ("hi;HEADERS=@notes", "-F a={}"),
        ("a@notes", "--expand-data-urlencode {}"),
        ("a@notes", "--data-url {}"),
    ] {
        sandbox.write("in", line);
        let script = format!("leaky -r 1k/s in -- curl -s {arguments} {}", server.url);
        sandbox.run(&script).ends(3, "line 1");
    }
    assert_eq!(server.requests().len(), 0);
}

#[test]
#[ignore = "needs curl"]
fn options_that_take_text_accept_a_leading_dash() {
    let (sandbox, server) = (Sandbox::new(), Server::start());
    for option in ["--data", "--data-raw", "--json"] {
        let url = &server.url;
        sandbox.output(&format!(
            "echo -x | leaky -r 1k/s -- curl -s {option} {{}} {url}"
        ));
        assert_eq!(server.requests().pop().unwrap().body, "-x");
    }
}

#[test]
#[ignore = "needs curl"]
fn a_field_without_the_option_does_not_make_the_line_a_second_url() {
    let (sandbox, server) = (Sandbox::new(), Server::start());
    for field in ["{:url}", "{:json}", "{1}", "{.id}"] {
        let url = &server.url;
        let script = format!("echo {url}/a | leaky -r 1k/s -- curl -s {url}/{field}");
        sandbox.run(&script).ends(2, "--fields");
    }
    assert_eq!(server.requests().len(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn leakys_own_options_come_first() {
    let sandbox = Sandbox::new();
    sandbox.write("curl", "#!/bin/sh\necho \"$@\"\n");
    let out = sandbox.output("chmod +x curl; echo a | leaky -r 1k/s -- ./curl -s {}");
    let options = "--globoff --retry 0 --fail-early --suppress-connect-headers --dump-header";
    let expected = format!("{options} /proc/self/fd/");
    assert!(out.starts_with(&expected), "{out}");
}
