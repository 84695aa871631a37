//! The bottom row of the terminal, kept for one line of status.
//!
//! Other programs of the pipeline write to the same terminal, and leaky cannot know when. A line
//! redrawn at the cursor would mix with their output or erase it. So the terminal is told to scroll
//! only the rows above the last, and the status is drawn where nothing else writes.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::getpgrp;
use rustix::stdio::stderr;
use rustix::termios::{tcgetpgrp, tcgetwinsize};

use super::signals;
use super::stderr::Stderr;

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const SCROLL_ALL_ROWS: &str = "\x1b[r";
const ERASE_TO_END_OF_ROW: &str = "\x1b[K";
const ERASE_ROWS_BELOW: &str = "\x1b[J";

/// Moves down and up again, which scrolls once if the cursor is on the last row. A vertical tab
/// keeps the column, where a newline would not.
const FREE_NEXT_ROW: &str = "\x0b\x1b[A";

#[derive(Clone, Copy, PartialEq, Eq)]
struct Screen {
    rows: u16,
    columns: u16,
}

fn size() -> Option<Screen> {
    let size = tcgetwinsize(stderr()).ok()?;
    (size.ws_row > 2 && size.ws_col > 1).then_some(Screen {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// A terminal that is not leaky's own has no foreground to ask about.
fn is_in_foreground() -> bool {
    tcgetpgrp(stderr()).map_or(true, |group| group == getpgrp())
}

/// The size that the terminal had when the row was reserved, or `None` if it is not reserved.
/// Whoever changes this holds the lock until the escape sequences are written.
fn reserved() -> MutexGuard<'static, Option<Screen>> {
    static RESERVED: Mutex<Option<Screen>> = Mutex::new(None);
    RESERVED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives the row back to the terminal. It cannot be reserved again while the guard is held.
fn release(stderr: &Stderr) -> MutexGuard<'static, Option<Screen>> {
    let mut reserved = reserved();
    if reserved.take().is_some() {
        let commands = format!("{SAVE_CURSOR}{SCROLL_ALL_ROWS}{RESTORE_CURSOR}{ERASE_ROWS_BELOW}");
        stderr.pass_on(commands.as_bytes());
    }
    reserved
}

pub struct StatusRow {
    stderr: Stderr,
}

impl StatusRow {
    /// Returns `None` if stderr is not a terminal that can do this.
    pub fn new(stderr: Stderr) -> Option<Self> {
        size()?;
        if std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
            return None;
        }
        let on_quit = stderr.clone();
        signals::before_quit(move || release(&on_quit)).ok()?;
        Some(Self { stderr })
    }

    /// Shows the text that `fit` makes for the width that there is.
    pub fn draw(&mut self, fit: impl FnOnce(usize) -> String) {
        let Some(size) = size().filter(|_| is_in_foreground()) else {
            return;
        };
        let Screen { rows, columns } = size;
        let mut commands = String::new();
        let mut reserved = reserved();
        if *reserved != Some(size) {
            // After a resize, the old status is somewhere below the cursor.
            drop(reserved);
            reserved = release(&self.stderr);
            let above = rows - 1;
            commands += &format!("{FREE_NEXT_ROW}{SAVE_CURSOR}\x1b[1;{above}r{RESTORE_CURSOR}");
            *reserved = Some(size);
        }
        // Writing to the very last column would make some terminals scroll.
        let text = fit(usize::from(columns) - 1);
        commands +=
            &format!("{SAVE_CURSOR}\x1b[{rows};1H{text}{ERASE_TO_END_OF_ROW}{RESTORE_CURSOR}");
        self.stderr.pass_on(commands.as_bytes());
    }

    /// Gives the row back to the terminal.
    pub fn clear(&mut self) {
        drop(release(&self.stderr));
    }
}

impl Drop for StatusRow {
    fn drop(&mut self) {
        self.clear();
    }
}
