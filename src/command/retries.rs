//! Whether and when a failed command is tried again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::bucket::{Backlog, LineQueue, Stock};
use crate::journal::policy::RetryPolicy;
use crate::model::cause::Cause;
use crate::model::chunk::LineNumber;
use crate::model::event::Sequel;
use crate::model::job::Job;
use crate::pace::{Cost, Key, KeyMap, Lesson, Response, Scope, Time};
use crate::sink::Outlook;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// A job that is throttled while others succeed gets this many attempts that use up no retry.
const MOST_FREE_ATTEMPTS: u16 = 5;

/// A job that has failed in this many outages, each of which another job has ended, is likely their
/// cause. All such jobs count as one towards the next.
const MOST_OUTAGES: u32 = 2;

/// With this much backing off no new line starts, whatever the capacity.
const MOST: Cost = Cost {
    lines: 1000,
    bytes: 64 << 20,
    ..Cost::UNLIMITED
};

/// A job that has been started in this run, and has not come to an end.
#[derive(Default)]
struct Trial {
    key: Key,
    /// When its attempt before the present one started.
    earlier_start: Option<Time>,
    /// The backoff doubles with each of these.
    failures: u32,
    /// How many outages that it has failed in have ended.
    outages: u32,
    /// It has failed since the last outage ended.
    has_failed: bool,
    has_been_refused: bool,
    free_attempts: u16,
    /// The retries that it has used since the far side last served a job, and that it gets back if
    /// the far side turns out to have been down.
    in_doubt: u16,
    to_give_back: u16,
}

/// What is known of the far side of all jobs, or under `/key` limits of one key's.
#[derive(Default)]
struct FarSide {
    outlook: Outlook,
    /// Its last response was a failure that says nothing about the job.
    is_ailing: bool,
    last_served: Time,
    /// The last job that it was sent was a new one.
    is_retry_next: bool,
    trials: usize,
}

pub struct Retries {
    pub policy: RetryPolicy,
    /// No new line starts while this many back off.
    most: u64,
    /// Whether each key has a far side of its own.
    scope: Scope,
    trials: BTreeMap<LineNumber, Trial>,
    far_sides: KeyMap<FarSide>,
    /// When a job last succeeded under each key that has trials, and how many those are.
    successes: KeyMap<(Time, usize)>,
    backing_off: Backlog<Job>,
    /// The jobs whose backoff is over, and that wait for their turn among new ones.
    due: Backlog<Job>,
}

impl Retries {
    pub fn new(policy: RetryPolicy, capacity: u64) -> Self {
        Self {
            policy,
            most: capacity.clamp(1, MOST.lines),
            scope: Scope::Common,
            trials: BTreeMap::new(),
            far_sides: KeyMap::default(),
            successes: KeyMap::default(),
            backing_off: Backlog::default(),
            due: Backlog::default(),
        }
    }

    fn far_side_of(&self, key: Key) -> Key {
        match self.scope {
            Scope::Common => Key::default(),
            Scope::Key => key,
        }
    }

    /// Hears how each far side stands that has a job on trial.
    pub fn look_out(&mut self, scope: Scope, outlook_of: &dyn Fn(Key) -> Outlook) {
        self.scope = scope;
        let mut changes = Vec::new();
        for (&key, far_side) in &mut self.far_sides {
            let was_down = far_side.outlook.is_down;
            far_side.outlook = outlook_of(key);
            if far_side.outlook.is_down != was_down {
                changes.push((key, was_down));
            }
        }
        for (key, has_ended) in changes {
            self.follow_outage(key, has_ended);
        }
    }

    /// When an outage begins or ends, its failures are not held against the jobs.
    fn follow_outage(&mut self, far_side: Key, has_ended: bool) {
        let is_common = self.scope == Scope::Common;
        for trial in self.trials.values_mut() {
            if is_common || trial.key == far_side {
                trial.to_give_back += std::mem::take(&mut trial.in_doubt);
                if has_ended && std::mem::take(&mut trial.has_failed) {
                    trial.outages += 1;
                }
                trial.failures = 0;
            }
        }
    }

    pub fn started(&mut self, job: &Job) {
        let far_side = self.far_sides.entry(self.far_side_of(job.key)).or_default();
        far_side.is_retry_next = !self.trials.contains_key(&job.line.first);
        if far_side.is_retry_next {
            far_side.trials += 1;
            self.successes.entry(job.key).or_default().1 += 1;
            let trial = Trial {
                key: job.key,
                ..Trial::default()
            };
            self.trials.insert(job.line.first, trial);
        }
    }

    /// Says what an attempt shows of the far side. There is no `failure` if it has succeeded, or if
    /// the fault is not the command's.
    pub fn lesson(
        &mut self,
        job: &Job,
        failure: Option<&Cause>,
        started: Time,
        now: Time,
    ) -> Lesson {
        let far_side = self.far_sides.entry(self.far_side_of(job.key)).or_default();
        let trial = self.trials.entry(job.line.first).or_default();
        let response = match failure {
            // The pace is lowered only where refused jobs can be tried again.
            Some(failure) if failure.slows_pace && self.policy.retries > 0 => {
                match std::mem::replace(&mut trial.has_been_refused, true) {
                    true => Response::RefusedAgain,
                    false => Response::Refused,
                }
            }
            Some(failure) if failure.says_nothing_about_job() => Response::Trouble,
            _ => Response::Served,
        };
        far_side.is_ailing = response != Response::Served;
        if !far_side.is_ailing {
            far_side.last_served = now;
        }
        let number = if trial.outages < MOST_OUTAGES {
            job.line.first.0
        } else {
            0
        };
        Lesson {
            // Processes that share a name number their lines alike.
            job: number ^ u64::from(std::process::id()) << 40,
            started,
            ended: now,
            response,
        }
    }

