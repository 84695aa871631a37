//! Lets a person look at the jobs in either store, and retry or cancel them.

use std::str::FromStr;

use anyhow::Result;
use serde_json::Value;

use super::life::{JobState, Life, Move};
use super::policy::Condition;

/// A job as the verbs see it. One that a killed run left running has been recovered.
#[derive(Clone)]
pub struct Listed {
    /// What the user calls it: a number, or the text of its `--id`.
    pub id: Value,
    /// What its store finds it by.
    pub handle: u64,
    pub life: Life,
    /// There is none if the store no longer has it.
    pub line: Option<String>,
    /// A command that a killed run started for it is still running.
    pub has_survivor: bool,
}

impl Listed {
    pub fn name(&self) -> String {
        match &self.id {
            Value::String(text) => text.clone(),
            number => number.to_string(),
        }
    }
}

/// How many jobs are in each state, in the order of [`JobState::ALL`].
pub type Counts = [u64; JobState::ALL.len()];

pub trait JobStore {
    fn counts(&self) -> Result<Counts>;

    fn named(&self, id: &str) -> Result<Option<Listed>>;

    /// Says why `named` has found nothing.
    fn explain_absence(&self, id: &str) -> String;

    /// The jobs in one state, in the order of their ids. This is not asked of those that are ok.
    fn listed(&self, state: JobState) -> Result<Vec<Listed>>;

    /// The waiting jobs whose tries are suspicious.
    fn suspects(&self) -> Result<Vec<Listed>> {
        let mut jobs = self.listed(JobState::Waiting)?;
        jobs.retain(|job| job.life.tries.are_suspicious());
        Ok(jobs)
    }

    /// Stores a job that has been retried or cancelled.
    fn save(&mut self, job: &Listed) -> Result<()>;

    /// Puts what has been saved on the disk.
    fn commit(&mut self) -> Result<()>;
}

/// One item of `--on`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selector {
    Waiting,
    After(Condition),
}

impl FromStr for Selector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("waiting") {
            return Ok(Self::Waiting);
        }
        text.parse().map(Self::After)
    }
}

impl Selector {
    fn matches(self, life: &Life) -> bool {
        let Self::After(condition) = self else {
            return life.state == JobState::Waiting;
        };
        let cause = life.cause.as_deref();
        let is_match = cause.is_some_and(|cause| condition.matches(cause));
        life.state != JobState::Waiting && (is_match || condition == Condition::Any)
    }
}

pub enum Choice {
    Ids(Vec<String>),
    On(Vec<Selector>),
}

#[derive(Default)]
pub struct Settled {
    pub changed: Vec<String>,
    /// For each job that was left as it is, a sentence that says why.
    pub left: Vec<String>,
}

/// Makes a move with the chosen jobs. When this returns, the changes are on the disk.
pub fn settle(store: &mut dyn JobStore, choice: &Choice, step: &Move) -> Result<Settled> {
    let mut settled = Settled::default();
    match choice {
        Choice::Ids(ids) => {
            for id in ids {
                match store.named(id)? {
                    Some(job) => settled.apply(store, job, step)?,
                    None => settled.left.push(store.explain_absence(id)),
                }
            }
        }
        Choice::On(selectors) => {
            let mut jobs = needing_a_person(store)?;
            if selectors.contains(&Selector::Waiting) {
                jobs.extend(store.listed(JobState::Waiting)?);
            }
            jobs.retain(|job| selectors.iter().any(|on| on.matches(&job.life)));
            for job in jobs {
                settled.apply(store, job, step)?;
            }
        }
    }
    store.commit()?;
    Ok(settled)
}

/// The jobs that have failed or are unknown.
pub fn needing_a_person(store: &dyn JobStore) -> Result<Vec<Listed>> {
    let mut jobs = store.listed(JobState::Failed)?;
    jobs.extend(store.listed(JobState::Unknown)?);
    jobs.sort_by_key(|job| job.handle);
    Ok(jobs)
}

impl Settled {
    fn apply(&mut self, store: &mut dyn JobStore, mut job: Listed, step: &Move) -> Result<()> {
        let (name, state) = (job.name(), job.life.state);
        let is_so_already = matches!(
            (step, state),
            (Move::Retry, JobState::Waiting) | (Move::Cancel, JobState::Cancelled)
        );
        if job.has_survivor {
            let why = format!(
                "job {name} is running, under a run that was killed, so it was not changed"
            );
            self.left.push(why);
        } else if job.life.apply(step.clone()) {
            store.save(&job)?;
            self.changed.push(name);
        } else if !is_so_already {
            self.left
                .push(format!("job {name} is {state}, so it was not changed"));
        }
        Ok(())
    }
}
