//! A restart changes nothing but the time, for a queue's worker and for `--resume` alike.

use rustix::process::Signal;

use crate::queues::{crash, stop};
use crate::sandbox::{Running, Sandbox, pause, seq, within};

/// Jobs in one of the two stores.
struct Jobs {
    sandbox: Sandbox,
    /// What the verbs call the store.
    target: &'static str,
    /// The options of a run that takes its jobs from the store, and ends when they are done.
    source: &'static str,
}

impl Jobs {
    /// Starts a run whose command is a shell script, which finds its line in `$1`.
    fn start(&self, options: &str, script: &str) -> Running {
        self.sandbox.write("job", script);
        let source = self.source;
        let run = format!("exec leaky {source} {options} -- bash job {{}} > out");
        self.sandbox.start_group(&run)
    }

    #[track_caller]
    fn await_starts(&self, count: usize) {
        within(4.0, || self.sandbox.lines("ran") >= count);
    }
}

/// Runs a test on a queue and on a batch, each with the lines from 1 to `count`.
fn on_both_stores(count: usize, test: impl Fn(&Jobs) + Sync) {
    let (queue, batch) = (Sandbox::new(), Sandbox::new());
    queue.output(&format!("seq {count} | leaky add --queue q"));
    batch.write("in", seq(1..=count));
    let stores = [
        (queue, "--queue q", "--queue q --drain"),
        (batch, "--log log", "--log log --resume in"),
    ];
    std::thread::scope(|scope| {
        for (sandbox, target, source) in stores {
            let jobs = Jobs {
                sandbox,
                target,
                source,
            };
            let thread = std::thread::Builder::new().name(target.into());
            let test = &test;
            thread.spawn_scoped(scope, move || test(&jobs)).unwrap();
        }
    });
}

const NOTE: &str = "echo $1 >> ran";

#[test]
fn a_burst_that_was_spent_stays_spent() {
    on_both_stores(60, |jobs| {
        let began = std::time::Instant::now();
        let first = jobs.start("-r 1/s -b 20", NOTE);
        jobs.await_starts(20);
        stop(first);
        pause(2500);
        let second = jobs.start("-r 1/s -b 20", NOTE);
        jobs.await_starts(22);
        pause(500);
        stop(second);
        let allowed = 20 + began.elapsed().as_secs() as usize;
        let started = jobs.sandbox.lines("ran");
        assert!(started <= allowed, "{started} of {allowed}");
    });
}

#[test]
fn a_wait_that_the_server_asked_for_goes_on_until_unpause() {
    let script = &throttled_for(3600);
    let options = "-r 100/s -j 1 --retries 2";
    on_both_stores(2, |jobs| {
        let sandbox = &jobs.sandbox;
        let first = jobs.start(options, script);
        within(4.0, || sandbox.read("err").contains("429"));
        pause(200);
        stop(first);

        sandbox.write("open", "");
        let mut second = jobs.start(options, script);
        sandbox.status(second.pid());
        pause(1000);
        assert_eq!(sandbox.read("ran"), "1\n");
        sandbox.output(&format!("leaky unpause {}", second.pid()));
        assert_eq!(second.wait_within(4.0), 0);
        assert_eq!(sandbox.lines("ran"), 3);
    });
}

#[test]
fn what_was_spent_counts_once_under_a_shared_name() {
    for limit in ["--quota 3/h", "-k '/^/' --quota 3/h/key"] {
        on_both_stores(9, |jobs| {
            let run = |options: &str, total: usize| {
                let run = jobs.start(options, NOTE);
                jobs.await_starts(total);
                jobs.sandbox.status(run.pid());
                pause(300);
                stop(run);
                assert_eq!(jobs.sandbox.lines("ran"), total, "{options}");
            };
            run(limit, 3);
            run(&format!("{limit} --shared x"), 3);
            let higher = limit.replace('3', "7");
            jobs.sandbox.output(&format!(
                "leaky set --shared x {}",
                higher.replace("-k '/^/'", "")
            ));
            run(&format!("{higher} --shared x"), 7);
        });
    }
}

/// A job that is asked to wait, until the file `open` exists.
fn throttled_for(seconds: u32) -> String {
    format!(
        "echo $1 >> ran; test -e open && exit
        printf 'HTTP/1.1 429 Too Many Requests\\nRetry-After: {seconds}\\n' >&2; exit 22"
    )
}

#[test]
fn a_wait_goes_on_under_a_shared_name() {
    let script = throttled_for(3600);
    on_both_stores(2, |jobs| {
        let first = jobs.start("-r 100/s -j 1 --retries 2", &script);
        within(4.0, || jobs.sandbox.read("err").contains("429"));
        pause(200);
        stop(first);

        jobs.sandbox.write("open", "");
        let mut second = jobs.start("-r 100/s -j 1 --retries 2 --shared x", &script);
        jobs.sandbox.status(second.pid());
        pause(1000);
        assert_eq!(jobs.sandbox.read("ran"), "1\n");
        jobs.sandbox.output("leaky unpause --shared x");
        assert_eq!(second.wait_within(4.0), 0);
    });
}

