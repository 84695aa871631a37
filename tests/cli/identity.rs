//! What `--resume` takes for the same job, and for the same command.

use crate::sandbox::Sandbox;

/// Runs a resumable batch on `input`, and returns what it printed.
#[track_caller]
fn resume(sandbox: &Sandbox, options: &str, input: &str) -> String {
    sandbox.write("in", input);
    let script = format!("leaky -r 1k/s {options} --log log --resume in -- echo");
    sandbox.run(&script).has_status(0).out.clone()
}

#[test]
fn a_line_spelled_anew_is_the_same_job_by_its_id() {
    let sandbox = Sandbox::new();
    resume(&sandbox, "-d , --id 1", "a,100\nb,2.50\n");
    let out = resume(&sandbox, "-d , --id 1", "c,1\n\"b\",2.5\na,100.00\n");
    assert_eq!(out, "c,1\n");
}

#[test]
fn with_the_line_as_its_id_a_file_may_change_freely() {
    let sandbox = Sandbox::new();
    resume(&sandbox, "", "a\nb\n");
    assert_eq!(resume(&sandbox, "--id line", "b\nc\n"), "c\n");
}

#[test]
fn an_id_can_be_added_to_a_batch_that_began_without_it() {
    let sandbox = Sandbox::new();
    resume(&sandbox, "--header -d ,", "id,amount\na,100\n");
    let saved_again = "amount,id\n100.00,a\n5,b\n";
    let out = resume(&sandbox, "--header -d , --id id", saved_again);
    assert_eq!(out, "5,b\n");
}

#[test]
fn the_log_records_the_header_and_the_id() {
    let sandbox = Sandbox::new();
    resume(&sandbox, "--header -d , --id id", "id,amount\na,100\n");
    let run = &sandbox.events("run")[0];
    assert_eq!(run["version"], 1);
    assert_eq!(run["id_field"], "id");
    assert_eq!(sandbox.events("header").len(), 1);
    let job = &sandbox.events("started")[0]["job"];
    assert!(job.is_string());
    assert_eq!(&sandbox.events("finished")[0]["job"], job);
}

#[test]
fn another_command_is_accepted_once_asked_for_and_from_then_on() {
    let sandbox = Sandbox::new();
    resume(&sandbox, "", "a\n");
    let changed = |resume| sandbox.run(&format!("leaky -r 1k/s --log log {resume} in -- echo new"));
    sandbox.write("in", "a\nb\n");
    assert_eq!(changed("--resume").ends(2, "--resume=any-command").out, "");
    assert_eq!(changed("--resume=any-command").has_status(0).out, "new b\n");
    assert_eq!(sandbox.events("run").last().unwrap()["any_command"], true);
    sandbox.write("in", "a\nb\nc\n");
    assert_eq!(changed("--resume").has_status(0).out, "new c\n");
}

#[test]
fn an_id_that_a_file_has_twice_stops_the_run_before_it_starts() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "id,amount\nc0,1\nc1,100\n\n\" c1\",5\n");
    sandbox.write("a", "id\nc1\n");
    sandbox.write("b", "id\nc0\nc1\n");
    for (input, message) in [
        ("in", "line 5 has the same --id as line 3,"),
        ("-n < in", "line 5 has the same --id as line 3,"),
        ("a b", "b: line 3 has the same --id as line 2 of a,"),
    ] {
        let ran = sandbox.run(&format!(
            "leaky -r 1k/s --header -d , --id id {input} -- echo"
        ));
        assert_eq!(ran.ends(2, message).out, "");
    }
}

#[test]
fn in_a_pipe_the_later_line_with_an_id_is_refused_and_leaves_the_result_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "c1,100\nc1,5\nc2,7\n");
    let options = "-d , --id 1 --log log --resume --spill spill --results results";
    for _ in 0..2 {
        let ran = sandbox.run(&format!("cat in | leaky -r 1k/s {options} -- echo"));
        ran.ends(3, "line 2: an earlier line has the same --id");
        assert_eq!(sandbox.read("spill"), "c1,5\n");
        let results = sandbox.records("results");
        let outputs: Vec<_> = results.iter().map(|result| &result["stdout"]).collect();
        assert_eq!(outputs, ["c1,100\n", "c2,7\n"]);
    }
}
