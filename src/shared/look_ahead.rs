//! Picks the lines that are to leave next, and asks the store for their turns.

use std::time::Duration;

use super::agent::BookingRequest;
use super::{Asked, STORE_TIMEOUT, Shared};
use crate::bucket::{BatchBuilder, Bucket, Readiness};
use crate::model::event::Observer;
use crate::model::item::Item;
use crate::pace::{CATCH_UP, Cost, Key, LeaseRequest, Moment, Time};

/// The most that is held for bookings at a time.
const MAX_HELD: Cost = Cost {
    bytes: 8 << 20,
    ..Cost::UNLIMITED
};
const MAX_WISHES: usize = 32_768;

/// Picking lines for one booking takes in no more than this many messages from the reader.
const MAX_FILLS: usize = 256;

/// About how long the writer takes to wake and read an answer.
const WAKE_UP: Duration = Duration::from_micros(200);

impl<T: Item> Shared<T> {
    /// The earliest time for which a turn could be asked now.
    fn next_opening(&self, now: Time) -> Time {
        let after_own = self.turns.last().map_or(Time::ZERO, |turn| turn.at);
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

    /// When the next booking may be asked for. A process books again once its last stretch has
    /// begun, so it never holds more than two.
    fn next_request(&self, opening: Time) -> Time {
        if self.asked.is_some() || self.is_paused {
            return Time::NEVER;
        }
        let after_own = self
            .turns
            .last()
            .map_or(Time::ZERO, |turn| turn.at - self.stretch);
        let within_horizon = opening - self.horizon - self.latency;
        after_own.max(within_horizon).max(self.restoring_until)
    }

    /// Runs the bucket against the mirror for one stretch from `start`, and holds the lines that
    /// would leave. Returns their wishes, and when more lines could leave after them.
    fn pick_lines(
        &mut self,
        bucket: &mut dyn Bucket<T>,
        mut room: Cost,
        start: Time,
        observer: &mut dyn Observer,
    ) -> (Vec<(LeaseRequest, u32)>, Time) {
        let end = start + self.stretch.min(self.horizon);
        let mut wishes = Vec::new();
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
                let wish = LeaseRequest {
                    charge,
                    planned: time,
                };
                wishes.push((wish, item.chunk().count));
                self.turns.hold(charge.key, item);
            }
            time = time.max(batch.wake);
            if time > end || room.lines == 0 || room.bytes == 0 || wishes.len() >= MAX_WISHES {
                break;
            }
        }
        (wishes, time)
    }

    /// Sends the wishes and all that the store has yet to hear, if there is anything.
    pub(super) fn ask(&mut self, wishes: Vec<(LeaseRequest, u32)>, now: Time) {
        let has_news = self.has_news || self.turns.has_refunds();
        if self.asked.is_some() || (wishes.is_empty() && !has_news) {
            return;
        }
        self.has_news = false;
        let mut adjustments = self.turns.take_refunds();
        adjustments.append(&mut self.adjustments);
        let request = BookingRequest {
            adjustments,
            wishes: wishes.iter().map(|&(wish, _)| wish).collect(),
            horizon: self.horizon,
            tolerance: self
                .tolerance
                .for_booking(&self.mirror.rules, wishes.len(), now),
            learning: self.mirror.learning,
            rules: self.mirror.rules.clone(),
            lead: WAKE_UP,
        };
        let wishes = wishes
            .into_iter()
            .map(|(wish, count)| (wish.charge, count))
            .collect();
        self.asked = Some(Asked {
            at: now,
            wishes,
            invalid_from: Time::NEVER,
        });
        // The thread lives for as long as this end of its channel does.
        let _ = self.agent.requests.send(request);
    }

    /// Books the next stretch if it is time to, and lets the bucket take in what has arrived.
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
        let room = slots - self.turns.load();
        let has_room = room.lines > 0 && room.bytes > 0;
        let opening = self.next_opening(now);
        let request_at = self.next_request(opening);
        if has_room && request_at <= now {
            let (wishes, more_at) = self.pick_lines(bucket, room, opening, observer);
            self.ask(wishes, now);
            let lead = self.latency + self.stretch.min(self.horizon) / 2;
            let again = if more_at == Time::NEVER {
                more_at
            } else {
                more_at - lead
            };
            return if self.asked.is_some() { now } else { again };
        }
        self.ask(Vec::new(), now);

        let wake = self.take_in(bucket, sink, opening, now, observer);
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
        opening: Time,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Time {
        // While only the store's answer or a busy sink is in the way, nothing is dropped.
        let times_out_at = self
            .asked
            .as_ref()
            .map_or(Time::NEVER, |asked| asked.at + STORE_TIMEOUT);
        let is_allowed = opening <= now + self.latency && !self.is_paused;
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
