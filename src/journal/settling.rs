//! Lets a person look at the jobs in either store, and retry, cancel or confirm them.

use std::str::FromStr;

use anyhow::Result;
use serde_json::Value;

use super::life::{JobState, Life, Move};
use super::policy::Condition;
use crate::records::results::{ResultOwner, ResultsMark};

/// A job as the verbs see it. One that a killed run left running has been recovered.
#[derive(Clone)]
pub struct ListedJob {
    /// What the user calls it: a number, or the text of its `--id`.
    pub id: Value,
    /// What its store finds it by.
    pub handle: u64,
    pub life: Life,
    /// There is none if the store no longer has it.
    pub line: Option<String>,
    /// A command that a killed run started for it is still running.
    pub has_orphan: bool,
}

impl ListedJob {
    pub fn name(&self) -> String {
        match &self.id {
            Value::String(text) => text.clone(),
            number => number.to_string(),
        }
    }
}

/// What the user calls a job.
pub enum JobName {
    /// The id that `add` printed; in a batch the job's `--id`, or else its line.
    Id(String),
    /// The `--id` that a queue's producer or worker knows it by.
    Field(String),
}

impl JobName {
    pub fn text(&self) -> &str {
        match self {
            Self::Id(text) | Self::Field(text) => text,
        }
    }
}

/// How many jobs are in each state, in the order of [`JobState::ALL`].
pub type Counts = [u64; JobState::ALL.len()];

pub trait JobStore {
    fn counts(&self) -> Result<Counts>;

    /// Whether a batch's last run has read all of its input, so that no more jobs are to come.
    fn is_input_complete(&self) -> Option<bool> {
        None
    }

    fn named(&self, name: &JobName) -> Result<Option<ListedJob>>;

    /// Says why `named` has found nothing.
    fn explain_absence(&self, name: &JobName) -> String;

    /// Adds a waiting job under a name that `named` has not found, so that it can be cancelled.
    /// This gives nothing unless a later run could read a job of that name.
    fn add_unread(&mut self, _name: &JobName) -> Option<ListedJob> {
        None
    }

    /// The jobs in one state, in the order of their ids. This is not asked of those that are ok.
    fn jobs_in(&self, state: JobState) -> Result<Vec<ListedJob>>;

    /// The waiting jobs that have had so many attempts that a person should look at them.
    fn suspects(&self) -> Result<Vec<ListedJob>> {
        let mut jobs = self.jobs_in(JobState::Waiting)?;
        jobs.retain(|job| job.life.tries.are_suspicious());
        Ok(jobs)
    }

    /// Visits every job, in the order in which they were first read.
    fn each(&self, visit: &mut dyn FnMut(ListedJob) -> Result<()>) -> Result<()>;

    /// Where the runs have put their results, the earliest first.
    fn results(&self) -> Result<Vec<ResultsMark>>;

    /// What the job's results are looked up by.
    fn as_result_owner(&self, job: &ListedJob) -> ResultOwner;

    /// Stores a job that a person has changed.
    fn save(&mut self, job: &ListedJob) -> Result<()>;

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
    Names(Vec<JobName>),
    On(Vec<Selector>),
}

#[derive(Default)]
pub struct Settled {
    pub changed: Vec<String>,
    /// For each thing that was not done as asked, a sentence that says why.
    pub problems: Vec<String>,
}

/// Makes a move with the chosen jobs. When this returns, the changes are on the disk.
pub fn settle(store: &mut dyn JobStore, choice: &Choice, step: &Move) -> Result<Settled> {
    let mut settled = Settled::default();
    match choice {
        Choice::Names(names) => {
            for name in names {
                match store.named(name)? {
                    Some(job) => settled.apply(store, job, step)?,
                    None => settled.apply_to_absent(store, name, step)?,
                }
            }
        }
        Choice::On(selectors) => {
            let mut jobs = failed_or_unknown(store)?;
            if selectors.contains(&Selector::Waiting) {
                jobs.extend(store.jobs_in(JobState::Waiting)?);
                if store.is_input_complete() == Some(false) {
                    let why = "the last run did not read all of its input, so the next --resume \
                               runs the rest; remove those lines from the input";
                    settled.problems.push(why.into());
                }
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
pub fn failed_or_unknown(store: &dyn JobStore) -> Result<Vec<ListedJob>> {
    let mut jobs = store.jobs_in(JobState::Failed)?;
    jobs.extend(store.jobs_in(JobState::Unknown)?);
    jobs.sort_by_key(|job| job.handle);
    Ok(jobs)
}

impl Settled {
    fn apply_to_absent(
        &mut self,
        store: &mut dyn JobStore,
        name: &JobName,
        step: &Move,
    ) -> Result<()> {
        let unread = matches!(step, Move::Cancel).then(|| store.add_unread(name));
        let Some(job) = unread.flatten() else {
            self.problems.push(store.explain_absence(name));
            return Ok(());
        };
        self.problems.push(format!(
            "no run has read a job {} yet: it will never run, but check that the id is right",
            name.text()
        ));
        self.apply(store, job, step)
    }

    fn apply(&mut self, store: &mut dyn JobStore, mut job: ListedJob, step: &Move) -> Result<()> {
        let (name, state) = (job.name(), job.life.state);
        let is_already_done = matches!(
            (step, state),
            (Move::Retry, JobState::Waiting)
                | (Move::Cancel, JobState::Cancelled)
                | (Move::Confirm, JobState::Ok)
        );
        if job.has_orphan {
            let why = format!(
                "job {name} is running, under a run that was killed, so it was not changed"
            );
            self.problems.push(why);
        } else if job.life.apply(step.clone()) {
            store.save(&job)?;
            self.changed.push(name);
        } else if !is_already_done {
            let why = match step {
                Move::Confirm if state != JobState::Running => "has never been started".into(),
                _ => format!("is {state}"),
            };
            self.problems
                .push(format!("job {name} {why}, so it was not changed"));
        }
        Ok(())
    }
}
