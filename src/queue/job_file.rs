//! The file of one job: a checksum, the job's line, and a line of JSON for each time it started.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::model::digest::Digest;
use crate::os::clock;
use crate::pace::{Charge, Cost};

/// One start of a job, and what it spent.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub attempt: u16,
    /// The microseconds since 1970, shortly before the start.
    time: u64,
    key: Digest,
    lines: u64,
    bytes: u64,
    points: u64,
}

impl Start {
    pub fn now(attempt: u16, charge: Charge) -> Self {
        Self {
            attempt,
            time: clock::since_1970().as_micros() as u64,
            key: charge.key.into(),
            lines: charge.cost.lines,
            bytes: charge.cost.bytes,
            points: charge.cost.points,
        }
    }

    pub fn time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_micros(self.time)
    }

    pub fn charge(&self) -> Charge {
        let cost = Cost {
            lines: self.lines,
            bytes: self.bytes,
            points: self.points,
        };
        Charge::new(self.key.into(), cost)
    }

    /// The line end comes first, so that a record that was cut short does not spoil the next.
    pub fn append_to(&self, path: &Path) -> io::Result<()> {
        let record = format!("\n{}", serde_json::to_string(self)?);
        let mut file = File::options().append(true).open(path)?;
        file.write_all(record.as_bytes())
    }
}

#[derive(Default)]
pub struct JobFile {
    /// There is none if the file is damaged.
    pub line: Option<Vec<u8>>,
    pub starts: Vec<Start>,
}

impl JobFile {
    pub fn write(path: &Path, line: &[u8]) -> io::Result<()> {
        let checksum = Digest::of(line).to_string();
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let contents = [checksum.as_bytes(), b"\n", line, b"\n"].concat();
        options.open(path)?.write_all(&contents)
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        let contents = fs::read(path)?;
        let mut lines = contents.split(|&byte| byte == b'\n');
        let checksum = lines.next().unwrap_or_default();
        let is_whole = |line: &&[u8]| Digest::of(line).to_string().as_bytes() == checksum;
        Ok(Self {
            line: lines.next().filter(is_whole).map(Vec::from),
            starts: lines.flat_map(serde_json::from_slice).collect(),
        })
    }

    pub fn attempts(&self) -> u16 {
        self.starts.last().map_or(0, |start| start.attempt)
    }
}
