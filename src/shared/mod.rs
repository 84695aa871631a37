//! The limiter of a run that shares its limits with other processes.
//!
//! The writer picks the next lines by the mirror, its copy of the shared ledger, a little ahead of
//! time. The [`agent`] books a lease for each of them, which is a turn that the store has recorded,
//! and the writer uses each lease when its time comes. One transaction books all the leases in a
//! span of time. So transactions are rare, their round trip is hidden, and processes queue up in
//! the order of their bookings.

mod admin;
mod agent;
mod leases;
mod look_ahead;
mod store;
#[cfg(test)]
mod tests;
mod tolerance;
mod wait;

use std::time::Duration;

use anyhow::Result;

pub use store::{LimitSource, Location, Name};
pub use wait::{Waited, wait};

use self::agent::{Agent, Booking, Client, FromAgent, MIN_SPAN};
use self::leases::{Lease, Leases};
use self::store::{State, Store};
use self::tolerance::Tolerance;
use crate::bucket::{Batch, Bucket, Cutting, OutputMode, OutputState, Policy, Readiness};
use crate::limiter::Limiter;
use crate::model::event::{Event, Observer, WaitCause};
use crate::model::item::{self, Item};
use crate::os::clock;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::pace::{Adjustment, CATCH_UP, Charge, Cost, Ledger, Reservation, Time};
use crate::text::spelling;

/// No booking begins further ahead than this.
const HORIZON: Duration = Duration::from_secs(3);

/// A line that the limits seem to allow is not dropped while the store has taken less than this.
const STORE_TIMEOUT: Duration = Duration::from_millis(250);

/// A write that is this late invalidates the later leases, which would now follow it too closely.
const VERY_LATE: Duration = Duration::from_millis(10);

/// How long the end of a run waits for the store to take its refunds and other adjustments.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The name that limits are shared under, and where they are kept.
pub struct Sharing {
    pub name: Name,
    pub location: Location,
}

/// A request that has not been answered yet.
struct PendingRequest {
    at: Time,
    /// What each requested lease costs, and how many lines it is for.
    lease_requests: Vec<(Charge, u32)>,
    /// The answer is invalid if it has a lease that begins at this time or later, because of what
    /// has happened since the request was sent.
    invalid_from: Time,
}

pub struct Shared<T: Item> {
    agent: Agent,
    /// The ledger as the store last showed it, and what has been asked for since.
    mirror: Ledger,
    /// The name has been paused with `leaky pause`.
    is_paused: bool,
    /// The store books nothing before this time, because lost state is being put back.
    restoring_until: Time,
    /// The state that the name had when the run joined it, until the first step.
    initial_state: Option<Box<State>>,
    stderr: Stderr,
    leases: Leases<T>,
    output_state: OutputState<T>,
    pending: Option<PendingRequest>,
    /// The adjustments that have yet to be sent to the store.
    adjustments: Vec<Adjustment>,
    /// Some of them cannot wait for the next booking.
    must_report: bool,
    /// The first lease of the batch that is being sent.
    in_use: Option<Lease>,
    tolerance: Tolerance,
    /// How far ahead a booking may begin.
    horizon: Duration,
    /// How much time one booking covers.
    span: Duration,
    /// How long the store is expected to take over a booking.
    latency: Duration,
}

impl<T: Item> Shared<T> {
    /// `own` has the run's limits, and what earlier runs of its queue or batch have spent.
    pub fn open(
        sharing: Sharing,
        own: Ledger,
        policy: Policy,
        output_mode: OutputMode,
        writer: Waker,
        stderr: Stderr,
    ) -> Result<Self> {
        let store = Store::open(&sharing)?;
        let spawn = |client: Client| client.spawn(writer);
        Self::join(store, own, policy, output_mode, stderr, spawn)
    }

    /// Joins the name in `store`, and hands the client to `spawn`, which runs it from then on.
    fn join(
        store: Store,
        own: Ledger,
        policy: Policy,
        output_mode: OutputMode,
        stderr: Stderr,
        spawn: impl FnOnce(Client) -> Result<Agent>,
    ) -> Result<Self> {
        let mut client = Client::new(store, own.rules.clone(), Time::NEVER, stderr.clone());
        let mut mirror = Ledger::new(own.rules.clone());
        let initial_state = client.join()?.map(Box::new);
        mirror.learning = own.learning;
        let restored = own.into_adjustment(client.store.now());
        Ok(Self {
            latency: 2 * client.store.round_trip,
            agent: spawn(client)?,
            mirror,
            is_paused: false,
            restoring_until: Time::ZERO,
            initial_state,
            stderr,
            leases: Leases::default(),
            output_state: OutputState::new(output_mode),
            pending: None,
            must_report: restored.is_some(),
            adjustments: Vec::from_iter(restored),
            in_use: None,
            tolerance: Tolerance::default(),
            // A meter's lines leave now or never.
            horizon: if policy.is_meter() {
                Duration::ZERO
            } else {
                HORIZON
            },
            span: MIN_SPAN,
        })
    }

