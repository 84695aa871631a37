//! How many commands may run at once.

use std::io;
use std::time::Duration;

use crate::os::stderr::Stderr;
use crate::pace::Time;

/// Once jobs that the limits allowed have waited this long in all for a slot, the user is told.
const NOTICE_AFTER: Duration = Duration::from_secs(3);

pub struct Slots {
    count: usize,
    /// Since when a job could have started but for the slots.
    waiting_since: Option<Time>,
    waited: Duration,
    stderr: Stderr,
}

impl Slots {
    pub fn new(count: usize, stderr: Stderr) -> Self {
        Self {
            count,
            waiting_since: None,
            waited: Duration::ZERO,
            stderr,
        }
    }

    /// Goes over to a number that the user has set.
    pub fn resize(&mut self, count: usize) {
        *self = Self::new(count, self.stderr.clone());
    }

    pub fn free(&self, busy: usize) -> usize {
        self.count.saturating_sub(busy)
    }

    /// Goes on with fewer slots, because the system has refused one more command.
    pub fn reduce_to(&mut self, count: usize, cause: &io::Error) {
        if count < self.count {
            self.count = count;
            self.stderr
                .notice(format_args!("going on with --jobs {count}: {cause}"));
        }
    }

    pub fn begin_wait(&mut self, since: Time) {
        self.waiting_since = Some(since);
    }

    pub fn end_wait(&mut self, now: Time) {
        let Some(since) = self.waiting_since.take() else {
            return;
        };
        self.waited += now - since;
        if self.waited >= NOTICE_AFTER {
            let jobs = format!("--jobs {}", self.count);
            let notice = format_args!("{jobs}, not the limit, is holding the pace down");
            self.stderr.notice_once(&jobs, notice);
        }
    }
}
