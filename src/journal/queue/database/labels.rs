//! Finds jobs by their keys and by their `--id`.

use anyhow::Result;
use rusqlite::params;

use super::{Database, StoredJob};
use crate::journal::life::JobState;
use crate::journal::queue::JobId;
use crate::journal::queue::labels::LabelFinder;
use crate::model::digest::Digest;

impl Database {
    pub fn count_of_key(&self, key: Digest, state: JobState) -> Result<u64> {
        let sql = "SELECT count(*) FROM jobs WHERE key = ? AND state = ?";
        self.value(sql, params![key.to_bytes(), state as u8])
    }

    pub fn job_added_as(&self, name: Digest) -> Result<Option<StoredJob>> {
        self.select_one("added_as = ?", [name.to_bytes()])
    }

    /// The job that has this `--id` for its producer, or else for the worker.
    pub fn job_known_as(&self, name: Digest) -> Result<Option<StoredJob>> {
        for condition in ["added_as = ?", "run_as = ?", "name = ? ORDER BY id"] {
            if let Some(job) = self.select_one(condition, [name.to_bytes()])? {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }

    /// Reserves an `--id` for a job that is about to start. Returns false if another job has it.
    pub fn claim_name(&self, id: JobId, name: Digest) -> Result<bool> {
        let sql = "UPDATE OR IGNORE jobs SET run_as = ? WHERE id = ?";
        Ok(self.run(sql, params![name.to_bytes(), id.0])? > 0)
    }

    /// Works out the labels of all jobs afresh.
    pub fn relabel(&self, finder: &mut LabelFinder) -> Result<()> {
        self.each_job(None, |job| {
            let labels = finder.labels_of_text(job.line.unwrap_or_default());
            let [key, name] = [labels.key, labels.name].map(|it| it.map(Digest::to_bytes));
            let sql = "UPDATE jobs SET key = ?, name = ? WHERE id = ?";
            self.run(sql, params![key, name, job.id.0]).map(drop)
        })
    }
}
