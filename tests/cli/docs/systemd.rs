//! A worker as a service: its unit, the check to alert on, and the rotation of its files.
//!
//! No service manager runs here. The tests run the unit's ExecStart through bash, which reads its
//! quotes and its variable as systemd does, and stop it as `KillMode=mixed` would.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use super::{against, between, posted_json, recipe};
use crate::sandbox::{Running, Sandbox, until};
use crate::server::{Reply, Server};

pub const TITLE: &str = "A worker under systemd";

const INSTALLED_PATH: &str = "/usr/local/bin/leaky";

/// The recipe, in a folder that stands for its working directory, and the bank that it calls.
struct Service {
    sandbox: Sandbox,
    bank: Server,
    is_bank_down: Arc<AtomicBool>,
    payments: Arc<Mutex<Vec<String>>>,
}

impl Service {
    /// The bank declines the refund "declined", replays a 500 for "re_2", and takes a second over
    /// "slow".
    fn new() -> Self {
        let is_bank_down = Arc::new(AtomicBool::new(false));
        let payments = Arc::new(Mutex::new(Vec::new()));
        let (is_down, paid) = (Arc::clone(&is_bank_down), Arc::clone(&payments));
        let bank = Server::scripted(move |request, _| {
            let key = request.header("Idempotency-Key").unwrap_or_default();
            let is_valid = posted_json(request).is_some_and(|body| body["refund"] == key);
            match key {
                _ if !is_valid || request.path != "/refunds" => return Reply::status(400),
                _ if is_down.load(SeqCst) => return Reply::status(502),
                "re_2" => return Reply::status(500),
                "declined" => return Reply::status(402),
                _ => paid.lock().unwrap().push(key.to_owned()),
            }
            Reply::ok(key).after(if key == "slow" { 1000 } else { 0 })
        });
        Self {
            sandbox: Sandbox::new(),
            bank,
            is_bank_down,
            payments,
        }
    }

    fn start(&self, unit: &str) -> Running {
        let unit = unit.replace("\\\n", " ");
        let exec_start = between(&unit, "\nExecStart=", "\n").next().unwrap();
        let command = exec_start.replace(INSTALLED_PATH, "exec leaky");
        self.sandbox.start(&against(&self.bank, &command))
    }

    fn add(&self, refund: &str) {
        let add = format!(r#"leaky add --queue refunds --id .refund '{{"refund":"{refund}"}}'"#);
        self.sandbox.run(&add).has_status(0);
    }

    fn await_count(&self, state: &str, count: u64) {
        until(|| self.sandbox.status("--queue refunds")[state] == count);
    }

    /// Returns the payments, sorted.
    fn payments(&self) -> Vec<String> {
        let mut payments = self.payments.lock().unwrap().clone();
        payments.sort();
        payments
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs curl and systemd-analyze"]
fn systemd_accepts_the_unit() {
    let [unit, _, _] = recipe(TITLE);
    let sandbox = Sandbox::new();
    let unit = unit.replace(INSTALLED_PATH, env!("CARGO_BIN_EXE_leaky"));
    sandbox.write("refunds.service", unit);
    // A setting that systemd does not know gets only a warning, which names the file.
    let ran = sandbox.run("systemd-analyze verify ./refunds.service");
    assert!(!ran.has_status(0).err.contains("refunds"), "{ran:?}");
}

#[test]
#[ignore = "needs curl and jq"]
fn the_check_fails_with_no_worker_in_an_outage_and_while_a_job_needs_a_person() {
    let [unit, check, _] = recipe(TITLE);
    let service = Service::new();
    let is_well = || service.sandbox.run(&check).status == 0;
    assert!(!is_well(), "there is no queue");
    service.add("first");
    assert!(!is_well(), "there is no worker");
    let mut worker = service.start(&unit);
    service.await_count("ok", 1);
    until(is_well);

    service.add("declined");
    service.await_count("failed", 1);
    assert!(!is_well(), "a job has failed");
    let cancel = "leaky cancel --queue refunds --job declined";
    service.sandbox.output(cancel);
    until(is_well);

    service.is_bank_down.store(true, SeqCst);
    for refund in ["x", "y", "z"] {
        service.add(refund);
    }
    until(|| service.sandbox.read("err").contains("is down"));
    assert!(!is_well(), "the bank is down");
    service.is_bank_down.store(false, SeqCst);
    service.await_count("ok", 4);
    until(is_well);
    assert_eq!(service.payments(), ["first", "x", "y", "z"]);

    worker.signal(Signal::KILL);
    worker.wait();
    assert!(!is_well(), "the worker has died");
}

#[test]
#[ignore = "needs curl and jq"]
fn the_check_fails_once_a_job_has_waited_too_long() {
    let [unit, check, _] = recipe(TITLE);
    let service = Service::new();
    service.sandbox.run("leaky add --queue refunds < /dev/null");
    let _worker = service.start(&unit);
    // One second stands for the five minutes.
    let impatient_check = check.replace("< 300", "< 1");
    until(|| service.sandbox.run(&impatient_check).status == 0);
    let pause = "leaky pause --queue refunds";
    service.sandbox.run(pause).has_status(0);
    service.add("held");
    until(|| service.sandbox.run(&impatient_check).status != 0);
    service.sandbox.run(&check).has_status(0);
}

#[test]
#[ignore = "needs curl and jq"]
fn a_stored_500_fails_the_check_until_it_is_confirmed() {
    let [unit, check, _] = recipe(TITLE);
    let service = Service::new();
    let is_well = || service.sandbox.run(&check).status == 0;
    service.add("re_2");
    let _worker = service.start(&unit);
    until(|| service.bank.requests().len() >= 5);
    until(|| !is_well());

    let confirm = "leaky confirm --queue refunds --job re_2";
    service.sandbox.output(confirm);
    until(is_well);
    service.await_count("ok", 1);
}

#[test]
#[ignore = "needs curl"]
fn a_rotation_loses_no_result_and_repeats_no_refund() {
    let [unit, _, rotate] = recipe(TITLE);
    let service = Service::new();
    let sandbox = &service.sandbox;
    service.add("slow");
    let mut worker = service.start(&unit);
    until(|| service.payments() == ["slow"]);

    // The test plays systemctl's part, while the first request is still running.
    let rest = rotate.strip_prefix("systemctl stop refunds\n").unwrap();
    let moves = rest.strip_suffix("systemctl start refunds\n").unwrap();
    worker.signal(Signal::TERM);
    assert_eq!(worker.wait(), 143);
    sandbox.output(moves);
    service.add("meanwhile");
    let _worker = service.start(&unit);
    service.await_count("ok", 2);

    assert_eq!(service.payments(), ["meanwhile", "slow"]);
    sandbox.output("mv replies.jsonl.* old-replies; mv worker.log.* old-log");
    for (file, refund) in [("old-replies", "slow"), ("replies.jsonl", "meanwhile")] {
        let [result] = sandbox.records(file).try_into().unwrap();
        assert_eq!(result["stdout"], refund);
    }
    assert!(sandbox.read("old-log").contains("slow"));
    assert!(!sandbox.read("worker.log").contains("slow"));
    let results = sandbox.output("leaky results --queue refunds");
    assert_eq!(results.matches(r#""state":"ok""#).count(), 2, "{results}");
}
