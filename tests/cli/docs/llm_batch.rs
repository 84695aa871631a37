//! A batch of prompts, against a model whose token limit leaky is not told.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{against, has_token, posted_json, recipe, sandbox_with_token};
use crate::server::{Reply, Server};

pub const TITLE: &str = "An LLM batch";

const PROMPTS: usize = 20;
const TOKENS_PER_SECOND: usize = 400;

/// What the model has answered, and the tokens that it has charged in the present second.
#[derive(Default)]
struct Usage {
    answered: Vec<String>,
    window_start: Option<Instant>,
    tokens: usize,
}

impl Usage {
    /// Answers a prompt in capitals at a token a letter, or says how long to wait for more tokens.
    fn answer(&mut self, prompt: &str, now: Instant) -> Reply {
        let window = Duration::from_secs(1);
        let start = match self.window_start {
            Some(start) if now < start + window => start,
            _ => {
                self.tokens = 0;
                *self.window_start.insert(now)
            }
        };
        if self.tokens + prompt.len() > TOKENS_PER_SECOND {
            let wait = (start + window - now).as_millis() + 1;
            return Reply::status(429).header("retry-after-ms", &wait.to_string());
        }
        self.tokens += prompt.len();
        self.answered.push(prompt.to_owned());
        Reply::ok(&prompt.to_uppercase())
    }
}

#[test]
#[ignore = "needs curl"]
fn following_the_429s_gets_each_prompt_answered_once() {
    let [batch] = recipe(TITLE);
    let usage = Arc::new(Mutex::new(Usage::default()));
    let account = Arc::clone(&usage);
    let model = Server::scripted(move |request, _| {
        if !has_token(request) || request.path != "/v1/chat/completions" {
            return Reply::status(401);
        }
        let body = posted_json(request).unwrap_or_default();
        match body["messages"][0]["content"].as_str() {
            Some(prompt) => account.lock().unwrap().answer(prompt, request.time),
            None => Reply::status(400),
        }
    });
    // Four of these fit in a second, where the recipe's rate would send eight.
    let prompt = |number| format!("{number:02} say \"it's {{}}\"{}", ".".repeat(80));
    let prompts = Vec::from_iter((1..=PROMPTS).map(prompt));
    let line = |prompt| format!("{}\n", json!({"body": {"messages": [{"content": prompt}]}}));
    let sandbox = sandbox_with_token();
    sandbox.write("prompts.jsonl", String::from_iter(prompts.iter().map(line)));

    sandbox.run(&against(&model, &batch)).has_status(0);
    let mut answered = usage.lock().unwrap().answered.clone();
    answered.sort();
    assert_eq!(answered, prompts);
    // A client that ignored the waits would be refused about as often as it is answered.
    let refused = model.requests().len() - PROMPTS;
    assert!(refused <= PROMPTS / 2, "{refused} were refused");

    let results = sandbox.output("leaky results --log llm.log");
    let answer = |line| serde_json::from_str::<Value>(line).unwrap()["stdout"].clone();
    let answers = Vec::from_iter(results.lines().map(answer));
    let expected = Vec::from_iter(prompts.iter().map(|prompt| prompt.to_uppercase()));
    assert_eq!(answers, expected);
}
