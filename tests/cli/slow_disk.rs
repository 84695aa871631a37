//! A batch and a queue on a disk whose syncs take 100 ms, which is the time of five starts.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::queues::crash;
use crate::results::assert_has;
use crate::sandbox::{Running, Sandbox, pause, seq, until, within};
use crate::server::{Reply, Server};

const JOBS: usize = 100;
const RATE: usize = 50;
const SLOTS: usize = 4;
const STARTS_PER_SYNC: usize = 5;

/// With -D the process that the test holds and signals is leaky, and strace ends with it.
const STRACE: &str = "strace -D -f --seccomp-bpf -y -o syncs -e signal=none \
                      -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=100000";

/// Notes the line, the attempt, and the time at which the kernel created the process. Unlike a
/// clock that the job reads, that time does not depend on when the job is scheduled.
const JOB: &str = r#"
    line=$1
    read -r stat < /proc/$$/stat
    set -- $stat
    echo "$line $LEAKY_ATTEMPT ${22}" >> ran"#;

/// The unit of the times in `/proc`.
const TICKS_PER_SECOND: usize = 100;

struct Store {
    /// The options that make a run serve the jobs.
    source: &'static str,
    /// The options that name the store to a verb.
    target: &'static str,
    /// The file whose sync makes a start durable.
    journal: &'static str,
}

const BATCH: Store = Store {
    source: "--log log --resume in",
    target: "--log log",
    journal: "log",
};

const QUEUE: Store = Store {
    source: "--queue q --drain",
    target: "--queue q",
    journal: "jobs.db-wal",
};

struct Start {
    job: usize,
    attempt: usize,
    tick: usize,
}

struct Jobs {
    sandbox: Sandbox,
    store: Store,
}

impl Jobs {
    fn new(store: Store) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("job", JOB);
        sandbox.write("in", seq(1..=JOBS));
        sandbox.add("< in");
        Self { sandbox, store }
    }

    fn leaky(&self, rest: &str) -> String {
        let source = self.store.source;
        format!("leaky -r {RATE}/s -j {SLOTS} --results results {source} {rest}")
    }

    fn start_slowed(&self, rest: &str) -> Running {
        let leaky = self.leaky(rest);
        self.sandbox.start(&format!("exec {STRACE} {leaky}"))
    }

    /// Starts a run on the slow disk, and returns once it is well under way.
    fn start_busy(&self) -> Running {
        let run = self.start_slowed("-- sh job");
        until(|| self.sandbox.lines("ran") >= 20);
        run
    }

    /// Runs the remaining jobs on a fast disk, and returns the exit status.
    fn finish(&self) -> i32 {
        self.sandbox.run(&self.leaky("-- sh job")).status
    }

    fn status(&self) -> Value {
        self.sandbox.status(self.store.target)
    }

    fn starts(&self) -> Vec<Start> {
        let parse = |line: &str| {
            let mut numbers = line.split(' ').map(|number| number.parse().unwrap());
            Start {
                job: numbers.next().unwrap(),
                attempt: numbers.next().unwrap(),
                tick: numbers.next().unwrap(),
            }
        };
        self.sandbox.read("ran").lines().map(parse).collect()
    }

    /// Returns the job of each start, in ascending order.
    fn ran(&self) -> Vec<usize> {
        let mut jobs = Vec::from_iter(self.starts().iter().map(|start| start.job));
        jobs.sort_unstable();
        jobs
    }

    /// Asserts that the store counts `ok` jobs as done, and none as started and not ended.
    #[track_caller]
    fn assert_settled(&self, ok: usize) {
        let counts = json!({"ok": ok, "running": 0, "unknown": 0, "failed": 0});
        assert_has(&self.status(), counts);
    }

    /// Asserts that every job ran once, and that no start that was taken back counted as an attempt.
    #[track_caller]
    fn assert_each_ran_once(&self) {
        assert_eq!(self.ran(), Vec::from_iter(1..=JOBS));
        assert!(self.starts().iter().all(|start| start.attempt == 1));
    }
}

