//! The progress line, as a terminal shows it.

use crate::sandbox::{Sandbox, seq, within};
use crate::terminal::{ROWS, Terminal};

fn is_progress(row: &str) -> bool {
    row.contains('%')
}

fn shows_progress(terminal: &Terminal) -> bool {
    terminal.rows().last().is_some_and(|row| is_progress(row))
}

/// Returns the rows that hold text, apart from leaky's messages.
fn other_text(rows: &[String]) -> String {
    let mut text = String::new();
    for row in rows {
        if row.starts_with("leaky: ") && !is_progress(row) || row.is_empty() {
            continue;
        }
        text += row;
        text += "\n";
    }
    text
}

/// Asserts that the output of `seq 100 140; printf end` has filled the screen to its last row.
fn assert_whole_screen_scrolls(rows: &[String]) {
    let expected = seq(142 - usize::from(ROWS)..=140) + "end\n";
    assert_eq!(other_text(rows), expected);
}

#[test]
fn progress_is_one_line_that_fits_and_erases_nothing() {
    for columns in [40, 80, 200] {
        let sandbox = Sandbox::new();
        sandbox.write("in", seq(10..=21));
        let terminal = Terminal::start(&sandbox, columns, "leaky -r 10/s -p in | cat");
        within(1.0, || shows_progress(&terminal));
        let rows = terminal.rows();
        let above = other_text(&rows[..rows.len() - 1]);
        assert!(seq(10..=21).starts_with(&above), "{rows:#?}");

        let rows = terminal.final_rows();
        assert!(other_text(&rows).starts_with(&seq(10..=21)), "{rows:#?}");
        assert!(!rows.iter().any(|row| is_progress(row)), "{rows:#?}");
    }
}

#[test]
fn output_scrolls_above_the_line_from_a_full_screen() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(41..=50));
    let script = "seq 40; leaky -r 10/s -p in | cat";
    let rows = Terminal::start(&sandbox, 80, script).final_rows();
    assert!(other_text(&rows).ends_with(&seq(35..=50)), "{rows:#?}");
}

#[test]
fn a_resize_leaves_no_debris() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(10..=24));
    let terminal = Terminal::start(&sandbox, 200, "leaky -r 5/s -p in | cat");
    for (rows, columns) in [(ROWS, 40), (ROWS + 6, 80)] {
        within(1.0, || shows_progress(&terminal));
        terminal.resize(rows, columns);
    }
    within(0.5, || shows_progress(&terminal));
    let rows = terminal.final_rows();
    assert_eq!(other_text(&rows), seq(10..=24), "{rows:#?}");
}

#[test]
fn nothing_is_drawn_in_the_background() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=8));
    let script = "set -m; leaky -r 10/s -p in > out & wait";
    let (_, shown) = Terminal::start(&sandbox, 80, script).finish();
    assert!(shown.contains("8 delivered"), "{shown:?}");
    assert!(!shown.contains(['\x1b', '\r']), "{shown:?}");
}

#[test]
fn ctrl_z_removes_the_line_and_bg_does_not_bring_it_back() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=20));
    let script = "set -m; leaky -r 10/s -p in > out; seq 100 140; printf end; read -rs; bg > \
                  /dev/null; wait";
    let terminal = Terminal::start(&sandbox, 80, script);
    within(1.0, || shows_progress(&terminal));
    terminal.press("\x1a");
    within(0.5, || terminal.rows().iter().any(|row| row == "end"));
    assert_whole_screen_scrolls(&terminal.rows());

    terminal.press("\n");
    let (_, shown) = terminal.finish();
    let (_, after_bg) = shown.split_once("140\nend").unwrap();
    assert!(!after_bg.contains('\x1b'), "{after_bg:?}");
    assert_eq!(sandbox.read("out"), seq(1..=20));
}

#[test]
fn the_terminal_is_given_back_however_the_run_ends() {
    for run in [
        "leaky -r 100/s -p in > out",
        "leaky -r 10/s -p in | head -4",
        "timeout --foreground 0.5 leaky -r 10/s -p in",
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("in", seq(1..=50));
        let script = format!("{run}; seq 100 140; printf end");
        assert_whole_screen_scrolls(&Terminal::start(&sandbox, 80, &script).final_rows());
    }
}

#[test]
fn ctrl_backslash_gives_the_terminal_back_and_still_quits() {
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=50));
    let script = "ulimit -c 0; trap : QUIT; leaky -r 10/s -p in > out; echo $? > status; \
                  seq 100 140; printf end";
    let terminal = Terminal::start(&sandbox, 80, script);
    within(1.0, || shows_progress(&terminal));
    terminal.press("\x1c");
    assert_whole_screen_scrolls(&terminal.final_rows());
    assert_eq!(sandbox.read("status"), "131\n");
}

#[test]
fn a_commands_output_shows_at_once_beside_the_line() {
    let sandbox = Sandbox::new();
    let script = "echo x | leaky -r 1 -p -- sh -c 'echo early; sleep 2.5' sh";
    let terminal = Terminal::start(&sandbox, 80, script);
    within(0.5, || terminal.rows().iter().any(|row| row == "early"));
    assert_eq!(terminal.finish().0, 0);
}
