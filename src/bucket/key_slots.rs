//! Shares the job slots among keys, so that no key takes the slots that others need.
//!
//! Each key that has jobs waiting or running is sure of an equal share. A key may borrow slots that
//! are spare, but only while its jobs end as they usually do. So a host that hangs is held to its
//! share, and busy hosts use all the slots between them.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use crate::model::caps::Caps;
use crate::pace::{Key, KeyMap, Time};

/// A job may take twice as long as its key's last one, and this much more, before it is taken to
/// hang, and its key may borrow no more slots.
const GRACE_PERIOD: Duration = Duration::from_millis(100);

/// The durations of the keys' last jobs are forgotten once there are this many.
const MAX_DURATIONS: usize = 4096;

/// The bucket hands out slots and the dispatcher gives them back, through clones of this.
#[derive(Clone)]
pub struct KeySlots(Rc<RefCell<SlotUse>>);

struct SlotUse {
    caps: Caps,
    /// For each key with jobs running, when each got its slot, the oldest first.
    running: KeyMap<Vec<Time>>,
    /// How long each key's last job that ended by itself took.
    last_duration: KeyMap<Duration>,
    /// The lower caps of the keys whose far side is down.
    restricted: KeyMap<usize>,
    /// The keys that the bucket passes over, as they have all the slots that they may have, and
    /// those that it is to ask again.
    parked: KeyMap<()>,
    unparked: Vec<Key>,
    /// The keys that get no slot ever again, and those of them that have asked for one all the same.
    closed: KeyMap<()>,
    turned_away: Vec<Key>,
}

impl SlotUse {
    fn taken_by(&self, key: Key) -> usize {
        self.running.get(&key).map_or(0, Vec::len)
    }

    fn is_full(&self, key: Key) -> bool {
        let restriction = self.restricted.get(&key).copied();
        let most = self.caps.per_key.min(restriction.unwrap_or(usize::MAX));
        self.taken_by(key) >= most || self.closed.contains_key(&key)
    }

    /// Returns whether the key was parked, and no longer has to be.
    fn unpark(&mut self, key: Key) -> bool {
        let is_unparked = !self.is_full(key) && self.parked.swap_remove(&key).is_some();
        self.unparked.extend(is_unparked.then_some(key));
        is_unparked
    }
}

/// The keys that have lines waiting.
pub struct WaitingKeys<'a> {
    pub count: usize,
    pub contains: &'a dyn Fn(Key) -> bool,
}

impl KeySlots {
    pub fn new(caps: Caps) -> Self {
        Self(Rc::new(RefCell::new(SlotUse {
            caps,
            running: KeyMap::default(),
            last_duration: KeyMap::default(),
            restricted: KeyMap::default(),
            parked: KeyMap::default(),
            unparked: Vec::new(),
            closed: KeyMap::default(),
            turned_away: Vec::new(),
        })))
    }

    pub fn caps(&self) -> Caps {
        self.0.borrow().caps
    }

    pub fn taken_by(&self, key: Key) -> usize {
        self.0.borrow().taken_by(key)
    }

    pub fn set_caps(&self, caps: Caps) {
        let slots = &mut *self.0.borrow_mut();
        slots.caps = caps;
        let parked = slots.parked.drain(..);
        slots.unparked.extend(parked.map(|(key, ())| key));
    }

    /// Lets a key take only so many more slots, or lifts that restriction. Returns whether the
    /// bucket has to ask the key again.
    pub fn restrict(&self, key: Key, more: Option<usize>) -> bool {
        let slots = &mut *self.0.borrow_mut();
        match more {
            Some(0) => slots.restricted.insert(key, 0),
            Some(more) => slots.restricted.insert(key, slots.taken_by(key) + more),
            None => slots.restricted.swap_remove(&key),
        };
        slots.unpark(key)
    }

    /// Gives a key no more slots. [`Self::take_turned_away`] tells when it has lines again.
    pub fn close(&self, key: Key) {
        self.0.borrow_mut().closed.insert(key, ());
    }

    pub fn is_closed(&self, key: Key) -> bool {
        self.0.borrow().closed.contains_key(&key)
    }

    /// The closed keys whose turn has come since the last call.
    pub fn take_turned_away(&self) -> Vec<Key> {
        std::mem::take(&mut self.0.borrow_mut().turned_away)
    }

    /// Whether a key has all the slots that it may have. If so, [`Self::take_unparked`] tells when
    /// that has changed.
    pub(super) fn park_if_full(&self, key: Key) -> bool {
        let slots = &mut *self.0.borrow_mut();
        let is_full = slots.is_full(key);
        if slots.closed.contains_key(&key) {
            slots.turned_away.push(key);
        } else if is_full {
            slots.parked.insert(key, ());
        }
        is_full
    }

    /// Makes the bucket ask a key again whose turn has been refunded, as it may now be due sooner.
    pub fn wake_key(&self, key: Key) {
        self.0.borrow_mut().unparked.push(key);
    }

    pub(super) fn take_unparked(&self) -> Vec<Key> {
        std::mem::take(&mut self.0.borrow_mut().unparked)
    }

    pub(super) fn has_unparked(&self, fits: impl Fn(Key) -> bool) -> bool {
        self.0.borrow().unparked.iter().copied().any(fits)
    }

    /// Whether a job of this key may have a slot, if one is free: within its share, or as a loan.
    pub fn allows(&self, key: Key, waiting: WaitingKeys, now: Time) -> bool {
        let slots = self.0.borrow();
        if slots.is_full(key) {
            return false;
        }
        let Some(own) = slots.running.get(&key) else {
            return true;
        };
        let only_running = slots
            .running
            .keys()
            .filter(|&&key| !(waiting.contains)(key))
            .count();
        let active = waiting.count + only_running;
        if own.len() < slots.caps.overall / active {
            return true;
        }

        let age = own.first().map_or(Duration::ZERO, |&oldest| now - oldest);
        let is_on_time = slots
            .last_duration
            .get(&key)
            .is_some_and(|&last_duration| age <= 2 * last_duration + GRACE_PERIOD);
        // A loan leaves a slot for each key that has none, up to half of all slots.
        let without_slot = active - slots.running.len();
        let kept_free = without_slot.min(slots.caps.overall / 2);
        let taken: usize = slots.running.values().map(Vec::len).sum();
        is_on_time && taken + kept_free < slots.caps.overall
    }

    pub fn take(&self, key: Key, now: Time) {
        let mut slots = self.0.borrow_mut();
        slots.running.entry(key).or_default().push(now);
    }

    /// Frees a slot whose job has not run, or was ended by leaky. Any slot of the key will do.
    pub fn give_back(&self, key: Key) {
        self.0.borrow_mut().last_duration.swap_remove(&key);
        self.free(key, Time::NEVER);
    }

    /// Frees the slot of a job that ran from `started` and has ended by itself.
    pub fn finish(&self, key: Key, started: Time, now: Time) {
        self.free(key, started);
        let last_duration = &mut self.0.borrow_mut().last_duration;
        if last_duration.len() >= MAX_DURATIONS {
            last_duration.clear();
        }
        last_duration.insert(key, now - started);
    }

    /// Frees the last slot that the key took by `started`.
    fn free(&self, key: Key, started: Time) {
        let slots = &mut *self.0.borrow_mut();
        let Some(own) = slots.running.get_mut(&key) else {
            return;
        };
        own.remove(own.iter().rposition(|&taken| taken <= started).unwrap_or(0));
        if own.is_empty() {
            slots.running.swap_remove(&key);
        }
        slots.unpark(key);
    }
}
