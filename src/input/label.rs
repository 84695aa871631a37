//! Makes a job of each line, with its key and its cost, or finds why it will not be delivered.

use anyhow::{Result, ensure};

use super::Labeler;
use super::doubts::Doubts;
use crate::bucket::Arrival;
use crate::field::{self, Extractor, Field, Headers, Table, Template, Top};
use crate::model::chunk::Chunk;
use crate::model::digest::Digest;
use crate::model::framing::{Cut, Framing};
use crate::model::history::{Ending, History};
use crate::model::item::Item;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::os::stderr::Stderr;
use crate::pace::Cost;

/// The writer takes a message in one go. No more jobs than this keep it from falling behind.
const JOBS_PER_MESSAGE: usize = 2048;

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
    pub table: Table,
    /// The most that a line may cost.
    pub dearest: Cost,
    /// A line that costs more than this is more than the whole amount of a rate that takes it whole.
    pub dear: Cost,
    pub purpose: Purpose,
}

impl Labels {
    /// Every field that is looked for in the lines.
    pub fn fields(&self) -> Vec<Field> {
        self.key.iter().chain(&self.cost).cloned().collect()
    }
}

pub struct JobLabeler {
    labels: Labels,
    key: Option<Extractor>,
    cost: Option<Extractor>,
    history: History,
    doubts: Doubts,
    awaits_header: bool,
}

impl JobLabeler {
    pub fn new(labels: Labels, history: History, stderr: Stderr) -> Self {
        let extractor = |field: &Field| Extractor::new(field.clone(), labels.table.clone());
        Self {
            key: labels.key.as_ref().map(extractor),
            cost: labels.cost.as_ref().map(extractor),
            doubts: Doubts::new(&labels, stderr),
            labels,
            history,
            awaits_header: false,
        }
    }

    fn add(&mut self, line: Chunk, arrival: &mut Arrival<Job>) -> Result<()> {
        if self.awaits_header {
            let top = self.labels.table.read_top(&line, &self.labels.fields())?;
            self.awaits_header = top == Top::Filler;
            return Ok(());
        }
        let mut job = Job::new(line);
        match self.fill_in(&mut job) {
            Ok(()) => arrival.items.push(job),
            Err(reason) => arrival.rejected.push((job.line, reason)),
        }
        Ok(())
    }

    #[inline]
    fn fill_in(&mut self, job: &mut Job) -> Result<(), LossReason> {
        let line = &job.line;
        let table = &self.labels.table;
        if let Purpose::Command(template, repeat) = &self.labels.purpose {
            if table.is_blank(line) {
                return Err(LossReason::Blank);
            }
            job.attempts = earlier_attempts(self.history.take(&line.clean_text()), *repeat)?;
            template.check(line.text())?;
        }
        if let Some(key) = &mut self.key
            && let Ok(value) = key.find(line)
        {
            job.key = Digest::of(value).into();
            self.doubts.found_key();
        }
        if self.doubts.is_sampling() && !table.is_blank(line) {
            self.doubts.sample(line);
        }
        if let Some(cost) = &mut self.cost
            && !table.is_blank(line)
            && !line.text().trim_ascii().is_empty()
        {
            job.points = field::points(cost.find(line))?;
        }
        if !job.cost().fits(self.labels.dearest) {
            return Err(LossReason::OverQuota);
        }
        self.doubts.check_cost(job);
        Ok(())
    }

    /// Refuses, by its first lines, a file in which fields or arguments would be misread.
    fn check_format(&self, first: &Chunk) -> Result<()> {
        let is_command = matches!(self.labels.purpose, Purpose::Command(..));
        let reads_text = is_command || self.awaits_header || !self.labels.fields().is_empty();
        if !reads_text || first.framing == Framing::Nul {
            return Ok(());
        }
        let is_utf16 = first.bytes.starts_with(b"\xFF\xFE") || first.bytes.starts_with(b"\xFE\xFF");
        ensure!(
            !is_utf16,
            "it is UTF-16: save it as UTF-8, or pipe it through iconv -f UTF-16 -t UTF-8"
        );
        let has_only_cr = !first.is_terminated()
            && first.count == 1
            && first.bytes.trim_ascii_end().contains(&b'\r');
        ensure!(
            !has_only_cr,
            "its lines end in CR alone: pipe it through tr '\\r' '\\n'"
        );
        Ok(())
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

    fn begin_file(&mut self, first: &Chunk) -> Result<()> {
        self.awaits_header = self.labels.table.headers == Headers::Present;
        self.check_format(first)
    }

    fn label(&mut self, cuts: Vec<Cut>, send: &mut dyn FnMut(Arrival<Job>)) -> Result<()> {
        let mut arrival = Arrival::from(Vec::new());
        for cut in cuts {
            let lines = match cut {
                Cut::Lines(lines) => lines,
                Cut::Unclosed(line) => {
                    ensure!(!self.awaits_header, "a quote is not closed in its header");
                    arrival.rejected.push((line, LossReason::UnclosedQuote));
                    continue;
                }
            };
            arrival
                .items
                .reserve((lines.count as usize).min(JOBS_PER_MESSAGE));
            for line in lines.into_lines() {
                if arrival.items.len() + arrival.rejected.len() >= JOBS_PER_MESSAGE {
                    let next = Vec::with_capacity(JOBS_PER_MESSAGE);
                    send(std::mem::replace(&mut arrival, next.into()));
                }
                self.add(line, &mut arrival)?;
            }
        }
        send(arrival);
        Ok(())
    }

    fn finish(&mut self) {
        self.doubts.mention_missing_key();
    }
}
