//! Measures a run as it goes: the rate that it reaches, what holds it up, and when it will end.

use std::cell::LazyCell;
use std::time::Duration;

use super::tally::Tally;
use crate::control::Snapshot;
use crate::model::event::Bottleneck;
use crate::pace::{Charge, Cost, Key, Learning, Ledger, Scope, Time, Unit};
use crate::text::spelling;

/// The rate and the bottleneck are measured over one to two such windows, or over the last few
/// lines if those took longer.
const WINDOW: Duration = Duration::from_secs(2);

/// A wait this long is shown with its limit and its end.
const LONG_WAIT: Duration = Duration::from_secs(2);

/// Something other than the limit is the bottleneck once it takes this share of the time.
const MIN_BOTTLENECK_SHARE: f64 = 0.1;

/// How much input there is in all.
pub enum InputSize {
    Measured(LazyCell<Cost, Box<dyn FnOnce() -> Cost>>),
    Expected(Size),
}

/// A total that is known in one unit only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Lines(u64),
    Bytes(u64),
}

/// The state of the run at the moment when its engine goes to sleep.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    pub ledger: &'a Ledger,
    /// Whether other processes go by the same ledger.
    pub is_shared: bool,
    pub waiting: u64,
    pub running: u64,
    /// The line whose turn is next, if there is one.
    pub next: Option<Charge>,
    pub hold: Hold,
}

/// What keeps the next line from leaving: the limits until a time, and then something else.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub limited_until: Time,
    pub then: Bottleneck,
}

/// Running totals at one moment.
#[derive(Clone, Copy, Default)]
struct Sample {
    /// The time that the run has been at work, which leaves out time spent suspended.
    time: Duration,
    /// The part of that spent waiting for a common quota or a pause, which the forecast covers.
    in_forecast: Duration,
    /// The part spent waiting for anything but the limits.
    held_by_other: Duration,
    lines: u64,
    bytes: u64,
}

pub struct Gauge {
    input_size: Option<InputSize>,
    started: Time,
    /// Three samples, each taken when a line was delivered. Rates are measured from `older` to
    /// `latest`, and `old` replaces `older` when a window has passed.
    older: Sample,
    old: Sample,
    latest: Sample,
    totals: Sample,
    updated: Time,
    hold: Hold,
    is_in_forecast: bool,
    other_bottleneck: Bottleneck,
}

impl Gauge {
    pub fn new(input_size: Option<InputSize>, now: Time) -> Self {
        let sample = Sample::default();
        Self {
            input_size,
            started: now,
            older: sample,
            old: sample,
            latest: sample,
            totals: sample,
            updated: now,
            hold: Hold {
                limited_until: now,
                then: Bottleneck::Input,
            },
            is_in_forecast: false,
            other_bottleneck: Bottleneck::Input,
        }
    }

    /// Leaves out the time since the last update, during which the process was stopped.
    pub fn skip_to(&mut self, now: Time) {
        self.updated = now;
    }

    pub fn update(&mut self, tally: &Tally, position: Position, now: Time) {
        let elapsed = now - self.updated;
        self.totals.time += elapsed;
        if self.is_in_forecast {
            self.totals.in_forecast += elapsed;
        } else if self.hold.then != Bottleneck::Limit && now > self.hold.limited_until {
            self.totals.held_by_other += elapsed.min(now - self.hold.limited_until);
            self.other_bottleneck = self.hold.then;
        }
        self.updated = now;
        self.hold = position.hold;
        self.is_in_forecast =
            position.hold.then == Bottleneck::Pause || is_in_forecast(position, now);

        if tally.delivered == self.latest.lines {
            return;
        }
        let is_first = self.latest.lines == 0;
        self.totals.lines = tally.delivered;
        self.totals.bytes = tally.bytes_delivered;
        self.latest = self.totals;
        if is_first {
            (self.older, self.old) = (self.latest, self.latest);
        } else if self.latest.time - self.old.time >= WINDOW {
            (self.older, self.old) = (self.old, self.latest);
        }
    }

