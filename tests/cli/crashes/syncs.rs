//! What a power cut would lose shows in the order of leaky's system calls.

use self::Call::*;
use super::in_batch_and_queue;
use super::trial::{STRACE, SYNCS, Store, Trial, WRITES};
use crate::sandbox::within;

in_batch_and_queue!(
    a_start_is_synced_before_the_command_runs,
    a_result_is_synced_before_its_job_ends,
    the_last_end_is_synced_before_the_exit,
    an_end_is_synced_soon_in_an_idle_run,
    cancel_and_retry_sync_before_they_print,
    a_run_syncs_the_results_that_it_finds_and_their_folder,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Call {
    WriteJournal,
    SyncJournal,
    WriteResult,
    SyncResults,
    /// The folder that holds the log, the results and the queue's folder.
    SyncFolder,
    SyncQueueFolder,
    /// A file that is about to be renamed into the queue's folder.
    SyncNewFile,
    SyncFileSystem,
    RunCommand,
    Print,
}

fn tracer() -> String {
    format!("{STRACE} -y -s 4096 -e trace={WRITES},{SYNCS},sync,syncfs,execve")
}

fn call_in(line: &str, folder: &str, store: Store) -> Option<Call> {
    let (name, arguments) = line.split_once(' ')?.1.trim().split_once('(')?;
    match name {
        "sync" | "syncfs" => return Some(SyncFileSystem),
        "execve" => return arguments.contains(r#""job""#).then_some(RunCommand),
        "write" if arguments.starts_with("1<") => return Some(Print),
        // Lines reach stdout through a descriptor of their own.
        "write" if arguments.contains(r#", "printed\n""#) => return Some(Print),
        _ => {}
    }
    let file = arguments.split_once(folder)?.1.split_once('>')?.0;
    // A log also has records that change no job, and those need no sync.
    let moves = ["started", "finished", "cancelled", "retried"];
    let is_logged = |event| arguments.contains(&format!(r#"\"event\":\"{event}\""#));
    let is_a_move = store == Store::Queue || moves.into_iter().any(is_logged);
    match (name.ends_with("sync"), file.trim_start_matches('/')) {
        (true, file) if file == store.journal() => Some(SyncJournal),
        (false, file) if file == store.journal() => is_a_move.then_some(WriteJournal),
        (true, "results") => Some(SyncResults),
        (false, "results") => Some(WriteResult),
        (true, "") => Some(SyncFolder),
        (true, "q") => Some(SyncQueueFolder),
        (true, file) if file.starts_with("q/.") => Some(SyncNewFile),
        _ => None,
    }
}

/// The calls in the trace so far. Equal calls in a row count as one.
fn calls(trial: &Trial) -> Vec<Call> {
    let folder = trial.sandbox.path("").canonicalize().unwrap();
    let trace = trial.sandbox.read("trace");
    let call = |line| call_in(line, folder.to_str().unwrap(), trial.store);
    let mut calls: Vec<_> = trace.lines().filter_map(call).collect();
    calls.dedup();
    calls
}

fn calls_of_run(store: Store, lines: &str) -> Vec<Call> {
    let mut trial = Trial::new(store, lines);
    trial.run(&tracer()).has_status(0);
    calls(&trial)
}

fn calls_of(trial: &Trial, script: &str) -> Vec<Call> {
    trial.sandbox.run(&format!("{} {script}", tracer()));
    calls(trial)
}

/// Whether `calls` has the `wanted` ones in this order, with any others between them.
fn has_in_order(calls: &[Call], wanted: &[Call]) -> bool {
    let mut calls = calls.iter();
    wanted.iter().all(|wanted| calls.any(|call| call == wanted))
}

/// Asserts that `deed` is done `times` times, each straight after a write and a sync of the journal.
#[track_caller]
fn assert_synced_before(deed: Call, times: usize, calls: &[Call]) {
    let mut calls = calls.to_vec();
    calls.retain(|call| [WriteJournal, SyncJournal, deed].contains(call));
    let is_synced = |three: &&[Call]| **three == [WriteJournal, SyncJournal, deed];
    assert_eq!(
        calls.windows(3).filter(is_synced).count(),
        times,
        "{calls:?}"
    );
}

fn a_start_is_synced_before_the_command_runs(store: Store) {
    assert_synced_before(RunCommand, 3, &calls_of_run(store, "a b c"));
}

fn a_result_is_synced_before_its_job_ends(store: Store) {
    let calls = calls_of_run(store, "a b c");
    let one_job = [RunCommand, WriteResult, SyncResults, WriteJournal];
    assert!(has_in_order(&calls, &one_job.repeat(3)), "{calls:?}");
}

const SYNCED_END: [Call; 3] = [WriteResult, WriteJournal, SyncJournal];

fn the_last_end_is_synced_before_the_exit(store: Store) {
    let calls = calls_of_run(store, "a");
    assert!(has_in_order(&calls, &SYNCED_END), "{calls:?}");
}

fn an_end_is_synced_soon_in_an_idle_run(store: Store) {
    let trial = Trial::new(store, "a");
    // With -D the process that the test holds and kills is leaky, and strace ends with it.
    let script = format!("exec {} -D {}", tracer(), trial.serving(""));
    let mut run = trial.sandbox.start(&script);
    std::io::Write::write_all(run.0.stdin.as_mut().unwrap(), b"a\n").unwrap();
    within(3.0, || has_in_order(&calls(&trial), &SYNCED_END));
    assert_eq!(run.0.try_wait().unwrap(), None);
}

fn cancel_and_retry_sync_before_they_print(store: Store) {
    let mut trial = Trial::new(store, "bad");
    trial.run("").has_status(4);
    for verb in ["cancel", "retry"] {
        let calls = calls_of(&trial, &format!("leaky {verb} {} 1", store.target()));
        assert_synced_before(Print, 1, &calls);
    }
}

fn a_run_syncs_the_results_that_it_finds_and_their_folder(store: Store) {
    let calls = calls_of_run(store, "a");
    let wanted = [SyncFolder, SyncResults, RunCommand];
    assert!(has_in_order(&calls, &wanted), "{calls:?}");
}

#[test]
#[ignore = "needs strace"]
fn a_queue_syncs_a_start_before_it_prints_the_line() {
    let trial = Trial::new(Store::Queue, "printed");
    let calls = calls_of(&trial, "leaky --queue q -r 1000/s --drain");
    assert_synced_before(Print, 1, &calls);
}

#[test]
#[ignore = "needs strace"]
fn add_syncs_its_own_file_alone_before_it_prints() {
    let trial = Trial::new(Store::Queue, "a");
    let calls = calls_of(&trial, "leaky add --queue q {1..17}");
    assert_synced_before(Print, 1, &calls);
    assert!(!calls.contains(&SyncFileSystem), "{calls:?}");
}

#[test]
#[ignore = "needs strace"]
fn a_new_queue_is_synced_before_its_first_receipt() {
    let trial = Trial::new(Store::Queue, "a");
    trial.sandbox.output("rm -r q");
    let calls = calls_of(&trial, "leaky add --queue q a");
    let tables = [WriteJournal, SyncJournal, SyncNewFile];
    assert!(calls.windows(3).any(|three| three == tables), "{calls:?}");
    let names = [SyncNewFile, SyncQueueFolder, SyncFolder, Print];
    assert!(has_in_order(&calls, &names), "{calls:?}");
}

#[test]
#[ignore = "needs strace"]
fn a_pause_is_synced() {
    let trial = Trial::new(Store::Queue, "a");
    let calls = calls_of(&trial, "leaky pause --queue q");
    let wanted = [WriteJournal, SyncJournal];
    assert!(has_in_order(&calls, &wanted), "{calls:?}");
}
