//! The far sides that are failing or have retries: that of all jobs, or under `/key` limits one for
//! each key. This hands their retries back to the bucket, and gives up on those that stay down.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::breaker::Failure;
use super::far_side::{Demand, FarSide};
use super::retry_rule::{self, Context, Decision, Spent};
use crate::bucket::KeySlots;
use crate::command::Plan;
use crate::engine::{DownSince, Pacer};
use crate::journal::policy::RetryPolicy;
use crate::model::cause::Cause;
use crate::model::event::{Disposition, Event, Observer};
use crate::model::exit::Stop;
use crate::model::item::Item;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::pace::{Cost, Key, KeyMap, Outage, Time};

/// With this many bytes backing off no job starts, whatever the capacity.
const MAX_BYTES_BACKING_OFF: u64 = 64 << 20;

/// The key that a far side belongs to. The far side of all jobs has none.
type FarSideId = Option<Key>;

fn id_of(key: Key, pacer: &Pacer<Job>) -> FarSideId {
    pacer.limiter.ledger().far_side_key(key)
}

/// How an attempt has ended. It has no `failure` if it has succeeded, or if the fault is not the
/// command's.
#[derive(Clone, Copy)]
pub struct AttemptEnd<'a> {
    pub failure: Option<&'a Cause>,
    pub started: Time,
    pub ended: Time,
    /// How long the far side has asked to be left alone.
    pub wait: Option<Duration>,
}

pub struct FarSides {
    pub policy: RetryPolicy,
    give_up_after: Option<Duration>,
    /// No job starts while this many back off.
    capacity: u64,
    key_slots: KeySlots,
    by_id: HashMap<FarSideId, FarSide, foldhash::fast::RandomState>,
    /// When to review each far side. An entry that is no longer needed does no harm.
    reviews: BTreeSet<(Time, FarSideId)>,
    /// The far sides that were down with jobs in their retry queues at their last review.
    holding_retries: BTreeSet<FarSideId>,
    /// The keys whose one slot is kept for a job in a retry queue, so that they stay in order.
    blocked: KeyMap<()>,
    /// The cost of all jobs in the retry queues, and of those among them that back off.
    load: Cost,
    backoff_load: Cost,
    was_paused: bool,
}

impl FarSides {
    pub fn new(plan: &Plan, key_slots: KeySlots) -> Self {
        Self {
            policy: plan.retry.clone(),
            give_up_after: plan.give_up_after,
            capacity: plan.capacity.max(1),
            key_slots,
            by_id: HashMap::default(),
            reviews: BTreeSet::new(),
            holding_retries: BTreeSet::new(),
            blocked: KeyMap::default(),
            load: Cost::default(),
            backoff_load: Cost::default(),
            was_paused: false,
        }
    }

    pub fn load(&self) -> Cost {
        self.load
    }

    /// Whether so many jobs back off that none may start.
    pub fn is_full(&self) -> bool {
        self.backoff_load.lines >= self.capacity || self.backoff_load.bytes > MAX_BYTES_BACKING_OFF
    }

    /// How many jobs may start now, as far as the far side of all jobs goes.
    pub fn room(&self, now: Time) -> usize {
        match self.by_id.get(&None).filter(|side| side.is_down()) {
            Some(side) => usize::from(now >= side.next_start()),
            None => usize::MAX,
        }
    }

    /// Whether the next job waits for a far side that is down.
    pub fn is_holding_jobs(&self, pacer: &Pacer<Job>) -> bool {
        match pacer.bucket.next() {
            Some(job) => self.outage(job.key, pacer).is_some(),
            None => !self.holding_retries.is_empty(),
        }
    }

    /// The outage that the far side of a key is in, if it is down.
    pub fn outage(&self, key: Key, pacer: &Pacer<Job>) -> Option<Outage> {
        let failing = self.by_id.get(&id_of(key, pacer))?.failing.as_ref()?;
        failing.breaker.outage()
    }

