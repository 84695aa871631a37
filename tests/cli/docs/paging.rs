//! Paging through an API whose pages each name the next.

use rustix::process::Signal;
use serde_json::json;

use super::{against, assert_waited, recipe, requests_for};
use crate::sandbox::{Sandbox, seq, until};
use crate::server::{Reply, Server};

pub const TITLE: &str = "Paging through a queue";

const PAGES: usize = 5;

fn path_of(page: usize) -> String {
    match page {
        1 => "/items".to_owned(),
        _ => format!("/items?page[number]={page}&size=2"),
    }
}

/// Serves two items a page. The first request for a page gets the reply of `trouble`, if it has one.
fn api(trouble: fn(usize) -> Option<Reply>) -> Server {
    Server::scripted(move |request, earlier| {
        let page = (1..=PAGES).find(|&page| request.path == path_of(page));
        let (Some(page), Some(host)) = (page, request.header("Host")) else {
            return Reply::status(404);
        };
        let is_first = earlier.iter().all(|other| other.path != request.path);
        if is_first && let Some(reply) = trouble(page) {
            return reply;
        }
        let next = (page < PAGES).then(|| format!("http://{host}{}", path_of(page + 1)));
        Reply::ok(&json!({"items": [2 * page - 1, 2 * page], "next": next}).to_string())
    })
}

fn requests_by_page(api: &Server) -> [usize; PAGES] {
    std::array::from_fn(|index| requests_for(api, &path_of(index + 1)).len())
}

#[test]
#[ignore = "needs curl and jq"]
fn every_item_is_printed_once_in_order_despite_a_429_and_a_502() {
    let [page_through] = recipe(TITLE);
    let api = api(|page| match page {
        2 => Some(Reply::status(429).header("Retry-After", "2")),
        4 => Some(Reply::status(502)),
        _ => None,
    });
    let ran = Sandbox::new().run(&against(&api, &page_through));
    assert_eq!(ran.has_status(0).out, seq(1..=2 * PAGES));
    assert_eq!(requests_by_page(&api), [1, 2, 1, 2, 1]);
    assert_waited(&requests_for(&api, &path_of(2)), 2);
}

#[test]
#[ignore = "needs curl and jq"]
fn after_a_stop_it_goes_on_at_the_page_that_it_had_reached() {
    let [page_through] = recipe(TITLE);
    let api = api(|page| (page == 3).then(|| Reply::status(429).header("Retry-After", "3")));
    let (sandbox, script) = (Sandbox::new(), against(&api, &page_through));
    let mut run = sandbox.start_group(&script);
    until(|| api.requests().len() >= 3);
    run.signal_group(Signal::INT);
    assert_eq!(run.wait(), 130);

    assert_eq!(sandbox.run(&script).has_status(0).out, seq(1..=2 * PAGES));
    assert_eq!(requests_by_page(&api), [1, 1, 2, 1, 1]);
}