/// Moves what either store has recorded into the future.
fn set_clock_back(jobs: &Jobs) {
    if jobs.target == "--log log" {
        let log = jobs.sandbox.read("log");
        jobs.sandbox
            .write("log", log.replace(r#""time":"20"#, r#""time":"21"#));
        return;
    }
    let database = rusqlite::Connection::open(jobs.sandbox.path("q/jobs.db")).unwrap();
    let sql = "UPDATE waits SET asked = asked + 86400000000;
               UPDATE starts SET launched = launched + 86400000000";
    database.execute_batch(sql).unwrap();
}

#[test]
fn a_clock_that_was_set_back_repeats_a_wait_only_once() {
    let (options, script) = ("--quota 1/4s --retries 2", throttled_for(4));
    on_both_stores(1, |jobs| {
        let first = jobs.start(options, &script);
        within(4.0, || jobs.sandbox.read("err").contains("429"));
        pause(200);
        stop(first);
        set_clock_back(jobs);

        jobs.sandbox.write("open", "");
        let second = jobs.start(options, &script);
        jobs.sandbox.status(second.pid());
        stop(second);
        assert_eq!(jobs.sandbox.lines("ran"), 1);

        pause(4000);
        let began = std::time::Instant::now();
        assert_eq!(jobs.start(options, &script).wait(), 0);
        assert!(began.elapsed().as_secs() < 4);
    });
}

#[test]
fn a_restart_counts_what_was_spent_before_the_old_period() {
    on_both_stores(14, |jobs| {
        let first = jobs.start("--quota 2/100ms", NOTE);
        jobs.await_starts(6);
        stop(first);
        let started = jobs.sandbox.lines("ran");
        let second = jobs.start("--quota 6/m", NOTE);
        jobs.sandbox.status(second.pid());
        pause(300);
        stop(second);
        assert_eq!(jobs.sandbox.lines("ran"), started);
    });
}

#[test]
fn a_job_that_is_refused_after_a_stop_waits() {
    let script = "echo $LEAKY_ATTEMPT >> ran; test -e open && exit
        trap '' TERM; kill -TERM $PPID; sleep 0.3
        echo 'HTTP/1.1 429 Too Many Requests' >&2; exit 22";
    let options = "-r 100/s --retry-on 429";
    on_both_stores(1, |jobs| {
        assert_eq!(jobs.start(options, script).wait(), 143);
        let status = jobs.sandbox.status(jobs.target);
        assert_eq!([&status["waiting"], &status["failed"]], [1, 0]);

        jobs.sandbox.write("open", "");
        assert_eq!(jobs.start(options, script).wait(), 0);
        assert_eq!(jobs.sandbox.read("ran"), "1\n2\n");
    });
}

#[test]
fn a_job_that_kills_its_run_uses_up_its_retries() {
    let script = "echo $1.$LEAKY_ATTEMPT >> ran; test $1 != 1 || kill -KILL $PPID";
    on_both_stores(3, |jobs| {
        let run = || jobs.start("-r 100/s -j 1 --retries 2", script).wait();
        assert_eq!([run(), run(), run(), run()], [137, 137, 137, 4]);
        run();
        let ran = jobs.sandbox.output("sort ran");
        assert_eq!(ran, "1.1\n1.2\n1.3\n2.1\n3.1\n");
        let status = jobs.sandbox.status(jobs.target);
        assert_eq!([&status["ok"], &status["unknown"]], [2, 1]);
    });
}

/// The first attempt at line 1 runs `prelude`, and then lasts until the file `go` exists.
fn hanging(prelude: &str) -> String {
    format!(
        "if test $1.$LEAKY_ATTEMPT != 1.1; then echo $1 >> ran; exit; fi
        {prelude}
        trap 'echo ended >> ran; exit 1' TERM
        echo hangs >> ran
        until test -e go || ! test -e job; do sleep 0.02; done 2> /dev/null
        echo left >> ran"
    )
}

#[test]
fn a_command_that_outlives_its_run_is_ended_at_its_timeout() {
    let (options, script) = ("-r 100/s -j 1 --timeout 2s --retries 1", hanging(""));
    on_both_stores(1, |jobs| {
        let first = jobs.start(options, &script);
        jobs.await_starts(1);
        // Once the run answers, it has noted the command's process id.
        jobs.sandbox.status(first.pid());
        crash(first);
        assert_eq!(jobs.start(options, &script).wait_within(4.0), 0);
        assert_eq!(jobs.sandbox.read("ran"), "hangs\nended\n1\n");
    });
}

#[test]
fn a_survivor_that_closed_its_descriptors_holds_up_only_its_own_job() {
    let script = hanging("for fd in $(seq 3 99); do eval \"exec $fd>&-\"; done");
    let options = "-r 100/s -j 1 --retries 1";
    on_both_stores(2, |jobs| {
        let (sandbox, target) = (&jobs.sandbox, jobs.target);
        let first = jobs.start(options, &script);
        jobs.await_starts(1);
        sandbox.status(first.pid());
        crash(first);
        for verb in ["retry", "cancel"] {
            let ran = sandbox.run(&format!("leaky {verb} {target} 1"));
            assert_eq!(ran.ends(1, "job 1 is running").out, "");
        }

        let mut second = jobs.start(options, &script);
        if target == "--queue q" {
            jobs.await_starts(2);
            assert_eq!(sandbox.queue()["worker"]["pid"], second.pid());
        } else {
            within(4.0, || {
                sandbox.read("err").contains("waiting for a command")
            });
        }
        let status = sandbox.output(&format!("leaky status {target}"));
        assert!(status.contains("its command is still running"), "{status}");
        pause(300);
        sandbox.write("go", "");
        assert_eq!(second.wait_within(2.0), 0);
        assert_eq!(sandbox.output("grep -v 2 ran"), "hangs\nleft\n1\n");
    });
}

#[test]
fn a_survivor_keeps_the_one_slot_of_its_key() {
    let script = hanging("");
    for (retries, expected) in [("1", "hangs\nleft\n1\n10\n"), ("0", "hangs\nleft\n10\n")] {
        let sandbox = Sandbox::new();
        sandbox.write("job", &script);
        sandbox.add("1 10");
        let options = format!("-r 100/s -k '/^./' -j 1/key --retries {retries} -- bash job");
        let first = sandbox.worker(&options);
        within(4.0, || sandbox.lines("ran") == 1);
        crash(first);

        sandbox.add("2");
        let _second = sandbox.worker(&options);
        sandbox.await_jobs(1, "ok");
        pause(300);
        sandbox.write("go", "");
        within(4.0, || sandbox.read("ran").contains("10"));
        within(4.0, || sandbox.read("ran").contains("left"));
        assert_eq!(sandbox.output("grep -v 2 ran"), expected);
    }
}

#[test]
fn a_pause_lasts_until_unpause_with_or_without_a_worker() {
    for has_worker in [false, true] {
        let sandbox = Sandbox::new();
        let steer = |verb: &str| {
            let worker = has_worker.then(|| sandbox.worker("-r 100/s"));
            sandbox.output(&format!("leaky {verb} --queue q"));
            if let Some(worker) = worker {
                crash(worker);
            }
        };
        stop(sandbox.worker("-r 100/s"));
        steer("pause");
        sandbox.add("a b");
        assert_eq!(sandbox.queue()["paused"], true);

        let worker = sandbox.worker("-r 100/s");
        pause(300);
        stop(worker);
        assert!(sandbox.read("err").contains("the queue is paused"));
        assert_eq!(sandbox.read("out"), "");

        sandbox.output("leaky cancel --queue q --on waiting");
        steer("unpause");
        sandbox.add("c");
        assert_eq!(sandbox.output("leaky --queue q -r 100/s --drain"), "c\n");
    }
}

#[test]
fn a_set_lasts_until_it_is_cleared_with_or_without_a_worker() {
    for has_worker in [false, true] {
        let sandbox = Sandbox::new();
        let options = "-r 100/s -- echo";
        let set = |change: &str| {
            let worker = has_worker.then(|| sandbox.worker(options));
            sandbox.output(&format!("leaky set --queue q {change}"));
            if let Some(worker) = worker {
                crash(worker);
            }
        };
        stop(sandbox.worker(options));
        set("-r 4/s -j 2");
        let status = sandbox.output("leaky status --queue q");
        assert!(status.contains("--clear: rate 4/s, jobs 2"), "{status}");

        let drain = format!("leaky --queue q --drain {options}");
        sandbox.add("a b c");
        let slow = sandbox.run(&drain);
        slow.ends(0, "--clear: rate 4/s, jobs 2").takes(0.5);

        set("--clear");
        assert_eq!(sandbox.queue()["set"], false);
        sandbox.add("$(seq 20)");
        sandbox.run(&drain).ends_silently(0).takes(0.19);
    }
}

#[test]
fn clearing_a_set_gives_a_running_worker_its_own_limits_back() {
    let sandbox = Sandbox::new();
    let mut worker = sandbox.worker("-r 100/s");
    sandbox.output("leaky set --queue q -r 1/h");
    sandbox.add("a b c");
    sandbox.await_jobs(1, "ok");
    sandbox.output("leaky set --queue q --clear");
    sandbox.await_jobs(3, "ok");
    worker.signal(Signal::TERM);
    assert_eq!(worker.wait(), 143);
}
