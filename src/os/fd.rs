//! Questions about descriptors that leaky did not open.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, SeekFrom, fstat, ftruncate, seek};
use rustix::pipe::PIPE_BUF;
use rustix::stdio::{stderr, stdout};
use rustix::termios::isatty;

const HUNG_UP: PollFlags = PollFlags::ERR.union(PollFlags::HUP);

pub fn file_type(fd: impl AsFd) -> FileType {
    fstat(fd).map_or(FileType::Unknown, |stat| {
        FileType::from_raw_mode(stat.st_mode)
    })
}

/// Rust puts /dev/null in place of a closed stdout, where lines would vanish without an error.
pub fn stdout_was_closed() -> bool {
    static CLOSED: AtomicBool = AtomicBool::new(false);
    extern "C" fn check() {
        CLOSED.store(
            rustix::io::fcntl_getfd(rustix::stdio::stdout()).is_err(),
            Relaxed,
        );
    }
    #[used]
    #[expect(
        unsafe_code,
        reason = "only a constructor runs before the swap; this one makes a single system call"
    )]
    #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
    #[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
    static BEFORE_MAIN: extern "C" fn() = check;
    CLOSED.load(Relaxed)
}

/// Which of `events` hold for `fd` right now, and whether it has hung up.
pub fn poll_now(fd: impl AsFd, events: PollFlags) -> PollFlags {
    #[cfg(target_os = "macos")]
    if events == PollFlags::OUT && is_abandoned_fifo(&fd) {
        return PollFlags::HUP;
    }
    let mut fds = [PollFd::new(&fd, events)];
    let _ = rustix::io::retry_on_intr(|| poll(&mut fds, Some(&Timespec::default())));
    fds[0].revents()
}

/// Whether `fd` is a named FIFO that has lost its reader. Poll does not tell on macOS, but such a
/// FIFO cannot be opened for writing.
#[cfg(target_os = "macos")]
fn is_abandoned_fifo(fd: impl AsFd) -> bool {
    use rustix::fs::{Mode, OFlags, getpath, open};

    if poll_sees_end_of(&fd) {
        return false;
    }
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let opened = getpath(fd).and_then(|path| open(path, flags, Mode::empty()));
    opened.err() == Some(rustix::io::Errno::NXIO)
}

/// What to poll in order to learn that the consumer has gone, if stdout has a consumer.
pub fn watch_consumer() -> Option<PollFd<'static>> {
    let has_consumer = matches!(file_type(stdout()), FileType::Fifo | FileType::Socket);
    let can_be_watched = has_consumer && poll_sees_end_of(stdout());
    // RDBAND never comes, but macOS reports a hang-up only if some event is asked for.
    can_be_watched.then(|| PollFd::from_borrowed_fd(stdout(), PollFlags::RDBAND))
}

pub fn has_hung_up(polled: &PollFd) -> bool {
    polled.revents().intersects(HUNG_UP)
}

pub fn consumer_is_gone() -> bool {
    is_hung_up(stdout())
}

/// Whether stdout and stderr are one terminal.
pub fn output_shares_terminal() -> bool {
    let device = |fd| fstat(fd).ok().map(|stat| stat.st_rdev);
    isatty(stdout()) && device(stdout()) == device(stderr())
}

/// Where in a regular file the next write goes, or the last one ended.
pub fn position(fd: impl AsFd) -> Option<u64> {
    seek(fd, SeekFrom::Current(0)).ok()
}

/// Takes back the last `bytes` written, if they are still the end of a regular file. Returns
/// whether it did.
pub fn truncate_last(fd: impl AsFd, bytes: usize) -> bool {
    if bytes == 0 {
        return true;
    }
    let (Some(end), Ok(stat)) = (position(&fd), fstat(&fd)) else {
        return false;
    };
    if stat.st_size as u64 != end || end < bytes as u64 {
        return false;
    }
    let start = end - bytes as u64;
    ftruncate(&fd, start).is_ok() && seek(&fd, SeekFrom::Start(start)).is_ok()
}

/// Asks for a pipe of at least this size, and returns the size that it got. Only Linux can do this.
#[cfg(target_os = "linux")]
pub fn resize_pipe(fd: impl AsFd, bytes: usize) -> Option<usize> {
    rustix::pipe::fcntl_setpipe_size(fd, bytes).ok()
}

#[cfg(not(target_os = "linux"))]
pub fn resize_pipe(_: impl AsFd, _: usize) -> Option<usize> {
    None
}

/// How many bytes an empty pipe takes without blocking.
pub fn pipe_size(fd: impl AsFd) -> usize {
    cfg_select! {
        target_os = "linux" => rustix::pipe::fcntl_getpipe_size(fd).unwrap_or(PIPE_BUF),
        _ => {
            // A named FIFO on macOS does not show how full it is, so only a small write may fit.
            if poll_sees_end_of(fd) { 16 << 10 } else { PIPE_BUF }
        }
    }
}

/// How many bytes, from all its writers, wait in the pipe that `fd` writes to.
///
/// macOS forgets a pipe's contents when its consumer goes. All of it then counts as unread, so that
/// nothing is taken for delivered that was not seen to be.
pub fn unread_bytes(fd: impl AsFd) -> usize {
    cfg_select! {
        target_os = "linux" => rustix::io::ioctl_fionread(fd).map_or(0, |bytes| bytes as usize),
        _ => {
            let bytes = fstat(&fd).map_or(0, |stat| stat.st_size as usize);
            if is_hung_up(&fd) { usize::MAX } else { bytes }
        }
    }
}

/// Whether poll reports that the other end has been closed. On macOS it does not for a named FIFO.
pub fn poll_sees_end_of(fd: impl AsFd) -> bool {
    if cfg!(target_os = "linux") {
        return true;
    }
    let is_named = fstat(&fd).is_ok_and(|stat| stat.st_dev != 0);
    !is_named || file_type(fd) != FileType::Fifo
}

pub fn is_hung_up(fd: impl AsFd) -> bool {
    poll_now(fd, PollFlags::OUT).intersects(HUNG_UP)
}
