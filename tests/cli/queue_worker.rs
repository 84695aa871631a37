//! A worker on a queue, with the options that other runs take.

use std::time::Instant;

use serde_json::json;

use crate::docs::examples;
use crate::queues::stop;
use crate::sandbox::{Sandbox, assert_takes, pause, seq, within};
use crate::server::Server;

#[test]
fn jobs_reach_stdout_in_order_and_at_the_rate() {
    let sandbox = Sandbox::new();
    sandbox.add("{1..5}");
    let start = Instant::now();
    let _worker = sandbox.worker("-r 20/s");
    sandbox.add("{6..11}");
    within(1.0, || sandbox.lines("out") == 11);
    assert_takes(start.elapsed(), 0.5);
    assert_eq!(sandbox.read("out"), seq(1..=11));
    sandbox.await_jobs(11, "ok");
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_worker_sleeps_until_a_job_comes() {
    let sandbox = Sandbox::new();
    let worker = sandbox.worker("-r 1k/s -- echo");
    sandbox.add("a");
    sandbox.await_jobs(1, "ok");
    pause(300);
    let switches = format!("grep ctxt_switches /proc/{}/task/*/status", worker.pid());
    let before = sandbox.output(&switches);
    pause(1200);
    assert_eq!(sandbox.output(&switches), before);
    sandbox.add("b");
    within(0.0, || sandbox.read("out") == "a\nb\n");
}

#[test]
fn status_shows_the_counts_and_the_failed_jobs() {
    let sandbox = Sandbox::new();
    sandbox.add("good bad good");
    let worker = sandbox.worker("-r 1k/s -c 500 -- test good =");
    sandbox.await_jobs(2, "ok");
    assert_eq!(sandbox.queue()["pid"], worker.pid());
    stop(worker);

    let failed = json!({
        "id": 2, "state": "failed", "line": "bad", "attempts": 1,
        "cause": "exit status 1", "status": 1, "uncertain": false,
    });
    assert_eq!(sandbox.queue()["jobs"], json!([failed]));
    assert_eq!(sandbox.job(2), failed);
    assert_eq!(
        sandbox.output("leaky status --queue q"),
        "0 waiting, 0 running, 2 ok, 1 failed, 0 unknown; capacity 500\nno worker is running\n2 \
         failed: bad (exit status 1)\n"
    );
    assert_eq!(sandbox.output("leaky status --queue q 3"), "3 ok: good\n");
    sandbox.run("leaky status --queue q 4").has_status(1);
}

#[test]
fn a_second_worker_is_refused() {
    let sandbox = Sandbox::new();
    let _worker = sandbox.worker("-r 1k/s -c 7");
    let ran = sandbox.run("timeout 5 leaky --queue q -r 1k/s -c 9");
    ran.ends(1, "already has a worker");
    assert_eq!(sandbox.queue()["capacity"], 7);
}

#[test]
fn options_that_do_not_go_with_a_queue_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    for options in [
        "-o drop",
        "--log log --resume -- true",
        "--spill spill",
        "--header",
        "in",
        "-c 0",
    ] {
        let ran = sandbox.run(&format!("timeout 5 leaky --queue q -r 1k/s {options}"));
        ran.ends(2, "--queue");
    }
}

#[test]
fn a_dry_run_shows_the_waiting_jobs_and_leaves_them() {
    let sandbox = Sandbox::new();
    sandbox.add("one two");
    let status = "leaky status --queue q | grep -v 'oldest job'";
    let before = sandbox.output(status);
    let ran = sandbox.run("timeout 5 leaky --queue q -r 1k/s -c 9 -n -- touch");
    assert_eq!(ran.has_status(0).out, "touch one\ntouch two\n");
    assert_eq!(sandbox.output(status), before);
}

#[test]
fn a_stop_lets_the_running_job_finish_and_leaves_the_rest() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "echo $1; sleep 0.5");
    sandbox.add("a b c");
    let worker = sandbox.worker("-r 1k/s -- sh job");
    sandbox.await_jobs(1, "running");
    stop(worker);
    assert_eq!(sandbox.job(1)["state"], "ok");
    assert_eq!(sandbox.queue()["waiting"], 2);

    let _worker = sandbox.worker("-r 1k/s -- echo");
    sandbox.await_jobs(3, "ok");
    assert_eq!(sandbox.read("out"), "a\nb\nc\n");
}

#[test]
fn a_key_that_must_wait_holds_up_no_other_across_a_restart() {
    let sandbox = Sandbox::new();
    sandbox.add("'a 1' 'a 2' 'b 1'");
    let worker = sandbox.worker("-k 1 -r 1/h/key");
    sandbox.await_jobs(2, "ok");
    stop(worker);

    sandbox.add("'b 2' 'c 1'");
    let _worker = sandbox.worker("-k 1 -r 1/h/key");
    sandbox.await_jobs(3, "ok");
    assert_eq!(sandbox.read("out"), "a 1\nb 1\nc 1\n");
    assert_eq!(sandbox.queue()["waiting"], 2);
}

