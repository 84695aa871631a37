//! A link check over two hosts, one of which never replies.

use std::time::Duration;

use super::{recipe, requests_for};
use crate::sandbox::Sandbox;
use crate::server::{Reply, Server};

pub const TITLE: &str = "A link check";

#[test]
#[ignore = "needs curl"]
fn dead_links_are_tried_as_often_as_the_page_says_and_then_listed() {
    let [check] = recipe(TITLE);
    let live = Server::scripted(|request, _| match request.path.as_str() {
        "/page" | "/new" => Reply::ok("a page\n"),
        "/moved" => Reply::status(301).header("Location", "/new"),
        _ => Reply::status(404),
    });
    let dead = Server::scripted(|_, _| Reply::cut());
    // A key leaves out the port, so the second host needs a name of its own.
    let (live_url, dead_url) = (&live.url, dead.url.replace("127.0.0.1", "localhost"));
    let sandbox = Sandbox::new();
    let urls =
        format!("{dead_url}/a\n{dead_url}/b\n{live_url}/page\n{live_url}/moved\n{live_url}/gone\n");
    sandbox.write("urls.txt", urls);

    let ran = sandbox.run(&check);
    assert_eq!(ran.has_status(4).out, "");
    let paths = Vec::from_iter(live.requests().into_iter().map(|request| request.path));
    assert_eq!(paths, ["/page", "/moved", "/new", "/gone"]);
    let tries = ["/a", "/b"].map(|path| requests_for(&dead, path).len());
    assert_eq!(tries, [3, 3]);
    // Six requests to one host take five seconds, and the other host does not wait for them.
    assert!(ran.elapsed >= Duration::from_secs(5), "{ran:?}");
    assert!(live.requests()[0].time < dead.requests()[2].time);

    let status = sandbox.output("leaky status --log links.log");
    for (link, cause) in [
        ("/a", "status 52"),
        ("/b", "status 52"),
        ("/gone", "HTTP 404"),
    ] {
        let is_listed = |line: &str| line.contains(link) && line.contains(cause);
        assert!(status.lines().any(is_listed), "{status}");
    }
    assert_eq!(sandbox.status("--log links.log")["ok"], 2);
}
