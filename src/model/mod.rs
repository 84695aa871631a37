//! What every stage speaks of: lines, and what happens to them.

pub mod chunk;
pub mod digest;
pub mod event;
pub mod exit;
pub mod framing;
pub mod history;
pub mod item;
pub mod job;
pub mod jobs;
pub mod loss;
pub mod retry;
pub mod secret;
pub mod snapshot;
pub mod spelling;