#[test]
fn fields_the_log_and_results_use_the_queue_id() {
    let sandbox = Sandbox::new();
    sandbox.add("earlier");
    let worker = sandbox.worker("-r 1k/s");
    sandbox.await_jobs(1, "ok");
    stop(worker);

    sandbox.write("job", "echo $1 $2 $LEAKY_ID");
    sandbox.add(r#"'{"to":"ann"}'"#);
    let worker = sandbox.worker("-r 1k/s --fields --log log --results results -- sh job {.to} {#}");
    sandbox.await_jobs(2, "ok");
    stop(worker);
    let results = sandbox.records("results");
    assert_eq!(results.len(), 1);
    assert_eq!(results[0]["id"], 2);
    assert_eq!(results[0]["queue_id"], 2);
    assert_eq!(results[0]["stdout"], "ann 2 2\n");
    assert_eq!(sandbox.events("started")[0]["id"], 2);
}

#[test]
fn a_job_that_lacks_a_field_fails_alone() {
    let sandbox = Sandbox::new();
    sandbox.add("short 'a b'");
    let _worker = sandbox.worker("-r 1k/s --fields -- echo {2}");
    sandbox.await_jobs(1, "ok");
    sandbox.await_jobs(1, "failed");
    assert_eq!(sandbox.job(1)["state"], "failed");
    assert_eq!(sandbox.read("out"), "b\n");
}

#[test]
fn retries_are_counted_and_a_failed_job_stays_failed() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "echo $1 >> ran; test $LEAKY_ATTEMPT = $1");
    sandbox.add("2 9");
    let worker = sandbox.worker("-r 1k/s --retries 1 -- sh job");
    sandbox.await_jobs(1, "ok");
    sandbox.await_jobs(1, "failed");
    stop(worker);
    assert_eq!(sandbox.job(1)["attempts"], 2);
    assert_eq!(sandbox.job(2)["attempts"], 2);

    sandbox.add("1");
    let _worker = sandbox.worker("-r 1k/s --retries 1 -- sh job");
    sandbox.await_jobs(2, "ok");
    assert_eq!(sandbox.job(2)["state"], "failed");
    assert_eq!(sandbox.lines("ran"), 5);
}

#[test]
fn a_worker_takes_its_turns_under_a_shared_name() {
    let sandbox = Sandbox::new();
    sandbox.output("seq 2 | leaky --quota 3/h --shared api");
    sandbox.add("a b c");
    let _worker = sandbox.worker("--quota 3/h --shared api");
    sandbox.await_jobs(1, "ok");
    pause(200);
    assert_eq!(sandbox.read("out"), "a\n");
    assert_eq!(sandbox.queue()["waiting"], 2);
}

#[test]
fn a_worker_is_steered_through_its_queue() {
    let sandbox = Sandbox::new();
    sandbox.add("a b c");
    let worker = sandbox.worker("-r 1/h -c 10");
    sandbox.await_jobs(1, "ok");
    sandbox.output("leaky pause --queue q");
    sandbox.output("leaky set --queue q -r 1000/s");
    pause(200);
    assert_eq!(sandbox.queue()["paused"], true);
    assert_eq!(sandbox.read("out"), "a\n");

    sandbox.output("leaky unpause --queue q");
    sandbox.await_jobs(3, "ok");
    stop(worker);
    sandbox.run("leaky pause --queue q").has_status(0);
    assert_eq!(sandbox.queue()["paused"], true);
}

#[test]
#[ignore = "needs curl"]
fn the_readmes_refund_service_runs() {
    let mut examples = examples().into_iter();
    let example = examples.find(|text| text.contains("--queue")).unwrap();
    let (sandbox, server) = (Sandbox::new(), Server::start());
    let ran = sandbox.run(&format!(
        "set -eu
         export API={}
         trap 'kill $!; wait' EXIT
         {example}
         for _ in {{1..200}}; do
           leaky status --queue refunds 1 | grep -q '^1 ok' && exit
           sleep 0.02
         done
         exit 1",
        server.url
    ));
    assert!(ran.has_status(0).out.contains("accepted as 1\n"), "{ran:?}");
    let requests = server.requests();
    assert_eq!(requests.len(), 1);
    assert_eq!(requests[0].path, "/refunds");
    assert_eq!(
        requests[0].body.trim(),
        r#"{"refund":"re_1","charge":"ch_1","amount":5}"#
    );
}

#[test]
fn a_result_has_the_queue_id_beside_the_jobs_own() {
    let sandbox = Sandbox::new();
    sandbox.add("ann bob");
    sandbox
        .drain("-r 1k/s --id 1 --results results -- echo")
        .has_status(0);
    let results = sandbox.records("results");
    assert_eq!(results[1]["id"], "bob");
    assert_eq!(results[1]["queue_id"], 2);
}

