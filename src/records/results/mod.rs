//! `--results`: one JSON object for each job, with its output, on the disk before the log calls the
//! job done.

mod credentials;
mod index;
mod result_format;
mod results_file;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::index::{ResultIndex, ResultOwner};
pub use self::result_format::StoredResult;

use self::result_format::{ResultHead, VERSION, Verdict};
use super::append::AppendFile;
use super::kept::KeptFile;
use crate::field::Identifier;
use crate::model::cause::Cause;
use crate::model::chunk::Chunk;
use crate::model::digest::DigestMap;
use crate::model::job::Job;
use crate::model::loss::{Class, LossReason};
use crate::model::outcome::{Outcome, Reply};
use crate::os::spool::Spool;

/// Where a run's results begin. A journal keeps this, in order to find the results of the jobs that
/// a kill has cut off.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResultsMark {
    pub path: PathBuf,
    pub length: u64,
    pub spare: Option<PathBuf>,
}

impl ResultsMark {
    /// Points the mark at the file of the same name beside `log`, if the two were moved together.
    pub fn relocate_beside(&mut self, log: &Path) {
        let beside = log.with_file_name(self.path.file_name().unwrap_or_default());
        if !self.path.exists() && beside.is_file() {
            self.path = beside;
        }
    }
}

/// Returns the `wanted` results of attempts that have been written since a mark. A file that cannot
/// be read has none, which leaves their jobs unknown.
pub fn written_since(
    mark: Option<&ResultsMark>,
    wanted: impl Fn(&StoredResult) -> bool,
) -> Vec<StoredResult> {
    let mut found = Vec::new();
    let Some(mark) = mark else { return found };
    let spare = mark.spare.iter().map(|path| (path, 0));
    for (path, offset) in [(&mark.path, mark.length)].into_iter().chain(spare) {
        let _ = results_file::each_result(path, offset, |result, _| {
            if result.is_of_attempt() && wanted(&result) {
                found.push(result);
            }
        });
    }
    found
}

/// Where the lines come from that results are about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Batch,
    Queue,
}

/// The report and the thread that passes on output both add results, through clones of this.
#[derive(Clone)]
pub struct Results(Arc<Mutex<ResultsWriter>>);

struct ResultsWriter {
    file: AppendFile,
    /// The fallback files. A result that cannot be written to `file` goes to the first of these,
    /// but an earlier run may have used any of them.
    spares: Vec<KeptFile>,
    identifier: Identifier,
    origin: Origin,
    /// The last outcome that earlier runs of a resumed batch have recorded for each job.
    earlier: DigestMap<Verdict>,
}

/// How a job's last attempt went.
pub struct NewResult<'a> {
    pub job: &'a Job,
    pub outcome: &'a Outcome,
    pub reply: &'a Reply,
    pub stdout: &'a Spool,
    pub stderr: &'a Spool,
}

/// The error for results that could not be written, with the spare file that has them, if any.
pub struct Unwritten {
    pub error: io::Error,
    pub kept_in: Option<PathBuf>,
}

impl Results {
    pub fn open(
        path: &Path,
        spares: impl Iterator<Item = PathBuf>,
        identifier: Identifier,
        origin: Origin,
    ) -> Result<Self> {
        let file = results_file::open(path)
            .with_context(|| format!("cannot use {} for results", path.display()))?;
        Ok(Self(Arc::new(Mutex::new(ResultsWriter {
            file,
            spares: spares
                .map(|path| KeptFile {
                    path,
                    open: results_file::open_spare,
                })
                .collect(),
            identifier,
            origin,
            earlier: DigestMap::default(),
        }))))
    }

    fn inner(&self) -> MutexGuard<'_, ResultsWriter> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves in the results that an earlier run had to keep elsewhere, and notes which jobs of a
    /// batch have one.
    pub fn resume(&self) -> Result<()> {
        let inner = &mut *self.inner();
        for spare in &inner.spares {
            let Some(kept) = spare.contents()? else {
                continue;
            };
            let path = spare.path.display();
            let moved = results_file::add_once(&mut inner.file, &kept);
            moved.with_context(|| format!("cannot move the results in {path} to their file"))?;
            spare.forget(&kept, kept.len())?;
        }
        if inner.origin == Origin::Batch {
            results_file::each_result(&inner.file.path, 0, |result, _| {
                inner.earlier.insert(result.digest, result.outcome);
            })?;
        }
        // A killed run may have written a result, which will now count, and not have synced it.
        let synced = inner.file.commit(|_| Ok(()));
        synced.with_context(|| format!("cannot write to {}", inner.file.path.display()))
    }

