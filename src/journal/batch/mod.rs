//! A batch's store: its `--log`, which is its only record. `records::log` writes it as a run goes.

mod history;
mod log_store;
mod overview;
mod replay;
mod resumption;
#[cfg(test)]
mod tests;

pub use history::History;
pub use log_store::LogStore;
pub use resumption::Resumption;

/// Whether a batch goes on from its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    No,
    SameCommand,
    AnyCommand,
}

impl Resume {
    pub fn is_on(self) -> bool {
        self != Self::No
    }
}
