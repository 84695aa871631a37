//! How lines leave the bucket: whole or in pieces, and into which job slots.
//!
//! A long line leaves in pieces so that a limit in bytes holds within the line too. The pieces
//! count only against the common limits in bytes. The last piece ends the line, and
//! carries the rest of its cost. No other line leaves in between.

use std::collections::BTreeMap;

use super::KeySlots;
use crate::model::item::Item;
use crate::pace::{Limit, Scope, Unit};

/// Whether lines may be cut. A command has to get its line whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cutting {
    Never,
    LongLines,
}

/// Whether long lines leave in pieces for the sake of a rate with this limit.
pub fn is_cut_for(limit: &Limit) -> bool {
    (limit.unit, limit.scope) == (Unit::Bytes, Scope::Common)
}

/// How a sink takes its lines, throughout a run.
#[derive(Clone)]
pub struct OutputMode {
    pub cutting: Cutting,
    /// Commands for lines with keys share their job slots among the keys.
    pub slots: Option<KeySlots>,
}

impl OutputMode {
    /// Any line is taken whole, whatever its key.
    pub const PLAIN: Self = Self {
        cutting: Cutting::Never,
        slots: None,
    };
}

/// What is kept from one batch to the next.
pub struct OutputState<T> {
    pub cutting: Cutting,
    pub slots: Option<KeySlots>,
    /// What is left of the line that has begun to leave.
    pub rest: Option<T>,
}

impl<T: Item> OutputState<T> {
    pub fn new(OutputMode { cutting, slots }: OutputMode) -> Self {
        Self {
            cutting,
            slots,
            rest: None,
        }
    }

    /// Takes back items that did not leave after all, the last of each line first. Returns those
    /// lines of which nothing has left, whole again.
    pub fn rejoin(&mut self, items: Vec<T>) -> Vec<T> {
        let mut begun = BTreeMap::new();
        begun.extend(self.rest.take().map(|rest| (rest.chunk().first, rest)));
        let mut whole = Vec::new();
        for mut item in items {
            item.extend_to_end();
            if item.has_begun() {
                begun.insert(item.chunk().first, item);
            } else {
                begun.remove(&item.chunk().first);
                whole.push(item);
            }
        }
        self.rest = begun.into_values().next();
        whole
    }
}
