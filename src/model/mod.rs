//! The types that all stages share: lines, jobs, and what happens to them.

pub mod caps;
pub mod cause;
pub mod chunk;
pub mod digest;
pub mod event;
pub mod exit;
pub mod framing;
pub mod item;
pub mod job;
pub mod loss;
pub mod outcome;
