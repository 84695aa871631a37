//! Runs the release binary beside its peers and prints one table. The method is in ../README.md.
//!
//! `cargo bench -- pace speed` runs only the sections named.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod adaptive;
#[cfg(target_os = "linux")]
mod batch;
mod bench;
#[cfg(target_os = "linux")]
mod bytes;
#[cfg(target_os = "linux")]
mod disk;
#[cfg(target_os = "linux")]
mod distant;
mod jobs;
mod nginx;
#[cfg(target_os = "linux")]
mod pace;
#[path = "../../tests/support/proxy.rs"]
mod proxy;
mod queue;
#[path = "../../tests/support/redis.rs"]
#[allow(dead_code)]
mod redis;
#[cfg(target_os = "linux")]
mod results;
#[path = "../../tests/support/server.rs"]
#[allow(dead_code)]
mod server;
mod speed;
#[cfg(target_os = "linux")]
mod stamps;
mod steering;

use self::bench::Bench;

type Section = fn(&Bench);

const SECTIONS: &[(&str, Section)] = &[
    #[cfg(target_os = "linux")]
    ("pace", pace::rates),
    #[cfg(target_os = "linux")]
    ("cpu", pace::cpu),
    #[cfg(target_os = "linux")]
    ("memory", pace::memory),
    #[cfg(target_os = "linux")]
    ("bytes", bytes::all),
    ("speed", speed::plain),
    ("fields", speed::fields),
    ("nginx", jobs::nginx),
    ("adaptive", adaptive::all),
    ("commands", jobs::starts),
    #[cfg(target_os = "linux")]
    ("batch", batch::all),
    #[cfg(target_os = "linux")]
    ("shared", pace::shared),
    #[cfg(target_os = "linux")]
    ("distant", distant::all),
    ("steering", steering::all),
    ("queue", queue::all),
    #[cfg(target_os = "linux")]
    ("disk", disk::all),
    #[cfg(target_os = "linux")]
    ("results", results::all),
    ("features", speed::features),
];

fn main() {
    let (flags, wanted): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|word| word.starts_with('-'));
    // `cargo test --all-targets` runs this too, on a debug build.
    if !flags.iter().any(|flag| flag == "--bench") {
        return;
    }
    let bench = Bench::new();
    println!("| Case | leaky | Peers (peer ÷ leaky) |\n|---|---|---|");
    for (name, section) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            section(&bench);
        }
    }
}
