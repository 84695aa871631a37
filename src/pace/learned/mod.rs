//! Finds the far side's real limit from its refusals, and keeps just under it.
//!
//! When the far side refuses, its own bucket is empty. Between two refusals it is empty at both
//! ends, so what it accepted in between, over that time, is its limit. The pace is set just under
//! that, and then rises with the cube of the lines sent since: it stays near the estimate for a
//! while, and leaves it quickly if the limit has risen. The less an estimate rests on, the shorter
//! that while is, so one stray refusal costs little.
//!
//! The constants were chosen in the simulations of `writer/tests/far_side.rs`.

mod starts;
mod stored;

use std::ops::Range;
use std::time::Duration;

use self::starts::Starts;
use super::Time;

/// The share of the pace that is kept at a refusal that says nothing about the limit.
const FIRST_CUT: f64 = 0.75;

/// The share of the pace that is kept, at least, at each further refusal.
const LATER_CUT: f64 = 0.87;

/// The share of an estimated limit that is used.
const MARGIN: f64 = 0.975;

/// A pace that has risen this many times over makes what was known before worthless.
const OUTGROWN: f64 = 2.0;

/// The guess that is made then counts for as much as this many accepted lines.
const GUESSED_EVIDENCE: f64 = 12.0;

/// At each refusal, earlier evidence is cut to this many lines and then weighted by this much.
const MOST_EVIDENCE: f64 = 60.0;
const FADING: f64 = 0.68;

/// An estimate needs at least this many accepted lines.
const LEAST_EVIDENCE: f64 = 3.0;

/// A stay lasts this many lines, and this many more for each line of evidence.
const SHORTEST_STAY: f64 = 21.0;
const STAY_PER_LINE: f64 = 10.0;

/// With any evidence it lasts no longer than this, kept within a range of lines, so that a limit
/// that has risen is found.
const STAY_SECONDS: f64 = 8.0;
const LONGEST_STAY: Range<f64> = 63.0..420.0;

/// How much the pace has risen, as a logarithm, after one stay's worth of lines.
const RISE_PER_STAY: f64 = 0.027;

/// A pace is dropped once it has risen this much, or stands this far above the limits given.
const FULL_RISE: f64 = 50.0;
const ABOVE_CEILING: f64 = 1.5;

/// Refusals with no acceptance in between divide the pace by no more than this, so that a run
/// against a far side that refuses everything still ends. One that has accepted lines gets longer.
const DEEPEST_FALL: f64 = 32.0;
const DEEPEST_FALL_AT_START: f64 = 4.0;

/// In lines a second: the slowest pace, the pace that is assumed if nothing is known of it, and the
/// least that is assumed where lines have merely been scarce.
const SLOWEST: f64 = 1.0 / 600.0;
const UNKNOWN_PACE: f64 = 10.0;
const SCARCE_PACE: f64 = 2.0;

/// What has been learned is forgotten after this long without a start.
const MEMORY: Duration = Duration::from_secs(600);

/// Some lines that the far side has accepted, and the time that it took over them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Evidence {
    lines: f64,
    seconds: f64,
}

impl Evidence {
    fn add(&mut self, other: Self) {
        self.lines = (self.lines + other.lines).max(0.0);
        self.seconds += other.seconds;
    }

    fn fade(&mut self) {
        let weight = FADING * (MOST_EVIDENCE / self.lines).min(1.0);
        self.lines *= weight;
        self.seconds *= weight;
    }

    /// The far side was about half a line from accepting one more.
    fn rate(self) -> f64 {
        (self.lines + 0.5) / self.seconds
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Slowdown {
    /// When it began, and how many attempts had started by then.
    at: Time,
    starts: u64,
    /// The pace that it was set to then, and the pace that it rises from as later news has it.
    first_pace: f64,
    pace: f64,
    /// For about this many lines the pace hardly rises.
    stay: f64,
    /// The pace that a run of refusals cannot take it below.
    floor: f64,
    evidence: Evidence,
    /// When the latest refused attempt started, and how many had started by then.
    last_refusal: (Time, u64),
}

impl Slowdown {
    fn pace_after(&self, starts: u64) -> f64 {
        let stays = starts.saturating_sub(self.starts) as f64 / self.stay;
        let rise = (RISE_PER_STAY * stays.powi(3)).exp();
        self.pace * rise.min(2.0 * FULL_RISE)
    }

    /// What the far side accepted between the last refusal and this one.
    fn evidence_until(&mut self, started: Time, starts: u64) -> Evidence {
        let (last_started, last_starts) = self.last_refusal;
        if started <= last_started {
            // Answers can overtake each other, and then this line has been counted as accepted.
            return Evidence {
                lines: -1.0,
                seconds: 0.0,
            };
        }
        self.last_refusal = (started, starts);
        Evidence {
            lines: starts.saturating_sub(last_starts).saturating_sub(1) as f64,
            seconds: (started - last_started).as_secs_f64(),
        }
    }
}

/// What one account has learned from the far side.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Learned {
    starts: Starts,
    /// When the next attempt may start.
    next: Time,
    slowdown: Option<Slowdown>,
}

fn interval(pace: f64) -> Duration {
    Duration::try_from_secs_f64(1.0 / pace.max(SLOWEST)).unwrap_or_default()
}

impl Learned {
    /// The lines a second that may start, unless the limits given are the only bound.
    pub fn pace(&self) -> Option<f64> {
        Some(self.slowdown.as_ref()?.pace_after(self.starts.count()))
    }

    pub fn due(&self) -> Time {
        self.next
    }