    /// Decides what follows an attempt, once its lesson has been drawn.
    pub fn judge(
        &mut self,
        job: &mut Job,
        failure: Option<&Cause>,
        started: Time,
        now: Time,
    ) -> Sequel {
        let far_side = self.far_sides.entry(self.far_side_of(job.key)).or_default();
        let trial = self.trials.entry(job.line.first).or_default();
        let (last_success, _) = self.successes.entry(job.key).or_default();
        let Some(failure) = failure else {
            *last_success = now;
            return Sequel::Done;
        };
        if self.policy.retries == 0 || !self.policy.retries_after(failure) {
            return Sequel::Done;
        }

        let earlier_start = trial.earlier_start.replace(started).unwrap_or(started);
        let used = &mut job.tries.retries_used;
        *used = used.saturating_sub(std::mem::take(&mut trial.to_give_back));
        if far_side.last_served > earlier_start {
            trial.in_doubt = 0;
        }
        trial.failures += 1;
        trial.has_failed = true;

        // A job that fails alone with a 5xx may be the cause of it, so its retries have to run out.
        let is_excused_by_outage = failure.was_not_acted_on()
            || far_side.is_ailing && far_side.outlook.stock == Stock::SomeUntried;
        if far_side.outlook.is_down && is_excused_by_outage {
            return Sequel::Retry;
        }
        // While the far side takes other jobs, a refusal is the pace's fault and not this job's.
        let is_excused_by_pace = failure.throttled && *last_success > earlier_start;
        if is_excused_by_pace && trial.free_attempts < MOST_FREE_ATTEMPTS {
            trial.free_attempts += 1;
        } else if *used < self.policy.retries {
            *used += 1;
            trial.in_doubt += u16::from(is_excused_by_outage);
        } else {
            return Sequel::Done;
        }
        Sequel::Retry
    }

    /// Forgets a job that gets no further attempt in this run.
    pub fn finish(&mut self, line: LineNumber) {
        let Some(Trial { key, .. }) = self.trials.remove(&line) else {
            return;
        };
        let far_side = self.far_side_of(key);
        if let Some(found) = self.far_sides.get_mut(&far_side) {
            found.trials = found.trials.saturating_sub(1);
            if found.trials == 0 {
                self.far_sides.swap_remove(&far_side);
            }
        }
        if let Some((_, trials)) = self.successes.get_mut(&key) {
            *trials = trials.saturating_sub(1);
            if *trials == 0 {
                self.successes.swap_remove(&key);
            }
        }
    }

    pub fn back_off(&mut self, job: Job, now: Time) {
        let far_side = self.far_side_of(job.key);
        // In an outage, the gap between probes stands in for the backoff.
        if self
            .far_sides
            .get(&far_side)
            .is_some_and(|it| it.outlook.is_down)
        {
            return self.due.push_back(far_side, job);
        }
        let trial = self.trials.get(&job.line.first);
        let doublings = trial.map_or(0, |trial| trial.failures.saturating_sub(1).min(10));
        let backoff = (FIRST_BACKOFF * (1 << doublings)).min(LONGEST_BACKOFF);
        self.backing_off.hold_until(job, now + backoff);
    }

    /// Takes the jobs whose next attempt is due. While a far side is ailing they alternate with new
    /// jobs, so that a few bad ones neither hold up the rest nor pass for an outage.
    pub fn take_due(&mut self, now: Time) -> Vec<Job> {
        while let Some(job) = self.backing_off.take_due(now) {
            self.due.push_back(self.far_side_of(job.key), job);
        }
        let mut jobs = Vec::new();
        for key in Vec::from_iter(self.due.keys()) {
            let far_side = self.far_sides.entry(key).or_default();
            let Outlook { is_down, stock } = far_side.outlook;
            let is_taking_turns = is_down || far_side.is_ailing && stock == Stock::SomeUntried;
            if !is_taking_turns {
                jobs.extend(self.due.edit(key, LineQueue::take_all));
            } else if std::mem::take(&mut far_side.is_retry_next) || stock == Stock::Empty {
                jobs.extend(self.due.edit(key, |due| due.pop_front(1)));
            }
        }
        jobs
    }

    pub fn take_all(&mut self) -> Vec<Job> {
        let mut jobs = self.due.take_all();
        jobs.extend(std::mem::take(&mut self.backing_off).take_all());
        jobs
    }

    /// Gives up the jobs of one key whose backoff is over.
    pub fn take_key(&mut self, key: Key) -> Vec<Job> {
        let jobs = self.due.edit(key, LineQueue::take_all);
        for job in &jobs {
            self.finish(job.line.first);
        }
        jobs
    }

    pub fn has_trials(&self, far_side: Key) -> bool {
        self.far_sides.contains_key(&far_side)
    }

    pub fn next_due(&self) -> Option<Time> {
        self.backing_off.next_wake()
    }

    pub fn load(&self) -> Cost {
        self.backing_off.load() + self.due.load()
    }

    pub fn is_full(&self) -> bool {
        let load = self.backing_off.load();
        load.lines >= self.most || load.bytes > MOST.bytes
    }
}
