//! The folders that a job moves through.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{JobId, Queue};
use crate::model::chunk::LineNumber;
use crate::os::clock;

const OK: &str = "ok";
pub const FOLDERS: [&str; 6] = ["waiting", "retrying", "running", "failed", "unknown", OK];

const SECONDS_IN_HOUR: u64 = 3600;

/// An hour since 1970. Jobs that succeeded are kept by the hour, so that they can be forgotten by
/// the hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hour(u64);

impl Hour {
    pub fn now() -> Self {
        Self(clock::since_1970().as_secs() / SECONDS_IN_HOUR)
    }

    /// Whether the whole of it is longer ago than `age`.
    pub fn is_older_than(self, age: Duration) -> bool {
        let hours_between = Self::now().0.saturating_sub(self.0).saturating_sub(1);
        Duration::from_secs(hours_between * SECONDS_IN_HOUR) >= age
    }

    /// The list of ids that takes the place of the hour's folder.
    pub fn list(self, queue: &Queue) -> PathBuf {
        Place::Ok(self).folder(queue).with_extension("ids")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Waiting,
    /// The job has been started before, and is to start again.
    Retrying,
    Running,
    Failed,
    Unknown,
    Ok(Hour),
}

impl Place {
    pub fn folder(self, queue: &Queue) -> PathBuf {
        match self {
            Self::Waiting => queue.file("waiting"),
            Self::Retrying => queue.file("retrying"),
            Self::Running => queue.file("running"),
            Self::Failed => queue.file("failed"),
            Self::Unknown => queue.file("unknown"),
            Self::Ok(Hour(hour)) => queue.file(OK).join(hour.to_string()),
        }
    }
}

/// The numbers that name the entries of a folder, in order. A folder that is not there has none.
fn numbers_in(folder: &Path, extension: &str) -> io::Result<Vec<u64>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut numbers = Vec::new();
    for entry in entries {
        let name = entry?.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(extension));
        numbers.extend(stem.and_then(number_named));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Reads a name that leaky can have given. A stray file `07` must not pass for a second job 7, and
/// no job has the id 0.
fn number_named(name: &str) -> Option<u64> {
    if name.starts_with(['0', '+']) {
        return None;
    }
    name.parse().ok()
}

impl Queue {
    pub(super) fn ids_in(&self, place: Place) -> io::Result<Vec<JobId>> {
        let numbers = numbers_in(&place.folder(self), "")?;
        Ok(numbers.into_iter().map(LineNumber).collect())
    }

    /// The waiting jobs up to the id `accepted`. A later file is being written, or was left by a
    /// producer that gave no receipt for it.
    pub(super) fn waiting_up_to(&self, accepted: u64) -> io::Result<Vec<JobId>> {
        let mut ids = self.ids_in(Place::Waiting)?;
        ids.retain(|id| id.0 <= accepted);
        Ok(ids)
    }

    /// The hours that still have a folder of jobs.
    pub(super) fn hours(&self) -> io::Result<Vec<Hour>> {
        let numbers = numbers_in(&self.file(OK), "")?;
        Ok(numbers.into_iter().map(Hour).collect())
    }

    /// The hours of which only a list of ids is left.
    pub(super) fn listed_hours(&self) -> io::Result<Vec<Hour>> {
        let numbers = numbers_in(&self.file(OK), ".ids")?;
        Ok(numbers.into_iter().map(Hour).collect())
    }

    /// Looks in the order in which jobs move, so that one is not missed while it does.
    pub(super) fn find(&self, id: JobId) -> io::Result<Option<Place>> {
        let holds_it = |place: &Place| self.path_of(*place, id).exists();
        // A job that is retried comes back to `running`, so that is looked at twice.
        let places = [
            Place::Waiting,
            Place::Running,
            Place::Retrying,
            Place::Running,
            Place::Failed,
            Place::Unknown,
        ];
        if let Some(place) = places.into_iter().find(holds_it) {
            return Ok(Some(place));
        }
        Ok(self.hours()?.into_iter().map(Place::Ok).find(holds_it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::framing::Framing;
    use crate::queue::{Entry, Feed, Producer};

    #[test]
    fn a_stray_file_does_not_repeat_a_job() {
        let folder = tempfile::tempdir().unwrap();
        let producer = Producer::open(folder.path()).unwrap();
        producer.add(&[b"job".to_vec()]).unwrap();
        let queue = Queue::open(folder.path()).unwrap();
        for name in ["0", "01", "+1"] {
            fs::write(Place::Waiting.folder(&queue).join(name), "").unwrap();
        }

        let mut feed = Feed::new(queue, Framing::Newline, None).unwrap();
        assert_eq!(feed.taken_before(), 0);
        assert!(matches!(feed.next().unwrap(), Some(Entry::Job(_))));
        assert!(feed.next().unwrap().is_none());
    }
}
