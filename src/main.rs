//! leaky: a leaky bucket for shell pipelines.
//!
//! ```text
//! input ──> bucket ──> writer ──> sink
//!                       │   └──> report
//!                    limiter
//! ```
//!
//! The reader thread ([`input`]) sends lines into a bounded channel, which is the [`bucket`]. The
//! [`writer`] takes them out as fast as the [`limiter`] allows, and hands them to a [`sink`].

#![deny(unsafe_code)]

mod bucket;
mod cli;
mod field;
mod input;
mod limiter;
mod model;
mod os;
mod pace;
mod report;
mod sink;
mod writer;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::bucket::Policy;
use crate::cli::{Config, Destination, Request};
use crate::input::{Input, JobLabeler, Labeler, Links, NoLabels, Reader};
use crate::limiter::Local;
use crate::limiter::shared::{Shared, Sharing};
use crate::model::exit::{Status, Stop};
use crate::model::item::Item;
use crate::os::fd;
use crate::os::signals::{self, Signals};
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::pace::Ledger;
use crate::report::{Files, InUse, Report};
use crate::sink::command::Commands;
use crate::sink::{Output, Sink};
use crate::writer::{Run, Writer};

fn main() -> ExitCode {
    let outcome = cli::parse().and_then(|request| match request {
        Request::Run(config) => run(*config),
        Request::Completions(shell) => cli::print_completions(shell),
    });
    let status = outcome.unwrap_or_else(|error| {
        let stop = Stop::Error(error);
        Stderr::default().say(&stop);
        Status::of(&stop)
    });
    if let Status::Signal(signal) = status {
        signals::die_of(signal);
    }
    status.code().into()
}

/// Opens the files, and picks the labeler and the sink that the configuration calls for.
fn run(config: Config) -> Result<Status> {
    let signals = Signals::new()?;
    let stderr = Stderr {
        verbosity: config.verbosity,
    };
    let to_stdout = matches!(config.destination, Destination::Stdout(..));
    ensure!(
        !to_stdout || !fd::stdout_was_closed(),
        "standard output is closed"
    );

    let mut in_use = InUse::default();
    for source in &config.input.sources {
        in_use.add(source.check()?, format!("an input ({source})"));
    }
    let mut files = Files::open(config.files, in_use)?;
    let mut ledger = Ledger::new(config.rules);
    let history = files.read_history(&mut ledger)?;
    if let Destination::Command(_, labels) | Destination::Stdout(_, Some(labels)) =
        &config.destination
    {
        input::check_headers(&config.input, labels)?;
        input::check_unchanged(&config.input, labels, &history, |lines| {
            files.were_read(lines)
        })?;
    }
    files.begin()?;
    let report = Report::new(files, config.show, config.input.extent(), stderr.clone());
    if !to_stdout || report.has_status_row() {
        signals.catch_terminal()?;
    }

    let (framing, table) = (config.input.format.framing, config.table);
    let waker = signals.waker.clone();
    let parts = Parts {
        input: config.input,
        policy: config.policy,
        ledger,
        sharing: config.sharing,
        report,
        signals,
        stderr: stderr.clone(),
    };
    let jobs = |labels| Box::new(JobLabeler::new(labels, history, stderr.clone()));
    match config.destination {
        Destination::Stdout(lag, None) => parts.run(
            Box::new(NoLabels),
            Box::new(Output::new(framing, table, lag, stderr)),
        ),
        Destination::Stdout(lag, Some(labels)) => parts.run(
            jobs(labels),
            Box::new(Output::new(framing, table, lag, stderr)),
        ),
        Destination::Command(plan, labels) => {
            parts.run(jobs(labels), Box::new(Commands::new(plan, waker, stderr)?))
        }
    }
}

/// The parts of a run that are the same whatever travels through it.
struct Parts {
    input: Input,
    policy: Policy,
    ledger: Ledger,
    sharing: Option<Sharing>,
    report: Report,
    signals: Signals,
    stderr: Stderr,
}

impl Parts {
    /// Starts the reader thread, and makes this thread the writer.
    fn run<T: Item>(self, labeler: Box<dyn Labeler<T>>, sink: Box<dyn Sink<T>>) -> Result<Status> {
        let Self {
            report,
            signals,
            stderr,
            ..
        } = self;
        let limiter = limiter::for_policy(self.policy, |cutting| {
            let Some(sharing) = self.sharing else {
                return Ok(Box::new(Local::new(self.ledger, cutting)));
            };
            let policy = Policy {
                cutting,
                ..self.policy
            };
            let shared = Shared::open(
                sharing,
                self.ledger.rules,
                policy,
                signals.waker.clone(),
                stderr.clone(),
            )?;
            Ok(Box::new(shared))
        })?;

        let waker = Waker::new()?;
        let reader = waker.clone();
        let (inlet, outlet) = bucket::channel(self.policy, move || reader.wake());
        let links = Links {
            inlet,
            waker,
            writer: signals.waker.clone(),
            stderr,
        };
        signals.catch_stops()?;
        Reader::spawn(self.input, labeler, links)?;

        let writer = Writer::new(bucket::new(outlet, self.policy), limiter, sink);
        Ok(Run {
            writer,
            report,
            signals,
        }
        .until_done())
    }
}
