//! What leaky takes from a reply's headers, and what it keeps and shows of a failure's text.

use std::time::{Duration, SystemTime};

use httpdate::fmt_http_date;

use crate::sandbox::{Ran, Sandbox, until};
use crate::server::{Reply, Server};

/// Runs `jobs` jobs against a server that gives each the same reply.
fn run(
    jobs: usize,
    options: &str,
    reply: impl Fn() -> Reply + Send + Sync + 'static,
) -> (Sandbox, Ran) {
    let (sandbox, server) = (Sandbox::new(), Server::scripted(move |_, _| reply()));
    let ran = sandbox.run(&format!(
        "seq {jobs} | timeout 30 leaky -r 20/s {options} -- curl -sS {}/{{}}",
        server.url
    ));
    (sandbox, ran)
}

#[test]
#[ignore = "needs curl"]
fn a_reset_that_overflows_does_not_end_the_run() {
    let (_, ran) = run(2, "--retries 1", || {
        Reply::ok("ok\n").header("X-RateLimit-Reset", "18446744073709551615s1000ms")
    });
    assert_eq!(ran.has_status(0).out, "ok\nok\n");
}

#[test]
#[ignore = "needs curl"]
fn a_negative_remainder_is_not_used_up() {
    let (sandbox, ran) = run(2, "--retries 1 --log log", || {
        Reply::ok("")
            .header("X-RateLimit-Remaining", "-1")
            .header("X-RateLimit-Reset", "2")
    });
    ran.has_status(0);
    assert_eq!(sandbox.events("paused").len(), 0);
}

#[test]
#[ignore = "needs curl"]
fn a_date_is_counted_from_the_servers_own_clock() {
    let hour = Duration::from_secs(3600);
    for clock in [SystemTime::now() - hour, SystemTime::now() + hour] {
        for name in ["Retry-After", "X-RateLimit-Reset"] {
            let server = Server::scripted(move |_, _| {
                Reply::status(429)
                    .header("Date", &fmt_http_date(clock))
                    .header(name, &fmt_http_date(clock + Duration::from_secs(100)))
            });
            let (sandbox, url) = (Sandbox::new(), &server.url);
            let _run = sandbox.start(&format!(
                "exec leaky -r 1k/s --retries 1 --log log <<< {url} -- curl -sS"
            ));
            until(|| sandbox.events("paused").len() + sandbox.events("started").len() > 1);
            let pauses = sandbox.events("paused");
            let wait = pauses.first().and_then(|it| it["wait"].as_f64());
            let is_right = wait.is_some_and(|wait| (90.0..=102.0).contains(&wait));
            assert!(is_right, "{name}: {wait:?}");
        }
    }
}

#[test]
#[ignore = "needs curl"]
fn a_wait_under_a_second_gets_no_notice() {
    let server = Server::scripted(|_, earlier| match earlier.len() % 2 {
        0 => Reply::status(429).header("retry-after-ms", "20"),
        _ => Reply::ok(""),
    });
    let ran = Sandbox::new().run(&format!(
        "seq 3 | leaky -r 20/s --retries 9 -- curl -sS {}/{{}}",
        server.url
    ));
    assert!(!ran.has_status(0).err.contains("pausing"), "{ran:?}");
}

#[test]
#[ignore = "needs curl"]
fn the_start_of_an_errors_body_is_kept_and_shown() {
    let body = format!("too large {}", "é".repeat(300));
    let start: String = body.chars().take(200).collect();
    let (sandbox, _) = run(1, "--log log", move || Reply::status(400).body(&body));
    assert_eq!(sandbox.events("finished")[0]["reply"], start);
    assert_eq!(sandbox.status("--log log 1")["reply"], start);
    let text = sandbox.run("leaky status --log log").out;
    assert!(text.contains(&format!("(HTTP 400: {start})")), "{text}");
}

#[test]
#[ignore = "needs curl"]
fn giving_up_and_halting_end_in_the_last_reply() {
    for options in ["--retry-on 429 --give-up-after 5s", "--halt 2"] {
        let (_, ran) = run(10, options, || {
            Reply::status(429).body("insufficient_quota")
        });
        ran.ends(4, "; last failure: HTTP 429: insufficient_quota\n");
    }
}

#[test]
fn any_other_failure_keeps_the_last_line_of_stderr() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job",
        "echo out; printf 'first\\nno such user\\n' >&2; false",
    );
    sandbox.add("a");
    let ran = sandbox.drain("-r 1k/s --results results -- sh job");
    ran.has_status(4);
    assert_eq!(sandbox.job(1)["reply"], "no such user");
    assert_eq!(sandbox.records("results")[0]["reply"], "no such user");
    let text = sandbox.run("leaky status --queue q").out;
    assert!(text.contains(": no such user)"), "{text}");
}

/// Returns the `reply` of a command that fails after it prints `text` on stderr.
fn reply_for(text: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("text", text);
    sandbox.write("job", "cat text >&2; false");
    sandbox.run("echo a | leaky -r 1k/s --log log -- sh job");
    let job = sandbox.status("--log log 1");
    job["reply"].as_str().expect("a reply").to_owned()
}

#[test]
fn a_reply_has_no_control_character() {
    let reply = reply_for("a\x1b[2Jb\x07c\u{9b}d\n");
    assert!(reply.starts_with("a\\") && reply.ends_with('d'), "{reply}");
    assert!(!reply.contains(char::is_control), "{reply:?}");
}

#[test]
fn secrets_are_hidden_before_a_reply_is_cut() {
    let reply = reply_for("Authorization: Bearer hunter2\n");
    assert_eq!(reply, "Authorization: ***");
    // The 200th character is in the password, before the @ that shows it to be one.
    let password = "hunter2".repeat(40);
    let reply = reply_for(&format!("no http://ann:{password}@localhost/a\n"));
    assert!(reply.ends_with("localhost/a"), "{reply}");
    assert!(!reply.contains("hunter2"), "{reply}");
}

#[test]
#[ignore = "needs curl"]
fn curls_verbose_output_is_stored_without_secrets() {
    let server = Server::scripted(|request, _| match &*request.path {
        "/old" => Reply::status(302).header("Location", "/new"),
        _ => Reply::ok(""),
    });
    for options in [
        "-L -u ann:hunter2",
        "--stderr - -H 'Authorization: Bearer hunter2'",
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "echo {}/old | leaky -r 1k/s --log log --results results -- curl -sv {options} {{}}",
            server.url
        ));
        let stored = sandbox.read("results") + &sandbox.read("log");
        assert!(stored.contains("GET /old"), "{stored}");
        assert!(!stored.contains("hunter2"), "{stored}");
    }
}
