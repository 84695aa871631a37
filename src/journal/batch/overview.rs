//! Reads from a log what a person wants to know, which includes the lines that never started.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;

use super::history::{BatchJob, History};
use super::replay::Replay;
use crate::field::Schema;
use crate::journal::life::{JobState, Life, Move};
use crate::model::chunk::LineNumber;
use crate::model::digest::{Digest, DigestMap};
use crate::records::log_format::{Kind, Record};
use crate::records::log_reader::{self, Wanted};
use crate::records::results::ResultsMark;

pub(super) struct Overview {
    pub history: History,
    /// The index of the last run, if that had a command.
    pub last_run: Option<usize>,
    pub reads: Reads,
    pub results: Vec<ResultsMark>,
    pub id_field: Option<String>,
}

/// The index of a run, and a line in it.
pub(super) type ReadAt = (usize, LineNumber);

/// Where each job was first read.
#[derive(Default)]
pub(super) struct FirstReads {
    first: DigestMap<ReadAt>,
    /// Equal lines share a digest, so this has the run that first read it at each further line.
    at_other_lines: foldhash::HashMap<(Digest, LineNumber), usize>,
}

impl FirstReads {
    fn note(&mut self, job: &BatchJob) {
        let digest = job.identity.digest();
        let (_, line) = *self.first.entry(digest).or_insert((job.run, job.line));
        if line != job.line {
            (self.at_other_lines.entry((digest, job.line))).or_insert(job.run);
        }
    }

    /// Says where a job was first read. One that `has_duplicates` is told from its equals by its
    /// line. There is no answer for a job that was only cancelled, or that 0.2.0 has read.
    pub fn of(&self, job: &BatchJob, has_duplicates: bool) -> Option<ReadAt> {
        let digest = job.identity.digest();
        let own = has_duplicates.then(|| self.at_other_lines.get(&(digest, job.line)));
        let own = own.flatten().map(|&run| (run, job.line));
        own.or_else(|| self.first.get(&digest).copied())
    }
}

pub(super) fn read(path: &Path, is_in_use: bool) -> Result<Overview> {
    let (mut id_field, mut has_command) = (None, false);
    log_reader::read(path, Wanted::Runs, |record| {
        if record.event == Kind::Run {
            id_field = record.id_field.as_deref().map(String::from);
            has_command = record.command.is_some();
        }
        Ok(())
    })?;

    let schema = Schema::default();
    let mut replay = Replay::new(&schema, id_field.as_deref());
    replay.history.listed_successes = Some(Vec::new());
    let mut reads = Reads::default();
    log_reader::read(path, Wanted::All, |record| {
        replay.follow(record)?;
        reads.follow(record, &mut replay);
        Ok(())
    })?;

    // The jobs that a live run has started are really running.
    let is_running = |job: &BatchJob| is_in_use && job.life.state == JobState::Running;
    let running = Vec::from_iter(replay.started.extract_if(|_, job| is_running(job)));
    replay.end_run();
    for mark in replay.marks.iter_mut().flatten() {
        mark.relocate_beside(path);
    }
    replay.history.recover(&replay.marks);
    for (_, job) in running {
        replay.history.add(job);
    }
    Ok(Overview {
        last_run: replay.marks.len().checked_sub(1).filter(|_| has_command),
        history: replay.history,
        reads,
        results: replay.marks.into_iter().flatten().collect(),
        id_field,
    })
}

/// Follows what the runs have read.
#[derive(Default)]
pub(super) struct Reads {
    pub first: FirstReads,
    /// The lines that the latest run has started, and those that it has only read.
    started: HashSet<LineNumber, foldhash::fast::RandomState>,
    pub unstarted: BTreeMap<LineNumber, BatchJob>,
    /// Whether that run is known to have read all of its input.
    pub is_input_complete: bool,
}

impl Reads {
    fn follow(&mut self, record: &Record, replay: &mut Replay) {
        let line = LineNumber(record.id.unwrap_or_default());
        match record.event {
            Kind::Run => {
                (self.started, self.unstarted, self.is_input_complete) = Default::default()
            }
            Kind::Summary => self.is_input_complete = record.input_complete == Some(true),
            Kind::Started => {
                self.unstarted.remove(&line);
                self.started.insert(line);
            }
            Kind::Finished if record.is_take_back() && record.attempt == Some(1) => {
                self.started.remove(&line);
                (self.unstarted).extend(replay.job_in(record).map(|job| (line, job)));
            }
            Kind::Accepted | Kind::Rejected if !self.started.contains(&line) => {
                let Some(mut job) = replay.job_in(record) else {
                    return;
                };
                if let Some(cause) = record.refusal() {
                    job.life.apply(Move::Fail(cause));
                }
                self.first.note(&job);
                self.unstarted.insert(line, job);
            }
            // A refusal no longer stands once its line is retried, as the next run reads it afresh.
            // A job that is confirmed has nothing left to start.
            Kind::Retried | Kind::Confirmed => {
                let digest = record.job.or(record.digest);
                let job = self.unstarted.get_mut(&line);
                match job.filter(|job| digest == Some(job.identity.digest())) {
                    Some(job) if record.event == Kind::Retried => job.life = Life::default(),
                    Some(_) => drop(self.unstarted.remove(&line)),
                    None => {}
                }
            }
            _ => {}
        }
    }
}