    fn receive(
        &mut self,
        message: FromAgent,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        match message {
            FromAgent::Answer(state, booking) => {
                self.take_state(*state, now, observer);
                self.take_booking(booking);
            }
            // An update that crossed a request does not include it, and the answer follows soon.
            FromAgent::Update(_) if self.pending.is_some() => {}
            FromAgent::Update(state) => self.take_state(*state, now, observer),
            FromAgent::Failed(error) => {
                self.pending = None;
                self.adjustments.clear();
                return Err(error);
            }
        }
        Ok(())
    }

    /// Replaces the mirror with what the store has shown, and reports what other processes changed.
    fn take_state(&mut self, state: State, now: Time, observer: &mut dyn Observer) {
        self.restoring_until = state.restoring_until();
        let State {
            ledger,
            paused_since,
            ..
        } = state;
        let is_paused = paused_since.is_some();
        let waits_until = ledger.common.waits_until;
        let is_new_wait = waits_until > self.mirror.common.waits_until.max(now) + STORE_TIMEOUT;
        if is_new_wait {
            let cause = if waits_until == self.restoring_until {
                WaitCause::StateRestored
            } else {
                WaitCause::OtherProcess
            };
            observer.emit(Event::MustWait(waits_until - now, cause, None));
        }
        let has_new_rules = ledger.rules != self.mirror.rules;
        if is_new_wait || has_new_rules || is_paused {
            self.leases.release_all();
        }
        if has_new_rules {
            self.stderr.notice(format_args!(
                "following the limits of the --shared name: {}",
                spelling::rules(&ledger.rules)
            ));
            observer.emit(Event::LimitsChanged(&ledger.rules));
        }
        let was_paused = self.is_paused;
        self.is_paused = is_paused;
        match (was_paused, is_paused) {
            (false, true) => {
                self.stderr
                    .notice("the --shared name is paused, until leaky unpause");
                observer.emit(Event::Paused);
            }
            (true, false) => observer.emit(Event::Unpaused),
            _ => {}
        }

        self.mirror.change_rules(ledger.rules, now);
        self.mirror.common = ledger.common;
        // A requested key that the store has no account for has spent nothing after all.
        let requested = self.pending.iter().flat_map(|it| &it.lease_requests);
        for (charge, _) in requested {
            if !ledger.keys.contains_key(&charge.key) {
                self.mirror.keys.swap_remove(&charge.key);
            }
        }
        for (key, account) in ledger.keys {
            let waits_until = account.waits_until.max(now) + STORE_TIMEOUT;
            let before = self.mirror.keys.insert(key, account);
            if before.is_some_and(|before| before.waits_until > waits_until) {
                self.mirror.revise();
            }
        }
        for adjustment in &self.adjustments {
            self.mirror.adjust(adjustment, now);
        }
    }

    /// Takes the leases that answer the pending request.
    fn take_booking(&mut self, booking: Booking) {
        let Some(pending) = self.pending.take() else {
            return;
        };
        self.span = booking.span;
        self.latency = booking.latency;
        let mut starts = booking.turns.iter().flatten();
        let is_outdated = starts.any(|&at| at >= pending.invalid_from);
        for ((charge, count), turn) in pending.lease_requests.into_iter().zip(booking.turns) {
            match turn {
                Some(at) => self.leases.add(Lease {
                    charge,
                    count,
                    at,
                    until: at + booking.tolerance,
                }),
                None => self.leases.mark_unleased(charge.key, count),
            }
        }
        if is_outdated {
            self.leases.release_all();
        }
    }

    /// The pieces of a line must not be parted, so where lines are cut, no lease may be skipped.
    fn cuts_lines(&self) -> bool {
        self.output_state.cutting == Cutting::LongLines
    }

    /// Releases every lease, including those that have been requested and not yet received.
    fn invalidate_leases(&mut self) {
        self.leases.release_all();
        if let Some(pending) = &mut self.pending {
            pending.invalid_from = Time::ZERO;
        }
    }

    /// Returns the lines that have lost their leases to the front of the bucket.
    fn put_back_unleased(&mut self, bucket: &mut dyn Bucket<T>) {
        let mut last_first = self.leases.take_unleased();
        if last_first.is_empty() {
            return;
        }
        // A line that is about to be cut goes before all others, so it has to go back too.
        if let Some(uncut) = self.output_state.rest.take_if(|rest| !rest.has_begun()) {
            last_first.insert(0, uncut);
        }
        for item in self.output_state.rejoin(last_first) {
            if let Some(slots) = &self.output_state.slots {
                slots.give_back(item.key());
            }
            bucket.put_back(item);
        }
    }

