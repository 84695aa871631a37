//! A scratch folder, inputs, timing and the table's rows.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use tempfile::TempDir;

use crate::redis::Redis;

pub struct Bench {
    folder: TempDir,
    search_path: String,
}

/// A tool's name, and its figure if it is installed.
pub type Peer<'a> = (&'a str, Option<f64>);

impl Bench {
    pub fn new() -> Self {
        let binaries = Path::new(env!("CARGO_BIN_EXE_leaky"))
            .parent()
            .unwrap()
            .display();
        let search_path = format!("{binaries}:{}:/usr/sbin", std::env::var("PATH").unwrap());
        Self {
            folder: TempDir::new().unwrap(),
            search_path,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn find(&self, program: &str) -> Option<PathBuf> {
        std::env::split_paths(&self.search_path)
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
    }

    /// Returns the command for a fresh copy of `program`. How a file came into the page cache changes
    /// its start-up by several percent, and copies have all come there in the same way.
    pub fn fresh_copy(&self, program: &str) -> Option<Command> {
        let copy = self.path(&format!("copy-of-{program}"));
        if !copy.exists() {
            std::fs::copy(self.find(program)?, &copy).unwrap();
        }
        Some(self.command(copy))
    }

    /// Returns the result of `action`, or `None` without running it if `program` is missing.
    pub fn if_installed<T>(&self, program: &str, action: impl FnOnce() -> T) -> Option<T> {
        self.find(program)?;
        Some(action())
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        // With a full path the program is spawned. Otherwise this large process would be forked.
        let program = program.as_ref();
        let found = program.to_str().and_then(|name| self.find(name));
        let mut command = Command::new(found.as_deref().unwrap_or(program));
        // Cargo's library path would add failed look-ups to every start.
        command
            .current_dir(&self.folder)
            .env("PATH", &self.search_path)
            .env_remove("LD_LIBRARY_PATH");
        command
            .env("LEAKY_STORE", self.path("store"))
            .stdin(Stdio::null());
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("bash");
        command.args(["-o", "pipefail", "-c", script]);
        command
    }

    /// Writes an input file, unless an earlier section has written it.
    pub fn input(&self, name: &str, lines: u64, line: impl Fn(u64) -> String) {
        if !self.path(name).exists() {
            let mut file = BufWriter::new(File::create(self.path(name)).unwrap());
            for n in 0..lines {
                file.write_all(line(n).as_bytes()).unwrap();
            }
            file.into_inner().unwrap().sync_all().unwrap();
        }
    }

    /// Writes an input of 45-byte lines with a thousand keys.
    pub fn urls(&self, name: &str, lines: u64) {
        self.input(name, lines, |n| {
            format!(
                "k{:03} https://h{:03}.example/refunds/{n:010}\n",
                n * 7919 % 1000,
                n % 997
            )
        });
    }

    /// Returns the median milliseconds of each command, or `None` for a tool that is not installed.
    /// The commands take turns, so that noise affects them all alike.
    pub fn race(&self, rounds: usize, mut commands: Vec<Option<Command>>) -> Vec<Option<f64>> {
        let mut times = vec![Vec::new(); commands.len()];
        for _ in 0..rounds {
            for (command, times) in commands.iter_mut().zip(&mut times) {
                let Some(command) = command else { continue };
                let start = Instant::now();
                let status = command.stdout(Stdio::null()).status().unwrap();
                assert!(status.success(), "{command:?} failed");
                times.push(start.elapsed().as_secs_f64() * 1e3);
            }
        }
        let mut medians = Vec::new();
        for mut samples in times {
            samples.sort_by(f64::total_cmp);
            medians.push(samples.get(rounds / 2).copied());
        }
        medians
    }

    /// Times leaky's script beside each peer's, given as (name, script), and prints the row.
    pub fn compare(&self, case: &str, rounds: usize, script: &str, peers: &[(&str, &str)]) {
        let mut commands = vec![Some(self.shell(script))];
        for (name, script) in peers {
            let program = name.split(' ').next().unwrap();
            commands.push(self.if_installed(program, || self.shell(script)));
        }
        let times = self.race(rounds, commands);
        let peers: Vec<_> = peers
            .iter()
            .map(|(name, _)| *name)
            .zip(times[1..].iter().copied())
            .collect();
        row(case, times[0].unwrap(), " ms", &peers);
    }

    /// Returns the name and `--store` value of each store that can run here. The caller must keep
    /// the Redis server for as long as it uses them.
    pub fn stores(&self) -> (Vec<(&'static str, String)>, Option<Redis>) {
        let mut stores = vec![("file", "./store".to_owned())];
        if !cfg!(feature = "redis") || self.find("redis-server").is_none() {
            skip("Redis", "needs redis-server and `--features redis`");
            return (stores, None);
        }
        let redis = Redis::start(&[]);
        stores.push(("Redis", redis.url()));
        (stores, Some(redis))
    }
}

/// Prints one row of the table. Each peer's figure is followed by its ratio to leaky's.
pub fn row(case: &str, leaky: f64, unit: &str, peers: &[Peer]) {
    let mut cells = Vec::new();
    for &(name, value) in peers {
        let cell = match value {
            None => format!("{name} not installed"),
            Some(value) if leaky == 0.0 => format!("{name} {}", figure(value, unit)),
            Some(value) => format!("{name} {} ({:.2})", figure(value, unit), value / leaky),
        };
        cells.push(cell);
    }
    println!(
        "| {case} | {} | {} |",
        figure(leaky, unit),
        cells.join(", ")
    );
}

fn figure(value: f64, unit: &str) -> String {
    let decimals = match unit {
        "" => 0,
        "%" => 2,
        _ if value < 10.0 => 2,
        _ if value < 100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}{unit}")
}

pub fn skip(case: &str, why: &str) {
    println!("| {case} | skipped | {why} |");
}
