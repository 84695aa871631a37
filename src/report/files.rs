//! The files that a run writes, opened and checked before any input is read.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{FileType, Stat, fstat, stat};

use crate::field::Schema;
use crate::journal::batch::{History, Resume, Resumption};
use crate::journal::queue::Recorder;
use crate::journal::{Durability, Journal};
use crate::model::chunk::Chunk;
use crate::model::exit::UsageError;
use crate::model::framing::Framing;
use crate::model::loss::LossReason;
use crate::os::disk;
use crate::os::waker::Waker;
use crate::pace::{Ledger, Rules};
use crate::records::append::AppendFile;
use crate::records::log::{CommandId, Log};
use crate::records::log_format::{Kind, Record, VERSION};
use crate::records::log_reader;
use crate::records::results::{Origin, Results, ResultsMark};
use crate::records::spill::Spill;
use crate::table::Headers;
use crate::table::{Requirements, Rows};

/// What the command line asks to be written.
pub struct FileOptions {
    pub spill: Option<PathBuf>,
    pub log: Option<PathBuf>,
    pub resume: Resume,
    /// The file that stands for the queue, if the run is a worker.
    pub queue_anchor: Option<PathBuf>,
    pub framing: Framing,
    pub results: Option<PathBuf>,
    pub schema: Schema,
    /// The field of `--id`, as it was written.
    pub id_field: Option<String>,
    pub rules: Rules,
    pub command: Option<CommandId>,
}

impl FileOptions {
    /// The record that begins this run in the log.
    fn first_record(&self, results: Option<ResultsMark>) -> Record<'_> {
        let command = self.command.as_ref();
        Record {
            event: Kind::Run,
            resume: self.resume.is_on().then_some(true),
            any_command: (self.resume == Resume::AnyCommand).then_some(true),
            id_field: self.id_field.as_deref().map(Cow::from),
            results,
            version: Some(VERSION),
            limits: Some(self.rules.to_string().into()),
            program: command.map(|command| command.program.as_str().into()),
            command: command.map(|command| command.digest),
            ..Record::default()
        }
    }

    /// The header at the top of the spill file, if an earlier run has put one there.
    pub fn spilled_header(&self) -> Option<Chunk> {
        if self.schema.table.headers == Headers::Absent {
            return None;
        }
        let path = self.spill.as_ref().filter(|path| path.is_file())?;
        let table = self.schema.table.fresh();
        let mut rows = Rows::new(self.framing, table, Requirements::default());
        rows.header_in(File::open(path).ok()?).ok()?
    }
}

pub struct Files {
    pub(super) spill: Option<Spill>,
    /// The log, until [`Self::begin`] gives it to the journal.
    log: Option<Log>,
    results: Option<Results>,
    /// Why a result could not be written, if one could not.
    results_error: Option<io::Error>,
    pub(super) options: FileOptions,
}

/// The regular files that the run uses, each with its role. A terminal or /dev/null may well have
/// several roles, and is not listed.
#[derive(Default)]
pub struct InUse(Vec<(Stat, String)>);

impl InUse {
    pub fn add(&mut self, stat: Stat, role: String) {
        if FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile {
            self.0.push((stat, role));
        }
    }

    /// Adds a file, or fails if it already has another role.
    fn claim(&mut self, stat: Stat, role: &str) -> Result<()> {
        let is_same = |other: &Stat| (other.st_dev, other.st_ino) == (stat.st_dev, stat.st_ino);
        if let Some((_, other)) = self.0.iter().find(|(other, _)| is_same(other)) {
            bail!(UsageError(format!(
                "{role} is the same file as {other}; give it one of its own"
            )));
        }
        self.add(stat, role.to_owned());
        Ok(())
    }

    fn open(&mut self, path: &Path, framing: Framing, role: &str) -> Result<AppendFile> {
        let file = AppendFile::open(path, framing)
            .with_context(|| format!("cannot open {}", path.display()))?;
        self.claim(fstat(&file.file)?, role)?;
        Ok(file)
    }
}

