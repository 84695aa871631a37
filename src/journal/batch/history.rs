//! The jobs of a batch, as its earlier runs have left them.
//!
//! Lines with the same id, or else the same text, are interchangeable. So the history keeps the
//! occurrences of each, and the order of the input does not matter.

use std::collections::BTreeMap;

use crate::journal::life::{JobState, Life};
use crate::journal::recovery;
use crate::model::chunk::LineNumber;
use crate::model::digest::{Digest, Identity};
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

/// The digest that the occurrences of one job are looked up by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum KnownBy {
    Id(Digest),
    /// Its id is not known, which without `--id` holds for all jobs.
    Text(Digest),
}

impl KnownBy {
    pub fn of(job: Identity) -> Self {
        job.id.map_or(Self::Text(job.text), Self::Id)
    }

    /// Gives the id and then the text, as a job may have run before its batch was given an `--id`.
    pub fn each_of(job: Identity) -> impl Iterator<Item = Self> {
        (job.id.map(Self::Id).into_iter()).chain([Self::Text(job.text)])
    }
}

/// Orders the occurrences so that each search is a range, however many equal lines there are. The
/// last member tells apart those that are alike in all else.
type Position = (KnownBy, JobState, u16, LineNumber, u64);

#[derive(Clone, Copy)]
struct Successes {
    count: u32,
    /// The digest of the line that has succeeded.
    text: Digest,
}

/// An earlier occurrence of a job.
pub struct EarlierJob {
    pub life: Life,
    /// It has the same id, but its line had other text.
    pub has_changed: bool,
}

#[derive(Clone, Default)]
pub struct History {
    /// Most jobs succeed, and a resumed run only has to count those.
    successes: foldhash::HashMap<KnownBy, Successes>,
    others: BTreeMap<Position, BatchJob>,
    /// How many jobs have been put in `others`, which makes each position unique.
    added: u64,
    /// The verbs need each job that has succeeded. They set this, and those jobs are then listed
    /// here and not counted in `successes`.
    pub(super) listed_successes: Option<Vec<BatchJob>>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.successes.is_empty() && self.others.is_empty()
    }

    pub(super) fn add(&mut self, job: BatchJob) {
        let (known_by, life) = (KnownBy::of(job.identity), &job.life);
        match (life.state, &mut self.listed_successes) {
            (JobState::Ok, Some(list)) => list.push(job),
            (JobState::Ok, None) => {
                let text = job.identity.text;
                let none = Successes { count: 0, text };
                let successes = self.successes.entry(known_by).or_insert(none);
                successes.count = successes.count.saturating_add(1);
            }
            _ if *life == Life::default() => {}
            (state, _) => {
                self.added += 1;
                let position = (known_by, state, life.tries.attempts, job.line, self.added);
                self.others.insert(position, job);
            }
        }
    }

    /// Takes out an occurrence that is in one of the `states`, and that `fits`. The search can be
    /// narrowed to a number of `attempts`, and then further to a `line`. It finds no success.
    pub(super) fn remove(
        &mut self,
        job: Identity,
        states: &[JobState],
        attempts: Option<u16>,
        line: Option<LineNumber>,
        fits: impl Fn(&BatchJob) -> bool,
    ) -> Option<BatchJob> {
        let find = |known_by, state| {
            let at = |count, number| {
                let (count, line) = (
                    attempts.unwrap_or(count),
                    line.unwrap_or(LineNumber(number)),
                );
                (known_by, state, count, line, number)
            };
            let mut matching = self.others.range(at(0, 0)..=at(u16::MAX, u64::MAX));
            matching.find_map(|(&position, job)| fits(job).then_some(position))
        };
        let in_any_state = |known_by| states.iter().find_map(|&it| find(known_by, it));
        let position = KnownBy::each_of(job).find_map(in_any_state)?;
        self.others.remove(&position)
    }

    pub fn successes(&self, job: Identity) -> u32 {
        let both = KnownBy::each_of(job).filter_map(|known_by| self.successes.get(&known_by));
        both.map(|found| found.count).fold(0, u32::saturating_add)
    }

    /// Uses up one earlier occurrence of a job, if there is one left, and returns it.
    pub fn take(&mut self, job: Identity) -> Option<EarlierJob> {
        for known_by in KnownBy::each_of(job) {
            if let Some(found) = self.successes.get_mut(&known_by).filter(|it| it.count > 0) {
                found.count -= 1;
                let life = Life {
                    state: JobState::Ok,
                    ..Life::default()
                };
                let has_changed = found.text != job.text;
                return Some(EarlierJob { life, has_changed });
            }
        }
        let found = self.remove(job, &JobState::ALL, None, None, |_| true)?;
        Some(EarlierJob {
            has_changed: found.life.tries.attempts > 0 && found.identity.text != job.text,
            life: found.life,
        })
    }

    /// How many occurrences that have run are known by nothing but their text.
    pub fn known_by_text(&self) -> u64 {
        let is_text = |known_by: &KnownBy| matches!(known_by, KnownBy::Text(_));
        let successes = self.successes.iter().filter(|(it, _)| is_text(it));
        let others = self.others.keys();
        let have_run = others.filter(|(it, _, attempts, ..)| is_text(it) && *attempts > 0);
        successes.map(|(_, it)| u64::from(it.count)).sum::<u64>() + have_run.count() as u64
    }

    /// Takes out all the jobs that have not succeeded, and whose state is `wanted`.
    pub(super) fn extract(&mut self, wanted: impl Fn(JobState) -> bool) -> Vec<BatchJob> {
        let taken = self.others.extract_if(.., |_, job| wanted(job.life.state));
        taken.map(|(_, job)| job).collect()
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
                let own = written.iter().filter(|result| {
                    let is_its_line = result.id.as_u64().is_none_or(|line| line == job.line.0);
                    result.digest == job.identity.digest() && is_its_line
                });
                recovery::end_cut_off(&mut job.life, own);
                if job.life.state != JobState::Unknown {
                    recovered.push(job.clone());
                }
                self.add(job.clone());
            }
        }
        recovered
    }
}
