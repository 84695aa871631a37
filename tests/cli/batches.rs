//! The README's two batches against a mock, with only their times shortened.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::docs::{examples, manual_examples};
use crate::results::assert_has;
use crate::sandbox::{Sandbox, within};
use crate::server::{Reply, Server};

/// Returns the script of the README's recipe that mentions `file`.
pub fn recipe(file: &str, server: &Server) -> String {
    let mut examples = examples().into_iter();
    let example = examples.find(|example| example.contains(file)).unwrap();
    let faster = example
        .replace("-r 10/s", "-r 25/s")
        .replace("-r 50/m", "-r 20/s")
        .replace("--timeout 2m", "--timeout 1s");
    format!("export API={}; exec {faster}", server.url)
}

/// Returns the last result for each value of the member `name`.
fn last_results(sandbox: &Sandbox, file: &str, name: &str) -> BTreeMap<String, Value> {
    let named = |result: Value| (result[name].as_str().unwrap().to_owned(), result);
    sandbox.records(file).into_iter().map(named).collect()
}

#[test]
#[ignore = "needs curl and jq"]
fn refunds_survive_ctrl_c_kill_and_the_file_being_saved_again() {
    let sandbox = Sandbox::new();
    let server = Server::scripted(|request, _| match request.path.as_str() {
        "/charges/ch%2F2/refund" => Reply::status(402),
        "/charges/ch%2F20/refund" => Reply::ok("late").after(2000),
        _ => Reply::ok("refunded").after(50),
    });
    let script = recipe("refunds.csv", &server);
    let rows: String = (1..=40).map(|n| format!("ch/{n},{n}.50\n")).collect();
    sandbox.write("refunds.csv", format!("id,amount\n{rows}"));
    for (requests, signal, status) in [(8, Signal::INT, 130), (22, Signal::KILL, 137)] {
        let mut leaky = sandbox.start_group(&script);
        within(3.0, || server.requests().len() >= requests);
        leaky.signal_group(signal);
        assert_eq!(leaky.wait(), status);
    }

    // A spreadsheet changes the order, the quotes, the numbers and the line ends.
    let rows = (1..=40).rev().map(|n| format!("{n}.5,\"ch/{n}\"\r\n"));
    let rows: String = rows.collect();
    sandbox.write("refunds.csv", format!("\u{feff}Amount,ID\r\n{rows}"));
    sandbox
        .run(&script)
        .ends(4, "outcome unknown")
        .ends(4, "leaky status --log");

    let requests = server.requests();
    let results = last_results(&sandbox, "refunds.jsonl", "id");
    assert_eq!(results.len(), 40);
    for n in 1..=40 {
        let path = format!("/charges/ch%2F{n}/refund");
        let sent: Vec<_> = requests.iter().filter(|it| it.path == path).collect();
        assert!(sent.len() <= 1, "{sent:?}");
        if results[&format!("ch/{n}")]["outcome"] != "unknown" {
            assert!(sent[0].body.starts_with(&format!("amount={n}.5")));
        }
    }

    let mut examples = manual_examples().into_iter();
    let jq = examples.find(|example| example.contains("@csv")).unwrap();
    let listed = sandbox.output(&jq);
    assert_eq!(listed.lines().count(), 40, "{listed}");
    assert!(listed.contains(r#""ch/2","failed",402"#), "{listed}");
    assert!(listed.contains(r#""ch/20","unknown""#), "{listed}");
}

/// Echoes each prompt to a client with the right key, but hangs on a prompt that asks for it.
fn model() -> Server {
    Server::scripted(|request, earlier| {
        if request.header("Authorization") != Some("Bearer right") {
            return Reply::status(401);
        }
        if request.body.contains("tokens") {
            return Reply::status(400);
        }
        if request.body.contains("hang") {
            return Reply::hang();
        }
        // Answers overtake each other.
        let delay = earlier.len() as u64 % 3 * 100;
        Reply::ok(request.body.trim_end()).after(delay)
    })
}

fn set_key(sandbox: &Sandbox, key: &str) {
    sandbox.write("auth.txt", format!("Authorization: Bearer {key}\n"));
}

fn prompt(text: &str) -> String {
    json!({"body": {"messages": [text]}, "tokens": 5}).to_string()
}

#[test]
#[ignore = "needs curl"]
fn a_prompt_that_hangs_is_ended() {
    let (sandbox, server) = (Sandbox::new(), model());
    set_key(&sandbox, "right");
    let (hung, other) = (prompt("hang"), prompt("hello"));
    sandbox.write("prompts.jsonl", format!("{hung}\n{other}\n"));
    let ran = sandbox.run(&recipe("answers.jsonl", &server));
    ran.ends(4, "timed out").takes(1.0);
    let results = last_results(&sandbox, "answers.jsonl", "line");
    assert_has(&results[&hung], json!({"outcome": "failed", "status": 124}));
    assert_has(&results[&other], json!({"outcome": "ok"}));
}

#[test]
#[ignore = "needs curl"]
fn a_wrong_key_halts_the_prompts_and_a_mended_one_gets_every_answer() {
    let (sandbox, server) = (Sandbox::new(), model());
    let script = recipe("answers.jsonl", &server);
    let prompts: Vec<_> = (1..=30).map(|n| prompt(&format!("say {n}"))).collect();
    sandbox.write("prompts.jsonl", prompts.join("\n") + "\n");
    set_key(&sandbox, "wrong");
    sandbox.run(&script).ends(4, "jobs in a row have failed");
    let refused = server.requests().len();
    assert!((10..18).contains(&refused), "{refused} requests");
    assert_eq!(sandbox.records("answers.jsonl")[0]["http"], 401);

    // The earlier failures do not halt the run again, and only --retry-on repeats them.
    set_key(&sandbox, "right");
    sandbox.run(&script).ends(4, "failed in an earlier run");
    assert_eq!(server.requests().len(), 30);
    let repeating = script.replace("--resume", "--resume --retry-on 401");
    sandbox.run(&repeating).has_status(0);
    assert_eq!(server.requests().len(), 30 + refused);

    let results = last_results(&sandbox, "answers.jsonl", "line");
    for prompt in &prompts {
        let body = serde_json::from_str::<Value>(prompt).unwrap()["body"].to_string();
        assert_has(&results[prompt], json!({"outcome": "ok", "stdout": body}));
    }
}