fn starts_share_syncs_and_keep_to_the_limit(jobs: Jobs) {
    assert_eq!(jobs.start_slowed("-- sh job").wait(), 0);
    jobs.assert_each_ran_once();

    let mut ticks = Vec::from_iter(jobs.starts().iter().map(|start| start.tick));
    ticks.sort_unstable();
    for window in ticks.windows(RATE + 1) {
        // The times are rounded to a tick.
        let span = window[RATE] - window[0];
        assert!(span + 1 >= TICKS_PER_SECOND, "{window:?}");
    }
    // The starts of one sync do not leave together.
    for window in ticks.windows(STARTS_PER_SYNC) {
        let span = window[STARTS_PER_SYNC - 1] - window[0];
        let intervals = (STARTS_PER_SYNC - 1) * TICKS_PER_SECOND / RATE;
        assert!(span >= intervals / 2, "{window:?}");
    }

    let journal = format!("/{}>", jobs.store.journal);
    let syncs = jobs.sandbox.read("syncs").matches(&journal).count();
    assert!((1..=JOBS * 2 / 3).contains(&syncs), "{syncs} syncs");
}

fn a_crash_leaves_few_jobs_unknown_and_none_runs_twice(jobs: Jobs) {
    crash(jobs.start_busy());
    jobs.finish();

    let status = jobs.status();
    let listed = status["jobs"].as_array().unwrap();
    let line = |job: &Value| job["line"].as_str().unwrap().parse().unwrap();
    let unknown: Vec<usize> = listed.iter().map(line).collect();
    assert_eq!(status["unknown"], unknown.len(), "{status}");
    // Two syncs' worth are due, and a busy machine makes a sync longer.
    assert!(unknown.len() <= SLOTS + 3 * STARTS_PER_SYNC, "{unknown:?}");

    let ran = jobs.ran();
    assert!(ran.windows(2).all(|pair| pair[0] != pair[1]), "{ran:?}");
    for job in 1..=JOBS {
        assert!(ran.contains(&job) || unknown.contains(&job), "{job}");
    }
}

fn a_stop_takes_back_the_starts_that_were_synced_ahead(jobs: Jobs) {
    let mut run = jobs.start_busy();
    run.signal(Signal::TERM);
    assert_eq!(run.wait(), 143);
    jobs.assert_settled(jobs.ran().len());
    assert_eq!(jobs.finish(), 0);
    jobs.assert_each_ran_once();
}

fn a_pause_takes_back_the_starts_that_were_synced_ahead(jobs: Jobs) {
    let run = jobs.start_busy();
    let pid = run.pid();
    jobs.sandbox
        .run(&format!("leaky pause {pid}"))
        .has_status(0);
    within(3.0, || jobs.status()["running"] == 0);
    pause(500);
    crash(run);
    jobs.assert_settled(jobs.ran().len());

    // A queue's pause lasts through a restart.
    jobs.sandbox.run("leaky unpause --queue q").has_status(0);
    assert_eq!(jobs.finish(), 0);
    jobs.assert_each_ran_once();
}

fn a_servers_wait_takes_back_the_starts_that_were_synced_ahead(jobs: Jobs) {
    let server = Server::scripted(|request, _| match &*request.path {
        "/20" => Reply::status(429).header("Retry-After", "60"),
        _ => Reply::ok(""),
    });
    let run = jobs.start_slowed(&format!("--retry-on 429 -- curl -sS {}/{{}}", server.url));
    until(|| server.requests().iter().any(|it| it.path == "/20"));
    within(3.0, || jobs.status()["running"] == 0);
    pause(500);
    crash(run);
    let requests = server.requests().len();
    assert!(requests < JOBS / 2, "{requests}");
    jobs.assert_settled(requests - 1);
}

/// Makes each function a pair of tests, one on a batch and one on a queue.
macro_rules! on_both_stores {
    ($($name:ident: $needs:literal,)*) => {$(
        mod $name {
            #[test]
            #[ignore = $needs]
            fn in_a_batch() {
                super::$name(super::Jobs::new(super::BATCH));
            }

            #[test]
            #[ignore = $needs]
            fn in_a_queue() {
                super::$name(super::Jobs::new(super::QUEUE));
            }
        }
    )*};
}

on_both_stores! {
    starts_share_syncs_and_keep_to_the_limit: "needs strace",
    a_crash_leaves_few_jobs_unknown_and_none_runs_twice: "needs strace",
    a_stop_takes_back_the_starts_that_were_synced_ahead: "needs strace",
    a_pause_takes_back_the_starts_that_were_synced_ahead: "needs strace",
    a_servers_wait_takes_back_the_starts_that_were_synced_ahead: "needs curl and strace",
}
