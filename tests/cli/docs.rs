//! Every example in the README and the man pages runs.
//!
//! Each recipe of leaky-jobs(7) has a submodule, which runs it as printed against a mock that refuses
//! a wrong request, and judges by what that mock got. The other examples are run here.

mod github;
mod link_check;
mod llm_batch;
mod paging;
mod refunds;
mod systemd;
mod webhooks;

use std::time::Duration;

use serde_json::Value;

use crate::sandbox::{Sandbox, assert_takes};
use crate::server::{Request, Server};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/man");

/// The titles of the recipes that the submodules run.
const RECIPES: [&str; 8] = [
    refunds::WITH_A_KEY,
    refunds::WITHOUT_A_KEY,
    llm_batch::TITLE,
    github::TITLE,
    link_check::TITLE,
    webhooks::TITLE,
    paging::TITLE,
    systemd::TITLE,
];

fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start)
        .skip(1)
        .map(move |rest| rest.split_once(end).unwrap().0)
}

/// Returns the README's examples, and then those of the pages that it links to.
pub fn examples() -> Vec<String> {
    [shell_blocks(), manual_examples()].concat()
}

/// Returns the README's own examples.
fn shell_blocks() -> Vec<String> {
    let blocks = between(include_str!("../../README.md"), "```sh\n", "```");
    let blocks = blocks.map(|block| block.replace("cargo run --", "leaky"));
    let without_cargo = |block: String| {
        block
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("cargo "))
            .collect()
    };
    blocks
        .map(without_cargo)
        .filter(|block: &String| block.contains("leaky "))
        .collect()
}

pub fn manual_examples() -> Vec<String> {
    let pages = std::fs::read_dir(MANUAL).unwrap();
    let manual: String = pages
        .map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap())
        .collect();
    examples_in(&manual)
}

/// Returns the examples in a man page's source, as a reader sees them.
fn examples_in(source: &str) -> Vec<String> {
    between(source, ".EX\n", ".EE")
        .map(|block| {
            block
                .replace("\\-", "-")
                .replace("\\(aq", "'")
                .replace("\\e", "\\")
        })
        .collect()
}

/// Returns the examples under one heading of leaky-jobs(7).
fn examples_under(title: &str) -> Vec<String> {
    let page = include_str!("../../man/leaky-jobs.7");
    let heading = format!(".SS {title}\n");
    examples_in(between(page, &heading, "\n.S").next().unwrap())
}

/// Returns all the examples of a recipe, so a test fails if the recipe gains one that it does not run.
fn recipe<const EXAMPLES: usize>(title: &str) -> [String; EXAMPLES] {
    require_curl();
    examples_under(title).try_into().unwrap()
}

/// Returns the script that runs an example with `$API` set to the server.
fn against(server: &Server, example: &str) -> String {
    format!("export API={}\n{example}", server.url)
}

/// Returns a sandbox that holds the auth.txt of the recipes.
fn sandbox_with_token() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("auth.txt", "Authorization: Bearer key\n");
    sandbox
}

fn has_token(request: &Request) -> bool {
    request.header("Authorization") == Some("Bearer key")
}

/// Returns the body of a request, if that is a POST of valid JSON which is declared as such.
fn posted_json(request: &Request) -> Option<Value> {
    let is_declared = request.header("Content-Type") == Some("application/json");
    let body = serde_json::from_str(&request.body).ok();
    body.filter(|_| request.method == "POST" && is_declared)
}

/// Returns the requests that a server got for one path, in order of arrival.
fn requests_for(server: &Server, path: &str) -> Vec<Request> {
    let mut requests = server.requests();
    requests.retain(|request| request.path == path);
    requests
}

/// Asserts that the second request came at least `seconds` after the first.
#[track_caller]
fn assert_waited(requests: &[Request], seconds: u64) {
    let gap = requests[1].time - requests[0].time;
    assert!(gap >= Duration::from_secs(seconds), "{requests:?}");
}

/// Fails the test unless curl is installed, and recent enough for the examples.
fn require_curl() {
    let ran = Sandbox::new().run("curl --version");
    // The output starts like "curl 7.88.1".
    let version: Vec<u32> = ran
        .out
        .split([' ', '.'])
        .skip(1)
        .take(2)
        .filter_map(|number| number.parse().ok())
        .collect();
    assert!(
        version >= vec![7, 84],
        "this test needs curl 7.84 or later on PATH: {ran:?}"
    );
}

/// Runs an example on small inputs that point at the server.
fn run(example: &str, server: &Server) {
    let (sandbox, url) = (Sandbox::new(), &server.url);
    for name in [
        "jobs.txt",
        "urls.txt",
        "ids.txt",
        "orders.txt",
        "commands.txt",
        "app.log",
        "backup.tar",
    ] {
        sandbox.write(name, format!("{url}/a\n{url}/b\n"));
    }
    sandbox.write("orders.csv", "Order,Shop\n1,north\n2,south\n");
    for name in ["prompts.jsonl", "events.jsonl"] {
        sandbox.write(
            name,
            "{\"tenant\":\"a\",\"tokens\":5,\"body\":{}}\n{\"tenant\":\"b\",\"tokens\":7,\"body\":{}}\n",
        );
    }
    sandbox.write("rows.sql", "SELECT 1;\n");
    sandbox.output("echo '#!/bin/sh' > sync.sh; chmod +x sync.sh");
    let example = example
        .replace("tail -F", "cat")
        .replace("/dev/ttyUSB0", "serial");
    let ran = sandbox.run(&format!(
        "set -euo pipefail; export HOME=$PWD API={url}; ln -s '{MANUAL}' man\n{example}"
    ));
    assert_eq!(ran.status, 0, "{example}{ran:?}");
}

