//! Turns events into counts, messages, the log, the spill file and progress.

mod append;
mod complaints;
mod drops;
mod files;
mod gauge;
mod log;
mod progress;
mod record;
mod replay;
mod spill;
mod tally;
mod throttling;

use std::io::Write;
use std::time::Duration;

use anyhow::Result;

pub use files::{FileOptions, Files, InUse};
pub use gauge::{Hold, Position};
pub use log::CommandId;
pub use progress::Show;

use self::complaints::Complaints;
use self::drops::Drops;
use self::gauge::{Extent, Gauge};
use self::progress::Progress;
use self::spill::Spill;
use self::tally::Tally;
use self::throttling::Throttling;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Observer, Outcome};
use crate::model::exit::{InputEnd, Status, Stop};
use crate::model::job::Job;
use crate::model::loss::{Class, LossReason};
use crate::model::snapshot::Snapshot;
use crate::model::spelling::{self, Clock};
use crate::os::clock;
use crate::os::stderr::Stderr;
use crate::pace::{Charge, Rule, Time, Unit};

/// What a dry run has found.
pub struct Estimate {
    pub takes: Duration,
    /// The rule that caused the most waiting, if there was any.
    pub binding: Option<Rule>,
}

pub struct Report {
    tally: Tally,
    files: Files,
    gauge: Gauge,
    drops: Drops,
    throttling: Throttling,
    complaints: Complaints,
    progress: Option<Progress>,
    stderr: Stderr,
}

impl Observer for Report {
    fn emit(&mut self, event: Event) {
        match event {
            Event::Lost(lines, reason) => self.lost(lines, reason),
            Event::Finished(job, &Outcome::SUCCESS, _) => {
                if let Some(spill) = &mut self.files.spill {
                    spill.settle(&job.line);
                }
            }
            Event::GaveUp(job, outcome) => self.gave_up(job, outcome),
            Event::Paused(pause, cause, line) => self.throttling.paused(pause, cause, line),
            Event::Pace(Some(pace), line) => self.throttling.slowed(pace, line),
            _ => {}
        }
        self.tally.count(event);
        if let Some(log) = &mut self.files.log {
            log.record(event);
        }
        if let Some(queue) = &mut self.files.queue {
            queue.record(event);
        }
    }

    fn announce(&mut self, lines: &mut dyn Iterator<Item = (LineNumber, Charge)>) -> Result<()> {
        let Some(queue) = &mut self.files.queue else {
            return Ok(());
        };
        for (id, charge) in lines {
            queue.start(id, 1, charge);
        }
        queue.sync()
    }

    fn sync(&mut self) -> Result<()> {
        self.files.sync()
    }
}

impl Report {
    /// The input has an `extent` if the input is all regular files.
    pub fn new(files: Files, show: Show, extent: Option<Extent>, stderr: Stderr) -> Self {
        let now = clock::now();
        Self {
            tally: Tally::new(files.options.format.framing),
            gauge: Gauge::new(extent, now),
            drops: Drops::new(files.options.schema.key_extractor(), stderr.clone()),
            throttling: Throttling::new(files.options.schema.key_extractor(), stderr.clone()),
            complaints: Complaints::new(files.options.schema.identifier(), stderr.clone()),
            progress: (show == Show::Progress).then(|| Progress::new(stderr.clone(), now)),
            files,
            stderr,
        }
    }

    /// Whether progress is shown on a row of the terminal.
    pub fn has_status_row(&self) -> bool {
        self.progress.as_ref().is_some_and(Progress::has_row)
    }

    fn gave_up(&mut self, job: &Job, outcome: &Outcome) {
        let mut message = outcome.to_string();
        if job.attempts > 1 {
            message += &format!(", after {} attempts", job.attempts);
        }
        match outcome {
            Outcome::OutputLost(_) => self.complaints.name(&job.line, &message),
            _ => self.complaints.add(&job.line, &message),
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
            (_, Class::Dropped) => self.drops.add(lines),
            // How the command failed has been said already.
            (LossReason::Failed, _) => {}
            (LossReason::OutcomeUnknown, _) => self.complaints.name(lines, reason.text()),
            (_, Class::Refused | Class::Failed) => self.complaints.add(lines, reason.text()),
            _ => {}
        }
        self.files.add_loss(lines, reason);
    }

    pub fn flush(&mut self) -> Result<()> {
        self.files.flush()
    }

    /// Brings progress up to date. Returns when to call again.
    pub fn show(&mut self, position: Position, now: Time) -> Time {
        self.gauge.update(&self.tally, position, now);
        let next_mark = self.drops.tell(now).min(self.complaints.tell(now));
        let Some(progress) = &mut self.progress else {
            return next_mark;
        };
        if now >= progress.due {
            progress.show(&self.gauge.snapshot(&self.tally, position, now), now);
        }
        progress.due.min(next_mark)
    }

