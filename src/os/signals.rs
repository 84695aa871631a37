//! Signals become flags and wake the engine, which acts on them.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use signal_hook::consts::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGWINCH, SIGXFSZ,
};
use signal_hook::flag;
use signal_hook::low_level::{emulate_default_handler, pipe};

use super::waker::Waker;
use super::{clock, process};
use crate::pace::Time;

/// timeout(1) signals its child and then the group. Signals this close together are one request.
const DEBOUNCE: Duration = Duration::from_millis(50);

static IS_STOPPING: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Whether a signal has asked the run to end. Any thread may ask.
pub fn is_stopping() -> bool {
    IS_STOPPING.load(SeqCst)
}

/// Makes a write past `ulimit -f` fail like one to a full disk, where it would end the process.
pub fn survive_file_size_limit() {
    let _ = flag::register(SIGXFSZ, Arc::default());
}

/// Keeps signals from being handled on the calling thread.
pub fn leave_to_other_threads() {
    let _ = nix::sys::signal::SigSet::all().thread_block();
}

pub struct Signals {
    pub waker: Waker,
    /// The latest signal to stop that has not been counted yet, or zero.
    stop: Arc<AtomicUsize>,
    status: Arc<AtomicBool>,
    suspend: Arc<AtomicBool>,
    continued: Arc<AtomicBool>,
    resized: Arc<AtomicBool>,
    first_stop: Option<(c_int, Time)>,
    last_stop: Time,
    stop_requests: u32,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        let waker = Waker::new()?;
        let (status, continued) = (Arc::default(), Arc::default());
        flag::register(SIGCONT, Arc::clone(&continued))?;
        flag::register(SIGUSR1, Arc::clone(&status))?;
        // A sleep's timeout stands still while the process is stopped, so CONT has to end the sleep.
        for signal in [SIGUSR1, SIGCONT, SIGCHLD] {
            pipe::register(signal, waker.write_end()?)?;
        }
        Ok(Self {
            waker,
            stop: Arc::default(),
            status,
            suspend: Arc::default(),
            continued,
            resized: Arc::default(),
            first_stop: None,
            last_stop: Time::ZERO,
            stop_requests: 0,
        })
    }

    /// Takes over the signals that end a run. Until input is read there is nothing to account for,
    /// so this comes just before that.
    pub fn catch_stops(&self) -> io::Result<()> {
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            // A signal that the parent ignored, as nohup does, stays ignored.
            if !is_ignored(signal) {
                flag::register(signal, Arc::clone(&IS_STOPPING))?;
                flag::register_usize(signal, Arc::clone(&self.stop), signal as usize)?;
                pipe::register(signal, self.waker.write_end()?)?;
            }
        }
        Ok(())
    }

    /// Takes over Ctrl-Z and changes of the terminal's size, for a run that has commands to stop or a
    /// status row to keep in order.
    pub fn catch_terminal(&self) -> io::Result<()> {
        for (signal, raised) in [(SIGTSTP, &self.suspend), (SIGWINCH, &self.resized)] {
            if !is_ignored(signal) {
                flag::register(signal, Arc::clone(raised))?;
                pipe::register(signal, self.waker.write_end()?)?;
            }
        }
        Ok(())
    }

    /// How many times a signal has asked the run to end.
    pub fn stop_requests(&mut self) -> u32 {
        let signal = self.stop.swap(0, SeqCst) as c_int;
        if signal != 0 && clock::now() >= self.last_stop + DEBOUNCE {
            self.last_stop = clock::now();
            self.first_stop.get_or_insert((signal, self.last_stop));
            self.stop_requests += 1;
        }
        self.stop_requests
    }

    /// The signal that first asked the run to end.
    pub fn first_stop(&mut self) -> Option<c_int> {
        self.stop_requests();
        self.first_stop.map(|(signal, _)| signal)
    }

    /// When that signal was noticed, which is never if there has been none.
    pub fn stopped_at(&mut self) -> Time {
        self.stop_requests();
        self.first_stop.map_or(Time::NEVER, |(_, time)| time)
    }

    pub fn take_suspend_request(&self) -> bool {
        self.suspend.swap(false, SeqCst)
    }

    pub fn take_continuation(&self) -> bool {
        self.continued.swap(false, SeqCst)
    }

    pub fn take_resize(&self) -> bool {
        self.resized.swap(false, SeqCst)
    }

    pub fn take_status_request(&self) -> bool {
        self.status.swap(false, SeqCst)
    }
}

/// Has QUIT call `clean_up` before it ends the process. What that returns, such as a lock guard,
/// is not dropped before then.
///
/// This has a thread of its own, because QUIT is for a run whose engine no longer responds.
pub fn before_quit<T>(clean_up: impl Fn() -> T + Send + 'static) -> io::Result<()> {
    if is_ignored(SIGQUIT) {
        return Ok(());
    }
    let mut quits = signal_hook::iterator::Signals::new([SIGQUIT])?;
    std::thread::Builder::new().spawn(move || {
        leave_to_other_threads();
        for signal in quits.forever() {
            let _held = clean_up();
            die_of(signal);
        }
    })?;
    Ok(())
}

/// Stops the process, and returns when it is continued.
pub fn suspend() {
    let _ = emulate_default_handler(SIGTSTP);
}

/// Ends the process by `signal`, because only that makes a calling shell stop its loop. Process 1
/// cannot die of a signal, so there this returns.
pub fn die_of(signal: c_int) {
    if !process::is_init() {
        let _ = emulate_default_handler(signal);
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
