//! Picks the lines that are to leave next, and asks the store for their leases.

use std::time::Duration;

use super::agent::BookingRequest;
use super::{PendingRequest, STORE_TIMEOUT, Shared};
use crate::bucket::{BatchBuilder, Bucket, Readiness};
use crate::model::event::Observer;
use crate::model::item::Item;
use crate::pace::{CATCH_UP, Cost, Key, LeaseRequest, Moment, Time};

/// The most that the lines with a lease, or a request for one, may add up to.
const MAX_HELD: Cost = Cost {
    bytes: 8 << 20,
    ..Cost::UNLIMITED
};
const MAX_LEASE_REQUESTS: usize = 32_768;

/// Picking lines for one booking takes in no more than this many messages from the reader.
const MAX_FILLS: usize = 256;

/// About how long the writer takes to wake and read an answer.
const WAKE_UP_TIME: Duration = Duration::from_micros(200);

impl<T: Item> Shared<T> {
    /// The earliest time at which a lease that is requested now could begin.
    fn earliest_turn(&self, now: Time) -> Time {
        let after_own = self.leases.last().map_or(Time::ZERO, |lease| lease.at);
        let start = after_own.max(now + self.latency);
        let least = Cost {
            lines: 1,
            bytes: 1,
            points: 1,
        };
        self.mirror
            .common
            .wait(&self.mirror.rules.common, least, start)
            .unwrap_or(start)
    }

    /// When the next booking may be asked for. A process books again once its last span has
    /// begun, so it never holds more than two.
    fn next_request(&self, earliest: Time) -> Time {
        if self.pending.is_some() || self.is_paused {
            return Time::NEVER;
        }
        let after_own = self
            .leases
            .last()
            .map_or(Time::ZERO, |lease| lease.at - self.span);
        let within_horizon = earliest - self.horizon - self.latency;
        after_own.max(within_horizon).max(self.restoring_until)
    }

    /// Runs the bucket against the mirror for one span from `start`, and holds the lines that
    /// would leave. Returns a request for each item with its number of lines, and when more lines
    /// could leave after them.
    fn pick_lines(
        &mut self,
        bucket: &mut dyn Bucket<T>,
        mut room: Cost,
        start: Time,
        observer: &mut dyn Observer,
    ) -> (Vec<(LeaseRequest, u32)>, Time) {
        let end = start + self.span.min(self.horizon);
        let mut lease_requests = Vec::new();
        let mut time = start;
        for _ in 0..MAX_FILLS {
            let moment = Moment {
                now: time,
                floor: start.max(time - CATCH_UP),
            };
            let mut builder = BatchBuilder::new(
                &mut self.mirror,
                &mut self.output_state,
                Readiness::Ready(room),
                moment,
            );
            bucket.fill(&mut builder, observer);
            let batch = builder.finish(observer);
            self.mirror.commit(batch.reservation, time);
            for item in batch.items {
                let mut charge = item.charge();
                if self.mirror.rules.per_key.is_empty() {
                    charge.key = Key::default();
                }
                room -= charge.cost;
                let lease_request = LeaseRequest {
                    charge,
                    planned: time,
                };
                lease_requests.push((lease_request, item.chunk().count));
                self.leases.hold(charge.key, item);
            }
            time = time.max(batch.wake);
            if time > end
                || room.lines == 0
                || room.bytes == 0
                || lease_requests.len() >= MAX_LEASE_REQUESTS
            {
                break;
            }
        }
        (lease_requests, time)
    }

    /// Sends the lease requests, refunds and other adjustments to the agent. It does nothing while
    /// a request is pending, or if there is nothing that cannot wait.
    pub(super) fn send_request(&mut self, lease_requests: Vec<(LeaseRequest, u32)>, now: Time) {
        let must_report = self.must_report || self.leases.has_refunds();
        if self.pending.is_some() || (lease_requests.is_empty() && !must_report) {
            return;
        }
        self.must_report = false;
        let mut adjustments = self.leases.take_refunds();
        adjustments.append(&mut self.adjustments);
        let request = BookingRequest {
            adjustments,
            lease_requests: lease_requests.iter().map(|&(it, _)| it).collect(),
            horizon: self.horizon,
            tolerance: self
                .tolerance
                .for_booking(&self.mirror.rules, lease_requests.len(), now),
            is_contiguous: self.cuts_lines(),
            learning: self.mirror.learning,
            rules: self.mirror.rules.clone(),
            lead: WAKE_UP_TIME,
        };
        let lease_requests = lease_requests
            .into_iter()
            .map(|(lease_request, count)| (lease_request.charge, count))
            .collect();
        self.pending = Some(PendingRequest {
            at: now,
            lease_requests,
            invalid_from: Time::NEVER,
        });
        // The thread lives for as long as this end of its channel does.
        let _ = self.agent.requests.send(request);
    }

    /// Books the next span if it is time to, and lets the bucket take in what has arrived.
    /// Returns when to call again.
    pub(super) fn look_ahead(
        &mut self,
        bucket: &mut dyn Bucket<T>,
        sink: Readiness,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Time {
        let slots = match sink {
            Readiness::Ready(room) => Cost {
                lines: room.lines,
                ..MAX_HELD
            },
            Readiness::Soon => MAX_HELD,
            Readiness::Stalled => Cost::default(),
        };
        let room = slots - self.leases.load();
        let has_room = room.lines > 0 && room.bytes > 0;
        let earliest = self.earliest_turn(now);
        let request_at = self.next_request(earliest);
        if has_room && request_at <= now {
            let (lease_requests, more_at) = self.pick_lines(bucket, room, earliest, observer);
            self.send_request(lease_requests, now);
            let lead = self.latency + self.span.min(self.horizon) / 2;
            let again = if more_at == Time::NEVER {
                more_at
            } else {
                more_at - lead
            };
            return if self.pending.is_some() { now } else { again };
        }
        self.send_request(Vec::new(), now);

        let wake = self.take_in(bucket, sink, earliest, now, observer);
        let has_lines = !bucket.is_empty() || self.output_state.rest.is_some();
        if has_room && has_lines {
            wake.min(request_at)
        } else {
            wake
        }
    }

    /// Lets the bucket take in what has arrived, while no line leaves. Returns when to call again.
    fn take_in(
        &mut self,
        bucket: &mut dyn Bucket<T>,
        sink: Readiness,
        earliest: Time,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Time {
        // While only the store's answer or a busy sink is in the way, nothing is dropped.
        let times_out_at = self
            .pending
            .as_ref()
            .map_or(Time::NEVER, |pending| pending.at + STORE_TIMEOUT);
        let is_allowed = earliest <= now + self.latency && !self.is_paused;
        let is_coming = is_allowed && sink != Readiness::Stalled && now < times_out_at;
        let readiness = if is_coming {
            Readiness::Soon
        } else {
            Readiness::Stalled
        };
        let mut builder = BatchBuilder::new(
            &mut self.mirror,
            &mut self.output_state,
            readiness,
            Moment::at(now),
        );
        bucket.fill(&mut builder, observer);

        let mut wake = builder.finish(observer).wake;
        if is_coming {
            wake = wake.min(times_out_at);
        }
        wake
    }
}
