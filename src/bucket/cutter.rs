//! Lets a long line leave in pieces, so that a limit in bytes holds within the line too.
//!
//! The pieces count only against the common limits in bytes. The last piece ends the line, and
//! carries the rest of its cost. No other line leaves in between.

use std::collections::BTreeMap;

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

pub struct Cutter<T> {
    pub cutting: Cutting,
    /// What is left of the line that has begun to leave.
    pub rest: Option<T>,
}

impl<T: Item> Cutter<T> {
    pub fn new(cutting: Cutting) -> Self {
        Self {
            cutting,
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
