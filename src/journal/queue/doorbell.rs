//! A FIFO through which producers and verbs wake the worker, so that it need not poll.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use super::Queue;

const DOORBELL: &str = "doorbell";

/// Does nothing if no worker is listening.
pub fn ring(queue: &Queue) {
    let mut options = File::options();
    options.write(true).custom_flags(libc::O_NONBLOCK);
    if let Ok(mut fifo) = options.open(queue.file(DOORBELL)) {
        let _ = fifo.write(b"!");
    }
}

pub struct Doorbell {
    pub fifo: File,
    path: PathBuf,
}

impl Doorbell {
    pub fn install(queue: &Queue) -> io::Result<Self> {
        let path = queue.file(DOORBELL);
        let _ = fs::remove_file(&path);
        mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        // Holding the writing end too keeps the FIFO from ending when a producer closes it.
        let mut options = File::options();
        options.read(true).write(true);
        let fifo = options.custom_flags(libc::O_NONBLOCK).open(&path)?;
        Ok(Self { fifo, path })
    }

    /// Empties the FIFO, so that it becomes readable only at the next ring.
    pub fn drain(&self) {
        let _ = (&self.fifo).read_to_end(&mut Vec::new());
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
