//! `leaky retry`, `cancel` and `confirm`.

use std::io::{IsTerminal, stderr};

use anyhow::Result;

use super::print;
use crate::cli::JobLocation;
use crate::journal::batch::LogStore;
use crate::journal::life::Move;
use crate::journal::queue::QueueStore;
use crate::journal::settling::{self, Choice, JobStore};
use crate::model::exit::Status;
use crate::os::stderr::Stderr;

pub fn settle(location: &JobLocation, choice: &Choice, step: &Move) -> Result<Status> {
    let mut store: Box<dyn JobStore> = match location {
        JobLocation::Queue(folder, key) => {
            Box::new(QueueStore::open_to_change(folder, key.as_deref())?)
        }
        JobLocation::Log(path) => Box::new(LogStore::open_to_change(path)?),
    };
    let settled = settling::settle(&mut *store, choice, step)?;
    drop(store);

    for why in &settled.problems {
        Stderr::default().say(why);
    }
    let mut status = Status::Success;
    if !settled.changed.is_empty() {
        status = print(settled.changed.join("\n"))?;
        if matches!((location, step), (JobLocation::Log(_), Move::Retry)) && stderr().is_terminal()
        {
            Stderr::default().say("to run what now waits, repeat the batch with --resume");
        }
    } else if settled.problems.is_empty() {
        Stderr::default().say("no job was changed");
    }
    Ok(if settled.problems.is_empty() {
        status
    } else {
        Status::Error
    })
}
