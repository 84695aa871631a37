//! How much may wait in the bucket.

use std::time::Duration;

use crate::bucket::{Depth, MAX_CAPACITY};
use crate::cli::args::Args;
use crate::cli::quantity::Capacity;
use crate::pace::{Rules, Unit};

/// By default the bucket holds what leaves in this time.
const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const MAX_DEFAULT_CAPACITY: u64 = 100_000;
const MAX_STREAM_CAPACITY: u64 = 4 << 20;

/// How many of a queue's jobs are read ahead, unless they are to be served by key.
const QUEUE_READ_AHEAD: u64 = 1024;

impl Args {
    /// How many lines the bucket holds, and the wait from which that follows, if any. With a queue
    /// this differs from `--capacity`, which then counts the jobs on disk.
    pub(super) fn bucket_capacity(&self) -> Result<(u64, Option<Depth>), String> {
        Ok(match (&self.bucket.queue, &self.input.key) {
            (None, _) => self.capacity_and_depth()?,
            (Some(_), Some(_)) => (MAX_CAPACITY, None),
            (Some(_), None) => (QUEUE_READ_AHEAD, None),
        })
    }

    /// The `--capacity` or its default, in lines, or in bytes for a stream.
    pub(super) fn capacity_and_depth(&self) -> Result<(u64, Option<Depth>), String> {
        let rules = self.limits.rules()?;
        let depth = match self.bucket.overall_capacity() {
            Some(Capacity::Lines(lines)) => return Ok((lines, None)),
            Some(Capacity::Wait(wait)) => depth_for_wait(wait, &rules)?,
            _ if self.input.key.is_some() => return Ok((MAX_DEFAULT_CAPACITY, None)),
            _ => self.default_depth(),
        };
        let capacity = depth.capacity_under(&rules).unwrap_or(depth.most);
        Ok((capacity, Some(depth)))
    }

    fn default_depth(&self) -> Depth {
        let (unit, most) = if self.is_stream() {
            (Unit::Bytes, MAX_STREAM_CAPACITY)
        } else {
            (Unit::Lines, MAX_DEFAULT_CAPACITY)
        };
        Depth {
            wait: DEFAULT_WAIT,
            unit,
            least: 1,
            most,
        }
    }
}

fn depth_for_wait(wait: Duration, rules: &Rules) -> Result<Depth, String> {
    let depth = Depth::of_lines(wait);
    let Some(lines) = depth.sent_under(rules) else {
        let why = "a --capacity in time needs a --rate in lines; give a count, such as \
                   --capacity 300";
        return Err(why.into());
    };
    if lines > MAX_CAPACITY {
        return Err(format!(
            "that --capacity is {lines} lines, and the most is 10,000,000 (--capacity 10M)"
        ));
    }
    // `leaky set` may lower the rate later. A bucket that starts with room for a line must keep it,
    // or the run would turn into a meter.
    Ok(Depth {
        least: lines.min(1),
        ..depth
    })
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
