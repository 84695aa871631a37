//! Messages, from any thread.

use std::fmt::Display;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use super::descriptor::Descriptor;

static DESCRIPTOR: Mutex<Option<Descriptor>> = Mutex::new(None);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verbosity {
    #[default]
    Notices,
    ErrorsOnly,
}

#[derive(Clone, Default)]
pub struct Stderr {
    pub verbosity: Verbosity,
}

impl Stderr {
    pub fn is_quiet(&self) -> bool {
        self.verbosity == Verbosity::ErrorsOnly
    }

    /// Prints a message even under `--quiet`.
    pub fn say(&self, message: impl Display) {
        self.pass_on(format!("leaky: {message}\n").as_bytes());
    }

    pub fn notice(&self, message: impl Display) {
        if !self.is_quiet() {
            self.say(message);
        }
    }

    /// Writes bytes as they are. There is nowhere to report a failure, and it must not stop a run.
    pub fn pass_on(&self, bytes: &[u8]) {
        let mut descriptor = DESCRIPTOR.lock().unwrap_or_else(PoisonError::into_inner);
        let descriptor =
            descriptor.get_or_insert_with(|| Descriptor::inherited(rustix::stdio::stderr()));
        let _ = descriptor.write_all(bytes);
    }
}
