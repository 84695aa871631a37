//! Joins the reads from a busy pipe. A pipe holds little, and each hand-over to the writer costs a
//! wake-up, so a flood is passed on in larger parts than it comes in.

use std::fs::File;
use std::io::{self, Read};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A read of this size has found a usual pipe half full, so its producer is likely to have more.
const LARGE_READ: usize = 32 << 10;

/// How long the next part of a flood is waited for.
const TIMEOUT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 1_000_000,
};

pub struct Gathering<'a>(pub &'a File);

impl Gathering<'_> {
    fn has_more_soon(&self) -> bool {
        poll(&mut [PollFd::new(self.0, PollFlags::IN)], Some(&TIMEOUT)) == Ok(1)
    }
}

impl Read for Gathering<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut last = self.0.read(buffer)?;
        let mut filled = last;
        while last >= LARGE_READ && buffer.len() - filled >= LARGE_READ && self.has_more_soon() {
            // What has been read is passed on first. The next call meets the error again.
            last = self.0.read(&mut buffer[filled..]).unwrap_or(0);
            filled += last;
        }
        Ok(filled)
    }
}
