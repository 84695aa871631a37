//! What limits count.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Index, IndexMut, Sub, SubAssign};

use serde::{Deserialize, Serialize};

/// Points are counted in millionths, so that a fractional cost needs no floating point.
pub const POINT: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Unit {
    Lines,
    Bytes,
    /// The number that `--cost` finds.
    Points,
}

/// An amount in every unit: what some lines cost, or what there is room for. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub lines: u64,
    pub bytes: u64,
    pub points: u64,
}

impl Cost {
    pub const UNLIMITED: Self = Self {
        lines: u64::MAX,
        bytes: u64::MAX,
        points: u64::MAX,
    };

    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            lines: combine(self.lines, other.lines),
            bytes: combine(self.bytes, other.bytes),
            points: combine(self.points, other.points),
        }
    }

    pub fn times(self, factor: u64) -> Self {
        self.zip(self, |amount, _| amount.saturating_mul(factor))
    }

    /// The smaller amount in each unit.
    pub fn least(self, other: Self) -> Self {
        self.zip(other, u64::min)
    }

    pub fn fits(self, room: Self) -> bool {
        self.least(room) == self
    }
}

impl Index<Unit> for Cost {
    type Output = u64;
    fn index(&self, unit: Unit) -> &u64 {
        match unit {
            Unit::Lines => &self.lines,
            Unit::Bytes => &self.bytes,
            Unit::Points => &self.points,
        }
    }
}

impl IndexMut<Unit> for Cost {
    fn index_mut(&mut self, unit: Unit) -> &mut u64 {
        match unit {
            Unit::Lines => &mut self.lines,
            Unit::Bytes => &mut self.bytes,
            Unit::Points => &mut self.points,
        }
    }
}

impl Add for Cost {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Cost {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Cost {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Add::add)
    }
}
