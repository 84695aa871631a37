//! GitHub's three ways to throttle: a success that says nothing remains, a 403 with no header, and
//! a GraphQL error in a 200.

use serde_json::json;

use super::{
    against, assert_waited, has_token, posted_json, recipe, requests_for, sandbox_with_token,
};
use crate::server::{Reply, Server};

pub const TITLE: &str = "GitHub";

fn comments_of(issue: u32) -> String {
    format!("/repos/acme/app/issues/{issue}/comments")
}

#[test]
#[ignore = "needs curl"]
fn each_issue_gets_one_comment_and_only_a_403_about_the_limit_is_repeated() {
    let [comment, _] = recipe(TITLE);
    let github = Server::scripted(|request, earlier| {
        if !has_token(request) {
            return Reply::status(401);
        }
        if posted_json(request) != Some(json!({"body": "Fixed in 2.0."})) {
            return Reply::status(422);
        }
        let is_first = earlier.iter().all(|other| other.path != request.path);
        match (1..=4).find(|&issue| request.path == comments_of(issue)) {
            Some(1) => Reply::status(201)
                .header("x-ratelimit-remaining", "0")
                .header("x-ratelimit-reset", "3"),
            Some(2) if is_first => Reply::status(403)
                .body(r#"{"message":"You have exceeded a secondary rate limit."}"#),
            Some(3) => Reply::status(403).body(r#"{"message":"The issue is locked."}"#),
            Some(_) => Reply::status(201),
            None => Reply::status(404),
        }
    });
    let sandbox = sandbox_with_token();
    sandbox.write("issues.txt", "1\n2\n3\n4\n");
    // The second run has nothing left to send.
    for _ in 0..2 {
        sandbox.run(&against(&github, &comment)).has_status(4);
    }
    let counts = [1, 2, 3, 4].map(|issue| requests_for(&github, &comments_of(issue)).len());
    assert_eq!(counts, [1, 2, 1, 1]);
    assert_waited(&github.requests(), 3);
    assert_eq!(sandbox.status("--log comments.log")["ok"], 3);
}

#[test]
#[ignore = "needs curl"]
fn a_query_that_is_throttled_with_a_200_is_repeated() {
    let [_, query] = recipe(TITLE);
    let github = Server::scripted(|request, earlier| {
        let is_valid = has_token(request) && request.path == "/graphql";
        let Some(body) = posted_json(request).filter(|_| is_valid) else {
            return Reply::status(400);
        };
        match earlier.len() {
            1 => Reply::ok("{\"errors\":[{\"type\":\"RATE_LIMITED\"}]}\n"),
            _ => Reply::ok(&format!("{}\n", json!({"data": body["query"]}))),
        }
    });
    let sandbox = sandbox_with_token();
    // The last answer only mentions the words, so it is not throttled.
    let queries = "{\"query\":\"a\"}\n{\"query\":\"b\"}\n{\"query\":\"c RATE_LIMITED\"}\n";
    sandbox.write("queries.jsonl", queries);
    let ran = sandbox.run(&against(&github, &query));
    let mut answers = Vec::from_iter(ran.has_status(0).out.lines());
    answers.sort_unstable();
    assert_eq!(answers.join("\n") + "\n", queries.replace("query", "data"));
    assert_eq!(github.requests().len(), 4);
}
