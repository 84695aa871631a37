//! Reads a log's records, and tells the marks of a crash from damage.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::log;
use super::log_format::{Kind, Record};
use crate::model::chunk::{BYTE_ORDER_MARK, Chunk};
use crate::model::digest::Digest;

/// Which records are wanted. Most others are left unparsed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    All,
    /// The `accepted` records are a quarter of a log, and say nothing about what ran.
    AllButAccepted,
    Runs,
}

/// The error for a record that lacks what its event needs.
#[derive(Debug)]
pub struct Damaged;

impl Display for Damaged {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a record is damaged")
    }
}

/// Visits each record. A line that is no whole record is an error, unless it is the last that its
/// process wrote.
pub fn read(
    path: &Path,
    wanted: Wanted,
    mut visit: impl FnMut(&Record) -> Result<()>,
) -> Result<()> {
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    let mut log = BufReader::with_capacity(256 << 10, File::open(path)?);
    let mut line = Vec::new();
    let mut has_begun = false;
    let mut cut_off_at = None;
    for number in 1_u64.. {
        line.clear();
        if log.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line);
        let text = text.trim_ascii();
        if !could_come_first(text) {
            ensure!(has_begun, "line {number} is not a record of a leaky log");
            if let Some(cut_off_at) = cut_off_at {
                bail!("line {cut_off_at} is damaged");
            }
            let is_accepted = text.starts_with(br#"{"event":"accepted""#);
            if wanted == Wanted::Runs || wanted == Wanted::AllButAccepted && is_accepted {
                continue;
            }
        }
        match serde_json::from_slice(text) {
            Ok(record) => match visit(&record) {
                Err(error) if error.is::<Damaged>() => bail!("line {number} is damaged"),
                visited => {
                    visited?;
                    (has_begun, cut_off_at) = (true, None);
                }
            },
            Err(_) if text.is_empty() => {}
            Err(_) => cut_off_at = Some(number),
        }
    }
    Ok(())
}

/// Whether this is a record that a process may begin with, or as much of one as a crash has left.
/// Blanks are passed over, as another program may have written the log out again.
fn could_come_first(text: &[u8]) -> bool {
    let events = [
        r#""run""#,
        r#""recovered""#,
        r#""retried""#,
        r#""cancelled""#,
        r#""confirmed""#,
    ];
    events.iter().map(|event| event.as_bytes()).any(|event| {
        let packed = text.iter().filter(|byte| **byte != b' ');
        let opening = br#"{"event":"#.iter().chain(event);
        let is_prefix = packed.zip(opening).all(|(a, b)| a == b);
        is_prefix
            || !text.starts_with(br#"{"event""#) && memchr::memmem::find(text, event).is_some()
    })
}

/// Whether the first command in the log was started by a run with `--resume`. Damaged records are
/// passed over.
pub fn began_with_resume(path: &Path) -> io::Result<bool> {
    let mut is_resumable = false;
    for line in BufReader::new(File::open(path)?).split(b'\n') {
        let line = line?;
        let record: Record = serde_json::from_slice(&line).unwrap_or_default();
        match record.event {
            Kind::Run if record.command.is_none() => break,
            Kind::Run => is_resumable = record.resume == Some(true),
            Kind::Started => return Ok(is_resumable),
            _ => {}
        }
    }
    Ok(false)
}

/// Whether the log shows that every one of `lines` has been read before. Damaged records are
/// passed over.
pub fn were_read(path: &Path, lines: &[Chunk]) -> io::Result<bool> {
    let digest = |excerpt: &str| Digest::of(excerpt.as_bytes());
    let mut unseen: HashSet<_> = lines
        .iter()
        .map(|line| digest(&log::excerpt(line.text())))
        .collect();
    let mut has_long_line = false;
    for line in BufReader::new(File::open(path)?).split(b'\n') {
        let line = line?;
        let record: Record = serde_json::from_slice(&line).unwrap_or_default();
        if let Some(excerpt) = &record.line
            && unseen.remove(&digest(excerpt))
        {
            // The start of a long line says too little about the rest.
            has_long_line |= record.bytes.is_some();
        }
    }
    Ok(unseen.is_empty() && !has_long_line)
}
