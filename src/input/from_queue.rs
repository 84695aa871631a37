//! The reader's work when its source is a queue.

use anyhow::Result;
use rustix::event::{PollFd, PollFlags};

use super::Reader;
use crate::bucket::Arrival;
use crate::journal::queue::Feed;
use crate::model::exit::InputEnd;
use crate::model::item::Item;

impl<T: Item> Reader<'_, T> {
    pub(super) fn read_queue(&mut self, mut feed: Feed) -> Result<InputEnd> {
        loop {
            self.links.wait_for_room();
            if self.links.inlet.is_closed() {
                return Ok(InputEnd::Cut);
            }
            let fed = feed.next()?;
            if !fed.lost.is_empty() {
                self.links.send(Arrival {
                    items: Vec::new(),
                    rejected: fed.lost,
                });
            }
            if !fed.jobs.is_empty() {
                self.labeler.label_jobs(fed.jobs, self.links);
            }
            if fed.has_more {
                continue;
            }
            let Some((doorbell, look_at)) = feed.doorbell() else {
                return Ok(InputEnd::Complete);
            };
            // A verb may have cancelled a retry, or the last job that `--drain` waits for.
            self.links.writer.wake();
            let mut poll_fds = vec![PollFd::new(doorbell, PollFlags::IN)];
            self.links.waker.sleep(&mut poll_fds, look_at);
        }
    }
}
