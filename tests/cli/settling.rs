//! `leaky status`, `retry` and `cancel`, on a queue and on a batch.

use serde_json::json;

use crate::queues::stop;
use crate::sandbox::{Ran, Sandbox, pause, within};
use crate::server::{Reply, Server};

/// Notes its line in the file `ran`. Until the file `mended` exists, a line that is a number from
/// 400 up fails with that HTTP status, and one that begins with `bad` exits with 9.
const JOB: &str = r#"echo $1 >> ran; test -e mended && exit
case $1 in
    [45]??) echo "HTTP/1.1 $1 No" >&2; exit 22;;
    bad*) exit 9;;
    stop) trap '' TERM; kill -TERM $PPID; sleep 0.2;;
esac"#;

fn with_job() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("job", JOB);
    sandbox
}

/// Resumes a batch of the blank-separated `lines`. Its output is the lines that were run.
fn batch(sandbox: &Sandbox, options: &str, lines: &str) -> Ran {
    sandbox.write("in", lines.replace(' ', "\n") + "\n");
    let run = format!("leaky -r 100/s -j 1 --log log --resume {options} in -- sh job {{}}");
    noting(sandbox, &run)
}

fn drain(sandbox: &Sandbox) -> Ran {
    noting(sandbox, "leaky -r 100/s -j 1 --queue q --drain -- sh job")
}

fn noting(sandbox: &Sandbox, run: &str) -> Ran {
    sandbox.write("ran", "");
    let mut ran = sandbox.run(run);
    ran.out = words(&sandbox.read("ran"));
    ran
}

fn words(text: &str) -> String {
    text.lines().collect::<Vec<_>>().join(" ")
}

/// Runs a verb that must succeed, and returns the ids that it printed.
#[track_caller]
fn ids(sandbox: &Sandbox, verb: &str) -> String {
    words(&sandbox.output(&format!("leaky {verb}")))
}

#[test]
fn both_stores_list_causes_and_settle_jobs_by_id_or_by_cause() {
    let lines = "a 404 500 bad 502";
    for target in ["--queue q", "--log log"] {
        let sandbox = with_job();
        sandbox.add(lines);
        let run = || match target {
            "--queue q" => drain(&sandbox),
            _ => batch(&sandbox, "", lines),
        };
        run().has_status(4);
        let status = sandbox.output(&format!("leaky status {target}"));
        assert!(status.starts_with("0 waiting, 0 running, 1 ok, 4 failed, 0 unknown"));
        let listing = "2 failed: 404 (HTTP 404: HTTP/1.1 404 No)\n\
            3 failed: 500 (HTTP 500: HTTP/1.1 500 No; may have taken effect)\n\
            4 failed: bad (exit status 9)\n\
            5 failed: 502 (HTTP 502: HTTP/1.1 502 No; may have taken effect)\n";
        assert!(status.ends_with(listing), "{status}");
        let job = sandbox.status(format!("{target} 3"));
        assert_eq!(
            (&job["http"], &job["uncertain"]),
            (&json!(500), &json!(true))
        );

        let partly = sandbox.run(&format!("leaky cancel {target} 1 5 77"));
        partly.ends(1, "job 1 is ok").ends(1, "has no job 77");
        assert_eq!(partly.out, "5\n");
        let none = sandbox.run(&format!("leaky retry {target} --on 429,timeout"));
        none.ends(0, "no job was changed");
        assert_eq!(ids(&sandbox, &format!("retry {target} --on 5xx,9")), "3 4");
        assert_eq!(ids(&sandbox, &format!("cancel {target} --on 4xx")), "2");

        sandbox.write("mended", "");
        assert_eq!(run().has_status(0).out, "500 bad");
        let any = sandbox.run(&format!("leaky retry {target} --on any"));
        assert_eq!(any.out, "");
        assert_eq!(ids(&sandbox, &format!("retry {target} 5")), "5");
        assert_eq!(run().has_status(0).out, "502");
        let status = sandbox.status(target);
        assert_eq!([&status["ok"], &status["cancelled"]], [4, 1]);
        assert_eq!(status["jobs"], json!([]));
    }
}

