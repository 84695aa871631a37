//! `leaky wait`: takes one turn under a shared name, for a script that does its own work.

use std::time::Duration;

use anyhow::Result;

use super::agent::{BookingRequest, Client, MIN_SPAN, POLL_EVERY};
use super::store::{State, Store};
use super::tolerance::Tolerance;
use super::{HORIZON, Sharing};
use crate::os::clock;
use crate::os::stderr::Stderr;
use crate::pace::{Adjustment, Charge, Key, LeaseRequest, Rules, Time};
use crate::text::spelling;

/// When to come back to a name that has been paused, whose pause has no known end.
const AFTER_PAUSE: Duration = Duration::from_secs(1);

pub enum Waited {
    /// The turn has come, and has been charged.
    Now,
    /// The turn is this far off, and nothing has been charged.
    TooFar(Duration),
    /// No wait would get this cost past the quotas.
    OverQuota,
}

/// Waits for a turn, unless it is further off than `timeout`.
pub fn wait(
    sharing: &Sharing,
    own: Rules,
    charge: Charge,
    timeout: Option<Duration>,
) -> Result<Waited> {
    let give_up_at = timeout.map_or(Time::NEVER, |timeout| clock::now() + timeout);
    if !charge.cost.fits(own.max_line_cost()) {
        return Ok(Waited::OverQuota);
    }
    let mut request = BookingRequest {
        rules: own.clone(),
        ..BookingRequest::default()
    };
    let mut client = Client::new(Store::open(sharing)?, own, give_up_at, Stderr::default());
    let mut tolerance = Tolerance::default();
    let mut planned = Time::ZERO;
    loop {
        let now = clock::now();
        let key = if request.rules.per_key.is_empty() {
            Key::default()
        } else {
            charge.key
        };
        let charge = Charge { key, ..charge };
        request.lease_requests = vec![LeaseRequest { charge, planned }];
        request.horizon = HORIZON.min(give_up_at - now);
        request.tolerance = tolerance.for_booking(&request.rules, 1, now);
        let (booking, state) = client.book(&mut request)?;
        request.adjustments.clear();

        if let Some(turn) = booking.turns[0] {
            sleep_until(turn);
            if clock::now() <= turn + booking.tolerance {
                return Ok(Waited::Now);
            }
            tolerance.missed(clock::now());
            request.adjustments.push(Adjustment::Refund {
                charges: vec![charge],
                turn,
            });
        } else if state.ledger.rules != request.rules {
            request.rules = state.ledger.rules;
            if !charge.cost.fits(request.rules.max_line_cost()) {
                return Ok(Waited::OverQuota);
            }
        } else {
            let now = clock::now();
            let due = due(&state, charge, now);
            if due > give_up_at {
                return Ok(Waited::TooFar(due - now));
            }
            if let Some(notice) = explain(&state, charge, now) {
                client.stderr.notice_once("long wait", notice);
            }
            let ask_at = when_to_ask(&state, charge, due, now).max(state.restoring_until());
            sleep_until(ask_at.min(now + POLL_EVERY));
            planned = if clock::now() >= ask_at {
                due
            } else {
                Time::ZERO
            };
        }
    }
}

fn due(state: &State, charge: Charge, now: Time) -> Time {
    match state.paused_since {
        Some(_) => now + AFTER_PAUSE,
        None => state.ledger.forecast_next(charge, now).at,
    }
}

/// Says what the turn waits for, if that may take long.
fn explain(state: &State, charge: Charge, now: Time) -> Option<String> {
    if state.paused_since.is_some() {
        return Some("the --shared name is paused, until leaky unpause".into());
    }
    spelling::long_wait(state.ledger.forecast_next(charge, now), now)
}

/// A run asks for a key's turn shortly before it, and for any other turn as soon as that is within
/// the horizon. Asking at about the same moment gives both the same chance.
fn when_to_ask(state: &State, charge: Charge, due: Time, now: Time) -> Time {
    let jitter = MIN_SPAN.mul_f32(fastrand::f32());
    match state.ledger.key_wait(charge, now) {
        _ if state.paused_since.is_some() => due,
        Some(_) => due - jitter,
        None => due - HORIZON + jitter / 4,
    }
}

fn sleep_until(time: Time) {
    let left = time - clock::now();
    if !left.is_zero() {
        std::thread::sleep(left);
    }
}
