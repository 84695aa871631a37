//! What happens to a run at the incoming.
//!
//! It is let in, what may leave is released, and the overflow policy takes whatever is still over
//! capacity. So a line that may leave at once takes no place.

use super::batch::BatchBuilder;
use super::channel::MOST_BYTES;
use super::{Bucket, Overflow};
use crate::limiter::Pacer;
use crate::model::chunk::{Key, LineNumber, Run};
use crate::model::event::{Event, Observer};
use crate::model::loss::LossReason;
use crate::pace::Time;

/// The run that is being admitted.
#[derive(Clone, Copy)]
struct Newcomer {
    key: Key,
    first: LineNumber,
    lines: u64,
}

impl Bucket {
    /// Returns false if some of the run had to go back to the incoming. An `express` one may skip the queue.
    pub(super) fn admit(
        &mut self,
        run: Run,
        express: bool,
        pass: &mut BatchBuilder,
        observer: &mut dyn Observer,
    ) -> bool {
        self.admitted += run.cost();
        if let Some(reason) = run
            .reason
            .or(self.overflowed.then_some(LossReason::Overflow))
        {
            observer.emit(Event::Lost(&run, reason));
            return true;
        }
        let now = pass.moment.now;
        let receipt = self
            .policy
            .receipts
            .then(|| (run.clone(), self.forecast(&run, pass.pacer, now) - now));
        let newcomer = Newcomer {
            key: run.key,
            first: run.first,
            lines: run.count.into(),
        };
        let is_first_of_key =
            || self.queued.lines == 0 || self.queue.ahead_of(run.key).0.lines == 0;
        if express && is_first_of_key() && pass.ask(&run).is_ok() {
            pass.batch.push(run);
        } else {
            self.queued += run.cost();
            self.queue.edit(run.key, |lane| lane.push_back(run));
        }

        let at_door = self.incoming.len();
        let mut has_place = true;
        if self.queued.lines > self.outlet.capacity() || self.queued.bytes > MOST_BYTES {
            self.release(pass);
            has_place = self.shed(newcomer, pass, observer);
        }
        if let Some((run, wait)) = receipt.filter(|_| has_place) {
            observer.emit(Event::Accepted(&run, wait));
        }
        self.incoming.len() == at_door
    }

    /// Brings the queue back within capacity. Says whether the newcomer's first line kept its place.
    fn shed(
        &mut self,
        newcomer: Newcomer,
        pass: &mut BatchBuilder,
        observer: &mut dyn Observer,
    ) -> bool {
        let overflow = if pass.is_interrupted() {
            Overflow::Block
        } else {
            self.policy.overflow
        };
        // Retries may have overfilled the bucket already; a newcomer answers only for itself.
        let mut owed = self
            .queued
            .lines
            .saturating_sub(self.outlet.capacity())
            .min(newcomer.lines);
        let mut has_place = true;
        while (owed > 0 || self.queued.bytes > MOST_BYTES)
            && let Some(loser) =
                self.take_loser(overflow, newcomer, if owed > 0 { owed } else { u64::MAX })
        {
            owed = owed.saturating_sub(loser.count.into());
            self.queued -= loser.cost();
            has_place &= loser.first != newcomer.first;
            let reason = match overflow {
                Overflow::Block => {
                    self.admitted -= loser.cost();
                    self.incoming.push_front(loser);
                    continue;
                }
                Overflow::Fail => {
                    self.overflowed = true;
                    self.outlet.close();
                    LossReason::Overflow
                }
                _ if loser.attempts > 0 => LossReason::RetryDropped,
                Overflow::Drop => LossReason::Dropped,
                Overflow::DropOldest => LossReason::Evicted,
            };
            observer.emit(Event::Lost(&loser, reason));
            pass.reconsider();
        }
        has_place
    }

    /// Takes up to `lines` lines of those that pay for a newcomer.
    fn take_loser(&mut self, overflow: Overflow, newcomer: Newcomer, lines: u64) -> Option<Run> {
        let queue = &mut self.queue;
        match overflow {
            Overflow::Block | Overflow::Fail => queue.edit(newcomer.key, |lane| {
                lane.back().filter(|run| run.first >= newcomer.first)?;
                lane.pop_back(lines)
            }),
            Overflow::Drop => queue.edit(queue.fullest(newcomer.key, true), |lane| {
                lane.pop_back(lines)
            }),
            Overflow::DropOldest => queue.edit(queue.fullest(newcomer.key, false), |lane| {
                lane.pop_front(lane.front()?.cost_of(lines))
            }),
        }
    }

    /// About when a newcomer would leave. Each other key gets a turn for each of its key's turns.
    fn forecast(&self, run: &Run, pacer: &Pacer, now: Time) -> Time {
        let (own, lanes) = self.queue.ahead_of(run.key);
        let rounds = (own + run.cost()).zip(own, |round, own| {
            round.saturating_mul(lanes - 1).saturating_add(own)
        });
        pacer.forecast(run.key, run.cost(), rounds.least(self.queued), own, now)
    }
}
