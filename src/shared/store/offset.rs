//! Converts between the store's clock and this process's.

use std::time::Duration;

use super::backend::Reading;
use crate::pace::Time;

/// One moment by both clocks.
#[derive(Clone, Copy, Debug)]
pub struct ClockOffset {
    pub store: Time,
    pub local: Time,
    /// The round trip of the reading that this comes from.
    round_trip: Duration,
}

fn convert(time: Time, from: Time, to: Time) -> Time {
    match time {
        // Zero stands for something that has never happened.
        Time::ZERO | Time::NEVER => time,
        _ if time < from => to - (from - time),
        _ => to + (time - from),
    }
}

impl ClockOffset {
    /// Takes the way to the store and the way back to be equally long.
    pub fn of(reading: Reading) -> Self {
        let round_trip = reading.answered - reading.asked;
        Self {
            store: reading.time,
            local: reading.asked + round_trip / 2,
            round_trip,
        }
    }

    /// Goes over to a new reading if it is more exact, or if it shows this offset to be wrong.
    pub fn refine(&mut self, reading: Reading) {
        let new = Self::of(reading);
        let is_possible = (reading.asked..=reading.answered).contains(&self.to_local(reading.time));
        if !is_possible || new.round_trip <= self.round_trip {
            *self = new;
        }
    }

    /// The offset for a record that was saved at `saved`, if the store's clock now shows `now`.
    /// When the clock has been set back, no time counts as having passed since the record was
    /// saved.
    pub fn for_record(self, saved: Time, now: Time) -> Self {
        Self {
            store: self.store + (saved - now),
            ..self
        }
    }

    pub fn to_local(self, time: Time) -> Time {
        convert(time, self.store, self.local)
    }

    pub fn to_store(self, time: Time) -> Time {
        convert(time, self.local, self.store)
    }
}
