//! Gives the reader a queue's jobs, in the order of their ids.

use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind;

use anyhow::Result;

use super::counter::Counter;
use super::doorbell::Doorbell;
use super::job_file::JobFile;
use super::place::Place;
use super::{ACCEPTED, JobId, Queue};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::framing::Framing;
use crate::model::loss::LossReason;

/// How many new ids are noted at a time.
const MOST_AT_ONCE: u64 = 1 << 16;

pub enum Entry {
    Job(Chunk),
    /// A job that will not run, and has to be reported.
    Lost(Chunk, LossReason),
}

pub struct Feed {
    queue: Queue,
    framing: Framing,
    accepted: Counter,
    /// The jobs that are known of but have not been given out.
    unread: VecDeque<(JobId, Place)>,
    /// The highest id that is known of.
    last: u64,
    /// A feed without one ends with the jobs that were there at its start.
    doorbell: Option<Doorbell>,
}

impl Feed {
    /// Begins with the jobs that are waiting now.
    pub(super) fn new(queue: Queue, framing: Framing, doorbell: Option<Doorbell>) -> Result<Self> {
        let accepted = Counter::open(&queue.file(ACCEPTED))?;
        let last = accepted.get()?;
        let mut feed = Self {
            queue,
            framing,
            accepted,
            unread: VecDeque::new(),
            last,
            doorbell,
        };
        feed.include(feed.queue.waiting_up_to(last)?, Place::Waiting);
        feed.include(feed.queue.ids_in(Place::Retrying)?, Place::Retrying);
        Ok(feed)
    }

    pub(super) fn include(&mut self, ids: Vec<JobId>, place: Place) {
        self.unread.extend(ids.into_iter().map(|id| (id, place)));
        self.unread.make_contiguous().sort_by_key(|&(id, _)| id);
    }

    /// How many jobs had left `waiting` when the feed began.
    pub(super) fn taken_before(&self) -> u64 {
        let places = self.unread.iter().map(|&(_, place)| place);
        let waiting = places.filter(|&place| place == Place::Waiting).count();
        self.last - waiting as u64
    }

    /// The file that becomes readable when more jobs have come.
    pub fn doorbell(&self) -> Option<&File> {
        self.doorbell.as_ref().map(|doorbell| &doorbell.fifo)
    }

    /// Gives the next job, if one is there now.
    pub fn next(&mut self) -> Result<Option<Entry>> {
        loop {
            if self.unread.is_empty() {
                self.look_for_more()?;
            }
            let Some((id, place)) = self.unread.pop_front() else {
                return Ok(None);
            };
            let line = match JobFile::read(&self.queue.path_of(place, id)) {
                Ok(file) => file.line,
                // A lack of descriptors or memory is no fault of the job.
                Err(error) if is_shortage(&error) => return Err(error.into()),
                // A job that was deleted from `waiting` is reported, so that it counts as taken.
                Err(error) if error.kind() == ErrorKind::NotFound && place != Place::Waiting => {
                    continue;
                }
                Err(_) => None,
            };
            return Ok(Some(self.entry(id, place, line)));
        }
    }

    fn look_for_more(&mut self) -> Result<()> {
        let Some(doorbell) = &self.doorbell else {
            return Ok(());
        };
        doorbell.silence();
        let accepted = self.accepted.get()?;
        if accepted > self.last {
            // An id must be safe from a power cut before a command sees it, or it could be reused.
            self.accepted.file.sync_data()?;
            let last = accepted.min(self.last + MOST_AT_ONCE);
            let ids = (self.last + 1..=last).map(LineNumber);
            self.unread.extend(ids.map(|id| (id, Place::Waiting)));
            self.last = last;
        }
        Ok(())
    }

    fn entry(&self, id: JobId, place: Place, line: Option<Vec<u8>>) -> Entry {
        let chunk = |mut line: Vec<u8>| {
            line.extend(self.framing.terminator());
            Chunk::new(line.into(), id, self.framing)
        };
        match (line, place) {
            (None, _) => Entry::Lost(chunk(Vec::new()), LossReason::Damaged),
            (Some(line), Place::Unknown) => Entry::Lost(chunk(line), LossReason::OutcomeUnknown),
            (Some(line), _) => Entry::Job(chunk(line)),
        }
    }
}

fn is_shortage(error: &std::io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)
    )
}
