//! Passes the far side's responses on to the limiter, and gives up on one that stays down.

use std::time::Duration;

use super::Writer;
use crate::bucket::Stock;
use crate::model::event::{Event, Observer, WaitCause};
use crate::model::exit::Stop;
use crate::model::item::Item;
use crate::model::loss::LossReason;
use crate::pace::{Adjustment, Key, KeyMap, Learning, Lesson, Response, Scope, Time};
use crate::sink::Outlook;

/// The far sides that are down: that of all jobs, or under `/key` limits those of some keys.
pub struct Outages<T> {
    /// How long to bear one, if not for ever.
    pub give_up_after: Option<Duration>,
    /// Something has happened that the retries have yet to hear of.
    pub(super) has_news: bool,
    known: KeyMap<Outage<T>>,
    abandoned: Vec<Key>,
}

impl<T> Default for Outages<T> {
    fn default() -> Self {
        Self {
            give_up_after: None,
            has_news: false,
            known: KeyMap::default(),
            abandoned: Vec::new(),
        }
    }
}

struct Outage<T> {
    /// A job that has met it, which messages take the key's text from.
    witness: T,
    /// The time to give up runs only while jobs wait.
    give_up_at: Option<Time>,
    /// The end of the first wait that the far side has asked for, which does not count.
    first_wait: Option<Time>,
}

impl<T: Item> Writer<T> {
    /// Acts on how an attempt has ended.
    pub(super) fn learn(
        &mut self,
        item: T,
        lesson: Lesson,
        wait: Option<Duration>,
        observer: &mut dyn Observer,
    ) {
        let ledger = self.limiter.ledger();
        if ledger.learning == Learning::Off {
            return;
        }
        let (key, now) = (item.key(), lesson.ended);
        let learner = ledger.learner_of(key);
        let was_down = ledger.is_down(learner);
        let of_key = learner.map(|key| (key, item.chunk()));
        let wait = wait.filter(|wait| !wait.is_zero());
        if let Some(wait) = wait {
            observer.emit(Event::MustWait(wait, WaitCause::RetryAfter, of_key));
        }
        let until = wait.map(|wait| now + wait);
        self.limiter
            .adjust(Adjustment::Lesson { key, lesson, until }, now);
        self.outages.has_news |= was_down || lesson.response != Response::Served;

        let ledger = self.limiter.ledger();
        self.pace_watch.look(&item, ledger, observer);
        if was_down || ledger.is_down(learner) {
            self.note_outage(item, now, observer);
        }
    }

    /// Keeps track of the outage that `item` has met, which may just have ended.
    fn note_outage(&mut self, item: T, now: Time, observer: &mut dyn Observer) {
        let ledger = self.limiter.ledger();
        let learner = ledger.learner_of(item.key());
        let far_side = learner.unwrap_or_default();
        if self.outages.abandoned.contains(&far_side) {
            return;
        }
        if ledger.is_down(learner) && !self.outages.known.contains_key(&far_side) {
            observer.emit(Event::Down(learner.map(|key| (key, item.chunk()))));
        }
        let outage = self.outages.known.entry(far_side).or_insert(Outage {
            witness: item,
            give_up_at: None,
            first_wait: None,
        });
        let waits_until = ledger.far_side(learner).map_or(now, |it| it.waits_until);
        if outage.first_wait.is_none() && waits_until > now {
            outage.first_wait = Some(waits_until);
            outage.give_up_at = outage.give_up_at.map(|at| at + (waits_until - now));
        }
    }

    /// Notes an outage that holds the next job. Another process under the same name may have found
    /// it, and may make every probe, so that this one gets no lesson of its own.
    pub(super) fn meet_outage(&mut self, now: Time, observer: &mut dyn Observer) {
        let ledger = self.limiter.ledger();
        if ledger.learning == Learning::Off || !self.limiter.is_shared() {
            return;
        }
        let next = self.bucket.next();
        if let Some(item) = next.filter(|item| ledger.is_down(Some(item.key()))) {
            self.note_outage(item.clone(), now, observer);
        }
    }

    pub(super) fn is_held_by_outage(&self) -> bool {
        let next_key = self.bucket.next().map(Item::key);
        self.limiter.ledger().is_down(next_key)
    }

    /// Tells the commands how their far sides stand.
    pub(super) fn look_out(&mut self) {
        let Some(commands) = self.sink.commands() else {
            return;
        };
        let ledger = self.limiter.ledger();
        let scope = match ledger.learner_of(Key::default()) {
            Some(_) => Scope::Key,
            None => Scope::Common,
        };
        let blocked = commands.blocked_keys();
        // A job whose turn is being booked is no longer in the bucket, but is still to start.
        let booked = match (scope, self.limiter.waiting().lines) {
            (Scope::Common, 1..) => Stock::OnlyRetries,
            _ => Stock::Empty,
        };
        commands.look_out(scope, &|key| Outlook {
            is_down: ledger.is_down(Some(key)),
            stock: booked.max(self.bucket.stock(ledger.learner_of(key), &blocked)),
        });
    }

    /// Tells of the outages that have ended, and gives up on those that have lasted too long.
    /// Returns when to call again.
    pub(super) fn bear_outages(
        &mut self,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Time, Stop> {
        let Some(commands) = self.sink.commands() else {
            return Ok(Time::NEVER);
        };
        let ledger = self.limiter.ledger();
        let Outages {
            give_up_after,
            has_news,
            known,
            abandoned,
        } = &mut self.outages;
        known.retain(|&key, outage| {
            let learner = ledger.learner_of(key);
            if !ledger.is_down(learner) {
                observer.emit(Event::Up(learner.map(|key| (key, outage.witness.chunk()))));
                *has_news = true;
            }
            ledger.is_down(learner)
        });
        let Some(patience) = *give_up_after else {
            return Ok(Time::NEVER);
        };

        let mut look_again_at = Time::NEVER;
        for (&key, outage) in known.iter_mut() {
            let learner = ledger.learner_of(key);
            let is_booked = learner.is_none() && self.limiter.waiting().lines > 0;
            let stock = self.bucket.stock(learner, &KeyMap::default());
            let is_wanted = is_booked || stock != Stock::Empty || commands.has_trials(key);
            if !is_wanted || self.paused_since.is_some() || self.limiter.is_paused() {
                outage.give_up_at = None;
                continue;
            }
            let from = outage.first_wait.map_or(now, |end| end.max(now));
            let give_up_at = *outage.give_up_at.get_or_insert(from + patience);
            if now < give_up_at {
                look_again_at = look_again_at.min(give_up_at);
            } else if learner.is_none() {
                return Err(Stop::GaveUp(patience));
            } else {
                observer.emit(Event::Abandoned(outage.witness.chunk(), patience));
                abandoned.push(key);
            }
        }

        for &key in abandoned.iter() {
            known.swap_remove(&key);
            for job in commands.abandon(key) {
                observer.emit(Event::Lost(&job.line, LossReason::FarSideDown));
            }
            for item in self.bucket.take_key(key) {
                observer.emit(Event::Lost(item.chunk(), LossReason::FarSideDown));
            }
        }
        Ok(look_again_at)
    }

    /// Whether the bucket has taken in lines of a key that has been given up on.
    pub(super) fn has_abandoned_lines(&self) -> bool {
        let has_lines = |&key| self.bucket.stock(Some(key), &KeyMap::default()) != Stock::Empty;
        self.outages.abandoned.iter().any(has_lines)
    }
}
