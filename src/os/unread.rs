//! What is still in the pipe on stdout when a signal stops the run.
//!
//! The signal may have reached the consumer too, and nothing tells whether it will die of it or
//! read on. So it gets a moment to do either, and what it then has left is taken out of the pipe.

use std::fs::File;
use std::io::{self, Read, Write};
use std::time::Duration;

use rustix::stdio::stdout;

use super::descriptor::Descriptor;
use super::{clock, fd};
use crate::pace::Time;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Waits until the consumer has emptied the pipe or gone. Returns the fewest bytes that were seen
/// in the pipe, because macOS cannot count them once the consumer has gone.
pub fn await_consumer(give_up_at: Time) -> usize {
    let mut fewest = usize::MAX;
    loop {
        fewest = fewest.min(fd::unread_bytes(stdout()));
        if fewest == 0 || fd::consumer_is_gone() || clock::now() >= give_up_at {
            return fewest;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Waits until the consumer has gone.
pub fn await_exit(give_up_at: Time) {
    while !fd::consumer_is_gone() && clock::now() < give_up_at {
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Takes the unread end of what was last `written` back out of the pipe, and returns its length.
/// Nothing is taken if another writer's bytes are among them, or off Linux.
///
/// `end_of_line` is told how many of those bytes the consumer has read. It returns how much the
/// consumer must get so as not to be left with half a line.
pub fn take_back(written: &[u8], end_of_line: impl FnOnce(usize) -> usize) -> usize {
    let is_ours = |unread: &[u8]| written.ends_with(unread) || unread.ends_with(written);
    let Ok(unread) = drain_if(is_ours) else {
        return 0;
    };
    // Another writer may have come between the look at the pipe and the read.
    let mut taken_back = 0;
    if is_ours(&unread) {
        let read = written.len().saturating_sub(unread.len());
        taken_back = written.len().saturating_sub(end_of_line(read));
    }
    let _ = Descriptor::inherited(stdout()).write_all(&unread[..unread.len() - taken_back]);
    taken_back
}

/// Empties the pipe if `is_wanted` accepts its contents, and returns what it took.
fn drain_if(is_wanted: impl Fn(&[u8]) -> bool) -> io::Result<Vec<u8>> {
    let (mut pipe, contents) = peek()?;
    if !is_wanted(&contents) {
        return Ok(Vec::new());
    }
    // A single read takes everything, so the consumer cannot get bytes from the middle.
    let mut unread = vec![0; fd::pipe_size(&pipe)];
    let length = pipe.read(&mut unread)?;
    unread.truncate(length);
    Ok(unread)
}

/// Opens the pipe for reading, and copies what it holds without taking any of it.
#[cfg(target_os = "linux")]
fn peek() -> io::Result<(File, Vec<u8>)> {
    use rustix::fs::{Mode, OFlags, open};
    use rustix::pipe::{SpliceFlags, tee};

    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let pipe = File::from(open("/proc/self/fd/1", flags, Mode::empty())?);
    let size = fd::pipe_size(&pipe);
    let (mut copy, into_copy) = io::pipe()?;
    fd::resize_pipe(&into_copy, size);
    tee(&pipe, into_copy, size, SpliceFlags::NONBLOCK)?;
    let mut contents = Vec::new();
    copy.read_to_end(&mut contents)?;
    Ok((pipe, contents))
}

#[cfg(not(target_os = "linux"))]
fn peek() -> io::Result<(File, Vec<u8>)> {
    Err(io::ErrorKind::Unsupported.into())
}
