//! The form in which a shared store keeps what has been learned: a list of numbers.
//!
//! It holds the time of the next start, the number of marks, and each mark's time and count. If
//! there is a slowdown, its two moments follow, each as a time and a count, and then the bits of its
//! six figures.

use super::starts::Starts;
use super::{Evidence, Learned, Slowdown};
use crate::pace::Time;

impl Learned {
    /// Its stored form, with each time passed through `convert`.
    pub fn to_numbers(&self, convert: impl Fn(Time) -> Time) -> Vec<u64> {
        let mut numbers = vec![convert(self.next).0, self.starts.marks.len() as u64];
        for &(time, count) in &self.starts.marks {
            numbers.extend([convert(time).0, count]);
        }
        let Some(slowdown) = &self.slowdown else {
            return numbers;
        };
        for (time, count) in [(slowdown.at, slowdown.starts), slowdown.last_refusal] {
            numbers.extend([convert(time).0, count]);
        }
        let figures = [
            slowdown.first_pace,
            slowdown.pace,
            slowdown.stay,
            slowdown.floor,
            slowdown.evidence.lines,
            slowdown.evidence.seconds,
        ];
        numbers.extend(figures.map(f64::to_bits));
        numbers
    }

    pub fn from_numbers(numbers: &[u64], convert: impl Fn(Time) -> Time) -> Option<Self> {
        let [next, marks, rest @ ..] = numbers else {
            return None;
        };
        let (marks, rest) = rest.split_at_checked(usize::try_from(*marks).ok()?.checked_mul(2)?)?;
        let marks = marks
            .chunks_exact(2)
            .map(|mark| (convert(Time(mark[0])), mark[1]))
            .collect();
        let mut learned = Self {
            starts: Starts { marks },
            next: convert(Time(*next)),
            slowdown: None,
        };
        if let [at, starts, refused_at, refused_starts, ref figures @ ..] = *rest {
            let [first_pace, pace, stay, floor, lines, seconds] =
                <[u64; 6]>::try_from(figures).ok()?.map(f64::from_bits);
            let last_refusal = (convert(Time(refused_at)), refused_starts);
            learned.slowdown = Some(Slowdown {
                at: convert(Time(at)),
                starts,
                first_pace,
                pace,
                stay,
                floor,
                evidence: Evidence { lines, seconds },
                last_refusal,
            });
        }
        Some(learned)
    }
}
