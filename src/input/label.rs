//! Makes a job of each line, with its key and its cost, or finds why it will not be delivered.

use anyhow::{Result, bail, ensure};

use super::doubts::Doubts;
use super::{Labeler, Links};
use crate::bucket::{Arrival, Bounds};
use crate::field::{
    self, Extractor, Field, Filler, Headers, Identifier, Schema, Table, Template, Top,
};
use crate::model::chunk::Chunk;
use crate::model::digest::Digest;
use crate::model::exit::UsageError;
use crate::model::framing::{Cut, Framing};
use crate::model::history::{Ending, History, Repeat};
use crate::model::item::Item;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::os::stderr::Stderr;

/// The writer takes a message in one go. No more jobs than this keep it from falling behind.
const JOBS_PER_MESSAGE: usize = 2048;

/// Where the lines are going.
pub enum Purpose {
    Stdout,
    Command(Template, Repeat),
}

/// The header that rows come to stand below when they are written out.
pub enum RowsGoBelow {
    /// They go only to a command, which gets their fields by name.
    Nothing,
    FirstHeader,
    /// The header of a spill file that an earlier run began.
    Spilled(Chunk),
}

/// What to find out about each line.
pub struct Labels {
    pub schema: Schema,
    pub cost: Option<Field>,
    pub purpose: Purpose,
    pub rows_go_below: RowsGoBelow,
}

impl Labels {
    /// The fields that options name.
    pub(super) fn named_fields(&self) -> Vec<Field> {
        let Schema { key, id, .. } = &self.schema;
        key.iter().chain(id).chain(&self.cost).cloned().collect()
    }

    pub(super) fn template(&self) -> Option<&Template> {
        match &self.purpose {
            Purpose::Command(template, _) => Some(template),
            Purpose::Stdout => None,
        }
    }

    /// Refuses options and a command that do not go with `table`, which has just seen its header if it
    /// has any.
    pub(super) fn check(&self, table: &Table) -> Result<()> {
        table.require(&self.named_fields())?;
        if let Some(template) = self.template() {
            table.require(&template.fields(table))?;
            template.filler(table)?;
        }
        self.check_columns(table)
    }

    /// Refuses rows that would be misread below the header of another file.
    fn check_columns(&self, table: &Table) -> Result<()> {
        let (header, advice) = match &self.rows_go_below {
            RowsGoBelow::Nothing => return Ok(()),
            RowsGoBelow::FirstHeader => (
                table.first_header(),
                "the first FILE, whose header its rows would go below: give it a run of its own",
            ),
            RowsGoBelow::Spilled(header) => (
                Some(header.clone()),
                "the spill file: give --spill a new file",
            ),
        };
        if header.is_some_and(|header| table.differs_from(&header)) {
            bail!(UsageError(format!(
                "its columns differ from those of {advice}"
            )));
        }
        Ok(())
    }
}

pub struct JobLabeler {
    labels: Labels,
    key: Option<Extractor>,
    cost: Option<Extractor>,
    identifier: Identifier,
    /// With a command, this is there once the columns are known.
    filler: Option<Filler>,
    history: History,
    doubts: Doubts,
    awaits_header: bool,
    /// An empty list that is kept for its memory.
    single_lines: Vec<Chunk>,
    stderr: Stderr,
}

impl JobLabeler {
    pub fn new(labels: Labels, history: History, stderr: Stderr) -> Result<Self> {
        let schema = &labels.schema;
        let mut labeler = Self {
            key: schema.key_extractor(),
            cost: schema.extractor(labels.cost.as_ref()),
            identifier: schema.identifier(),
            filler: None,
            doubts: Doubts::new(&labels, stderr.clone()),
            labels,
            history,
            awaits_header: false,
            single_lines: Vec::new(),
            stderr,
        };
        if labeler.labels.schema.table.headers == Headers::Absent {
            labeler.make_filler()?;
        }
        Ok(labeler)
    }

    fn read_top(&mut self, line: &Chunk) -> Result<()> {
        // A header is tried out first, because the writer prints it as soon as the table has it.
        let trial = self.labels.schema.table.fresh();
        if trial.read_top(line) == Top::Filler {
            return Ok(());
        }
        self.labels.check(&trial)?;
        let table = &self.labels.schema.table;
        table.read_top(line);
        self.labels.check(table)?;
        self.awaits_header = false;
        self.make_filler()
    }

