//! `--progress`: a row at the bottom of a terminal, or elsewhere a plain line now and then.

use std::time::Duration;

use crate::control::Snapshot;
use crate::os::status_row::StatusRow;
use crate::os::stderr::Stderr;
use crate::pace::Time;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
const FIRST_PRINT_AFTER: Duration = Duration::from_secs(1);
const PRINT_EVERY: Duration = Duration::from_secs(5);

/// Whether `--progress` was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Show {
    Nothing,
    Progress,
}

pub struct Progress {
    row: Option<StatusRow>,
    stderr: Stderr,
    pub due: Time,
}

impl Progress {
    pub fn new(stderr: Stderr, now: Time) -> Self {
        let row = StatusRow::new(stderr.clone());
        let due = if row.is_some() {
            now
        } else {
            now + FIRST_PRINT_AFTER
        };
        Self { row, stderr, due }
    }

    pub fn has_row(&self) -> bool {
        self.row.is_some()
    }

    pub fn show(&mut self, snapshot: &Snapshot, now: Time) {
        if let Some(row) = &mut self.row {
            row.draw(|width| snapshot.fit(width));
            self.due = now + REDRAW_EVERY;
        } else {
            self.stderr.say(snapshot);
            self.due = now + PRINT_EVERY;
        }
    }

    /// Has the row drawn again at once, because the terminal has changed.
    pub fn refresh(&mut self) {
        if self.has_row() {
            self.due = Time::ZERO;
        }
    }

    pub fn clear(&mut self) {
        if let Some(row) = &mut self.row {
            row.clear();
        }
    }
}
