//! Tells the user that lines are being dropped: by marks among the output if that is on the
//! terminal, and otherwise by a count now and then.
//!
//! Lines are dropped as they arrive, while earlier ones still wait to be shown, and one mark may
//! cover several gaps. So a mark speaks of a span of time, and never of its place in the output.

use std::time::Duration;

use crate::field::Extractor;
use crate::model::chunk::Chunk;
use crate::os::stderr::Stderr;
use crate::os::{clock, fd};
use crate::pace::Time;
use crate::text::{secret, spelling};

const TOPIC: &str = "drops";

const MARK_EVERY: Duration = Duration::from_secs(1);
const COUNT_EVERY: Duration = Duration::from_secs(60);

/// A mark waits this long for the rest of the burst that its gap began in.
const GATHER: Duration = Duration::from_millis(20);

/// A mark names up to this many keys, which are looked for among this many of its lines.
const MAX_KEYS: usize = 5;
const SAMPLE: u64 = 1000;

pub struct Drops {
    stderr: Stderr,
    key: Option<Extractor>,
    /// This is known from the first drop on.
    shows_marks: bool,
    total: u64,
    /// The lines dropped since the last message, and some of their keys.
    untold: u64,
    keys: Vec<String>,
}

impl Drops {
    pub fn new(key: Option<Extractor>, stderr: Stderr) -> Self {
        Self {
            stderr,
            key,
            shows_marks: false,
            total: 0,
            untold: 0,
            keys: Vec::new(),
        }
    }

    pub fn add(&mut self, lines: &Chunk) {
        let is_first_untold = self.untold == 0;
        if self.total == 0 {
            self.shows_marks = fd::output_shares_terminal();
            self.stderr.notice(format_args!(
                "the input is too fast: dropping lines, from line {}",
                lines.first
            ));
        }
        if is_first_untold && self.shows_marks {
            let due = self.stderr.hushed_until(TOPIC).max(clock::now() + GATHER);
            self.stderr.hush(TOPIC, due);
        }
        let wants_key = self.shows_marks && self.keys.len() <= MAX_KEYS && self.untold < SAMPLE;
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
        self.untold += u64::from(lines.count);
    }

    /// Says what has been dropped, if it is time to. Returns when to call again.
    pub fn tell(&mut self, now: Time) -> Time {
        if self.untold == 0 {
            return Time::NEVER;
        }
        let due = self.stderr.hushed_until(TOPIC);
        if now < due {
            return due;
        }
        if self.shows_marks {
            let mark = self.mark();
            self.stderr.notice(mark);
            self.stderr.hush(TOPIC, now + MARK_EVERY);
        } else {
            // The notice of the first drop stands for the first count.
            if self.untold < self.total {
                self.stderr
                    .notice(format_args!("{} lines dropped so far", self.total));
            }
            self.stderr.hush(TOPIC, now + COUNT_EVERY);
        }
        self.untold = 0;
        self.keys.clear();
        Time::NEVER
    }

    /// Gives the last mark, at the end of the run.
    pub fn finish(&mut self) {
        if self.shows_marks {
            self.tell(Time::NEVER);
        }
    }

    fn mark(&mut self) -> String {
        let lines = spelling::count(self.untold, "line");
        let mut mark = format!("{lines} dropped since the last notice");
        if let Some(extra) = self.keys.get_mut(MAX_KEYS) {
            *extra = "...".into();
        }
        if !self.keys.is_empty() {
            mark += &format!(" (keys: {})", self.keys.join(", "));
        }
        mark
    }
}
