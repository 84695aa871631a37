//! Reads a file as rows: lines or CSV records, below a header if there is one.
//!
//! [`Rows`] is the only reader. A run, the checks before it, the spill file and `leaky add` all
//! use it, so they cannot disagree about where a row ends or which one is the header.

mod columns;
mod csv;
mod framer;
mod header;
mod line_ends;
mod records;
mod rows;
mod search;
mod signature;
#[cfg(test)]
mod tests;

pub use columns::{Columns, likely_delimiter};
pub use header::{Header, Headers, Table};
pub use rows::{FollowedBy, READ_SIZE, Row, Rows, TooLong};
pub use search::{NamedBy, OutputHeader, Requirements, WantedColumn};
