//! Forgets the jobs that succeeded, in two steps.
//!
//! Their files tell a restarted worker what has been spent. Once no limit reaches back that far, a
//! list of ids takes the place of each hour's files. After a week the list goes too.

use std::fs;
use std::io::{self, Write};
use std::time::Duration;

use super::Queue;
use super::place::{Hour, Place};
use crate::os::disk;

const HOUR: Duration = Duration::from_secs(3600);
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Tidier {
    queue: Queue,
    keep_files: Duration,
    /// The hour whose folder is known to exist.
    current: Option<Hour>,
}

impl Tidier {
    pub fn new(queue: Queue) -> Self {
        Self {
            queue,
            keep_files: HOUR,
            current: None,
        }
    }

    pub fn keep_for(&mut self, longest_period: Duration) {
        self.keep_files = longest_period.max(HOUR);
        self.tidy_aside();
    }

    /// Makes the folder for the jobs that succeed in `hour`.
    pub fn prepare(&mut self, hour: Hour) -> io::Result<()> {
        if self.current == Some(hour) {
            return Ok(());
        }
        disk::make_private_folder(&Place::Ok(hour).folder(&self.queue))?;
        self.current = Some(hour);
        self.tidy_aside();
        Ok(())
    }

    /// Deleting an hour's files takes a while, and must not hold up the next job. Whatever fails is
    /// tried again an hour later.
    fn tidy_aside(&self) {
        let (queue, keep_files) = (self.queue.clone(), self.keep_files);
        let _ = std::thread::Builder::new().spawn(move || tidy(&queue, keep_files));
    }
}

fn tidy(queue: &Queue, keep_files: Duration) -> io::Result<()> {
    for hour in queue.hours()? {
        if hour.is_older_than(keep_files) {
            shrink(queue, hour)?;
        }
    }
    for hour in queue.listed_hours()? {
        if hour.is_older_than(WEEK) {
            fs::remove_file(hour.list(queue))?;
        }
    }
    Ok(())
}

fn shrink(queue: &Queue, hour: Hour) -> io::Result<()> {
    let ids = queue.ids_in(Place::Ok(hour))?;
    // If the list is there already, then the deleting has begun, and only the list is complete.
    if !hour.list(queue).exists() {
        let list: String = ids.iter().map(|id| format!("{id}\n")).collect();
        disk::replace(&hour.list(queue), |file| file.write_all(list.as_bytes()))?;
    }
    fs::remove_dir_all(Place::Ok(hour).folder(queue))
}
