//! Draws one case from a seed.

use std::fmt::{self, Display};

use fastrand::Rng;
use rustix::process::Signal;

/// The job that a command runs. It prints its line, unless the line tells it to fail.
pub const JOB: &str = r#"case $2 in
*,always,*) exit 1 ;;
*,once,*) mkdir "tried-${2%%,*}" 2> /dev/null && exit 1 ;;
esac
printf "%s$1" "$2"
"#;

/// Something that is done to a run while it goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Report,
    Suspend,
    Pause,
    Unpause,
    SetRate(usize),
    End(Signal),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Consumer {
    Eager,
    Stalling,
    LeavesAfter(usize),
}

pub struct Case {
    pub seed: u64,
    pub options: Vec<String>,
    pub terminator: char,
    /// The header with its terminator, or an empty string.
    pub header: String,
    /// Each has its index, a key, a cost, a fate as a job, padding and a terminator.
    pub lines: Vec<String>,
    pub is_piped: bool,
    pub has_command: bool,
    /// Only bytes are limited, so the input is not cut into lines.
    pub is_stream: bool,
    pub consumer: Consumer,
    pub actions: Vec<Action>,
}

pub fn one_in(rng: &mut Rng, chances: u8) -> bool {
    rng.u8(..chances) == 0
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let is_stream = one_in(rng, 10);
        let mut case = Self {
            seed,
            options: Vec::new(),
            terminator: '\n',
            header: String::new(),
            lines: Vec::new(),
            is_piped: rng.bool(),
            has_command: !is_stream && one_in(rng, 4),
            is_stream,
            consumer: Consumer::Eager,
            actions: Vec::new(),
        };
        if !is_stream {
            case.draw_format(rng);
        }
        case.draw_lines(rng);
        if is_stream {
            case.add(format!("--rate {}B/s", case.input().len() * 8));
        } else {
            case.draw_limits(rng);
            case.draw_bucket(rng);
        }
        case.draw_records(rng);
        case.draw_surroundings(rng);
        if !case.is_piped {
            case.add("in");
        }
        if case.has_command {
            case.draw_command(rng);
        }
        case
    }

    pub fn input(&self) -> String {
        self.header.clone() + &self.lines.concat()
    }

    /// Returns whether an option starts with these words.
    pub fn has(&self, words: &str) -> bool {
        self.options.iter().any(|option| option.starts_with(words))
    }

    pub fn command_line(&self) -> String {
        format!("leaky {}", self.options.join(" "))
    }

    fn add(&mut self, option: impl Into<String>) {
        self.options.push(option.into());
    }

    fn sometimes_add(&mut self, rng: &mut Rng, chances: u8, option: impl Into<String>) {
        if one_in(rng, chances) {
            self.add(option);
        }
    }

    fn draw_format(&mut self, rng: &mut Rng) {
        if one_in(rng, 4) {
            self.terminator = '\0';
            self.add("-0");
        }
        if one_in(rng, 4) {
            self.header = format!("index,key,cost,fate,padding{}", self.terminator);
            self.add("--header");
        }
        self.sometimes_add(rng, 2, "--key 2");
        self.sometimes_add(rng, 4, "--cost 3");
        if self.has("--key") || self.has("--cost") || self.has("--header") {
            self.add("-d ,");
        }
    }

    fn draw_lines(&mut self, rng: &mut Rng) {
        let most = if self.has_command {
            20
        } else {
            pick(rng, &[5, 100, 100, 3000])
        };
        let keys = pick(rng, &[1, 3, 50]);
        let widest = pick(rng, &[1, 30, 300]);
        for index in 0..rng.usize(1..=most) {
            let key = rng.usize(..keys);
            let cost = pick(rng, &["1", "1", "1", "2", "3", "5", "0", "none"]);
            let fate = pick(rng, &["never", "never", "never", "once", "always"]);
            let padding = "x".repeat(rng.usize(..=widest));
            let end = self.terminator;
            let line = format!("{index},k{key},{cost},{fate},{padding}{end}");
            self.lines.push(line);
        }
    }

    /// Every limit lets the whole input through in a fraction of a second.
    fn draw_limits(&mut self, rng: &mut Rng) {
        let count = self.lines.len();
        let speed = pick(rng, &[4, 10, 1000]);
        let rate = count * speed;
        if one_in(rng, 4) {
            self.add(format!("--quota {}/40ms", count / 4 + 1));
        }
        if !self.has("--quota") || rng.bool() {
            self.add(format!("--rate {rate}/s"));
            let burst = rng.usize(1..=count);
            self.sometimes_add(rng, 3, format!("--burst {burst}"));
        }
        let bytes = self.input().len();
        self.sometimes_add(rng, 5, format!("--rate {}B/s", bytes * speed));
        if self.has("--key") {
            self.sometimes_add(rng, 2, format!("--rate {rate}/s/key"));
            self.sometimes_add(rng, 4, format!("--quota {}/30ms/key", count / 5 + 1));
        }
        if self.has("--cost") {
            self.add(format!("--rate {}tokens/s", rate * 3));
            self.sometimes_add(rng, 3, format!("--quota {}tokens/50ms", count + 2));
        }
    }

    fn draw_bucket(&mut self, rng: &mut Rng) {
        let capacity = pick(rng, &[1, 2, 10, 1000]);
        self.sometimes_add(rng, 2, format!("--capacity {capacity}"));
        let policy = pick(rng, &["block", "block", "drop", "drop-oldest", "fail"]);
        self.add(format!("--overflow {policy}"));
    }

    fn draw_records(&mut self, rng: &mut Rng) {
        if !one_in(rng, 4) {
            self.add("--spill spill");
        }
        // A log would make lines of a stream.
        if rng.bool() && !self.is_stream {
            self.add("--log log");
        }
        self.sometimes_add(rng, 2, "--progress");
        self.sometimes_add(rng, 5, "--shared name --store store");
    }

    fn draw_surroundings(&mut self, rng: &mut Rng) {
        let leaves = Consumer::LeavesAfter(rng.usize(..self.input().len()));
        let (eager, stalling) = (Consumer::Eager, Consumer::Stalling);
        self.consumer = pick(rng, &[eager, eager, eager, stalling, stalling, leaves]);
        let actions = [
            Action::Report,
            Action::Suspend,
            Action::Pause,
            Action::Unpause,
            Action::SetRate(self.lines.len() * rng.usize(5..100)),
        ];
        for _ in 0..rng.usize(..4) {
            self.actions.push(pick(rng, &actions));
        }
        if one_in(rng, 3) {
            let signal = pick(rng, &[Signal::TERM, Signal::INT]);
            self.actions.push(Action::End(signal));
        } else if self.actions.contains(&Action::Pause) {
            self.actions.push(Action::Unpause);
        }
    }

    fn draw_command(&mut self, rng: &mut Rng) {
        let jobs = rng.usize(2..6);
        self.sometimes_add(rng, 2, format!("--jobs {jobs}"));
        self.sometimes_add(rng, 4, "--retries 1");
        let escape = if self.has("-0") { r"\0" } else { r"\n" };
        self.add(format!("-- sh job '{escape}' {{}}"));
    }
}

impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} ({} lines, consumer {:?}, actions {:?})",
            self.command_line(),
            self.lines.len(),
            self.consumer,
            self.actions
        )
    }
}
