//! Signals become flags and wake the writer, which acts on them.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::{flag, low_level::pipe};

use super::clock;
use super::waker::Waker;
use crate::pace::Time;

/// timeout(1) signals its child and then the group. Signals this close together are one request.
const ECHO: Duration = Duration::from_millis(50);

pub struct Signals {
    pub waker: Waker,
    stop: Arc<AtomicUsize>,
    status: Arc<AtomicBool>,
    first_stop: Option<c_int>,
    last_stop: Time,
    stop_requests: u32,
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
            stop_requests: 0,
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

    /// How many times a signal has asked the run to end.
    pub fn stop_requests(&mut self) -> u32 {
        let signal = self.stop.swap(0, SeqCst) as c_int;
        if signal != 0 && clock::now() >= self.last_stop + ECHO {
            self.last_stop = clock::now();
            self.first_stop.get_or_insert(signal);
            self.stop_requests += 1;
        }
        self.stop_requests
    }

    /// The signal that first asked the run to end.
    pub fn first_stop(&mut self) -> Option<c_int> {
        self.stop_requests();
        self.first_stop
    }

    pub fn take_status_request(&self) -> bool {
        self.status.swap(false, SeqCst)
    }
}

/// Ends the process by `signal`. Only a death by signal makes a calling shell stop its loop.
pub fn die_of(signal: c_int) {
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}

/// Makes sure that the process dies of `signal` soon, even if its last report is stuck on stderr.
pub fn die_soon_of(signal: c_int) {
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(Duration::from_secs(3));
        die_of(signal);
    });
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
