//! The thread that deals with the store, so that the writer never waits for it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};

use super::store::{BackendError, Effect, State, Store};
use crate::os::signals;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::pace::{Adjustment, Key, Learning, LeaseBounds, LeaseRequest, Rules, Time};

/// The store is read this often, in order to put back lost state and to learn of pauses. It is
/// also tried this often while it is out of reach.
pub const POLL_EVERY: Duration = Duration::from_millis(250);

/// The topic of the notice that the store does not answer.
const OUTAGE: &str = "outage";

const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
const BUSY_NOTICE_AFTER: Duration = Duration::from_secs(1);

/// The bounds of the span, which is the time that one booking covers. A shorter one would take more
/// transactions than it is worth, and a longer one would waste more when a process dies.
pub const MIN_SPAN: Duration = Duration::from_millis(10);
const MAX_SPAN: Duration = Duration::from_secs(1);

/// What the writer wants of one transaction.
#[derive(Default)]
pub struct BookingRequest {
    pub adjustments: Vec<Adjustment>,
    pub lease_requests: Vec<LeaseRequest>,
    /// How far ahead the first lease may begin.
    pub horizon: Duration,
    pub tolerance: Duration,
    /// No lease may be skipped, as that could part the pieces of a line.
    pub is_contiguous: bool,
    /// The rules that the leases were planned under. If the name has others, none is booked.
    pub rules: Rules,
    /// How long the process needs after the answer before it can use a lease.
    pub lead: Duration,
    pub learning: Learning,
}

impl BookingRequest {
    /// The keys whose accounts the request is about.
    fn keys(&self) -> Vec<Key> {
        if self.rules.per_key.is_empty() {
            return Vec::new();
        }
        let requested = self.lease_requests.iter().map(|it| it.charge.key);
        let adjusted = self.adjustments.iter().flat_map(Adjustment::keys);
        requested.chain(adjusted).collect()
    }
}

pub struct Booking {
    /// When each requested lease begins, if it was granted.
    pub turns: Vec<Option<Time>>,
    pub tolerance: Duration,
    pub span: Duration,
    /// How long the transaction took.
    pub latency: Duration,
}

pub enum FromAgent {
    Answer(Box<State>, Booking),
    /// The state as a poll between requests has found it.
    Update(Box<State>),
    Failed(anyhow::Error),
}

/// The writer's handle on the thread.
pub struct Agent {
    pub requests: Sender<BookingRequest>,
    pub messages: Receiver<FromAgent>,
}

/// Deals with a store on behalf of a run that has the limits `own`.
pub struct Client {
    pub store: Store,
    own: Rules,
    /// After this time, it no longer retries when the store fails or is busy.
    deadline: Time,
    /// The keys that the far side has asked to wait. They are watched for a `leaky unpause`.
    waiting_keys: BTreeSet<Key>,
    pub stderr: Stderr,
}

impl Client {
    pub fn new(store: Store, own: Rules, deadline: Time, stderr: Stderr) -> Self {
        Self {
            store,
            own,
            deadline,
            waiting_keys: BTreeSet::new(),
            stderr,
        }
    }

    /// Fails at once if the store is out of reach, damaged, or holds other limits. Returns `None`
    /// if the store is busy.
    pub fn join(&mut self) -> Result<Option<State>> {
        match self.read_state() {
            Ok(state) => Ok(Some(state)),
            Err(BackendError::Busy(_)) => Ok(None),
            Err(BackendError::Unreachable(error) | BackendError::Fatal(error)) => Err(error),
        }
    }

    pub fn spawn(self, writer: Waker) -> Result<Agent> {
        let (requests, inbox) = unbounded();
        let (outbox, messages) = unbounded();
        let thread = std::thread::Builder::new().spawn(move || self.serve(inbox, outbox, writer));
        thread.context("cannot start a thread for the store")?;
        Ok(Agent { requests, messages })
    }

