//! Predicts which jobs go next, so that the journal can sync their starts ahead of their turns.

use anyhow::Result;

use super::Pacer;
use crate::journal::Journal;
use crate::model::item::Item;
use crate::pace::{Cost, KeyMap, Time};

/// Beyond the jobs that there is room for, this many are looked at, as some keys may have to wait.
const EXTRA_CANDIDATES: usize = 64;

/// How many jobs an engine could start, if the limits allowed.
#[derive(Clone, Copy)]
pub struct Room {
    /// Within the journal's lead, which is how long before its turn a start is synced.
    pub soon: usize,
    /// Within twice that time.
    pub later: usize,
    pub per_key: usize,
}

impl<T: Item> Pacer<T> {
    /// Has the journal record the start of each job that is due within its lead. A start that is
    /// no longer due within twice that, as after a wait that the server asks for, is taken back.
    /// Returns when to call again.
    pub fn sync_ahead(
        &self,
        journal: &mut Journal,
        room: Room,
        may_start: impl Fn(&T) -> bool,
        now: Time,
    ) -> Result<Time> {
        let lead = journal.lead();
        if lead.is_zero() || self.is_paused() {
            journal.take_back_early_starts();
            return Ok(Time::NEVER);
        }
        let (mut turns, next_turn) = self.upcoming_turns(room, may_start, now + 2 * lead, now);
        turns.sort_by_key(|&(turn, _)| turn);
        turns.truncate(room.later);
        let jobs = Vec::from_iter(turns.iter().map(|(_, item)| item.to_job()));
        journal.keep_early_starts_of(&jobs);

        let due = turns.partition_point(|&(turn, _)| turn <= now + lead);
        journal.start_early(&jobs[..due.min(room.soon)])?;
        let mut wake = turns.get(due).map_or(next_turn, |&(turn, _)| turn);
        if wake != Time::NEVER {
            wake = wake - lead;
        }
        if journal.has_early_starts() {
            wake = wake.min(now + lead);
        }
        Ok(wake)
    }

    /// Returns the jobs that the limits will allow by `horizon` with the times of their turns, and
    /// the time of the first turn after that.
    fn upcoming_turns(
        &self,
        room: Room,
        may_start: impl Fn(&T) -> bool,
        horizon: Time,
        now: Time,
    ) -> (Vec<(Time, &T)>, Time) {
        let mut turns = self.limiter.booked(room.later);
        let ledger = self.limiter.ledger();
        let mut ahead = Cost::default();
        let mut ahead_in_key = KeyMap::<Cost>::default();
        let most = room.later + EXTRA_CANDIDATES;
        for item in self.bucket.upcoming(most, room.per_key) {
            let own_ahead = ahead_in_key.entry(item.key()).or_default();
            let turn = ledger.forecast(item.charge(), ahead, *own_ahead, now).at;
            *own_ahead += item.cost();
            if turn <= horizon {
                ahead += item.cost();
            }
            turns.push((turn, item));
        }
        turns.retain(|(_, item)| may_start(item));
        let later = turns.extract_if(.., |(turn, _)| *turn > horizon);
        let next_turn = later.map(|(turn, _)| turn).min();
        (turns, next_turn.unwrap_or(Time::NEVER))
    }
}
