//! Carries out what `leaky status`, `set`, `pause` and `unpause` ask of a run.

use std::time::SystemTime;

use super::{Engine, Run};
use crate::control::{Answer, DownFarSide, Request, RunStatus, Snapshot};
use crate::model::caps::Concurrency;
use crate::pace::{Change, Limit, Rules, Scope, Time, Unit};
use crate::text::spelling;

/// An answer has to fit into the buffer of its socket.
const MAX_OUTAGES_LISTED: usize = 100;

/// What a run has been set up to do, which a change cannot go beyond.
pub struct Capabilities {
    /// The units that its lines are measured in.
    pub units: Vec<Unit>,
    pub scopes: Vec<Scope>,
    pub program: Option<String>,
    /// The name that its limits are shared under.
    pub shared: Option<String>,
    /// What the command line gave it, which `set --clear` goes back to.
    pub own_rules: Rules,
    pub own_concurrency: Vec<Concurrency>,
}

impl Capabilities {
    /// Refuses a change that the run cannot make.
    pub fn allow(&self, change: &Change, jobs: &[Concurrency]) -> Result<(), String> {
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

impl<E: Engine> Run<E> {
    pub(super) fn answer(&mut self, request: Request, now: Time) -> Answer {
        match &request {
            Request::Status => return Answer::Status(Box::new(self.status(now))),
            Request::Set { limits, jobs } => {
                if let Err(why) = self.set(limits, jobs, now) {
                    return Answer::Refused(why);
                }
            }
            Request::Clear => self.clear(now),
            Request::Pause => self.pause(now),
            Request::Unpause => {
                let (engine, mut observers) = self.parts();
                engine.pacer().unpause(&mut observers, now);
            }
        }
        // Whoever asked may look at the log next. An error is kept for the next step's flush.
        let _ = self.flush();
        match self.journal.keep(&request) {
            Ok(()) => Answer::Done,
            Err(error) => Answer::Failed(error.to_string()),
        }
    }

    pub fn pause(&mut self, now: Time) {
        let (engine, mut observers) = self.parts();
        observers.journal.take_back_early_starts();
        engine.pacer().pause(&mut observers, now);
    }

    pub(super) fn snapshot(&mut self, now: Time) -> Snapshot {
        let running = self.engine.running();
        let mut position = self.engine.pacer().position(running);
        position.waiting = position.waiting.max(self.journal.waiting());
        self.report.snapshot(position, now)
    }

    fn status(&mut self, now: Time) -> RunStatus {
        let snapshot = self.snapshot(now);
        let outages = self.engine.outages().into_iter().take(MAX_OUTAGES_LISTED);
        let down = outages.map(|outage| DownFarSide {
            key: outage.line.and_then(|line| self.report.key_of(line)),
            since: humantime::format_rfc3339_seconds(SystemTime::now() - (now - outage.since))
                .to_string(),
            cause: outage.last_failure.to_string(),
            reply: outage.last_failure.reply.clone(),
        });
        let down = down.collect();
        let rules = &self.engine.pacer().limiter.ledger().rules;
        RunStatus {
            pid: std::process::id(),
            snapshot,
            down,
            limits: rules.iter().map(spelling::rule).collect(),
            program: self.capabilities.program.clone(),
            shared: self.capabilities.shared.clone(),
        }
    }

    /// Makes the whole change or none of it.
    fn set(&mut self, change: &Change, jobs: &[Concurrency], now: Time) -> Result<(), String> {
        self.capabilities.allow(change, jobs)?;
        let (engine, mut observers) = self.parts();
        let rules = engine.pacer().limiter.ledger().rules.changed(change)?;
        if !jobs.is_empty() {
            engine.set_concurrency(jobs, &mut observers);
        }
        if !change.is_empty() {
            engine.pacer().change_rules(rules, &mut observers, now);
        }
        Ok(())
    }

    /// Goes back to what the command line gave.
    fn clear(&mut self, now: Time) {
        let jobs = self.capabilities.own_concurrency.clone();
        let rules = self.capabilities.own_rules.clone();
        let is_shared = self.capabilities.shared.is_some();
        let (engine, mut observers) = self.parts();
        engine.set_concurrency(&jobs, &mut observers);
        if !is_shared {
            engine.pacer().change_rules(rules, &mut observers, now);
        }
    }
}
