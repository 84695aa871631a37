//! Whole tasks as a new user does them, with curl against a mock.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::json;

use crate::api::Api;
use crate::reading_out::rows;
use crate::results::assert_has;
use crate::sandbox::{Sandbox, seq, sorted, until};
use crate::server::{Reply, Server};

#[test]
#[ignore = "needs curl and jq"]
fn a_report_on_500_refunds_agrees_with_the_bank_row_for_row() {
    let refunded = Arc::new(Mutex::new(Vec::new()));
    let is_down = Arc::new(AtomicBool::new(false));
    let (ledger, outage) = (Arc::clone(&refunded), Arc::clone(&is_down));
    let bank = Server::scripted(move |request, earlier| {
        let id: usize = request.path[1..].parse().unwrap();
        let is_first = earlier.iter().all(|other| other.path != request.path);
        match id {
            _ if outage.load(SeqCst) => return Reply::status(429),
            7 => return Reply::status(402),
            8 if is_first => return Reply::status(500),
            _ => ledger.lock().unwrap().push(id),
        }
        match id {
            9 => Reply::status(503),
            200 => Reply::ok("late").after(1500),
            _ => Reply::ok("refunded"),
        }
    });
    let is_refunded = |id| refunded.lock().unwrap().contains(&id);
    let sandbox = Sandbox::new();
    sandbox.write("refunds.csv", format!("id\n{}", seq(1..=500)));
    let script = format!(
        "exec leaky -r 200/s -j 8 --header -d , --id id --log log --resume --results results \
         --retry-on 429,unreachable refunds.csv -- curl -sS -d refund {}/{{id:url}}",
        bank.url
    );
    for (id, signal, status) in [(100, Signal::INT, 130), (200, Signal::KILL, 137)] {
        let mut run = sandbox.start_group(&script);
        until(|| is_refunded(id));
        run.signal_group(signal);
        assert_eq!(run.wait(), status);
    }
    let mut run = sandbox.start_group(&script);
    until(|| is_refunded(470));
    is_down.store(true, SeqCst);
    until(|| sandbox.read("err").contains("is down"));
    is_down.store(false, SeqCst);
    assert_eq!(run.wait(), 4);

    let status = || sandbox.status("--log log");
    until(|| !status().to_string().contains("still running"));
    for job in status()["jobs"].as_array().unwrap() {
        let id: usize = job["id"].as_str().unwrap().parse().unwrap();
        let verb = match id {
            7 => "cancel",
            _ if is_refunded(id) => "confirm",
            _ => "retry",
        };
        sandbox.output(&format!("leaky {verb} --log log {id}"));
    }
    sandbox.run(&script).has_status(0);

    let report = sandbox.output("leaky results --log log | jq -r '[.id, .state] | @csv'");
    let state = |id| if is_refunded(id) { "ok" } else { "cancelled" };
    let expected = (1..=500).map(|id| format!("\"{id}\",\"{}\"\n", state(id)));
    assert_eq!(report, String::from_iter(expected));
    let mut refunded = refunded.lock().unwrap().clone();
    refunded.sort_unstable();
    assert_eq!(refunded, Vec::from_iter((1..=500).filter(|id| *id != 7)));
}

#[test]
#[ignore = "needs curl and jq"]
fn answers_that_overtake_each_other_are_read_out_in_input_order() {
    let model = Server::scripted(|request, earlier| {
        Reply::ok(&request.body).after(300 - earlier.len() as u64 % 4 * 100)
    });
    let sandbox = Sandbox::new();
    sandbox.output(&format!(
        "seq 40 | leaky -q -r 1k/s -j 8 --log log --resume --results results --stdin \
         -- curl -sS --json @- {}",
        model.url
    ));
    assert_ne!(sandbox.output("jq -j .stdout results"), seq(1..=40));
    let answers = sandbox.output("leaky results --log log | jq -j .stdout");
    assert_eq!(answers, seq(1..=40));
}

#[test]
#[ignore = "needs curl"]
fn a_dead_and_a_flooding_customer_leave_the_others_served() {
    let api = Api::failing(503, |call| call.job.starts_with("dead/"));
    let sandbox = Sandbox::new();
    let limits = "-d / -k 1 -r 10/s/key -j 8 -c 200 -c 10/key --retry-on transient";
    let _worker = sandbox.worker(&format!("{limits} -- {}", api.curl()));
    for customer in ["dead", "flood"] {
        let ran = sandbox.run(&format!("seq -f {customer}/%g 300 | leaky add --queue q"));
        ran.ends(3, "its key is full");
    }
    let receipts = sandbox.output(
        "for producer in 1 2 3 4; do
           for customer in $(seq 18); do
             leaky add --queue q c$customer/$producer
             leaky add --queue q flood/more > /dev/null 2>&1
           done &
         done; wait",
    );
    assert_eq!(sorted(&receipts).len(), 72);
    until(|| {
        api.served()
            .lines()
            .filter(|job| job.starts_with('c'))
            .count()
            == 72
    });

    until(|| sandbox.queue()["down"] != json!([]));
    let status = sandbox.queue();
    assert_eq!(status["down"].as_array().unwrap().len(), 1, "{status}");
    let down = &status["down"][0];
    assert_has(down, json!({"key": "dead", "cause": "HTTP 503"}));
    assert!(down["since"].as_str().unwrap().ends_with('Z'), "{down}");
    assert!(status["oldest_wait"].as_f64().unwrap() >= 1.0, "{status}");

    // A pause keeps a probe from running at the moment of the cancel.
    sandbox.output("leaky pause --queue q");
    sandbox.await_jobs(0, "running");
    sandbox.output("leaky cancel --queue q -k dead; leaky unpause --queue q");
    let dead = rows(&sandbox.output("leaky results --queue q -k dead"));
    assert_eq!(dead.len(), 10);
    assert!(dead.iter().all(|job| job["state"] == "cancelled"));
    sandbox.await_jobs(0, "waiting");
}
