//! Every example in the README and the man page runs.

use crate::sandbox::Sandbox;
use crate::server::Server;

fn between(
    text: &'static str,
    start: &'static str,
    end: &'static str,
) -> impl Iterator<Item = &'static str> {
    text.split(start)
        .skip(1)
        .map(move |rest| rest.split_once(end).unwrap().0)
}

fn readme_examples() -> Vec<String> {
    let blocks = between(include_str!("../../README.md"), "```sh\n", "```");
    let blocks = blocks.map(|block| block.replace("cargo run --release --", "leaky"));
    let without_cargo = |block: String| {
        block
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("cargo "))
            .collect()
    };
    blocks
        .map(without_cargo)
        .filter(|block: &String| block.contains("leaky -"))
        .collect()
}

fn manual_examples() -> Vec<String> {
    let blocks = between(include_str!("../../man/leaky.1"), ".EX\n", ".EE");
    blocks
        .map(|block| {
            block
                .replace("\\-", "-")
                .replace("\\(aq", "'")
                .replace("\\e", "\\")
        })
        .collect()
}

/// Rust alone is enough for the other tests. `.ci/run` installs curl.
fn has_curl() -> bool {
    let version = Sandbox::new().run("curl --version").out;
    let numbers = version
        .split([' ', '.'])
        .skip(1)
        .take(2)
        .filter_map(|number| number.parse().ok());
    let recent = numbers.collect::<Vec<u32>>() >= vec![7, 84];
    if !recent {
        eprintln!("skipping the examples that need curl 7.84 or later");
    }
    recent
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
    ] {
        sandbox.write(name, format!("{url}/a\n{url}/b\n"));
    }
    sandbox.write("refunds.txt", format!("{url}/busy\n{url}/b\n"));
    for name in ["prompts.jsonl", "events.jsonl"] {
        sandbox.write(
            name,
            "{\"tenant\":\"a\",\"tokens\":5}\n{\"tenant\":\"b\",\"tokens\":7}\n",
        );
    }
    let example = example
        .replace("tail -F", "cat")
        .replace("/dev/ttyUSB0", "serial");
    let ran = sandbox.run(&format!(
        "set -euo pipefail; export HOME=$PWD API={url}\n{example}"
    ));
    assert_eq!(ran.status, 0, "{example}{ran:?}");
}

#[test]
fn the_examples_run() {
    let examples = [readme_examples(), manual_examples()];
    assert!(examples.iter().all(|examples| examples.len() >= 5));
    std::thread::scope(|scope| {
        for example in examples
            .iter()
            .flatten()
            .filter(|example| !example.contains("curl") || has_curl())
        {
            scope.spawn(|| run(example, &Server::start()));
        }
    });
}

#[test]
fn the_curl_recipe_honours_a_429() {
    if !has_curl() {
        return;
    }
    let recipe = manual_examples()
        .into_iter()
        .find(|example| example.contains("Retry-After"))
        .unwrap();
    let server = Server::start();
    run(&recipe, &server);
    let requests = server.take_requests();
    let busy: Vec<_> = requests
        .iter()
        .filter(|(_, path)| path == "/busy")
        .map(|(time, _)| *time)
        .collect();
    assert_eq!((requests.len(), busy.len()), (3, 2));
    assert!((busy[1] - busy[0]).as_millis() >= 1000);
}
