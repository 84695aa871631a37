//! The meter, `-c 0 -o drop`, judges by the limits alone.

use std::io::Write;

use crate::commands::starts;
use crate::sandbox::{Sandbox, pause, until};

#[test]
fn a_line_that_conforms_waits_for_a_busy_job_slot() {
    let ran = Sandbox::new()
        .run(r"printf 'a 1\nb 1\nc 1\na 2\n' | leaky -k 1 -r 1/m/key -c 0 -o drop -- echo");
    ran.ends(0, "3 delivered, 1 dropped");
    assert_eq!(ran.out, "a 1\nb 1\nc 1\n");
}

#[test]
fn lines_that_waited_for_a_job_slot_still_leave_within_the_limit() {
    let sandbox = Sandbox::new();
    let mut leaky = sandbox.start("exec leaky -r 5/s -c 0 -o drop --log log -- sleep");
    let mut stdin = leaky.0.stdin.take().unwrap();
    stdin.write_all(b"1.5\n").unwrap();
    until(|| !sandbox.events("started").is_empty());
    for _ in 0..2 {
        pause(500);
        stdin.write_all(b"0\n").unwrap();
    }
    drop(stdin);
    assert_eq!(leaky.wait(), 0);

    let starts = starts(&sandbox);
    assert_eq!(starts.len(), 3, "{}", sandbox.read("err"));
    assert!(starts[2] - starts[1] >= 195, "{starts:?}");
}