    /// Marks the end of the file. There is no mark if a later run could not read it.
    pub fn mark(&self) -> Option<ResultsMark> {
        let inner = self.inner();
        let absolute = |path: &Path| {
            let path = std::path::absolute(path).ok()?;
            path.to_str().is_some().then_some(path)
        };
        Some(ResultsMark {
            path: absolute(&inner.file.path).filter(|_| inner.file.is_regular)?,
            length: inner.file.file.metadata().ok()?.len(),
            spare: inner.spares.first().and_then(|spare| absolute(&spare.path)),
        })
    }

    /// Records how the last attempts of some jobs went, with one sync for all.
    pub fn add(&self, results: &[NewResult]) -> Result<(), Unwritten> {
        let inner = &mut *self.inner();
        let heads = Vec::from_iter(results.iter().map(|result| inner.head_of_attempt(result)));
        let write = |file: &mut dyn Write| {
            let mut all = heads.iter().zip(results);
            all.try_for_each(|(head, it)| result_format::write(head, it.stdout, it.stderr, file))
        };
        let Err(error) = inner.file.commit(write) else {
            return Ok(());
        };
        let kept_in = match inner.spares.first() {
            Some(spare) if spare.add(write).is_ok() => Some(spare.path.clone()),
            _ => None,
        };
        Err(Unwritten { error, kept_in })
    }

    /// Records a line that this run will not start, unless it has a result that says as much.
    pub fn add_loss(&self, line: &Chunk, reason: LossReason) -> io::Result<()> {
        let has_result = matches!(reason.class(), Class::Refused | Class::Failed);
        // The dispatcher has recorded a failed command, with its output. The result under a repeated id
        // belongs to the first line that has it.
        if !has_result || reason == LossReason::Failed || reason == LossReason::IdRepeated {
            return Ok(());
        }
        let inner = &mut *self.inner();
        let verdict = if reason == LossReason::OutcomeUnknown {
            Verdict::Unknown
        } else {
            Verdict::Failed
        };
        let is_uncertain = matches!(
            reason,
            LossReason::OutcomeUnknown | LossReason::FailedEarlier { is_uncertain: true }
        );
        let cause = Cause {
            uncertain: is_uncertain,
            ..Cause::refusal(reason.text())
        };
        let attempts = (reason.class() == Class::Failed).into();
        let head = inner.head(line, verdict, cause, attempts);
        if inner.earlier.get(&head.digest) == Some(&verdict) {
            return Ok(());
        }
        let nothing = Spool::default();
        inner
            .file
            .commit(|file| result_format::write(&head, &nothing, &nothing, file))
    }
}

impl ResultsWriter {
    fn head_of_attempt<'a>(&mut self, result: &NewResult<'a>) -> ResultHead<'a> {
        let NewResult { job, outcome, .. } = *result;
        let verdict = match *outcome {
            Outcome::SUCCESS => Verdict::Ok,
            _ => Verdict::Failed,
        };
        let mut cause = Cause::of(outcome, result.reply);
        if cause.signal.is_some() {
            cause.error = Some(outcome.to_string());
        }
        self.head(&job.line, verdict, cause, job.tries.attempts)
    }

    fn head<'a>(
        &mut self,
        line: &'a Chunk,
        outcome: Verdict,
        cause: Cause,
        attempts: u16,
    ) -> ResultHead<'a> {
        let id = match self.identifier.id(line) {
            Some(id) => Value::from(String::from_utf8_lossy(id)),
            None => Value::from(line.first.0),
        };
        ResultHead {
            version: VERSION,
            digest: self.identifier.identity(line).digest(),
            outcome,
            id,
            queue_id: (self.origin == Origin::Queue).then_some(line.first.0),
            cause,
            attempts,
            line: String::from_utf8_lossy(line.text()),
            line_base64: str::from_utf8(line.text()).is_err().then_some(line.text()),
        }
    }
}
