//! The status line: a bar on a terminal, a plain line now and then elsewhere, and SIGUSR1's answer.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::tally::Tally;
use crate::pace::Time;
use crate::stderr::Stderr;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
const PRINT_EVERY: Duration = Duration::from_secs(5);

/// The rate shown is that of the last five to ten seconds, or of the last few lines if longer.
const RATE_SPAN: Duration = Duration::from_secs(5);

/// What is keeping the next line from leaving.
#[derive(Clone, Copy, Debug)]
pub enum Holdup {
    Limit,
    Reader,
    Jobs,
    Input,
}

pub struct Progress {
    stderr: Stderr,
    /// Never, without `--progress`.
    next: Time,
    input_size: Option<u64>,
    start: Time,
    /// Two earlier counts of lines delivered, and when each was reached.
    marks: [(Time, u64); 2],
    latest: (Time, u64),
    waiting: u64,
    holdup: Holdup,
}

impl Progress {
    /// A bar, if stderr can show one.
    pub fn bar() -> Option<ProgressBar> {
        let style = ProgressStyle::with_template("{wide_msg}").ok()?;
        std::io::stderr()
            .is_terminal()
            .then(|| ProgressBar::new(1000).with_style(style))
            .filter(|bar| !bar.is_hidden())
    }

    pub fn new(on: bool, input_size: Option<u64>, stderr: Stderr, now: Time) -> Self {
        let input_size = input_size.filter(|&size| size > 0);
        if let Some(bar) = stderr.bar.as_ref().filter(|_| input_size.is_some())
            && let Ok(style) = ProgressStyle::with_template("[{bar:10}] {wide_msg}")
        {
            bar.set_style(style.progress_chars("=> "));
        }
        let next = match stderr.bar {
            _ if !on => Time::NEVER,
            Some(_) => now,
            None => now + Duration::from_secs(1),
        };
        let (marks, latest) = ([(now, 0); 2], (now, 0));
        Self {
            stderr,
            next,
            input_size,
            start: now,
            marks,
            latest,
            waiting: 0,
            holdup: Holdup::Input,
        }
    }

    pub fn is_on(&self) -> bool {
        self.next != Time::NEVER
    }

    /// Returns when to call again.
    pub fn update(&mut self, tally: &Tally, now: Time, waiting: u64, holdup: Holdup) -> Time {
        (self.waiting, self.holdup) = (waiting, holdup);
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
            let line = self.line(tally, now);
            if let Some(bar) = &self.stderr.bar {
                bar.set_position((self.share(tally).unwrap_or(0.0) * 1000.0) as u64);
                bar.set_message(line);
                self.next = now + REDRAW_EVERY;
            } else {
                self.stderr.say(line);
                self.next = now + PRINT_EVERY;
            }
        }
        self.next
    }

    fn share(&self, tally: &Tally) -> Option<f64> {
        self.input_size.map(|size| (tally.bytes_done as f64 / size as f64).min(1.0))
    }

    /// From one delivery to another, unless the next is overdue: then the silence counts too.
    fn rate(&self, now: Time) -> f64 {
        let (since, before) = self.marks[0];
        let lines = self.latest.1.saturating_sub(before) as f64;
        let over = |until: Time, lines: f64| lines / (until - since).as_secs_f64().max(1e-3);
        over(self.latest.0, lines).min(over(now, lines + 1.0))
    }

    pub fn line(&self, tally: &Tally, now: Time) -> String {
        let mut parts = Vec::new();
        if let Some(share) = self.share(tally) {
            parts.push(format!("{:.0}%", (share * 100.0).floor()));
            let worked = tally.bytes_done - tally.bytes_skipped;
            if worked > 0 {
                let left = self.input_size.unwrap_or(0).saturating_sub(tally.bytes_done);
                let seconds =
                    ((now - self.start).as_secs_f64() * left as f64 / worked as f64).ceil() as u64;
                parts.push(format!(
                    "ETA {}:{:02}:{:02}",
                    seconds / 3600,
                    seconds / 60 % 60,
                    seconds % 60
                ));
            }
        }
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
        parts.push(format!("held by {}", format!("{:?}", self.holdup).to_lowercase()));
        parts.join(", ")
    }

    pub fn clear(&self) {
        self.stderr.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