    fn recent_lines(&self) -> u64 {
        self.latest.lines.saturating_sub(self.older.lines)
    }

    /// The recent average of seconds per line, not counting the time that `left_out` picks from a
    /// sample. It is measured up to the last delivery, or up to now if the next one is overdue.
    fn seconds_per_line(&self, left_out: impl Fn(&Sample) -> Duration) -> Option<f64> {
        let lines = self.recent_lines() as f64;
        let since = |sample: &Sample| {
            (sample.time - left_out(sample))
                .saturating_sub(self.older.time - left_out(&self.older))
                .as_secs_f64()
        };
        (lines > 0.0)
            .then(|| (since(&self.latest) / lines).max(since(&self.totals) / (lines + 1.0)))
    }

    /// The recent rate in lines a second. It is zero once no line has left for a whole window,
    /// unless lines have been about that far apart anyway.
    fn rate(&self) -> f64 {
        let lines = self.recent_lines().max(1);
        let usual_gap = (self.latest.time - self.older.time).div_f64(lines as f64);
        let idle = self.totals.time - self.latest.time;
        match self.seconds_per_line(|_| Duration::ZERO) {
            Some(seconds) if idle < WINDOW.max(2 * usual_gap) => 1.0 / seconds.max(1e-12),
            _ => 0.0,
        }
    }

    /// The size of the whole input. A unit that was not given is extrapolated from what was read.
    fn total_size(&self, tally: &Tally) -> Option<Cost> {
        let read = tally.size_read;
        let total_to_read = match self.input_size.as_ref().filter(|_| read.lines > 0)? {
            InputSize::Measured(total_size) => return Some(**total_size),
            InputSize::Expected(Size::Bytes(bytes)) => *bytes as f64 / read.bytes as f64,
            InputSize::Expected(Size::Lines(lines)) => *lines as f64 / read.lines as f64,
        };
        let scale = |amount: u64| (amount as f64 * total_to_read.max(1.0)).round() as u64;
        Some(Cost {
            lines: scale(read.lines),
            bytes: scale(read.bytes),
            points: 0,
        })
    }

    /// The share that is done, and the work that is left. Lines are taken to be alike in their costs.
    fn work_left(&self, tally: &Tally) -> Option<(f64, Cost)> {
        let read = tally.size_read;
        let total_size = self.total_size(tally)?;
        // A header or a record of several lines makes the file's lines more than the jobs.
        let non_job_lines = (tally.next_unread.0 - 1).saturating_sub(read.lines);
        let lines = total_size
            .lines
            .saturating_sub(non_job_lines)
            .max(read.lines);
        let left = lines.saturating_sub(tally.finished());
        let work = Cost {
            lines: left,
            bytes: (total_size.bytes as f64 * left as f64 / lines as f64) as u64,
            points: (read.points as f64 * left as f64 / read.lines as f64) as u64,
        };
        Some((1.0 - left as f64 / lines as f64, work))
    }

    /// The time that the limits make `work` take, or that the recent pace does if that is longer.
    fn eta(&self, work: Cost, ledger: &Ledger, now: Time) -> Option<f64> {
        let by_limits = (ledger.forecast_end(work, now).at - now).as_secs_f64();
        let by_pace = self
            .seconds_per_line(|sample| sample.in_forecast)
            .map(|seconds| seconds * work.lines as f64);
        (by_limits > 0.0 || by_pace.is_some()).then(|| by_limits.max(by_pace.unwrap_or(0.0)))
    }

    fn bottleneck(&self, now: Time) -> Bottleneck {
        let is_limited = now < self.hold.limited_until || self.hold.then == Bottleneck::Limit;
        if !is_limited || self.hold.then == Bottleneck::Outage {
            return self.hold.then;
        }
        // Every line is followed by a short wait for the limit, even when something else sets the
        // pace. So the bottleneck is chosen by its share of the recent time.
        let recent_time = self.totals.time - self.older.time;
        let held_by_other = self.totals.held_by_other - self.older.held_by_other;
        let is_long = self.hold.limited_until > now + LONG_WAIT;
        if !is_long && held_by_other > recent_time.mul_f64(MIN_BOTTLENECK_SHARE) {
            self.other_bottleneck
        } else {
            Bottleneck::Limit
        }
    }

