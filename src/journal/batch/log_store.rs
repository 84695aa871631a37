//! A batch's log as the verbs use it.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::history::{BatchJob, KnownBy};
use super::overview::{self, FirstReads, Overview};
use crate::field::Schema;
use crate::journal::life::{JobState, Life, Move};
use crate::journal::locks::Orphan;
use crate::journal::settling::{Counts, JobName, JobStore, ListedJob};
use crate::model::chunk::LineNumber;
use crate::model::digest::{Digest, DigestMap, Identity};
use crate::model::framing::Framing;
use crate::records::append::AppendFile;
use crate::records::log::Log;
use crate::records::log_format::Kind;
use crate::records::results::{ResultOwner, ResultsMark};

/// In a batch with `--id`, a job whose id is not known is called this, and then its line number.
const LINE_PREFIX: &str = "line-";

/// The line of a job that was cancelled before any run had read it.
const UNREAD: LineNumber = LineNumber(0);

pub struct LogStore {
    /// This is there if jobs are to be changed.
    log: Option<Log>,
    has_ids: bool,
    is_input_complete: bool,
    /// The jobs that have not succeeded, in the order of their lines, and then those that have.
    jobs: Vec<NumberedJob>,
    first_reads: FirstReads,
    results: Vec<ResultsMark>,
    orphans: Vec<Orphan>,
    /// These two indexes are built when they are first needed.
    names: OnceCell<Names>,
    duplicates: OnceCell<HashSet<Digest>>,
}

struct NumberedJob {
    job: BatchJob,
    /// Its line in the last run, if that run got as far as reading it.
    last_line: Option<LineNumber>,
}

/// The index of each job, by what the user may call it.
#[derive(Default)]
struct Names {
    by_id: DigestMap<usize>,
    by_line: HashMap<LineNumber, usize>,
}

/// Lists every job once, with its line number in the last run. A line that the last run read and
/// did not start is matched with an equal job of an earlier run, if there is one.
fn number_jobs(overview: &mut Overview, last_run: usize) -> Vec<NumberedJob> {
    let own_line = |job: BatchJob| {
        let last_line = (job.run == last_run && job.line != UNREAD).then_some(job.line);
        (job, last_line)
    };
    let mut unfinished = overview.history.extract(|_| true);
    unfinished.sort_by_key(|job| job.line);
    let (mut jobs, mut earlier) = (Vec::new(), HashMap::<_, VecDeque<_>>::default());
    for (job, last_line) in unfinished.into_iter().map(own_line) {
        if let Some(line) = last_line {
            overview.reads.unstarted.remove(&line);
            jobs.push((job, last_line));
        } else {
            let equal_lines = earlier.entry(KnownBy::of(job.identity)).or_default();
            equal_lines.push_back(job);
        }
    }
    for (line, read) in std::mem::take(&mut overview.reads.unstarted) {
        let mut names = KnownBy::each_of(read.identity);
        let Some(mut known) = names.find_map(|name| earlier.get_mut(&name)?.pop_front()) else {
            jobs.push((read, Some(line)));
            continue;
        };
        // A waiting job that the last run refused will not start without a person.
        if let Some(refusal) = read.life.cause {
            let cause = known.life.cause.clone().unwrap_or(refusal);
            known.life.apply(Move::Fail(*cause));
        }
        known.excerpt = known.excerpt.or(read.excerpt);
        jobs.push((known, Some(line)));
    }
    jobs.extend(earlier.into_values().flatten().map(|job| (job, None)));
    jobs.sort_by_key(|(job, last_line)| (last_line.unwrap_or(job.line), job.identity.digest()));
    let successes = overview.history.listed_successes.take();
    jobs.extend(successes.into_iter().flatten().map(own_line));
    let numbered = |(job, last_line)| NumberedJob { job, last_line };
    jobs.into_iter().map(numbered).collect()
}

impl LogStore {
    pub fn open_to_read(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let is_in_use = file.try_lock_shared().is_err();
        drop(file);
        Self::read(path, None, is_in_use)
    }

    /// Takes the log, so that no run starts while its jobs are changed.
    pub fn open_to_change(path: &Path) -> Result<Self> {
        let context = || format!("cannot open {}", path.display());
        path.metadata().with_context(context)?;
        let file = AppendFile::open(path, Framing::Newline).with_context(context)?;
        let log = Log::lock(file, &Schema::default())?;
        Self::read(path, Some(log), false)
    }

    fn read(path: &Path, log: Option<Log>, is_in_use: bool) -> Result<Self> {
        let overview = overview::read(path, is_in_use);
        let mut overview = overview.with_context(|| format!("cannot read {}", path.display()))?;
        let last_run = overview.last_run;
        let last_run = last_run.context("that is not the log of a batch of commands")?;
        let jobs = number_jobs(&mut overview, last_run);
        Ok(Self {
            log,
            has_ids: overview.id_field.is_some(),
            is_input_complete: overview.reads.is_input_complete,
            jobs,
            first_reads: overview.reads.first,
            results: overview.results,
            orphans: Orphan::find(path),
            names: OnceCell::new(),
            duplicates: OnceCell::new(),
        })
    }