    fn serve(mut self, inbox: Receiver<BookingRequest>, outbox: Sender<FromAgent>, writer: Waker) {
        // A signal would break off a read from Redis.
        signals::leave_to_other_threads();
        loop {
            let message = match inbox.recv_timeout(POLL_EVERY) {
                Ok(mut request) => Some(self.answer(&mut request)),
                Err(RecvTimeoutError::Timeout) => self.poll(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if let Some(message) = message {
                let _ = outbox.send(message);
                writer.wake();
            }
        }
    }

    pub fn answer(&mut self, request: &mut BookingRequest) -> FromAgent {
        match self.book(request) {
            Ok((booking, state)) => FromAgent::Answer(Box::new(state), booking),
            Err(error) => FromAgent::Failed(error),
        }
    }

    /// Reads the store between requests. A failure is ignored, as it matters only once a line has
    /// to leave.
    pub fn poll(&mut self) -> Option<FromAgent> {
        let state = self.read_state().ok()?;
        Some(FromAgent::Update(Box::new(state)))
    }

    fn read_state(&mut self) -> Result<State, BackendError> {
        let keys = Vec::from_iter(self.waiting_keys.iter().copied());
        let ((), mut state) = self.store.transact(&keys, |state, now, _| {
            state.join(&self.own, now)?;
            Ok(((), Effect::Read))
        })?;
        // An account that has expired with its wait is shown as a new one.
        for key in keys {
            state.ledger.far_side_mut(Some(key));
        }
        self.note_waits(&state);
        Ok(state)
    }

    /// Keeps `waiting_keys` up to date with the accounts in `state`.
    fn note_waits(&mut self, state: &State) {
        let now = self.store.now();
        for (key, account) in &state.ledger.keys {
            if account.waits_until > now {
                self.waiting_keys.insert(*key);
            } else {
                self.waiting_keys.remove(key);
            }
        }
    }

    /// Carries out a request, and retries while the store is out of reach or busy.
    pub fn book(&mut self, request: &mut BookingRequest) -> Result<(Booking, State)> {
        let since = self.store.now();
        loop {
            let failure = match self.try_to_book(request) {
                Ok(answer) => {
                    if self.stderr.is_suppressed(OUTAGE) {
                        self.stderr.suppress(OUTAGE, Time::ZERO);
                        self.stderr.notice("the store answers again");
                    }
                    return Ok(answer);
                }
                Err(failure) => failure,
            };
            // A refund that is made twice would take back what other lines have spent.
            if self.store.may_have_written {
                let is_refund = |it: &Adjustment| matches!(it, Adjustment::Refund { .. });
                request.adjustments.retain(|it| !is_refund(it));
            }
            let lasted = self.store.now() - since;
            let is_overdue = self.store.now() >= self.deadline;
            let (notice, pause) = match failure {
                BackendError::Fatal(error) => return Err(error),
                BackendError::Unreachable(error) if is_overdue => return Err(error),
                BackendError::Unreachable(error) if lasted >= GIVE_UP_AFTER => {
                    return Err(error.context("gave up after 30 s"));
                }
                BackendError::Unreachable(error) => (
                    format!("{error:#}; nothing leaves while leaky retries for 30 s"),
                    POLL_EVERY,
                ),
                BackendError::Busy(_) if lasted < BUSY_NOTICE_AFTER => continue,
                BackendError::Busy(why) if is_overdue => bail!("gave up {why}"),
                BackendError::Busy(why) => (why, Duration::ZERO),
            };
            self.stderr.notice_once(OUTAGE, notice);
            std::thread::sleep(pause);
        }
    }

    fn try_to_book(&mut self, request: &BookingRequest) -> Result<(Booking, State), BackendError> {
        let mut keys = request.keys();
        let ends_waits = |it: &Adjustment| matches!(it, Adjustment::Unpaused { .. });
        if request.adjustments.iter().any(ends_waits) {
            keys.extend(&self.waiting_keys);
        }
        let needs = (3 * self.store.duration).clamp(MIN_SPAN, MAX_SPAN);
        let own = &self.own;
        let (mut booking, state) = self.store.transact(&keys, |state, now, round_trip| {
            state.join(own, now)?;
            state.ledger.learning = request.learning;
            // Without the accounts of its keys, an adjustment would start them afresh.
            let has_accounts = !keys.is_empty() || state.ledger.rules.per_key.is_empty();
            for adjustment in request.adjustments.iter().filter(|_| has_accounts) {
                state.ledger.adjust(adjustment, now);
            }
            // The write and its reply take another round trip. The clocks are compared over such a
            // trip too, so the further off the store is, the less exactly they agree.
            let earliest = now + round_trip.mul_f32(1.1) + request.lead;
            let needs = needs.max(6 * round_trip).min(MAX_SPAN);
            let bounds = LeaseBounds {
                earliest,
                horizon: earliest + request.horizon,
                span: state.agree_on_span(needs, now),
                tolerance: request.tolerance + round_trip / 10,
                is_contiguous: request.is_contiguous,
            };
            let is_closed = state.paused_since.is_some() || now < state.restoring_until();
            let turns = if is_closed || state.ledger.rules != request.rules {
                vec![None; request.lease_requests.len()]
            } else {
                state.ledger.book(&request.lease_requests, bounds, now)
            };
            let has_changed = !request.adjustments.is_empty() || turns.iter().any(Option::is_some);
            let booking = Booking {
                turns,
                tolerance: bounds.tolerance,
                span: bounds.span,
                latency: Duration::ZERO,
            };
            let effect = if has_changed {
                Effect::Changed
            } else {
                Effect::Read
            };
            Ok((booking, effect))
        })?;
        self.note_waits(&state);
        booking.latency = self.store.duration;
        Ok((booking, state))
    }
}
