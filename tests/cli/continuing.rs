//! The report after a stop says where to go on, and claims no more than leaky knows.

use std::io::Write;
use std::time::Duration;

use rustix::process::Signal;

use crate::docs::manual_examples;
use crate::sandbox::{Sandbox, pause, seq, until};

const READER_MAY_HAVE_LOST_LINES: &str = "may not have handled the last lines that it took";

#[test]
fn a_reader_that_dies_of_the_same_signal_may_have_left_lines_unhandled() {
    for (reader, dies) in [
        ("cat > out", true),
        ("{ trap 'sleep 0.1; exit' INT; cat > out; }", true),
        ("{ trap '' INT; cat > out; }", false),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("in", seq(1..=9));
        let mut pipeline = sandbox.start_group(&format!("leaky --quota 3/h in | {reader}"));
        until(|| sandbox.lines("out") == 3);
        pipeline.signal_group(Signal::INT);
        pipeline.wait();
        let err = sandbox.read("err");
        assert!(err.contains("continue at line 4"), "{reader}: {err}");
        let warns = err.contains(READER_MAY_HAVE_LOST_LINES);
        assert_eq!(warns, dies, "{reader}: {err}");
    }
}

#[test]
fn a_reader_that_leaves_by_itself_may_have_left_lines_unhandled() {
    let ran = Sandbox::new().run("seq 99 | leaky -r 100/s --spill spill | head -n 2");
    ran.ends(0, READER_MAY_HAVE_LOST_LINES);
}

/// Ends the input, and sends a signal `milliseconds` later.
fn stop_after_the_end(input: &str, milliseconds: u64) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("exec leaky --quota 1/h --spill spill > out");
    let mut stdin = leaky.0.stdin.take().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    until(|| sandbox.lines("out") == 1);
    drop(stdin);
    pause(milliseconds);
    leaky.signal(Signal::INT);
    assert_eq!(leaky.wait(), 130);
    sandbox
}

#[test]
fn a_pipe_that_ends_with_the_stop_is_not_said_to_be_read_to_its_end() {
    for milliseconds in [0, 1, 20] {
        let err = stop_after_the_end("1\n2\n3\n", milliseconds).read("err");
        assert!(!err.contains("was read to its end"), "{err}");
        assert!(err.contains("the spilled lines and then line 4"), "{err}");
    }
}

#[test]
fn a_line_that_the_stop_has_cut_short_counts_as_unread() {
    let sandbox = stop_after_the_end("1\n2\nDELETE FROM t", 5);
    assert_eq!(sandbox.read("spill"), "2\n");
    let err = sandbox.read("err");
    assert!(err.contains("2 lines read: 1 delivered, 1 undel"), "{err}");
    assert!(err.contains("the spilled lines and then line 3"), "{err}");
}

#[test]
fn a_pipe_that_ended_well_before_the_stop_was_read_to_its_end() {
    let sandbox = stop_after_the_end("1\n2\n3", 1500);
    assert_eq!(sandbox.read("spill"), "2\n3\n");
    assert!(sandbox.read("err").contains("was read to its end"));
}

#[test]
fn among_several_files_the_report_names_the_file_and_the_place_in_it() {
    for (options, delivered, place) in [
        ("--quota 2/h a b", "1\n2\n", "line 3 (line 3 of a)"),
        ("--quota 3/h a empty b", "1\n2\n3\n", "line 4 (line 1 of b)"),
        ("--quota 4/h a b a", "1\n2\n3\n4\n", "line 5 (line 2 of b)"),
        (
            "--quota 3/h --header b b",
            "4\n5\n6\n5\n",
            "line 6 (line 3 of b)",
        ),
        ("--quota 7B/h a b", "1\n2\n34\n", "byte 8 (byte 3 of b)"),
        ("--quota 2/h a", "1\n2\n", "line 3"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("a", "1\n2\n3");
        sandbox.write("empty", "");
        sandbox.write("b", "4\n5\n6\n");
        let mut leaky = sandbox.start(&format!("exec leaky {options} > out"));
        until(|| sandbox.read("out") == delivered);
        leaky.signal(Signal::TERM);
        leaky.wait();
        let err = sandbox.read("err");
        assert!(err.contains(&format!("continue at {place}\n")), "{err}");
    }
}

/// Another connection locks the database before each stop, so that lines pile up in sqlite3's buffer.
#[test]
#[ignore = "needs sqlite3"]
fn the_sql_recipe_loses_and_doubles_no_row_across_stops_and_a_busy_database() {
    const ROWS: i64 = 300;
    let mut examples = manual_examples().into_iter();
    let recipe = examples.find(|text| text.contains("sqlite3")).unwrap();
    let sandbox = Sandbox::new();
    let rows = (1..=ROWS).map(|n| format!("INSERT INTO t VALUES ({n});\n"));
    sandbox.write("rows.sql", String::from_iter(rows));
    let database = rusqlite::Connection::open(sandbox.path("app.db")).unwrap();
    database.busy_timeout(Duration::from_secs(60)).unwrap();
    let run = |sql| database.execute_batch(sql).unwrap();
    let number = |sql| -> i64 { database.query_row(sql, [], |row| row.get(0)).unwrap() };
    run("PRAGMA journal_mode = WAL; CREATE TABLE t (n)");

    for (rows, signal) in [(30, Signal::INT), (90, Signal::INT), (150, Signal::KILL)] {
        let mut replay = sandbox.start_group(&recipe);
        until(|| number("SELECT count(*) FROM t") >= rows);
        run("BEGIN IMMEDIATE");
        pause(100);
        run("COMMIT");
        replay.signal_group(signal);
        replay.wait();
    }
    run("BEGIN IMMEDIATE");
    let mut replay = sandbox.start_group(&recipe);
    pause(500);
    run("COMMIT");
    assert_eq!(replay.wait(), 0, "{}", sandbox.read("err"));
    assert_eq!(number("SELECT count(*) FROM t"), ROWS);
    assert_eq!(number("SELECT count(DISTINCT n) FROM t"), ROWS);
}