    fn describe(&self, index: usize) -> ListedJob {
        let NumberedJob { job, last_line } = &self.jobs[index];
        let line = last_line.unwrap_or(job.line);
        let id = match job.name.as_deref().filter(|_| self.has_ids) {
            Some(name) => Value::from(name),
            // A bare number could be another job's id.
            None if self.has_ids => Value::from(format!("{LINE_PREFIX}{line}")),
            None => Value::from(line.0),
        };
        ListedJob {
            id,
            handle: index as u64,
            life: job.life.clone(),
            line: job.excerpt.clone(),
            has_orphan: job.life.state == JobState::Unknown
                && self.orphans.iter().any(|orphan| orphan.line == job.line),
        }
    }

    /// Indexes the jobs by their `--id`, or else by their line number. If two jobs have the same
    /// name, the one from the last run gets it.
    fn find_names(&self) -> Names {
        let mut names = Names::default();
        for is_in_last_run in [true, false] {
            let all = self.jobs.iter().enumerate();
            for (index, it) in all.filter(|(_, it)| it.last_line.is_some() == is_in_last_run) {
                if let Some(id) = it.job.identity.id {
                    names.by_id.entry(id).or_insert(index);
                }
                if !self.has_ids || it.job.name.is_none() {
                    let line = it.last_line.unwrap_or(it.job.line);
                    names.by_line.entry(line).or_insert(index);
                }
            }
        }
        names
    }

    /// Whether another job has an equal line.
    fn has_duplicates(&self, job: &BatchJob) -> bool {
        let duplicates = self.duplicates.get_or_init(|| {
            let mut seen = HashSet::default();
            let digests = self.jobs.iter().map(|it| it.job.identity.digest());
            digests.filter(|&digest| !seen.insert(digest)).collect()
        });
        duplicates.contains(&job.identity.digest())
    }

    fn line_called(&self, id: &str) -> Option<LineNumber> {
        let number = id.strip_prefix(if self.has_ids { LINE_PREFIX } else { "" })?;
        number.parse().ok().map(LineNumber)
    }
}

impl JobStore for LogStore {
    fn counts(&self) -> Result<Counts> {
        let mut counts = Counts::default();
        for entry in &self.jobs {
            counts[entry.job.life.state as usize] += 1;
        }
        Ok(counts)
    }

    fn is_input_complete(&self) -> Option<bool> {
        Some(self.is_input_complete)
    }

    fn named(&self, name: &JobName) -> Result<Option<ListedJob>> {
        let (id, names) = (name.text(), self.names.get_or_init(|| self.find_names()));
        let by_id = names.by_id.get(&Digest::of(id.as_bytes()));
        let index = by_id.or_else(|| names.by_line.get(&self.line_called(id)?));
        Ok(index.map(|&index| self.describe(index)))
    }

    fn explain_absence(&self, name: &JobName) -> String {
        let rule = match self.has_ids {
            true => "a job goes by its --id",
            false => "a job goes by its line number in the last run",
        };
        let id = name.text();
        format!("the log has no job {id}: {rule}, and is logged once a run has read it")
    }

    fn add_unread(&mut self, name: &JobName) -> Option<ListedJob> {
        let id = name.text();
        if !self.has_ids || id.is_empty() || self.line_called(id).is_some() {
            return None;
        }
        let (digest, index) = (Digest::of(id.as_bytes()), self.jobs.len());
        let job = BatchJob {
            identity: Identity {
                id: Some(digest),
                text: Digest::default(),
            },
            life: Life::default(),
            line: UNREAD,
            run: 0,
            name: Some(id.into()),
            excerpt: None,
        };
        self.jobs.push(NumberedJob {
            job,
            last_line: None,
        });
        self.names.get_mut()?.by_id.insert(digest, index);
        Some(self.describe(index))
    }

    fn jobs_in(&self, state: JobState) -> Result<Vec<ListedJob>> {
        let indexes = (0..self.jobs.len()).filter(|&at| self.jobs[at].job.life.state == state);
        Ok(indexes.map(|index| self.describe(index)).collect())
    }

    fn each(&self, visit: &mut dyn FnMut(ListedJob) -> Result<()>) -> Result<()> {
        let mut indexes = Vec::from_iter(0..self.jobs.len());
        indexes.sort_by_cached_key(|&index| {
            let job = &self.jobs[index].job;
            let run = if job.line == UNREAD {
                usize::MAX
            } else {
                job.run
            };
            let first_read = self.first_reads.of(job, self.has_duplicates(job));
            first_read.unwrap_or((run, job.line))
        });
        (indexes.into_iter()).try_for_each(|index| visit(self.describe(index)))
    }

    fn results(&self) -> Result<Vec<ResultsMark>> {
        Ok(self.results.clone())
    }

    fn as_result_owner(&self, listed: &ListedJob) -> ResultOwner {
        let job = &self.jobs[listed.handle as usize].job;
        match self.has_duplicates(job) {
            true => ResultOwner::EqualLine(job.identity.digest(), job.line),
            false => ResultOwner::Line(job.identity),
        }
    }

    fn save(&mut self, changed: &ListedJob) -> Result<()> {
        let log = self.log.as_mut().context("the log is open for reading")?;
        let entry = self.jobs.get_mut(changed.handle as usize);
        let NumberedJob { job, last_line } = entry.context("the log has no such job")?;
        job.line = last_line.unwrap_or(job.line);
        let was = std::mem::replace(&mut job.life, changed.life.clone()).state;
        let mut record = job.record(match job.life.state {
            JobState::Cancelled => Kind::Cancelled,
            JobState::Ok => Kind::Confirmed,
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
