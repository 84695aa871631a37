//! Rebuilds a batch's history, by making each move that its log records.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::history::{BatchJob, History};
use crate::field::{Identifier, Schema};
use crate::journal::life::{JobState, Life, Move};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::digest::{Digest, Identity};
use crate::model::framing::Framing;
use crate::model::job::AttemptCounts;
use crate::records::log_format::{Kind, Record, VERSION};
use crate::records::log_reader;
use crate::records::results::ResultsMark;
use crate::table::{Header, Headers};

const NOT_CANCELLED: [JobState; 4] = [
    JobState::Waiting,
    JobState::Running,
    JobState::Failed,
    JobState::Unknown,
];

pub struct Replay<'a> {
    schema: &'a Schema,
    id_field: Option<&'a str>,
    /// Finds ids in the lines that the log quotes.
    identifier: Identifier,
    /// The run being read had the same `--id` as `id_field`, so the ids in its records can be used.
    has_same_id: bool,
    pub history: History,
    /// The jobs that the run being read has started, until they succeed or it ends.
    pub started: HashMap<LineNumber, BatchJob>,
    /// Where each run so far put its results.
    pub marks: Vec<Option<ResultsMark>>,
}

impl<'a> Replay<'a> {
    pub fn new(schema: &'a Schema, id_field: Option<&'a str>) -> Self {
        Self {
            schema,
            id_field,
            identifier: schema.identifier(),
            has_same_id: false,
            history: History::default(),
            started: HashMap::new(),
            marks: Vec::new(),
        }
    }

    pub fn follow(&mut self, record: &Record) -> Result<()> {
        let followed = match record.event {
            Kind::Run => return self.begin_run(record),
            Kind::Header => self.read_header(record),
            Kind::Started => self.start(record),
            Kind::Finished => self.finish(record),
            Kind::Recovered => self.move_between_runs(record, end_in(record)),
            Kind::Retried => self.move_between_runs(record, Move::Retry),
            Kind::Cancelled => self.move_between_runs(record, Move::Cancel),
            Kind::Confirmed => self.move_between_runs(record, Move::Confirm),
            _ => Some(()),
        };
        followed.context(log_reader::Damaged)
    }

    fn begin_run(&mut self, record: &Record) -> Result<()> {
        ensure!(
            record.version.is_some_and(|version| version <= VERSION),
            "it is from a newer leaky"
        );
        self.end_run();
        self.has_same_id = record.id_field.as_deref() == self.id_field;
        self.marks.push(record.results.clone());
        Ok(())
    }

    pub fn end_run(&mut self) {
        for job in std::mem::take(&mut self.started).into_values() {
            self.history.add(job);
        }
    }

    fn read_header(&mut self, record: &Record) -> Option<()> {
        let schema = self.schema.fresh();
        if schema.table.headers == Headers::Present {
            let header = as_line(record.line.as_ref()?);
            let table = &schema.table;
            table.add(Header::new(&header, table.delimiter));
            self.identifier = schema.identifier();
        }
        Some(())
    }

    /// The job that a record is about, as if it were new.
    pub fn job_in(&mut self, record: &Record) -> Option<BatchJob> {
        let id = record.job.filter(|_| self.has_same_id);
        let name = id.and_then(|id| record.name.as_deref().or_else(|| find_name(record, id)));
        Some(BatchJob {
            identity: Identity {
                text: record.digest?,
                id: id.or_else(|| self.id_in_quoted_line(record)),
            },
            life: Life::default(),
            line: LineNumber(record.id?),
            run: self.marks.len().checked_sub(1)?,
            name: name.map(String::from),
            excerpt: record.line.as_deref().map(String::from),
        })
    }

    /// Finds the id of a job that ran under another `--id`, or none, if its record shows enough.
    fn id_in_quoted_line(&mut self, record: &Record) -> Option<Digest> {
        self.schema.id.as_ref()?;
        if self.identifier.is_whole_line() {
            return record.digest;
        }
        let quoted = record.line.as_ref()?;
        let line = as_line(quoted);
        let id = self.identifier.id(&line)?.to_vec();
        if Some(line.digest()) != record.digest {
            // The quote is cut short or has been changed. The id counts only if it stays the same
            // when other text stands in those places.
            let altered = quoted.replace("***", "x").replace('\u{FFFD}', "x");
            let longer = as_line(&format!("{altered}x"));
            if self.identifier.id(&longer) != Some(&id) {
                return None;
            }
        }
        Some(Digest::of(&id))
    }

