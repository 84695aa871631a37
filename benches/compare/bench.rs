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

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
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

    pub fn input(&self, name: &str, lines: u64, line: impl Fn(u64) -> String) {
        if !self.path(name).exists() {
            let mut file = BufWriter::new(File::create(self.path(name)).unwrap());
            (0..lines).for_each(|n| file.write_all(line(n).as_bytes()).unwrap());
            file.into_inner().unwrap().sync_all().unwrap();
        }
    }

    /// Lines of 45 bytes with a thousand keys.
    pub fn urls(&self, name: &str, lines: u64) {
        self.input(name, lines, |n| {
            format!(
                "k{:03} https://h{:03}.example/refunds/{n:010}\n",
                n * 7919 % 1000,
                n % 997
            )
        });
    }

    /// The median milliseconds of each command. They take turns, so that noise falls on all alike.
    pub fn race(&self, rounds: usize, mut commands: Vec<Option<Command>>) -> Vec<Option<f64>> {
        let mut times = vec![Vec::new(); commands.len()];
        for _ in 0..rounds {
            for (command, times) in commands.iter_mut().zip(&mut times) {
                let Some(command) = command else { continue };
                let start = Instant::now();
                assert!(
                    command.stdout(Stdio::null()).status().unwrap().success(),
                    "{command:?} failed"
                );
                times.push(start.elapsed().as_secs_f64() * 1e3);
            }
        }
        times
            .iter_mut()
            .for_each(|times| times.sort_by(f64::total_cmp));
        times
            .iter()
            .map(|times| times.get(rounds / 2).copied())
            .collect()
    }

    /// Times leaky's script beside each peer's, given as (program, script), and prints the row.
    pub fn compare(&self, case: &str, rounds: usize, script: &str, peers: &[(&str, &str)]) {
        let scripts = peers
            .iter()
            .map(|(program, script)| self.find(program).map(|_| self.shell(script)));
        let times = self.race(
            rounds,
            [Some(self.shell(script))]
                .into_iter()
                .chain(scripts)
                .collect(),
        );
        let peers: Vec<_> = peers
            .iter()
            .map(|(program, _)| *program)
            .zip(times[1..].iter().copied())
            .collect();
        row(case, times[0].unwrap(), " ms", &peers);
    }

    /// Each store that can be run here, as (name, `--store`), and the server that one of them needs.
    pub fn stores(&self) -> (Vec<(&'static str, String)>, Option<Redis>) {
        let redis = (cfg!(feature = "redis") && self.find("redis-server").is_some())
            .then(|| Redis::start(&[]));
        if redis.is_none() {
            skip("Redis", "needs redis-server and `--features redis`");
        }
        let stores = [
            Some(("file", "./store".into())),
            redis.as_ref().map(|redis| ("Redis", redis.url())),
        ];
        (stores.into_iter().flatten().collect(), redis)
    }
}

pub fn row(case: &str, leaky: f64, unit: &str, peers: &[Peer]) {
    let figure = |value: f64| {
        let decimals = match unit {
            "" => 0,
            "%" => 2,
            _ => usize::from(value < 100.0) + usize::from(value < 10.0),
        };
        format!("{value:.decimals$}{unit}")
    };
    let peer = |&(name, value): &Peer| match value {
        None => format!("{name} not installed"),
        Some(value) if leaky == 0.0 => format!("{name} {}", figure(value)),
        Some(value) => format!("{name} {} ({:.2})", figure(value), value / leaky),
    };
    println!(
        "| {case} | {} | {} |",
        figure(leaky),
        peers.iter().map(peer).collect::<Vec<_>>().join(", ")
    );
}

pub fn skip(case: &str, why: &str) {
    println!("| {case} | skipped | {why} |");
}
