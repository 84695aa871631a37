//! A time limit for a system call that blocks.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Once;

/// How long the call may block.
const TIMEOUT: libc::timeval = libc::timeval {
    tv_sec: 0,
    tv_usec: 50_000,
};
const OFF: libc::timeval = libc::timeval {
    tv_sec: 0,
    tv_usec: 0,
};

/// Runs `call` on the main thread, and makes it fail with `EINTR` if it blocks for 50 ms.
pub fn with_timeout<R>(call: impl FnOnce() -> R) -> R {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(install_handler);
    set_timer(TIMEOUT);
    let result = call();
    set_timer(OFF);
    result
}

#[expect(
    unsafe_code,
    reason = "signal-hook always restarts an interrupted call"
)]
fn install_handler() {
    extern "C" fn do_nothing(_: c_int) {}

    // SAFETY: all zeros is a valid `sigaction`, and a handler that does nothing is always safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = do_nothing as extern "C" fn(c_int) as usize;
        libc::sigaction(libc::SIGALRM, &action, null_mut());
    }
}

/// The timer repeats, in case it first fires before the call has begun.
#[expect(unsafe_code, reason = "neither std nor rustix has interval timers")]
fn set_timer(interval: libc::timeval) {
    let timer = libc::itimerval {
        it_interval: interval,
        it_value: interval,
    };
    // SAFETY: the call only reads `timer`, and a null pointer means that the old one is not wanted.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, null_mut()) };
}
