//! How much input there is, for the share that is done and the ETA.

use std::cell::LazyCell;
use std::os::unix::fs::FileExt;

use super::{Input, Source};
use crate::model::framing::Framing;
use crate::pace::Cost;
use crate::report::InputSize;

/// A file of up to this many blocks has its lines counted. A larger one is sampled.
const MAX_BLOCKS: u64 = 256;
const BLOCK: u64 = 64 << 10;

impl Input {
    /// Returns the size that was given, or else a way to measure the input later, if it is all
    /// regular files. Most runs never ask.
    pub fn input_size(&self) -> Option<InputSize> {
        if let Some(size) = self.expected {
            return Some(InputSize::Expected(size));
        }
        if self.sources.is_empty() {
            return None;
        }
        let sized = self
            .sources
            .iter()
            .map(|source| Some((source.clone(), source.size()?)));
        let files: Vec<_> = sized.collect::<Option<_>>()?;
        let framing = self.framing;
        Some(InputSize::Measured(LazyCell::new(Box::new(move || {
            files
                .iter()
                .map(|(source, bytes)| measure(source, *bytes, framing))
                .sum()
        }))))
    }
}

/// Measures the last `bytes` bytes of a file, without moving its position.
fn measure(source: &Source, bytes: u64, framing: Framing) -> Cost {
    let mut size = Cost {
        lines: 0,
        bytes,
        points: 0,
    };
    let Ok(file) = source.open() else { return size };
    let start = file
        .metadata()
        .map_or(0, |metadata| metadata.len().saturating_sub(bytes));
    let step = BLOCK.max(bytes / MAX_BLOCKS);
    let mut block = vec![0; BLOCK as usize];
    let (mut sampled, mut lines) = (0, 0);
    for offset in (start..start + bytes).step_by(step as usize) {
        let read = file.read_at(&mut block, offset).unwrap_or(0);
        sampled += read;
        lines += framing.count(&block[..read]);
    }
    size.lines = (lines as f64 * bytes as f64 / sampled.max(1) as f64).round() as u64;
    size
}
