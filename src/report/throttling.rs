//! Tells the user when the far side pauses the run, slows it or is down, and when a quota that
//! other runs spend too holds it for long.

use std::time::{Duration, SystemTime};

use super::Position;
use crate::field::Extractor;
use crate::model::cause::Cause;
use crate::model::chunk::Chunk;
use crate::model::event::WaitCause;
use crate::os::clock;
use crate::os::stderr::Stderr;
use crate::pace::Time;
use crate::text::{secret, spelling};

/// Several running commands may report the same pause. A pause is not announced if it ends less
/// than this after the one that was announced last.
const PAUSE_END_TOLERANCE: Duration = Duration::from_secs(1);

const MIN_REPORTED_PAUSE: Duration = Duration::from_secs(1);

pub struct Throttling {
    stderr: Stderr,
    key: Option<Extractor>,
}

impl Throttling {
    pub fn new(key: Option<Extractor>, stderr: Stderr) -> Self {
        Self { stderr, key }
    }

    /// Names the key of `line`, with a space before it.
    fn key_label(&mut self, line: Option<&Chunk>) -> String {
        let key = self
            .key
            .as_mut()
            .zip(line)
            .and_then(|(key, line)| key.find(line).ok());
        key.map_or(String::new(), |key| {
            format!(" {}", secret::for_message(key))
        })
    }

    pub fn paused(&mut self, pause: Duration, cause: WaitCause, line: Option<&Chunk>) {
        if pause < MIN_REPORTED_PAUSE {
            return;
        }
        let (key_label, now) = (self.key_label(line), clock::now());
        let topic = format!("pause{key_label}");
        let known_end = self.stderr.suppressed_until(&topic);
        if now < known_end && now + pause < known_end + PAUSE_END_TOLERANCE {
            return;
        }
        let (span, end) = (
            spelling::span(pause),
            spelling::moment(SystemTime::now(), pause),
        );
        self.stderr.notice(format_args!(
            "pausing{key_label} for {span}, as {cause}: paused until {end}"
        ));
        self.stderr.suppress(&topic, now + pause);
    }

    /// Announces the first long wait for a quota.
    pub fn report_quota_wait(&mut self, position: Position, now: Time) {
        // A forecast takes time, so none is made if the next line is due soon.
        if position.hold.limited_until < now + Duration::from_secs(1) {
            return;
        }
        let Some(next) = position.next else { return };
        let forecast = position.ledger.forecast_next(next, now);
        if forecast.rule.is_some_and(|rule| !rule.is_rate())
            && let Some(notice) = spelling::long_wait(forecast, now)
        {
            self.stderr.notice_once("long wait", notice);
        }
    }

    pub fn down(&mut self, line: Option<&Chunk>) {
        let key_label = self.key_label(line);
        self.stderr.notice(format_args!(
            "the far side{key_label} is down: starting one job at a time until it is back"
        ));
    }

    pub fn up(&mut self, line: Option<&Chunk>) {
        let key_label = self.key_label(line);
        self.stderr
            .notice(format_args!("the far side{key_label} is back"));
    }

    pub fn abandoned(&mut self, line: &Chunk, after: Duration, last: &Cause) {
        let (key_label, after) = (
            self.key_label(Some(line)),
            humantime::format_duration(after),
        );
        self.stderr.say(format_args!(
            "gave up on{key_label}, which has been down for {after}; other keys go on; last failure: {}",
            last.with_reply()
        ));
    }

    pub fn slowed(&mut self, pace: f64, line: Option<&Chunk>) {
        let (key_label, pace) = (self.key_label(line), spelling::rate(pace));
        let notice = format_args!(
            "the far side is throttling: slowing down{key_label} to {pace}, and following what it takes"
        );
        self.stderr.notice_once("slowing down", notice);
    }
}
