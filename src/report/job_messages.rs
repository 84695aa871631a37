//! Messages about single jobs. Repeats of one message collapse into a count.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use crate::field::Identifier;
use crate::model::chunk::Chunk;
use crate::os::clock;
use crate::os::stderr::Stderr;
use crate::pace::Time;

/// A message is shown for this many jobs before its repeats are collected.
const MAX_SHOWN: u32 = 3;

const COUNT_EVERY: Duration = Duration::from_secs(5);

/// A count lists up to this many ranges of line numbers.
const MAX_RANGES: usize = 12;

#[derive(Default)]
struct Repeats {
    shown: u32,
    count: u64,
    /// The first and the last number of each run of lines among those counted.
    ranges: Vec<(u64, u64)>,
}

pub struct JobMessages {
    stderr: Stderr,
    identifier: Identifier,
    repeats: BTreeMap<String, Repeats>,
    count_at: Time,
}

impl JobMessages {
    pub fn new(identifier: Identifier, stderr: Stderr) -> Self {
        Self {
            stderr,
            identifier,
            repeats: BTreeMap::new(),
            count_at: Time::NEVER,
        }
    }

    /// Prints a message about a job, even if it is a repeat.
    pub fn print(&mut self, line: &Chunk, message: &str) {
        let job = self.identifier.describe(line);
        self.stderr
            .say(format_args!("line {}: {message} [{job}]", line.first));
    }

    /// Prints a message about a job, or only counts it once it has been shown often enough.
    pub fn add(&mut self, line: &Chunk, message: &str) {
        let repeats = self.repeats.entry(message.into()).or_default();
        if repeats.shown < MAX_SHOWN {
            repeats.shown += 1;
            return self.print(line, message);
        }
        repeats.count += 1;
        let number = line.first.0;
        let has_room = repeats.ranges.len() < MAX_RANGES;
        match repeats.ranges.last_mut() {
            Some((_, last)) if *last + 1 == number => *last = number,
            _ if has_room => repeats.ranges.push((number, number)),
            _ => {}
        }
        if self.count_at == Time::NEVER {
            self.count_at = clock::now() + COUNT_EVERY;
        }
    }

    /// Prints the counts if they are due. Returns when to call again.
    pub fn print_if_due(&mut self, now: Time) -> Time {
        if now >= self.count_at {
            for (message, repeats) in &mut self.repeats {
                if repeats.count > 0 {
                    self.stderr.say(repeats.take_count(message));
                }
            }
            self.count_at = Time::NEVER;
        }
        self.count_at
    }
}

impl Repeats {
    fn take_count(&mut self, message: &str) -> String {
        let count = std::mem::take(&mut self.count);
        let lines = if count == 1 { "line" } else { "lines" };
        let mut text = format!("{count} more {lines}: {message} ({lines} ");
        let mut listed = 0;
        for (first, last) in self.ranges.drain(..) {
            let separator = if listed > 0 { ", " } else { "" };
            let _ = write!(text, "{separator}{first}");
            if last > first {
                let _ = write!(text, "-{last}");
            }
            listed += last - first + 1;
        }
        text + if listed < count { ", ...)" } else { ")" }
    }
}
