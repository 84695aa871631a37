//! With `--key`: a lane for each key that has lines waiting, and turns among those that may go.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use super::queue::{Lane, Turn};
use crate::model::chunk::{Key, LineNumber, Run};
use crate::model::digest::DigestMap;
use crate::pace::{Cost, Time};

/// A lane's place in `ready` or `resting`. A place is given up by making its number stale, as
/// finding it would take time in proportion to the keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    number: u64,
    key: Key,
}

#[derive(Default)]
struct Holder {
    lane: Lane,
    ticket: u64,
    resting: bool,
}

/// Orders lanes by length, and lanes of one length by who has waited longest.
type Rank = (u64, Reverse<LineNumber>, Key);

fn rank(lane: &Lane) -> Option<Rank> {
    lane.front()
        .map(|run| (lane.load().lines, Reverse(run.first), run.key))
}

pub struct Turns {
    lanes: DigestMap<Holder>,
    ready: VecDeque<Ticket>,
    resting: BinaryHeap<Reverse<(Time, Ticket)>>,
    tickets: u64,
    /// Kept only if lines may be dropped.
    ranks: Option<BTreeSet<Rank>>,
}

/// Runs `change` on a lane and keeps its rank up to date.
fn ranked<R>(
    ranks: &mut Option<BTreeSet<Rank>>,
    lane: &mut Lane,
    change: impl FnOnce(&mut Lane) -> R,
) -> R {
    let Some(ranks) = ranks else {
        return change(lane);
    };
    let before = rank(lane);
    let result = change(lane);
    if before != rank(lane) {
        before.map(|before| ranks.remove(&before));
        ranks.extend(rank(lane));
    }
    result
}

impl Turns {
    pub fn new(drops: bool) -> Self {
        Self {
            lanes: DigestMap::default(),
            ready: VecDeque::new(),
            resting: BinaryHeap::new(),
            tickets: 0,
            ranks: drops.then(BTreeSet::new),
        }
    }

    pub fn serve(&mut self, now: Time, mut offer: impl FnMut(&mut Lane) -> Turn) -> Time {
        while let Some(&Reverse((until, ticket))) = self.resting.peek()
            && until <= now
        {
            self.resting.pop();
            self.ready.push_back(ticket);
        }
        while let Some(ticket) = self.ready.pop_front() {
            let Some(holder) = self
                .lanes
                .get_mut(&ticket.key)
                .filter(|h| h.ticket == ticket.number)
            else {
                continue;
            };
            let turn = ranked(&mut self.ranks, &mut holder.lane, &mut offer);
            holder.resting = matches!(turn, Turn::Rest(_));
            match turn {
                Turn::Taken if holder.lane.front().is_none() => {
                    drop(self.lanes.remove(&ticket.key))
                }
                Turn::Taken => self.ready.push_back(ticket),
                Turn::Rest(until) => self.resting.push(Reverse((until, ticket))),
                Turn::Stop => {
                    self.ready.push_front(ticket);
                    break;
                }
            }
        }
        self.resting
            .peek()
            .map_or(Time::NEVER, |&Reverse((until, _))| until)
    }

    pub fn edit<R>(&mut self, key: Key, edit: impl FnOnce(&mut Lane) -> R) -> R {
        let mut entry = match self.lanes.entry(key) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Holder::default()),
        };
        let holder = entry.get_mut();
        let head = |lane: &Lane| lane.front().map(|run| run.first);
        let before = head(&holder.lane);
        let result = ranked(&mut self.ranks, &mut holder.lane, edit);
        let after = head(&holder.lane);
        if after.is_none() {
            entry.remove();
        } else if before.is_none() || holder.resting && before != after {
            // A rest was worked out for the line at the head; another may be able to go sooner.
            self.tickets += 1;
            (holder.ticket, holder.resting) = (self.tickets, false);
            self.ready.push_back(Ticket {
                number: self.tickets,
                key,
            });
            self.discard_stale_tickets();
        }
        result
    }

    fn discard_stale_tickets(&mut self) {
        if self.ready.len() + self.resting.len() > 2 * self.lanes.len() + 64 {
            let valid = |ticket: &Ticket| {
                self.lanes
                    .get(&ticket.key)
                    .is_some_and(|h| h.ticket == ticket.number)
            };
            self.ready.retain(valid);
            self.resting.retain(|Reverse((_, ticket))| valid(ticket));
        }
    }

    pub fn fullest(&self, newcomer: Key, newcomer_pays_ties: bool) -> Key {
        match self.ranks.as_ref().and_then(BTreeSet::last) {
            Some(&(lines, _, key))
                if !newcomer_pays_ties || lines > self.ahead_of(newcomer).0.lines =>
            {
                key
            }
            _ => newcomer,
        }
    }

    pub fn ahead_of(&self, key: Key) -> (Cost, u64) {
        let own = self.lanes.get(&key).map(|holder| holder.lane.load());
        (
            own.unwrap_or_default(),
            self.lanes.len() as u64 + u64::from(own.is_none()),
        )
    }

    pub fn next(&self) -> Option<&Run> {
        self.lanes.get(&self.ready.front()?.key)?.lane.front()
    }

    pub fn lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.lanes.values_mut().map(|holder| &mut holder.lane)
    }
}
