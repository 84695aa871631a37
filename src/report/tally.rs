//! The counts. Every line read ends up in exactly one of them.

use std::fmt::{self, Display};

use super::record::Summary;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Outcome};
use crate::model::exit::{InputEnd, Status};
use crate::model::loss::{Class, LossReason};

#[derive(Default)]
pub struct Tally {
    pub read: u64,
    pub delivered: u64,
    pub dropped: u64,
    pub refused: u64,
    pub failed: u64,
    pub undelivered: u64,
    pub blank: u64,
    pub done_earlier: u64,
    /// Known at the end, if there is a spill file.
    pub spilled: Option<u64>,
    pub overflowed: bool,
    pub left_unread: bool,
    pub bytes_read: u64,
    first_undelivered: Option<LineNumber>,
    /// The number of the last line that was delivered.
    pub last_delivered: u64,
}

impl Tally {
    #[inline]
    pub fn count(&mut self, event: Event) {
        match event {
            Event::Read(cost) => {
                self.read += cost.lines;
                self.bytes_read += cost.bytes;
            }
            Event::Released(lines) => self.deliver(lines),
            Event::Finished(job, &Outcome::SUCCESS) => self.deliver(&job.line),
            Event::Lost(lines, reason) => self.lose(lines, reason),
            _ => {}
        }
    }

    fn deliver(&mut self, chunk: &Chunk) {
        self.delivered += u64::from(chunk.count);
        self.last_delivered = self.last_delivered.max(chunk.end().0 - 1);
    }

    fn lose(&mut self, chunk: &Chunk, reason: LossReason) {
        let lines = u64::from(chunk.count);
        match reason.class() {
            Class::Dropped => self.dropped += lines,
            Class::Refused => self.refused += lines,
            Class::Failed => self.failed += lines,
            Class::Undelivered => self.undelivered += lines,
            Class::Skipped if reason == LossReason::Blank => self.blank += lines,
            Class::Skipped => self.done_earlier += lines,
        }
        self.overflowed |= reason == LossReason::Overflow;
        if reason.class() == Class::Undelivered {
            let earliest = self.first_undelivered.get_or_insert(chunk.first);
            *earliest = chunk.first.min(*earliest);
        }
        // Unread lines were counted as delivered when they were written.
        if reason == LossReason::Unread {
            self.left_unread = true;
            self.delivered -= lines;
            self.last_delivered = self.last_delivered.min(chunk.first.0 - 1);
        }
    }

    /// The lines whose end is known.
    pub fn settled(&self) -> u64 {
        let lost = self.dropped + self.refused + self.failed + self.undelivered;
        self.delivered + lost + self.blank + self.done_earlier
    }

    /// The status of a run that nothing stopped.
    pub fn status(&self) -> Status {
        if self.failed > 0 {
            Status::CommandFailed
        } else if self.overflowed || self.refused > 0 {
            Status::Rejected
        } else {
            Status::Success
        }
    }

    /// The first line that the end of the run kept from being delivered, if there is one.
    pub fn continue_at(&self, input: InputEnd) -> Option<u64> {
        match (self.first_undelivered, input) {
            (Some(line), _) => Some(line.0),
            (None, InputEnd::Complete) => None,
            (None, _) => Some(self.read + 1),
        }
    }

    pub fn summary(&self, input: InputEnd) -> Summary {
        Summary {
            read: self.read,
            delivered: self.delivered,
            dropped: self.dropped,
            refused: self.refused,
            failed: self.failed,
            undelivered: self.undelivered,
            skipped: self.blank + self.done_earlier,
            spilled: self.spilled.unwrap_or(0),
            input_complete: input == InputEnd::Complete,
            continue_at: self.continue_at(input),
        }
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.read == 1 { "" } else { "s" };
        write!(
            f,
            "{} line{plural} read: {} delivered",
            self.read, self.delivered
        )?;
        let others = [
            (self.dropped, "dropped"),
            (self.refused, "refused"),
            (self.failed, "failed"),
            (self.undelivered, "undelivered"),
            (self.done_earlier, "done earlier"),
            (self.blank, "blank"),
        ];
        for (count, name) in others.into_iter().filter(|&(count, _)| count > 0) {
            write!(f, ", {count} {name}")?;
        }
        self.spilled
            .map_or(Ok(()), |spilled| write!(f, "; {spilled} spilled"))
    }
}