#[test]
fn a_batch_goes_by_its_ids_or_by_the_lines_of_its_last_run() {
    for (options, first, second) in [("", "3", "1"), ("--id 1", "bad1", "bad2")] {
        let sandbox = with_job();
        batch(&sandbox, options, "bad1 a bad2").has_status(4);
        assert_eq!(batch(&sandbox, options, "bad2 a bad1").out, "");
        assert_eq!(ids(&sandbox, &format!("retry --log log {first}")), first);
        assert_eq!(ids(&sandbox, &format!("cancel --log log {second}")), second);
        let status = sandbox.status("--log log");
        assert_eq!([&status["waiting"], &status["failed"]], [1, 0]);
        sandbox.write("mended", "");
        let last = batch(&sandbox, options, "a bad2 bad1");
        assert_eq!(last.has_status(0).out, "bad1");
    }
}

#[test]
fn equal_lines_are_settled_one_by_one() {
    let sandbox = with_job();
    batch(&sandbox, "", "bad bad bad").has_status(4);
    assert_eq!(ids(&sandbox, "retry --log log 2"), "2");
    assert_eq!(ids(&sandbox, "cancel --log log 3"), "3");
    for (line, state) in [(1, "failed"), (2, "waiting"), (3, "cancelled")] {
        assert_eq!(sandbox.status(format!("--log log {line}"))["state"], state);
    }
    sandbox.write("mended", "");
    assert_eq!(batch(&sandbox, "", "bad bad bad").has_status(4).out, "bad");
    let status = sandbox.status("--log log");
    let counts = ["waiting", "ok", "failed", "cancelled"].map(|state| &status[state]);
    assert_eq!(counts, [0, 1, 1, 1]);
    sandbox.output("leaky retry --log log --on any");
    assert_eq!(batch(&sandbox, "", "bad bad bad").has_status(0).out, "bad");
}

#[test]
fn a_line_that_never_started_or_was_refused_can_be_cancelled() {
    let (sandbox, lines) = (with_job(), "-x stop a b a");
    batch(&sandbox, "", lines).has_status(143);
    let status = sandbox.status("--log log");
    assert_eq!([&status["waiting"], &status["failed"]], [3, 1]);
    assert_eq!(ids(&sandbox, "cancel --log log 1 3"), "1 3");
    assert_eq!(ids(&sandbox, "cancel --log log --on waiting"), "4 5");
    assert_eq!(ids(&sandbox, "retry --log log 5"), "5");
    assert_eq!(batch(&sandbox, "", lines).has_status(0).out, "a");
}

#[test]
fn a_line_with_no_id_is_not_mistaken_for_a_job_whose_id_is_its_number() {
    let sandbox = Sandbox::new();
    sandbox.write("in", ",x\n1,y\n");
    let run = "leaky -r 100/s -d , --id 1 --log log --resume in -- false";
    sandbox.run(run).has_status(4);
    assert_eq!(sandbox.status("--log log")["jobs"][0]["id"], "line-1");
    assert_eq!(ids(&sandbox, "cancel --log log line-1"), "line-1");
    assert_eq!(sandbox.status("--log log 1")["state"], "failed");
    assert_eq!(ids(&sandbox, "cancel --log log 1"), "1");
    sandbox.run(run).has_status(0);
}

#[test]
fn a_job_whose_retry_the_last_run_did_not_allow_is_listed_and_can_be_retried() {
    let sandbox = with_job();
    sandbox.write("job", "trap '' TERM; kill -TERM $PPID; sleep 0.2; exit 9");
    batch(&sandbox, "--retries 2", "a").has_status(143);
    assert_eq!(sandbox.status("--log log")["waiting"], 1);
    sandbox.write("job", JOB);
    batch(&sandbox, "", "b a").ends(4, "failed in an earlier run");
    assert_eq!(sandbox.status("--log log")["jobs"][0]["status"], 9);
    assert_eq!(ids(&sandbox, "retry --log log --on 9"), "2");
    assert_eq!(sandbox.status("--log log")["waiting"], 1);
    assert_eq!(batch(&sandbox, "", "b a").has_status(0).out, "a");
}

