//! The state of a run at one moment. The progress line, SIGUSR1 and `leaky status` all show this.

use std::fmt::{self, Display};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::model::event::Bottleneck;
use crate::text::spelling::{self, Clock};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub delivered: u64,
    pub waiting: u64,
    pub running: u64,
    pub paused: bool,
    pub dropped: u64,
    pub failed: u64,
    /// Lines a second.
    pub rate: f64,
    /// The bytes delivered and their rate, where a limit counts bytes.
    pub bytes: Option<u64>,
    pub byte_rate: Option<f64>,
    /// The input is a stream, whose counts are bytes themselves.
    #[serde(rename = "stream")]
    pub is_stream: bool,
    /// The share of the input that is done, and the seconds until all of it is.
    pub share: Option<f64>,
    pub eta: Option<f64>,
    /// The lines a second that the far side has slowed the run to, or how many keys it has slowed.
    pub slowed_to: Option<f64>,
    pub slowed_keys: usize,
    pub held_by: Option<Bottleneck>,
    /// The limit that causes a long wait, and the seconds until that ends.
    pub limit: Option<String>,
    pub wait: Option<f64>,
}

/// How important a part of the status line is. When the line has to be shortened, the parts
/// that come last here are removed first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Delivered,
    ShareOrFailures,
    EtaOrDrops,
    Delay,
    Rate,
    Cause,
    Waiting,
    Detail,
    NothingDropped,
}

impl Snapshot {
    fn parts(&self) -> Vec<(Priority, String)> {
        let mut parts = Vec::new();
        if let Some(share) = self.share {
            let percent = (share * 100.0 + 1e-9) as u8;
            parts.push((Priority::ShareOrFailures, format!("{percent}%")));
        }
        if let Some(eta) = self.eta {
            parts.push((Priority::EtaOrDrops, format!("ETA {}", Clock(eta))));
        }
        parts.push((
            Priority::Delivered,
            format!("{} delivered", self.amount(self.delivered)),
        ));
        parts.push((
            Priority::Waiting,
            format!("{} waiting", self.amount(self.waiting)),
        ));
        if self.running > 0 {
            parts.push((Priority::Detail, format!("{} running", self.running)));
        }
        if !self.is_stream {
            self.add_parts_about_lines(&mut parts);
        }
        if let Some(rate) = self.byte_rate {
            parts.push((Priority::Rate, format!("{}/s", spelling::bytes(rate))));
        }
        self.add_parts_about_delay(&mut parts);
        parts
    }

    fn add_parts_about_lines(&self, parts: &mut Vec<(Priority, String)>) {
        let priority = match self.dropped {
            0 => Priority::NothingDropped,
            _ => Priority::EtaOrDrops,
        };
        parts.push((priority, format!("{} dropped", self.dropped)));
        if self.failed > 0 {
            parts.push((Priority::ShareOrFailures, format!("{} failed", self.failed)));
        }
        parts.push((Priority::Rate, spelling::rate(self.rate)));
        if let Some(bytes) = self.bytes {
            parts.push((Priority::Detail, spelling::bytes(bytes as f64)));
        }
    }

    fn add_parts_about_delay(&self, parts: &mut Vec<(Priority, String)>) {
        if let Some(pace) = self.slowed_to {
            parts.push((
                Priority::Delay,
                format!("slowed to {}", spelling::rate(pace)),
            ));
        }
        if self.slowed_keys > 0 {
            let keys = spelling::count(self.slowed_keys as u64, "key");
            parts.push((Priority::Delay, format!("{keys} slowed")));
        }
        let is_long = self.wait.is_some() || self.paused;
        let priority = if is_long {
            Priority::Delay
        } else {
            Priority::Cause
        };
        parts.extend(self.held_by.map(|held_by| (priority, self.cause(held_by))));
    }

    /// A count of lines, or of a stream's bytes.
    fn amount(&self, count: u64) -> String {
        if self.is_stream {
            spelling::bytes(count as f64)
        } else {
            count.to_string()
        }
    }

    fn cause(&self, held_by: Bottleneck) -> String {
        let mut cause = format!("held by {held_by}");
        if let Some(limit) = &self.limit {
            cause += &format!(" ({limit})");
        }
        let wait = self
            .wait
            .and_then(|wait| Duration::try_from_secs_f64(wait).ok());
        if let Some(wait) = wait {
            cause += &format!(" until {}", spelling::moment(SystemTime::now(), wait));
        }
        cause
    }

    /// The status line, with as many of its parts as fit in `width` columns.
    pub fn fit(&self, width: usize) -> String {
        let mut parts = self.parts();
        loop {
            let texts: Vec<_> = parts.iter().map(|(_, text)| text.as_str()).collect();
            let line = texts.join(", ");
            if line.len() <= width || parts.len() == 1 {
                return line.chars().take(width).collect();
            }
            let least_important = (0..parts.len()).max_by_key(|&index| parts[index].0);
            parts.remove(least_important.unwrap_or_default());
        }
    }
}

impl Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.fit(usize::MAX))
    }
}
