//! What the last worker has told producers: the capacity, and the limits that set the wait.

use std::fs;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Queue;
use crate::os::disk;
use crate::pace::{Change, Rules};

const SETTINGS: &str = "settings.json";
const DEFAULT_CAPACITY: u64 = 100_000;

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub capacity: u64,
    pub limits: Option<Change>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            capacity: DEFAULT_CAPACITY,
            limits: None,
        }
    }
}

impl Settings {
    pub fn read(queue: &Queue) -> Result<Self> {
        let path = queue.file(SETTINGS);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        serde_json::from_slice(&text)
            .with_context(|| format!("{} is damaged; start the worker to mend it", path.display()))
    }

    /// The limits of the last worker, if there has been one.
    pub fn rules(&self) -> Option<Rules> {
        let limits = self.limits.as_ref()?;
        Rules::default().changed(limits).ok()
    }

    /// Settings that have not changed are not written, so a worker can start on a full disk.
    pub fn write(&self, queue: &Queue) -> Result<()> {
        let path = queue.file(SETTINGS);
        let text = serde_json::to_vec(self)?;
        if fs::read(&path).is_ok_and(|old| old == text) {
            return Ok(());
        }
        disk::replace(&path, |file| file.write_all(&text))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