    pub fn snapshot(&mut self, mut position: Position, now: Time) -> Snapshot {
        if let Some(queue) = &self.files.queue {
            position.waiting = position.waiting.max(queue.waiting());
        }
        self.gauge.update(&self.tally, position, now);
        self.gauge.snapshot(&self.tally, position, now)
    }

    pub fn status(&mut self, position: Position, now: Time) {
        let snapshot = self.snapshot(position, now);
        self.stderr.say(snapshot);
    }

    pub fn clear_progress(&mut self) {
        if let Some(progress) = &mut self.progress {
            progress.clear();
        }
    }

    /// Notes that the process has been stopped until now.
    pub fn continued(&mut self, now: Time) {
        self.gauge.skip_to(now);
        self.resized();
    }

    pub fn resized(&mut self) {
        if let Some(progress) = &mut self.progress {
            progress.refresh();
        }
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
            None => self.tally.status(input),
        };
        let mut causes = Vec::from_iter(stop.as_ref().map(Stop::to_string));
        if let Err(error) = self.close_files(input, status) {
            if !matches!(stop, Some(Stop::Signal(_))) {
                status = Status::Error;
            }
            causes.push(error.to_string());
            causes.dedup();
        }

        self.clear_progress();
        self.drops.finish();
        self.complaints.tell(Time::NEVER);
        if status == Status::of(&Stop::ConsumerGone) {
            self.summarize(self.tally.dropped > 0);
            return status;
        }
        for cause in &causes {
            self.stderr.say(cause);
        }
        if status != Status::Success && self.progress.is_none() {
            self.stderr.say(&self.tally);
        } else {
            self.summarize(self.tally.dropped + self.tally.done_earlier > 0);
        }
        if self.files.queue.is_some() {
            self.stderr
                .say("the undelivered jobs stay in the queue, for the next worker");
        } else if is_cut_short || !causes.is_empty() {
            self.advise(input);
        } else if self.tally.size_read.lines == 0 && self.files.options.command.is_some() {
            self.stderr.notice(
                "no line came, so the command did not run: it runs once for each line of input",
            );
        }
        status
    }

    /// Gives the estimate of a dry run. It goes to stderr if stdout has had the commands.
    pub fn finish_dry_run(mut self, estimate: Result<Estimate, Stop>, input: InputEnd) -> Status {
        self.complaints.tell(Time::NEVER);
        let Estimate { takes, binding } = match estimate {
            Ok(estimate) => estimate,
            Err(stop) => {
                if !matches!(stop, Stop::ConsumerGone) {
                    self.stderr.say(&stop);
                }
                return Status::of(&stop);
            }
        };
        if input == InputEnd::Failed || input == InputEnd::Refused {
            return self.tally.status(input);
        }
        let (count, noun) = (self.tally.delivered, self.tally.noun());
        let plural = if count == 1 { "" } else { "s" };
        let seconds = takes.as_secs_f64();
        let binding = binding.map_or("no limit".into(), |rule| spelling::rule(&rule));
        let decimals = if seconds < 100.0 { 2 } else { 1 };
        let text = format!(
            "{count} {noun}{plural} would take {seconds:.decimals$} s ({}); {binding} binds",
            Clock(seconds)
        );
        if self.files.options.command.is_some() {
            self.stderr.say(text);
        } else {
            let _ = writeln!(std::io::stdout(), "leaky: {text}");
        }
        if count < self.tally.size_read.lines {
            self.stderr
                .notice(format_args!("if it were run: {}", self.tally));
        }
        self.tally.status(input)
    }

    /// Gives the counts under `--progress`, and otherwise as a notice if they are `of_interest`.
    fn summarize(&self, of_interest: bool) {
        if self.progress.is_some() {
            self.stderr.say(&self.tally);
            let counts_bytes = self.files.options.rules.count(Unit::Bytes);
            self.stderr
                .say(self.gauge.summary(&self.tally, counts_bytes, clock::now()));
        } else if of_interest {
            self.stderr.notice(&self.tally);
        }
    }

    fn close_files(&mut self, input: InputEnd, mut status: Status) -> Result<()> {
        if self.flush().is_err() {
            status = Status::Error;
        }
        self.tally.spilled = self.files.spill.as_ref().map(Spill::count);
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
        let noun = tally.noun();
        let mut advice = String::from(match input {
            InputEnd::Complete => "the input was read to its end",
            _ => "the input was not read to its end",
        });
        if let Some(line) = tally.continue_at(input) {
            advice += &format!("; continue at {noun} {line}");
            if tally.last_delivered > line {
                advice += " (some later lines were delivered)";
            }
            if self.files.is_resumable() {
                advice += ", by running again with --resume";
            } else if tally.undelivered > 0 && tally.spilled >= Some(tally.undelivered) {
                advice += &format!(", or with the spilled {noun}s");
                if input != InputEnd::Complete {
                    advice += &format!(" and then {noun} {}", tally.next_unread);
                }
            }
        }
        self.stderr.say(advice);
    }
}
