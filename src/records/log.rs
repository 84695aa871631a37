//! `--log`: writes one JSON record a line for each event.

use std::borrow::Cow;
use std::time::SystemTime;

use anyhow::{Result, bail};

use super::append::AppendFile;
use super::log_format::{Kind, Record, Summary};
use crate::field::{Extractor, Identifier, Schema};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::digest::Digest;
use crate::model::event::Event;
use crate::model::exit::Status;
use crate::model::job::Job;
use crate::model::loss::{Class, LossReason};
use crate::model::outcome::Outcome;
use crate::model::outcome::{Failure, Reply};
use crate::os::clock;
use crate::pace::{Key, POINT};
use crate::table::Table;
use crate::text::secret;
use crate::text::spelling::seconds;

/// A record quotes this many bytes of its line.
const EXCERPT: usize = 200;

/// What the log says about the command. Its arguments may hold secrets, and are left out.
#[derive(Clone)]
pub struct CommandId {
    pub program: String,
    pub digest: Digest,
}

pub struct Log {
    pub file: AppendFile,
    key: Option<Extractor>,
    identifier: Identifier,
    table: Table,
    /// The line number of the header that was logged last.
    header: Option<LineNumber>,
    /// The time of the last record, in milliseconds since 1970, and as text.
    millis: u128,
    time: String,
}

impl Log {
    /// Takes the file for this run alone.
    pub fn lock(file: AppendFile, schema: &Schema) -> Result<Self> {
        if !file.lock() {
            bail!("another leaky is using the log {}", file.path.display());
        }
        Ok(Self {
            file,
            key: schema.key_extractor(),
            identifier: schema.identifier(),
            table: schema.table.clone(),
            header: None,
            millis: 0,
            time: String::new(),
        })
    }

    pub fn record(&mut self, event: Event) {
        if self.file.has_failed() {
            return;
        }
        let record = match event {
            Event::Read(..) | Event::GaveUp(..) => return,
            Event::Paused => Record {
                event: Kind::Paused,
                ..Record::default()
            },
            Event::Unpaused => Record {
                event: Kind::Unpaused,
                ..Record::default()
            },
            Event::LimitsChanged(rules) => Record {
                event: Kind::Changed,
                limits: Some(rules.to_string().into()),
                ..Record::default()
            },
            Event::JobsChanged(caps) => Record {
                event: Kind::Changed,
                jobs: Some(caps.overall),
                jobs_per_key: Some(caps.per_key).filter(|&cap| cap != usize::MAX),
                ..Record::default()
            },
            Event::MustWait(wait, cause, line) => Record {
                event: Kind::Paused,
                wait: Some(seconds(wait)),
                reason: Some(cause.to_string().into()),
                key: line.and_then(|line| self.key_of(line)).map(Cow::Owned),
                ..Record::default()
            },
            Event::Pace(rate, line) => Record {
                event: Kind::Pace,
                rate,
                key: line.and_then(|line| self.key_of(line)).map(Cow::Owned),
                ..Record::default()
            },
            Event::Lost(_, reason) if reason.class() == Class::Skipped => return,
            Event::Lost(lines, reason) => return self.write_losses(lines, reason),
            Event::Accepted(lines, wait) => {
                return self.write_each(lines, Kind::Accepted, Some(seconds(wait)));
            }
            Event::Released(lines) => return self.write_each(lines, Kind::Released, None),
            Event::Started(job) => {
                self.write_header_above(&job.line);
                Record {
                    job: self.id_of(job),
                    ..started(job)
                }
            }
            Event::Finished(job, outcome, reply) => Record {
                job: self.id_of(job),
                ..finished(job, outcome, reply)
            },
        };
        self.write(record);
    }

    fn id_of(&mut self, job: &Job) -> Option<Digest> {
        self.identifier.id(&job.line).map(Digest::of)
    }

    /// A later run that is given an `--id` needs the header in order to find it in the quoted lines.
    fn write_header_above(&mut self, line: &Chunk) {
        let Some(header) = self.table.header_above(line.first) else {
            return;
        };
        if self.header != Some(header.first) {
            self.header = Some(header.first);
            self.write(Record {
                event: Kind::Header,
                line: Some(String::from_utf8_lossy(header.text())),
                ..Record::default()
            });
        }
    }

