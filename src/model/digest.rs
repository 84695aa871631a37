//! A stable 128-bit fingerprint. It stands in for keys, lines and commands, so that they take
//! fixed space and their text reaches no store.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};

use siphasher::sip128::SipHasher13;

/// Logs and shared state hold digests: the function is part of both formats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest(pub u64, pub u64);

pub type DigestMap<V> = foldhash::HashMap<Digest, V>;

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let hash = SipHasher13::new().hash(bytes);
        Self(hash.h1, hash.h2)
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        let both = u128::from_str_radix(text, 16).ok()?;
        Some(Self((both >> 64) as u64, both as u64))
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0);
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.0, self.1)
    }
}