impl Files {
    pub fn open(options: FileOptions, mut in_use: InUse) -> Result<Self> {
        in_use.claim(fstat(std::io::stdout())?, "standard output")?;
        let mut files = Self::unopened(options);
        let options = &files.options;
        if let Some(path) = &options.spill {
            let file = in_use.open(path, options.framing, "--spill")?;
            files.spill = Some(Spill::new(file, options.framing, options.schema.clone()));
        }
        if let Some(path) = &options.log {
            let file = in_use.open(path, Framing::Newline, "--log")?;
            let mut log = Log::lock(file, &options.schema)?;
            log.has_jobs = options.command.is_some();
            files.log = Some(log);
        }
        if let Some(path) = &options.results {
            // The file is checked before it is opened, because opening it may mend its last line.
            if let Ok(existing) = stat(path) {
                in_use.claim(existing, "--results")?;
            }
            // A result that cannot be written is kept beside the queue rather than the log, because
            // the queue's next worker may have another log.
            let anchors = options.queue_anchor.iter().chain(&options.log);
            let fallbacks = anchors.filter_map(|anchor| disk::beside(anchor, ".results"));
            let origin = match options.queue_anchor {
                Some(_) => Origin::Queue,
                None => Origin::Batch,
            };
            let results = Results::open(path, fallbacks, options.schema.identifier(), origin)?;
            if origin == Origin::Queue || options.resume.is_on() {
                results.resume()?;
            }
            files.results = Some(results);
        }
        Ok(files)
    }

    /// For a dry run, which reads the log but writes nothing.
    pub fn unopened(options: FileOptions) -> Self {
        Self {
            spill: None,
            log: None,
            results: None,
            results_error: None,
            options,
        }
    }

    pub fn results_mark(&self) -> Option<ResultsMark> {
        self.results.as_ref()?.mark()
    }

    pub fn results(&self) -> Option<Results> {
        self.results.clone()
    }

    pub(super) fn add_loss(&mut self, lines: &Chunk, reason: LossReason) {
        if let Some(spill) = &mut self.spill {
            spill.add(lines);
        }
        if let Some(results) = &self.results
            && let Err(error) = results.add_loss(lines, reason)
        {
            self.results_error = Some(error);
        }
    }

    /// Returns what the log shows to have been run, and enters what that has spent in `ledger`.
    /// Without `--resume` that is nothing. `schema` knows the headers of the input's files.
    pub fn read_history(&mut self, schema: &Schema, ledger: &mut Ledger) -> Result<History> {
        let (Some(path), Some(command)) = (&self.options.log, &self.options.command) else {
            return Ok(History::default());
        };
        if self.options.resume == Resume::No {
            if path.is_file() && log_reader::began_with_resume(path).unwrap_or(false) {
                bail!(UsageError(format!(
                    "the batch in {} was begun with --resume, and would run again from the start: \
                     add --resume, or give a new --log",
                    path.display()
                )));
            }
            return Ok(History::default());
        }
        if !path.exists() {
            return Ok(History::default());
        }
        let results = self.results_mark();
        let batch = Resumption {
            command: command.digest,
            resume: self.options.resume,
            id_field: self.options.id_field.as_deref(),
            schema,
            results: results.as_ref(),
        };
        let history = batch.load(path, self.log.as_mut(), ledger);
        let history = history.with_context(|| format!("cannot resume from {}", path.display()))?;
        if let Some(spill) = &mut self.spill {
            spill.resume(|job| history.successes(job))?;
        }
        Ok(history)
    }

    /// Whether the log shows that every one of `lines` has been read before.
    pub fn were_read(&self, lines: &[Chunk]) -> Result<bool> {
        match &self.options.log {
            Some(path) => Ok(log_reader::were_read(path, lines)?),
            None => Ok(false),
        }
    }

    /// Writes the first record of the run, once nothing can refuse the run any more, and gives the
    /// log to the journal.
    pub fn begin(&mut self, queue: Option<Recorder>, waker: Waker) -> Result<Journal> {
        let record = self.options.first_record(self.results_mark());
        if let Some(log) = &mut self.log {
            log.write(record);
        }
        let durability = match self.options.resume {
            Resume::No => Durability::Written,
            _ => Durability::Synced,
        };
        let mut journal = Journal::new(self.log.take(), durability, queue, waker)?;
        journal.flush()?;
        Ok(journal)
    }

    /// Writes out the spill file. Once that or a result has failed, this keeps failing.
    pub(super) fn flush(&mut self) -> Result<()> {
        let spilled = self
            .spill
            .as_mut()
            .map_or(Ok(()), |spill| spill.file.flush());
        if let Some(error) = &self.results_error {
            bail!("cannot write a result: {error}");
        }
        spilled
    }

    pub(super) fn is_queue(&self) -> bool {
        self.options.queue_anchor.is_some()
    }

    /// Whether `--resume` could go on from here.
    pub(super) fn is_resumable(&self) -> bool {
        self.options.log.is_some() && self.options.command.is_some()
    }
}
