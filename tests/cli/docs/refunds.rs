//! Refunds, at a bank that honours an idempotency key and at one that has none.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use super::{against, recipe, requests_for, shell_blocks};
use crate::sandbox::{Sandbox, until};
use crate::server::{Reply, Request, Server};

pub const WITH_A_KEY: &str = "Refunds with an idempotency key";
pub const WITHOUT_A_KEY: &str = "Refunds without a key";

/// A mock that notes each refund that it pays.
struct Bank {
    server: Server,
    payments: Arc<Mutex<Vec<String>>>,
}

impl Bank {
    /// Makes a bank whose `script` gets each POST, the requests before it, and the list of payments.
    fn new(
        script: impl Fn(&Request, &[Request], &mut Vec<String>) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let payments = Arc::new(Mutex::new(Vec::new()));
        let paid = Arc::clone(&payments);
        let server = Server::scripted(move |request, earlier| match request.method.as_str() {
            "POST" => script(request, earlier, &mut paid.lock().unwrap()),
            _ => Reply::status(405),
        });
        Self { server, payments }
    }

    /// Makes a bank that acts once for each key, and replays the status that it stored for it.
    ///
    /// The key re_2 is paid but stores a 500, and re_4 stores a 500 without being paid. The first
    /// reply to re_3 is lost, and the first request for re_5 gets a 503 from a proxy.
    fn with_keys() -> Self {
        let stored = Mutex::new(HashMap::new());
        Self::new(move |request, earlier, payments| {
            let (Some(key), "/refunds") = (key_of(request), request.path.as_str()) else {
                return Reply::status(400);
            };
            let mut stored = stored.lock().unwrap();
            if let Some(&status) = stored.get(key) {
                return Reply::status(status);
            }
            if key == "re_5" && earlier.iter().all(|other| key_of(other) != Some(key)) {
                return Reply::status(503);
            }
            if key != "re_4" {
                payments.push(request.body.clone());
            }
            let status = match key {
                "re_2" | "re_4" => 500,
                _ => 200,
            };
            stored.insert(key.to_owned(), status);
            match key {
                "re_3" => Reply::cut(),
                _ => Reply::status(status),
            }
        })
    }

    /// Returns the payments, sorted.
    fn payments(&self) -> Vec<String> {
        let mut payments = self.payments.lock().unwrap().clone();
        payments.sort();
        payments
    }

    fn requests_with_key(&self, key: &str) -> usize {
        let requests = self.server.requests();
        requests.iter().filter(|it| key_of(it) == Some(key)).count()
    }
}

fn key_of(request: &Request) -> Option<&str> {
    request.header("Idempotency-Key")
}

/// Sends five refunds, stops the run once only the stored 500s are left, settles those, and sends
/// again. Returns the sandbox, for a report.
fn send_and_settle(send: &str, settle: &str) -> Sandbox {
    let (sandbox, bank) = (Sandbox::new(), Bank::with_keys());
    let rows = "re_1,ch&1,5\nre_2,ch_2,10\nre_3,ch_3,15\nre_4,ch_4,20\nre_5,ch_5,25\n";
    sandbox.write("returns.csv", format!("id,charge,amount\n{rows}"));
    let send = against(&bank.server, &format!("exec {send}"));
    let mut run = sandbox.start_group(&send);
    let retried = ["re_2", "re_3", "re_4", "re_5"];
    until(|| retried.iter().all(|key| bank.requests_with_key(key) >= 2));
    run.signal_group(Signal::INT);
    run.wait();

    sandbox.run(&format!("set -e\n{settle}")).has_status(0);
    let requests_before = bank.server.requests().len();
    sandbox.run(&send).has_status(0);
    assert_eq!(bank.server.requests().len(), requests_before + 1);
    let expected = [
        "charge=ch%261&amount=5",
        "charge=ch_2&amount=10",
        "charge=ch_3&amount=15",
        "charge=ch_4&amount=20",
        "charge=ch_5&amount=25",
    ];
    assert_eq!(bank.payments(), expected);
    sandbox
}

#[test]
#[ignore = "needs curl and jq"]
fn with_a_key_each_refund_is_paid_once_and_a_stored_500_is_settled() {
    let [send, report, settle] = recipe(WITH_A_KEY);
    let report = send_and_settle(&send, &settle).output(&report);
    let expected = [
        r#""re_1","ok","#,
        r#""re_2","ok","#,
        r#""re_3","ok","#,
        r#""re_4","cancelled","#,
        r#""re_5","ok","#,
        r#""re_4b","ok","#,
    ];
    assert_eq!(report.lines().count(), expected.len(), "{report}");
    for (row, start) in report.lines().zip(expected) {
        assert!(row.starts_with(start), "{report}");
    }
}

#[test]
#[ignore = "needs curl"]
fn the_readme_pays_each_refund_once_too() {
    let mut examples = shell_blocks();
    examples.retain(|example| example.contains("refunds.log"));
    let [send, settle] = examples.try_into().unwrap();
    send_and_settle(&send, &settle);
}

#[test]
#[ignore = "needs curl"]
fn without_a_key_only_a_refused_refund_is_sent_again_unasked() {
    let [send] = recipe(WITHOUT_A_KEY);
    let bank = Bank::new(|request, earlier, payments| {
        let path = request.path.strip_prefix("/charges/");
        let Some(charge) = path.and_then(|rest| rest.strip_suffix("/refund")) else {
            return Reply::status(404);
        };
        let is_first = earlier.iter().all(|other| other.path != request.path);
        match charge {
            "busy" if is_first => return Reply::status(429),
            "unpaid" if is_first => return Reply::status(500),
            _ => payments.push(format!("{charge} {}", request.body)),
        }
        match charge {
            "lost" => Reply::cut(),
            "paid" => Reply::status(503),
            _ => Reply::ok("refunded\n"),
        }
    });
    let sandbox = Sandbox::new();
    let rows = "id,amount\nbusy,1\nlost,2\npaid,3\nplain,4\nunpaid,5\n";
    sandbox.write("refunds.csv", rows);
    let send = against(&bank.server, &send);
    sandbox.run(&send).has_status(4);
    sandbox.run(&send).has_status(4);
    assert_eq!(bank.server.requests().len(), 6);
    assert_eq!(requests_for(&bank.server, "/charges/busy/refund").len(), 2);
    let status = sandbox.output("leaky status --log refunds.log");
    let doubtful = status.matches("may have taken effect").count();
    assert_eq!(doubtful, 3, "{status}");

    sandbox.output("leaky confirm --log refunds.log lost paid");
    sandbox.output("leaky retry --log refunds.log unpaid");
    sandbox.run(&send).has_status(0);
    let expected = [
        "busy amount=1",
        "lost amount=2",
        "paid amount=3",
        "plain amount=4",
        "unpaid amount=5",
    ];
    assert_eq!(bank.payments(), expected);
}