    pub fn snapshot(&self, tally: &Tally, position: Position, now: Time) -> Snapshot {
        let rate = self.rate();
        let lines = self.recent_lines().max(1);
        let bytes_per_line =
            self.latest.bytes.saturating_sub(self.older.bytes) as f64 / lines as f64;
        let counts_bytes = position.ledger.rules.count(Unit::Bytes);
        let work = self.work_left(tally);
        let mut snapshot = Snapshot {
            delivered: tally.delivered,
            waiting: position.waiting,
            running: position.running,
            paused: position.hold.then == Bottleneck::Pause,
            dropped: tally.dropped,
            failed: tally.failed,
            rate,
            bytes: counts_bytes.then_some(tally.bytes_delivered),
            byte_rate: counts_bytes.then_some(rate * bytes_per_line),
            is_stream: tally.is_stream(),
            share: work.map(|(share, _)| share),
            eta: work.and_then(|(_, work)| self.eta(work, position.ledger, now)),
            slowed_to: position.ledger.learned_pace(None),
            slowed_keys: slowed_keys(position.ledger),
            held_by: Some(self.bottleneck(now)),
            limit: None,
            wait: None,
        };
        // A pause holds even the lines that are backing off, which the bucket does not have.
        let is_paused = !snapshot.paused && position.ledger.common.waits_until > now + LONG_WAIT;
        if is_paused && snapshot.held_by != Some(Bottleneck::Outage) {
            snapshot.held_by = Some(Bottleneck::Limit);
        }
        let any_line = is_paused.then(|| Charge::new(Key::default(), Cost::default()));
        if snapshot.held_by == Some(Bottleneck::Limit)
            && let Some(next) = position.next.or(any_line)
        {
            let forecast = position.ledger.forecast_next(next, now);
            if forecast.at > now + LONG_WAIT {
                snapshot.limit = Some(
                    forecast
                        .rule
                        .map_or("a pause".into(), |rule| spelling::rule(&rule)),
                );
                snapshot.wait = Some((forecast.at - now).as_secs_f64());
            }
        }
        snapshot
    }

    /// How long the whole run took, and at what rate it delivered.
    pub fn summary(&self, tally: &Tally, counts_bytes: bool, now: Time) -> String {
        let elapsed = now - self.started;
        let seconds = elapsed.as_secs_f64().max(1e-6);
        let mut rates = Vec::new();
        if !tally.is_stream() {
            // The first line leaves at once, so it is the others that take the time.
            rates.push(spelling::rate(
                tally.delivered.saturating_sub(1) as f64 / seconds,
            ));
        }
        if counts_bytes {
            let bytes = tally.bytes_delivered as f64;
            rates.push(format!(
                "{}/s, for {}",
                spelling::bytes(bytes / seconds),
                spelling::bytes(bytes)
            ));
        }
        format!(
            "took {} at {}",
            spelling::span(elapsed),
            rates.join(" and ")
        )
    }
}

fn slowed_keys(ledger: &Ledger) -> usize {
    match ledger.learning {
        Learning::Off => 0,
        Learning::On => ledger
            .keys
            .keys()
            .filter(|&&key| ledger.learned_pace(Some(key)).is_some())
            .count(),
    }
}

/// Whether the engine is about to wait long for a pause or a common limit. The forecast of the
/// run's end already includes such a wait, so the measured pace has to leave it out.
fn is_in_forecast(position: Position, now: Time) -> bool {
    let Some(next) = position
        .next
        .filter(|_| position.hold.limited_until > now + LONG_WAIT / 4)
    else {
        return false;
    };
    let forecast = position.ledger.forecast_next(next, now);
    forecast.at > now
        && forecast
            .rule
            .is_none_or(|rule| rule.limit.scope == Scope::Common)
}
