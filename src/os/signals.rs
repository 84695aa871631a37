//! Signals become flags and a ring of the writer's waker; the writer acts on them.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::{flag, low_level::pipe};

use crate::os::waker::{self, Waker};
use crate::pace::Time;

/// timeout(1) signals its child and then the group. Signals this close together are one request.
const ECHO: Duration = Duration::from_millis(50);

pub struct Signals {
    pub waker: Waker,
    stop: Arc<AtomicUsize>,
    status: Arc<AtomicBool>,
    first_stop: Option<c_int>,
    last_stop: Time,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        let (waker, status) = (Waker::new()?, Arc::default());
        flag::register(SIGUSR1, Arc::clone(&status))?;
        pipe::register(SIGUSR1, waker.write_end()?)?;
        // With a handler, a write past `ulimit -f` fails like one to a full disk.
        flag::register(SIGXFSZ, Arc::<AtomicBool>::default())?;
        // Left ignored, it would have the kernel discard every command's status.
        if is_ignored(SIGCHLD) {
            flag::register(SIGCHLD, Arc::<AtomicBool>::default())?;
        }
        Ok(Self {
            waker,
            stop: Arc::default(),
            status,
            first_stop: None,
            last_stop: Time::ZERO,
        })
    }

    /// To be called just before input is read. Until then there is nothing to account for.
    pub fn catch_stops(&self) -> io::Result<()> {
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            // One that the parent ignored, as nohup does, stays ignored.
            if !is_ignored(signal) {
                flag::register_usize(signal, Arc::clone(&self.stop), signal as usize)?;
                pipe::register(signal, self.waker.write_end()?)?;
            }
        }
        Ok(())
    }

    /// A request to stop that has come since the last call.
    pub fn stop_requested(&mut self) -> Option<c_int> {
        let signal = self.stop.swap(0, SeqCst) as c_int;
        if signal == 0 || waker::now() < self.last_stop + ECHO {
            return None;
        }
        self.last_stop = waker::now();
        self.first_stop.get_or_insert(signal);
        Some(signal)
    }

    /// The first request to stop of the whole run.
    pub fn first_stop(&mut self) -> Option<c_int> {
        self.first_stop.or_else(|| self.stop_requested())
    }

    pub fn status_requested(&self) -> bool {
        self.status.swap(false, SeqCst)
    }
}

#[expect(
    unsafe_code,
    reason = "neither std nor rustix can read a signal's disposition"
)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the old.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut old) == 0
            && old.sa_sigaction == libc::SIG_IGN
    }
}
