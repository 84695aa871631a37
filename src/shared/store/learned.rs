//! The form in which a store keeps the pace learned from feedback: a list of numbers.
//!
//! The list is [`MARK`] and then the bytes of a [`Learned`]. 0.2.0 wrote a list of its own there,
//! and takes one with this mark to hold nothing, so both can share a name.
//!
//! The bytes are those of 0.3.0: the search, an outage, and two times. What is known of a fixed
//! window follows them, where 0.3.0 does not read.

use std::time::Duration;

use super::offset::ClockOffset;
use crate::pace::{Learned, Time};

const MARK: [u64; 2] = [0, u64::MAX];

/// An outage as 0.3.0 stored it. None is written, and one that is read is dropped.
type Outage = (Time, Vec<u64>, Option<Time>, Option<Time>, Duration);

fn to_bytes(learned: &Learned) -> Vec<u8> {
    let Learned {
        search,
        last_start,
        next,
    } = learned;
    let fields = (search, None::<Outage>, last_start, next, search.window);
    postcard::to_stdvec(&fields).unwrap_or_default()
}

fn from_bytes(bytes: &[u8]) -> Option<Learned> {
    let (fields, rest) = postcard::take_from_bytes(bytes).ok()?;
    let (search, _, last_start, next): (_, Option<Outage>, _, _) = fields;
    let mut learned = Learned {
        search,
        last_start,
        next,
    };
    if !rest.is_empty() {
        learned.search.window = postcard::from_bytes(rest).ok()?;
    }
    Some(learned)
}

pub fn to_numbers(learned: &Learned, offset: ClockOffset) -> Vec<u64> {
    let mut learned = learned.clone();
    learned.convert_times(|time| offset.to_store(time));
    let numbers = to_bytes(&learned).into_iter().map(u64::from);
    MARK.into_iter().chain(numbers).collect()
}

pub fn from_numbers(numbers: &[u64], offset: ClockOffset) -> Option<Learned> {
    let mut learned = match numbers.strip_prefix(&MARK) {
        Some(numbers) => {
            let bytes: Vec<u8> = numbers.iter().map(|&number| number as u8).collect();
            from_bytes(&bytes)?
        }
        None => migrate(numbers)?,
    };
    learned.convert_times(|time| offset.to_local(time));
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

#[cfg(test)]
mod tests {
    use super::super::backend::Reading;
    use super::*;
    use crate::pace::{self, Feedback, Response};

    fn at(seconds: u64) -> Time {
        Time::ZERO + Duration::from_secs(seconds)
    }

    /// The offset of a process whose clock shows `local` when the store's shows 5,000 s.
    fn offset(local: u64) -> ClockOffset {
        ClockOffset::of(Reading {
            time: at(5000),
            asked: at(local),
            answered: at(local),
        })
    }

    /// A lowered pace, by a clock that shows `now`.
    fn slowed(now: u64) -> Learned {
        let mut learned = Learned::at_pace(2.5, at(now - 9));
        learned.start(1, None, at(now - 8));
        learned
    }

    #[test]
    fn a_process_with_another_clock_reads_what_was_stored() {
        let numbers = to_numbers(&slowed(100), offset(100));
        let read = from_numbers(&numbers, offset(700));
        assert_eq!(read, Some(slowed(700)));
    }

    #[test]
    fn a_window_that_is_closed_is_stored() {
        let closed = |now| {
            let mut learned = slowed(now);
            learned.learn(Feedback {
                started: at(now - 2),
                ended: at(now - 1),
                response: Response::Refused,
                outage: Some(pace::Outage::Throttling),
            });
            learned
        };
        assert_ne!(closed(100), slowed(100));
        let numbers = to_numbers(&closed(100), offset(100));
        assert_eq!(from_numbers(&numbers, offset(700)), Some(closed(700)));
    }

    /// The parts of a pace of 2.5 at 4,991 s in the layout of 0.3.0, and an outage to go between them.
    const SEARCH: &[u64] = &[
        3, 128, 236, 160, 246, 160, 145, 1, 0, 0, 0, 0, 0, 0, 4, 64, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
        0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
        0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    ];
    const OUTAGE: &[u64] = &[
        1, 128, 216, 181, 153, 157, 145, 1, 2, 7, 8, 1, 128, 236, 160, 246, 160, 145, 1, 0, 1, 0,
    ];
    const TIMES: &[u64] = &[128, 236, 160, 246, 160, 145, 1, 0];

    #[test]
    fn a_list_of_0_3_0_is_read_with_or_without_an_outage() {
        for outage in [&[0], OUTAGE] {
            let numbers = [&MARK, SEARCH, outage, TIMES].concat();
            assert_eq!(
                from_numbers(&numbers, offset(5000)),
                Some(Learned::at_pace(2.5, at(4991)))
            );
        }
    }

    #[test]
    fn a_list_begins_with_what_0_3_0_reads() {
        let numbers = to_numbers(&Learned::at_pace(2.5, at(4991)), offset(5000));
        assert!(numbers.starts_with(&[&MARK, SEARCH, &[0], TIMES].concat()));
    }

    #[test]
    fn the_pace_in_a_list_of_0_2_0_is_read() {
        let starts = [at(5001).0, 2, at(4980).0, 10, at(4990).0, 50];
        assert_eq!(from_numbers(&starts, offset(100)), None);

        let moments = [at(4990).0, 50, at(4995).0, 62];
        let figures = [3.0, 2.5, 150.0, 1.0, 40.0, 10.0].map(f64::to_bits);
        let numbers = [&starts[..], &moments, &figures].concat();
        let read = from_numbers(&numbers, offset(100)).unwrap();
        assert_eq!(read.pace(), Some(2.5));
        assert_eq!(read, Learned::at_pace(2.5, at(101)));
    }

    #[test]
    fn a_damaged_list_holds_nothing() {
        let numbers = [&MARK, SEARCH, &[0], TIMES].concat();
        for length in 0..numbers.len() {
            assert_eq!(from_numbers(&numbers[..length], offset(100)), None);
        }
        assert_eq!(from_numbers(&[1, u64::MAX, 1], offset(100)), None);
    }
}
