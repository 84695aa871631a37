//! What a place that keeps shared records has to do. It knows nothing of what they mean.

use crate::model::digest::Digest;
use crate::os::clock;
use crate::pace::{Key, Time};

/// The accounts of a name's keys are spread over this many records. A record for each key would
/// make a booking for a thousand keys touch a thousand files.
const SHARDS: u64 = 64;

/// Names one record of a shared name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordId {
    /// The limits and the common account. Every change of any record also changes this one.
    Head,
    Shard(u8),
    /// A key's record of version 1, which is only ever read.
    OldKey(Key),
}

impl RecordId {
    pub fn shard_of(key: Key) -> Self {
        Self::Shard((key.1 % SHARDS) as u8)
    }

    pub fn all_shards() -> impl Iterator<Item = Self> {
        (0..SHARDS as u8).map(Self::Shard)
    }

    /// What is added to the name in order to name this record.
    pub fn suffix(self, separator: char) -> String {
        match self {
            Self::Head => String::new(),
            Self::Shard(number) => format!("{separator}keys{number}"),
            Self::OldKey(key) => format!("{separator}{}", Digest::from(key)),
        }
    }
}

/// A time by the store's clock, and the times by this process's between which it was read.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub time: Time,
    pub asked: Time,
    pub answered: Time,
}

pub struct Fetched {
    pub reading: Reading,
    /// The bytes of each record that was asked for.
    pub records: Vec<Option<Vec<u8>>>,
}

pub struct Write {
    pub id: RecordId,
    pub bytes: Vec<u8>,
    /// When the record may be removed, by the store's clock.
    pub expires: Time,
}

pub trait Backend: Send {
    /// Begins a transaction by reading some records, of which the first is the head.
    fn read(&mut self, ids: &[RecordId]) -> Result<Fetched, BackendError>;

    /// Ends the transaction, with any number of writes. Returns false, and writes nothing, if
    /// another process has written since the read or is to go first. After an error, the writes may
    /// or may not have been made.
    fn write(&mut self, writes: &[Write]) -> Result<bool, BackendError>;

    /// Where a record is kept, for messages.
    fn describe(&self, id: RecordId) -> String;

    /// The time by this process's clock. A simulated backend has a clock of its own.
    fn now(&self) -> Time {
        clock::now()
    }
}

pub enum BackendError {
    /// Other processes are in the way, or the connection broke. It is worth trying again at once.
    Busy(String),
    /// The server is away, or cannot serve for now.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    Unreachable(anyhow::Error),
    Fatal(anyhow::Error),
}

impl BackendError {
    /// A transaction on the record at `place` has not got through.
    pub fn contended(place: &str) -> Self {
        Self::Busy(format!("waiting for a turn at {place}"))
    }
}

impl From<anyhow::Error> for BackendError {
    fn from(error: anyhow::Error) -> Self {
        Self::Fatal(error)
    }
}
