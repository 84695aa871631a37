//! One pass of the writer over the queue: the lines that may leave at one moment.

use anyhow::Error;

use super::queue::{Lane, Turn};
use crate::limiter::{Pacer, Verdict};
use crate::model::chunk::Run;
use crate::pace::{Cost, Moment, Time};

/// Granting this many takes about a millisecond, after which they had better be sent.
const MOST_RUNS: usize = 4096;

/// What the sink can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready(Cost),
    /// Nothing just now, but it is keeping up: no line should be dropped on its account.
    Soon,
    /// Nothing: the reader lags, or every job slot is taken.
    Stalled,
}

#[derive(PartialEq, Eq)]
enum State {
    Open,
    /// The common limits allow no more.
    Limited,
    /// The sink has all it can take in one go. There will be another pass as soon as it is ready.
    Interrupted,
    Stalled,
}

pub struct BatchBuilder<'a> {
    pub pacer: &'a mut Pacer,
    pub moment: Moment,
    pub batch: &'a mut Vec<Run>,
    /// When the next pass is due, at the latest.
    pub wake: Time,
    pub error: Option<Error>,
    room: Cost,
    state: State,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(
        pacer: &'a mut Pacer,
        readiness: Readiness,
        moment: Moment,
        batch: &'a mut Vec<Run>,
    ) -> Self {
        let (room, state) = match readiness {
            Readiness::Ready(room) => (room, State::Open),
            Readiness::Soon => (Cost::default(), State::Interrupted),
            Readiness::Stalled => (Cost::default(), State::Stalled),
        };
        Self {
            pacer,
            moment,
            batch,
            wake: Time::NEVER,
            error: None,
            room,
            state,
        }
    }

    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    /// Whether lines may be waiting that the limits would let go.
    pub fn is_interrupted(&self) -> bool {
        self.state == State::Interrupted
    }

    /// To be called when the line that the limits held back may have been dropped.
    pub fn reconsider(&mut self) {
        if self.state == State::Limited && self.pacer.tells_lines_apart() {
            self.state = State::Open;
        }
    }

    /// Whether so much could leave at once, if its keys allow.
    pub fn has_room_for(&self, cost: Cost) -> bool {
        cost.fits(self.room) && cost.fits(self.pacer.room(self.moment.now))
    }

    /// Moves what the limits allow from the head of `lane` into the batch.
    pub fn offer(&mut self, lane: &mut Lane) -> Turn {
        match lane.front().map_or(Err(Turn::Stop), |run| self.ask(run)) {
            Ok(granted) => self.batch.extend(lane.pop_front(granted)),
            Err(turn) => return turn,
        }
        Turn::Taken
    }

    /// Gets the first lines of `run` charged, which the caller must then put in the batch.
    #[inline]
    pub fn ask(&mut self, run: &Run) -> Result<Cost, Turn> {
        if !self.is_open() {
            return Err(Turn::Stop);
        }
        let is_full = self.room.lines == 0 || self.room.bytes == 0 || self.batch.len() >= MOST_RUNS;
        if is_full || self.pacer.is_slow_since(self.moment.now) {
            return Err(self.stop(State::Interrupted, self.moment.now));
        }
        match self.pacer.grant(run, self.room, self.moment) {
            Ok(Verdict::Go { cost, then }) => {
                self.room -= cost;
                then.map(|wake| self.stop(State::Limited, wake));
                Ok(cost)
            }
            Ok(Verdict::KeyWaits(until)) => Err(Turn::Rest(until)),
            Ok(Verdict::AllWait(wake)) => Err(self.stop(State::Limited, wake)),
            Err(error) => {
                self.error = Some(error);
                Err(self.stop(State::Interrupted, self.moment.now))
            }
        }
    }

    fn stop(&mut self, state: State, wake: Time) -> Turn {
        (self.state, self.wake) = (state, self.wake.min(wake));
        Turn::Stop
    }
}
