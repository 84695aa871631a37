//! `--resume`: reads a log back in order to learn what has been run.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::policy::RetryPolicy;
use crate::field::{Identifier, Schema};
use crate::journal::history::{Ending, History, Resume};
use crate::model::chunk::{BYTE_ORDER_MARK, Chunk, LineNumber};
use crate::model::digest::Digest;
use crate::model::digest::Identity;
use crate::model::exit::UsageError;
use crate::model::framing::Framing;
use crate::model::outcome::Failure;
use crate::os::clock;
use crate::pace::{Charge, Cost, Ledger, POINT};
use crate::records::log;
use crate::records::log_format::{Kind, Record, VERSION};
use crate::table::Header;
use crate::table::Headers;

/// A start is logged and synced before it is made, so it counts from this much later.
const START_UP: Duration = Duration::from_millis(20);

/// The run that goes on from a log.
pub struct Resumption<'a> {
    pub command: Digest,
    pub resume: Resume,
    pub retry: &'a RetryPolicy,
    /// The field of `--id`, as it was written.
    pub id_field: Option<&'a str>,
    /// It knows the headers of the input's files.
    pub schema: &'a Schema,
}

/// Returns what has been run, and enters what that has spent in `ledger`.
pub fn load(path: &Path, options: Resumption, ledger: &mut Ledger) -> Result<History> {
    let mut replay = Replay {
        ledger,
        identifier: options.schema.identifier(),
        options,
        history: History::default(),
        run: None,
        other_program: None,
        cut_off_at: None,
    };
    replay
        .read(path)
        .with_context(|| format!("cannot resume from {}", path.display()))?;
    Ok(replay.history)
}

/// The whole records of a log, for questions that damage makes no difference to.
fn each_record(path: &Path, mut visit: impl FnMut(Record) -> ControlFlow<()>) -> io::Result<()> {
    for line in BufReader::new(File::open(path)?).split(b'\n') {
        if let Ok(record) = serde_json::from_slice(&line?)
            && visit(record).is_break()
        {
            break;
        }
    }
    Ok(())
}

/// Whether the first command in the log was started by a run with `--resume`.
pub fn began_with_resume(path: &Path) -> io::Result<bool> {
    let mut is_resumable = false;
    let mut has_started = false;
    each_record(path, |record| {
        match record.event {
            Kind::Run if record.command.is_none() => return ControlFlow::Break(()),
            Kind::Run => is_resumable = record.resume == Some(true),
            Kind::Started => {
                has_started = true;
                return ControlFlow::Break(());
            }
            _ => {}
        }
        ControlFlow::Continue(())
    })?;
    Ok(is_resumable && has_started)
}

/// Whether the log shows that every one of `lines` has been read before.
pub fn were_read(path: &Path, lines: &[Chunk]) -> io::Result<bool> {
    let digest = |excerpt: &str| Digest::of(excerpt.as_bytes());
    let mut unseen: HashSet<_> = lines
        .iter()
        .map(|line| digest(&log::excerpt(line.text())))
        .collect();
    let mut has_long_line = false;
    each_record(path, |record| {
        if let Some(excerpt) = &record.line
            && unseen.remove(&digest(excerpt))
        {
            // The start of a long line says too little about the rest.
            has_long_line |= record.bytes.is_some();
        }
        ControlFlow::Continue(())
    })?;
    Ok(unseen.is_empty() && !has_long_line)
}

struct Replay<'a> {
    options: Resumption<'a>,
    ledger: &'a mut Ledger,
    /// Finds ids in the lines that the log quotes.
    identifier: Identifier,
    /// The program of another command that has run jobs, and that the user has not gone on from.
    other_program: Option<String>,
    history: History,
    /// The run whose records are being read.
    run: Option<EarlierRun>,
    /// The number of a line that is no whole record. Only the last line of a run may be like that.
    cut_off_at: Option<u64>,
}

struct EarlierRun {
    /// The run's program, if its command is not this run's.
    other_program: Option<String>,
    /// How many of its commands really started.
    starts: u64,
    /// Its records have the digests of the ids that this run goes by.
    has_same_id: bool,
}

