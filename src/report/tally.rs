//! The counts. Every line that is read ends up in exactly one of them.

use std::fmt::{self, Display};

use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::Event;
use crate::model::exit::{InputEnd, Status};
use crate::model::framing::Framing;
use crate::model::loss::{Class, LossReason};
use crate::pace::Cost;
use crate::records::log_format::Summary;
use crate::text::spelling;

#[derive(Default)]
pub struct Tally {
    framing: Framing,
    pub size_read: Cost,
    pub delivered: u64,
    pub bytes_delivered: u64,
    pub dropped: u64,
    pub refused: u64,
    pub failed: u64,
    pub undelivered: u64,
    pub blank: u64,
    pub done_earlier: u64,
    cancelled: u64,
    /// How many lines the spill file has got, if there is one. It is set when the run ends.
    pub spilled: Option<u64>,
    pub overflowed: bool,
    /// The far side of some key has stayed down.
    gave_up: bool,
    pub left_unread: bool,
    pub is_consumer_gone: bool,
    /// The first line that has not been read.
    pub next_unread: LineNumber,
    first_undelivered: Option<LineNumber>,
    /// No line with a higher number than this has been delivered.
    pub last_delivered: u64,
    /// Whether any line has left after one that follows it in the input.
    is_reordered: bool,
}

impl Tally {
    pub fn new(framing: Framing) -> Self {
        Self {
            framing,
            ..Self::default()
        }
    }

    pub fn is_stream(&self) -> bool {
        self.framing == Framing::Bytes
    }

    /// What is being counted: a line or a byte.
    pub fn noun(&self) -> &'static str {
        self.framing.noun()
    }

    pub fn count(&mut self, event: Event) {
        match event {
            Event::Read(size, next_unread) => {
                self.size_read += size;
                self.next_unread = self.next_unread.max(next_unread);
            }
            Event::Released(lines) => self.deliver(lines),
            Event::ConsumerGone => self.is_consumer_gone = true,
            Event::Succeeded(job) => self.deliver(&job.line),
            Event::Lost(lines, reason) => self.lose(lines, reason),
            _ => {}
        }
    }

    fn deliver(&mut self, chunk: &Chunk) {
        self.delivered += u64::from(chunk.count);
        self.bytes_delivered += chunk.bytes.len() as u64;
        self.is_reordered |= chunk.first.0 <= self.last_delivered;
        self.last_delivered = self.last_delivered.max(chunk.end().0 - 1);
    }

    fn lose(&mut self, chunk: &Chunk, reason: LossReason) {
        let lines = u64::from(chunk.count);
        match reason.class() {
            Class::Dropped => self.dropped += lines,
            Class::Refused => self.refused += lines,
            Class::Failed => self.failed += lines,
            Class::Skipped if reason == LossReason::Blank => self.blank += lines,
            Class::Skipped if reason == LossReason::Cancelled => self.cancelled += lines,
            // The job is counted when it is read again.
            Class::Skipped if reason == LossReason::Superseded => self.size_read -= chunk.size(),
            Class::Skipped => self.done_earlier += lines,
            Class::Undelivered => {
                self.undelivered += lines;
                let earliest = self.first_undelivered.get_or_insert(chunk.first);
                *earliest = chunk.first.min(*earliest);
            }
        }
        self.gave_up |= reason == LossReason::FarSideDown;
        self.overflowed |= reason == LossReason::Overflow;
        // Unread lines were counted as delivered when they were written.
        if reason == LossReason::Unread {
            self.left_unread = true;
            self.delivered -= lines;
            self.bytes_delivered -= chunk.bytes.len() as u64;
            if !self.is_reordered {
                self.last_delivered = self.last_delivered.min(chunk.first.0 - 1);
            }
        }
    }

    /// How many lines have been delivered, lost or skipped.
    pub fn finished(&self) -> u64 {
        let lost = self.dropped + self.refused + self.failed + self.undelivered;
        self.delivered + lost + self.blank + self.done_earlier + self.cancelled
    }

    /// The status of a run that nothing stopped.
    pub fn status(&self, input: InputEnd) -> Status {
        if input == InputEnd::Failed {
            Status::Error
        } else if input == InputEnd::Refused {
            Status::Usage
        } else if self.failed > 0 || self.gave_up {
            Status::CommandFailed
        } else if self.overflowed || self.refused > 0 {
            Status::Rejected
        } else {
            Status::Success
        }
    }

    /// The first line that the end of the run kept from being delivered, if there is one.
    pub fn continue_at(&self, input: InputEnd) -> Option<LineNumber> {
        match (self.first_undelivered, input) {
            (Some(line), _) => Some(line),
            (None, InputEnd::Complete) => None,
            (None, _) => Some(self.next_unread),
        }
    }

    pub fn summary(&self, input: InputEnd) -> Summary {
        Summary {
            read: self.size_read.lines,
            delivered: self.delivered,
            dropped: self.dropped,
            refused: self.refused,
            failed: self.failed,
            undelivered: self.undelivered,
            skipped: self.blank + self.done_earlier + self.cancelled,
            spilled: self.spilled.unwrap_or(0),
            input_complete: input == InputEnd::Complete,
            continue_at: self.continue_at(input).map(|line| line.0),
        }
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let read = spelling::count(self.size_read.lines, self.noun());
        write!(f, "{read} read: {} delivered", self.delivered)?;
        let others = [
            (self.dropped, "dropped"),
            (self.refused, "refused"),
            (self.failed, "failed"),
            (self.undelivered, "undelivered"),
            (self.done_earlier, "done earlier"),
            (self.cancelled, "cancelled"),
            (self.blank, "blank"),
        ];
        for (count, name) in others {
            if count > 0 {
                write!(f, ", {count} {name}")?;
            }
        }
        if let Some(spilled) = self.spilled {
            write!(f, "; {spilled} spilled")?;
        }
        Ok(())
    }
}
