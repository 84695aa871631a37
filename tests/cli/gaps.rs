//! Where lines were dropped, and how many.

use crate::sandbox::Sandbox;
use crate::terminal::Terminal;

/// Ten lines at once, twice, with time enough between them for a mark each.
const TWO_FLOODS: &str = "for _ in 1 2; do env printf '%s\\n' a a a a a b b b b b; sleep 1.3; done";

fn shown(columns: u16, script: &str) -> String {
    let (status, shown) = Terminal::start(&Sandbox::new(), columns, script).finish();
    assert_eq!(status, 0, "{shown}");
    shown
}

/// Returns the count in each mark.
fn marked_counts(shown: &str) -> Vec<u64> {
    let marks = shown
        .lines()
        .filter(|line| line.contains("since the last notice"));
    let counts = marks.map(|mark| mark.split(' ').nth(1).unwrap().parse().unwrap());
    counts.collect()
}

#[test]
fn a_terminal_shows_each_gap_with_its_count() {
    let shown = shown(40, &format!("{TWO_FLOODS} | leaky -r 2/s -c 0 -o drop"));
    assert_eq!(marked_counts(&shown), [9, 9], "{shown}");
    assert!(
        shown.contains("leaky: 9 lines dropped since the last notice\n"),
        "{shown}"
    );
}

#[test]
fn marks_add_up_to_the_total_and_claim_no_place_in_the_output() {
    let shown = shown(80, "seq 500 | leaky -r 100/s -c 30 -o drop");
    let passed = shown.lines().filter(|line| !line.starts_with("leaky: "));
    let marked: u64 = marked_counts(&shown).iter().sum();
    assert_eq!(marked + passed.count() as u64, 500, "{shown}");
    assert!(!shown.contains("here"), "{shown}");
}

#[test]
fn a_meter_speaks_of_no_bucket() {
    let ran = Sandbox::new().run("seq 3 | leaky -r 1/h -c 0 -o drop");
    ran.ends(
        0,
        "leaky: the input is too fast: dropping lines, from line 2\n",
    );
}

#[test]
fn a_mark_names_the_keys() {
    let script = format!("{TWO_FLOODS} | leaky -k 1 -r 2/s/key -c 0 -o drop");
    let shown = shown(80, &script);
    let mark = "leaky: 8 lines dropped since the last notice (keys: a, b)\n";
    assert!(shown.contains(mark), "{shown}");
}

#[test]
fn marks_come_at_most_once_a_second() {
    let script = "yes | timeout --foreground 2.5 leaky -r 20/s -c 0 -o drop; true";
    let shown = shown(200, script);
    assert!((2..=4).contains(&marked_counts(&shown).len()), "{shown}");
}

#[test]
fn there_are_no_marks_when_quiet_or_unless_both_streams_are_the_terminal() {
    for options in ["2> err; cat err", "-q", "| cat", "> out"] {
        let script = format!("{{ seq 9; sleep 1.2; seq 9; }} | leaky -r 2 -c 0 -o drop {options}");
        let shown = shown(80, &script);
        assert!(marked_counts(&shown).is_empty(), "{shown}");
        assert!(!shown.contains("dropped here"), "{shown}");
    }
}

#[test]
fn a_rejected_record_carries_the_key_and_a_started_one_its_digest() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "red 1\nred 2\n");
    sandbox.output("leaky -q -k 1 -r 1/h/key -c 0 -o drop --log log in -- true");
    assert_eq!(sandbox.events("rejected")[0]["key"], "red");
    let started = &sandbox.events("started")[0];
    assert!(!started["key_digest"].is_null(), "{started}");
    assert!(started["key"].is_null(), "{started}");
}

#[test]
fn the_number_dropped_is_told_after_head_has_left() {
    let script = "{ seq 10; sleep 1; } | leaky -r 1/h -c 0 -o drop | head -1";
    let ran = Sandbox::new().run(script);
    ran.ends(0, "10 lines read: 1 delivered, 9 dropped");
}
