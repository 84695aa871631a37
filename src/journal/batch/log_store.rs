//! A batch's log as `leaky status`, `retry` and `cancel` use it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::history::{BatchJob, History};
use super::overview::{self, Overview};
use crate::field::Schema;
use crate::journal::life::{JobState, Life, Move};
use crate::journal::locks::Survivor;
use crate::journal::settling::{Counts, JobStore, Listed};
use crate::model::chunk::LineNumber;
use crate::model::digest::{Digest, Identity};
use crate::model::framing::Framing;
use crate::records::append::AppendFile;
use crate::records::log::Log;
use crate::records::log_format::Kind;

/// In a batch with `--id`, a job whose id is not known is called this, and then its line number.
const LINE_PREFIX: &str = "line-";

pub struct LogStore {
    /// This is there if jobs are to be changed.
    log: Option<Log>,
    /// What is left of the history: the jobs that have succeeded.
    done: History,
    done_lines: HashSet<LineNumber>,
    has_ids: bool,
    /// The other jobs, in the order of their lines.
    jobs: Vec<Numbered>,
}

struct Numbered {
    job: BatchJob,
    /// Its line in the last run, if that run got as far as reading it.
    last_line: Option<LineNumber>,
    has_survivor: bool,
}

impl LogStore {
    pub fn look_at(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let is_in_use = file.try_lock_shared().is_err();
        drop(file);
        Self::read(path, None, is_in_use)
    }

    /// Takes the log, so that no run starts while its jobs are changed.
    pub fn take(path: &Path) -> Result<Self> {
        let context = || format!("cannot open {}", path.display());
        path.metadata().with_context(context)?;
        let file = AppendFile::open(path, Framing::Newline).with_context(context)?;
        let log = Log::lock(file, &Schema::default())?;
        Self::read(path, Some(log), false)
    }

    fn read(path: &Path, log: Option<Log>, is_in_use: bool) -> Result<Self> {
        let overview = overview::read(path, is_in_use);
        let overview = overview.with_context(|| format!("cannot read {}", path.display()))?;
        let Overview {
            mut history,
            last_run,
            unstarted,
            done_lines,
            id_field,
        } = overview;
        let last_run = last_run.context("that is not the log of a batch of commands")?;

        let mut jobs = Vec::new();
        let survivors = Survivor::find(path);
        let mut add = |job: BatchJob, last_line| {
            let has_survivor = job.life.state == JobState::Unknown
                && survivors.iter().any(|survivor| survivor.line == job.line);
            jobs.push(Numbered {
                job,
                last_line,
                has_survivor,
            });
        };
        // The last run gives new numbers to the jobs that it read and did not start.
        let (started, mut earlier): (Vec<_>, Vec<_>) = history
            .extract(|_| true)
            .into_iter()
            .partition(|job| job.run == last_run);
        let taken_lines: HashSet<_> = started.iter().map(|job| job.line).collect();
        for job in started {
            add(job.clone(), Some(job.line));
        }
        // Equal lines keep their order, as the history gives out its last occurrence first.
        earlier.sort_by_key(|job| Reverse(job.line));
        earlier.into_iter().for_each(|job| history.add(job));
        for (line, read) in unstarted {
            if !taken_lines.contains(&line) {
                let Some(mut known) = history.remove(read.identity, |_| true) else {
                    add(read, Some(line));
                    continue;
                };
                // A waiting job that the last run refused will not start without a person.
                if let Some(refusal) = read.life.cause {
                    let cause = known.life.cause.clone().unwrap_or(refusal);
                    known.life.apply(Move::Fail(*cause));
                }
                add(known, Some(line));
            }
        }
        for job in history.extract(|_| true) {
            add(job, None);
        }
        jobs.sort_by_key(|entry| entry.last_line.unwrap_or(entry.job.line));

        Ok(Self {
            log,
            done: history,
            done_lines,
            has_ids: id_field.is_some(),
            jobs,
        })
    }

