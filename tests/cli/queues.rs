//! Steps that the tests of `--queue` share. The queue is always the folder `q`.

use rustix::process::Signal;
use serde_json::Value;

use crate::sandbox::{Running, Sandbox, within};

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

    /// Waits until `count` jobs are in `state`.
    #[track_caller]
    pub fn await_jobs(&self, count: usize, state: &str) {
        within(4.0, || self.queue()[state] == count);
    }

    /// Starts a worker that writes to the file `out`, and waits until it answers.
    #[track_caller]
    pub fn worker(&self, options: &str) -> Running {
        let worker = self.start_group(&format!("exec leaky --queue q {options} >> out"));
        self.status(worker.pid());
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
