//! The writer: it hands lines from the bucket to the sink, one step at a time, as the limits allow.

mod dry_run;
#[cfg(test)]
mod tests;

use rustix::event::PollFd;

pub use dry_run::dry_run;

use crate::bucket::Readiness;
use crate::engine::{Clock, Engine, Observers, Pacer, Room};
use crate::journal::Permit;
use crate::model::event::{Bottleneck, Event, Observer};
use crate::model::exit::{InputEnd, Stop};
use crate::model::item::Item;
use crate::os::clock;
use crate::pace::{Adjustment, Charge, Cost, Reservation, Time};
use crate::sink::{Sink, TakenLate};

/// At most this many starts are synced ahead of their turns. At a rate that would need more, one
/// sync serves a large batch anyway.
const MAX_EARLY_STARTS: usize = 256;

pub struct Writer<T> {
    pacer: Pacer<T>,
    sink: Box<dyn Sink<T>>,
    /// The reservation of the batch that the sink is still sending.
    uncommitted: Option<Reservation>,
    /// The lines whose starts the journal could not record, which ends the run.
    unsent: Vec<T>,
}

impl<T: Item> Writer<T> {
    pub fn new(pacer: Pacer<T>, sink: Box<dyn Sink<T>>) -> Self {
        Self {
            pacer,
            sink,
            uncommitted: None,
            unsent: Vec::new(),
        }
    }

    /// Lets the sink get on with its work, and makes lines that its consumer took late count from
    /// now.
    fn poll_sink(&mut self, clock: Clock, observer: &mut dyn Observer) -> Result<Readiness, Stop> {
        let mut late = None;
        let readiness = self.sink.poll(clock(), observer, &mut late);
        self.commit_if_sent(clock);
        if let Some(TakenLate { charges, sent }) = late {
            let since = sent;
            let adjustment = Adjustment::Late { charges, since };
            self.pacer.limiter.adjust(adjustment, clock());
        }
        readiness
    }

    /// Lines count from when they are out, so the clock is read after the write.
    fn commit_if_sent(&mut self, clock: Clock) {
        if !self.sink.is_sending()
            && let Some(reservation) = self.uncommitted.take()
        {
            self.pacer.limiter.commit(reservation, clock());
        }
    }

    /// Sends lines that were reserved at `now`. Returns the charges of any that the journal
    /// refused.
    fn send(
        &mut self,
        mut items: Vec<T>,
        now: Time,
        observers: &mut Observers,
    ) -> Result<Vec<Charge>, Stop> {
        let mut unused = Vec::new();
        if observers.journal.is_queue() {
            match start_jobs(&mut items, observers) {
                Ok(charges) => unused = charges,
                Err(error) => {
                    self.unsent = items;
                    return Err(error.into());
                }
            }
        }
        self.sink.send(items, now, observers)?;
        Ok(unused)
    }

    /// Has the starts of a queue's next lines synced, unless the lines may be cut into pieces.
    fn sync_ahead(
        &self,
        readiness: Readiness,
        now: Time,
        observers: &mut Observers,
    ) -> anyhow::Result<Time> {
        let lines = match readiness {
            Readiness::Stalled => 0,
            _ => MAX_EARLY_STARTS,
        };
        let room = Room {
            soon: lines,
            later: lines,
            per_key: lines,
        };
        let ledger = self.pacer.limiter.ledger();
        let stays_whole = |line: &T| ledger.time_to_send(line.cost().bytes).is_zero();
        (self.pacer).sync_ahead(observers.journal, room, stays_whole, now)
    }
}

/// Records the starts of lines that are a queue's jobs. It removes and reports those that no longer
/// wait, and returns what they would have cost.
fn start_jobs<T: Item>(
    items: &mut Vec<T>,
    observers: &mut Observers,
) -> anyhow::Result<Vec<Charge>> {
    let mut jobs = Vec::from_iter(items.iter().map(Item::to_job));
    let mut permits = observers.journal.start(&mut jobs)?.into_iter();
    let mut unused = Vec::new();
    items.retain(|item| {
        let Some(Permit::Refused(reason)) = permits.next() else {
            return true;
        };
        unused.push(item.charge());
        if item.cost().lines > 0 {
            observers.emit(Event::Lost(item.chunk(), reason));
        }
        false
    });
    Ok(unused)
}

impl<T: Item> Engine for Writer<T> {
    type Item = T;

    fn pacer(&mut self) -> &mut Pacer<T> {
        &mut self.pacer
    }

    fn step(&mut self, clock: Clock, observers: &mut Observers) -> Result<Time, Stop> {
        let readiness = self.poll_sink(clock, observers)?;
        let now = clock();
        let batch = self
            .pacer
            .reserve(readiness, Cost::default(), now, observers)?;
        if !batch.items.is_empty() {
            self.uncommitted = Some(batch.reservation);
            let sent = self.send(batch.items, now, observers);
            let turn = clock();
            self.commit_if_sent(&|| turn);
            let unused = sent?;
            if !unused.is_empty() {
                self.pacer.refund(unused, turn);
                return Ok(now);
            }
        }

        let limited_until = match self.sink.is_sending() {
            true => now,
            false => batch.wake,
        };
        self.pacer
            .find_hold(readiness, Bottleneck::Consumer, limited_until, now);
        let sync_at = self.sync_ahead(readiness, clock(), observers)?;
        Ok(batch.wake.min(sync_at).min(self.sink.deadline(clock())))
    }

    fn is_finished(&self) -> bool {
        self.pacer.is_finished() && self.sink.is_idle()
    }

    fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        self.sink.watch(watched);
    }

    fn stop(&mut self, now: Time) {
        self.sink.stop(now);
    }

    fn wind_down(&mut self, _: u32, observers: &mut Observers) -> Option<Time> {
        if self.sink.is_sending() {
            // The run is ending already, so a further error would tell nothing new.
            let _ = self.poll_sink(&clock::now, observers);
        }
        self.sink
            .is_sending()
            .then(|| self.sink.deadline(clock::now()))
    }

    fn is_sending(&self) -> bool {
        self.sink.is_sending()
    }

    fn close(&mut self, observers: &mut Observers) -> (Vec<T>, InputEnd) {
        let (mut left, input_end) = self.pacer.close(observers);
        left.append(&mut self.unsent);
        left.extend(self.sink.take_back(observers));
        (left, input_end)
    }
}