    fn describe(&self, index: usize) -> Listed {
        let Numbered { job, last_line, .. } = &self.jobs[index];
        let line = last_line.unwrap_or(job.line);
        let id = match job.name.as_deref().filter(|_| self.has_ids) {
            Some(name) => Value::from(name),
            // A bare number could be another job's id.
            None if self.has_ids => Value::from(format!("{LINE_PREFIX}{line}")),
            None => Value::from(line.0),
        };
        Listed {
            id,
            handle: index as u64,
            life: job.life.clone(),
            line: job.excerpt.clone(),
            has_survivor: self.jobs[index].has_survivor,
        }
    }

    /// The job that is listed under this line number, which one with a known `--id` never is.
    fn at_line(&self, line: LineNumber) -> Option<usize> {
        let find = |has_line: &dyn Fn(&Numbered) -> bool| {
            let is_nameless = |entry: &Numbered| !self.has_ids || entry.job.name.is_none();
            let mut jobs = self.jobs.iter();
            jobs.position(|entry| is_nameless(entry) && has_line(entry))
        };
        find(&|entry| entry.last_line == Some(line))
            .or_else(|| find(&|entry| entry.last_line.is_none() && entry.job.line == line))
    }
}

impl JobStore for LogStore {
    fn counts(&self) -> Result<Counts> {
        let mut counts = Counts::default();
        counts[JobState::Ok as usize] = self.done.count_ok();
        for entry in &self.jobs {
            counts[entry.job.life.state as usize] += 1;
        }
        Ok(counts)
    }

    fn named(&self, id: &str) -> Result<Option<Listed>> {
        let digest = Digest::of(id.as_bytes());
        let number = id.strip_prefix(if self.has_ids { LINE_PREFIX } else { "" });
        let line = number.and_then(|it| it.parse().ok()).map(LineNumber);
        let identity = Identity {
            id: Some(digest),
            text: Digest::default(),
        };
        let has_id = |entry: &Numbered| entry.job.identity.id == Some(digest);
        if let Some(index) = self.jobs.iter().position(has_id) {
            return Ok(Some(self.describe(index)));
        }
        let done = |id| Listed {
            id,
            handle: 0,
            life: Life {
                state: JobState::Ok,
                ..Life::default()
            },
            line: None,
            has_survivor: false,
        };
        if self.done.successes(identity) > 0 {
            return Ok(Some(done(id.into())));
        }
        let Some(line) = line else { return Ok(None) };
        if let Some(index) = self.at_line(line) {
            return Ok(Some(self.describe(index)));
        }
        let is_done = !self.has_ids && self.done_lines.contains(&line);
        Ok(is_done.then(|| done(line.0.into())))
    }

    fn explain_absence(&self, id: &str) -> String {
        let rule = match self.has_ids {
            true => "a job goes by its --id",
            false => "a job goes by its line number in the last run",
        };
        format!("the log has no job {id}: {rule}, and is logged once a run has read it")
    }

    fn listed(&self, state: JobState) -> Result<Vec<Listed>> {
        let indexes = (0..self.jobs.len()).filter(|&at| self.jobs[at].job.life.state == state);
        Ok(indexes.map(|index| self.describe(index)).collect())
    }

    fn save(&mut self, changed: &Listed) -> Result<()> {
        let log = self.log.as_mut().context("the log is open for reading")?;
        let entry = self.jobs.get_mut(changed.handle as usize);
        let Numbered { job, last_line, .. } = entry.context("the log has no such job")?;
        job.line = last_line.unwrap_or(job.line);
        let was = std::mem::replace(&mut job.life, changed.life.clone()).state;
        let mut record = job.record(match job.life.state {
            JobState::Cancelled => Kind::Cancelled,
            _ => Kind::Retried,
        });
        record.reason = Some(was.to_string().into());
        log.write(record);
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let Some(log) = &mut self.log else {
            return Ok(());
        };
        let sync = log.file.flush_for_sync()?;
        sync()
    }
}
