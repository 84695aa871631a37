//! What travels from the reader to the sink: a chunk of plain lines, or a single job.

use bytes::Bytes;

use super::chunk::Chunk;
use super::job::Job;
use crate::pace::{Charge, Cost, Key};

/// Consecutive lines that the limits treat alike.
pub trait Item: Clone + Send + 'static {
    fn chunk(&self) -> &Chunk;

    fn chunk_mut(&mut self) -> &mut Chunk;

    fn key(&self) -> Key {
        Key::default()
    }

    /// The item as a job, which is how the journal records it.
    fn to_job(&self) -> Job {
        Job::new(self.chunk().clone())
    }

    /// How many times a command has been started for it.
    fn attempts(&self) -> u16 {
        0
    }

    fn cost(&self) -> Cost {
        self.chunk().size()
    }

    fn charge(&self) -> Charge {
        Charge::new(self.key(), self.cost())
    }

    /// What the first line would be charged.
    fn first_charge(&self) -> Charge {
        Charge::new(self.key(), self.cost_of(1))
    }

    /// The cost of the first `lines` lines.
    fn cost_of(&self, lines: u64) -> Cost {
        self.chunk().size_of(lines)
    }

    /// The cost of as many whole lines as fit in `room`, if any do.
    fn part_within(&self, room: Cost) -> Option<Cost> {
        if self.cost().fits(room) {
            return Some(self.cost());
        }
        let part = self.chunk().size_within(room);
        (self.chunk().count > 1 && part.lines > 0).then_some(part)
    }

    /// The bytes that are written for it.
    fn output(&self) -> &[u8] {
        &self.chunk().bytes
    }

    /// Cuts this many bytes off the front of a line, if it is of a kind that can be cut.
    fn cut_piece(&mut self, _bytes: u64) -> Option<Self> {
        None
    }

    /// Whether this is a piece of a line, other than the first.
    fn has_begun(&self) -> bool {
        false
    }

    /// Makes a piece of a line stand for all the rest of that line.
    fn extend_to_end(&mut self) {}

    /// Removes the first lines, which have been measured as `part`. Some lines must remain.
    fn split_front(&mut self, part: Cost) -> Self {
        let mut front = self.clone();
        *front.chunk_mut() = self.chunk_mut().split_to(part);
        front
    }
}

impl Item for Chunk {
    fn chunk(&self) -> &Chunk {
        self
    }

    fn chunk_mut(&mut self) -> &mut Chunk {
        self
    }
}

pub fn total_cost<'a, T: Item>(items: impl IntoIterator<Item = &'a T>) -> Cost {
    items.into_iter().map(Item::cost).sum()
}

/// The bytes of several items in one buffer.
pub fn join<T: Item>(items: &[T]) -> Bytes {
    if let [item] = items {
        return item.chunk().bytes.slice_ref(item.output());
    }
    let mut joined = Vec::with_capacity(total_cost(items).bytes as usize);
    for item in items {
        joined.extend_from_slice(item.output());
    }
    joined.into()
}

/// Copies lines out of the read buffers that they point into. A few lines that outlive their
/// neighbours would otherwise keep a whole buffer alive each.
pub fn compact<'a, T: Item>(items: impl Iterator<Item = &'a mut T>) {
    // A chunk of this size fills a good part of its buffer, so it is left alone. Copying no more than this
    // at a time lets the old buffers be freed along the way.
    const LARGE: usize = 32 << 10;

    let mut group = Vec::new();
    let mut copy = Vec::new();
    for item in items {
        let bytes = &mut item.chunk_mut().bytes;
        if bytes.len() >= LARGE {
            continue;
        }
        copy.extend_from_slice(bytes);
        group.push(bytes);
        if copy.len() >= LARGE {
            point_into(&copy, &mut group);
            copy.clear();
        }
    }
    point_into(&copy, &mut group);
}

fn point_into(copy: &[u8], group: &mut Vec<&mut Bytes>) {
    let mut buffer = Bytes::copy_from_slice(copy);
    for bytes in group.drain(..) {
        *bytes = buffer.split_to(bytes.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::chunk::LineNumber;
    use crate::model::framing::Framing;

    #[test]
    fn compacted_lines_keep_their_bytes_and_let_go_of_their_buffer() {
        let text: String = (0..400_000).map(|n| format!("{n:07}\n")).collect();
        let buffer = Bytes::from(text);
        let line = |n: usize| {
            Chunk::new(
                buffer.slice(n * 8..n * 8 + 8),
                LineNumber(1),
                Framing::Newline,
            )
        };
        let mut lines: Vec<_> = (0..400_000).step_by(7).map(line).collect();
        let before = join(&lines);
        compact(lines.iter_mut());
        assert!(join(&lines) == before);
        assert!(buffer.is_unique());
    }
}
