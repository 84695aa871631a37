//! Writes the two records that every line of a pipe gets: `accepted` and `released`.
//!
//! At a million lines a second, writing them through [`Record`](super::log_format::Record) would take
//! half a core. Consecutive records share all but their id and their line, so the rest is written
//! out once and then copied.

use std::time::Duration;

use serde::Serialize;

use crate::model::chunk::LineNumber;
use crate::text::spelling::seconds;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Accepted,
    Released,
}

/// The text that consecutive records have in common.
#[derive(Default)]
pub struct Passage {
    /// The stage that the text is for. There is none while the time has to be read again.
    stage: Option<Stage>,
    before_id: Vec<u8>,
    wait_in_millis: Option<u128>,
    wait_member: Vec<u8>,
}

impl Passage {
    pub fn is_at(&self, stage: Stage) -> bool {
        self.stage == Some(stage)
    }

    pub fn begin(&mut self, stage: Stage, time: &str) {
        let event = match stage {
            Stage::Accepted => "accepted",
            Stage::Released => "released",
        };
        self.stage = Some(stage);
        self.before_id.clear();
        write_member(&mut self.before_id, r#"{"event":"#, event);
        write_member(&mut self.before_id, r#","time":"#, time);
    }

    pub fn end(&mut self) {
        self.stage = None;
    }

    /// Sets how long the lines of the following records should wait. Released lines have no wait.
    pub fn set_wait(&mut self, wait: Option<Duration>) {
        let millis = wait.map(|wait| wait.as_millis());
        if millis == self.wait_in_millis {
            return;
        }
        self.wait_in_millis = millis;
        self.wait_member.clear();
        if let Some(wait) = wait {
            write_member(&mut self.wait_member, r#","wait":"#, &seconds(wait));
        }
    }

    /// Writes the record of one line. `bytes` is the line's length, if `excerpt` is not all of it.
    #[inline]
    pub fn write(&self, id: LineNumber, excerpt: &str, bytes: Option<u64>, buffer: &mut Vec<u8>) {
        buffer.extend_from_slice(&self.before_id);
        write_member(buffer, r#","id":"#, &id.0);
        buffer.extend_from_slice(&self.wait_member);
        write_member(buffer, r#","line":"#, excerpt);
        if let Some(bytes) = &bytes {
            write_member(buffer, r#","bytes":"#, bytes);
        }
        buffer.extend_from_slice(b"}\n");
    }
}

#[inline(always)]
fn write_member(buffer: &mut Vec<u8>, lead: &str, value: &(impl Serialize + ?Sized)) {
    buffer.extend_from_slice(lead.as_bytes());
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(buffer, value);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::log_format::{Kind, Record};

    #[test]
    fn a_passage_is_written_as_its_record_would_be() {
        let (time, line) = ("2027-01-02T10:00:00.000Z", "a \"b\"\t\u{e9}");
        let mut passage = Passage::default();
        for (stage, event, wait, bytes) in [
            (Stage::Accepted, Kind::Accepted, Some(1.25), Some(300)),
            (Stage::Accepted, Kind::Accepted, Some(0.0), None),
            (Stage::Released, Kind::Released, None, None),
        ] {
            let mut written = Vec::new();
            passage.begin(stage, time);
            passage.set_wait(wait.map(Duration::from_secs_f64));
            passage.write(LineNumber(7), line, bytes, &mut written);
            let record = Record {
                event,
                time,
                id: Some(7),
                wait,
                line: Some(line.into()),
                bytes,
                ..Record::default()
            };
            let expected = serde_json::to_string(&record).unwrap() + "\n";
            assert_eq!(String::from_utf8(written).unwrap(), expected);
        }
    }
}
