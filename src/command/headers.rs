//! The file without a name into which curl writes its response headers.
//!
//! Unlike a pipe, a file need not be drained while curl runs, and lets curl finish if leaky is
//! killed.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;

use rustix::io::{FdFlags, fcntl_setfd};

use super::reply::Scanner;
use crate::field::Curl;

pub struct HeaderFile(File);

impl HeaderFile {
    pub fn new() -> io::Result<Self> {
        cfg_select! {
            target_os = "linux" => {
                use rustix::fs::{MemfdFlags, memfd_create};
                Ok(Self(memfd_create("headers", MemfdFlags::CLOEXEC)?.into()))
            }
            _ => tempfile::tempfile().map(Self),
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Runs `start`, and lets the process that it spawns inherit the file. No other process can
    /// inherit it meanwhile, because only one thread starts commands.
    pub fn pass_to<C>(&self, start: impl FnOnce() -> io::Result<C>) -> io::Result<C> {
        fcntl_setfd(&self.0, FdFlags::empty())?;
        let started = start();
        // This cannot fail where the call above has worked.
        let _ = fcntl_setfd(&self.0, FdFlags::CLOEXEC);
        started
    }

    pub fn scan<'a>(&self, curl: &'a Curl) -> Scanner<'a> {
        let mut scanner = Scanner::of_headers(curl);
        let mut block = [0; 4096];
        let mut offset = 0;
        while let Ok(read @ 1..) = self.0.read_at(&mut block, offset) {
            scanner.scan(&block[..read]);
            offset += read as u64;
        }
        scanner
    }
}
