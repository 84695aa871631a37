//! The folder that holds the sockets of one user's runs.
//!
//! It is under /tmp whatever the environment says, because cron and a login shell agree on nothing
//! else. Anyone could have made a folder of that name, so its owner and mode are checked.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, geteuid, test_kill_process};

use crate::os::disk;

const EXTENSION: &str = "sock";

pub struct SocketFolder(PathBuf);

/// The socket of a run, which may have been killed since.
pub struct Socket {
    pub pid: u32,
    pub path: PathBuf,
}

impl SocketFolder {
    fn path() -> PathBuf {
        format!("/tmp/leaky-{}", geteuid().as_raw()).into()
    }

    pub fn create() -> io::Result<Self> {
        disk::make_private_folder(&Self::path())?;
        Self::open()
    }

    pub fn open() -> io::Result<Self> {
        let path = Self::path();
        let metadata = path.symlink_metadata()?;
        let is_private = metadata.is_dir()
            && metadata.uid() == geteuid().as_raw()
            && metadata.mode() & 0o077 == 0;
        if !is_private {
            return Err(io::Error::other(format!(
                "{} is not a folder that is private to this user",
                path.display()
            )));
        }
        Ok(Self(path))
    }

    /// A path for this process's socket. Containers that share /tmp may use the same process id.
    pub fn new_socket(&self) -> PathBuf {
        let pid = std::process::id();
        let suffix = fastrand::u32(..);
        self.0.join(format!("{pid}-{suffix:08x}.{EXTENSION}"))
    }

    pub fn sockets(&self) -> Vec<Socket> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut sockets: Vec<_> = entries
            .filter_map(|entry| Socket::at(&entry.path()))
            .collect();
        sockets.sort_by_key(|socket| socket.pid);
        sockets
    }

    /// Removes what killed runs have left, without waking the runs that are alive.
    pub fn sweep(&self) {
        for socket in self.sockets() {
            if !is_alive(socket.pid) {
                // Connecting removes the socket if nothing listens on it.
                let _ = socket.connect();
            }
        }
    }
}

impl Socket {
    fn at(path: &Path) -> Option<Self> {
        if path.extension()? != EXTENSION {
            return None;
        }
        let (pid, _) = path.file_name()?.to_str()?.split_once('-')?;
        Some(Self {
            pid: pid.parse().ok()?,
            path: path.into(),
        })
    }

    /// Removes the socket of a run that has been killed. A refusal alone does not show that, since a
    /// run may not be listening yet, and macOS also refuses when too many clients wait.
    pub fn connect(&self) -> io::Result<UnixStream> {
        let stream = UnixStream::connect(&self.path);
        if let Err(error) = &stream
            && error.kind() == ErrorKind::ConnectionRefused
            && !is_alive(self.pid)
        {
            let _ = fs::remove_file(&self.path);
        }
        stream
    }
}

/// Whether a process that this user may signal has the id.
pub fn is_alive(pid: u32) -> bool {
    let process = i32::try_from(pid).ok().and_then(Pid::from_raw);
    process.is_some_and(|process| test_kill_process(process).is_ok())
}
