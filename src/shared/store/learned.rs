//! The form in which a store keeps what the far side has taught: a list of numbers.
//!
//! The list is [`MARK`] and then the bytes of a [`Learned`]. 0.2.0 wrote a list of its own there,
//! and takes one with this mark to hold nothing, so both can share a name.

use super::offset::Offset;
use crate::pace::{Learned, Time};

const MARK: [u64; 2] = [0, u64::MAX];

pub fn to_numbers(learned: &Learned, offset: Offset) -> Vec<u64> {
    let mut learned = learned.clone();
    learned.convert_times(|time| offset.to_theirs(time));
    let bytes = postcard::to_stdvec(&learned).unwrap_or_default();
    let numbers = bytes.into_iter().map(u64::from);
    MARK.into_iter().chain(numbers).collect()
}

pub fn from_numbers(numbers: &[u64], offset: Offset) -> Option<Learned> {
    let mut learned = match numbers.strip_prefix(&MARK) {
        Some(numbers) => {
            let bytes: Vec<u8> = numbers.iter().map(|&number| number as u8).collect();
            postcard::from_bytes(&bytes).ok()?
        }
        None => migrate(numbers)?,
    };
    learned.convert_times(|time| offset.to_ours(time));
    Some(learned)
}

/// Reads the list of 0.2.0: the time of the next start, a count of pairs, and those pairs. If the
/// pace was lowered, ten numbers follow, of which the sixth is that pace.
fn migrate(numbers: &[u64]) -> Option<Learned> {
    let [next, pairs, rest @ ..] = numbers else {
        return None;
    };
    let slowdown = rest.get(usize::try_from(*pairs).ok()?.checked_mul(2)?..)?;
    let pace = f64::from_bits(*slowdown.get(5)?);
    Some(Learned::at_pace(pace, Time(*next)))
}
