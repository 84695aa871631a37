//! Jobs whose server refuses the connection.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use serde_json::json;

use crate::results::assert_has;
use crate::sandbox::{Sandbox, pause, sorted, within};
use crate::server::{Reply, Server};

/// A socket that is bound keeps its port, and refuses connections until it listens.
struct ClosedPort(TcpListener);

impl ClosedPort {
    fn new() -> Self {
        let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
        let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap();
        net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        Self(TcpListener::from(socket))
    }

    fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    fn open(self) -> Server {
        net::listen(&self.0, 20).unwrap();
        Server::listening(self.0, |_, _| Reply::status(204))
    }
}

fn refund_options(port: &ClosedPort) -> String {
    let curl = format!("curl -sS -X POST {}/{{}}", port.url());
    format!("-r 10/s --retry-on 429,unreachable -- {curl}")
}

/// Returns the numbers that were requested, in ascending order.
fn refunds(server: &Server) -> Vec<usize> {
    let requests = server.requests().into_iter();
    let lines = requests.map(|request| format!("{}\n", &request.path[1..]));
    sorted(&String::from_iter(lines))
}

#[test]
#[ignore = "needs curl"]
fn refunds_wait_for_a_server_that_is_off() {
    let (sandbox, port) = (Sandbox::new(), ClosedPort::new());
    sandbox.add("{1..20}");
    let _worker = sandbox.worker(&refund_options(&port));
    within(4.0, || sandbox.read("err").contains("is down"));
    pause(1500);

    let server = port.open();
    within(8.0, || sandbox.queue()["ok"] == 20);
    assert_eq!(refunds(&server), Vec::from_iter(1..=20));
}

#[test]
#[ignore = "needs curl"]
fn a_lone_refund_waits_for_a_server_that_is_off() {
    let (sandbox, port) = (Sandbox::new(), ClosedPort::new());
    sandbox.add("1");
    let _worker = sandbox.worker(&format!("--log log {}", refund_options(&port)));
    within(6.0, || sandbox.events("finished").len() >= 4);

    let server = port.open();
    within(6.0, || sandbox.queue()["ok"] == 1);
    assert_eq!(refunds(&server), [1]);
}

#[test]
#[ignore = "needs curl"]
fn dead_links_at_the_end_of_a_batch_fail_after_their_retries() {
    let (sandbox, server, port) = (Sandbox::new(), Server::start(), ClosedPort::new());
    let live = (1..=5).map(|page| format!("{}/{page}\n", server.url));
    let dead = (1..=3).map(|page| format!("{}/{page}\n", port.url()));
    sandbox.write("in", String::from_iter(live.chain(dead)));
    let options = "-r 20/s -j 4 --retries 3 --log log --results results";
    let mut run = sandbox.start(&format!("exec leaky {options} in -- curl -sS {{}}"));
    assert_eq!(run.wait_within(10.0), 4);

    let counts = json!({"ok": 5, "failed": 3, "waiting": 0});
    assert_has(&sandbox.status("--log log"), counts);
    let mut failures = sandbox.records("results");
    failures.retain(|result| result["outcome"] == "failed");
    let attempts = Vec::from_iter(failures.iter().map(|result| &result["attempts"]));
    assert_eq!(attempts, [4, 4, 4]);
}
