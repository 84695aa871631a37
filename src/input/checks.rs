//! Tells the user, once each, of signs that the options do not suit the input.

use super::Labels;
use crate::field::Field;
use crate::model::chunk::Chunk;
use crate::model::item::Item;
use crate::model::job::Job;
use crate::os::stderr::Stderr;
use crate::pace::Cost;
use crate::table;

/// This many lines at the start are checked for signs that a field or its delimiter is wrong.
const SAMPLE_LINES: u32 = 20;

pub struct InputChecks {
    stderr: Stderr,
    sampled: u32,
    /// No line has had the key so far, and the user has not been told.
    key_is_missing: bool,
    wants_column: bool,
    delimiter: Option<u8>,
}

impl InputChecks {
    pub fn new(labels: &Labels, stderr: Stderr) -> Self {
        Self {
            stderr,
            sampled: 0,
            key_is_missing: labels.schema.key.is_some(),
            wants_column: labels
                .named_fields()
                .any(|field| matches!(field, Field::Column(_))),
            delimiter: labels.schema.table.delimiter,
        }
    }

    pub fn found_key(&mut self) {
        self.key_is_missing = false;
    }

    pub fn is_sampling(&self) -> bool {
        self.sampled < SAMPLE_LINES
    }

    pub fn sample(&mut self, line: &Chunk) {
        if self.wants_column
            && let Some(likely) = table::likely_delimiter(line.text(), self.delimiter)
        {
            let number = line.first;
            self.stderr.notice_once(
                "delimiter",
                format_args!("line {number} is all one column; to split it, add -d {likely:?}"),
            );
        }
        self.sampled += 1;
        if self.sampled == SAMPLE_LINES {
            self.report_missing_key();
        }
    }

    pub fn report_missing_key(&mut self) {
        if self.key_is_missing && self.sampled > 0 {
            self.stderr
                .say("no line so far has the field that --key names, so they all share one key");
            self.key_is_missing = false;
        }
    }

    pub fn check_cost(&mut self, job: &Job, rate_amount: Cost) {
        if !job.cost().fits(rate_amount) {
            let number = job.line.first;
            self.stderr.notice_once(
                "cost",
                format_args!(
                    "line {number} costs more than a rate's whole amount: it leaves whole, and is \
                 paid off afterwards"
                ),
            );
        }
    }
}
