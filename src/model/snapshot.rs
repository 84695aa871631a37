//! How a run stands at one moment. The progress line, SIGUSR1 and `leaky status` all show this.

use std::fmt::{self, Display};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::event::Bottleneck;
use super::spelling::{self, Clock};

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
    pub held_by: Bottleneck,
    /// The limit that causes a long wait, and the seconds until that ends.
    pub limit: Option<String>,
    pub wait: Option<f64>,
}

/// How much a part of the status line matters when the line has to be shortened. Lower goes last.
type Rank = u8;

impl Snapshot {
    fn parts(&self) -> Vec<(Rank, String)> {
        let count = |count: u64| {
            if self.is_stream {
                spelling::bytes(count as f64)
            } else {
                count.to_string()
            }
        };
        let mut parts = Vec::new();
        parts.extend(
            self.share
                .map(|share| (1, format!("{}%", (share * 100.0 + 1e-9) as u8))),
        );
        parts.extend(self.eta.map(|eta| (2, format!("ETA {}", Clock(eta)))));
        parts.push((0, format!("{} delivered", count(self.delivered))));
        parts.push((6, format!("{} waiting", count(self.waiting))));
        if self.running > 0 {
            parts.push((7, format!("{} running", self.running)));
        }
        if !self.is_stream {
            parts.push((
                if self.dropped > 0 { 2 } else { 9 },
                format!("{} dropped", self.dropped),
            ));
            if self.failed > 0 {
                parts.push((1, format!("{} failed", self.failed)));
            }
            parts.push((4, spelling::rate(self.rate)));
            parts.extend(self.bytes.map(|bytes| (7, spelling::bytes(bytes as f64))));
        }
        parts.extend(
            self.byte_rate
                .map(|rate| (4, format!("{}/s", spelling::bytes(rate)))),
        );
        parts.extend(
            self.slowed_to
                .map(|pace| (3, format!("slowed to {}", spelling::rate(pace)))),
        );
        if self.slowed_keys > 0 {
            let plural = if self.slowed_keys == 1 { "" } else { "s" };
            parts.push((3, format!("{} key{plural} slowed", self.slowed_keys)));
        }
        parts.push((
            if self.wait.is_some() || self.paused {
                3
            } else {
                5
            },
            self.cause(),
        ));
        parts
    }

    fn cause(&self) -> String {
        let mut cause = format!("held by {}", self.held_by);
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
            let least_needed = (0..parts.len()).max_by_key(|&index| parts[index].0);
            match least_needed {
                Some(index) if line.len() > width && parts.len() > 1 => parts.remove(index),
                _ => {
                    return line.chars().take(width).collect();
                }
            };
        }
    }
}

impl Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.fit(usize::MAX))
    }
}