    /// Makes a batch of the lines whose leases have begun, and releases those that were missed.
    fn use_leases(&mut self, sink: Readiness, now: Time) -> Batch<T> {
        let has_missed = self.leases.first().is_some_and(|lease| lease.until < now);
        if has_missed && sink != Readiness::Stalled {
            self.tolerance.missed(now);
        }
        if has_missed && self.cuts_lines() {
            self.invalidate_leases();
        }
        while self.leases.first().is_some_and(|lease| lease.until < now) {
            self.leases.release_first();
        }

        let mut batch = Batch {
            items: Vec::new(),
            reservation: Reservation::default(),
            wake: Time::NEVER,
        };
        let mut room = match sink {
            Readiness::Ready(room) => room,
            _ => Cost::default(),
        };
        while let Some(&lease) = self.leases.first()
            && lease.at <= now
            && room.lines > 0
            && room.bytes > 0
        {
            if batch.items.is_empty() {
                self.in_use = Some(lease);
            }
            let cost = self.leases.use_first(&mut batch.items);
            batch.reservation.add(Charge {
                cost,
                ..lease.charge
            });
            room -= cost;
            // A line that has moved up may be too large for this lease and for all later ones, so
            // the lines have to ask again, from the first.
            if cost == Cost::default() {
                self.invalidate_leases();
            }
        }
        if let Some(next) = self.leases.first() {
            let is_ready = matches!(sink, Readiness::Ready(_));
            batch.wake = if is_ready {
                next.at
            } else {
                next.until + CATCH_UP
            };
        }
        batch
    }
}

impl<T: Item> Limiter<T> for Shared<T> {
    fn reserve(
        &mut self,
        bucket: &mut dyn Bucket<T>,
        sink: Readiness,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Batch<T>> {
        if let Some(state) = self.initial_state.take() {
            self.take_state(*state, now, observer);
        }
        while let Ok(message) = self.agent.messages.try_recv() {
            self.receive(message, now, observer)?;
        }
        let mut batch = self.use_leases(sink, now);
        if !batch.items.is_empty() {
            // Lines whose turn it is are sent before any more work is done.
            batch.wake = now;
            return Ok(batch);
        }
        if self.pending.is_none() {
            self.put_back_unleased(bucket);
        }
        let look_again_at = self.look_ahead(bucket, sink, now, observer);
        batch.wake = batch.wake.min(look_again_at);
        Ok(batch)
    }

    /// The store counts the lines from the end of their lease, so only a later write is reported.
    fn commit(&mut self, reservation: Reservation, now: Time) {
        let Some(lease) = self.in_use.take().filter(|lease| now > lease.until) else {
            return;
        };
        let periods = self.mirror.rules.iter().map(|rule| rule.limit.period);
        let period = periods.min().unwrap_or_default();
        // A lease that is a whole period later relies on these lines having left the window.
        let expiry = lease.at + period;
        let counts_on_expiry = self.leases.last().is_some_and(|last| last.at >= expiry);
        if now > lease.until + VERY_LATE || counts_on_expiry {
            self.invalidate_leases();
        }
        if let Some(pending) = &mut self.pending {
            pending.invalid_from = pending.invalid_from.min(expiry);
        }
        self.tolerance.missed(now);
        self.must_report = true;
        self.adjustments.push(Adjustment::Late {
            charges: reservation.charges().to_vec(),
            since: lease.at,
        });
    }

    fn adjust(&mut self, adjustment: Adjustment, now: Time) {
        // Most feedback changes the pace little or not at all, and goes along with the next booking.
        let is_routine = matches!(adjustment, Adjustment::Feedback { until: None, .. });
        self.mirror.adjust(&adjustment, now);
        self.adjustments.push(adjustment);
        if is_routine {
            return;
        }
        self.must_report = true;
        self.invalidate_leases();
        self.send_request(Vec::new(), now);
    }

    fn ledger(&self) -> &Ledger {
        &self.mirror
    }

    fn is_paused(&self) -> bool {
        self.is_paused
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn waiting(&self) -> Cost {
        self.leases.load() + item::total_cost(&self.output_state.rest)
    }

    fn booked(&self, most: usize) -> Vec<(Time, &T)> {
        self.leases.upcoming(most)
    }

    fn awaits_store(&self) -> bool {
        self.pending.is_some() && self.leases.first().is_none()
    }

    fn close(&mut self) -> Vec<T> {
        self.invalidate_leases();
        let mut left = self.leases.take_all();
        left.extend(self.output_state.rest.take());
        left
    }
}

impl<T: Item> Drop for Shared<T> {
    /// Refunds the leases that were not used, and sends the remaining adjustments.
    fn drop(&mut self) {
        self.invalidate_leases();
        self.must_report = !self.adjustments.is_empty();
        let give_up_at = clock::now() + CLOSE_TIMEOUT;
        loop {
            let now = clock::now();
            self.send_request(Vec::new(), now);
            if self.pending.is_none() {
                return;
            }
            match self.agent.messages.recv_timeout(give_up_at - now) {
                Ok(FromAgent::Answer(_, booking)) => self.take_booking(booking),
                Ok(FromAgent::Update(_)) => {}
                Ok(FromAgent::Failed(_)) | Err(_) => return,
            }
        }
    }
}