    fn make_filler(&mut self) -> Result<()> {
        let table = &self.labels.schema.table;
        if self.filler.is_none()
            && let Some(template) = self.labels.template()
        {
            self.filler = Some(template.filler(table)?);
            if let Some(doubt) = template.doubt(table) {
                self.stderr.notice(doubt);
            }
        }
        Ok(())
    }

    fn add(&mut self, line: Chunk, bounds: Bounds, arrival: &mut Arrival<Job>) -> Result<()> {
        if self.awaits_header {
            return self.read_top(&line);
        }
        let mut job = Job::new(line);
        match self.fill_in(&mut job, bounds) {
            Ok(()) => arrival.items.push(job),
            Err(reason) => arrival.rejected.push((job.line, reason)),
        }
        Ok(())
    }

    #[inline]
    fn fill_in(&mut self, job: &mut Job, bounds: Bounds) -> Result<(), LossReason> {
        let line = &job.line;
        let table = &self.labels.schema.table;
        if let Purpose::Command(_, repeat) = &self.labels.purpose {
            if table.is_blank(line) {
                return Err(LossReason::Blank);
            }
            if self.identifier.lacks_id(line) {
                return Err(LossReason::IdMissing);
            }
            job.attempts = self.history.take_attempts(line.first);
            if !self.history.is_empty() {
                let ending = self.history.take(self.identifier.identity(line));
                job.attempts = earlier_attempts(ending, *repeat)?;
            }
            if let Some(filler) = &mut self.filler {
                filler.fill(line)?;
            }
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
        if !job.cost().fits(bounds.dearest) {
            return Err(LossReason::OverQuota);
        }
        self.doubts.check_cost(job, bounds.dear);
        Ok(())
    }

    /// Refuses, by its first lines, a file in which fields or arguments would be misread.
    fn check_format(&self, first: &Chunk) -> Result<()> {
        let is_command = matches!(self.labels.purpose, Purpose::Command(..));
        let reads_text = is_command || self.awaits_header || !self.labels.named_fields().is_empty();
        if !reads_text || first.framing == Framing::Nul {
            return Ok(());
        }
        let is_utf16 = first.bytes.starts_with(b"\xFF\xFE") || first.bytes.starts_with(b"\xFE\xFF");
        ensure!(
            !is_utf16,
            "it is UTF-16: save it as UTF-8, or pipe it through iconv -f UTF-16 -t UTF-8"
        );
        ensure!(
            !first.has_only_cr(),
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
        (Some(Ending::Repeatable), _) | (Some(Ending::Unknown), Repeat::Safe) => Ok(1),
        (Some(Ending::Failed), _) => Err(LossReason::FailedEarlier),
        (Some(Ending::Unknown), Repeat::Never) => Err(LossReason::OutcomeUnknown),
    }
}

impl Labeler<Job> for JobLabeler {
    fn read_size(&self) -> usize {
        64 << 10
    }

    fn begin_file(&mut self, first: &Chunk) -> Result<()> {
        self.awaits_header = self.labels.schema.table.headers == Headers::Present;
        self.check_format(first)
    }

    fn label(&mut self, cuts: Vec<Cut>, links: &Links<Job>) -> Result<()> {
        let bounds = links.inlet.bounds();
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
            // Cutting a line takes an atomic step, which would wait for each job's write to memory. So
            // all lines are cut before any job is made.
            let mut single = std::mem::take(&mut self.single_lines);
            single.extend(lines.into_lines());
            for line in single.drain(..) {
                if arrival.items.len() + arrival.rejected.len() >= JOBS_PER_MESSAGE {
                    let next = Vec::with_capacity(JOBS_PER_MESSAGE);
                    links.send(std::mem::replace(&mut arrival, next.into()));
                }
                self.add(line, bounds, &mut arrival)?;
            }
            self.single_lines = single;
        }
        links.send(arrival);
        Ok(())
    }

    fn finish(&mut self) {
        self.doubts.mention_missing_key();
    }
}
