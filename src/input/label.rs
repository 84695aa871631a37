//! Makes a job of each line, with its key and its cost, or finds why it will not be delivered.

use anyhow::{Result, ensure};

use super::Labeler;
use crate::bucket::Arrival;
use crate::field::{self, Extractor, Field, Template};
use crate::model::chunk::Chunk;
use crate::model::digest::Digest;
use crate::model::history::{Ending, History};
use crate::model::item::Item;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::model::terminator::Terminator;
use crate::os::stderr::Stderr;
use crate::pace::Cost;

/// The writer takes a message in one go. No more jobs than this keep it from falling behind.
const JOBS_PER_MESSAGE: usize = 2048;

/// This many lines at the start are checked for signs that a field or its delimiter is wrong.
const SAMPLE: u32 = 20;

/// Whether a job that may have taken effect in an earlier run is run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    Never,
    Safe,
}

/// Where the lines are going.
pub enum Purpose {
    Stdout,
    Command(Template, Repeat),
}

/// What to find out about each line.
pub struct Labels {
    pub key: Option<Field>,
    pub cost: Option<Field>,
    pub delimiter: Option<u8>,
    /// The most that a line may cost.
    pub dearest: Cost,
    pub purpose: Purpose,
}

pub struct JobLabeler {
    key: Option<Extractor>,
    cost: Option<Extractor>,
    dearest: Cost,
    purpose: Purpose,
    history: History,
    stderr: Stderr,
    sampled: u32,
    /// No line has had the key so far, and that has not been said.
    key_is_doubtful: bool,
    has_suggested_delimiter: bool,
}

impl JobLabeler {
    pub fn new(labels: Labels, history: History, stderr: Stderr) -> Self {
        let extractor = |field| Extractor::new(field, labels.delimiter);
        Self {
            key_is_doubtful: labels.key.is_some(),
            key: labels.key.map(extractor),
            cost: labels.cost.map(extractor),
            dearest: labels.dearest,
            purpose: labels.purpose,
            history,
            stderr,
            sampled: 0,
            has_suggested_delimiter: false,
        }
    }

    fn add(&mut self, line: Chunk, arrival: &mut Arrival<Job>) {
        let mut job = Job::new(line);
        match self.fill_in(&mut job) {
            Ok(()) => arrival.items.push(job),
            Err(reason) => arrival.rejected.push((job.line, reason)),
        }
    }

    fn fill_in(&mut self, job: &mut Job) -> Result<(), LossReason> {
        let text = job.line.text();
        let is_blank = text.trim_ascii().is_empty();
        if let Purpose::Command(template, repeat) = &self.purpose {
            if job.line.is_blank() {
                return Err(LossReason::Blank);
            }
            job.attempts = earlier_attempts(self.history.take(text), *repeat)?;
            template.check(text)?;
        }
        if let Some(key) = &mut self.key
            && let Ok(value) = key.find(text)
        {
            job.key = Digest::of(value).into();
            self.key_is_doubtful = false;
        }
        if self.sampled < SAMPLE && !is_blank {
            self.sample(&job.line);
        }
        if let Some(cost) = &mut self.cost
            && !is_blank
        {
            job.points = field::points(cost.find(text))?;
        }
        if !job.cost().fits(self.dearest) {
            return Err(LossReason::OverQuota);
        }
        Ok(())
    }

    fn sample(&mut self, line: &Chunk) {
        let mut fields = self.key.iter().chain(&self.cost);
        let likely = fields.find_map(|field| field.likely_delimiter(line.text()));
        if let Some(likely) = likely
            && !self.has_suggested_delimiter
        {
            let number = line.first;
            self.stderr.notice(format_args!(
                "line {number} is all one column; to split it, add -d {likely:?}"
            ));
            self.has_suggested_delimiter = true;
        }
        self.sampled += 1;
        if self.sampled == SAMPLE {
            self.mention_missing_key();
        }
    }

    fn mention_missing_key(&mut self) {
        if self.key_is_doubtful && self.sampled > 0 {
            self.stderr
                .say("no line so far has the field that --key names, so they all share one key");
            self.key_is_doubtful = false;
        }
    }
}

/// How many attempts to count as made for a line that ended like this earlier, or why it is not to run.
fn earlier_attempts(ending: Option<Ending>, repeat: Repeat) -> Result<u16, LossReason> {
    match (ending, repeat) {
        (None, _) => Ok(0),
        (Some(Ending::Succeeded), _) => Err(LossReason::DoneEarlier),
        (Some(_), Repeat::Safe) => Ok(1),
        (Some(Ending::Failed), Repeat::Never) => Err(LossReason::FailedEarlier),
        (Some(Ending::Unknown), Repeat::Never) => Err(LossReason::OutcomeUnknown),
    }
}

impl Labeler<Job> for JobLabeler {
    fn read_size(&self) -> usize {
        64 << 10
    }

    fn check_format(&self, first: &Chunk) -> Result<()> {
        let reads_text =
            self.key.is_some() || self.cost.is_some() || !matches!(self.purpose, Purpose::Stdout);
        if !reads_text || first.terminator != Terminator::Newline {
            return Ok(());
        }
        let is_utf16 = first.bytes.starts_with(b"\xFF\xFE") || first.bytes.starts_with(b"\xFE\xFF");
        ensure!(
            !is_utf16,
            "it is UTF-16: save it as UTF-8, or pipe it through iconv -f UTF-16 -t UTF-8"
        );
        let has_only_cr = !first.is_terminated() && first.bytes.trim_ascii_end().contains(&b'\r');
        ensure!(
            !has_only_cr,
            "its lines end in CR alone: pipe it through tr '\\r' '\\n'"
        );
        Ok(())
    }

    fn label(&mut self, lines: Chunk, send: &mut dyn FnMut(Arrival<Job>)) {
        let mut lines = lines.into_lines();
        while lines.len() > 0 {
            let mut arrival = Arrival::from(Vec::with_capacity(lines.len().min(JOBS_PER_MESSAGE)));
            for line in lines.by_ref().take(JOBS_PER_MESSAGE) {
                self.add(line, &mut arrival);
            }
            send(arrival);
        }
    }

    fn finish(&mut self) {
        self.mention_missing_key();
    }
}
