//! The status line: a bar on a terminal, a plain line now and then elsewhere, and SIGUSR1's answer.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::tally::Tally;
use crate::model::event::Bottleneck;
use crate::os::stderr::Stderr;
use crate::pace::Time;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
const PRINT_EVERY: Duration = Duration::from_secs(5);

/// The rate shown is that of the last five to ten seconds, or of the last few lines if longer.
const RATE_SPAN: Duration = Duration::from_secs(5);

/// Whether `--progress` was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Show {
    Nothing,
    Progress,
}

pub struct Progress {
    stderr: Stderr,
    /// Never, without `--progress`.
    next: Time,
    input_size: Option<u64>,
    /// Two earlier counts of lines delivered, and when each was reached.
    marks: [(Time, u64); 2],
    latest: (Time, u64),
    waiting: u64,
    bottleneck: Bottleneck,
}

impl Progress {
    /// A bar, if stderr can show one.
    pub fn bar(show: Show) -> Option<ProgressBar> {
        if show == Show::Nothing {
            return None;
        }
        let style = ProgressStyle::with_template("{wide_msg}").ok()?;
        std::io::stderr()
            .is_terminal()
            .then(|| ProgressBar::new(1000).with_style(style))
            .filter(|bar| !bar.is_hidden())
    }

    pub fn new(show: Show, input_size: Option<u64>, stderr: Stderr, now: Time) -> Self {
        let input_size = input_size.filter(|&size| size > 0);
        if let Some(bar) = stderr.bar.as_ref().filter(|_| input_size.is_some())
            && let Ok(style) = ProgressStyle::with_template("[{bar:40}] {prefix}\n{wide_msg}")
        {
            bar.set_style(style.progress_chars("=> "));
        }
        let next = match stderr.bar {
            _ if show == Show::Nothing => Time::NEVER,
            Some(_) => now,
            None => now + Duration::from_secs(1),
        };
        let (marks, latest) = ([(now, 0); 2], (now, 0));
        Self {
            stderr,
            next,
            input_size,
            marks,
            latest,
            waiting: 0,
            bottleneck: Bottleneck::Input,
        }
    }

    pub fn is_on(&self) -> bool {
        self.next != Time::NEVER
    }

    /// Returns when to call again.
    pub fn update(
        &mut self,
        tally: &Tally,
        now: Time,
        waiting: u64,
        bottleneck: Bottleneck,
    ) -> Time {
        (self.waiting, self.bottleneck) = (waiting, bottleneck);
        if tally.delivered != self.latest.1 {
            let first = self.latest.1 == 0;
            self.latest = (now, tally.delivered);
            if first {
                self.marks = [self.latest; 2];
            } else if now - self.marks[1].0 >= RATE_SPAN {
                self.marks = [self.marks[1], self.latest];
            }
        }
        if now >= self.next {
            if let Some(bar) = &self.stderr.bar {
                if let Some((share, text)) = self.outlook(tally, now) {
                    bar.set_position((share * 1000.0) as u64);
                    bar.set_prefix(text);
                }
                bar.set_message(self.counts(tally, now));
                self.next = now + REDRAW_EVERY;
            } else {
                self.stderr.say(self.line(tally, now));
                self.next = now + PRINT_EVERY;
            }
        }
        self.next
    }

    /// The share that is done, and it and the ETA in words.
    fn outlook(&self, tally: &Tally, now: Time) -> Option<(f64, String)> {
        // The lines still to be read are taken to be as long as those so far.
        let size = self
            .input_size
            .filter(|_| tally.read > 0)?
            .max(tally.bytes_read);
        let lines = tally.read as f64 * size as f64 / tally.bytes_read as f64;
        let share = tally.settled() as f64 / lines;
        let mut text = format!("{}%", (share * 100.0) as u8);
        let rate = self.rate(now);
        if rate > 0.0 {
            let seconds = ((lines - tally.settled() as f64) / rate).round() as u64;
            text += &format!(
                ", ETA {}:{:02}:{:02}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            );
        }
        Some((share, text))
    }

    /// From one delivery to another, unless the next is overdue: then the silence counts too.
    fn rate(&self, now: Time) -> f64 {
        let (since, before) = self.marks[0];
        let lines = self.latest.1.saturating_sub(before) as f64;
        let over = |until: Time, lines: f64| lines / (until - since).as_secs_f64().max(1e-3);
        over(self.latest.0, lines).min(over(now, lines + 1.0))
    }

    pub fn line(&self, tally: &Tally, now: Time) -> String {
        let outlook = self.outlook(tally, now).map(|(_, text)| text + ", ");
        outlook.unwrap_or_default() + &self.counts(tally, now)
    }

    fn counts(&self, tally: &Tally, now: Time) -> String {
        let mut parts = Vec::new();
        parts.push(format!(
            "{} delivered, {} waiting, {} dropped",
            tally.delivered, self.waiting, tally.dropped
        ));
        parts.extend((tally.failed > 0).then(|| format!("{} failed", tally.failed)));
        parts.push(match self.rate(now) {
            rate if rate >= 100.0 || rate == 0.0 => format!("{rate:.0}/s"),
            rate if rate >= 1.0 => format!("{rate:.1}/s"),
            rate if rate >= 1.0 / 60.0 => format!("{:.1}/m", rate * 60.0),
            rate => format!("{:.1}/h", rate * 3600.0),
        });
        parts.push(format!("held by {}", self.bottleneck));
        parts.join(", ")
    }

    pub fn clear(&self) {
        self.stderr
            .bar
            .iter()
            .for_each(ProgressBar::finish_and_clear);
    }
}
