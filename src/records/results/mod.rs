//! `--results`: one JSON object for each job, with its output, on the disk before the log calls the
//! job done.

mod result_format;
mod results_file;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use serde_json::Value;

use self::result_format::{ResultHead, VERSION, Verdict};
use super::append::AppendFile;
use super::kept::KeptFile;
use crate::field::Identifier;
use crate::model::chunk::Chunk;
use crate::model::digest::DigestMap;
use crate::model::job::Job;
use crate::model::loss::{Class, LossReason};
use crate::model::outcome::Outcome;
use crate::os::spool::Spool;

/// The report and the thread that passes on output both add results, through clones of this.
#[derive(Clone)]
pub struct Results(Arc<Mutex<Recording>>);

struct Recording {
    file: AppendFile,
    /// Where a result goes that the file does not take.
    spare: Option<KeptFile>,
    identifier: Identifier,
    /// The last outcome that earlier runs of a resumed batch have recorded for each job.
    earlier: DigestMap<Verdict>,
}

/// What became of a result that the file did not take.
pub struct Unwritten {
    pub error: io::Error,
    pub kept_in: Option<PathBuf>,
}

impl Results {
    pub fn open(path: &Path, spare: Option<PathBuf>, identifier: Identifier) -> Result<Self> {
        let file = results_file::open(path)
            .with_context(|| format!("cannot use {} for results", path.display()))?;
        Ok(Self(Arc::new(Mutex::new(Recording {
            file,
            spare: spare.map(|path| KeptFile {
                path,
                open: results_file::open,
            }),
            identifier,
            earlier: DigestMap::default(),
        }))))
    }

    fn inner(&self) -> MutexGuard<'_, Recording> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves in the results that an earlier run had to keep elsewhere, and notes which jobs have
    /// one.
    pub fn resume(&self) -> Result<()> {
        let inner = &mut *self.inner();
        if let Some(spare) = &inner.spare
            && let Some(kept) = spare.contents()?
        {
            let path = spare.path.display();
            let moved = inner.file.commit(|file| kept.copy_to(0, file));
            moved.with_context(|| format!("cannot move the results in {path} to their file"))?;
            spare.forget(&kept, kept.len())?;
        }
        inner.earlier = results_file::read_outcomes(&inner.file)?;
        Ok(())
    }

    /// Records how a job's last attempt went.
    pub fn add(
        &self,
        job: &Job,
        outcome: &Outcome,
        http: Option<u16>,
        stdout: &Spool,
        stderr: &Spool,
    ) -> Result<(), Unwritten> {
        let inner = &mut *self.inner();
        let verdict = if *outcome == Outcome::SUCCESS {
            Verdict::Ok
        } else {
            Verdict::Failed
        };
        let error = match outcome {
            Outcome::Exited(_) => None,
            _ => Some(outcome.to_string()),
        };
        let head = ResultHead {
            status: outcome.status(),
            http,
            error,
            attempts: job.attempts,
            ..inner.head(&job.line, verdict)
        };
        let write = |file: &mut dyn Write| result_format::write(&head, stdout, stderr, file);
        let Err(error) = inner.file.commit(write) else {
            return Ok(());
        };
        let kept_in = match &inner.spare {
            Some(spare) if spare.add(write).is_ok() => Some(spare.path.clone()),
            _ => None,
        };
        Err(Unwritten { error, kept_in })
    }

    /// Records a line that this run will not start, unless it has a result that says as much.
    pub fn add_loss(&self, line: &Chunk, reason: LossReason) -> io::Result<()> {
        let has_result = matches!(reason.class(), Class::Refused | Class::Failed);
        // The sink has recorded a failed command, with its output.
        // The result under a repeated id belongs to the first line that has it.
        if !has_result || reason == LossReason::Failed || reason == LossReason::IdRepeated {
            return Ok(());
        }
        let inner = &mut *self.inner();
        let verdict = if reason == LossReason::OutcomeUnknown {
            Verdict::Unknown
        } else {
            Verdict::Failed
        };
        let head = ResultHead {
            error: Some(reason.text().into()),
            attempts: (reason.class() == Class::Failed).into(),
            ..inner.head(line, verdict)
        };
        // A result is written before the log is, so it can know of a success that the log does not.
        let earlier = inner.earlier.get(&head.digest);
        let is_known_success = verdict == Verdict::Unknown && earlier == Some(&Verdict::Ok);
        if earlier == Some(&verdict) || is_known_success {
            return Ok(());
        }
        let nothing = Spool::default();
        inner
            .file
            .commit(|file| result_format::write(&head, &nothing, &nothing, file))
    }
}

impl Recording {
    fn head<'a>(&mut self, line: &'a Chunk, outcome: Verdict) -> ResultHead<'a> {
        let id = match self.identifier.id(line) {
            Some(id) => Value::from(String::from_utf8_lossy(id)),
            None => Value::from(line.first.0),
        };
        ResultHead {
            version: VERSION,
            digest: self.identifier.identity(line).digest(),
            outcome,
            id,
            status: None,
            http: None,
            error: None,
            attempts: 0,
            line: String::from_utf8_lossy(line.text()),
            line_base64: str::from_utf8(line.text()).is_err().then_some(line.text()),
        }
    }
}
