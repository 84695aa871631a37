//! The plain bucket: lines wait in the channel, and the writer holds only those at its head.

use super::{BatchBuilder, Bucket, KeySlots, LineQueue, Outlet};
use crate::model::event::Observer;
use crate::model::exit::InputEnd;
use crate::model::item::Item;
use crate::pace::{Cost, Key, Time};

pub struct Fifo<T> {
    channel: Outlet<T>,
    head: LineQueue<T>,
    /// What has left the bucket but still counts against its capacity, such as retries.
    elsewhere: Cost,
}

impl<T: Item> Fifo<T> {
    pub fn new(channel: Outlet<T>) -> Self {
        Self {
            channel,
            head: LineQueue::default(),
            elsewhere: Cost::default(),
        }
    }

    /// Whether to take another message from the channel. Lines that trickle in take a message each,
    /// and can fill the channel before the bucket is full. The head then grows to make way for
    /// more.
    fn wants_message(&self) -> bool {
        self.head.is_empty() || self.channel.is_full()
    }
}

impl<T: Item> Bucket<T> for Fifo<T> {
    fn fill(&mut self, batch: &mut BatchBuilder<T>, observer: &mut dyn Observer) {
        batch.take_in_order(&mut self.head);
        while self.wants_message()
            && let Some(items) = self.channel.receive(observer)
        {
            self.head.extend(items);
            batch.take_in_order(&mut self.head);
            if !batch.is_open() {
                break;
            }
        }
        self.channel
            .update(self.head.load() + self.elsewhere, batch);
        if self.wants_message() && !self.channel.is_empty() {
            batch.wake_at_once();
        }
    }

    fn put_back(&mut self, item: T) {
        self.head.push_front(item);
    }

    fn set_held_elsewhere(&mut self, waiting: Cost) {
        self.elsewhere = waiting;
    }

    fn next(&self) -> Option<&T> {
        self.head.front()
    }

    fn upcoming(&self, most: usize, _: usize) -> Vec<&T> {
        (0..most).map_while(|index| self.head.get(index)).collect()
    }

    fn waiting(&self) -> u64 {
        self.channel.waiting()
    }

    fn is_empty(&self) -> bool {
        self.head.is_empty() && self.channel.is_empty()
    }

    /// No line in a plain bucket has a key.
    fn lines_of(&self, _: Key) -> u64 {
        0
    }

    fn has_line_with_slot(&self, _: &KeySlots, _: Time) -> bool {
        !self.is_empty()
    }

    fn take_key(&mut self, _: Key) -> Vec<T> {
        Vec::new()
    }

    fn awaits_reader(&self) -> bool {
        self.channel.awaits_reader()
    }

    fn is_finished(&self) -> bool {
        self.head.is_empty() && self.channel.has_ended()
    }

    fn close(&mut self, observer: &mut dyn Observer) -> (Vec<T>, InputEnd) {
        let mut left = self.head.take_all();
        let end = self.channel.drain(&mut left, observer);
        (left, end)
    }
}
