//! `--resume`: learns from a log what has been run, with which command, and what that has spent.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};

use super::Resume;
use super::history::History;
use super::replay::Replay;
use crate::field::Schema;
use crate::journal::recovery::LedgerRestorer;
use crate::model::digest::Digest;
use crate::model::exit::UsageError;
use crate::pace::{Charge, Key, Ledger};
use crate::records::log::Log;
use crate::records::log_format::{Kind, Record};
use crate::records::log_reader::{self, Wanted};
use crate::records::results::ResultsMark;

/// The run that goes on from a log.
pub struct Resumption<'a> {
    pub command: Digest,
    pub resume: Resume,
    /// The field of `--id`, as it was written.
    pub id_field: Option<&'a str>,
    /// It knows the headers of the input's files.
    pub schema: &'a Schema,
    pub results: Option<&'a ResultsMark>,
}

impl Resumption<'_> {
    /// Returns what has been run, and enters what that has spent in `ledger`. The ends that only
    /// the results knew of are added to `log`.
    pub fn load(&self, path: &Path, log: Option<&mut Log>, ledger: &mut Ledger) -> Result<History> {
        let mut replay = Replay::new(self.schema, self.id_field);
        let mut spending = Spending {
            restorer: LedgerRestorer::new(ledger, None),
            unlaunched: BTreeMap::new(),
            postdated: Vec::new(),
            waits: BTreeMap::new(),
        };
        let mut commands = CommandCheck::default();
        log_reader::read(path, Wanted::AllButAccepted, |record| {
            commands.follow(record, self.command);
            spending.follow(record)?;
            replay.follow(record)
        })?;
        spending.finish();
        commands.finish(self.resume)?;

        replay.end_run();
        // The results may have been moved with the log, and 0.2.0 did not say where they are.
        for mark in &mut replay.marks {
            if !mark.as_ref().is_some_and(|mark| mark.path.exists()) {
                let length = mark.as_ref().map_or(0, |mark| mark.length);
                *mark = self
                    .results
                    .cloned()
                    .map(|own| ResultsMark { length, ..own });
            }
        }
        let recovered = replay.history.recover(&replay.marks);
        if let Some(log) = log {
            for job in &recovered {
                let record = job.record(Kind::Recovered);
                log.write(record.with_end(job.life.cause.as_deref()));
            }
        }
        Ok(replay.history)
    }
}

/// Restores a ledger from the log's starts and waits.
struct Spending<'a> {
    restorer: LedgerRestorer<'a>,
    /// The starts whose launch time is not known yet, by their line numbers.
    unlaunched: BTreeMap<Option<u64>, Charge>,
    /// The starts that lie in the future because the clock was set back. They get the time of the
    /// next run's record.
    postdated: Vec<Charge>,
    /// For each far side, when the wait that ends last was asked for, and its length.
    waits: BTreeMap<Option<Key>, (SystemTime, Duration)>,
}

impl Spending<'_> {
    fn follow(&mut self, record: &Record) -> Result<()> {
        let time = || humantime::parse_rfc3339_weak(record.time).context(log_reader::Damaged);
        // A record's time is rounded down to the millisecond.
        let latest = || time().map(|time| time + Duration::from_millis(1));
        match (record.event, record.wait) {
            (Kind::Started, _) => {
                self.unlaunched.insert(record.id, record.charge());
            }
            (Kind::Finished, _) if record.is_take_back() => {
                self.unlaunched.remove(&record.id);
            }
            // 0.2.0 logged no launches.
            (Kind::Launched | Kind::Finished, _) => {
                if let Some(charge) = self.unlaunched.remove(&record.id) {
                    self.launch(charge, latest()?);
                }
            }
            (Kind::Run, _) => self.clamp_times(latest()?),
            (Kind::Paused, Some(wait)) => {
                let by_text = || Some(Digest::of(record.key.as_ref()?.as_bytes()));
                let key = record.key_digest.or_else(by_text).map(Key::from);
                let wait = Duration::try_from_secs_f64(wait).context(log_reader::Damaged)?;
                self.add_wait(key, time()?, wait);
            }
            (Kind::Unpaused, _) => self.waits.clear(),
            _ => {}
        }
        Ok(())
    }

    fn launch(&mut self, charge: Charge, time: SystemTime) {
        if time > SystemTime::now() {
            self.postdated.push(charge);
        } else {
            self.restorer.start(charge, Some(time));
        }
    }

    fn add_wait(&mut self, key: Option<Key>, asked: SystemTime, wait: Duration) {
        let known = self.waits.entry(key).or_insert((asked, wait));
        let passed = asked.duration_since(known.0).unwrap_or_default();
        if wait >= known.1.saturating_sub(passed) {
            *known = (asked, wait);
        }
    }

    /// Moves starts and waits back to the `time` of a run's record. All that is logged above that
    /// record had happened by then, even if the clock has been set back.
    fn clamp_times(&mut self, time: SystemTime) {
        for charge in self.take_undated() {
            self.launch(charge, time);
        }
        for (asked, _) in self.waits.values_mut() {
            *asked = time.min(*asked);
        }
    }

    fn take_undated(&mut self) -> Vec<Charge> {
        let mut undated = std::mem::take(&mut self.postdated);
        undated.extend(std::mem::take(&mut self.unlaunched).into_values());
        undated
    }

    fn finish(mut self) {
        for charge in self.take_undated() {
            self.restorer.start(charge, None);
        }
        for (key, (asked, wait)) in self.waits {
            self.restorer.wait(key, asked, wait);
        }
    }
}

/// Follows which command the log's jobs were run with.
#[derive(Default)]
struct CommandCheck {
    /// The program of the run being read, if that run had a different command.
    other: Option<String>,
    /// How many commands that run has started.
    starts: u64,
    /// The program of a different command that has run jobs, unless a later run has accepted that
    /// with `--resume=any-command`.
    unaccepted: Option<String>,
}

impl CommandCheck {
    fn follow(&mut self, record: &Record, own: Digest) {
        match record.event {
            Kind::Run => {
                self.end_run();
                if record.command != Some(own) {
                    self.other = record.program.as_deref().map(String::from);
                } else if record.any_command == Some(true) {
                    self.unaccepted = None;
                }
            }
            Kind::Started => self.starts += 1,
            Kind::Finished if record.is_take_back() => {
                self.starts = self.starts.saturating_sub(1);
            }
            _ => {}
        }
    }

    /// A run of another command is harmless if none of its commands started, as after a typo.
    fn end_run(&mut self) {
        let (other, starts) = (self.other.take(), std::mem::take(&mut self.starts));
        if other.is_some() && starts > 0 {
            self.unaccepted = other;
        }
    }

    fn finish(mut self, resume: Resume) -> Result<()> {
        self.end_run();
        if let Some(program) = self.unaccepted.filter(|_| resume != Resume::AnyCommand) {
            bail!(UsageError(format!(
                "it was made with a different command (that one ran {program}): repeat that \
                 command exactly, go on with this one by --resume=any-command, or give it a new \
                 --log, which runs every job again"
            )));
        }
        Ok(())
    }
}
