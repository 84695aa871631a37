//! Child processes, leaky's own and those that it inherits as process 1 of a container.

use std::sync::LazyLock;

use rustix::process::{Pid, WaitOptions, WaitStatus, getpid, wait};

pub fn is_init() -> bool {
    static IS_INIT: LazyLock<bool> = LazyLock::new(|| getpid().is_init());
    *IS_INIT
}

/// Reports a child that has ended or stopped, without waiting for one. A child that has ended is
/// reaped.
pub fn next_change() -> Option<(Pid, WaitStatus)> {
    wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        .ok()
        .flatten()
}

/// Reaps the orphans that have ended, in a run that starts no commands of its own.
pub fn reap_orphans() {
    while is_init() && next_change().is_some() {}
}
