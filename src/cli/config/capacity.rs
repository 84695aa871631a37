//! How much may wait in the bucket.

use std::time::Duration;

use crate::cli::args::Args;
use crate::cli::quantity::{Capacity, LARGEST_CAPACITY};
use crate::pace::Unit;

/// By default the bucket holds what leaves in this time.
const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const LARGEST_DEFAULT_CAPACITY: u64 = 100_000;
const LARGEST_STREAM_CAPACITY: u64 = 4 << 20;

/// How many of a queue's jobs are read ahead, unless they are to be served by key.
const QUEUE_READ_AHEAD: u64 = 1024;

impl Args {
    /// The size of the bucket. With a queue this differs from `--capacity`, which then counts the
    /// jobs on disk.
    pub(super) fn lines_in_memory(&self) -> Result<u64, String> {
        Ok(match (&self.bucket.queue, &self.input.key) {
            (None, _) => self.capacity()?,
            (Some(_), Some(_)) => self.capacity()?.max(LARGEST_DEFAULT_CAPACITY),
            (Some(_), None) => QUEUE_READ_AHEAD,
        })
    }

    /// The `--capacity` or its default, in lines, or in bytes for a stream.
    pub(super) fn capacity(&self) -> Result<u64, String> {
        match self.bucket.capacity {
            Some(Capacity::Lines(lines)) => Ok(lines),
            Some(Capacity::Wait(wait)) => self.capacity_for_wait(wait),
            None => Ok(self.default_capacity()),
        }
    }

    fn capacity_for_wait(&self, wait: Duration) -> Result<u64, String> {
        let Some(lines) = self.sent_in(wait, Unit::Lines) else {
            let why = "a --capacity in time needs a --rate in lines; give a count, such as \
                       --capacity 300";
            return Err(why.into());
        };
        if lines > LARGEST_CAPACITY {
            return Err(format!(
                "that --capacity is {lines} lines, and the most is 10,000,000 (--capacity 10M)"
            ));
        }
        Ok(lines)
    }

    fn default_capacity(&self) -> u64 {
        if self.input.key.is_some() {
            return LARGEST_DEFAULT_CAPACITY;
        }
        let (unit, largest) = if self.is_stream() {
            (Unit::Bytes, LARGEST_STREAM_CAPACITY)
        } else {
            (Unit::Lines, LARGEST_DEFAULT_CAPACITY)
        };
        let sent = self.sent_in(DEFAULT_WAIT, unit).unwrap_or(largest);
        sent.clamp(1, largest)
    }

    /// How much the slowest rate in `unit` lets out during `wait`, if there is such a rate.
    fn sent_in(&self, wait: Duration, unit: Unit) -> Option<u64> {
        let rates = self.limits.rates().filter(|rate| rate.unit == unit);
        let amounts = rates.map(|rate| {
            wait.as_nanos().saturating_mul(rate.amount.into()) / rate.period.as_nanos()
        });
        let least = amounts.min()?;
        Some(u64::try_from(least).unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use crate::cli::Config;

    #[test]
    fn capacity_follows_the_slowest_rate_in_lines() {
        for (arguments, capacity) in [
            ("-r 10/s", 300),
            ("-r 10/s -c 1m", 600),
            ("-r 10/s -r 60/m -r 1B/h", 30),
            ("-r 1/h", 1),
            ("-r 1M/s", 100_000),
            ("-r 1M/s -c 2s", 2_000_000),
            ("-r 10/s -k 1", 100_000),
            ("-r 10/s -k 1 -c 30s", 300),
            ("--quota 10/s", 100_000),
            ("-r 10/s -c 0", 0),
        ] {
            assert_eq!(
                Config::of(arguments).policy.capacity,
                capacity,
                "{arguments}"
            );
        }
    }
}
