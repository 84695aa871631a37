//! The reader's work when its source is a queue.

use anyhow::Result;

use super::Reader;
use crate::bucket::Arrival;
use crate::model::exit::InputEnd;
use crate::model::item::Item;
use crate::queue::{Entry, Feed};
use crate::table::Row;

/// Jobs are sent on in groups of at most this many, so that the first does not wait for the rest.
const MOST_JOBS: u64 = 64;
const MOST_BYTES: usize = 1 << 20;

impl<T: Item> Reader<T> {
    pub(super) fn read_queue(&mut self, mut feed: Feed) -> Result<InputEnd> {
        loop {
            let room = self.links.inlet.wait_for_room();
            if self.links.inlet.is_closed() {
                return Ok(InputEnd::Cut);
            }
            if self.send_group(&mut feed, room.min(MOST_JOBS))? {
                continue;
            }
            match feed.doorbell() {
                Some(doorbell) => self.wait_until_readable(doorbell),
                None => return Ok(InputEnd::Complete),
            };
        }
    }

    /// Returns whether the feed may have more at once.
    fn send_group(&mut self, feed: &mut Feed, most: u64) -> Result<bool> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let mut has_more = true;
        while has_more && (rows.len() as u64) < most && bytes < MOST_BYTES {
            match feed.next()? {
                Some(Entry::Job(line)) => {
                    bytes += line.bytes.len();
                    rows.push(Row::Lines(line));
                }
                Some(Entry::Lost(line, reason)) => self.links.send(Arrival {
                    items: Vec::new(),
                    rejected: vec![(line, reason)],
                }),
                None => has_more = false,
            }
        }
        if !rows.is_empty() {
            self.labeler.label(rows, &self.links)?;
        }
        Ok(has_more)
    }
}
