//! The binary, against real pipes, signals and servers.
//!
//! Timing is asserted only as "not sooner than". A time limit is there to catch a hang.

mod commands;
mod docs;
mod ending;
mod fields;
mod pipe;
mod reader;
#[cfg(feature = "redis")]
#[path = "../support/redis.rs"]
mod redis;
mod report;
mod resume;
mod sandbox;
mod server;
mod shared;
mod usage;
