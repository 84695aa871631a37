//! `--log`: writes one JSON record a line for each event.

use std::borrow::Cow;
use std::time::SystemTime;

use anyhow::{Result, bail};
use serde::Serialize;

use super::append::AppendFile;
use super::log_format::{Kind, LineRecord, Record, Summary};
use crate::field::{Extractor, Identifier, Schema};
use crate::model::cause::Cause;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::digest::Digest;
use crate::model::event::{Disposition, Event};
use crate::model::exit::Status;
use crate::model::job::Job;
use crate::model::loss::{Class, LossReason};
use crate::model::outcome::{Outcome, Reply};
use crate::os::clock;
use crate::pace::{Key, POINT};
use crate::table::Table;
use crate::text::secret;
use crate::text::spelling::seconds;

/// A record quotes this many bytes of its line.
const MAX_EXCERPT: usize = 200;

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
    /// Whether its lines are jobs, which a person may want to cancel before they start.
    pub has_jobs: bool,
    /// The line number of the header that was logged last.
    header: Option<LineNumber>,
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
            has_jobs: false,
            header: None,
        })
    }

    pub fn record(&mut self, event: Event) {
        if self.file.has_failed() {
            return;
        }
        let record = match event {
            Event::Read(..) | Event::Succeeded(_) | Event::Failed(..) => return,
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
            Event::MustWait(wait, cause, of_key) => Record {
                wait: Some(seconds(wait)),
                reason: Some(cause.to_string().into()),
                ..self.about_far_side(Kind::Paused, of_key)
            },
            Event::Down(of_key) => self.about_far_side(Kind::Down, of_key),
            Event::Up(of_key) => self.about_far_side(Kind::Up, of_key),
            Event::Abandoned(..) | Event::LeftWaiting(_) | Event::ConsumerGone => return,
            Event::Pace(rate, line) => Record {
                event: Kind::Pace,
                rate,
                key: line.and_then(|line| self.key_of(line)).map(Cow::Owned),
                ..Record::default()
            },
            Event::Lost(
                _,
                LossReason::Blank | LossReason::DoneEarlier | LossReason::Superseded,
            ) => return,
            Event::Lost(lines, reason) => return self.write_losses(lines, reason),
            Event::Accepted(line, wait) if self.has_jobs => Record {
                wait: Some(seconds(wait)),
                ..self.about_job(Kind::Accepted, line)
            },
            Event::Accepted(lines, wait) => {
                return self.write_each(lines, Kind::Accepted, Some(seconds(wait)));
            }
            Event::Released(lines) => return self.write_each(lines, Kind::Released, None),
        };
        self.write(record);
    }

    /// Logs the start of a job's next attempt with what that is charged, so that a resumed run can
    /// count it against its limits.
    pub fn started(&mut self, job: &Job) {
        if !self.has_jobs {
            return;
        }
        self.write_header_above(&job.line);
        let record = Record {
            attempt: Some(job.tries.attempts.saturating_add(1)),
            retries_used: Some(job.tries.retries_used).filter(|&used| used > 0),
            key_digest: (job.key != Key::default()).then(|| job.key.into()),
            cost: (job.points > 0).then(|| job.points as f64 / POINT as f64),
            ..self.about_job(Kind::Started, &job.line)
        };
        self.write(record);
    }

    /// Logs that the attempt which [`Self::started`] has logged is not made.
    pub fn taken_back(&mut self, job: &Job) {
        if !self.has_jobs {
            return;
        }
        let cause = Cause::of(&Outcome::NotStarted, &Reply::default());
        let record = Record {
            attempt: Some(job.tries.attempts.saturating_add(1)),
            ..self.about_job(Kind::Finished, &job.line)
        };
        self.write(record.with_end(Some(&cause)));
    }

    pub fn launched(&mut self, job: &Job) {
        self.write(Record {
            event: Kind::Launched,
            id: Some(job.line.first.0),
            ..Record::default()
        });
    }

    pub fn finished(&mut self, job: &Job, failure: Option<&Cause>, disposition: Disposition) {
        let record = Record {
            attempt: Some(job.tries.attempts),
            retries_used: (disposition == Disposition::Retry).then_some(job.tries.retries_used),
            ..self.about_job(Kind::Finished, &job.line)
        };
        self.write(record.with_end(failure));
    }

    /// A record about the far side of one key, or else of all.
    fn about_far_side<'a>(&mut self, event: Kind, of_key: Option<(Key, &Chunk)>) -> Record<'a> {
        Record {
            event,
            key: of_key
                .and_then(|(_, line)| self.key_of(line))
                .map(Cow::Owned),
            key_digest: of_key.map(|(key, _)| key.into()),
            ..Record::default()
        }
    }

    /// A record about a job, with the digests and the `--id` that identify it.
    fn about_job<'a>(&mut self, event: Kind, line: &'a Chunk) -> Record<'a> {
        let id = self.identifier.id(line);
        Record {
            digest: Some(line.digest()),
            job: id.map(Digest::of),
            name: id.map(|id| excerpt(id).into_owned().into()),
            ..about(event, line.first, line.text())
        }
    }

    /// Logs the header of a line's table, once. A later run that is given an `--id` needs the
    /// header in order to find that column in the quoted lines.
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

    fn write_losses(&mut self, lines: &Chunk, reason: LossReason) {
        for line in lines.clone().into_lines() {
            // A repeated id names another line's job.
            let mut record = if self.has_jobs && reason != LossReason::IdRepeated {
                self.about_job(Kind::Rejected, &line)
            } else {
                about(Kind::Rejected, line.first, line.text())
            };
            record.reason = Some(reason.text().into());
            record.code = Some(reason.code());
            record.key = self.key_of(&line).map(Cow::Owned);
            record.unfit = (reason.class() == Class::Refused).then_some(true);
            self.write(record);
        }
    }

    fn write_each(&mut self, lines: &Chunk, event: Kind, wait: Option<f64>) {
        let time = timestamp();
        for (number, text) in lines.texts() {
            let record = LineRecord {
                event,
                time: &time,
                id: number.0,
                wait,
                line: &excerpt(text),
                bytes: length_if_cut(text),
            };
            append(&mut self.file, &record);
        }
    }

    pub fn write(&mut self, record: Record) {
        let record = Record {
            time: &timestamp(),
            ..record
        };
        append(&mut self.file, &record);
    }
}

