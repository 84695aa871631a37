//! Shared state that is lost, or could be.

use std::fs;

use crate::sandbox::{Sandbox, pause, until};

/// One process spends six of eight lines, and all that keys `a` and `b` may have. Then the state is
/// lost, and a second process must get only what was left.
fn spending_outlives(sandbox: &Sandbox, store: &str, lose_state: impl FnOnce()) {
    let leaky = format!("leaky -k 1 --quota 8/h --quota 3/h/key --shared x --store {store}");
    sandbox.write("first.in", "a\na\na\nb\nb\nb\na\n");
    let _first = sandbox.start(&format!("exec {leaky} first.in > first"));
    until(|| sandbox.read("first").lines().count() == 6);
    pause(100);
    lose_state();
    pause(1500);

    sandbox.write("second.in", "a\nb\nc\nd\ne\n");
    let _second = sandbox.start(&format!("exec {leaky} second.in > second"));
    until(|| sandbox.read("second").lines().count() >= 2);
    pause(400);
    let second = sandbox.read("second");
    assert_eq!(second.lines().count(), 2, "{second:?}");
    assert!(!second.contains(['a', 'b']), "{second:?}");
    assert_eq!(sandbox.read("first").lines().count(), 6);
}

#[test]
fn a_waiting_process_puts_back_a_removed_folder() {
    let sandbox = Sandbox::new();
    spending_outlives(&sandbox, "./store", || {
        fs::rename(sandbox.path("store"), sandbox.path("gone")).unwrap();
    });
}

#[cfg(feature = "redis")]
#[test]
fn a_waiting_process_puts_back_what_redis_lost() {
    let redis = crate::redis::Redis::start(&[]);
    spending_outlives(&Sandbox::new(), &redis.url(), || {
        assert!(redis.ask("FLUSHALL").unwrap().starts_with("+OK"));
    });
}

/// A power cut leaves an empty file if the name reaches the disk before the contents do.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs strace"]
fn a_state_file_is_synced_before_it_gets_its_name() {
    let sandbox = Sandbox::new();
    sandbox.output(
        "echo a | strace -f -o calls -e 'trace=/^(f(data)?sync|link(at)?|rename(at2?)?)$' leaky \
         --quota 5/h --shared x",
    );
    let calls = sandbox.read("calls");
    let (before, _) = calls.split_once(".leaky\"").expect("no file was named");
    assert!(before.contains("sync("), "{calls}");
}

#[test]
fn the_manual_asks_for_a_server_that_keeps_its_keys() {
    let manual = include_str!("../../man/leaky-shared.7");
    assert!(manual.contains("noeviction"));
    assert!(manual.contains("persistence"));
}
