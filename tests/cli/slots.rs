//! How keys share the job slots.

use std::time::Instant;

use rustix::process::Signal;

use crate::sandbox::{Sandbox, assert_takes, pause, until, within};
use crate::server::{Reply, Server};

/// Runs lines for each of `keys` keys, and asserts the most jobs that the log shows at once.
///
/// No job ends before that many have started, however long a busy machine takes to start them.
#[track_caller]
fn assert_most_at_once(options: &str, keys: usize, lines_each: usize, expected: usize) {
    let sandbox = Sandbox::new();
    let input: String = (0..keys)
        .map(|key| format!("k{key}\n").repeat(lines_each))
        .collect();
    sandbox.write("in", input);
    // Each job reads a pipe until the test closes it.
    let mut leaky = sandbox.start(&format!(
        "exec leaky -r 10k/s -k 1 {options} --log log in -- sh -c 'cat <&9' 9<&0"
    ));
    until(|| sandbox.events("started").len() >= expected);
    // This is the time for a job too many to start.
    pause(300);
    drop(leaky.0.stdin.take());
    assert_eq!(leaky.wait(), 0, "{}", sandbox.read("err"));

    let (mut running, mut most) = (0, 0);
    for record in sandbox.records("log") {
        match record["event"].as_str() {
            Some("started") => running += 1,
            Some("finished") => running -= 1,
            _ => {}
        }
        most = most.max(running);
    }
    assert_eq!(most, expected);
}

#[test]
fn each_key_has_its_cap() {
    assert_most_at_once("-j 8 -j 2/key", 2, 4, 4);
}

#[test]
fn the_overall_cap_holds_beside_a_keys() {
    assert_most_at_once("-j 3 -j 2/key", 3, 2, 3);
}

#[test]
fn a_cap_for_each_key_alone_allows_64_in_all() {
    assert_most_at_once("-j 1/key", 70, 1, 64);
}

#[test]
fn a_cap_for_each_key_needs_a_key() {
    let ran = Sandbox::new().run("leaky -r 1k/s -j 2/key -- true");
    ran.ends(2, "--key");
}

#[test]
fn one_or_two_busy_keys_use_every_slot() {
    assert_most_at_once("-j 8", 1, 10, 8);
    assert_most_at_once("-j 8", 2, 8, 8);
}

/// Crawls four hosts, of which the first `hung` never answer, and times the others.
fn crawl(hung: usize) {
    const PAGES: usize = 26;
    let sandbox = Sandbox::new();
    let server = Server::scripted(|request, _| match request.path.as_str() {
        "/hung" => Reply::hang(),
        _ => Reply::ok("page"),
    });
    let mut input = String::new();
    for host in 0..4 {
        let path = if host < hung { "hung" } else { "page" };
        input += &format!("http://h{host}.example/{path}\n").repeat(PAGES);
    }
    sandbox.write("in", input);
    // Every host name leads to the mock.
    let address = server.url.trim_start_matches("http://");
    let mut leaky = sandbox.start(&format!(
        "exec leaky -k host -r 10/s/key -j 8 --log log in -- curl -gfsS -m 8 --connect-to \
         ::{address} --url '{{}}#'"
    ));
    let start = Instant::now();
    within(4.0, || {
        let requests = server.requests();
        let pages = requests.iter().filter(|request| request.path == "/page");
        pages.count() == (4 - hung) * PAGES
    });
    assert_takes(start.elapsed(), 2.5);

    // The second signal ends the commands that hang.
    leaky.signal(Signal::TERM);
    pause(100);
    leaky.signal(Signal::TERM);
    assert_eq!(leaky.wait(), 143);
}

#[test]
#[ignore = "needs curl"]
fn one_hung_host_leaves_the_others_at_their_rate() {
    crawl(1);
}

#[test]
#[ignore = "needs curl"]
fn two_hung_hosts_leave_the_others_at_their_rate() {
    crawl(2);
}
