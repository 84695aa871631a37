//! The binary, against real pipes, signals and servers.
//!
//! A run may never be faster than its limits allow. It may be slower, up to the one generous bound
//! in `sandbox.rs`.
//!
//! Tests that need curl are ignored by default. Run them with `cargo test -- --include-ignored`.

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
