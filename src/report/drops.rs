//! Tells the user that lines are being dropped: by markers among the output if that is on the
//! terminal, and otherwise by a count now and then.
//!
//! Lines are dropped as they arrive, while earlier ones still wait to be shown, and one marker may
//! cover several gaps. So a marker describes a span of time, and never its place in the output.

use std::time::Duration;

use crate::field::Extractor;
use crate::model::chunk::Chunk;
use crate::os::stderr::Stderr;
use crate::os::{clock, fd};
use crate::pace::Time;
use crate::text::{secret, spelling};

const MARKER_EVERY: Duration = Duration::from_secs(1);
const COUNT_EVERY: Duration = Duration::from_mins(1);

/// A marker is delayed by this much, so that it covers the whole of a short burst of drops.
const MARKER_DELAY: Duration = Duration::from_millis(20);

/// A marker names up to this many keys, which are looked for among this many of its lines.
const MAX_KEYS: usize = 5;
const MAX_SAMPLED_LINES: u64 = 1000;

pub struct Drops {
    stderr: Stderr,
    key: Option<Extractor>,
    /// Whether drops are shown by markers rather than counts. It is decided at the first drop.
    shows_markers: bool,
    total: u64,
    /// The lines dropped since the last message, and some of their keys.
    unreported: u64,
    keys: Vec<String>,
    /// No message is printed before this time.
    due: Time,
}

impl Drops {
    pub fn new(key: Option<Extractor>, stderr: Stderr) -> Self {
        Self {
            stderr,
            key,
            shows_markers: false,
            total: 0,
            unreported: 0,
            keys: Vec::new(),
            due: Time::ZERO,
        }
    }

    pub fn add(&mut self, lines: &Chunk) {
        let is_first_unreported = self.unreported == 0;
        if self.total == 0 {
            self.shows_markers = fd::output_shares_terminal();
            self.stderr.notice(format_args!(
                "the input is too fast: dropping lines, from line {}",
                lines.first
            ));
        }
        if is_first_unreported && self.shows_markers {
            self.due = self.due.max(clock::now() + MARKER_DELAY);
        }
        let wants_key = self.shows_markers
            && self.keys.len() <= MAX_KEYS
            && self.unreported < MAX_SAMPLED_LINES;
        if wants_key
            && let Some(key) = &mut self.key
            && let Ok(value) = key.find(lines)
        {
            let key = secret::for_message(value);
            if !self.keys.contains(&key) {
                self.keys.push(key);
            }
        }
        self.total += u64::from(lines.count);
        self.unreported += u64::from(lines.count);
    }

    /// Says what has been dropped, if it is time to. Returns when to call again.
    pub fn print_if_due(&mut self, now: Time) -> Time {
        if self.unreported == 0 {
            return Time::NEVER;
        }
        if now < self.due {
            return self.due;
        }
        if self.shows_markers {
            let marker = self.marker();
            self.stderr.notice(marker);
            self.due = now + MARKER_EVERY;
        } else {
            // The notice of the first drop stands for the first count.
            if self.unreported < self.total {
                self.stderr
                    .notice(format_args!("{} lines dropped so far", self.total));
            }
            self.due = now + COUNT_EVERY;
        }
        self.unreported = 0;
        self.keys.clear();
        Time::NEVER
    }

    /// Prints the last marker, at the end of the run.
    pub fn finish(&mut self) {
        if self.shows_markers {
            self.print_if_due(Time::NEVER);
        }
    }

    fn marker(&mut self) -> String {
        let lines = spelling::count(self.unreported, "line");
        let mut marker = format!("{lines} dropped since the last notice");
        if let Some(extra) = self.keys.get_mut(MAX_KEYS) {
            *extra = "...".into();
        }
        if !self.keys.is_empty() {
            marker += &format!(" (keys: {})", self.keys.join(", "));
        }
        marker
    }
}
