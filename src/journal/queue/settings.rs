//! What a queue remembers besides its jobs: what its last worker was given, and how it was steered.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, serde_as};

use super::LabelFields;
use crate::bucket::Depth;
use crate::control::Request;
use crate::model::caps::Concurrency;
use crate::pace::{Change, Rules, Scope};
use crate::records::results::ResultsMark;
use crate::text::spelling;

const DEFAULT_CAPACITY: u64 = 100_000;

/// How many jobs may wait.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct QueueCapacity {
    pub jobs: u64,
    /// The time that it stands for, if it was given as one.
    pub wait: Option<Duration>,
}

#[serde_as]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub capacity: Option<QueueCapacity>,
    /// The last worker's own limits, and where it put its results.
    #[serde_as(as = "DisplayFromStr")]
    pub limits: Rules,
    pub results: Option<ResultsMark>,
    /// Its cap on the waiting jobs of each key, and the fields that the stored labels come from.
    pub key_capacity: Option<u64>,
    pub fields: LabelFields,
    pub is_paused: bool,
    /// Each `leaky set` since the last `--clear`. They are applied to every worker's own limits.
    #[serde_as(as = "Vec<(DisplayFromStr, _)>")]
    pub changes: Vec<(Change, Vec<Concurrency>)>,
}

impl Settings {
    /// The limits that a worker with `own` follows.
    pub fn rules_for(&self, own: &Rules) -> Result<Rules, &'static str> {
        let mut changes = self.changes.iter();
        changes.try_fold(own.clone(), |rules, (change, _)| rules.changed(change))
    }

    /// The limits in force, as far as they are known.
    pub fn rules(&self) -> Rules {
        self.rules_for(&self.limits).unwrap_or_default()
    }

    /// Spells the `limits` in force, and the numbers of jobs that have been set.
    pub fn describe(&self, limits: &Rules) -> String {
        let mut parts = vec![spelling::rules(limits)];
        parts.retain(|part| !part.is_empty());
        for (scope, suffix) in [(Scope::Common, ""), (Scope::Key, "/key")] {
            let mut all = self.changes.iter().flat_map(|(_, jobs)| jobs);
            let last = all.rfind(|jobs| jobs.scope == scope);
            parts.extend(last.map(|jobs| format!("jobs {}{suffix}", jobs.count)));
        }
        parts.join(", ")
    }

    pub fn capacity(&self) -> u64 {
        let Some(QueueCapacity { jobs, wait }) = self.capacity else {
            return DEFAULT_CAPACITY;
        };
        let depth = wait.map(Depth::of_lines);
        let by_time = depth.and_then(|depth| depth.capacity_under(&self.rules()));
        by_time.unwrap_or(jobs)
    }

    pub fn follow(&mut self, request: &Request) {
        match request {
            Request::Status => {}
            Request::Pause => self.is_paused = true,
            Request::Unpause => self.is_paused = false,
            Request::Clear => self.changes.clear(),
            Request::Set { limits, jobs } => {
                // A script that sets the rate again and again must not make the list grow.
                let scopes =
                    |jobs: &[Concurrency]| Vec::from_iter(jobs.iter().map(|jobs| jobs.scope));
                self.changes.pop_if(|(last, last_jobs)| {
                    limits.supersedes(last) && scopes(jobs) == scopes(last_jobs)
                });
                self.changes.push((limits.clone(), jobs.clone()));
            }
        }
    }
}
