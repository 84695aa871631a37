//! The clock of a folder's file system, which is the same for every machine that mounts it.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};

use super::backend::Reading;
use crate::os::clock;
use crate::pace::Time;

/// A file's time may lag the clock that it comes from by up to one tick of the kernel.
const TICK: Duration = Duration::from_millis(10);

const COMPARE_EVERY: Duration = Duration::from_secs(10);

pub struct FileClock {
    /// This machine's calendar clock.
    wall: fn() -> Time,
    /// One moment by the file system's clock and by this machine's, if they differ.
    skew: Option<(Time, Time)>,
    compare_at: Time,
}

fn wall_clock() -> Time {
    Time::ZERO + clock::since_1970()
}

/// Has the file system date `file`, and returns that date if it is finer than a second.
fn touch(file: &File) -> Option<Time> {
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    };
    futimens(
        file,
        &Timestamps {
            last_access: now,
            last_modification: now,
        },
    )
    .ok()?;
    let metadata = file.metadata().ok()?;
    let nanos = u32::try_from(metadata.mtime_nsec())
        .ok()
        .filter(|&nanos| nanos > 0)?;
    Some(Time::ZERO + Duration::new(metadata.mtime().try_into().ok()?, nanos))
}

impl Default for FileClock {
    fn default() -> Self {
        Self {
            wall: wall_clock,
            skew: None,
            compare_at: Time::ZERO,
        }
    }
}

impl FileClock {
    /// Reads the clock, and now and then compares it with the file system's by way of `file`.
    pub fn read(&mut self, file: &File) -> Reading {
        if clock::now() >= self.compare_at {
            self.skew = self.compare(file);
            self.compare_at = clock::now() + COMPARE_EVERY;
        }
        let asked = clock::now();
        let time = self.now();
        Reading {
            time,
            asked,
            answered: clock::now(),
        }
    }

    pub fn now(&self) -> Time {
        let wall = (self.wall)();
        match self.skew {
            Some((theirs, ours)) => theirs + (wall - ours),
            None => wall,
        }
    }

    /// A file's time is exact at the moment when it changes, so a skewed clock waits for that.
    fn compare(&self, file: &File) -> Option<(Time, Time)> {
        let before = (self.wall)();
        let first = touch(file)?;
        // Only a second date can be finer than a tick, as the first has now been looked at.
        let mut latest = touch(file)?;
        let lag = if latest == first {
            TICK
        } else {
            Duration::ZERO
        };
        if (before - lag..=(self.wall)()).contains(&latest) {
            return None;
        }
        let give_up_at = clock::now() + 2 * TICK;
        while latest == first && clock::now() < give_up_at {
            latest = touch(file)?;
        }
        Some((latest, (self.wall)()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_whose_clocks_differ_read_the_same_time() {
        let file = tempfile::tempfile().unwrap();
        let walls: [fn() -> Time; 4] = [
            || wall_clock() + Duration::from_millis(20),
            || wall_clock() - Duration::from_millis(20),
            || wall_clock() + Duration::from_secs(2),
            || wall_clock() - Duration::from_secs(2),
        ];
        for wall in walls {
            // A busy machine may stop the thread in the middle of a comparison.
            let is_exact = |_| {
                let before = wall_clock();
                let time = FileClock {
                    wall,
                    ..FileClock::default()
                }
                .read(&file)
                .time;
                let margin = Duration::from_millis(1);
                (before - margin..wall_clock() + margin).contains(&time)
            };
            assert!((0..5).any(is_exact));
        }
    }
}
