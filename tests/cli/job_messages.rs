//! How messages name a job, and how they collapse.

use crate::sandbox::Sandbox;

#[test]
fn a_message_names_the_job_by_its_id() {
    Sandbox::new()
        .run("echo x ch_123 | leaky -r 1k/s --id 2 --retries 1 -- sh -c 'exit 22'")
        .ends(
            4,
            "line 1: command failed with status 22, after 2 attempts [ch_123]",
        );
}

#[test]
fn without_an_id_a_message_shows_the_start_of_the_line() {
    let start = "x".repeat(60);
    let ran = Sandbox::new().run(&format!("echo {start}Z | leaky -r 1k/s -- false"));
    ran.ends(4, &format!("[{start}"));
    assert!(!ran.err.contains('Z'), "{ran:?}");
}

#[test]
fn a_message_leaves_out_a_password_and_a_query() {
    let script = "echo 'https://me:secret@a.example/path?key=secret' | leaky -r 1k/s -- false";
    let ran = Sandbox::new().run(script);
    ran.ends(4, "a.example/path");
    assert!(!ran.err.contains("secret"), "{ran:?}");
}

#[test]
fn repeats_collapse_into_a_count_and_another_message_still_shows() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job",
        "case $1 in 41|42) exit 0;; 43) exit 2;; esac; exit 1",
    );
    let ran = sandbox.run("seq 44 | leaky -r 1k/s -- sh job");
    ran.ends(4, "line 3: command failed with status 1")
        .ends(4, "line 43: command failed with status 2")
        .ends(
            4,
            "38 more lines: command failed with status 1 (lines 4-40, 44)",
        );
    assert!(!ran.err.contains("line 4:"), "{ran:?}");
}

#[test]
fn every_unknown_outcome_is_named() {
    let sandbox = Sandbox::new();
    let script = "seq 6 | leaky -r 1k/s --log log --resume -- true";
    sandbox.output(script);
    sandbox.output("grep -v -e finished -e summary log > cut; mv cut log");
    let ran = sandbox.run(script);
    for line in 1..=6 {
        ran.ends(4, &format!("line {line}: outcome unknown"));
    }
}
