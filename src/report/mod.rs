//! Turns events into counts, messages, the log, the spill file and progress.

mod append;
mod files;
mod log;
mod progress;
mod record;
mod replay;
mod spill;
mod tally;

use std::time::{Duration, SystemTime};

use anyhow::Result;

pub use files::{FileOptions, Files, InUse};
pub use log::CommandId;
pub use progress::{Progress, Show};

use self::tally::Tally;
use crate::model::chunk::Chunk;
use crate::model::event::{Bottleneck, Event, Observer, Outcome};
use crate::model::exit::{InputEnd, Status, Stop};
use crate::model::loss::{Class, LossReason};
use crate::os::clock;
use crate::os::stderr::Stderr;
use crate::pace::Time;

const DROP_NOTICE_EVERY: Duration = Duration::from_secs(60);

pub struct Report {
    tally: Tally,
    files: Files,
    progress: Progress,
    stderr: Stderr,
    next_drop_notice: Time,
    dropped_at_last_look: u64,
}

impl Observer for Report {
    fn emit(&mut self, event: Event) {
        match event {
            Event::Lost(lines, reason) => self.lost(lines, reason),
            Event::Finished(job, &Outcome::SUCCESS) => {
                if let Some(spill) = &mut self.files.spill {
                    spill.settle(&job.line);
                }
            }
            Event::Paused(pause, cause) => {
                let seconds = pause.as_secs_f64();
                let end = humantime::format_rfc3339_seconds(SystemTime::now() + pause);
                self.stderr.notice(format_args!(
                    "pausing for {seconds:.1} s, as {cause}: paused until {end}"
                ));
            }
            _ => {}
        }
        self.tally.count(event);
        if let Some(log) = &mut self.files.log {
            log.record(event);
        }
    }

    fn sync(&mut self) -> Result<()> {
        self.files.sync()
    }
}

impl Report {
    pub fn new(files: Files, progress: Progress, stderr: Stderr) -> Self {
        Self {
            tally: Tally::default(),
            files,
            progress,
            stderr,
            next_drop_notice: Time::ZERO,
            dropped_at_last_look: 0,
        }
    }

    fn lost(&mut self, lines: &Chunk, reason: LossReason) {
        if let Some(spill) = &mut self.files.spill {
            spill.settle(lines);
        }
        let number = lines.first;
        match (reason, reason.class()) {
            (_, Class::Skipped) => return,
            (LossReason::Overflow, _) if !self.tally.overflowed => {
                self.stderr.say(format_args!(
                    "rate limit exceeded: the bucket is full at line {number}"
                ));
            }
            (_, Class::Dropped) if self.tally.dropped == 0 => {
                self.stderr.notice(format_args!(
                    "the bucket is full: dropping lines, from line {number}"
                ));
                self.next_drop_notice = clock::now() + DROP_NOTICE_EVERY;
            }
            // The sink has already said how the command failed.
            (LossReason::Failed, _) => {}
            (_, Class::Refused | Class::Failed) => self
                .stderr
                .say(format_args!("line {number}: {}", reason.text())),
            _ => {}
        }
        if let Some(spill) = &mut self.files.spill {
            spill.add(lines);
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.files.flush()
    }

    /// Brings progress up to date. Returns when to call again.
    pub fn show(&mut self, now: Time, waiting: u64, bottleneck: Bottleneck) -> Time {
        if self.tally.dropped > self.dropped_at_last_look && now >= self.next_drop_notice {
            self.stderr
                .notice(format_args!("{} lines dropped so far", self.tally.dropped));
            self.next_drop_notice = now + DROP_NOTICE_EVERY;
        }
        self.dropped_at_last_look = self.tally.dropped;
        self.progress.update(&self.tally, now, waiting, bottleneck)
    }

    pub fn status(&mut self) {
        self.stderr
            .say(self.progress.line(&self.tally, clock::now()));
    }

    /// Accounts for the whole run.
    pub fn finish(mut self, stop: Option<Stop>, input: InputEnd) -> Status {
        let is_cut_short = input != InputEnd::Complete || self.tally.undelivered > 0;
        let stop = match stop {
            // A consumer that leaves once it has everything has stopped nothing.
            Some(Stop::ConsumerGone) if !is_cut_short => None,
            None if self.tally.left_unread => Some(Stop::ConsumerGone),
            stop => stop,
        };
        let mut status = match &stop {
            Some(stop) => Status::of(stop),
            None if input == InputEnd::Failed => Status::Error,
            None => self.tally.status(),
        };
        let mut causes = Vec::from_iter(stop.as_ref().map(Stop::to_string));
        if let Err(error) = self.close_files(input, status) {
            if !matches!(stop, Some(Stop::Signal(_))) {
                status = Status::Error;
            }
            causes.push(error.to_string());
            causes.dedup();
        }

        self.progress.clear();
        if status == Status::of(&Stop::ConsumerGone) {
            if self.progress.is_on() {
                self.stderr.say(&self.tally);
            }
            return status;
        }
        for cause in &causes {
            self.stderr.say(cause);
        }
        if self.progress.is_on() || status != Status::Success {
            self.stderr.say(&self.tally);
        } else if self.tally.dropped + self.tally.done_earlier > 0 {
            self.stderr.notice(&self.tally);
        }
        if is_cut_short || !causes.is_empty() {
            self.advise(input);
        } else if self.tally.read == 0 && self.files.options.command.is_some() {
            self.stderr.notice(
                "no line came, so the command did not run: it runs once for each line of input",
            );
        }
        status
    }

    fn close_files(&mut self, input: InputEnd, mut status: Status) -> Result<()> {
        if self.flush().is_err() {
            status = Status::Error;
        }
        self.tally.spilled = self.files.spill.as_ref().map(|spill| spill.file.written());
        if let Some(log) = &mut self.files.log {
            log.end(self.tally.summary(input), status);
        }
        self.flush()?;
        self.files
            .spill
            .as_mut()
            .map_or(Ok(()), |spill| spill.tidy(input))
    }

    /// Says how to go on after a run that did not finish.
    fn advise(&self, input: InputEnd) {
        let tally = &self.tally;
        let mut advice = String::from(match input {
            InputEnd::Complete => "the input was read to its end",
            _ => "the input was not read to its end",
        });
        if let Some(line) = tally.continue_at(input) {
            advice += &format!("; continue at line {line}");
            if tally.last_delivered > line {
                advice += " (some later lines were delivered)";
            }
            if self.files.is_resumable() {
                advice += ", by running again with --resume";
            } else if tally.undelivered > 0 && tally.spilled >= Some(tally.undelivered) {
                advice += ", or with the spilled lines";
                if input != InputEnd::Complete {
                    advice += &format!(" and then line {}", tally.read + 1);
                }
            }
        }
        self.stderr.say(advice);
    }
}
