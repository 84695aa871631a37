//! What earlier runs have done, and what of that may be repeated.

pub mod history;
pub mod policy;
pub mod replay;
