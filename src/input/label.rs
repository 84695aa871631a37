//! Makes a job of each line, with its key and its cost, or finds why it will not be delivered.

use std::collections::HashSet;

use anyhow::Result;

use super::checks::InputChecks;
use super::{Labeler, Links};
use crate::bucket::{Arrival, Bounds};
use crate::field::{self, Extractor, Field, Filler, Identifier, Schema, Template};
use crate::journal::batch::History;
use crate::journal::life::JobState;
use crate::journal::policy::RetryPolicy;
use crate::journal::recovery;
use crate::model::chunk::Chunk;
use crate::model::digest::Digest;
use crate::model::exit::UsageError;
use crate::model::framing::Framing;
use crate::model::item::Item;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::os::stderr::Stderr;
use crate::records::results::Origin;
use crate::table::{Columns, Headers, NamedBy, OutputHeader, Requirements, Row, Rows, Table};
use crate::text::spelling;

/// The writer handles a whole message in one step, so a larger one would make it fall behind.
const MAX_JOBS_PER_MESSAGE: usize = 2048;

/// Where the lines are going.
pub enum Purpose {
    Stdout,
    Command(Template, RetryPolicy),
}

/// What to find out about each line.
pub struct Labels {
    pub schema: Schema,
    pub cost: Option<Field>,
    pub purpose: Purpose,
    pub origin: Origin,
    pub output_header: OutputHeader,
    /// Names in the command that look like code, but that the files have as columns.
    pub code_like_columns: Vec<String>,
}

impl Labels {
    /// The fields that options name.
    pub(super) fn named_fields(&self) -> impl Iterator<Item = &Field> {
        let Schema { key, id, .. } = &self.schema;
        key.iter().chain(id).chain(&self.cost)
    }

    fn template(&self) -> Option<&Template> {
        match &self.purpose {
            Purpose::Command(template, _) => Some(template),
            Purpose::Stdout => None,
        }
    }

    /// What the options and the command need of each file.
    pub(super) fn requirements(&self) -> Requirements {
        let table = &self.schema.table;
        let wanted = |field: &Field| field.wanted_column(NamedBy::Option);
        let mut columns: Vec<_> = self.named_fields().filter_map(wanted).collect();
        if let Some(template) = self.template() {
            columns.extend(template.wanted_columns(table));
        }
        for column in &mut columns {
            if self.code_like_columns.contains(&column.name) {
                column.named_by = NamedBy::Command;
            }
        }
        let has_header = table.headers == Headers::Present;
        let has_fields = self.named_fields().next().is_some();
        Requirements {
            needs_text: has_header || has_fields || self.template().is_some(),
            columns,
            output_header: self.output_header.clone(),
        }
    }

    /// Refuses a command that does not go with `table`.
    pub(super) fn check_command(&self, table: &Table) -> Result<(), UsageError> {
        self.template()
            .map_or(Ok(()), |template| template.check(table))
    }
}

pub struct JobLabeler {
    labels: Labels,
    key: Option<Extractor>,
    cost: Option<Extractor>,
    identifier: Identifier,
    /// The ids so far. A queue keeps its own, for as long as it keeps their jobs.
    ids: Option<HashSet<Digest>>,
    columns: Columns,
    /// Whether a row whose values are in the wrong columns would do harm.
    relies_on_columns: bool,
    filler: Option<Filler>,
    history: History,
    /// How many rows have an id that has run with other text, and do not run again.
    changed_and_skipped: u64,
    checks: InputChecks,
    /// A list that is empty between uses, and is kept to reuse its allocation.
    single_lines: Vec<Chunk>,
    stderr: Stderr,
}

impl JobLabeler {
    pub fn new(labels: Labels, history: History, stderr: Stderr) -> Self {
        let schema = &labels.schema;
        let table = &schema.table;
        let template = labels.template();
        if let Some(warning) = template.and_then(|template| template.warning(table)) {
            stderr.notice(warning);
        }
        Self {
            key: schema.key_extractor(),
            cost: schema.extractor(labels.cost.as_ref()),
            identifier: schema.identifier(),
            ids: (labels.origin == Origin::Batch).then(HashSet::new),
            columns: Columns::new(table.delimiter),
            relies_on_columns: labels.cost.is_some()
                || template.is_some_and(Template::takes_fields),
            filler: template.map(|template| Filler::new(template.clone(), table.clone())),
            checks: InputChecks::new(&labels, stderr.clone()),
            labels,
            history,
            changed_and_skipped: 0,
            single_lines: Vec::new(),
            stderr,
        }
    }

    fn begin_table(&mut self, header: &Chunk, skipped: usize) -> Result<()> {
        if skipped > 0 {
            let records = spelling::count(skipped as u64, "record");
            self.stderr.notice_once(
                "title",
                format_args!(
                    "skipping {records} above the header, which is line {}",
                    header.first
                ),
            );
        }
        Ok(self.labels.check_command(&self.labels.schema.table)?)
    }

