//! What `--shared` and `--store` name.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;

use super::backend::{Backend, RecordId};
use super::folder::{self, Folder};
use crate::model::digest::Digest;

const SCHEMES: [&str; 7] = [
    "redis",
    "rediss",
    "valkey",
    "valkeys",
    "unix",
    "redis+unix",
    "valkey+unix",
];

/// A `--shared` name, in a form that is safe as a file name and in a Redis key.
#[derive(Clone)]
pub struct Name(String);

impl Name {
    pub fn new(name: &[u8]) -> Self {
        // The digest tells names apart; the letters are for whoever lists the store.
        let letters = name
            .iter()
            .filter(|byte| byte.is_ascii_alphanumeric())
            .take(24);
        let letters: String = letters.map(|&byte| char::from(byte)).collect();
        Self(format!("{letters}_{}", Digest::of(name)))
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// It has no `Debug`, and no message quotes its text: a URL may hold a password.
pub enum Location {
    Folder(PathBuf),
    #[cfg(feature = "redis")]
    Redis(Box<redis::Client>),
}

fn default_folder() -> Option<PathBuf> {
    let state = match std::env::var_os("XDG_STATE_HOME").map(PathBuf::from) {
        Some(folder) if folder.is_absolute() => folder,
        _ => std::env::home_dir()?.join(".local/state"),
    };
    Some(state.join("leaky"))
}

impl Location {
    pub fn parse(store: Option<&OsStr>) -> Result<Self, String> {
        let Some(store) = store.filter(|store| !store.is_empty()) else {
            let folder = default_folder().ok_or("there is no home folder: give --store DIR")?;
            return Ok(Self::Folder(folder));
        };
        let text = store.to_string_lossy();
        let text = text.trim();
        if let Some((scheme, _)) = text.split_once("://")
            && SCHEMES.contains(&&*scheme.to_lowercase())
        {
            return Self::redis(text);
        }
        // Taken for a folder, a mistyped URL would quietly share nothing with other machines.
        let before_slash = text.split('/').next().unwrap_or(text);
        if text.contains("://") || before_slash.contains(':') {
            let why = "the store is neither a folder such as ./limits nor a URL such as \
                       redis://host:6379";
            return Err(why.into());
        }
        Ok(Self::Folder(store.into()))
    }

    #[cfg(feature = "redis")]
    fn redis(url: &str) -> Result<Self, String> {
        let invalid = "the store's URL is not like redis://user:password@host:6379/0 \
                       (percent-encode any /, ?, # or @ in the password)";
        // An unescaped `/`, `?` or `#` in a password would make part of it the host, which messages
        // show.
        let before_host = url
            .rsplit_once('@')
            .and_then(|(before, _)| before.split_once("://"));
        if before_host.is_some_and(|(scheme, user)| {
            !scheme.ends_with("unix") && user.contains(['/', '?', '#'])
        }) {
            return Err(invalid.into());
        }
        redis::Client::open(url)
            .map(|client| Self::Redis(client.into()))
            .or(Err(invalid.into()))
    }

    #[cfg(not(feature = "redis"))]
    fn redis(_: &str) -> Result<Self, String> {
        Err(
            "this leaky was built without Redis: add --features redis to its cargo install command"
                .into(),
        )
    }

    /// Whether the name may have state here. Opening a name in a folder would make its file.
    pub fn may_hold(&self, name: &Name) -> bool {
        match self {
            Self::Folder(path) => folder::path_of(path, name, RecordId::Head).exists(),
            #[cfg(feature = "redis")]
            Self::Redis(_) => true,
        }
    }

    pub fn open(&self, name: Name) -> Result<Box<dyn Backend>> {
        Ok(match self {
            Self::Folder(path) => Box::new(Folder::open(path.clone(), name)?),
            #[cfg(feature = "redis")]
            Self::Redis(client) => Box::new(super::redis::Redis::new(client, name)),
        })
    }
}
