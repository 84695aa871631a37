//! Turns events into counts, messages, the spill file and progress. It only listens.

mod drops;
mod ending;
mod file_starts;
mod files;
mod gauge;
mod job_messages;
mod progress;
mod tally;
mod throttling;

use anyhow::Result;

pub use ending::Estimate;
pub use file_starts::FileStarts;
pub use files::{FileOptions, Files, InUse};
pub use gauge::{Hold, InputSize, Position, Size};
pub use progress::Show;

use self::drops::Drops;
use self::gauge::Gauge;
use self::job_messages::JobMessages;
use self::progress::Progress;
use self::tally::Tally;
use self::throttling::Throttling;
use crate::control::Snapshot;
use crate::journal::batch::Resume;
use crate::model::chunk::Chunk;
use crate::model::event::{Event, Observer};
use crate::model::job::Job;
use crate::model::loss::{Class, LossReason};
use crate::model::outcome::Outcome;
use crate::os::clock;
use crate::os::stderr::Stderr;
use crate::pace::Time;
use crate::records::log;

pub struct Report {
    tally: Tally,
    files: Files,
    gauge: Gauge,
    drops: Drops,
    throttling: Throttling,
    job_messages: JobMessages,
    progress: Option<Progress>,
    pub file_starts: FileStarts,
    stderr: Stderr,
}

impl Observer for Report {
    fn emit(&mut self, event: Event) {
        match event {
            Event::Lost(lines, reason) => self.lost(lines, reason),
            Event::Succeeded(job) => {
                if let Some(spill) = &mut self.files.spill {
                    spill.mark_delivered(&job.line);
                }
            }
            Event::Failed(job, outcome) => self.failed(job, outcome),
            Event::LeftWaiting(job) => self.left_waiting(job),
            Event::MustWait(wait, cause, of_key) => {
                self.throttling
                    .paused(wait, cause, of_key.map(|(_, line)| line));
            }
            Event::Down(of_key) => self.throttling.down(of_key.map(|(_, line)| line)),
            Event::Up(of_key) => self.throttling.up(of_key.map(|(_, line)| line)),
            Event::Abandoned(line, after, cause) => self.throttling.abandoned(line, after, cause),
            Event::Pace(Some(pace), line) => self.throttling.slowed(pace, line),
            _ => {}
        }
        self.tally.count(event);
    }
}

impl Report {
    /// There is an `input_size` if the input is all regular files, or its size was given.
    pub fn new(files: Files, show: Show, input_size: Option<InputSize>, stderr: Stderr) -> Self {
        let now = clock::now();
        Self {
            tally: Tally::new(files.options.framing),
            gauge: Gauge::new(input_size, now),
            drops: Drops::new(files.options.schema.key_extractor(), stderr.clone()),
            throttling: Throttling::new(files.options.schema.key_extractor(), stderr.clone()),
            job_messages: JobMessages::new(files.options.schema.identifier(), stderr.clone()),
            progress: (show == Show::Progress).then(|| Progress::new(stderr.clone(), now)),
            file_starts: FileStarts::default(),
            files,
            stderr,
        }
    }

    /// Whether progress is shown on a row of the terminal.
    pub fn has_status_row(&self) -> bool {
        self.progress.as_ref().is_some_and(Progress::has_row)
    }

    fn failed(&mut self, job: &Job, outcome: &Outcome) {
        let mut message = outcome.to_string();
        if job.tries.attempts > 1 {
            message += &format!(", after {} attempts", job.tries.attempts);
        }
        match outcome {
            Outcome::OutputLost(_) => self.job_messages.print(&job.line, &message),
            _ => self.job_messages.add(&job.line, &message),
        }
    }

    /// Names a job that has failed so often that it, and not an outage, may be at fault.
    fn left_waiting(&mut self, job: &Job) {
        if let Some(retry) = job.retry.as_ref().filter(|_| job.tries.are_suspicious()) {
            let (cause, attempts) = (&retry.cause, job.tries.attempts);
            let message = format!("{cause}, after {attempts} attempts; it stays waiting");
            self.job_messages.print(&job.line, &message);
        }
    }

    fn lost(&mut self, lines: &Chunk, reason: LossReason) {
        if let Some(spill) = &mut self.files.spill {
            spill.mark_delivered(lines);
        }
        let number = lines.first;
        match (reason, reason.class()) {
            (_, Class::Skipped) => return,
            (LossReason::Overflow, _) if !self.tally.overflowed => {
                self.stderr
                    .say(format_args!("rate limit exceeded at line {number}"));
            }
            (_, Class::Dropped) => self.drops.add(lines),
            // How the command failed has been said already.
            (LossReason::Failed, _) => {}
            (LossReason::OutcomeUnknown, _) => self.job_messages.print(lines, reason.text()),
            (_, Class::Refused | Class::Failed) => self.job_messages.add(lines, reason.text()),
            _ => {}
        }
        self.files.add_loss(lines, reason);
    }

    /// Removes the last line read from the counts, as it has turned out to be incomplete.
    pub fn unread(&mut self, fragment: &Chunk) {
        self.tally.size_read -= fragment.size();
        self.tally.next_unread = fragment.first;
    }

    /// The key of a line, as the log quotes it.
    pub fn key_of(&self, line: &Chunk) -> Option<String> {
        let mut key = self.files.options.schema.key_extractor()?;
        Some(log::excerpt(key.find(line).ok()?).into())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.files.flush()
    }

    /// Brings progress up to date. Returns when to call again.
    pub fn show(&mut self, position: Position, now: Time) -> Time {
        self.gauge.update(&self.tally, position, now);
        // A wait for a quota is a surprise only if an earlier run or another process has spent it.
        let is_resumed = self.files.options.resume != Resume::No || self.files.is_queue();
        if position.is_shared || is_resumed {
            self.throttling.report_quota_wait(position, now);
        }
        let next_message = self
            .drops
            .print_if_due(now)
            .min(self.job_messages.print_if_due(now));
        let Some(progress) = &mut self.progress else {
            return next_message;
        };
        if now >= progress.due {
            progress.show(&self.gauge.snapshot(&self.tally, position, now), now);
        }
        progress.due.min(next_message)
    }

    pub fn snapshot(&mut self, position: Position, now: Time) -> Snapshot {
        self.gauge.update(&self.tally, position, now);
        self.gauge.snapshot(&self.tally, position, now)
    }

    pub fn status(&self, snapshot: Snapshot) {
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
}