#[test]
fn a_log_that_a_run_holds_can_be_looked_at_but_not_changed() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\nb\n");
    let wait = "until test -e go || ! test -e in; do sleep 0.02; done";
    let run = format!("exec leaky -r 100/s -j 1 --log log in -- sh -c '{wait}'");
    let mut run = sandbox.start(&run);
    within(4.0, || sandbox.events("started").len() == 1);
    let status = sandbox.status("--log log");
    assert_eq!([&status["running"], &status["waiting"]], [1, 1]);
    let refused = sandbox.run("leaky cancel --log log 2");
    assert_eq!(refused.ends(1, "another leaky is using the log").out, "");
    sandbox.write("go", "");
    assert_eq!(run.wait(), 0);
}

#[test]
fn a_worker_spends_no_turn_on_a_cancelled_job_and_takes_up_a_retried_one() {
    let sandbox = with_job();
    let worker = sandbox.worker("-r 1/s -- sh job");
    sandbox.output("leaky pause --queue q");
    sandbox.add("a b c d e f bad");
    pause(200);
    assert_eq!(ids(&sandbox, "cancel --queue q 1 2 3 4 5 6"), "1 2 3 4 5 6");
    sandbox.output("leaky unpause --queue q");
    within(1.0, || sandbox.queue()["failed"] == 1);
    sandbox.write("mended", "");
    assert_eq!(ids(&sandbox, "retry --queue q 7 2"), "7 2");
    sandbox.await_jobs(2, "ok");
    stop(worker);
    assert_eq!(sandbox.read("ran"), "bad\nbad\nb\n");
    let by_line = sandbox.run("leaky retry --queue q a");
    by_line.ends(1, "the number that leaky add printed");
}

#[test]
fn the_logs_and_results_of_both_releases_can_be_settled_and_resumed() {
    let script = "case $1 in ok) echo done;; bad) echo no >&2; exit 1;; kill) kill -9 $PPID;; esac";
    for (fixture, options, failed, unknown) in [
        ("version-1", "", "2", "3"),
        ("version-1-with-ids", "--id 1", "bad", "kill"),
    ] {
        let sandbox = Sandbox::new();
        let data = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");
        sandbox.output(&format!("cp '{data}'/{fixture}.log log"));
        sandbox.output(&format!("cp '{data}'/{fixture}.results results"));
        let expected = format!(
            "0 waiting, 0 running, 1 ok, 1 failed, 1 unknown\n\
             the last run did not read all of its input, so there may be more jobs\n\
             {failed} failed: bad (exit status 1)\n\
             {unknown} unknown: kill (its run was cut off; may have taken effect)\n"
        );
        assert_eq!(sandbox.output("leaky status --log log"), expected);
        assert_eq!(ids(&sandbox, "cancel --log log --on unknown"), unknown);
        assert_eq!(ids(&sandbox, &format!("retry --log log {failed}")), failed);

        sandbox.write("in", "later\nkill\nbad\nok\n");
        let resumed = sandbox.run(&format!(
            "leaky -r 100/s -j 1 {options} --log log --results results --resume=any-command in \
             -- sh -c '{script}' sh {{}}"
        ));
        resumed.has_status(4);
        let results = sandbox.records("results");
        let lines: Vec<_> = results.iter().map(|result| &result["line"]).collect();
        assert_eq!(lines, ["ok", "bad", "later", "bad"]);
        assert_eq!(results[3]["attempts"], 2);
    }
}

