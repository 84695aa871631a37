//! Reads from a log what a person wants to know, which includes the lines that never started.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;

use super::history::{BatchJob, History};
use super::replay::Replay;
use crate::field::Schema;
use crate::journal::life::{JobState, Life, Move};
use crate::model::cause::Cause;
use crate::model::chunk::LineNumber;
use crate::model::loss::LossReason;
use crate::records::log_format::{Kind, Record};
use crate::records::log_reader::{self, Wanted};

pub(super) struct Overview {
    pub history: History,
    /// The index of the last run, if that had a command.
    pub last_run: Option<usize>,
    /// The lines that the last run read and did not start.
    pub unstarted: BTreeMap<LineNumber, BatchJob>,
    pub done_lines: HashSet<LineNumber>,
    pub id_field: Option<String>,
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
    let (mut unstarted, mut done_lines) = (BTreeMap::new(), HashSet::new());
    let mut started = HashSet::new();
    log_reader::read(path, Wanted::All, |record| {
        replay.follow(record)?;
        let line = LineNumber(record.id.unwrap_or_default());
        match record.event {
            Kind::Run => (unstarted, started) = Default::default(),
            Kind::Started => {
                unstarted.remove(&line);
                started.insert(line);
            }
            Kind::Finished if record.status == Some(Some(0)) => drop(done_lines.insert(line)),
            Kind::Finished if record.is_take_back() && record.attempt == Some(1) => {
                started.remove(&line);
                unstarted.extend(replay.job_in(record).map(|job| (line, job)));
            }
            Kind::Accepted | Kind::Rejected if !started.contains(&line) => {
                let mut job = replay.job_in(record);
                if let (Some(job), Some(cause)) = (&mut job, why_refused(record)) {
                    job.life.apply(Move::Fail(cause));
                }
                unstarted.extend(job.map(|job| (line, job)));
            }
            // A refusal no longer stands once its line is retried, as the next run reads it afresh.
            Kind::Retried => {
                if let Some(job) = unstarted.get_mut(&line)
                    && record.job.or(record.digest) == Some(job.identity.digest())
                {
                    job.life = Life::default();
                }
            }
            _ => {}
        }
        Ok(())
    })?;

    // The jobs that a live run has started are really running.
    let (running, ended): (Vec<_>, Vec<_>) = std::mem::take(&mut replay.started)
        .into_values()
        .partition(|job| is_in_use && job.life.state == JobState::Running);
    ended.into_iter().for_each(|job| replay.history.add(job));
    replay.history.recover(&replay.marks);
    running.into_iter().for_each(|job| replay.history.add(job));
    Ok(Overview {
        last_run: replay.marks.len().checked_sub(1).filter(|_| has_command),
        history: replay.history,
        unstarted,
        done_lines,
        id_field,
    })
}

/// Why a run would not start a line: it is unfit, or the run's options do not repeat its failure.
fn why_refused(record: &Record) -> Option<Cause> {
    let reason = record.reason.as_deref()?;
    let says = |is_uncertain| reason == LossReason::FailedEarlier { is_uncertain }.text();
    if says(false) || says(true) {
        return Some(Cause::refusal(reason));
    }
    record.refusal()
}