/// Runs the chosen examples side by side, each against a server of its own.
fn run_examples(is_chosen: impl Fn(&str) -> bool) {
    let readme = shell_blocks();
    let manual = manual_examples();
    assert!(readme.len() >= 5 && manual.len() >= 5);
    let mut examples = [readme, manual].concat();
    // The README's refunds are run by `refunds.rs`, and its worker by `queue_worker.rs`.
    let recipes = RECIPES.map(examples_under).concat();
    let has_own_test = |example: &String| recipes.contains(example) || example.contains("refunds");
    examples.retain(|example| is_chosen(example) && !has_own_test(example));
    assert!(!examples.is_empty());
    std::thread::scope(|scope| {
        for example in &examples {
            scope.spawn(|| run(example, &Server::start()));
        }
    });
}

fn needs_other_programs(example: &str) -> bool {
    let programs = ["curl", "jq ", "sqlite3"];
    programs.iter().any(|program| example.contains(program))
}

#[test]
fn the_examples_that_need_only_leaky_run() {
    run_examples(|example| !needs_other_programs(example));
}

#[test]
#[ignore = "needs curl, jq and sqlite3"]
fn the_examples_that_need_other_programs_run() {
    require_curl();
    run_examples(needs_other_programs);
}

/// Runs each example that gives curl a line as its URL, and checks the paths that were requested.
/// In `lines`, HOST stands for the server.
fn check_requests(lines: &[&str], check: impl Fn(Vec<String>, &str) + Sync) {
    require_curl();
    let mut examples = examples();
    // Examples with `$API` or a queue get their URLs elsewhere. The README says of its plain
    // `xargs -n1 curl` that it is for plain URLs only.
    examples.retain(|example| {
        example.contains("curl")
            && !example.contains("$API")
            && !example.contains("--queue")
            && !example.ends_with("xargs -n1 curl\n")
    });
    assert!(examples.len() >= 7);
    let run_one = |example: &str| {
        let (sandbox, server) = (Sandbox::new(), Server::start());
        let host = server.url.trim_start_matches("http://");
        let input = lines.join("\n").replace("HOST", host) + "\n";
        for name in ["jobs.txt", "urls.txt"] {
            sandbox.write(name, &input);
        }
        // This is the file that a line `@HOST` names.
        sandbox.write(host, format!("{}/listed\n", server.url));
        let faster = example
            .replace("1/s/key", "10/s/key")
            .replace("--retries 3", "--retries 1");
        sandbox.run(&faster);
        let requests = server.requests().into_iter();
        check(requests.map(|request| request.path).collect(), example);
    };
    std::thread::scope(|scope| {
        for example in &examples {
            scope.spawn(|| run_one(example));
        }
    });
}

#[test]
#[ignore = "needs curl"]
fn the_recipes_send_one_intact_request_a_line() {
    let lines = [
        "http://HOST/?f[a]=1",
        "http://HOST/?n=[1-20]",
        r#"http://HOST/?q={"a":1,"b":2}"#,
        "http://HOST/a%20blank#top",
        "http://HOST/rock'n'roll",
    ];
    let expected = lines.map(|line| line.replace("http://HOST", "").replace("#top", ""));
    check_requests(&lines, |mut paths, example| {
        paths.sort();
        assert_eq!(paths, expected, "{example}");
    });
}

#[test]
#[ignore = "needs curl"]
fn the_recipes_never_turn_a_line_into_several_requests() {
    let lines = ["http://HOST/a http://HOST/b", "@HOST", "http://HOST/last"];
    check_requests(&lines, |mut paths, example| {
        // Only leaky refuses `@HOST`, and the manual warns of it under xargs.
        if example.contains("xargs") {
            paths.retain(|path| path != "/" && path != "/listed");
        }
        assert_eq!(paths, ["/last"], "{example}");
    });
}

#[test]
#[ignore = "needs curl"]
fn the_curl_recipe_honours_a_429() {
    require_curl();
    let recipe = manual_examples()
        .into_iter()
        .find(|example| example.contains("urls.log"))
        .unwrap();
    let server = Server::start();
    let write_urls = r#"printf '%s\n' "$API/busy" "$API/b" > urls.txt"#;
    run(&format!("{write_urls}\n{recipe}"), &server);
    let requests = server.requests();
    let busy: Vec<_> = requests
        .iter()
        .filter(|request| request.path == "/busy")
        .map(|request| request.time)
        .collect();
    assert_eq!((requests.len(), busy.len()), (3, 2));
    assert_takes(busy[1] - busy[0], 1.0);
}

#[test]
#[ignore = "needs curl"]
fn the_recipe_for_ids_sends_a_hundred_in_each_request() {
    require_curl();
    let mut examples = manual_examples().into_iter();
    let recipe = examples.find(|text| text.contains("ids={}")).unwrap();
    let server = Server::start();
    run(&format!("seq 250 > ids.txt\n{recipe}"), &server);
    let requests = server.requests();
    let sizes: Vec<_> = requests
        .iter()
        .map(|request| request.path.to_lowercase().split("%2c").count())
        .collect();
    assert_eq!(sizes, [100, 100, 50]);
}

#[test]
fn the_readmes_set_speeds_up_the_job_that_it_has_just_started() {
    let mut examples = shell_blocks().into_iter();
    let example = examples.find(|text| text.contains("leaky set")).unwrap();
    let ran = Sandbox::new().run(&format!("seq 5 > jobs.txt\n{example}wait"));
    assert!(ran.has_status(0).out.ends_with("5\n"), "{ran:?}");
    assert!(ran.elapsed < Duration::from_secs(30), "{ran:?}");
}
