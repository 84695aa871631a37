//! One limit across processes. What every store must do is in src/shared/tests.rs.

use std::fs::{self, File};
use std::path::PathBuf;

use rustix::process::Signal;

use crate::sandbox::{Sandbox, seq, sorted, until};

fn state_files(sandbox: &Sandbox) -> Vec<PathBuf> {
    fs::read_dir(sandbox.path("state/leaky"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

fn share(store: &str) {
    let sandbox = Sandbox::new();
    let leaky = format!("LEAKY_STORE={store} leaky");
    let ran = sandbox.run(&format!(
        "for n in 0 10 20 30; do seq $((n + 1)) $((n + 10)) | {leaky} -r 100/s --shared a & done; \
         wait"
    ));
    ran.ends_silently(0).takes(0.385);
    assert_eq!(sorted(&ran.out), sorted(&seq(1..=40)));

    let ran = sandbox.run(&format!(
        "for n in 1 2 3; do echo $n | {leaky} -r 4/s --shared b; done"
    ));
    ran.ends_silently(0).takes(0.5);

    let meter = format!("{leaky} -q -k 1 -r 1/h/key -c 0 -o drop --shared c");
    assert_eq!(
        sandbox.output(&format!(
            "echo ../x | {meter}; printf '../x\\ny\\n' | {meter}"
        )),
        "../x\ny\n"
    );
    let ran = sandbox.run(&format!("echo a | {leaky} -r 5/s --shared c"));
    assert_eq!(ran.ends(2, "rate 1/h/key; this run has rate 5/s").out, "");

    let busy = "sh -c 'echo Retry-After: 600 >&2; exit 1' sh";
    let _paused = sandbox.start(&format!(
        "LEAKY_STORE={store} exec leaky -r 1k/s --shared d --retries 1 <<< a -- {busy}"
    ));
    until(|| sandbox.read("err").contains("pausing"));
    until(|| {
        sandbox
            .output(&format!(
                "echo a | {leaky} -q -r 1k/s --shared d -c 0 -o drop"
            ))
            .is_empty()
    });
}

#[test]
fn processes_share_limits_in_the_default_folder() {
    share("");
}

#[test]
fn damaged_state_is_an_error_that_names_the_file() {
    let sandbox = Sandbox::new();
    let script = "echo a | leaky --quota 5/h --shared x";
    sandbox.output(script);
    let file = &state_files(&sandbox)[0];
    let good = fs::read(file).unwrap();
    let flipped = |at: usize| [&good[..at], &[!good[at]], &good[at + 1..]].concat();
    // The second word of the header says where the record is.
    let record = u64::from_le_bytes(good[8..16].try_into().unwrap()) as usize;
    for damaged in [
        Vec::new(),
        vec![0; good.len()],
        good[..50].into(),
        flipped(16),
        flipped(record + 20),
        flipped(record + 30),
    ] {
        fs::write(file, damaged).unwrap();
        assert_eq!(
            sandbox
                .run(script)
                .ends(1, file.to_str().unwrap())
                .ends(1, "damaged")
                .out,
            ""
        );
    }
}

/// The file holds `--quota 2/10years`, of which one line is spent, under the name `x`. It is dated
/// 2100, which counts as a clock set back, so it is in force whenever this runs.
#[test]
fn state_of_format_version_1_opens() {
    let sandbox = Sandbox::new();
    let script = "leaky -q --quota 2/10years --shared x -c 0 -o drop";
    sandbox.output(&format!("{script} < /dev/null"));
    fs::write(
        &state_files(&sandbox)[0],
        include_bytes!("../data/version-1.leaky"),
    )
    .unwrap();
    assert_eq!(sandbox.output(&format!("seq 3 | {script}")), "1\n");
}

#[test]
fn expired_state_is_removed_and_other_files_are_not() {
    let sandbox = Sandbox::new();
    sandbox.output(
        "seq 20 | leaky -k 1 -r 1/10ms/key --shared old; sleep 0.1; echo mine > \
         state/leaky/notes.leaky",
    );
    sandbox.output("echo a | leaky -r 1/h --shared new");
    assert_eq!(state_files(&sandbox).len(), 2);
}

#[test]
fn behind_a_held_lock_leaky_says_so_and_answers_signals() {
    let sandbox = Sandbox::new();
    sandbox.output("echo a | leaky --quota 5/h --shared x");
    let holder = File::open(&state_files(&sandbox)[0]).unwrap();
    holder.lock().unwrap();
    let mut leaky = sandbox.start("exec leaky --quota 5/h --shared x --spill spill <<< b");
    until(|| sandbox.read("err").contains("waiting for the lock"));
    leaky.signal(Signal::TERM);
    assert_eq!((leaky.wait(), &*sandbox.read("spill")), (143, "b\n"));
}

#[test]
fn a_killed_peer_blocks_nobody_and_resets_nothing() {
    let sandbox = Sandbox::new();
    let limits = "-q -k 1 --quota 3000/h --quota 3000/h/key --shared x";
    for _ in 0..10 {
        let before = sandbox.read("out").len();
        let mut leaky = sandbox.start(&format!(
            "exec leaky {limits} -c 0 -o drop < <(yes | head -200) >> out"
        ));
        until(|| sandbox.read("out").len() > before);
        leaky.signal(Signal::KILL);
        leaky.wait();
    }
    sandbox.output(&format!(
        "yes | head -3000 | leaky {limits} -c 0 -o drop >> out"
    ));
    assert!((1000..=3000).contains(&sandbox.read("out").lines().count()));
}

#[test]
fn a_bad_store_is_refused_without_showing_its_password() {
    for store in [
        "redis://u:hunter2@127.0.0.1:port",
        "redis://u:1/hunter2@127.0.0.1",
        "http://u:hunter2@127.0.0.1",
        "u:hunter2@127.0.0.1",
    ] {
        let ran = Sandbox::new().run(&format!(
            "export LEAKY_STORE={store}; leaky --help; leaky -r 1 --shared x"
        ));
        assert!(
            !format!("{:?}", ran.has_status(2)).contains("hunter2"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_url_given_as_the_name_is_refused_without_showing_its_password() {
    for scheme in ["redis", "rediss", "valkey", "valkeys"] {
        let sandbox = Sandbox::new();
        let ran = sandbox.run(&format!(
            "echo a | leaky -r 1/h --log log --shared {scheme}://u:hunter2@127.0.0.1"
        ));
        ran.ends(2, "--store");
        let names = sandbox.output("ls -AR");
        let everything = format!("{ran:?} {names} {}", sandbox.read("log"));
        assert!(!everything.contains("hunter2"), "{everything}");
    }
}

#[cfg(not(feature = "redis"))]
#[test]
fn a_build_without_redis_says_how_to_get_it() {
    Sandbox::new()
        .run("leaky -r 1 --shared x --store redis://127.0.0.1")
        .ends(2, "--features redis");
}

#[cfg(feature = "redis")]
mod with_redis {
    use std::io::Write;

    use super::*;
    use crate::redis::Redis;
    use crate::sandbox::pause;

    #[test]
    fn processes_share_limits() {
        share(&Redis::start(&[]).url());
    }

    #[test]
    fn neither_signals_nor_ending_commands_look_like_an_outage() {
        let (redis, sandbox) = (Redis::start(&[]), Sandbox::new());
        let options = format!("-r 1M/s -j 4 --shared x --store {}", redis.url());
        let mut leaky = sandbox.start(&format!("exec leaky {options} < <(seq 300) > out -- echo"));
        until(|| !sandbox.read("out").is_empty());
        until(|| {
            leaky.signal(Signal::USR1);
            leaky.0.try_wait().unwrap().is_some()
        });
        assert!(
            leaky.wait() == 0 && !sandbox.read("err").contains("cannot reach"),
            "{}",
            sandbox.read("err")
        );
    }

    #[test]
    fn a_password_is_used_and_never_shown() {
        let mut redis = Redis::start(&["--requirepass", "hunter2"]);
        let (sandbox, port) = (Sandbox::new(), redis.port);
        let run = |password| {
            sandbox.run(&format!(
                "echo a | leaky -r 1k/s --log log --shared x --store \
                 redis://:{password}@127.0.0.1:{port}"
            ))
        };
        assert_eq!(run("hunter2").ends_silently(0).out, "a\n");
        let wrong = run("hunter22");
        redis.stop();
        for (ran, saying) in [(wrong, "cannot use"), (run("hunter2"), "cannot reach")] {
            assert!(!ran.ends(1, saying).err.contains("hunter2") && ran.out.is_empty());
        }
        assert!(!sandbox.read("log").contains("hunter2"));
    }

    #[test]
    fn nothing_leaves_in_an_outage_and_an_empty_server_resets_nothing() {
        let (mut redis, sandbox) = (Redis::start(&[]), Sandbox::new());
        let leaky = sandbox.start(&format!(
            "exec leaky --quota 5/h --shared x --store {} > out",
            redis.url()
        ));
        let feed = |lines| {
            leaky
                .0
                .stdin
                .as_ref()
                .unwrap()
                .write_all(seq(lines).as_bytes())
                .unwrap()
        };
        feed(1..=3);
        until(|| sandbox.read("out") == seq(1..=3));
        redis.stop();
        feed(4..=9);
        until(|| sandbox.read("err").contains("nothing leaves"));
        assert_eq!(sandbox.read("out"), seq(1..=3));
        redis.restart();
        until(|| sandbox.read("out") != seq(1..=3));
        pause(200);
        assert_eq!(sandbox.read("out"), seq(1..=5));
    }

    #[test]
    fn a_server_that_stays_away_ends_the_run_with_a_spill() {
        let (mut redis, sandbox) = (Redis::start(&[]), Sandbox::new());
        let mut leaky = sandbox.start(&format!(
            "exec leaky -r 2/s --shared x --store {} --spill spill < <(seq 50) > out",
            redis.url()
        ));
        until(|| !sandbox.read("out").is_empty());
        redis.stop();
        assert_eq!(
            (leaky.wait(), sandbox.read("out") + &sandbox.read("spill")),
            (1, seq(1..=50))
        );
    }
}

#[test]
fn a_long_period_with_a_fraction_is_the_same_limit_each_time() {
    let sandbox = Sandbox::new();
    for (name, period) in ["200d1ms", "3000d1ns", "1s118ms"].iter().enumerate() {
        let script = format!("echo a | leaky --quota 5/{period} --shared {name}");
        assert_eq!(sandbox.output(&format!("{script} && {script}")), "a\na\n");
    }
}
