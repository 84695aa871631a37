//! What must hold of every run, whatever its timing was.

use std::collections::HashMap;

use super::case::{Action, Case, Consumer};
use super::drive::Outcome;

const LOSSES: [&str; 4] = ["dropped", "refused", "failed", "undelivered"];

/// The counts that a run gave at its end.
#[derive(Debug)]
struct Accounts {
    read: usize,
    delivered: usize,
    lost: usize,
}

impl Accounts {
    /// Takes the counts from the log, or else from the closing summary on stderr.
    fn of(outcome: &Outcome) -> Option<Self> {
        if let Some(summary) = outcome.sandbox.events("summary").pop() {
            let count = |name: &str| summary[name].as_u64().unwrap() as usize;
            return Some(Self {
                read: count("read"),
                delivered: count("delivered"),
                lost: LOSSES.map(count).iter().sum(),
            });
        }
        let err = outcome.sandbox.read("err");
        let summary = err.lines().rfind(|line| line.contains(" read: "))?;
        let words: Vec<_> = summary.split([' ', ',', ';', ':']).collect();
        let number_before = |name: &str, distance: usize| {
            let place = words.iter().position(|word| *word == name);
            place.map_or(0, |place| words[place - distance].parse().unwrap())
        };
        Some(Self {
            read: number_before("read", 2),
            delivered: number_before("delivered", 1),
            lost: LOSSES.map(|name| number_before(name, 1)).iter().sum(),
        })
    }
}

pub fn check(case: &Case, outcome: &Outcome) {
    check_status(case, outcome);
    let accounts = Accounts::of(outcome);
    if let Some(accounts) = &accounts {
        let settled = accounts.delivered + accounts.lost;
        assert_eq!(accounts.read, settled, "{accounts:?}");
    } else {
        assert!(!case.has("--log"), "the log has no summary");
        assert!(!case.has("--progress"), "there is no closing summary");
    }
    if case.is_stream {
        check_stream(case, outcome, accounts);
    } else {
        check_lines(case, outcome, accounts);
    }
}

fn consumer_stays(case: &Case) -> bool {
    !matches!(case.consumer, Consumer::LeavesAfter(_))
}

fn check_status(case: &Case, outcome: &Outcome) {
    let err = outcome.sandbox.read("err");
    assert!(!err.contains("panicked"), "{err}");
    let is_sent = |action: &Action| match action {
        Action::End(signal) => outcome.status == 128 + signal.as_raw(),
        _ => false,
    };
    let has_cause = match outcome.status {
        0 => true,
        3 => case.has("--overflow fail") || case.has("--cost"),
        4 => case.has_command,
        141 => !consumer_stays(case),
        _ => case.actions.iter().any(is_sent),
    };
    assert!(has_cause, "status {}: {err}", outcome.status);
}

fn check_stream(case: &Case, outcome: &Outcome, accounts: Option<Accounts>) {
    let input = case.input();
    assert!(input.starts_with(&outcome.out), "the output was changed");
    if !consumer_stays(case) {
        return;
    }
    let kept = outcome.out.clone() + &outcome.sandbox.read("spill");
    assert!(input.starts_with(&kept), "the spill does not follow on");
    if outcome.status == 0 {
        assert_eq!(outcome.out.len(), input.len());
    }
    if let Some(accounts) = accounts {
        assert_eq!(outcome.out.len(), accounts.delivered);
        if case.has("--spill") {
            assert_eq!(kept.len(), accounts.read);
        }
    }
}

/// Returns the index of each whole line of `text`, and checks its bytes against the input.
fn indexes(case: &Case, text: &str) -> Vec<usize> {
    let mut indexes = Vec::new();
    for line in text.split_inclusive(case.terminator) {
        if line.ends_with(case.terminator) {
            let index = line.split(',').next().unwrap().parse::<usize>();
            let index = index.unwrap_or_else(|_| panic!("{line:?} is not from the input"));
            assert_eq!(line, case.lines[index]);
            indexes.push(index);
        }
    }
    indexes
}

/// Checks that `text` starts with the header, unless it is too short to, and returns the rest.
fn below_header<'a>(case: &Case, text: &'a str) -> &'a str {
    if case.header.starts_with(text) {
        return "";
    }
    text.strip_prefix(&case.header).expect("no header on top")
}

fn check_lines(case: &Case, outcome: &Outcome, accounts: Option<Accounts>) {
    let out = if case.has_command {
        &outcome.out
    } else {
        below_header(case, &outcome.out)
    };
    let spill = outcome.sandbox.read("spill");
    let spill = below_header(case, &spill);
    let delivered = indexes(case, out);
    let spilled = indexes(case, spill);
    check_order(case, &delivered);

    let mut seen = [&delivered[..], &spilled].concat();
    seen.sort_unstable();
    let twice = seen.windows(2).find(|pair| pair[0] == pair[1]);
    assert_eq!(twice, None, "a line came out twice");

    // A stop spills the part of a line that had been read by then.
    let cut = spill.rsplit(case.terminator).next().unwrap();
    let spilled = spilled.len() + usize::from(!cut.is_empty());
    if let Some(accounts) = &accounts {
        assert!(delivered.len() <= accounts.delivered, "{accounts:?}");
        if case.has("--spill") {
            assert_eq!(spilled, accounts.lost, "spilled, against {accounts:?}");
        }
    }
    // What a consumer leaves unread after the end of the run is out of anyone's sight.
    if !consumer_stays(case) {
        return;
    }

    // A byte limit splits lines, so a stop can fall within one. That line is spilled whole.
    let is_whole = out.is_empty() || out.ends_with(case.terminator);
    let may_be_cut = outcome.status > 128 && case.command_line().contains("B/s");
    assert!(is_whole || may_be_cut, "the output ends within a line");
    if case.has("--spill") {
        let gap = (0..seen.len()).find(|&index| seen[index] != index);
        assert_eq!(gap, None, "a line was neither delivered nor spilled");
        if !cut.is_empty() {
            assert!(case.lines[seen.len()].starts_with(cut), "{cut:?}");
        }
    }
    let has_read_all = outcome.status < 128 && !case.has("--overflow fail");
    if has_read_all && case.has("--spill") {
        assert_eq!(seen.len(), case.lines.len());
    }
    if outcome.status == 0 && !case.has("--overflow drop") {
        assert_eq!(delivered.len(), case.lines.len());
    }
    if let Some(accounts) = accounts {
        assert_eq!(delivered.len(), accounts.delivered);
        if has_read_all {
            assert_eq!(accounts.read, case.lines.len());
        }
    }
}

fn check_order(case: &Case, delivered: &[usize]) {
    // Commands that overlap or are repeated may finish in any order.
    if case.has("--jobs") || case.has("--retries") {
        return;
    }
    let is_keyed = case.has("--key");
    let mut latest = HashMap::new();
    for &index in delivered {
        let key = case.lines[index].split(',').nth(1).filter(|_| is_keyed);
        let before = latest.insert(key, index);
        assert!(before < Some(index), "{index} came after {before:?}");
    }
}
