//! The files of a run, checked and opened before any input is read.

use std::io::Seek;
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::fs::{FileType, Stat, fstat};

use crate::cli::Options;
use crate::input::Source;
use crate::model::chunk::Terminator;
use crate::model::exit::UsageError;
use crate::os::fd;
use crate::report::replay::History;
use crate::report::{AppendFile, Log};

pub struct Files {
    /// Known if every input is a regular file.
    pub input_size: Option<u64>,
    pub spill: Option<AppendFile>,
    pub log: Option<Log>,
    /// Empty without `--resume`.
    pub history: History,
}

impl Files {
    pub fn open(options: &Options) -> Result<Self> {
        ensure!(
            options.command.is_some() || !fd::stdout_was_closed(),
            "standard output is closed"
        );
        let mut input_size = Some(0);
        // Regular files only: a terminal or /dev/null may well serve several ends.
        let mut in_use: Vec<(Stat, String)> = Vec::new();
        for source in &options.sources {
            let stat = source.check()?;
            let start = if matches!(source, Source::Stdin) {
                source.open()?.stream_position().unwrap_or(0)
            } else {
                0
            };
            let size = is_regular(&stat).then(|| (stat.st_size as u64).saturating_sub(start));
            input_size = input_size.zip(size).map(|(sum, size)| sum + size);
            in_use.extend(is_regular(&stat).then(|| (stat, format!("an input ({source})"))));
        }
        let mut claim = |stat: Stat, role: &str| {
            let clash = in_use
                .iter()
                .find(|(other, _)| (other.st_dev, other.st_ino) == (stat.st_dev, stat.st_ino));
            if let Some((_, other)) = clash {
                anyhow::bail!(UsageError(format!(
                    "{role} is the same file as {other}; give it one of its own"
                )));
            }
            in_use.extend(is_regular(&stat).then(|| (stat, role.to_owned())));
            Ok(())
        };
        claim(fstat(std::io::stdout())?, "standard output")?;
        let mut open = |path: &Path, terminator, role| {
            let file = AppendFile::open(path, terminator)?;
            claim(fstat(&file.file)?, role).map(|()| file)
        };
        let spill = options
            .spill
            .as_deref()
            .map(|path| open(path, options.terminator, "--spill"))
            .transpose()?;
        let log = options
            .log
            .as_deref()
            .map(|path| Log::lock(open(path, Terminator::Newline, "--log")?));
        let mut files = Self {
            input_size,
            spill,
            log: log.transpose()?,
            history: History::default(),
        };

        if let Some(log) = &mut files.log {
            if let Some(plan) = options.command.as_ref().filter(|_| options.resume) {
                files.history = History::load(&log.file.path, &plan.template, plan.retries > 0)?;
            }
            log.begin(
                &options.rules.to_string(),
                options.command.as_ref().map(|plan| &plan.template),
                options.resume,
            );
            log.file.flush();
            ensure!(
                log.file.error().is_none(),
                log.file.error().unwrap_or_default()
            );
        }
        Ok(files)
    }
}

fn is_regular(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
}
