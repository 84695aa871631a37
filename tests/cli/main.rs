//! The binary, against real pipes, signals and servers.
//!
//! A run may never be faster than its limits allow. It may be slower, up to the one generous bound
//! in `sandbox.rs`.
//!
//! Tests that need a program such as curl or openssl are ignored by default. Run them with
//! `cargo test -- --include-ignored`.

mod api;
mod arguments;
mod batches;
#[cfg(target_os = "linux")]
mod closed_port;
mod commands;
mod completions;
mod continuing;
#[cfg(target_os = "linux")]
mod crashes;
mod curl;
mod docs;
mod dropped;
mod dry_run;
mod effects;
mod ending;
#[cfg(target_os = "linux")]
mod exact_bytes;
mod far_side;
mod fields;
mod forecast;
#[cfg(target_os = "linux")]
mod gaps;
mod give_up_after;
mod giving_up;
mod header;
mod identity;
#[cfg(target_os = "linux")]
mod job_control;
mod job_messages;
mod job_output;
mod meter;
#[cfg(target_os = "linux")]
mod neighbours;
mod outages;
mod pace_recovery;
mod patterns;
mod pieces;
mod pipe;
mod placeholders;
#[cfg(target_os = "linux")]
mod progress_line;
#[cfg(feature = "redis")]
#[path = "../support/proxy.rs"]
mod proxy;
mod queue_adding;
mod queue_folder;
mod queue_migration;
mod queue_service;
mod queue_worker;
mod queues;
#[cfg(target_os = "linux")]
mod reaching;
mod reader;
mod reading_out;
mod records;
#[cfg(feature = "redis")]
#[path = "../support/redis.rs"]
mod redis;
mod replies;
mod report;
#[cfg(target_os = "linux")]
mod restarts;
mod results;
mod resume;
#[cfg(target_os = "linux")]
mod resume_at_random;
mod resume_safety;
mod retry_on;
mod retry_rules;
mod sandbox;
#[path = "../support/server.rs"]
mod server;
mod settling;
mod shared;
mod shared_loss;
mod shared_migration;
mod shared_pause;
#[cfg(feature = "redis")]
mod shared_servers;
mod shared_timing;
mod slots;
#[cfg(target_os = "linux")]
mod slow_disk;
mod slowing;
mod steering;
mod steering_names;
#[cfg(target_os = "linux")]
mod stopping;
mod stores;
mod stream;
mod stress;
#[cfg(target_os = "linux")]
mod terminal;
mod throttled_if;
mod usage;
mod waiting;
mod waiting_jobs;
mod walkthroughs;
mod watching;
