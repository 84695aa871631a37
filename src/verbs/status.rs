//! `leaky status`.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use serde::Serialize;

use super::print;
use crate::cli::{Process, Style, Target};
use crate::control::{self, Answer, Request, RunStatus, RunningLeaky};
use crate::limiter::shared::{Sharing, Standing};
use crate::model::exit::Status;
use crate::model::spelling;
use crate::os::clock;
use crate::os::stderr::Stderr;
use crate::pace::{POINT, Rule, Unit};
use crate::queue::{Census, JobId, JobStatus, Queue};

pub fn show(target: Target, style: Style) -> Result<Status> {
    match target {
        Target::Run(Process::Only) => list(style),
        Target::Run(Process::WithId(pid)) => {
            show_as(style, &ask(&control::find(pid)?)?, describe_run)
        }
        Target::Run(Process::WorkerOf(folder)) => {
            show_as(style, &QueueStatus::of(&folder)?, QueueStatus::describe)
        }
        Target::Name(sharing) => show_as(style, &NameStatus::of(&sharing)?, NameStatus::describe),
    }
}

pub fn show_job(folder: &Path, id: JobId, style: Style) -> Result<Status> {
    let Some(job) = Queue::open(folder)?.job(id)? else {
        bail!("the queue has no job {id}: the id was never given, or has been forgotten")
    };
    show_as(style, &job, JobStatus::to_string)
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
        statuses
            .iter()
            .map(describe_run)
            .collect::<Vec<_>>()
            .join("\n")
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

#[derive(Serialize)]
struct QueueStatus {
    #[serde(flatten)]
    census: Census,
    paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    worker: Option<RunStatus>,
}

impl QueueStatus {
    fn of(folder: &Path) -> Result<Self> {
        let census = Queue::open(folder)?.census()?;
        // The jobs are worth showing even if the worker does not answer.
        let worker = census
            .pid
            .and_then(|pid| ask(&control::find(pid).ok()?).ok());
        Ok(Self {
            census,
            paused: worker.as_ref().is_some_and(|worker| worker.snapshot.paused),
            worker,
        })
    }

    fn describe(&self) -> String {
        let worker = match (&self.worker, self.census.pid) {
            (Some(worker), _) => format!("worker {}", describe_run(worker)),
            (None, Some(pid)) => format!("worker {pid} does not answer"),
            (None, None) => "no worker is running".into(),
        };
        let mut lines = vec![self.census.to_string(), worker];
        lines.extend(self.census.jobs.iter().map(JobStatus::to_string));
        lines.join("\n")
    }
}

#[derive(Serialize)]
struct LimitStatus {
    limit: String,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    burst: Option<u64>,
    /// What its window has room for. For a `/key` limit that is what an unused key has.
    left: u64,
}

impl LimitStatus {
    fn new(rule: &Rule, left: u64) -> Self {
        let scale = if rule.limit.unit == Unit::Points {
            POINT
        } else {
            1
        };
        Self {
            limit: spelling::limit(rule.limit),
            kind: spelling::kind(rule),
            burst: Some(rule.burst() / scale).filter(|&burst| burst > 0),
            left: left / scale,
        }
    }
}

#[derive(Serialize)]
struct NameStatus {
    limits: Vec<LimitStatus>,
    /// Whether the limits were given with `leaky set`.
    set: bool,
    paused: bool,
    /// The seconds that are left of a pause that the far side has asked for.
    wait: Option<f64>,
    slowed_to: Option<f64>,
}

impl NameStatus {
    fn of(sharing: &Sharing) -> Result<Self> {
        let state = sharing.look()?;
        let (ledger, now) = (&state.ledger, clock::now());
        let common = ledger
            .rules
            .common
            .iter()
            .zip(ledger.common.left(&ledger.rules.common, now));
        let per_key = ledger
            .rules
            .per_key
            .iter()
            .map(|rule| (rule, rule.limit.amount + rule.burst()));
        let wait = ledger.common.paused_until - now;
        Ok(Self {
            limits: common
                .chain(per_key)
                .map(|(rule, left)| LimitStatus::new(rule, left))
                .collect(),
            set: state.standing == Standing::Set,
            paused: state.held_since.is_some(),
            wait: (!wait.is_zero()).then_some(wait.as_secs_f64()),
            slowed_to: ledger.learned_pace(None),
        })
    }

    fn describe(&self) -> String {
        let mut lines = Vec::new();
        for LimitStatus {
            limit,
            kind,
            burst,
            left,
        } in &self.limits
        {
            let burst = burst.map_or(String::new(), |burst| format!(" with a burst of {burst}"));
            lines.push(format!("{kind} {limit}{burst}: {left} left"));
        }
        if self.limits.is_empty() {
            lines.push("no limits are in force".into());
        }
        if self.set {
            lines.push("the limits were set, and stay until leaky set --clear".into());
        }
        if self.paused {
            lines.push("paused until leaky unpause".into());
        }
        if let Some(wait) = self.wait {
            let end = spelling::moment(SystemTime::now(), Duration::from_secs_f64(wait));
            lines.push(format!("paused until {end}, as the far side has asked"));
        }
        lines.extend(
            self.slowed_to
                .map(|pace| format!("slowed to {}", spelling::rate(pace))),
        );
        lines.join("\n")
    }
}