fn timestamp() -> String {
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + clock::since_1970()).to_string()
}

fn append(file: &mut AppendFile, record: &impl Serialize) {
    file.append(|buffer| {
        // Writing to memory cannot fail.
        let _ = serde_json::to_writer(buffer, record);
    });
}

fn length_if_cut(text: &[u8]) -> Option<u64> {
    (text.len() > MAX_EXCERPT).then_some(text.len() as u64)
}

/// A record about one line.
fn about(event: Kind, number: LineNumber, text: &[u8]) -> Record<'_> {
    Record {
        event,
        id: Some(number.0),
        line: Some(excerpt(text)),
        bytes: length_if_cut(text),
        ..Record::default()
    }
}

/// The start of a line, as a record quotes it.
pub fn excerpt(text: &[u8]) -> Cow<'_, str> {
    // Most lines are short and valid UTF-8, and need no copy.
    if text.len() <= MAX_EXCERPT
        && let Ok(text) = str::from_utf8(text)
    {
        return secret::hide_passwords(text.into());
    }
    // A password that begins in the excerpt may end after it.
    let surroundings = secret::start_with_whole_logins(text, 5 * MAX_EXCERPT);
    let mut shown = secret::hide_passwords(String::from_utf8_lossy(surroundings));
    if shown.len() > MAX_EXCERPT {
        shown = String::from_utf8_lossy(&shown.as_bytes()[..MAX_EXCERPT])
            .into_owned()
            .into();
    }
    shown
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
