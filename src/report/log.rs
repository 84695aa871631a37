//! `--log`: one JSON object a line. `crate::resume` reads it back.

use std::fs::TryLockError;
use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use serde::Serialize;

use super::AppendFile;
use super::tally::Tally;
use crate::model::chunk::Run;
use crate::model::digest::Digest;
use crate::model::event::{Event, Outcome};
use crate::model::exit::Status;
use crate::model::loss::Class;
use crate::sink::command::Template;

pub const VERSION: u32 = 1;

/// A record quotes this many bytes of its line.
const EXCERPT: usize = 200;

pub struct Log {
    pub file: AppendFile,
    has_command: bool,
    /// Starts go to the disk itself, so that not even a power cut makes a line run twice.
    durable: bool,
    /// The last time written, in milliseconds, and its text.
    clock: (u128, String),
}

/// Adds members to the record that is being written.
struct Members<'a>(&'a mut Vec<u8>);

impl Members<'_> {
    /// Writing to memory cannot fail.
    fn add(&mut self, name: &str, value: impl Serialize) -> &mut Self {
        for part in [",\"", name, "\":"] {
            self.0.extend_from_slice(part.as_bytes());
        }
        let _ = serde_json::to_writer(&mut *self.0, &value);
        self
    }
}

impl Log {
    /// Takes the file for this run alone.
    pub fn lock(file: AppendFile) -> Result<Self> {
        if file.file.metadata()?.is_file()
            && matches!(file.file.try_lock(), Err(TryLockError::WouldBlock))
        {
            bail!("another leaky is using the log {}", file.path.display());
        }
        Ok(Self {
            file,
            has_command: false,
            durable: false,
            clock: Default::default(),
        })
    }

    pub fn begin(&mut self, limits: &str, command: Option<&Template>, durable: bool) {
        (self.has_command, self.durable) = (command.is_some(), durable);
        self.write("run", |record| {
            record.add("version", VERSION).add("limits", limits);
            if let Some(command) = command {
                record
                    .add("program", command.program())
                    .add("command", command.digest().to_string());
            }
        });
    }

    pub fn is_resumable(&self) -> bool {
        self.has_command
    }

    pub fn commit(&mut self) {
        if self.durable {
            self.file.sync();
        }
    }

    pub fn record(&mut self, event: Event) {
        let attempt = |record: &mut Members, run: &Run| {
            record
                .add("digest", format_args!("{}", Digest::of(run.text())))
                .add("attempt", run.attempts);
        };
        match event {
            Event::Read(_) | Event::Paused(_) => {}
            Event::Lost(_, reason) if reason.class() == Class::Skipped => {}
            Event::Accepted(run, wait) => self.about(run, "accepted", |record| {
                _ = record.add("wait", seconds(wait))
            }),
            Event::Lost(run, reason) => self.about(run, "rejected", |record| {
                _ = record.add("reason", reason.reason())
            }),
            Event::Released(run) => self.about(run, "released", |_| {}),
            Event::Started(run) => self.about(run, "started", |record| attempt(record, run)),
            Event::Finished(run, outcome) => self.about(run, "finished", |record| {
                attempt(record, run);
                match *outcome {
                    Outcome::Exited(code) => record.add("status", code),
                    Outcome::Killed(signal) => {
                        record.add("status", 128 + signal).add("signal", signal)
                    }
                    Outcome::Unfit(why) => record.add("status", 126).add("error", why),
                    Outcome::NotStarted => {
                        record.add("status", ()).add("error", outcome.to_string())
                    }
                };
            }),
        }
    }

    pub fn summary(&mut self, tally: &Tally, input_complete: bool, status: Status) {
        self.write("summary", |record| {
            record
                .add("read", tally.read)
                .add("delivered", tally.delivered)
                .add("dropped", tally.dropped)
                .add("refused", tally.refused)
                .add("failed", tally.failed)
                .add("undelivered", tally.undelivered)
                .add("skipped", tally.blank + tally.done_earlier)
                .add("spilled", tally.spilled.unwrap_or(0))
                .add("input_complete", input_complete)
                .add("continue_at", tally.continue_at(input_complete))
                .add("status", status.code());
        });
    }

    /// With a log, every run is one line.
    fn about(&mut self, run: &Run, event: &str, members: impl FnOnce(&mut Members)) {
        let text = run.text();
        self.write(event, |record| {
            record.add("id", run.first.0);
            members(record);
            record.add(
                "line",
                String::from_utf8_lossy(&text[..text.len().min(EXCERPT)]),
            );
            if text.len() > EXCERPT {
                record.add("bytes", text.len());
            }
        });
    }

    fn write(&mut self, event: &str, members: impl FnOnce(&mut Members)) {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if self.clock.0 != since_1970.as_millis() {
            let time = humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since_1970);
            self.clock = (since_1970.as_millis(), time.to_string());
        }
        self.file.append(|buffer| {
            let _ = write!(
                buffer,
                "{{\"event\":\"{event}\",\"time\":\"{}\"",
                self.clock.1
            );
            members(&mut Members(buffer));
            buffer.push(b'}');
        });
    }
}

fn seconds(wait: Duration) -> f64 {
    wait.as_millis() as f64 / 1000.0
}
