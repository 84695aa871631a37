//! Every example in the README and the man pages runs.

use crate::sandbox::{Sandbox, assert_takes};
use crate::server::Server;

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/man");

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
        .filter(|block: &String| block.contains("leaky -") || block.contains("leaky wait"))
        .collect()
}

pub fn manual_examples() -> Vec<String> {
    let pages = std::fs::read_dir(MANUAL).unwrap();
    let manual: String = pages
        .map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap())
        .collect();
    between(&manual, ".EX\n", ".EE")
        .map(|block| {
            block
                .replace("\\-", "-")
                .replace("\\(aq", "'")
                .replace("\\e", "\\")
        })
        .collect()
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
    sandbox.write("refunds.txt", format!("{url}/busy\n{url}/b\n"));
    sandbox.write("refunds.csv", "id,amount\nch_1,5\nch_2,7\n");
    sandbox.write("orders.csv", "Order,Shop\n1,north\n2,south\n");
    for name in ["prompts.jsonl", "events.jsonl"] {
        sandbox.write(
            name,
            "{\"tenant\":\"a\",\"tokens\":5,\"body\":{}}\n{\"tenant\":\"b\",\"tokens\":7,\"body\":{}}\n",
        );
    }
    sandbox.write("rows.sql", "SELECT 1;\n");
    sandbox.write("auth.txt", "Authorization: Bearer key\n");
    if example.starts_with("leaky results") {
        sandbox.output("echo a | leaky -q -r 1k/s --log refunds.log --results replies -- true");
    }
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
    // The worker that never ends has its own test in `queue_worker.rs`.
    let ends = |example: &str| !example.contains("--queue") || example.contains("--drain");
    examples.retain(|example| is_chosen(example) && ends(example));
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
    // Examples with `$API` build their own URL. The README says of its plain `xargs -n1 curl` that
    // it is for plain URLs only.
    examples.retain(|example| {
        example.contains("curl")
            && !example.contains("$API")
            && !example.ends_with("xargs -n1 curl\n")
    });
    assert!(examples.len() >= 7);
    let run_one = |example: &str| {
        let (sandbox, server) = (Sandbox::new(), Server::start());
        let host = server.url.trim_start_matches("http://");
        let input = lines.join("\n").replace("HOST", host) + "\n";
        for name in ["jobs.txt", "urls.txt", "refunds.txt"] {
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
        .find(|example| example.contains("refunds.txt"))
        .unwrap();
    let server = Server::start();
    run(&recipe, &server);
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
