//! leaky: a leaky bucket for shell pipelines.
//!
//! ```text
//! input ──> bucket ──> writer ──> sink
//!                       │   └──> report
//!                     pacer ──> store
//! ```
//!
//! The reader thread ([`input`]) sends runs of lines into a bounded channel ([`bucket`]). The
//! [`writer`] takes them out as fast as the limits ([`pace`]) allow.

#![deny(unsafe_code)]

mod bucket;
mod cli;
mod field;
mod files;
mod input;
mod limiter;
mod model;
mod os;
mod pace;
mod report;
mod sink;
mod writer;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use crate::bucket::Bucket;
use crate::cli::{Args, Options};
use crate::files::Files;
use crate::input::{Labeler, Reader};
use crate::limiter::Pacer;
use crate::limiter::store::Store;
use crate::model::exit::{Status, Stop, UsageError};
use crate::os::signals::Signals;
use crate::os::stderr::Stderr;
use crate::os::waker::{self, Waker};
use crate::report::{Bottleneck, Progress, Report};
use crate::sink::command::Commands;
use crate::sink::{Output, Sink};
use crate::writer::Writer;

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = match args.completions {
        Some(shell) => print_completions(shell),
        None => Options::try_from(args)
            .map_err(|fault| UsageError(fault).into())
            .and_then(run),
    };
    let status = outcome.unwrap_or_else(|error| {
        let stop = Stop::Error(error);
        Stderr::default().say(&stop);
        Status::of(&stop)
    });
    status.exit()
}

fn run(mut options: Options) -> Result<Status> {
    let signals = Signals::new()?;
    let stderr = Stderr {
        quiet: options.quiet,
        bar: options.progress.then(Progress::bar).flatten(),
    };
    let store = Store::open(options.shared.take(), &options.rules, &stderr)?;
    let files = Files::open(&options)?;

    let reader_waker = Waker::new()?;
    let closing = reader_waker.clone();
    let (inlet, outlet) = bucket::channel(options.capacity, options.policy, move || closing.wake());

    let reader = Reader {
        labeler: options
            .policy
            .by_line
            .then(|| Labeler::new(&options, files.history, stderr.clone())),
        sources: options.sources,
        terminator: options.terminator,
        inlet,
        waker: reader_waker,
        writer: signals.waker.clone(),
        stderr: stderr.clone(),
    };
    let (sink, sink_bottleneck): (Box<dyn Sink>, _) = match options.command {
        Some(plan) => (
            Box::new(Commands::new(plan, signals.waker.clone(), stderr.clone())),
            Bottleneck::Jobs,
        ),
        None => (
            Box::new(Output::new(
                options.terminator,
                options.ignore_reader,
                stderr.clone(),
            )),
            Bottleneck::Reader,
        ),
    };
    let progress = Progress::new(
        options.progress,
        files.input_size,
        stderr.clone(),
        waker::now(),
    );
    let writer = Writer {
        bucket: Bucket::new(outlet, options.policy),
        pacer: Pacer::new(options.rules, store),
        sink,
        sink_bottleneck,
    };
    let report = Report::new(files.log, files.spill, progress, stderr);

    signals.catch_stops()?;
    std::thread::Builder::new()
        .spawn(|| reader.run())
        .context("cannot start the reader")?;
    // This thread is the writer: signals go to it first, and so cut short a write to a terminal.
    Ok(writer.run(report, signals))
}

fn print_completions(shell: clap_complete::Shell) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "leaky", &mut script);
    match std::io::stdout().write_all(&script) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            Ok(Status::of(&Stop::ConsumerGone))
        }
        written => written
            .map(|()| Status::Success)
            .context("cannot write to standard output"),
    }
}
