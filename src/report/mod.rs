//! Turns events into counts, messages, the log, the spill file and progress.

mod append;
mod log;
mod progress;
pub mod replay;
mod tally;

use std::time::Duration;

use anyhow::{Result, anyhow};

pub use append::AppendFile;
pub use log::{Log, VERSION as LOG_VERSION};
pub use progress::{Bottleneck, Progress};

use self::tally::Tally;
use crate::bucket::InputEnd;
use crate::model::chunk::Run;
use crate::model::event::{Event, Observer};
use crate::model::exit::{Status, Stop};
use crate::model::loss::{Class, LossReason};
use crate::os::stderr::Stderr;
use crate::os::waker;
use crate::pace::Time;

const DROP_NOTICE_EVERY: Duration = Duration::from_secs(60);

pub struct Report {
    tally: Tally,
    log: Option<Log>,
    spill: Option<AppendFile>,
    progress: Progress,
    stderr: Stderr,
    next_drop_notice: Time,
    dropped_at_last_look: u64,
}

impl Observer for Report {
    fn commit(&mut self) -> Result<()> {
        self.log.iter_mut().for_each(Log::commit);
        self.flush()
    }

    fn emit(&mut self, event: Event) {
        if let Event::Paused(pause) = event {
            self.stderr.notice(format_args!(
                "pausing for {:.1} s, as Retry-After asks",
                pause.as_secs_f64()
            ));
        }
        if let Event::Lost(run, reason) = event {
            self.lost(run, reason);
        }
        self.tally.count(event);
        if let Some(log) = &mut self.log {
            log.record(event);
        }
    }
}

impl Report {
    pub fn new(
        log: Option<Log>,
        spill: Option<AppendFile>,
        progress: Progress,
        stderr: Stderr,
    ) -> Self {
        Self {
            tally: Tally::default(),
            log,
            spill,
            progress,
            stderr,
            next_drop_notice: Time::ZERO,
            dropped_at_last_look: 0,
        }
    }

    fn lost(&mut self, run: &Run, reason: LossReason) {
        match (reason, reason.class()) {
            (_, Class::Skipped) => return,
            (LossReason::Overflow, _) if !self.tally.overflowed => {
                self.stderr.say(format_args!(
                    "rate limit exceeded: the bucket is full at line {}",
                    run.first
                ));
            }
            (_, Class::Dropped) if self.tally.dropped == 0 => {
                self.stderr.notice(format_args!(
                    "the bucket is full: dropping lines, from line {}",
                    run.first
                ));
                self.next_drop_notice = waker::now() + DROP_NOTICE_EVERY;
            }
            // The sink has said how it failed.
            (LossReason::Failed, _) => {}
            (_, Class::Refused | Class::Failed) => {
                self.stderr
                    .say(format_args!("line {}: {}", run.first, reason.reason()))
            }
            _ => {}
        }
        if let Some(spill) = &mut self.spill {
            spill.append(|buffer| buffer.extend_from_slice(&run.bytes));
        }
    }

    /// Writes out the log and the spill file. Once either has failed, this keeps failing.
    pub fn flush(&mut self) -> Result<()> {
        self.files().for_each(AppendFile::flush);
        self.files()
            .find_map(|file| file.error())
            .map_or(Ok(()), |error| Err(anyhow!(error)))
    }

    fn files(&mut self) -> impl Iterator<Item = &mut AppendFile> {
        self.spill
            .iter_mut()
            .chain(self.log.iter_mut().map(|log| &mut log.file))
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
            .say(self.progress.line(&self.tally, waker::now()));
    }

    /// Accounts for the whole run.
    pub fn finish(mut self, stop: Option<Stop>, input: InputEnd) -> Status {
        let complete = input == InputEnd::Complete;
        let cut_short = !complete || self.tally.undelivered > 0;
        let stop = match stop {
            // A reader that leaves once it has everything has stopped nothing.
            Some(Stop::ConsumerGone) if !cut_short => None,
            None if self.tally.left_unread => Some(Stop::ConsumerGone),
            stop => stop,
        };
        let mut status = match &stop {
            _ if self.flush().is_err() => Status::Error,
            Some(stop) => Status::of(stop),
            None if input == InputEnd::Failed => Status::Error,
            None => self.tally.status(),
        };
        self.tally.spilled = self.spill.as_ref().map(AppendFile::written);
        self.log
            .iter_mut()
            .for_each(|log| log.summary(&self.tally, complete, status));
        let mut causes = Vec::from_iter(stop.map(|stop| stop.to_string()));
        if let Err(error) = self.flush() {
            status = Status::Error;
            causes.push(error.to_string());
            causes.dedup();
        }

        status.insist();
        self.progress.clear();
        if status == Status::of(&Stop::ConsumerGone) {
            self.progress.is_on().then(|| self.stderr.say(&self.tally));
            return status;
        }
        causes.iter().for_each(|cause| self.stderr.say(cause));
        if self.progress.is_on() || status != Status::Success {
            self.stderr.say(&self.tally);
        } else if self.tally.dropped + self.tally.done_earlier > 0 {
            self.stderr.notice(&self.tally);
        }
        if cut_short || !causes.is_empty() {
            let resumable = self.log.as_ref().is_some_and(Log::is_resumable);
            self.stderr
                .say(self.tally.how_to_continue(complete, resumable));
        }
        status
    }
}
