//! A number in a file. It has a fixed width, so it is changed in place, even on a full disk.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const DIGITS: usize = 20;

pub struct Counter {
    pub file: File,
    path: PathBuf,
}

impl Counter {
    pub fn open(path: &Path) -> Result<Self> {
        Self::of(File::open(path), path)
    }

    /// Opens the counter for writing too. A new one holds nothing until it is set.
    pub fn create(path: &Path) -> Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        Self::of(options.open(path), path)
    }

    fn of(file: std::io::Result<File>, path: &Path) -> Result<Self> {
        Ok(Self {
            file: file.with_context(|| format!("cannot open {}", path.display()))?,
            path: path.into(),
        })
    }

    pub fn get(&self) -> Result<u64> {
        // A read that meets a write may see part of each number, so two reads have to agree.
        let mut text = self.read()?;
        loop {
            let again = self.read()?;
            if again == text {
                break;
            }
            text = again;
        }
        let number = text.trim().parse::<u64>().ok();
        // The bound leaves room to count on without overflow.
        number
            .filter(|&number| number < u64::MAX / 2)
            .with_context(|| format!("{} is damaged", self.path.display()))
    }

    fn read(&self) -> Result<String> {
        let mut bytes = [0; DIGITS];
        let length = self.file.read_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy(&bytes[..length]).into())
    }

    pub fn set(&self, number: u64) -> Result<()> {
        let text = format!("{number:0DIGITS$}\n");
        self.file
            .write_all_at(text.as_bytes(), 0)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
