//! Child processes, leaky's own and those that it inherits as process 1 of a container.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpid, setpgid, wait, waitid,
};

/// How long a command gets between TERM and KILL.
pub const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// When a running process was started, which tells it from a later one with the same id.
#[cfg(target_os = "linux")]
pub fn start_time(pid: Pid) -> Option<u64> {
    let stat = std::fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The state follows the name, which is in brackets, and the time is 19 fields further on.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z")?;
    fields.nth(18)?.parse().ok()
}

/// Elsewhere the start time is not known. Any process that still leads its group gets the time 0.
#[cfg(not(target_os = "linux"))]
pub fn start_time(pid: Pid) -> Option<u64> {
    (rustix::process::getpgid(Some(pid)) == Ok(pid)).then_some(0)
}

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

/// Whether a child that has just been spawned was killed before it called exec. A signal to
/// leaky's process group does that if it comes before the child has left the group.
pub fn killed_before_exec(child: Pid) -> bool {
    let give_up_at = Instant::now() + Duration::from_millis(50);
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    // A child's group can be set only until it has called exec.
    let is_before_exec = || setpgid(Some(child), Some(child)).is_ok();
    while is_before_exec() && Instant::now() < give_up_at {
        if let Ok(Some(end)) = waitid(WaitId::Pid(child), peek) {
            return end.killed() && is_before_exec();
        }
        std::thread::yield_now();
    }
    false
}
