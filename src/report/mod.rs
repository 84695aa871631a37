//! Turns events into counts, messages, the log, the spill file and progress.

mod append;
mod log;
mod progress;
mod tally;

use std::time::Duration;

use anyhow::{Result, anyhow};

pub use append::AppendFile;
pub use log::{Log, VERSION as LOG_VERSION};
pub use progress::{Holdup, Progress};

use self::tally::Tally;
use crate::bucket::InputEnd;
use crate::event::{Event, Observer};
use crate::exit::{Status, Stop};
use crate::fate::{Class, Fate};
use crate::line::Run;
use crate::pace::Time;
use crate::stderr::Stderr;
use crate::wake;

const DROP_NOTICE_EVERY: Duration = Duration::from_secs(60);

pub struct Report {
    tally: Tally,
    log: Option<Log>,
    spill: Option<AppendFile>,
    progress: Progress,
    stderr: Stderr,
    next_drop_notice: Time,
}

impl Observer for Report {
    #[inline]
    fn emit(&mut self, event: Event) {
        if let Event::Lost(run, fate) = event {
            self.lost(run, fate);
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
        Self { tally: Tally::default(), log, spill, progress, stderr, next_drop_notice: Time::ZERO }
    }

    fn lost(&mut self, run: &Run, fate: Fate) {
        match (fate, fate.class()) {
            (_, Class::Skipped) => return,
            (Fate::Overflow, _) if !self.tally.overflowed => {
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
                self.next_drop_notice = wake::now() + DROP_NOTICE_EVERY;
            }
            // The sink has said how it failed.
            (Fate::Failed, _) => {}
            (_, Class::Refused | Class::Failed) => {
                self.stderr.say(format_args!("line {}: {}", run.first, fate.reason()))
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
        self.files().find_map(|file| file.error()).map_or(Ok(()), |error| Err(anyhow!(error)))
    }

    /// Makes sure that what has been logged would be there for `--resume`.
    pub fn commit(&mut self) -> Result<()> {
        self.log.iter_mut().for_each(Log::commit);
        self.flush()
    }

    fn files(&mut self) -> impl Iterator<Item = &mut AppendFile> {
        self.spill.iter_mut().chain(self.log.iter_mut().map(|log| &mut log.file))
    }

    /// Brings progress up to date. Returns when to call again.
    pub fn show(&mut self, now: Time, waiting: u64, holdup: Holdup) -> Time {
        if self.tally.dropped > self.tally.dropped_at_last_look && now >= self.next_drop_notice {
            self.stderr.notice(format_args!("{} lines dropped so far", self.tally.dropped));
            self.next_drop_notice = now + DROP_NOTICE_EVERY;
        }
        self.tally.dropped_at_last_look = self.tally.dropped;
        self.progress.update(&self.tally, now, waiting, holdup)
    }

    pub fn pausing(&self, pause: Duration) {
        self.stderr
            .notice(format_args!("pausing for {:.1} s, as Retry-After asks", pause.as_secs_f64()));
    }

    pub fn status(&mut self) {
        self.stderr.say(self.progress.line(&self.tally, wake::now()));
    }

    /// Accounts for the whole run.
    pub fn finish(mut self, stop: Option<Stop>, input: InputEnd) -> Status {
        // A reader that leaves once it has everything has cut nothing short.
        let all_done = input == InputEnd::Complete && self.tally.undelivered == 0;
        let stop = stop.filter(|stop| !(all_done && matches!(stop, Stop::ReaderGone)));
        self.files().for_each(AppendFile::flush);
        self.tally.spilled = self.spill.as_ref().map(AppendFile::written);
        let failure = |report: &mut Self| report.flush().err().map(Stop::Error);
        let file_failure = failure(&mut self);
        let status = match file_failure.as_ref().or(stop.as_ref()) {
            Some(stop) => Status::of(stop),
            None if input == InputEnd::Failed => Status::Error,
            None => self.tally.status(),
        };
        let complete = input == InputEnd::Complete;
        if let Some(log) = &mut self.log {
            log.summary(&self.tally, complete, status);
        }
        let file_failure = failure(&mut self);
        self.progress.clear();

        let silent = file_failure.is_none() && matches!(stop, Some(Stop::ReaderGone));
        let mut causes: Vec<_> = stop.iter().chain(&file_failure).map(Stop::to_string).collect();
        causes.dedup();
        causes.iter().filter(|_| !silent).for_each(|cause| self.stderr.say(cause));
        let early = !causes.is_empty() || !all_done;
        if self.progress.is_on() || !silent && (early || status != Status::Success) {
            self.stderr.say(&self.tally);
        } else if !silent && self.tally.dropped + self.tally.done_earlier > 0 {
            self.stderr.notice(&self.tally);
        }
        if early && !silent {
            self.stderr.say(
                self.tally
                    .how_to_continue(complete, self.log.as_ref().is_some_and(Log::is_resumable)),
            );
        }
        file_failure.map_or(status, |failure| Status::of(&failure))
    }
}
