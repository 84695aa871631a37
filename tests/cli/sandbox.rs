//! A scratch folder in which `leaky` is on the path.

use std::fmt::Display;
use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

/// A test that waits this long for anything has hung.
const HANG: Duration = Duration::from_secs(90);

pub struct Sandbox(TempDir);

/// The result of a script that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
    pub elapsed: Duration,
}

/// Returns the status as a shell shows it, where death by a signal is 128 plus its number.
fn shell_status(status: ExitStatus) -> i32 {
    match status.code() {
        Some(code) => code,
        None => 128 + status.signal().unwrap(),
    }
}

/// Makes sure that the scripts start with the default action for the signals that tests send.
///
/// Under nohup or `&` the test process ignores these signals, and its children would inherit that.
/// Children do not inherit a handler, so this installs one that takes the default action.
fn stop_ignoring_signals() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        for signal in [
            libc::SIGINT,
            libc::SIGHUP,
            libc::SIGQUIT,
            libc::SIGTSTP,
            libc::SIGTTIN,
            libc::SIGTTOU,
        ] {
            let always = Arc::new(AtomicBool::new(true));
            signal_hook::flag::register_conditional_default(signal, always).unwrap();
        }
    });
}

impl Sandbox {
    pub fn new() -> Self {
        stop_ignoring_signals();
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Returns the text of a file, or an empty string if the file does not exist.
    pub fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.path(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Returns how many whole lines a file holds.
    pub fn lines(&self, name: &str) -> usize {
        self.read(name).matches('\n').count()
    }

    /// Returns what `leaky status --json` says of a process id or of `--shared NAME`.
    #[track_caller]
    pub fn status(&self, target: impl Display) -> Value {
        let json = self.output(&format!("leaky status {target} --json"));
        serde_json::from_str(&json).unwrap()
    }

    /// Returns the records of a JSON Lines file, all of which must be whole.
    #[track_caller]
    pub fn records(&self, name: &str) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap();
        self.read(name).lines().map(parse).collect()
    }

    /// Returns the records of one kind of event from the file `log`. A start that was taken back is
    /// left out with its end, as a busy disk may cause one in any run.
    pub fn events(&self, event: &str) -> Vec<Value> {
        let mut records = Vec::<Value>::new();
        for line in self.read("log").split_inclusive('\n') {
            // A running leaky may have written only part of its last record.
            if !line.ends_with("}\n") {
                continue;
            }
            let record: Value = serde_json::from_str(line).unwrap();
            if record["event"] == "finished" && record["status"].is_null() {
                let is_its_start =
                    |it: &Value| it["event"] == "started" && it["id"] == record["id"];
                if let Some(index) = records.iter().rposition(is_its_start) {
                    records.remove(index);
                }
            } else if record["event"] == event {
                records.push(record);
            }
        }
        records
    }

    /// Returns the command that runs a script in this folder.
    pub fn bash(&self, script: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_leaky")).parent().unwrap();
        let inherited_path = std::env::var("PATH").unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-c", script])
            .current_dir(&self.0)
            .env_remove("LEAKY_STORE")
            .env("no_proxy", "*")
            .env("PATH", format!("{}:{inherited_path}", binaries.display()))
            .env("TMPDIR", self.0.path())
            .env("XDG_STATE_HOME", self.path("state"));
        bash
    }

    /// Runs a script to its end.
    pub fn run(&self, script: &str) -> Ran {
        let start = Instant::now();
        let output = assert_cmd::Command::from_std(self.bash(script))
            .timeout(HANG)
            .output()
            .unwrap();
        Ran {
            elapsed: start.elapsed(),
            status: shell_status(output.status),
            out: String::from_utf8_lossy(&output.stdout).into_owned(),
            err: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Runs a script that must succeed with an empty stderr, and returns its stdout.
    #[track_caller]
    pub fn output(&self, script: &str) -> String {
        let ran = self.run(script);
        assert_eq!((ran.status, &*ran.err), (0, ""), "{script}");
        ran.out
    }

    /// Starts a script that ends in `exec leaky`, with pipes in and out and stderr in the file `err`.
    pub fn start(&self, script: &str) -> Running {
        self.spawn(self.bash(script).stdout(Stdio::piped()))
    }

    /// Like `start`, but in a process group of its own, as an interactive shell starts a pipeline.
    pub fn start_group(&self, script: &str) -> Running {
        self.spawn(self.bash(script).stdout(Stdio::piped()).process_group(0))
    }

    /// Starts a command with a pipe in and stderr in the file `err`.
    pub fn spawn(&self, command: &mut Command) -> Running {
        let err = fs::File::create(self.path("err")).unwrap();
        let child = command.stdin(Stdio::piped()).stderr(err).spawn().unwrap();
        Running(child)
    }
}

impl Ran {
    /// Asserts the exit status, and that stderr contains `saying`.
    #[track_caller]
    pub fn ends(&self, status: i32, saying: &str) -> &Self {
        assert!(
            !saying.is_empty(),
            "any stderr contains the empty string: use ends_silently or has_status"
        );
        self.has_status(status);
        assert!(self.err.contains(saying), "expected {saying:?}: {self:?}");
        self
    }

    /// Asserts the exit status, and that stderr is empty.
    #[track_caller]
    pub fn ends_silently(&self, status: i32) -> &Self {
        self.has_status(status);
        assert!(self.err.is_empty(), "expected an empty stderr: {self:?}");
        self
    }

    /// Asserts the exit status, whatever stderr holds.
    #[track_caller]
    pub fn has_status(&self, status: i32) -> &Self {
        assert!(self.status == status, "expected status {status}: {self:?}");
        self
    }

    /// Asserts that the script took at least `seconds`, and not much longer.
    #[track_caller]
    pub fn takes(&self, seconds: f64) -> &Self {
        assert_takes(self.elapsed, seconds);
        self
    }
}

/// Returns how many seconds a busy machine may take for something that needs `seconds`.
fn longest_allowed(seconds: f64) -> f64 {
    seconds * 1.25 + 1.0
}

/// Asserts that `elapsed` is at least `seconds`, and longer only by what a busy machine may add.
#[track_caller]
pub fn assert_takes(elapsed: Duration, seconds: f64) {
    let allowed = seconds..=longest_allowed(seconds);
    assert!(
        allowed.contains(&elapsed.as_secs_f64()),
        "took {elapsed:?}, expected {allowed:?} seconds"
    );
}

/// Like `assert_takes`, but a run that was too slow gets further tries. None may be too fast.
///
/// A fast stream wakes up hundreds of times a second, and leaky makes up only 3 ms of a late
/// wake-up. So a busy machine can slow it down many times over.
#[track_caller]
pub fn assert_can_take(seconds: f64, mut run: impl FnMut() -> Duration) {
    const TRIES: usize = 5;
    let mut elapsed = run();
    for _ in 1..TRIES {
        if elapsed.as_secs_f64() > longest_allowed(seconds) {
            elapsed = run();
        }
    }
    assert_takes(elapsed, seconds);
}

/// A script in the background. It is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Signals every process of a script from `start_group`, as a key on the terminal does.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Like `wait`, but fails the test if the script runs for much more than `seconds`.
    #[track_caller]
    pub fn wait_within(&mut self, seconds: f64) -> i32 {
        within(seconds, || self.0.try_wait().unwrap().is_some());
        self.wait()
    }

    /// Waits for the script to end, and returns its status.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        until(|| self.0.try_wait().unwrap().is_some());
        shell_status(self.0.wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Waits until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < HANG, "it never happened");
        pause(2);
    }
}

/// Waits until `condition` holds, and fails the test if that takes much more than `seconds`.
#[track_caller]
pub fn within(seconds: f64, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed().as_secs_f64() <= longest_allowed(seconds),
            "it did not happen within {seconds} seconds"
        );
        pause(2);
    }
}

pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Returns the numbers one to a line, as `seq` prints them.
pub fn seq(numbers: impl IntoIterator<Item = usize>) -> String {
    numbers
        .into_iter()
        .map(|number| format!("{number}\n"))
        .collect()
}

/// Parses one number from each line, and sorts them.
pub fn sorted(numbers: &str) -> Vec<usize> {
    let mut numbers: Vec<_> = numbers
        .lines()
        .map(|line| line.trim().parse().unwrap())
        .collect();
    numbers.sort_unstable();
    numbers
}
