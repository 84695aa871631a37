//! The jobs of a batch, as its earlier runs have left them.
//!
//! Lines with the same id, or else the same text, are interchangeable. So the history keeps the
//! occurrences of each, and the order of the input does not matter.

use crate::journal::life::{JobState, Life, Move};
use crate::journal::recovery;
use crate::model::chunk::LineNumber;
use crate::model::digest::{DigestMap, Identity};
use crate::records::log_format::{Kind, Record};
use crate::records::results::{self, ResultsMark};

/// One occurrence of a job.
#[derive(Clone)]
pub struct BatchJob {
    pub identity: Identity,
    pub life: Life,
    /// Its line when it was last started, and the index of that run among all in the log.
    pub line: LineNumber,
    pub run: usize,
    /// Its `--id` and the start of its line, as the log quotes them.
    pub name: Option<String>,
    pub excerpt: Option<String>,
}

impl BatchJob {
    /// The record of a move that is made between runs.
    pub fn record(&self, event: Kind) -> Record<'_> {
        Record {
            event,
            id: Some(self.line.0),
            digest: Some(self.identity.text),
            job: self.identity.id,
            name: self.name.as_deref().map(Into::into),
            attempt: Some(self.life.tries.attempts),
            line: self.excerpt.as_deref().map(Into::into),
            ..Record::default()
        }
    }
}

#[derive(Clone, Default)]
struct Occurrences {
    /// Most jobs succeed, and are then only counted.
    ok: u32,
    others: Vec<BatchJob>,
}

#[derive(Clone, Default)]
pub struct History {
    by_id: DigestMap<Occurrences>,
    /// The jobs whose id is not known, which without `--id` is all of them.
    by_text: DigestMap<Occurrences>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty() && self.by_text.is_empty()
    }

    pub(super) fn add(&mut self, job: BatchJob) {
        let all = match job.identity.id {
            Some(_) => &mut self.by_id,
            None => &mut self.by_text,
        };
        let occurrences = all.entry(job.identity.digest()).or_default();
        if job.life.state == JobState::Ok {
            occurrences.ok = occurrences.ok.saturating_add(1);
        } else if job.life != Life::default() {
            occurrences.others.push(job);
        }
    }

    fn occurrences(&mut self, job: Identity) -> impl Iterator<Item = &mut Occurrences> {
        let by_id = job.id.and_then(|id| self.by_id.get_mut(&id));
        by_id.into_iter().chain(self.by_text.get_mut(&job.text))
    }

    /// Takes out an occurrence that has not succeeded, if one `fits`.
    pub(super) fn remove(
        &mut self,
        job: Identity,
        fits: impl Fn(&BatchJob) -> bool,
    ) -> Option<BatchJob> {
        self.occurrences(job).find_map(|occurrences| {
            let index = occurrences.others.iter().rposition(&fits)?;
            Some(occurrences.others.swap_remove(index))
        })
    }

    pub fn successes(&self, job: Identity) -> u32 {
        let by_id = job.id.and_then(|id| self.by_id.get(&id));
        let both = by_id.into_iter().chain(self.by_text.get(&job.text));
        both.map(|found| found.ok).fold(0, u32::saturating_add)
    }

    /// Uses up one earlier occurrence of a job, if there is one left, and says how it stands.
    pub fn take(&mut self, job: Identity) -> Option<Life> {
        if let Some(found) = self.occurrences(job).find(|found| found.ok > 0) {
            found.ok -= 1;
            return Some(Life {
                state: JobState::Ok,
                ..Life::default()
            });
        }
        Some(self.remove(job, |_| true)?.life)
    }

    /// How many occurrences that have run are known by nothing but their text.
    pub fn known_by_text(&self) -> u64 {
        let count = |found: &Occurrences| {
            let others = found.others.iter();
            u64::from(found.ok) + others.filter(|job| job.life.tries.attempts > 0).count() as u64
        };
        self.by_text.values().map(count).sum()
    }

    pub(super) fn count_ok(&self) -> u64 {
        let all = self.by_id.values().chain(self.by_text.values());
        all.map(|found| u64::from(found.ok)).sum()
    }

    /// Takes out all the jobs that have not succeeded, and whose state is `wanted`.
    pub(super) fn extract(&mut self, wanted: impl Fn(JobState) -> bool) -> Vec<BatchJob> {
        let mut jobs = Vec::new();
        for found in self.by_id.values_mut().chain(self.by_text.values_mut()) {
            jobs.extend(found.others.extract_if(.., |job| wanted(job.life.state)));
        }
        jobs
    }

    /// Ends the jobs that killed runs left running, and returns those whose result told how.
    /// `marks` says where each run put its results.
    pub(super) fn recover(&mut self, marks: &[Option<ResultsMark>]) -> Vec<BatchJob> {
        let mut jobs = self.extract(|state| state == JobState::Running);
        jobs.sort_by_key(|job| job.run);
        let mut recovered = Vec::new();
        for of_one_run in jobs.chunk_by_mut(|a, b| a.run == b.run) {
            let mark = marks.get(of_one_run[0].run).and_then(Option::as_ref);
            let digests: Vec<_> = of_one_run.iter().map(|job| job.identity.digest()).collect();
            let written = results::written_since(mark, |it| digests.contains(&it.digest));
            for job in of_one_run {
                let result = written.iter().find(|result| {
                    let is_its_line = result.id.as_u64().is_none_or(|line| line == job.line.0);
                    let is_its_attempt = result.attempts == job.life.tries.attempts;
                    result.digest == job.identity.digest() && is_its_line && is_its_attempt
                });
                let end = recovery::end_of_cut_off(result);
                let is_told = !matches!(end, Move::CutOff);
                job.life.apply(end);
                recovered.extend(is_told.then(|| job.clone()));
                self.add(job.clone());
            }
        }
        recovered
    }
}
