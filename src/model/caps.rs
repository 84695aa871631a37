//! How many commands may run at once.

use serde::{Deserialize, Serialize};

use crate::pace::Scope;

pub const MAX_JOBS: usize = 10_000;

/// One `--jobs` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concurrency {
    pub scope: Scope,
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caps {
    pub overall: usize,
    pub per_key: usize,
}

impl Caps {
    /// These caps, with those that `jobs` gives replaced.
    pub fn with(mut self, jobs: &[Concurrency]) -> Self {
        for Concurrency { scope, count } in jobs {
            let cap = if *scope == Scope::Key {
                &mut self.per_key
            } else {
                &mut self.overall
            };
            *cap = (*count).clamp(1, MAX_JOBS);
        }
        self
    }
}
