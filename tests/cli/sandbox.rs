//! A scratch folder in which `leaky` is on the path.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

const HANG: Duration = Duration::from_secs(90);

pub struct Sandbox(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
    pub seconds: f64,
}

/// As a shell shows it.
fn code(status: ExitStatus) -> i32 {
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap())
}

impl Sandbox {
    pub fn new() -> Self {
        // Under nohup or `&` these are ignored, which children inherit. A handler is not inherited.
        static RESET: Once = Once::new();
        RESET.call_once(|| {
            for signal in [libc::SIGINT, libc::SIGHUP, libc::SIGTTIN] {
                signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))
                    .unwrap();
            }
        });
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// A missing file is empty.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    /// The whole records of the file `log` that are of this event.
    pub fn events(&self, event: &str) -> Vec<Value> {
        let log = self.read("log");
        let whole = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with("}\n"));
        whole
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|record| record["event"] == event)
            .collect()
    }

    fn bash(&self, script: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_leaky"))
            .parent()
            .unwrap()
            .display();
        let mut bash = Command::new("bash");
        bash.args(["-c", script])
            .current_dir(&self.0)
            .env_remove("LEAKY_STORE")
            .env("no_proxy", "*");
        bash.env(
            "PATH",
            format!("{binaries}:{}", std::env::var("PATH").unwrap()),
        );
        bash.env("XDG_STATE_HOME", self.path("state"));
        bash
    }

    pub fn run(&self, script: &str) -> Ran {
        let start = Instant::now();
        let output = assert_cmd::Command::from_std(self.bash(script))
            .timeout(HANG)
            .output()
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
        let (out, err) = (text(&output.stdout), text(&output.stderr));
        Ran {
            status: code(output.status),
            out,
            err,
            seconds: start.elapsed().as_secs_f64(),
        }
    }

    /// Runs a script that must succeed and say nothing.
    #[track_caller]
    pub fn output(&self, script: &str) -> String {
        let ran = self.run(script);
        assert_eq!((ran.status, &*ran.err), (0, ""), "{script}");
        ran.out
    }

    /// Starts a script that ends in `exec leaky`, with pipes in and out and stderr in the file `err`.
    pub fn start(&self, script: &str) -> Running {
        let err = fs::File::create(self.path("err")).unwrap();
        Running(
            self.bash(script)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(err)
                .spawn()
                .unwrap(),
        )
    }
}

impl Ran {
    #[track_caller]
    pub fn ends(&self, status: i32, saying: &str) -> &Self {
        assert!(
            self.status == status && self.err.contains(saying),
            "expected {status} and {saying:?}: {self:?}"
        );
        self
    }
}

pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        until(|| self.0.try_wait().unwrap().is_some());
        code(self.0.wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < HANG, "it never happened");
        pause(2);
    }
}

pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// What `seq` prints.
pub fn seq(numbers: impl IntoIterator<Item = usize>) -> String {
    numbers
        .into_iter()
        .map(|number| format!("{number}\n"))
        .collect()
}

pub fn sorted(numbers: &str) -> Vec<usize> {
    let mut numbers: Vec<_> = numbers
        .lines()
        .map(|line| line.trim().parse().unwrap())
        .collect();
    numbers.sort_unstable();
    numbers
}