    /// Notes that `lines` attempts start. `ceiling` is the slowest rate in lines that was given.
    pub fn start(&mut self, lines: u64, ceiling: Option<f64>, now: Time) {
        if now >= self.expires() {
            *self = Self::default();
        }
        self.starts.add(lines, now);
        let (Some(pace), Some(slowdown)) = (self.pace(), &self.slowdown) else {
            return;
        };
        if pace > slowdown.pace * FULL_RISE
            || ceiling.is_some_and(|ceiling| pace > ceiling * ABOVE_CEILING)
        {
            self.slowdown = None;
            return;
        }
        // A wake-up that is a little late does not put off the next one.
        let interval = interval(pace);
        self.next = self.next.max(now - interval / 50) + interval.saturating_mul(lines as u32);
    }

    /// Notes that the far side has refused an attempt that began at `started`.
    pub fn refuse(&mut self, started: Time, ceiling: Option<f64>, now: Time) {
        let starts = self.starts.count_at(started);
        let mut slowdown = match self.slowdown.take() {
            Some(slowdown) if started < slowdown.at => refine(slowdown, started, starts),
            earlier => self.slow_down(earlier, started, ceiling, now),
        };
        slowdown.pace = slowdown.pace.max(slowdown.floor).max(SLOWEST);

        let with_evidence = SHORTEST_STAY + STAY_PER_LINE * slowdown.evidence.lines;
        let longest = (STAY_SECONDS * slowdown.pace).clamp(LONGEST_STAY.start, LONGEST_STAY.end);
        slowdown.stay = with_evidence.min(longest);

        self.next = self.next.max(self.starts.last() + interval(slowdown.pace));
        self.slowdown = Some(slowdown);
    }

    /// Answers the refusal of an attempt that was sent at the present pace.
    fn slow_down(
        &self,
        earlier: Option<Slowdown>,
        started: Time,
        ceiling: Option<f64>,
        now: Time,
    ) -> Slowdown {
        let starts = self.starts.count_at(started);
        let allowed = earlier
            .as_ref()
            .map(|earlier| earlier.pace_after(starts))
            .into_iter()
            .chain(ceiling)
            .reduce(f64::min);
        // Job slots or the input may have held the pace well under what was allowed.
        let measured = self
            .starts
            .rate_until(started)
            .map(|rate| rate.max(SCARCE_PACE));
        let sent = match (allowed, measured) {
            (Some(allowed), Some(measured)) if earlier.is_some() => allowed.min(2.0 * measured),
            (Some(allowed), Some(measured)) => allowed.min(measured),
            (allowed, measured) => allowed.or(measured).unwrap_or(UNKNOWN_PACE),
        };
        let has_accepted = starts as f64 > MOST_EVIDENCE / 4.0;
        let deepest_fall = if has_accepted {
            DEEPEST_FALL
        } else {
            DEEPEST_FALL_AT_START
        };
        let mut slowdown = Slowdown {
            at: now,
            starts: self.starts.count(),
            first_pace: sent * FIRST_CUT,
            pace: sent * FIRST_CUT,
            stay: 1.0,
            floor: sent / deepest_fall,
            evidence: Evidence::default(),
            last_refusal: (started, starts),
        };
        let Some(mut earlier) = earlier else {
            return slowdown;
        };

        let news = earlier.evidence_until(started, starts);
        if sent > earlier.pace * OUTGROWN {
            // The limit lies somewhere between the average that was accepted and the pace at the end.
            slowdown.pace = (news.rate() * sent).sqrt().min(slowdown.pace);
            slowdown.first_pace = slowdown.pace;
            slowdown.evidence = Evidence {
                lines: GUESSED_EVIDENCE,
                seconds: GUESSED_EVIDENCE / slowdown.pace,
            };
            return slowdown;
        }
        slowdown.evidence = earlier.evidence;
        slowdown.evidence.fade();
        slowdown.evidence.add(news);
        slowdown.pace = (slowdown.evidence.rate().min(sent) * MARGIN).max(sent * LATER_CUT);
        slowdown.first_pace = slowdown.pace;
        slowdown.last_refusal = earlier.last_refusal;
        slowdown.floor = if news.lines > 0.0 {
            sent / DEEPEST_FALL
        } else {
            earlier.floor.min(sent)
        };
        slowdown
    }

    pub fn expires(&self) -> Time {
        match self.slowdown {
            Some(_) => self.next.max(self.starts.last()) + MEMORY,
            // An attempt may take a while to be refused.
            None => self.starts.last() + MEMORY / 10,
        }
    }
}

/// Takes in the refusal of an attempt that was sent before the slowdown. It is no reason to slow
/// down again, but it does add to the evidence.
fn refine(mut slowdown: Slowdown, started: Time, starts: u64) -> Slowdown {
    let news = slowdown.evidence_until(started, starts);
    slowdown.evidence.add(news);
    if news.lines > 0.0 {
        slowdown.floor = slowdown.floor.min(slowdown.first_pace / DEEPEST_FALL);
    }
    let estimate = if slowdown.evidence.lines >= LEAST_EVIDENCE {
        slowdown.evidence.rate() * MARGIN
    } else {
        slowdown.first_pace * FIRST_CUT
    };
    slowdown.pace = estimate.min(slowdown.first_pace);
    slowdown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_learned_reads_back_from_its_stored_form() {
        let mut learned = Learned::default();
        for n in 1..300 {
            let now = Time(1 << 50) + Duration::from_millis(10) * n;
            learned.start(1, Some(100.0), now);
            if n % 70 == 0 {
                learned.refuse(now, Some(100.0), now);
            }
            let numbers = learned.to_numbers(|time| time);
            assert_eq!(
                Learned::from_numbers(&numbers, |time| time).as_ref(),
                Some(&learned)
            );
        }
        assert!(learned.pace().is_some());
    }
}
