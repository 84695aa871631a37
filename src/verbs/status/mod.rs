//! `leaky status`.

mod of_jobs;
mod of_name;
mod of_queue;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use self::of_jobs::{JobStatus, StateSummary};
use self::of_name::NameStatus;
use self::of_queue::QueueStatus;
use super::{open_to_read, print};
use crate::cli::{JobLocation, Process, Style, Target};
use crate::control::{self, Answer, Request, RunStatus, RunningLeaky};
use crate::journal::settling::JobName;
use crate::model::exit::Status;
use crate::os::stderr::Stderr;

pub fn show(target: Target, style: Style) -> Result<Status> {
    match target {
        Target::Run(Process::Only) => list(style),
        Target::Run(Process::WithId(pid)) => {
            show_as(style, &ask(&control::find(pid)?)?, describe_run)
        }
        Target::Queue(folder) => show_jobs(&JobLocation::Queue(folder, None), style),
        Target::Name(sharing) => show_as(style, &NameStatus::of(&sharing)?, NameStatus::describe),
    }
}

pub fn show_jobs(location: &JobLocation, style: Style) -> Result<Status> {
    match location {
        JobLocation::Queue(folder, key) => {
            let status = QueueStatus::of(folder, key.as_deref())?;
            show_as(style, &status, QueueStatus::describe)
        }
        JobLocation::Log(_) => show_as(
            style,
            &StateSummary::of(&*open_to_read(location)?)?,
            StateSummary::describe,
        ),
    }
}

pub fn show_job(location: &JobLocation, name: &JobName, style: Style) -> Result<Status> {
    let store = open_to_read(location)?;
    let job = store
        .named(name)?
        .with_context(|| store.explain_absence(name));
    show_as(style, &JobStatus::from(job?), JobStatus::to_string)
}

fn show_as<S: Serialize>(
    style: Style,
    status: &S,
    describe: impl Fn(&S) -> String,
) -> Result<Status> {
    match style {
        Style::Text => print(describe(status)),
        Style::Json => print(serde_json::to_string(status)?),
    }
}

fn ask(run: &RunningLeaky) -> Result<RunStatus> {
    match run.ask(&Request::Status)? {
        Answer::Status(status) => Ok(*status),
        _ => bail!("leaky {} gave no status", run.pid()),
    }
}

fn list(style: Style) -> Result<Status> {
    let runs = control::list()?;
    // The runs are asked side by side, as each one that is stopped takes a while to give up on.
    let answers: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = runs.iter().map(|run| scope.spawn(|| ask(run))).collect();
        threads
            .into_iter()
            .filter_map(|thread| thread.join().ok())
            .collect()
    });
    let mut statuses = Vec::new();
    for answer in answers {
        match answer {
            Ok(status) => statuses.push(status),
            Err(error) => Stderr::default().say(error),
        }
    }
    if statuses.is_empty() && style == Style::Text {
        if runs.is_empty() {
            Stderr::default().say("there is no running leaky of this user");
        }
        return Ok(Status::Success);
    }
    show_as(style, &statuses, |statuses| {
        let lines: Vec<_> = statuses.iter().map(describe_run).collect();
        lines.join("\n")
    })
}

fn describe_run(run: &RunStatus) -> String {
    let mut what = run.limits.join(", ");
    if let Some(name) = &run.shared {
        what += &format!(", shared as {name}");
    }
    if let Some(program) = &run.program {
        what += &format!(", running {program}");
    }
    format!("{} {what}: {}", run.pid, run.snapshot)
}
