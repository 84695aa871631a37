//! A script on a pseudo-terminal of its own.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::thread::{self, JoinHandle};

use nix::pty::{Winsize, openpty};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::sandbox::{Running, Sandbox};

pub struct Terminal {
    script: Running,
    screen: JoinHandle<Vec<u8>>,
}

impl Terminal {
    /// Starts a script in the foreground of a new terminal that is `columns` wide.
    pub fn start(sandbox: &Sandbox, columns: u16, script: &str) -> Self {
        let size = Winsize {
            ws_row: 24,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let pty = openpty(&size, None).unwrap();
        fcntl_setfd(&pty.master, FdFlags::CLOEXEC).unwrap();
        fcntl_setfd(&pty.slave, FdFlags::CLOEXEC).unwrap();

        let mut bash = sandbox.bash(script);
        bash.env("TERM", "xterm")
            .stdin(pty.slave.try_clone().unwrap())
            .stdout(pty.slave.try_clone().unwrap())
            .stderr(pty.slave);
        // SAFETY: The function makes two system calls, and neither allocates nor takes a lock.
        unsafe { bash.pre_exec(make_stdin_the_controlling_terminal) };
        let script = Running(bash.spawn().unwrap());

        let screen = thread::spawn(move || {
            let mut shown = Vec::new();
            // Linux reports the end of a terminal as an error.
            let _ = File::from(pty.master).read_to_end(&mut shown);
            shown
        });
        Self { script, screen }
    }

    /// Waits for the script to end. Returns its status and all that it wrote, with LF for CR LF.
    #[track_caller]
    pub fn finish(mut self) -> (i32, String) {
        let status = self.script.wait();
        let shown = self.screen.join().unwrap();
        (
            status,
            String::from_utf8_lossy(&shown).replace("\r\n", "\n"),
        )
    }
}

fn make_stdin_the_controlling_terminal() -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
    Ok(())
}
