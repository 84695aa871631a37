//! Messages, from any thread.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use std::sync::{LazyLock, Mutex, PoisonError};

use super::clock;
use super::descriptor::Descriptor;
use crate::pace::Time;

static DESCRIPTOR: LazyLock<Mutex<Descriptor>> =
    LazyLock::new(|| Descriptor::inherited(rustix::stdio::stderr()).into());

/// The topics whose notices are suppressed, each with the time until which they are.
static SUPPRESSED: Mutex<BTreeMap<String, Time>> = Mutex::new(BTreeMap::new());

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

    /// Prints a notice, unless there has been one on this topic.
    pub fn notice_once(&self, topic: &str, message: impl Display) {
        if !self.is_suppressed(topic) {
            self.suppress(topic, Time::NEVER);
            self.notice(message);
        }
    }

    /// Suppresses the notices on a topic until the given time.
    pub fn suppress(&self, topic: &str, until: Time) {
        let now = clock::now();
        let mut suppressed = SUPPRESSED.lock().unwrap_or_else(PoisonError::into_inner);
        suppressed.retain(|_, until| *until > now);
        suppressed.insert(topic.into(), until);
    }

    pub fn suppressed_until(&self, topic: &str) -> Time {
        let suppressed = SUPPRESSED.lock().unwrap_or_else(PoisonError::into_inner);
        suppressed.get(topic).copied().unwrap_or(Time::ZERO)
    }

    pub fn is_suppressed(&self, topic: &str) -> bool {
        clock::now() < self.suppressed_until(topic)
    }

    /// Writes bytes as they are. There is nowhere to report a failure, and it must not stop a run.
    pub fn pass_on(&self, bytes: &[u8]) {
        let mut descriptor = DESCRIPTOR.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = descriptor.write_all(bytes);
    }
}
