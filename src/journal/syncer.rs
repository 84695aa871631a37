//! Waits for the disk, in the caller's thread or in the background, and measures how long that takes.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossbeam_channel::{Receiver, Sender, bounded};

use crate::os::waker::Waker;
use crate::os::{clock, signals};

/// The usual time of a sync is the median of this many.
const SAMPLE_SIZE: usize = 5;

/// The syncs that are still to be made, one for each file that has been written.
#[derive(Default)]
pub struct PendingSync(Vec<Box<dyn FnOnce() -> Result<()> + Send>>);

impl PendingSync {
    pub fn add(&mut self, sync: impl FnOnce() -> Result<()> + Send + 'static) {
        self.0.push(Box::new(sync));
    }

    /// Makes the syncs, and returns how long they took.
    fn run(self) -> Result<Duration> {
        let start = clock::now();
        self.0.into_iter().try_for_each(|sync| sync())?;
        Ok(clock::now() - start)
    }
}

/// The serial number of a sync in the background.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SyncNumber(u64);

/// Runs one sync at a time, because the system reports a failed write to only one of several. The
/// default syncer has no thread, and serves a journal that never syncs.
#[derive(Default)]
pub struct Syncer {
    thread: Option<(Sender<PendingSync>, Receiver<Result<Duration>>)>,
    last_begun: SyncNumber,
    is_running: bool,
    /// How long the last syncs took, the latest first.
    durations: [Duration; SAMPLE_SIZE],
    failure: Option<String>,
}

impl Syncer {
    pub fn spawn(waker: Waker) -> Result<Self> {
        let (syncs, inbox) = bounded::<PendingSync>(1);
        let (outbox, outcomes) = bounded(1);
        let thread = std::thread::Builder::new().spawn(move || {
            signals::leave_to_other_threads();
            for sync in inbox {
                let _ = outbox.send(sync.run());
                waker.wake();
            }
        });
        thread.context("cannot start a thread for the disk")?;
        Ok(Self {
            thread: Some((syncs, outcomes)),
            ..Self::default()
        })
    }

    /// Syncs now, and returns when that is done.
    pub fn run(&mut self, sync: PendingSync) -> Result<()> {
        self.wait();
        self.note(sync.run());
        self.check()
    }

    /// Begins a sync in the background.
    pub fn begin(&mut self, sync: PendingSync) -> SyncNumber {
        self.wait();
        self.last_begun.0 += 1;
        if let Some((syncs, _)) = &self.thread {
            self.is_running = syncs.send(sync).is_ok();
        }
        self.last_begun
    }

    /// Whether a sync runs in the background. This collects the outcome of one that has ended.
    pub fn is_busy(&mut self) -> bool {
        if (self.thread.as_ref()).is_some_and(|(_, outcomes)| !outcomes.is_empty()) {
            self.wait();
        }
        self.is_running
    }

    /// Waits until the sync with this number is done.
    pub fn wait_for(&mut self, number: SyncNumber) -> Result<()> {
        if number == self.last_begun {
            self.wait();
        }
        self.check()
    }

    /// Waits until no sync runs in the background.
    pub fn wait(&mut self) {
        if std::mem::take(&mut self.is_running)
            && let Some((_, outcomes)) = &self.thread
            && let Ok(outcome) = outcomes.recv()
        {
            self.note(outcome);
        }
    }

    fn note(&mut self, outcome: Result<Duration>) {
        match outcome {
            Ok(duration) => {
                self.durations.rotate_right(1);
                self.durations[0] = duration;
            }
            Err(error) => drop(self.failure.get_or_insert(error.to_string())),
        }
    }

    /// Once a sync has failed, this keeps failing.
    pub fn check(&mut self) -> Result<()> {
        self.is_busy();
        match &self.failure {
            Some(why) => bail!("{why}"),
            None => Ok(()),
        }
    }

    /// How long a sync has lately taken. A single slow one does not count.
    pub fn usual_duration(&self) -> Duration {
        let mut durations = self.durations;
        durations.sort_unstable();
        durations[SAMPLE_SIZE / 2]
    }
}
