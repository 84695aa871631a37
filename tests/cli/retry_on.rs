//! Which failures are repeated, in a run and by `--resume`.

use crate::sandbox::Sandbox;
use crate::server::{Reply, Server};

/// Notes each attempt in the file `sent`, and fails in the way that its line names.
const JOB: &str = r#"
echo "$1" >> sent
refuse() { echo "curl: (22) The requested URL returned error: $1" >&2; }
case $1 in
  exit*) exit "${1#exit}" ;;
  hang) refuse 429; sleep 10 ;;
  killed) refuse 429; kill -KILL $$ ;;
  cut) refuse 429; echo 'curl: (52) Empty reply from server' >&2; exit 52 ;;
  crash) [ -e crashed ] || { touch crashed; kill -KILL $PPID; } ;;
  *) refuse "$1"; exit 22 ;;
esac
"#;

fn batch(lines: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("job", JOB);
    sandbox.write("lines", lines.replace(' ', "\n") + "\n");
    sandbox
}

/// Runs the batch, and returns its exit status.
fn run(sandbox: &Sandbox, options: &str) -> i32 {
    let ran = sandbox.run(&format!("leaky -r 1k/s {options} lines -- sh job"));
    assert_ne!(ran.status, 2, "{ran:?}");
    ran.status
}

fn attempts(sandbox: &Sandbox, line: &str) -> usize {
    let sent = sandbox.read("sent");
    sent.lines().filter(|sent| *sent == line).count()
}

/// Asserts which failing lines get a second attempt under `options`.
#[track_caller]
fn check(options: &str, repeated: &str, sent_once: &str) {
    let sandbox = batch(&format!("{repeated} {sent_once}"));
    let all = format!("-j 16 --retries 1 --give-up-after 3s {options}");
    assert_eq!(run(&sandbox, &all), 4);
    for line in repeated.split_whitespace() {
        assert!(attempts(&sandbox, line) > 1, "{line}: {options}");
    }
    for line in sent_once.split_whitespace() {
        assert_eq!(attempts(&sandbox, line), 1, "{line}: {options}");
    }
}

#[test]
fn retries_alone_leave_out_a_4xx_that_would_fail_again() {
    check("", "408 409 425 429 500 502 exit1", "400 401 403 404 422");
}

#[test]
fn any_repeats_every_failure() {
    check("--retry-on any --timeout 1s", "404 exit1 hang killed", "");
}

#[test]
fn a_429_is_repeated_but_nothing_that_may_have_taken_effect() {
    let others = "404 502 503 exit75 hang killed cut";
    check("--retry-on 429 --timeout 1s", "429", others);
}

#[test]
fn the_list_takes_classes_and_exit_statuses_and_may_be_repeated() {
    let options = "--retry-on 5XX,7 --retry-on 404";
    check(options, "500 599 exit7 404", "403 429 exit8");
}

#[test]
fn throttled_and_timeout_name_their_outcomes() {
    check("--retry-on Throttled", "429 529 exit75", "502 503 exit1");
    check("--retry-on timeout --timeout 1s", "hang", "429 killed");
}

#[test]
fn a_timeout_is_marked_in_the_log() {
    let sandbox = batch("hang");
    assert_eq!(run(&sandbox, "--timeout 200ms --log log"), 4);
    assert_eq!(sandbox.events("finished")[0]["timeout"], true);
}

#[test]
fn a_bad_item_is_a_usage_error() {
    for item in ["0", "256", "299", "600", "2xx", "often"] {
        let script = format!("echo a | leaky -r 1k/s --retry-on 429,{item} -- echo");
        let ran = Sandbox::new().run(&script);
        assert_eq!(ran.ends(2, item).out, "");
    }
}

#[test]
fn a_list_without_a_count_gives_three_retries() {
    let sandbox = batch("404");
    assert_eq!(run(&sandbox, "--retry-on 404"), 4);
    assert_eq!(attempts(&sandbox, "404"), 4);
}

#[test]
fn the_list_decides_what_resume_runs_again() {
    let sandbox = batch("500 502 404");
    let counts = || ["500", "502", "404"].map(|line| attempts(&sandbox, line));
    assert_eq!(run(&sandbox, "--log log --resume"), 4);
    let options = "--log log --resume --retry-on 500 --retries 0";
    assert_eq!(run(&sandbox, options), 4);
    assert_eq!(counts(), [2, 1, 1]);

    // With no list, every failed line runs again, though a 404 gets no retry within the run.
    assert_eq!(run(&sandbox, "--log log --resume --retries 1"), 4);
    assert_eq!(counts(), [4, 3, 2]);
}

#[test]
fn a_job_that_was_cut_off_runs_again_only_as_unknown() {
    let sandbox = batch("crash");
    assert_eq!(run(&sandbox, "--log log --resume"), 137);
    assert_eq!(run(&sandbox, "--log log --resume --retry-on 429"), 4);
    assert_eq!(attempts(&sandbox, "crash"), 1);
    assert_eq!(run(&sandbox, "--log log --resume --retry-on unknown"), 0);
    assert_eq!(attempts(&sandbox, "crash"), 2);
}

#[test]
#[ignore = "needs curl"]
fn curl_sends_again_only_the_request_that_got_a_429() {
    let server = Server::scripted(|request, earlier| {
        let is_new = earlier.iter().all(|other| other.path != request.path);
        match &*request.path {
            "/busy" if is_new => Reply::status(429),
            "/gateway" => Reply::status(502),
            "/missing" => Reply::status(404),
            "/hang" => Reply::hang(),
            "/cut" => Reply::cut(),
            _ => Reply::ok(""),
        }
    });
    let url = &server.url;
    let ran = Sandbox::new().run(&format!(
        "printf '%s\\n' cut gateway hang missing busy | leaky -r 100/s -j 8 --timeout 2s \
         --retry-on 429 -- curl -gfsS {url}/{{}}"
    ));
    ran.has_status(4);
    let mut paths: Vec<_> = server.requests().into_iter().map(|r| r.path).collect();
    paths.sort();
    assert_eq!(paths.concat(), "/busy/busy/cut/gateway/hang/missing");
}

#[test]
#[ignore = "needs curl"]
fn an_exit_status_does_not_match_once_work_was_done() {
    for (urls, requested) in [
        ("$U/missing", "/missing/missing"),
        ("$U/charge $U/missing", "/charge/missing"),
    ] {
        let server = Server::scripted(|request, _| match &*request.path {
            "/missing" => Reply::status(404),
            _ => Reply::ok(""),
        });
        let ran = Sandbox::new().run(&format!(
            "U={}; echo a | leaky -r 1k/s --retry-on 22 --retries 1 -- curl -fsS -d {{}} {urls}",
            server.url
        ));
        ran.has_status(4);
        let paths = String::from_iter(server.requests().into_iter().map(|it| it.path));
        assert_eq!(paths, requested);
    }
}

#[test]
fn a_result_of_an_earlier_attempt_does_not_make_a_cut_off_job_match() {
    let sandbox = batch("a");
    let job = "echo $1 >> sent; test $LEAKY_ATTEMPT = 2 && kill -KILL $PPID";
    sandbox.write("job", job);
    let resume = "--log log --resume --retry-on 1 --retries 0";
    assert_eq!(run(&sandbox, &format!("{resume} --results results")), 4);
    // This run logs no place for its results, so the next one searches the whole file.
    assert_eq!(run(&sandbox, resume), 137);
    assert_eq!(run(&sandbox, &format!("{resume} --results results")), 4);
    assert_eq!(attempts(&sandbox, "a"), 2);
    assert_eq!(sandbox.status("--log log 1")["state"], "unknown");
}
