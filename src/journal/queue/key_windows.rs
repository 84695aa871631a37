//! Lets only the first jobs of each key into the bucket, and keeps just the ids of the others. So
//! the feed can look through a queue of any depth, and find every key that is due a turn.

use std::collections::{HashMap, VecDeque};

use crossbeam_channel::Receiver;

use super::JobId;
use super::database::StoredJob;
use crate::model::digest::{Digest, DigestMap};

/// A key's window is full once the bucket holds this many of its jobs, or this many bytes of them.
const MAX_JOBS: usize = 1024;
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
struct KeyWindow {
    jobs: usize,
    bytes: usize,
    /// The ids and places of the jobs that there was no room for.
    backlog: VecDeque<(JobId, u64)>,
    /// How many commands of a killed worker the key waits for.
    orphans: usize,
}

impl KeyWindow {
    fn is_full(&self) -> bool {
        self.jobs >= MAX_JOBS || self.bytes >= MAX_BYTES || self.orphans > 0
    }
}

pub struct KeyWindows {
    windows: DigestMap<KeyWindow>,
    /// The key and the size of each job in the bucket.
    inside: HashMap<JobId, (Digest, usize)>,
    /// The recorder tells of each job that leaves the bucket.
    departures: Receiver<JobId>,
    /// The keys whose windows have had room made in them.
    opened: Vec<Digest>,
}

fn key_of(job: &StoredJob) -> Digest {
    job.labels.key.unwrap_or_default()
}

impl KeyWindows {
    pub fn new(departures: Receiver<JobId>) -> Self {
        Self {
            windows: DigestMap::default(),
            inside: HashMap::new(),
            departures,
            opened: Vec::new(),
        }
    }

    /// Whether a job that is new to the feed may go into the bucket. If not, it joins its key's
    /// backlog.
    pub fn admits(&mut self, job: &StoredJob) -> bool {
        let key = key_of(job);
        let window = self.windows.entry(key).or_default();
        if window.is_full() || !window.backlog.is_empty() {
            window.backlog.push_back((job.id, job.place));
            return false;
        }
        self.enter(job);
        true
    }

    /// Counts a job that goes into the bucket.
    pub fn enter(&mut self, job: &StoredJob) {
        let (key, bytes) = (key_of(job), job.line.as_ref().map_or(0, Vec::len));
        if self.inside.insert(job.id, (key, bytes)).is_none() {
            let window = self.windows.entry(key).or_default();
            window.jobs += 1;
            window.bytes += bytes;
        }
    }

    /// Keeps the jobs of a key out of the bucket, because a killed worker's command for `job` is
    /// still running.
    pub fn hold(&mut self, job: &StoredJob) {
        let key = key_of(job);
        self.windows.entry(key).or_default().orphans += 1;
    }

    /// Ends that hold. The command's job is the first to be due, if it waits again.
    pub fn release(&mut self, job: &StoredJob) {
        let key = key_of(job);
        let window = self.windows.entry(key).or_default();
        window.orphans = window.orphans.saturating_sub(1);
        window.backlog.push_front((job.id, job.place));
        self.opened.push(key);
    }

    /// Takes a job from the backlog of a key whose window has room again.
    pub fn next_due(&mut self) -> Option<(JobId, u64)> {
        for id in self.departures.try_iter() {
            if let Some((key, bytes)) = self.inside.remove(&id)
                && let Some(window) = self.windows.get_mut(&key)
            {
                window.jobs -= 1;
                window.bytes -= bytes;
                self.opened.push(key);
            }
        }
        while let Some(&key) = self.opened.last() {
            if let Some(window) = self.windows.get_mut(&key).filter(|it| !it.is_full()) {
                if let Some(job) = window.backlog.pop_front() {
                    return Some(job);
                }
                if window.jobs == 0 {
                    self.windows.remove(&key);
                }
            }
            self.opened.pop();
        }
        None
    }
}