    fn key_of(&mut self, line: &Chunk) -> Option<String> {
        let key = self.key.as_mut()?.find(line).ok()?;
        Some(excerpt(key).into_owned())
    }

    pub fn end(&mut self, summary: Summary, status: Status) {
        self.write(Record {
            event: Kind::Summary,
            status: Some(Some(status.code().into())),
            summary: Some(summary),
            ..Record::default()
        });
    }

    fn read_clock(&mut self) {
        let since_1970 = clock::since_1970();
        if self.millis != since_1970.as_millis() {
            self.millis = since_1970.as_millis();
            self.time =
                humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since_1970).to_string();
        }
    }

    fn write_losses(&mut self, lines: &Chunk, reason: LossReason) {
        for line in lines.clone().into_lines() {
            let record = Record {
                reason: Some(reason.text().into()),
                key: self.key_of(&line).map(Cow::Owned),
                ..about(Kind::Rejected, line.first, line.text())
            };
            self.write(record);
        }
    }

    fn write_each(&mut self, lines: &Chunk, event: Kind, wait: Option<f64>) {
        for (number, text) in lines.texts() {
            self.write(Record {
                wait,
                ..about(event, number, text)
            });
        }
    }

    pub fn write(&mut self, record: Record) {
        self.read_clock();
        let record = Record {
            time: &self.time,
            ..record
        };
        self.file.append(|buffer| {
            // Writing to memory cannot fail.
            let _ = serde_json::to_writer(buffer, &record);
        });
    }
}

/// A record about one line.
fn about(event: Kind, number: LineNumber, text: &[u8]) -> Record<'_> {
    Record {
        event,
        id: Some(number.0),
        line: Some(excerpt(text)),
        bytes: (text.len() > EXCERPT).then_some(text.len() as u64),
        ..Record::default()
    }
}

/// The start of a line, as a record quotes it.
pub fn excerpt(text: &[u8]) -> Cow<'_, str> {
    // Most lines are quoted as they are, which is quicker to check than to do.
    if text.len() <= EXCERPT
        && let Ok(text) = str::from_utf8(text)
    {
        return secret::hide_passwords(text.into());
    }
    // A password that begins in the excerpt may end after it.
    let surroundings = secret::start_with_whole_logins(text, 5 * EXCERPT);
    let mut shown = secret::hide_passwords(String::from_utf8_lossy(surroundings));
    if shown.len() > EXCERPT {
        shown = String::from_utf8_lossy(&shown.as_bytes()[..EXCERPT])
            .into_owned()
            .into();
    }
    shown
}

/// A start records what it was charged, so that a resumed run can count it against its limits.
fn started(job: &Job) -> Record<'_> {
    let mut record = about_attempt(Kind::Started, job);
    if job.key != Key::default() {
        record.key_digest = Some(job.key.into());
    }
    if job.points > 0 {
        record.cost = Some(job.points as f64 / POINT as f64);
    }
    record
}

fn about_attempt(event: Kind, job: &Job) -> Record<'_> {
    Record {
        digest: Some(job.line.digest()),
        attempt: Some(job.attempts),
        ..about(event, job.line.first, job.line.text())
    }
}

fn finished<'a>(job: &'a Job, outcome: &Outcome, reply: Reply) -> Record<'a> {
    let mut record = about_attempt(Kind::Finished, job);
    record.status = Some(outcome.status());
    record.http = reply.http;
    record.throttled = Failure::of(outcome, reply)
        .is_some_and(Failure::is_throttled)
        .then_some(true);
    record.timeout = (*outcome == Outcome::TimedOut).then_some(true);
    match outcome {
        Outcome::Exited(_) => {}
        Outcome::Killed(signal) => record.signal = Some(*signal),
        _ => record.error = Some(outcome.to_string().into()),
    }
    record
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_of_any_length_stays_out_of_the_log() {
        let url = format!("https://user:{}@host", "secret".repeat(500));
        assert_eq!(excerpt(url.as_bytes()), "https://user:***@host");
    }
}