    /// The far sides that are down, the longest first. One that is tried by a single job, as under
    /// `-j 1/key`, never opens its breaker, and counts once that job has failed often enough.
    pub fn outages(&self) -> Vec<DownSince<'_>> {
        let mut outages = Vec::new();
        for (id, side) in &self.by_id {
            if let Some(failing) = &side.failing
                && (side.is_down() || failing.job.tries.are_suspicious())
            {
                outages.push(DownSince {
                    line: id.map(|_| &failing.job.line),
                    since: failing.breaker.first_failure(),
                    last_failure: &failing.cause,
                });
            }
        }
        outages.sort_by_key(|outage| outage.since);
        outages
    }

    /// Whether a job may start whose turn has come. If not, it goes to [`Self::hold`].
    pub fn may_start(&self, job: &Job, pacer: &Pacer<Job>, now: Time) -> bool {
        let id = id_of(job.key, pacer);
        let allows = |side: &FarSide| side.may_start(job, self.has_ready_jobs(id, pacer, now), now);
        !self.key_slots.is_closed(job.key) && self.by_id.get(&id).is_none_or(allows)
    }

    pub fn record_start(&mut self, job: &Job, pacer: &Pacer<Job>, now: Time) {
        let id = id_of(job.key, pacer);
        if let Some(side) = self.by_id.get_mut(&id) {
            side.record_start(now);
            self.reviews.insert((now, id));
        }
    }

    /// Tells the breaker how an attempt has ended, and decides what follows for its job.
    pub fn judge(
        &mut self,
        job: &mut Job,
        end: AttemptEnd,
        pacer: &Pacer<Job>,
        observer: &mut dyn Observer,
    ) -> Disposition {
        let (id, now) = (id_of(job.key, pacer), end.ended);
        let is_blocking = self.has_line_behind(job.key, pacer);
        let side = self.by_id.entry(id).or_default();
        self.reviews.insert((now, id));
        let was_down = side.is_down();
        let mut context = side.context(job.retry.as_ref().map(|retry| retry.failed_at));

        let transient = end.failure.filter(|cause| cause.is_transient());
        let failure = transient.map(|cause| Failure {
            job: job.line.first,
            started: end.started,
            ended: now,
            is_throttled: cause.throttled,
        });
        match transient.zip(failure) {
            Some((cause, failure)) => side.record_failure(job, cause, failure),
            None => side.failing = None,
        }
        let is_overdue = (self.give_up_after).is_some_and(|limit| side.has_failed_for(limit, now));
        if context == Context::Failing && is_overdue && !side.is_down() && !is_blocking {
            context = Context::OutOfTime;
        }

        let disposition = match end.failure {
            Some(cause) => spend_attempt(&self.policy, job, cause, context, now),
            None => Disposition::Done,
        };
        if let (Some(failing), Some(failure)) = (&mut side.failing, failure) {
            if disposition == Disposition::Done {
                failing.breaker.record_end_of_job(failure);
            }
            if let Some(wait) = end.wait {
                failing.stopwatch.note_wait(now + wait, now);
            }
        }
        let of_key = id.map(|key| (key, &job.line));
        match (was_down, side.is_down()) {
            (false, true) => observer.emit(Event::Down(of_key)),
            (true, false) => observer.emit(Event::Up(of_key)),
            _ => {}
        }
        disposition
    }

    /// Keeps a job that has failed until its backoff is over. In an outage, the gap between probes
    /// stands in for that.
    pub fn back_off(&mut self, job: Job, pacer: &Pacer<Job>, now: Time) {
        let backoff = match self.outage(job.key, pacer) {
            Some(_) => Duration::ZERO,
            None => retry_rule::backoff(spent_by(&job)),
        };
        self.hold(job, now + backoff, pacer, now);
    }

    /// Puts a job whose slot has been freed into its retry queue. It waits there until `until`, and
    /// then until its far side lets it start.
    pub fn hold(&mut self, job: Job, until: Time, pacer: &Pacer<Job>, now: Time) {
        if self.key_slots.caps().per_key == 1 && self.blocked.insert(job.key, ()).is_none() {
            self.key_slots.take(job.key, now);
        }
        let id = id_of(job.key, pacer);
        self.load += job.cost();
        self.backoff_load += job.cost();
        let side = self.by_id.entry(id).or_default();
        side.retries.back_off(job, until);
        self.reviews.insert((now, id));
    }

    /// Accounts for a job that has been taken out of its retry queue.
    fn record_removal(&mut self, job: &Job) {
        self.load -= job.cost();
        if self.blocked.swap_remove(&job.key).is_some() {
            self.key_slots.give_back(job.key);
        }
    }

    /// Takes the jobs that are `wanted` out of the retry queues.
    pub fn extract(&mut self, mut wanted: impl FnMut(&Job) -> bool) -> Vec<Job> {
        let ids = Vec::from_iter(self.by_id.keys().copied());
        let of_each = ids.into_iter().map(|id| self.extract_from(id, &mut wanted));
        of_each.flatten().collect()
    }

    fn extract_from(&mut self, id: FarSideId, wanted: impl FnMut(&Job) -> bool) -> Vec<Job> {
        let Some(side) = self.by_id.get_mut(&id) else {
            return Vec::new();
        };
        let (mut jobs, due) = side.retries.extract(wanted);
        self.backoff_load -= jobs.iter().map(Item::cost).sum();
        jobs.extend(due);
        jobs.iter().for_each(|job| self.record_removal(job));
        self.reviews.insert((Time::ZERO, id));
        jobs
    }

    /// When to call [`review`](Self::review) again.
    pub fn deadline(&self) -> Time {
        self.reviews.first().map_or(Time::NEVER, |&(time, _)| time)
    }

    /// Looks at each far side that something has happened to. Returns whether a job may be able to
    /// start that could not before.
    pub fn review(
        &mut self,
        pacer: &mut Pacer<Job>,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<bool, Stop> {
        // What the bucket holds bears on the far side of all jobs, and changes with every step.
        let mut ids = BTreeSet::from([None]);
        if std::mem::replace(&mut self.was_paused, pacer.is_paused()) != self.was_paused {
            ids.extend(self.by_id.keys());
        }
        while self.deadline() <= now {
            ids.extend(self.reviews.pop_first().map(|(_, id)| id));
        }
        ids.extend(self.key_slots.take_turned_away().into_iter().map(Some));
        let mut has_changed = false;
        for id in ids {
            self.give_up_if_overdue(id, pacer, now, observer)?;
            has_changed |= match id {
                Some(key) if self.key_slots.is_closed(key) => {
                    self.abandon_jobs(key, pacer, observer)
                }
                _ => self.review_one(id, pacer, now),
            };
            if self.by_id.get(&id).is_some_and(FarSide::holds_retries) {
                self.holding_retries.insert(id);
            } else {
                self.holding_retries.remove(&id);
            }
        }
        Ok(has_changed)
    }

    /// Lets go of the jobs of a key that has been given up on. Returns whether it had any.
    fn abandon_jobs(
        &mut self,
        key: Key,
        pacer: &mut Pacer<Job>,
        observer: &mut dyn Observer,
    ) -> bool {
        let mut jobs = self.extract_from(Some(key), |_| true);
        jobs.extend(pacer.bucket.take_key(key));
        self.by_id.remove(&Some(key));
        for job in &jobs {
            observer.emit(Event::LeftWaiting(job));
            observer.emit(Event::Lost(&job.line, LossReason::FarSideDown));
        }
        !jobs.is_empty()
    }

    /// Hands back the retries that may go, and lets a key that is down start nothing but its probe.
    fn review_one(&mut self, id: FarSideId, pacer: &mut Pacer<Job>, now: Time) -> bool {
        if !self.by_id.contains_key(&id) {
            return false;
        }
        let has_ready_jobs = self.has_ready_jobs(id, pacer, now);
        let side = self.by_id.entry(id).or_default();
        // `leaky set` may have added the first `/key` limit, or removed the last.
        if id != id_of(id.unwrap_or_default(), pacer) {
            side.failing = None;
        }
        self.backoff_load -= side.retries.end_backoffs(now);
        let released = side.take_released(has_ready_jobs, now);
        let mut has_changed = !released.is_empty();
        // Each goes to the front of the bucket, so the one that is to be first goes last.
        for job in released.into_iter().rev() {
            self.record_removal(&job);
            pacer.bucket.put_back(job);
        }

        let demand = self.demand_of(id, pacer, now);
        let side = self.by_id.entry(id).or_default();
        side.set_stopwatch(demand, now);
        let is_forgotten = side.is_forgotten(demand, now);
        if let Some(key) = id {
            let probes = usize::from(now >= side.next_start());
            let is_held = side.is_down() && !is_forgotten;
            has_changed |= self.key_slots.restrict(key, is_held.then_some(probes));
        }
        let next_change = side.next_change(self.give_up_after, now);
        if is_forgotten {
            self.by_id.remove(&id);
        } else if next_change < side.review_at || side.review_at <= now {
            side.review_at = next_change;
            self.reviews.insert((next_change, id));
        }
        has_changed
    }

    /// Gives up on a far side that has failed for `--give-up-after` and still holds jobs up. For a
    /// key that closes the key, and for the far side of all jobs it ends the run.
    fn give_up_if_overdue(
        &mut self,
        id: FarSideId,
        pacer: &Pacer<Job>,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<(), Stop> {
        let (Some(limit), Some(side)) = (self.give_up_after, self.by_id.get(&id)) else {
            return Ok(());
        };
        if !side.has_failed_for(limit, now) || pacer.is_paused() {
            return Ok(());
        }
        let holds_jobs_up = if side.is_down() {
            !side.retries.is_empty() || has_jobs(id, pacer)
        } else {
            let failed_last = side.failing.as_ref().map(|failing| failing.job.key);
            let blocked = self.blocked.keys().take_while(|_| id.is_none()).copied();
            let mut keys = failed_last.into_iter().chain(blocked);
            keys.any(|key| self.has_line_behind(key, pacer))
        };
        match (id, &side.failing) {
            _ if !holds_jobs_up => {}
            (Some(key), Some(failing)) if !self.key_slots.is_closed(key) => {
                observer.emit(Event::Abandoned(&failing.job.line, limit, &failing.cause));
                self.key_slots.close(key);
            }
            (None, Some(failing)) => return Err(Stop::GaveUp(limit, failing.cause.with_reply())),
            _ => {}
        }
        Ok(())
    }

    /// Whether a key's jobs stay in order, and another waits behind its first.
    fn has_line_behind(&self, key: Key, pacer: &Pacer<Job>) -> bool {
        let jobs = self.key_slots.taken_by(key) as u64 + pacer.bucket.lines_of(key);
        self.key_slots.caps().per_key == 1 && jobs > 1
    }

    fn demand_of(&self, id: FarSideId, pacer: &Pacer<Job>, now: Time) -> Demand {
        let account = pacer.limiter.ledger().far_side(id);
        Demand {
            has_jobs: has_jobs(id, pacer),
            has_ready_jobs: self.has_ready_jobs(id, pacer, now),
            is_full: self.is_full(),
            is_paused: pacer.is_paused(),
            waits_until: account.map_or(Time::ZERO, |account| account.waits_until),
        }
    }

    /// Whether a job of a far side waits for its turn that could start in place of a retry.
    fn has_ready_jobs(&self, id: FarSideId, pacer: &Pacer<Job>, now: Time) -> bool {
        match id {
            Some(key) => self.key_slots.caps().per_key > 1 && pacer.bucket.lines_of(key) > 0,
            None => {
                pacer.limiter.waiting().lines > 0
                    || pacer.bucket.has_line_with_slot(&self.key_slots, now)
            }
        }
    }
}

/// Whether any job of a far side waits for its turn.
fn has_jobs(id: FarSideId, pacer: &Pacer<Job>) -> bool {
    id.map_or(!pacer.is_empty(), |key| pacer.bucket.lines_of(key) > 0)
}

fn spent_by(job: &Job) -> Spent {
    Spent {
        retries: job.tries.retries_used,
        free_attempts: job.retry.as_ref().map_or(0, |retry| retry.free_attempts),
    }
}

/// Applies the retry rule to a failure, and charges the job for its next attempt.
fn spend_attempt(
    policy: &RetryPolicy,
    job: &mut Job,
    cause: &Cause,
    context: Context,
    now: Time,
) -> Disposition {
    let decision = retry_rule::decide(policy, cause, spent_by(job), context);
    let retry = job.retry.get_or_insert_default();
    retry.failed_at = now;
    retry.cause = cause.clone();
    retry.has_been_refused |= cause.slows_pace;
    match decision {
        Decision::Fail => return Disposition::Done,
        Decision::Retry => job.tries.retries_used += 1,
        Decision::Wait => retry.free_attempts = retry.free_attempts.saturating_add(1),
    }
    Disposition::Retry
}
