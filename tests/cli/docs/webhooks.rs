//! Webhooks for a customer that is well, one that is dead, and one that is down for a while.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::json;

use super::{posted_json, recipe};
use crate::sandbox::{Sandbox, until};
use crate::server::{Reply, Server};

pub const TITLE: &str = "Webhooks";

/// An endpoint that takes an event only if its id and its body belong together.
struct Customer {
    name: &'static str,
    server: Server,
    is_up: Arc<AtomicBool>,
    received: Arc<Mutex<Vec<String>>>,
}

impl Customer {
    fn new(name: &'static str, is_up: bool) -> Self {
        let is_up = Arc::new(AtomicBool::new(is_up));
        let received = Arc::new(Mutex::new(Vec::new()));
        let (is_serving, inbox) = (Arc::clone(&is_up), Arc::clone(&received));
        let server = Server::scripted(move |request, _| {
            if !is_serving.load(SeqCst) {
                return Reply::status(502);
            }
            let id = request.header("Webhook-Id").unwrap_or_default();
            if request.path != "/hook" || posted_json(request) != Some(json!({"about": id})) {
                return Reply::status(400);
            }
            inbox.lock().unwrap().push(id.to_owned());
            Reply::status(204)
        });
        Self {
            name,
            server,
            is_up,
            received,
        }
    }

    fn event_ids(&self) -> Vec<String> {
        (1..=4).map(|n| format!("{}-{n}", self.name)).collect()
    }

    /// Returns the lines that a producer adds for this customer.
    fn events(&self) -> String {
        let url = format!("{}/hook", self.server.url);
        let event =
            |id| json!({"id": id, "customer": self.name, "url": url, "event": {"about": id}});
        let ids = self.event_ids().into_iter();
        ids.map(|id| format!("{}\n", event(id))).collect()
    }

    /// Returns the ids of the events that it has taken, sorted.
    fn received(&self) -> Vec<String> {
        let mut ids = self.received.lock().unwrap().clone();
        ids.sort();
        ids
    }
}

#[test]
#[ignore = "needs curl"]
fn a_customer_that_is_down_holds_up_no_other_and_gets_its_events_later() {
    let [worker, add] = recipe(TITLE);
    let dead = Customer::new("acme", false);
    let late = Customer::new("late", false);
    let well = Customer::new("well", true);
    let sandbox = Sandbox::new();
    let events = [&dead, &late, &well].map(Customer::events).concat();
    sandbox.write("events.jsonl", events);
    let mut worker = sandbox.start(&format!("exec {worker}"));
    // A producer that is unsure may add its events again.
    assert_eq!(sandbox.output(&add), sandbox.output(&add));

    let queue = || sandbox.status("--queue hooks");
    until(|| queue()["ok"] == 4 && queue()["down"].as_array().map(Vec::len) == Some(2));
    assert_eq!(well.received(), well.event_ids());

    late.is_up.store(true, SeqCst);
    until(|| queue()["ok"] == 8);
    assert_eq!(late.received(), late.event_ids());

    // A cancel leaves out an event that is being tried at that moment.
    until(|| {
        sandbox.run("leaky cancel --queue hooks -k acme");
        queue()["cancelled"] == 4
    });
    worker.signal(Signal::TERM);
    assert_eq!(worker.wait(), 143);
    assert_eq!(well.server.requests().len(), 4);
}

#[test]
#[ignore = "needs curl"]
fn a_flooding_customer_leaves_room_for_the_others() {
    let [worker, add] = recipe(TITLE);
    let (flooding, well) = (Customer::new("acme", false), Customer::new("well", true));
    let sandbox = Sandbox::new();
    sandbox.write("events.jsonl", flooding.events());
    sandbox.output(&add);
    let _worker = sandbox.start(&format!("exec {worker}"));
    until(|| !flooding.server.requests().is_empty());

    let with_new_ids = |round| flooding.events().replace("acme-", &format!("{round}-"));
    let flood = String::from_iter((0..300).map(with_new_ids));
    sandbox.write("events.jsonl", flood + &well.events());
    sandbox.run(&add).has_status(3);
    until(|| well.received() == well.event_ids());
}
