//! Finds the FILE that a line came from. Lines are numbered across all of them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::chunk::LineNumber;

/// The name and the first line of each FILE that the reader has begun, if there are several.
#[derive(Clone, Default)]
pub struct FileStarts(Arc<Mutex<Vec<(String, LineNumber)>>>);

impl FileStarts {
    fn lock(&self) -> MutexGuard<'_, Vec<(String, LineNumber)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, name: String, first: LineNumber) {
        self.lock().push((name, first));
    }

    /// Names a line or a byte, as in "line 12 (line 2 of b.txt)".
    pub(super) fn describe(&self, noun: &str, line: LineNumber) -> String {
        let starts = self.lock();
        match starts.iter().rfind(|(_, first)| *first <= line) {
            Some((name, first)) => {
                let in_file = line.0 - first.0 + 1;
                format!("{noun} {line} ({noun} {in_file} of {name})")
            }
            None => format!("{noun} {line}"),
        }
    }
}