/// Refuses the first request for each of two refunds.
fn refund_server() -> Server {
    Server::scripted(|request, earlier| {
        let is_first = earlier.iter().all(|other| other.path != request.path);
        match &*request.path {
            "/c50" if is_first => Reply::status(402),
            "/c150" if is_first => Reply::status(500),
            _ => Reply::ok(""),
        }
    })
}

/// Asserts that only the two refused refunds were sent twice, and that one was never sent.
#[track_caller]
fn assert_refunded_all_but(server: &Server, cancelled: usize) {
    let numbers = (1..=200).filter(|&it| it != cancelled).chain([50, 150]);
    let mut expected: Vec<_> = numbers.map(|it| format!("/c{it}")).collect();
    let mut sent: Vec<_> = server.requests().into_iter().map(|it| it.path).collect();
    expected.sort();
    sent.sort();
    assert_eq!(sent, expected);
}

#[test]
#[ignore = "needs curl"]
fn refunds_in_a_queue_are_repaired_with_the_verbs_alone() {
    let (sandbox, server) = (Sandbox::new(), refund_server());
    sandbox.output(
        "for first in 1 51 101 151; do
            for try in 1 2; do
                seq -f c%g $first $((first + 49)) | leaky add --queue q --id 1 > ids.$first.$try
            done &
        done; wait
        for first in 1 51 101 151; do cmp ids.$first.1 ids.$first.2; done",
    );
    assert_eq!(sandbox.queue()["waiting"], 200);
    sandbox.output("leaky pause --queue q");
    let receipt = sandbox.add("--id 1 c7");
    assert_eq!(
        sandbox.output(&format!("leaky cancel --queue q {receipt}")),
        receipt
    );

    let options = format!(
        "-r 500/s -j 4 --retry-on 429 -- curl -fsS {}/{{}}",
        server.url
    );
    let worker = sandbox.worker(&options);
    assert!(sandbox.read("err").contains("paused, until leaky unpause"));
    assert!(server.requests().is_empty());
    sandbox.output("leaky unpause --queue q");
    within(30.0, || server.requests().len() == 199);
    sandbox.await_jobs(197, "ok");
    stop(worker);

    let status = sandbox.output("leaky status --queue q");
    assert!(
        status.contains("failed: c50 (HTTP 402: curl: (22)"),
        "{status}"
    );
    assert!(status.contains("error: 500; may have taken effect)\n"));
    assert_eq!(
        sandbox
            .output("leaky retry --queue q --on any | wc -l")
            .trim(),
        "2"
    );
    sandbox.output(&format!("leaky --queue q --drain {options}"));
    assert_refunded_all_but(&server, 7);
}

#[test]
#[ignore = "needs curl"]
fn refunds_in_a_spreadsheet_are_repaired_with_the_verbs_alone() {
    let (sandbox, server) = (Sandbox::new(), refund_server());
    let row = |it| format!("c{it},{}\r\n", if it == 7 { "" } else { "5" });
    let rows: String = (1..=200).map(row).collect();
    sandbox.write("in.csv", format!("charge,amount\r\n{rows}"));
    let run = format!(
        "leaky -r 500/s -j 4 --retry-on 429 --header -d , --id charge --log log --resume in.csv \
         -- curl -fsS -d amount={{amount}} {}/{{charge}}",
        server.url
    );
    sandbox.run(&run).has_status(4);
    let status = sandbox.output("leaky status --log log");
    for line in [
        "c7 failed: c7, (the field {amount} is missing or empty",
        "c50 failed: c50,5 (HTTP 402: curl: (22) The requested URL returned error: 402)\n",
        "c150 failed: c150,5 (HTTP 500: ",
        "error: 500; may have taken effect)\n",
    ] {
        assert!(status.contains(line), "{status}");
    }
    assert_eq!(ids(&sandbox, "cancel --log log c7"), "c7");
    assert_eq!(ids(&sandbox, "retry --log log --on any"), "c50 c150");
    sandbox.run(&run).has_status(0);
    assert_refunded_all_but(&server, 7);
}
