//! The lines that the writer has taken from the channel and not yet released.

use std::collections::VecDeque;

use super::turns::Turns;
use crate::model::chunk::{Key, Run};
use crate::pace::{Cost, Time};

/// Lines that leave first in, first out.
#[derive(Default)]
pub struct Lane {
    runs: VecDeque<Run>,
    load: Cost,
}

impl Lane {
    pub fn load(&self) -> Cost {
        self.load
    }

    pub fn front(&self) -> Option<&Run> {
        self.runs.front()
    }

    pub fn back(&self) -> Option<&Run> {
        self.runs.back()
    }

    pub fn push_back(&mut self, run: Run) {
        // Most keys never have a second line waiting.
        if self.runs.capacity() == 0 {
            self.runs.reserve_exact(1);
        }
        self.load += run.cost();
        self.runs.push_back(run);
    }

    pub fn push_front(&mut self, run: Run) {
        self.load += run.cost();
        self.runs.push_front(run);
    }

    /// Takes a measured `part` of the first run.
    pub fn pop_front(&mut self, part: Cost) -> Option<Run> {
        self.load -= part;
        match self.runs.front_mut() {
            Some(run) if part.lines < run.count.into() => Some(run.split_to(part)),
            _ => self.runs.pop_front(),
        }
    }

    /// Takes up to `lines` lines from the end of the last run.
    pub fn pop_back(&mut self, lines: u64) -> Option<Run> {
        let mut run = self.runs.pop_back()?;
        if let kept @ 1.. = u64::from(run.count).saturating_sub(lines) {
            self.runs.push_back(run.split_to(run.cost_of(kept)));
        }
        self.load -= run.cost();
        Some(run)
    }

    pub fn runs_mut(&mut self) -> impl Iterator<Item = &mut Run> {
        self.runs.iter_mut()
    }
}

/// What became of a lane's turn.
pub enum Turn {
    Taken,
    /// Its key must wait until then.
    Rest(Time),
    /// Nothing more can leave for now. The lane keeps its turn, so cheaper lines cannot starve it.
    Stop,
}

pub enum Queue {
    Single(Lane),
    Keyed(Turns),
}

impl Queue {
    /// Offers turns to lanes with lines until one stops it or none is left.
    /// Returns when the next resting lane wakes.
    pub fn serve(&mut self, now: Time, mut offer: impl FnMut(&mut Lane) -> Turn) -> Time {
        match self {
            Self::Single(lane) => {
                while lane.front().is_some() && matches!(offer(lane), Turn::Taken) {}
                Time::NEVER
            }
            Self::Keyed(turns) => turns.serve(now, offer),
        }
    }

    pub fn edit<R>(&mut self, key: Key, edit: impl FnOnce(&mut Lane) -> R) -> R {
        match self {
            Self::Single(lane) => edit(lane),
            Self::Keyed(turns) => turns.edit(key, edit),
        }
    }

    /// The key that pays when a line with key `newcomer` overfills the bucket.
    pub fn fullest(&self, newcomer: Key, newcomer_pays_ties: bool) -> Key {
        match self {
            Self::Single(_) => newcomer,
            Self::Keyed(turns) => turns.fullest(newcomer, newcomer_pays_ties),
        }
    }

    /// What waits in a key's lane, and how many lanes there are.
    pub fn ahead_of(&self, key: Key) -> (Cost, u64) {
        match self {
            Self::Single(lane) => (lane.load(), 1),
            Self::Keyed(turns) => turns.ahead_of(key),
        }
    }

    /// The run whose turn is next.
    pub fn next(&self) -> Option<&Run> {
        match self {
            Self::Single(lane) => lane.front(),
            Self::Keyed(turns) => turns.next(),
        }
    }

    pub fn runs_mut(&mut self) -> Box<dyn Iterator<Item = &mut Run> + '_> {
        match self {
            Self::Single(lane) => Box::new(lane.runs_mut()),
            Self::Keyed(turns) => Box::new(turns.lanes_mut().flat_map(Lane::runs_mut)),
        }
    }
}
