//! Which failures use up a retry, and which job goes next.

use serde_json::json;

use crate::api::Api;
use crate::results::assert_has;
use crate::sandbox::{Sandbox, seq, sorted, within};
use crate::server::{Reply, Server};

#[test]
#[ignore = "needs curl"]
fn the_last_job_of_a_batch_waits_out_throttling() {
    let api = Api::failing(429, |call| call.job == "3" && call.attempt <= 4);
    let script = format!("seq 3 | leaky -r 5/s --retry-on 429 -- {}", api.curl());
    Sandbox::new().run(&script).has_status(0);
    assert_eq!(api.served(), seq(1..=3));
}

#[test]
#[ignore = "needs curl"]
fn a_key_stays_in_order_through_throttling() {
    let (sandbox, api) = (Sandbox::new(), Api::down_for(5, 429));
    let jobs = String::from_iter((1..=8).map(|number| format!("a/{number}\n")));
    sandbox.write("in", &jobs);
    let options = "-d / -k 1 -r 5/s/key -j 1/key --retry-on 429";
    let ran = sandbox.run(&format!("leaky {options} in -- {}", api.curl()));
    ran.has_status(0);
    assert_eq!(api.served(), jobs);
}

#[test]
#[ignore = "needs curl"]
fn bad_rows_do_not_keep_a_resume_from_the_good_ones() {
    let sandbox = Sandbox::new();
    let api = Api::failing(500, |call| call.job.starts_with("bad"));
    let options = "-r 20/s --retries 3 --give-up-after 1s --log log --resume";
    let leaky = format!("exec leaky {options} in -- {}", api.curl());
    let bad_rows = "bad1\nbad2\nbad3\n".to_owned();
    sandbox.write("in", &bad_rows);
    sandbox.run(&leaky).has_status(4);

    sandbox.write("in", bad_rows + &seq(1..=10));
    let _run = sandbox.start(&leaky);
    within(2.0, || api.answered(200).len() == 10);
    assert_eq!(api.served(), seq(1..=10));
}

#[test]
#[ignore = "needs curl"]
fn failures_that_are_not_repeated_cost_few_jobs_in_an_outage() {
    let api = Api::failing(502, |call| call.number > 10 && call.time.as_secs() < 5);
    let options = "-r 50/s -j 8 --retry-on 429,unreachable";
    let ran = Sandbox::new().run(&format!("seq 150 | leaky {options} -- {}", api.curl()));
    ran.ends(4, "is down");
    // Ten failures show the outage. A few more are under way by then, and the rest are probes.
    let lost = api.answered(502).len();
    assert!((10..=25).contains(&lost), "{lost}");
    assert!((1..=150).all(|job| api.attempts(&job.to_string()) == 1));
}

#[test]
#[ignore = "needs curl"]
fn untried_jobs_go_before_retries_until_an_answer() {
    let api = Api::failing(500, |call| call.number <= 4);
    let script = format!("seq 5 | leaky -r 3/s --retries 3 -- {}", api.curl());
    Sandbox::new().run(&script).has_status(0);
    let jobs = Vec::from_iter(api.exchanges().into_iter().map(|it| it.call.job));
    assert_eq!(jobs[..5], ["1", "2", "3", "4", "5"]);
}

#[test]
#[ignore = "needs curl"]
fn transient_matches_the_failures_that_may_pass() {
    let server = Server::scripted(|request, earlier| {
        if earlier.iter().any(|other| other.path == request.path) {
            return Reply::ok("");
        }
        match &request.path[1..] {
            "cut" => Reply::cut(),
            "hang" => Reply::hang(),
            status => Reply::status(status.parse().unwrap()),
        }
    });
    let repeated = ["408", "409", "425", "429", "500", "502", "cut", "hang"];
    let answers = ["400", "404", "422"];
    let sandbox = Sandbox::new();
    sandbox.write("in", [&repeated[..], &answers].concat().join("\n"));
    let options = "-r 20/s -j 4 --timeout 2s --retry-on transient";
    let ran = sandbox.run(&format!(
        "leaky {options} in -- curl -sS {}/{{}}",
        server.url
    ));
    ran.has_status(4);

    let requests = server.requests();
    let attempts = |job: &str| requests.iter().filter(|it| it.path[1..] == *job).count();
    assert_eq!(repeated.map(attempts), [2; 8]);
    assert_eq!(answers.map(attempts), [1; 3]);
}

#[cfg(target_os = "linux")]
#[test]
fn transient_repeats_a_job_that_was_cut_off() {
    let sandbox = Sandbox::new();
    let job = r#"echo "$LEAKY_ATTEMPT" >> ran; [ "$LEAKY_ATTEMPT" != 1 ] || kill -9 "$PPID""#;
    sandbox.write("job", job);
    sandbox.write("in", "a\n");
    let leaky = "exec leaky -r 20/s --retry-on transient --log log --resume in -- sh job";
    sandbox.run(leaky).has_status(137);
    sandbox.run(leaky).has_status(0);
    assert_eq!(sandbox.read("ran"), "1\n2\n");
}

#[test]
#[ignore = "needs curl"]
fn transient_with_no_count_waits_out_server_errors_and_keeps_keys_in_order() {
    let (sandbox, api) = (Sandbox::new(), Api::down_for(5, 502));
    sandbox.add("{a,b}/{1..3}");
    let options = "-d / -k 1 -r 20/s -j 4 -j 1/key --retry-on transient";
    let ran = sandbox.drain(&format!("{options} -- {}", api.curl()));
    ran.has_status(0);
    let served = api.served();
    for key in ["a/", "b/"] {
        let numbers = served.lines().filter_map(|job| job.strip_prefix(key));
        assert_eq!(Vec::from_iter(numbers), ["1", "2", "3"]);
    }
}

#[test]
#[ignore = "needs curl"]
fn a_count_bounds_the_attempts_of_a_batch_in_an_outage() {
    let (sandbox, api) = (Sandbox::new(), Api::failing(500, |_| true));
    let options = "-r 20/s --retry-on transient --retries 2 --log log";
    let ran = sandbox.run(&format!("seq 3 | leaky {options} -- {}", api.curl()));
    ran.has_status(4);
    assert_eq!(["1", "2", "3"].map(|job| api.attempts(job)), [3; 3]);
    assert_has(&sandbox.status("--log log"), json!({"failed": 3}));
}

#[test]
#[ignore = "needs curl"]
fn a_bad_job_uses_up_its_retries_while_others_are_answered() {
    let api = Api::failing(500, |call| call.job == "1");
    let options = "-r 10/s -j 4 --retry-on transient";
    let ran = Sandbox::new().run(&format!("seq 70 | leaky {options} -- {}", api.curl()));
    ran.has_status(4);
    assert_eq!(api.attempts("1"), 4);
    assert_eq!(sorted(&api.served()), Vec::from_iter(2..=70));
}
