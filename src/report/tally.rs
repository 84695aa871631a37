//! The counts. Every line read ends up in exactly one of them.

use std::fmt::{self, Display};

use crate::model::chunk::{LineNumber, Run};
use crate::model::event::{Event, Outcome};
use crate::model::exit::Status;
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
    last_delivered: u64,
}

impl Tally {
    #[inline]
    pub fn count(&mut self, event: Event) {
        match event {
            Event::Read(cost) => {
                self.read += cost.lines;
                self.bytes_read += cost.bytes;
            }
            Event::Released(run) | Event::Finished(run, &Outcome::SUCCESS) => {
                self.delivered += u64::from(run.count);
                self.last_delivered = self.last_delivered.max(run.end().0 - 1);
            }
            Event::Lost(run, reason) => self.lose(run, reason),
            Event::Paused(_) | Event::Accepted(..) | Event::Started(_) | Event::Finished(..) => {}
        }
    }

    fn lose(&mut self, run: &Run, reason: LossReason) {
        let lines = u64::from(run.count);
        *match reason.class() {
            Class::Dropped => &mut self.dropped,
            Class::Refused => &mut self.refused,
            Class::Failed => &mut self.failed,
            Class::Undelivered => &mut self.undelivered,
            Class::Skipped if reason == LossReason::Blank => &mut self.blank,
            Class::Skipped => &mut self.done_earlier,
        } += lines;
        self.overflowed |= reason == LossReason::Overflow;
        if reason.class() == Class::Undelivered {
            self.first_undelivered = self.first_undelivered.into_iter().chain([run.first]).min();
        }
        // It was counted as delivered when it was written.
        if reason == LossReason::Unread {
            self.left_unread = true;
            self.delivered -= lines;
            self.last_delivered = self.last_delivered.min(run.first.0 - 1);
        }
    }

    /// The lines whose end is known.
    pub fn settled(&self) -> u64 {
        let lost = self.dropped + self.refused + self.failed + self.undelivered;
        self.delivered + lost + self.blank + self.done_earlier
    }

    /// The status of a run that nothing stopped.
    pub fn status(&self) -> Status {
        match () {
            () if self.failed > 0 => Status::CommandFailed,
            () if self.overflowed || self.refused > 0 => Status::Rejected,
            () => Status::Success,
        }
    }

    /// The first line that the end of the run kept from being delivered, if there is one.
    pub fn continue_at(&self, input_complete: bool) -> Option<u64> {
        self.first_undelivered
            .map(|line| line.0)
            .or((!input_complete).then_some(self.read + 1))
    }

    pub fn how_to_continue(&self, input_complete: bool, resumable: bool) -> String {
        let input = if input_complete {
            "the input was read to its end"
        } else {
            "the input was not read to its end"
        };
        let Some(line) = self.continue_at(input_complete) else {
            return input.into();
        };
        let mut text = format!("{input}; continue at line {line}");
        if self.last_delivered > line {
            text += " (some later lines were delivered)";
        }
        if resumable {
            text += ", by running again with --resume";
        } else if self.undelivered > 0 && self.spilled >= Some(self.undelivered) {
            text += ", or with the spilled lines";
            if !input_complete {
                text += &format!(" and then line {}", self.read + 1);
            }
        }
        text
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
