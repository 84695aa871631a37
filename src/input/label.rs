//! Splits a run into single lines and works out each one's key, cost and, if already clear, reason.

use anyhow::{Result, ensure};

use crate::cli::Options;
use crate::field::{self, Extractor};
use crate::model::chunk::{Run, Terminator};
use crate::model::digest::Digest;
use crate::model::loss::LossReason;
use crate::os::stderr::Stderr;
use crate::pace::Cost;
use crate::report::replay::History;

/// So many lines at the start are checked for signs that a field or its delimiter is wrong.
const SAMPLE: u32 = 20;

pub struct Labeler {
    key: Option<Extractor>,
    cost: Option<Extractor>,
    dearest: Cost,
    /// Present if the lines are for a command.
    history: Option<History>,
    stderr: Stderr,
    sampled: u32,
    key_is_doubtful: bool,
    delimiter_is_doubtful: bool,
}

impl Labeler {
    pub fn new(options: &Options, history: History, stderr: Stderr) -> Self {
        let extractor = |field: &Option<_>| {
            field
                .clone()
                .map(|field| Extractor::new(field, options.delimiter))
        };
        Self {
            key: extractor(&options.key),
            cost: extractor(&options.cost),
            dearest: options.rules.dearest_line(),
            history: options.command.is_some().then_some(history),
            stderr,
            sampled: 0,
            key_is_doubtful: options.key.is_some(),
            delimiter_is_doubtful: true,
        }
    }

    /// Refuses, by its first lines, a file in which fields or arguments would be misread.
    pub fn check_format(&self, first: &Run, is_all: bool) -> Result<()> {
        let (start, terminator) = (&first.bytes, first.terminator);
        if terminator == Terminator::Newline
            && (self.key.is_some() || self.cost.is_some() || self.history.is_some())
        {
            let utf16 = start.starts_with(b"\xFF\xFE") || start.starts_with(b"\xFE\xFF");
            ensure!(
                !utf16,
                "it is UTF-16: save it as UTF-8, or pipe it through iconv -f UTF-16 -t UTF-8"
            );
            let only_cr = is_all && start.trim_ascii_end().contains(&b'\r');
            ensure!(
                !only_cr,
                "its lines end in CR alone: pipe it through tr '\\r' '\\n'"
            );
        }
        Ok(())
    }

    pub fn split(&mut self, mut run: Run) -> Vec<Run> {
        let mut lines = Vec::with_capacity(run.count as usize);
        while run.count > 1 {
            lines.push(run.split_to(run.cost_of(1)));
        }
        let terminator = [run.terminator.byte()];
        if self.key.is_some() && self.history.is_none() && !run.bytes.ends_with(&terminator) {
            (run.bytes, run.padded) = ([&run.bytes[..], &terminator].concat().into(), true);
        }
        lines.push(run);
        for line in &mut lines {
            line.reason = self.label(line).err();
        }
        lines
    }

    fn label(&mut self, line: &mut Run) -> Result<(), LossReason> {
        let text = line.text();
        let blank = text.trim_ascii().is_empty();
        if self.history.is_some()
            && blank
            && (line.terminator == Terminator::Newline || text.is_empty())
        {
            return Err(LossReason::Blank);
        }
        let attempts = self
            .history
            .as_mut()
            .map_or(Ok(0), |history| history.earlier_attempts(text))?;
        let key = self
            .key
            .as_mut()
            .and_then(|key| key.find(text).ok())
            .map(Digest::of);
        self.key_is_doubtful &= key.is_none();
        if self.sampled < SAMPLE && !blank {
            self.sample(line);
        }
        let points = match &mut self.cost {
            Some(cost) if !blank => field::points(cost.find(text))?,
            _ => 0,
        };
        (line.key, line.points, line.attempts) = (key.unwrap_or_default(), points, attempts);
        line.cost()
            .fits(self.dearest)
            .then_some(())
            .ok_or(LossReason::OverQuota)
    }

    fn sample(&mut self, line: &Run) {
        if self.delimiter_is_doubtful
            && let Some(likely) = self
                .key
                .iter()
                .chain(&self.cost)
                .find_map(|f| f.likely_delimiter(line.text()))
        {
            let number = line.first;
            self.stderr.notice(format_args!(
                "line {number} is all one column; to split it, add -d {likely:?}"
            ));
            self.delimiter_is_doubtful = false;
        }
        self.sampled += 1;
        if self.sampled == SAMPLE {
            self.finish();
        }
    }

    /// Says so, once, if no line has had the key.
    pub fn finish(&mut self) {
        if std::mem::take(&mut self.key_is_doubtful) && self.sampled > 0 {
            self.stderr
                .say("no line so far has the field that --key names, so they all share one key");
        }
    }
}