impl Replay<'_> {
    fn read(&mut self, path: &Path) -> Result<()> {
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        let mut log = BufReader::with_capacity(256 << 10, File::open(path)?);
        let mut line = Vec::new();
        let mut number = 0;
        while log.read_until(b'\n', &mut line)? > 0 {
            number += 1;
            let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line);
            self.read_line(text.trim_ascii(), number)?;
            line.clear();
        }
        self.end_run();
        if let Some(program) = &self.other_program
            && self.options.resume != Resume::AnyCommand
        {
            bail!(UsageError(format!(
                "it was made with a different command (that one ran {program}): repeat that \
                 command exactly, go on with this one by --resume=any-command, or give it a new \
                 --log"
            )));
        }
        Ok(())
    }

    fn read_line(&mut self, text: &[u8], number: u64) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        if !could_start_a_run(text) {
            ensure!(
                self.run.is_some(),
                "line {number} is not a record of a leaky log"
            );
            if let Some(cut_off_at) = self.cut_off_at {
                bail!("line {cut_off_at} is damaged");
            }
            // Receipts are half the log and say nothing about what ran, so they are not parsed.
            if text.starts_with(br#"{"event":"accepted""#) {
                return Ok(());
            }
        }
        let Ok(record) = serde_json::from_slice::<Record>(text) else {
            self.cut_off_at = Some(number);
            return Ok(());
        };
        match record.event {
            Kind::Run => self.begin_run(record),
            Kind::Header => {
                self.read_header(&record);
                Ok(())
            }
            Kind::Started | Kind::Finished => self
                .apply(&record)
                .with_context(|| format!("line {number} is damaged")),
            _ => Ok(()),
        }
    }

    fn begin_run(&mut self, record: Record) -> Result<()> {
        self.end_run();
        ensure!(
            record.version.is_some_and(|version| version <= VERSION),
            "it is from a newer leaky"
        );
        let is_other = record.command != Some(self.options.command);
        if !is_other && record.any_command == Some(true) {
            self.other_program = None;
        }
        let has_same_id = record.id_field.as_deref() == self.options.id_field;
        let other_program = record.program.filter(|_| is_other).map(String::from);
        self.run = Some(EarlierRun {
            other_program,
            starts: 0,
            has_same_id,
        });
        self.cut_off_at = None;
        Ok(())
    }

    /// A run of another command is harmless if none of its commands started, as after a typo.
    fn end_run(&mut self) {
        if let Some(run) = self.run.take()
            && run.starts > 0
            && run.other_program.is_some()
        {
            self.other_program = run.other_program;
        }
    }

    fn read_header(&mut self, record: &Record) {
        let schema = self.options.schema.fresh();
        if schema.table.headers == Headers::Present
            && let Some(header) = &record.line
        {
            let table = &schema.table;
            table.add(Header::new(&as_line(header), table.delimiter));
            self.identifier = schema.identifier();
        }
    }

    fn identity(&mut self, record: &Record) -> Option<Identity> {
        let text = record.digest?;
        let id = if self.run.as_ref()?.has_same_id {
            record.job
        } else {
            self.id_in_quoted_line(record)
        };
        Some(Identity { id, text })
    }

    /// Finds the id of a job that ran under another `--id`, or none, if its record shows enough.
    fn id_in_quoted_line(&mut self, record: &Record) -> Option<Digest> {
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

    /// Applies the start or the end of an attempt. Gives nothing if the record lacks a member.
    fn apply(&mut self, record: &Record) -> Option<()> {
        let line = self.identity(record)?;
        let (run, history) = (self.run.as_mut()?, &mut self.history);
        let is_repeat = record.attempt? > 1;
        if record.event == Kind::Started {
            run.starts += 1;
            let time = humantime::parse_rfc3339_weak(record.time).ok()?;
            self.ledger
                .remember(charge_of(record), clock::at(time + START_UP));
            // A repeat stands in for an occurrence that has been counted already.
            if is_repeat {
                for ending in [Ending::Repeatable, Ending::Failed, Ending::Unknown] {
                    if history.remove(line, ending) {
                        break;
                    }
                }
            }
            history.add(line, Ending::Unknown);
            return Some(());
        }

        history.remove(line, Ending::Unknown);
        match record.status.flatten() {
            Some(0) => history.add(line, Ending::Succeeded),
            Some(status) if self.options.retry.resumes_after(failure_of(record, status)) => {
                history.add(line, Ending::Repeatable)
            }
            Some(_) => history.add(line, Ending::Failed),
            None => {
                run.starts = run.starts.saturating_sub(1);
                // The repeat that could not be started is still owed, if repeats are.
                if is_repeat {
                    let is_owed = self.options.retry.resumes_after(Failure::Unknown);
                    let ending = if is_owed {
                        Ending::Repeatable
                    } else {
                        Ending::Failed
                    };
                    history.add(line, ending);
                }
            }
        }
        Some(())
    }
}

fn as_line(text: &str) -> Chunk {
    Chunk::new(format!("{text}\n").into(), LineNumber(1), Framing::Record)
}

fn failure_of(end: &Record, status: i32) -> Failure {
    if end.timeout == Some(true) {
        Failure::TimedOut
    } else if end.signal.is_some() || end.error.is_some() {
        Failure::Killed { status }
    } else {
        Failure::Exited {
            status,
            http: end.http,
            is_throttled: end.throttled == Some(true),
        }
    }
}

fn charge_of(start: &Record) -> Charge {
    let quoted = start.line.as_ref().map_or(0, |line| line.len() as u64);
    let cost = Cost {
        lines: 1,
        bytes: start.bytes.unwrap_or(quoted).saturating_add(1),
        points: (start.cost.unwrap_or(0.0) * POINT as f64).round() as u64,
    };
    Charge::new(start.key_digest.unwrap_or_default().into(), cost)
}

/// Whether this is the first record of a run, or as much of one as a crash has left. Blanks are
/// passed over, as another program may have written the log out again.
fn could_start_a_run(text: &[u8]) -> bool {
    let packed = text.iter().filter(|byte| **byte != b' ');
    let is_prefix = packed.zip(br#"{"event":"run""#).all(|(a, b)| a == b);
    is_prefix
        || !text.starts_with(br#"{"event""#) && memchr::memmem::find(text, br#""run""#).is_some()
}
