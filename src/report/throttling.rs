//! Tells the user when the far side pauses the run or slows it down, and when a quota that
//! other runs spend too holds it for long.

use std::time::{Duration, SystemTime};

use super::Position;
use crate::field::Extractor;
use crate::model::chunk::Chunk;
use crate::model::event::WaitCause;
use crate::os::clock;
use crate::os::stderr::Stderr;
use crate::pace::Time;
use crate::text::{secret, spelling};

/// Every command that is running may bring the same pause. One that ends within this of the last
/// is not told again.
const SAME_END: Duration = Duration::from_secs(1);

pub struct Throttling {
    stderr: Stderr,
    key: Option<Extractor>,
    /// Whom the last pause was for, and when it ends.
    last_pause: Option<(String, Time)>,
    has_slowed: bool,
    has_told_of_quota: bool,
}

impl Throttling {
    pub fn new(key: Option<Extractor>, stderr: Stderr) -> Self {
        Self {
            stderr,
            key,
            last_pause: None,
            has_slowed: false,
            has_told_of_quota: false,
        }
    }

    /// Names the key of `line`, with a space before it.
    fn whom(&mut self, line: Option<&Chunk>) -> String {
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
        let (whom, now) = (self.whom(line), clock::now());
        let is_known = |(last, end): &(String, Time)| {
            *last == whom && now < *end && now + pause < *end + SAME_END
        };
        if self.last_pause.as_ref().is_some_and(is_known) {
            return;
        }
        let (span, end) = (
            spelling::span(pause),
            spelling::moment(SystemTime::now(), pause),
        );
        self.stderr.notice(format_args!(
            "pausing{whom} for {span}, as {cause}: paused until {end}"
        ));
        self.last_pause = Some((whom, now + pause));
    }

    /// Tells of the first long wait for a quota.
    pub fn look_at_quota(&mut self, position: Position, now: Time) {
        // A run that is busy is spared the forecast.
        if self.has_told_of_quota || position.hold.limited_until < now + Duration::from_secs(1) {
            return;
        }
        let Some(next) = position.next else { return };
        let forecast = position.ledger.forecast_next(next, now);
        if forecast.rule.is_some_and(|rule| !rule.is_rate())
            && let Some(notice) = spelling::long_wait(forecast, now)
        {
            self.stderr.notice(notice);
            self.has_told_of_quota = true;
        }
    }

    pub fn slowed(&mut self, pace: f64, line: Option<&Chunk>) {
        if !self.has_slowed {
            self.has_slowed = true;
            let (whom, pace) = (self.whom(line), spelling::rate(pace));
            self.stderr.notice(format_args!(
                "the far side is throttling: slowing down{whom} to {pace}, and following what it \
                 takes"
            ));
        }
    }
}
