//! Messages, from any thread, kept clear of the progress bar.

use std::fmt::Display;
use std::io::Write;

use indicatif::ProgressBar;

use crate::os::fd::Blocking;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verbosity {
    #[default]
    Notices,
    ErrorsOnly,
}

#[derive(Clone, Default)]
pub struct Stderr {
    pub verbosity: Verbosity,
    pub bar: Option<ProgressBar>,
}

impl Stderr {
    pub fn is_quiet(&self) -> bool {
        self.verbosity == Verbosity::ErrorsOnly
    }

    /// Prints even under `--quiet`.
    pub fn say(&self, message: impl Display) {
        let line = format!("leaky: {message}\n");
        // There is nowhere to report that stderr has failed.
        let _ = self.without_bar(|| Blocking(rustix::stdio::stderr()).write_all(line.as_bytes()));
    }

    pub fn notice(&self, message: impl Display) {
        if !self.is_quiet() {
            self.say(message);
        }
    }

    /// Takes the bar off the terminal while `print` runs.
    pub fn without_bar<R>(&self, print: impl FnOnce() -> R) -> R {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}