    fn add(&mut self, mut job: Job, bounds: Bounds, arrival: &mut Arrival<Job>) {
        match self.fill_in(&mut job, bounds) {
            Ok(()) => arrival.items.push(job),
            Err(reason) => arrival.rejected.push((job.line, reason)),
        }
    }

    /// Refuses a line whose id an earlier line has.
    fn claim_id(&mut self, line: &Chunk) -> Result<(), LossReason> {
        if let Some(ids) = &mut self.ids
            && let Some(id) = self.identifier.id(line)
            && !line.is_blank()
            && !ids.insert(Digest::of(id))
        {
            return Err(LossReason::IdRepeated);
        }
        Ok(())
    }

    /// Gives a job its key, its cost and its earlier attempts, or says why it will not be
    /// delivered.
    fn fill_in(&mut self, job: &mut Job, bounds: Bounds) -> Result<(), LossReason> {
        let line = &job.line;
        self.claim_id(line)?;
        if let Purpose::Command(_, retry) = &self.labels.purpose {
            if self.columns.is_blank(line) {
                return Err(LossReason::Blank);
            }
            if let Err(reason) = self.identifier.find(line).map(drop) {
                let earlier = self.history.take(self.identifier.identity(line));
                return Err(match earlier.map(|earlier| earlier.life.state) {
                    Some(JobState::Cancelled) => LossReason::Cancelled,
                    _ => reason,
                });
            }
            if !self.history.is_empty()
                && let Some(earlier) = self.history.take(self.identifier.identity(line))
            {
                let resumed = recovery::resume(earlier.life, retry);
                self.changed_and_skipped += u64::from(earlier.has_changed && resumed.is_err());
                job.tries = resumed?;
            }
        }
        if self.relies_on_columns {
            let table = &self.labels.schema.table;
            table.check_row(line, &mut self.columns)?;
        }
        if let Some(filler) = &mut self.filler {
            filler.fill(line)?;
        }
        if let Some(key) = &mut self.key
            && let Ok(value) = key.find(line)
        {
            job.key = Digest::of(value).into();
            self.checks.found_key();
        }
        if self.checks.is_sampling() && !self.columns.is_blank(line) {
            self.checks.sample(line);
        }
        if let Some(cost) = &mut self.cost
            && !self.columns.is_blank(line)
            && !line.text().trim_ascii().is_empty()
        {
            job.points = field::points(cost.find(line))?;
        }
        if !job.cost().fits(bounds.max_cost) {
            return Err(LossReason::OverQuota);
        }
        self.checks.check_cost(job, bounds.rate_amount);
        Ok(())
    }
}

impl Labeler<Job> for JobLabeler {
    fn read_size(&self) -> usize {
        64 << 10
    }

    fn rows(&self, framing: Framing) -> Rows {
        let table = self.labels.schema.table.clone();
        Rows::new(framing, table, self.labels.requirements())
    }

    fn label(&mut self, rows: Vec<Row>, links: &Links<Job>) -> Result<()> {
        let bounds = links.inlet.bounds();
        let mut arrival = Arrival::from(Vec::new());
        for row in rows {
            let lines = match row {
                Row::Lines(lines) => lines,
                Row::Header(header, skipped) => {
                    self.begin_table(&header, skipped)?;
                    continue;
                }
                Row::RepeatedHeader(number) => {
                    let notice = format_args!("line {number} is a header too, and not a row");
                    self.stderr.notice_once("header again", notice);
                    continue;
                }
                Row::Unclosed(line) => {
                    arrival.rejected.push((line, LossReason::UnclosedQuote));
                    continue;
                }
            };
            arrival
                .items
                .reserve((lines.count as usize).min(MAX_JOBS_PER_MESSAGE));
            // Cutting off a line updates an atomic reference count, which stalls until earlier
            // writes to memory are done. So it is quicker to cut all lines before any job is
            // written.
            let mut single = std::mem::take(&mut self.single_lines);
            single.extend(lines.into_lines());
            for line in single.drain(..) {
                if arrival.items.len() + arrival.rejected.len() >= MAX_JOBS_PER_MESSAGE {
                    let next = Vec::with_capacity(MAX_JOBS_PER_MESSAGE);
                    links.send(std::mem::replace(&mut arrival, next.into()));
                }
                self.add(Job::new(line), bounds, &mut arrival);
            }
            self.single_lines = single;
        }
        links.send(arrival);
        Ok(())
    }

    fn label_jobs(&mut self, jobs: Vec<Job>, links: &Links<Job>) {
        let bounds = links.inlet.bounds();
        let mut arrival = Arrival::from(Vec::new());
        for job in jobs {
            self.add(job, bounds, &mut arrival);
        }
        links.send(arrival);
    }

    fn finish(&mut self) {
        self.checks.report_missing_key();
        let changed = match self.changed_and_skipped {
            0 => return,
            1 => "1 row has changed since it ran, and was".into(),
            rows => format!("{rows} rows have changed since they ran, and were"),
        };
        let notice = format_args!("{changed} skipped, as --id is the same");
        self.stderr.notice(notice);
    }
}