    fn start(&mut self, record: &Record) -> Option<()> {
        let mut job = self.job_in(record)?;
        let attempts = record.attempt?.saturating_sub(1);
        let earlier = match self.started.remove(&job.line) {
            // A later attempt continues an occurrence that an earlier run has left.
            None if attempts > 0 => {
                let queries = [
                    (&[JobState::Waiting][..], Some(attempts)),
                    (&NOT_CANCELLED, Some(attempts)),
                    (&NOT_CANCELLED, None),
                ];
                queries.into_iter().find_map(|(states, attempts)| {
                    (self.history).remove(job.identity, states, attempts, None, |_| true)
                })
            }
            earlier => earlier,
        };
        if let Some(mut earlier) = earlier {
            earlier.life.apply(Move::CutOff);
            job.life.cause = earlier.life.cause;
        }
        job.life.tries = AttemptCounts {
            attempts,
            retries_used: record.retries_used.unwrap_or(0),
        };
        job.life.apply(Move::Start);
        self.started.insert(job.line, job);
        Some(())
    }

    fn finish(&mut self, record: &Record) -> Option<()> {
        let line = LineNumber(record.id?);
        // Somebody may have cut the start out of the log.
        if !self.started.contains_key(&line) {
            self.start(record)?;
        }
        let job = self.started.get_mut(&line)?;
        job.life.apply(end_in(record));
        if job.life.state == JobState::Ok {
            self.history.add(self.started.remove(&line)?);
        }
        Some(())
    }

    /// Makes a move with the occurrence that the record describes. Among equal lines, the state
    /// that it had before, which is the record's reason, tells which one is meant.
    fn move_between_runs(&mut self, record: &Record, step: Move) -> Option<()> {
        self.end_run();
        let (new, attempts) = (self.job_in(record)?, record.attempt?);
        let make = |life: &mut Life| {
            if record.event != Kind::Recovered {
                life.apply(Move::CutOff);
            }
            // A job that waited for a retry counts as failed under options that allow none.
            if record.event == Kind::Retried
                && let Some(cause) = life.cause.clone()
            {
                life.apply(Move::Fail(*cause));
            }
            life.apply(step.clone())
        };
        let has_state = |state: JobState| record.reason.as_deref() == Some(&state.to_string());
        let was = JobState::ALL.into_iter().find(|&state| has_state(state));
        let possible = match was {
            Some(JobState::Cancelled) => &[JobState::Cancelled][..],
            _ => &NOT_CANCELLED,
        };
        let alike = match was {
            Some(JobState::Unknown) => &[JobState::Unknown, JobState::Running],
            Some(ref state) => std::slice::from_ref(state),
            None => possible,
        };
        let queries = [(alike, Some(new.line)), (alike, None), (possible, None)];
        let found = queries.into_iter().find_map(|(states, line)| {
            let fits = |it: &BatchJob| make(&mut it.life.clone());
            (self.history).remove(new.identity, states, Some(attempts), line, fits)
        });
        let mut job = found.unwrap_or(new);
        make(&mut job.life);
        self.history.add(job);
        Some(())
    }
}

/// Finds a job's id among the words of its quoted line, since 0.2.0 logged only the id's digest.
fn find_name<'a>(record: &'a Record, id: Digest) -> Option<&'a str> {
    let line = record.line.as_deref()?;
    let words = line.split([' ', '\t', ',', ';', '|', '"', ':', '}']);
    words
        .chain([line])
        .find(|word| Digest::of(word.as_bytes()) == id)
}

fn as_line(text: &str) -> Chunk {
    Chunk::new(format!("{text}\n").into(), LineNumber(1), Framing::Record)
}

fn end_in(record: &Record) -> Move {
    match (record.status.flatten(), record.retries_used) {
        (None, _) => Move::TakeBack,
        (Some(0), _) => Move::Succeed,
        (_, Some(used)) => Move::FailForNow(record.cause(), used),
        (_, None) => Move::Fail(record.cause()),
    }
}
