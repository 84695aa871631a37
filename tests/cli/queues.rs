//! Steps that the tests of `--queue` share. The queue is always the folder `q`.

use rustix::process::Signal;
use serde_json::Value;

use crate::sandbox::{Ran, Running, Sandbox, until, within};

impl Sandbox {
    /// Adds the blank-separated `lines`, and returns the receipts.
    #[track_caller]
    pub fn add(&self, lines: &str) -> String {
        self.output(&format!("leaky add --queue q {lines}"))
    }

    #[track_caller]
    pub fn queue(&self) -> Value {
        self.status("--queue q")
    }

    #[track_caller]
    pub fn job(&self, id: usize) -> Value {
        self.status(format!("--queue q {id}"))
    }

    /// Makes the queue a copy of one in `tests/data`. Git keeps neither modes nor empty folders, so
    /// the copy has neither.
    #[track_caller]
    pub fn copy_queue(&self, fixture: &str) {
        let data = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");
        self.output(&format!("rm -rf q; cp -R '{data}/{fixture}.queue' q"));
    }

    /// Changes the queue's database behind leaky's back.
    #[track_caller]
    pub fn alter_queue(&self, sql: &str) {
        let database = rusqlite::Connection::open(self.path("q/jobs.db")).unwrap();
        database.execute_batch(sql).unwrap();
    }

    /// Runs a worker until nothing waits.
    pub fn drain(&self, options: &str) -> Ran {
        self.run(&format!("timeout 20 leaky --queue q --drain {options}"))
    }

    /// Runs a script that has a small file system of its own in the folder `disk`.
    #[cfg(target_os = "linux")]
    pub fn run_with_small_disk(&self, script: &str) -> Ran {
        let mount = "set -e; mkdir disk; mount -t tmpfs -o size=1m tmpfs disk";
        self.write("script", format!("{mount}\n{script}"));
        let is_root = rustix::process::geteuid().is_root();
        let flags = if is_root { "-m" } else { "-rm" };
        self.run(&format!("unshare {flags} bash script"))
    }

    /// Waits until `count` jobs are in `state`.
    #[track_caller]
    pub fn await_jobs(&self, count: usize, state: &str) {
        within(4.0, || self.queue()[state] == count);
    }

    /// Starts a worker that writes to the file `out`, and waits until it answers.
    #[track_caller]
    pub fn worker(&self, options: &str) -> Running {
        let worker = self.start_group(&format!("exec leaky --queue q {options} >> out"));
        let status = format!("leaky status {}", worker.pid());
        until(|| self.run(&status).status == 0);
        worker
    }
}

/// Stops a worker in good order.
#[track_caller]
pub fn stop(mut worker: Running) {
    worker.signal(Signal::TERM);
    assert_eq!(worker.wait_within(2.0), 143);
}

/// Kills a worker, and leaves its commands running.
#[cfg(target_os = "linux")]
#[track_caller]
pub fn crash(mut worker: Running) {
    worker.signal(Signal::KILL);
    assert_eq!(worker.wait(), 137);
}
