//! The end of a run: its exit status, the last records, and what the user is told.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;

use super::Report;
use crate::model::exit::{InputEnd, Status, Stop};
use crate::os::clock;
use crate::pace::{Rule, Time, Unit};
use crate::records::log_format::Summary;
use crate::records::spill::Spill;
use crate::text::spelling::{self, Clock};

/// What a dry run has found.
pub struct Estimate {
    pub takes: Duration,
    /// The rule that caused the most waiting, if there was any.
    pub binding: Option<Rule>,
}

impl Estimate {
    fn describe(&self, count: u64, noun: &str) -> String {
        let count = spelling::count(count, noun);
        let seconds = self.takes.as_secs_f64();
        let decimals = if seconds < 100.0 { 2 } else { 1 };
        let binding = match &self.binding {
            Some(rule) => spelling::rule(rule),
            None => "no limit".into(),
        };
        format!(
            "{count} would take {seconds:.decimals$} s ({}); {binding} binds",
            Clock(seconds)
        )
    }
}

impl Report {
    /// Closes the run's files, prints its summary and returns its exit status. A failure of
    /// `close_journal` shows in both.
    pub fn finish(
        mut self,
        stop: Option<Stop>,
        input: InputEnd,
        close_journal: impl FnOnce(Summary, Status) -> Result<()>,
    ) -> Status {
        let stop = match stop {
            // A consumer that leaves once it has everything has stopped nothing.
            Some(Stop::ConsumerGone) if !self.is_cut_short(input) => None,
            None if self.tally.left_unread => Some(Stop::ConsumerGone),
            stop => stop,
        };
        let mut status = match &stop {
            Some(stop) => Status::of(stop),
            None => self.tally.status(input),
        };
        let mut causes = Vec::from_iter(stop.as_ref().map(Stop::to_string));
        if let Err(error) = self.close_files(input, status, close_journal) {
            if !matches!(stop, Some(Stop::Signal(_))) {
                status = Status::Error;
            }
            causes.push(error.to_string());
            causes.dedup();
        }

        self.clear_progress();
        self.drops.finish();
        self.job_messages.print_if_due(Time::NEVER);
        self.explain(status, &causes, input);
        status
    }

    /// Whether lines were written that the consumer never took.
    pub fn has_unread_lines(&self) -> bool {
        self.tally.left_unread
    }

    fn is_cut_short(&self, input: InputEnd) -> bool {
        input != InputEnd::Complete || self.tally.undelivered > 0
    }

    /// Says what stopped the run, what became of the lines, and how to go on.
    fn explain(&self, status: Status, causes: &[String], input: InputEnd) {
        // A consumer such as head leaves on purpose, so that is explained only to a user who has
        // asked for a spill file, a log or progress.
        let wants_account = self.files.spill.is_some()
            || self.files.options.log.is_some()
            || self.progress.is_some();
        if status == Status::of(&Stop::ConsumerGone) && !wants_account {
            self.summarize(self.tally.dropped > 0);
            return;
        }
        for cause in causes {
            self.stderr.say(cause);
        }
        if status != Status::Success && self.progress.is_none() {
            self.stderr.say(&self.tally);
        } else {
            self.summarize(self.tally.dropped + self.tally.done_earlier > 0);
        }
        if self.tally.failed > 0
            && self.files.options.resume.is_on()
            && let Some(log) = &self.files.options.log
        {
            let log = log.to_string_lossy();
            let log = shlex::try_quote(&log).unwrap_or_default();
            self.stderr.notice(format_args!(
                "leaky status --log {log} shows why jobs failed, and leaky retry, confirm or \
                 cancel settles them"
            ));
        }
        if self.files.is_queue() {
            if self.tally.undelivered > 0 {
                self.stderr
                    .say("the undelivered jobs stay in the queue, for the next worker");
            }
        } else if self.is_cut_short(input) || !causes.is_empty() {
            self.advise(input);
        } else if self.tally.size_read.lines == 0 && self.files.options.command.is_some() {
            self.stderr.notice(
                "no line came, so the command did not run: it runs once for each line of input",
            );
        }
    }

    /// Prints the estimate of a dry run: to stderr if stdout lists the commands, and else to stdout.
    pub fn finish_dry_run(mut self, estimate: Result<Estimate, Stop>, input: InputEnd) -> Status {
        self.job_messages.print_if_due(Time::NEVER);
        let estimate = match estimate {
            Ok(estimate) => estimate,
            Err(stop) => {
                if !matches!(stop, Stop::ConsumerGone) {
                    self.stderr.say(&stop);
                }
                return Status::of(&stop);
            }
        };
        if input == InputEnd::Failed || input == InputEnd::Refused {
            return self.tally.status(input);
        }
        let count = self.tally.delivered;
        let text = estimate.describe(count, self.tally.noun());
        if self.files.options.command.is_some() {
            self.stderr.say(text);
        } else {
            let _ = writeln!(std::io::stdout(), "leaky: {text}");
        }
        if count < self.tally.size_read.lines {
            self.stderr
                .notice(format_args!("if it were run: {}", self.tally));
        }
        self.tally.status(input)
    }

    /// Prints the counts under `--progress`, and otherwise as a notice if `is_notable`.
    fn summarize(&self, is_notable: bool) {
        if self.progress.is_some() {
            self.stderr.say(&self.tally);
            let counts_bytes = self.files.options.rules.count(Unit::Bytes);
            self.stderr
                .say(self.gauge.summary(&self.tally, counts_bytes, clock::now()));
        } else if is_notable {
            self.stderr.notice(&self.tally);
        }
    }

    fn close_files(
        &mut self,
        input: InputEnd,
        mut status: Status,
        close_journal: impl FnOnce(Summary, Status) -> Result<()>,
    ) -> Result<()> {
        let flushed = self.flush();
        if flushed.is_err() {
            status = Status::Error;
        }
        self.tally.spilled = self.files.spill.as_ref().map(Spill::count);
        flushed.and(close_journal(self.tally.summary(input), status))?;
        if let Some(spill) = &mut self.files.spill {
            spill.tidy(input)?;
        }
        Ok(())
    }

    /// Says how to go on after a run that did not finish.
    fn advise(&self, input: InputEnd) {
        let tally = &self.tally;
        let noun = tally.noun();
        let place = |line| self.file_starts.describe(noun, line);
        let mut advice = String::from(match input {
            InputEnd::Complete => "the input was read to its end",
            InputEnd::PipeClosed(_) => "the input ended with the stop, perhaps before its end",
            _ => "the input was not read to its end",
        });
        if let Some(line) = tally.continue_at(input) {
            advice += &format!("; continue at {}", place(line));
            if tally.last_delivered > line.0 {
                advice += " (some later lines were delivered)";
            }
            if self.files.is_resumable() {
                advice += ", by running again with --resume";
            } else if tally.undelivered > 0 && tally.spilled >= Some(tally.undelivered) {
                advice += &format!(", or with the spilled {noun}s");
                if input != InputEnd::Complete {
                    advice += &format!(" and then {}", place(tally.next_unread));
                }
            }
        }
        self.stderr.say(advice);
        if tally.is_consumer_gone && tally.delivered > 0 {
            self.stderr.say(format_args!(
                "the reader has ended, and may not have handled the last {noun}s that it took: \
                 check where it got to before you continue"
            ));
        }
    }
}
