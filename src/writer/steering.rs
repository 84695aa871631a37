//! Carries out what `leaky status`, `set`, `pause` and `unpause` ask of a run.

use super::Writer;
use crate::control::{Answer, Request, RunStatus};
use crate::model::caps::Jobs;
use crate::model::event::{Bottleneck, Event, Observer};
use crate::model::item::Item;
use crate::pace::{Adjustment, Change, Limit, Rules, Scope, Time, Unit};
use crate::report::Report;
use crate::text::spelling;

/// What a run has been set up to do, which a change cannot go beyond.
pub struct Abilities {
    /// The units that its lines are measured in.
    pub units: Vec<Unit>,
    pub scopes: Vec<Scope>,
    pub program: Option<String>,
    /// The name that its limits are shared under.
    pub shared: Option<String>,
    /// What the command line gave it, which `set --clear` goes back to.
    pub own_rules: Rules,
    pub own_jobs: Vec<Jobs>,
}

impl Abilities {
    /// Refuses a change that the run cannot make.
    pub fn allow(&self, change: &Change, jobs: &[Jobs]) -> Result<(), String> {
        if let Some(name) = self.shared.as_ref().filter(|_| !change.is_empty()) {
            let name = shlex::try_quote(name).unwrap_or_default();
            return Err(format!(
                "that run's limits are shared: change them for all with leaky set --shared {name} \
                 LIMITS"
            ));
        }
        let mut limits = change.rates.iter().chain(&change.quotas);
        limits.try_for_each(|limit| self.check(limit))?;
        if !jobs.is_empty() && self.program.is_none() {
            return Err("--jobs needs a run that has a command".into());
        }
        if jobs.iter().any(|jobs| !self.scopes.contains(&jobs.scope)) {
            return Err("--jobs N/key needs a run that was started with --key".into());
        }
        Ok(())
    }

    fn check(&self, limit: &Limit) -> Result<(), String> {
        let text = spelling::limit(*limit);
        if !self.scopes.contains(&limit.scope) {
            return Err(format!("{text} needs a run that was started with --key"));
        }
        if !self.units.contains(&limit.unit) {
            return Err(format!(
                "{text} needs a run that was started with a limit in the same unit"
            ));
        }
        Ok(())
    }
}

impl<T: Item> Writer<T> {
    pub(super) fn answer(
        &mut self,
        request: Request,
        abilities: &Abilities,
        report: &mut Report,
        now: Time,
    ) -> Answer {
        match &request {
            Request::Status => {
                return Answer::Status(Box::new(RunStatus {
                    pid: std::process::id(),
                    snapshot: report.snapshot(self.position(), now),
                    limits: self
                        .limiter
                        .ledger()
                        .rules
                        .iter()
                        .map(spelling::rule)
                        .collect(),
                    program: abilities.program.clone(),
                    shared: abilities.shared.clone(),
                }));
            }
            Request::Set { limits, jobs } => {
                if let Err(why) = self.set(limits, jobs, abilities, report, now) {
                    return Answer::Refused(why);
                }
            }
            Request::Clear => {
                if let Some(commands) = self.sink.commands() {
                    commands.set_jobs(&abilities.own_jobs, report);
                }
                if abilities.shared.is_none() {
                    self.change_rules(abilities.own_rules.clone(), report, now);
                }
            }
            Request::Pause => self.pause(report, now),
            Request::Unpause => self.unpause(report, now),
        }
        // Whoever asked may look at the log next. An error is kept for the writer's own flush.
        let _ = report.flush();
        match report.queue().map(|queue| queue.keep(&request)) {
            Some(Err(error)) => Answer::Failed(error.to_string()),
            _ => Answer::Done,
        }
    }

    /// Makes the whole change or none of it.
    fn set(
        &mut self,
        change: &Change,
        jobs: &[Jobs],
        abilities: &Abilities,
        observer: &mut dyn Observer,
        now: Time,
    ) -> Result<(), String> {
        abilities.allow(change, jobs)?;
        let rules = self.limiter.ledger().rules.changed(change)?;
        if let Some(commands) = self.sink.commands().filter(|_| !jobs.is_empty()) {
            commands.set_jobs(jobs, observer);
        }
        if !change.is_empty() {
            self.change_rules(rules, observer, now);
        }
        Ok(())
    }

    pub fn change_rules(&mut self, rules: Rules, observer: &mut dyn Observer, now: Time) {
        observer.emit(Event::LimitsChanged(&rules));
        self.limiter.adjust(Adjustment::Rules(rules), now);
    }

    pub fn pause(&mut self, observer: &mut dyn Observer, now: Time) {
        if self.paused_since.is_none() {
            self.paused_since = Some(now);
            self.hold.then = Bottleneck::Pause;
            observer.emit(Event::Paused);
        }
    }

    pub fn unpause(&mut self, observer: &mut dyn Observer, now: Time) {
        // A run that is not paused may still be waiting for the far side, which this ends too.
        // Under a shared name the other processes have gone on, and the pause's credit is theirs.
        let paused_since = self.paused_since.take();
        let since = paused_since.filter(|_| !self.limiter.is_shared());
        let since = since.unwrap_or(now);
        self.limiter.adjust(Adjustment::Unpaused { since }, now);
        observer.emit(Event::Unpaused);
    }
}