#[test]
fn a_workers_id_is_not_run_twice_across_a_restart() {
    let sandbox = Sandbox::new();
    sandbox.add("'a 1' 'b 1'");
    sandbox.drain("-r 1k/s --id 1 -- echo").has_status(0);
    sandbox.add("'a 2' 'c 1' 'c 2'");
    let ran = sandbox.drain("-r 1k/s --id 1 -- echo");
    assert_eq!(ran.out, "c 1\n");
    assert!(ran.status != 0 && ran.err.contains("same --id"), "{ran:?}");
    for id in [3, 5] {
        assert_eq!(sandbox.job(id)["state"], "failed");
    }
}

#[test]
fn a_retried_job_is_no_repeat_of_its_own_id() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "test $LEAKY_ATTEMPT = 2");
    sandbox.add("a");
    let _worker = sandbox.worker("-r 1k/s --id 1 -- sh job");
    sandbox.await_jobs(1, "failed");
    sandbox.output("leaky retry --queue q 1");
    sandbox.await_jobs(1, "ok");
}

#[test]
fn drain_exits_with_4_only_for_a_failure_of_its_own_run() {
    let sandbox = Sandbox::new();
    sandbox.drain("-r 1k/s").ends_silently(0);
    sandbox.add("good bad good");
    sandbox.drain("-r 1k/s -- test good =").has_status(4);
    sandbox.add("good");
    sandbox.drain("-r 1k/s -- test good =").has_status(0);
    assert_eq!(sandbox.queue()["ok"], 3);
    sandbox.run("leaky -r 1k/s --drain").ends(2, "--queue");
}

#[test]
fn drain_waits_for_retries_and_for_jobs_that_a_job_adds() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job",
        "test $1 = child || { test $LEAKY_ATTEMPT = 2 && leaky add --queue q child; }",
    );
    sandbox.add("parent");
    sandbox.drain("-r 1k/s --retries 1 -- sh job").has_status(0);
    assert_eq!(sandbox.queue()["ok"], 2);
}

#[test]
fn drain_ends_when_the_last_waiting_job_is_cancelled() {
    let sandbox = Sandbox::new();
    sandbox.add("a b");
    let mut worker = sandbox.worker("-r 1/h -c 5 --drain");
    sandbox.await_jobs(1, "ok");
    sandbox.output("leaky cancel --queue q 2");
    assert_eq!(worker.wait_within(2.0), 0);
    assert_eq!(sandbox.read("out"), "a\n");
}

#[test]
fn a_key_is_served_from_behind_any_number_of_anothers_jobs() {
    let sandbox = Sandbox::new();
    stop(sandbox.worker("-r 1k/s -c 200000"));
    sandbox.add("< <(seq -f 'a %g' 110000; echo b 1) > ids");
    let _worker = sandbox.worker("-k 1 -r 1/h/key");
    within(8.0, || sandbox.read("out") == "a 1\nb 1\n");
}

#[test]
fn a_keys_jobs_keep_their_order_beyond_what_the_bucket_holds_of_them() {
    let sandbox = Sandbox::new();
    let lines = sandbox.output("seq -f 'a %g' 3000 | tee in");
    sandbox.add("< in");
    assert_eq!(sandbox.drain("-k 1 -r 100k/s/key").has_status(0).out, lines);
}

#[test]
fn many_jobs_with_large_output_run_under_a_low_limit_of_open_files() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job",
        "head -c 300000 /dev/zero; head -c 300000 /dev/zero >&2; sleep 2",
    );
    sandbox.add("{1..100}");
    let ran = sandbox.run(
        "set -o pipefail; ulimit -n 256
         timeout 60 leaky --queue q --drain -r 1k/s -j 90 -- sh job 2> >(tr -d '\\0' >&2) | wc -c",
    );
    assert_eq!(ran.has_status(0).out.trim(), "30000000");
    assert_eq!(sandbox.queue()["ok"], 100);
}

#[test]
fn status_hides_the_password_in_a_jobs_url() {
    let sandbox = Sandbox::new();
    sandbox.add("https://ann:hunter2@example.com/");
    sandbox.drain("-r 1k/s -- false").has_status(4);
    for options in ["", "1", "--json"] {
        let status = sandbox.output(&format!("leaky status --queue q {options}"));
        assert!(status.contains("ann:***@example.com"), "{status}");
    }
}

#[test]
fn add_reports_a_file_size_limit() {
    let sandbox = Sandbox::new();
    sandbox.add("first");
    let ran = sandbox.run("ulimit -f 100; seq 50000 | leaky add --queue q > /dev/null");
    ran.ends(1, "were not taken");
}

#[test]
fn a_result_of_an_earlier_attempt_does_not_end_a_job_that_was_cut_off() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "test $LEAKY_ATTEMPT = 2 && kill -KILL $PPID");
    sandbox.add("a");
    let mut worker = sandbox.worker("-r 1k/s --results results -- sh job");
    sandbox.await_jobs(1, "failed");
    sandbox.output("leaky retry --queue q 1");
    assert_eq!(worker.wait(), 137);
    assert_eq!(sandbox.records("results").len(), 1);
    assert_eq!(sandbox.job(1)["state"], "unknown");

    let ran = sandbox.drain("-r 1k/s --results results -- sh job");
    assert_eq!(sandbox.job(1)["state"], "unknown", "{ran:?}");
}
