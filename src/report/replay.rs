//! `--resume`: reads a log back in order to learn what has been run.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::log;
use super::record::{Kind, Record, VERSION};
use crate::model::chunk::{BYTE_ORDER_MARK, Chunk};
use crate::model::digest::Digest;
use crate::model::exit::UsageError;
use crate::model::history::{Ending, History};
use crate::os::clock;
use crate::pace::{Charge, Cost, Ledger, POINT};

/// A start is logged and synced before it is made, so it counts from this much later.
const START_UP: Duration = Duration::from_millis(20);

/// Returns what has been run, and enters what that has spent in `ledger`.
pub fn load(path: &Path, command: Digest, ledger: &mut Ledger) -> Result<History> {
    let mut replay = Replay {
        command,
        ledger,
        history: History::default(),
        run: None,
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
    command: Digest,
    ledger: &'a mut Ledger,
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
        self.end_run()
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
            Kind::Started | Kind::Finished => self
                .apply(&record)
                .with_context(|| format!("line {number} is damaged")),
            _ => Ok(()),
        }
    }

    fn begin_run(&mut self, record: Record) -> Result<()> {
        self.end_run()?;
        ensure!(
            record.version.is_some_and(|version| version <= VERSION),
            "it is from a newer leaky"
        );
        let is_other = record.command != Some(self.command);
        let other_program = record.program.filter(|_| is_other).map(String::from);
        self.run = Some(EarlierRun {
            other_program,
            starts: 0,
        });
        self.cut_off_at = None;
        Ok(())
    }

    /// A run of another command is harmless if none of its commands started, as after a typo.
    fn end_run(&mut self) -> Result<()> {
        if let Some(EarlierRun {
            other_program: Some(program),
            starts: 1..,
        }) = self.run.take()
        {
            bail!(UsageError(format!(
                "it was made with a different command (that one ran {program}): repeat that \
                 command exactly, or give this one a new --log"
            )));
        }
        Ok(())
    }

    /// Applies the start or the end of an attempt. Gives nothing if the record lacks a member.
    fn apply(&mut self, record: &Record) -> Option<()> {
        let (run, history) = (self.run.as_mut()?, &mut self.history);
        let line = record.digest?;
        let is_repeat = record.attempt? > 1;
        if record.event == Kind::Started {
            run.starts += 1;
            let time = humantime::parse_rfc3339_weak(record.time).ok()?;
            self.ledger
                .remember(charge_of(record), clock::at(time + START_UP));
            // A repeat stands in for an occurrence that has been counted already.
            if is_repeat {
                let has_failed = history.count(line, Ending::Failed) > 0;
                history.remove(
                    line,
                    if has_failed {
                        Ending::Failed
                    } else {
                        Ending::Unknown
                    },
                );
            }
            history.add(line, Ending::Unknown);
            return Some(());
        }

        history.remove(line, Ending::Unknown);
        match record.status.flatten() {
            Some(0) => history.add(line, Ending::Succeeded),
            Some(_) => history.add(line, Ending::Failed),
            None => {
                run.starts = run.starts.saturating_sub(1);
                if is_repeat {
                    history.add(line, Ending::Failed);
                }
            }
        }
        Some(())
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
