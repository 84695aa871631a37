//! The bucket: the bounded channel, and the writer's side of it.
//!
//! Lines stay in the channel until the writer has a reason to look at them. They then come to the
//! incoming, are admitted to the queue, and leave it in a pass. Like the pacer, the bucket is told the time.

mod admission;
mod batch;
mod channel;
mod queue;

mod turns;

use std::collections::VecDeque;

use anyhow::Result;

pub use batch::Readiness;
pub use channel::{Inlet, InputEnd, Message, Outlet, channel};

use self::batch::BatchBuilder;
use self::channel::MOST_BYTES;
use self::queue::{Lane, Queue};
use self::turns::Turns;
use crate::limiter::Pacer;
use crate::model::chunk::{self, Run};
use crate::model::event::{Event, Observer};
use crate::pace::{CATCH_UP, Cost, Moment, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Overflow {
    Block,
    Drop,
    DropOldest,
    Fail,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub overflow: Overflow,
    pub keyed: bool,
    /// Every run is one line, which may have a key, a cost or a reason of its own.
    pub by_line: bool,
    /// Emit `Event::Accepted`. Needs `by_line`.
    pub receipts: bool,
}

impl Policy {
    /// Every line leaves, in order, and none needs looking at before its turn.
    fn is_plain(self) -> bool {
        self.overflow == Overflow::Block && !self.by_line
    }
}

pub struct Bucket {
    outlet: Outlet,
    policy: Policy,
    /// Taken from the channel, but not let in yet.
    incoming: VecDeque<Run>,
    queue: Queue,
    queued: Cost,
    /// What has got past the incoming since the reader was last told.
    admitted: Cost,
    /// Since when lines have been waiting for the limits without a break.
    waiting_since: Option<Time>,
    /// Bytes taken from the channel since the queue was last compacted.
    bytes_since_compaction: u64,
    overflowed: bool,
    input_end: Option<InputEnd>,
}

impl Bucket {
    pub fn new(outlet: Outlet, policy: Policy) -> Self {
        let drops = matches!(policy.overflow, Overflow::Drop | Overflow::DropOldest);
        Self {
            outlet,
            policy,
            incoming: VecDeque::new(),
            queue: if policy.keyed {
                Queue::Keyed(Turns::new(drops))
            } else {
                Queue::Single(Lane::default())
            },
            queued: Cost::default(),
            admitted: Cost::default(),
            waiting_since: None,
            bytes_since_compaction: 0,
            overflowed: false,
            input_end: None,
        }
    }

    /// Fills the empty `batch` with the lines that leave now, and says when to call again.
    /// They are charged; the caller sends them and then stamps the pacer.
    pub fn leak(
        &mut self,
        pacer: &mut Pacer,
        readiness: Readiness,
        now: Time,
        batch: &mut Vec<Run>,
        observer: &mut dyn Observer,
    ) -> Result<Time> {
        // Lateness is made up only as far back as a line was there to leave.
        let since = self.waiting_since.unwrap_or(now);
        let mut pass = BatchBuilder::new(
            pacer,
            readiness,
            Moment {
                now,
                floor: since.max(now - CATCH_UP),
            },
            batch,
        );
        let mut express = false;
        if self.wants_message()
            && let Some(message) = self.outlet.receive()
        {
            let cost = self.unpack(message, observer);
            // Where no line could take another's place, queueing and turns would only cost time.
            express = self.policy.by_line && self.queued.lines == 0 && pass.has_room_for(cost);
        }
        while let Some(run) = self.incoming.pop_front()
            && self.admit(run, express, &mut pass, observer)
        {}
        self.release(&mut pass);
        self.outlet
            .update(std::mem::take(&mut self.admitted), self.queued);

        if self.is_empty()
            && let Some(last) = pass.batch.last_mut().filter(|run| run.padded)
        {
            last.bytes.truncate(last.bytes.len() - 1);
        }
        let more = !self.outlet.is_empty();
        self.waiting_since =
            ((more || !self.is_empty()) && readiness != Readiness::Stalled).then_some(since);
        match pass.error {
            Some(error) => Err(error),
            None if more && self.wants_message() => Ok(now),
            None if self.is_empty() => Ok(Time::NEVER),
            None => Ok(pass.wake),
        }
    }

    fn wants_message(&self) -> bool {
        self.incoming.is_empty()
            && (self.queued.lines == 0 || !self.policy.is_plain() || self.outlet.is_full())
    }

    /// Puts a message's lines at the incoming, and returns their cost.
    fn unpack(&mut self, message: Message, observer: &mut dyn Observer) -> Cost {
        let runs = match message {
            Message::Lines(runs) => runs,
            Message::End(end) => {
                self.input_end = Some(end);
                return Cost::default();
            }
        };
        let cost: Cost = runs.iter().map(Run::cost).sum();
        observer.emit(Event::Read(cost));
        self.incoming = runs.into();
        self.bytes_since_compaction += cost.bytes;
        // Rarely enough to cost little per line, and often enough to bound what the queue keeps alive.
        if !self.policy.is_plain()
            && self.bytes_since_compaction > (8 * self.queued.bytes).min(MOST_BYTES / 2) + (4 << 20)
        {
            chunk::compact(self.queue.runs_mut());
            self.bytes_since_compaction = 0;
        }
        cost
    }

    fn release(&mut self, pass: &mut BatchBuilder) {
        if pass.is_open() {
            let before = pass.batch.len();
            let next_rested = self.queue.serve(pass.moment.now, |lane| pass.offer(lane));
            // While the common limits hold everything back, a key's waking changes nothing.
            if pass.is_open() {
                pass.wake = pass.wake.min(next_rested);
            }
            self.queued -= pass.batch[before..].iter().map(Run::cost).sum();
        }
    }

    /// When the limits would let the next line go, if one is waiting.
    pub fn next_due(&self, pacer: &Pacer, now: Time) -> Option<Time> {
        let run = self.queue.next().or(self.incoming.front())?;
        Some(pacer.forecast(
            run.key,
            run.cost_of(1),
            Cost::default(),
            Cost::default(),
            now,
        ))
    }

    /// Puts a line back for another attempt, ahead of its key's other lines.
    pub fn retry(&mut self, run: Run) {
        self.queued += run.cost();
        self.queue.edit(run.key, |lane| lane.push_front(run));
    }

    pub fn waiting(&self) -> u64 {
        self.outlet.waiting()
    }

    pub fn is_empty(&self) -> bool {
        self.queued.lines == 0 && self.incoming.is_empty()
    }

    /// Whether the input has ended and every line has gone.
    pub fn is_finished(&self) -> bool {
        self.input_end.is_some() && self.is_empty()
    }

    /// Stops the reader. Returns every line that it read and that is still here.
    pub fn close(&mut self, observer: &mut dyn Observer) -> (Vec<Run>, InputEnd) {
        self.outlet.close();
        let mut left: Vec<_> = self.queue.runs_mut().map(|run| run.clone()).collect();
        self.queue = Queue::Single(Lane::default());
        left.extend(self.incoming.drain(..));
        while self.input_end.is_none() {
            self.unpack(
                self.outlet
                    .receive_last()
                    .unwrap_or(Message::End(InputEnd::Cut)),
                observer,
            );
            left.extend(self.incoming.drain(..));
        }
        (left, self.input_end.unwrap_or(InputEnd::Cut))
    }
}
