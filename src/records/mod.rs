//! The files that a run appends to: the log, the results and the spill file.

pub mod append;
pub mod kept;
pub mod log;
pub mod log_format;
pub mod log_reader;
pub mod results;
pub mod spill;
