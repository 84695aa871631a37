//! A script on a pseudo-terminal of its own, and the screen that an emulator makes of it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZero;
use std::os::unix::process::CommandExt;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use nix::pty::{Winsize, openpty};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::sandbox::{Running, Sandbox};

/// The height of a new terminal.
pub const ROWS: u16 = 24;

pub struct Terminal {
    script: Running,
    master: File,
    screen: Arc<Mutex<vt100::Parser>>,
    reader: JoinHandle<Vec<u8>>,
}

impl Terminal {
    /// Starts a script in the foreground of a new terminal that is `columns` wide.
    pub fn start(sandbox: &Sandbox, columns: u16, script: &str) -> Self {
        let size = Winsize {
            ws_row: ROWS,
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

        let master = File::from(pty.master);
        let screen = Arc::new(Mutex::new(vt100::Parser::new(
            cells(ROWS),
            cells(columns),
            0,
        )));
        let reader = thread::spawn({
            let master = master.try_clone().unwrap();
            let screen = Arc::clone(&screen);
            move || show(master, &screen)
        });
        Self {
            script,
            master,
            screen,
            reader,
        }
    }

    /// Returns the text of each row as the screen shows it now.
    pub fn rows(&self) -> Vec<String> {
        rows_of(&self.screen)
    }

    pub fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// Changes the size of the window, which sends WINCH to the foreground.
    pub fn resize(&self, rows: u16, columns: u16) {
        let mut parser = self.screen.lock().unwrap();
        parser.screen_mut().set_size(cells(rows), cells(columns));
        let size = rustix::termios::Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        rustix::termios::tcsetwinsize(&self.master, size).unwrap();
    }

    /// Waits for the script to succeed, and returns the rows that it left on the screen.
    #[track_caller]
    pub fn final_rows(self) -> Vec<String> {
        let screen = Arc::clone(&self.screen);
        let (status, shown) = self.finish();
        assert_eq!(status, 0, "{shown:?}");
        rows_of(&screen)
    }

    /// Waits for the script to end. Returns its status and all that it wrote, with LF for CR LF.
    #[track_caller]
    pub fn finish(mut self) -> (i32, String) {
        let status = self.script.wait();
        let shown = self.reader.join().unwrap();
        (
            status,
            String::from_utf8_lossy(&shown).replace("\r\n", "\n"),
        )
    }
}

/// Feeds the screen until the terminal is closed, and returns all that was written to it.
fn show(mut master: File, screen: &Mutex<vt100::Parser>) -> Vec<u8> {
    let mut shown = Vec::new();
    let mut buffer = [0; 4096];
    // Linux reports the end of a terminal as an error.
    while let Ok(length @ 1..) = master.read(&mut buffer) {
        screen.lock().unwrap().process(&buffer[..length]);
        shown.extend_from_slice(&buffer[..length]);
    }
    shown
}

fn cells(count: u16) -> NonZero<u16> {
    NonZero::new(count).unwrap()
}

fn rows_of(screen: &Mutex<vt100::Parser>) -> Vec<String> {
    let parser = screen.lock().unwrap();
    let (_, columns) = parser.screen().size();
    let rows = parser.screen().rows(0, columns.get());
    rows.map(|row| row.trim_end().to_owned()).collect()
}

fn make_stdin_the_controlling_terminal() -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
    Ok(())
}
