//! A stable 128-bit fingerprint. It stands in for keys, lines and commands, so that they take
//! fixed space and their text reaches no store.

use std::fmt::{self, Display};
use std::num::ParseIntError;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use siphasher::sip128::SipHasher13;

use crate::pace::Key;

/// Logs and shared state hold digests: the function is part of both formats.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    SerializeDisplay,
    DeserializeFromStr,
)]
pub struct Digest(pub u64, pub u64);

pub type DigestMap<V> = foldhash::HashMap<Digest, V>;

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let hash = SipHasher13::new().hash(bytes);
        Self(hash.h1, hash.h2)
    }

    pub fn to_bytes(self) -> [u8; 16] {
        u128::from(self).to_be_bytes()
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        u128::from_be_bytes(bytes).into()
    }
}

impl From<u128> for Digest {
    fn from(number: u128) -> Self {
        Self((number >> 64) as u64, number as u64)
    }
}

impl From<Digest> for u128 {
    fn from(digest: Digest) -> Self {
        u128::from(digest.0) << 64 | u128::from(digest.1)
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.0, self.1)
    }
}

impl From<Digest> for Key {
    fn from(digest: Digest) -> Self {
        Self(digest.0, digest.1)
    }
}

impl From<Key> for Digest {
    fn from(key: Key) -> Self {
        Self(key.0, key.1)
    }
}

impl FromStr for Digest {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self::from)
    }
}

/// What makes two lines the same job.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub id: Option<Digest>,
    pub text: Digest,
}

impl Identity {
    pub fn digest(self) -> Digest {
        self.id.unwrap_or(self.text)
    }
}
