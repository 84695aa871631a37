//! Puts a run together from its configuration: the files, the reader, the bucket, the limiter and
//! the sink.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::bucket::{self, Intake, KeySlots, Order, Policy};
use crate::cli::{Config, Destination, Mode};
use crate::command::Commands;
use crate::control::Server;
use crate::field::Schema;
use crate::input::{self, Input, JobLabeler, Labeler, Labels, Links, NoLabels};
use crate::journal::batch::History;
use crate::journal::locks;
use crate::journal::queue::{Feed, Settings};
use crate::limiter::{self, Local};
use crate::model::cause::Cause;
use crate::model::exit::{InputEnd, Status, UsageError};
use crate::model::item::Item;
use crate::os::signals::Signals;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::os::{clock, fd};
use crate::pace::{Learning, Ledger};
use crate::report::{FileOptions, Files, InUse, Report};
use crate::shared::{Shared, Sharing};
#[cfg(target_os = "linux")]
use crate::sink::Lag;
use crate::sink::{Dry, Output, Sink};
#[cfg(target_os = "linux")]
use crate::splice;
use crate::table::RowsGoBelow;
use crate::writer::{self, Abilities, Run, Writer};

/// Opens the files, and picks the labeler and the sink that the configuration calls for.
pub fn run(config: Config) -> Result<Status> {
    let Config {
        input,
        mut destination,
        mode,
        ..
    } = config;
    let stderr = Stderr {
        verbosity: config.verbosity,
    };
    let has_command = matches!(destination, Destination::Command(..));
    ensure!(
        has_command || !fd::stdout_was_closed(),
        "standard output is closed"
    );
    let signals = Signals::new()?;
    // By default Linux adds 50 µs to each sleep. Commands would inherit a change to that.
    #[cfg(target_os = "linux")]
    if !has_command {
        let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZero::<u64>::MIN));
    }

    let mut ledger = Ledger::new(config.rules.clone());
    if let (Destination::Command(plan, _), Mode::Real) = (&destination, mode)
        && (plan.retry.retries > 0 || config.queue.is_some())
    {
        ledger.learning = Learning::On;
    }
    let shift = match (config.queue, mode) {
        (None, _) => None,
        (Some(service), Mode::Real) => Some(service.take_over()?),
        (Some(service), Mode::Dry) => Some(service.preview()?),
    };
    if let Some(shift) = &shift {
        let settings = &shift.settings;
        follow_settings(
            settings,
            &config.abilities,
            &mut ledger,
            &mut destination,
            &stderr,
        )?;
        shift.recall(&mut ledger)?;
    }
    let is_paused = shift.as_ref().is_some_and(|shift| shift.settings.is_paused);
    #[cfg(target_os = "linux")]
    let spills = config.files.spill.is_some();
    let (mut files, history) = open_files(
        config.files,
        &input,
        destination.labels(),
        mode,
        &mut ledger,
    )?;
    let mut queue = None;
    if let Some(shift) = shift {
        let (feed, recorder) = shift.begin(config.rules, files.results_mark())?;
        files.journal.queue = recorder;
        queue = Some(feed);
    }
    files.begin()?;
    let results = files.results();
    let report = Report::new(files, config.show, input.extent(), stderr.clone());
    if mode == Mode::Real && (has_command || report.has_status_row()) {
        signals.catch_terminal()?;
    }

    let (framing, table) = (input.framing, config.schema.table);
    let waker = signals.waker.clone();
    let intake = Intake {
        cutting: config.policy.cutting,
        slots: None,
    };
    let mut parts = Parts {
        input,
        queue,
        policy: config.policy,
        intake,
        ledger,
        sharing: config.sharing,
        mode,
        is_paused,
        drains: config.drains,
        give_up_after: None,
        abilities: config.abilities,
        report,
        signals,
        stderr: stderr.clone(),
    };
    let job_labeler = |labels| Box::new(JobLabeler::new(labels, history, stderr.clone()));
    match (destination, mode) {
        #[cfg(target_os = "linux")]
        (Destination::Stdout(Lag::Wait, None), Mode::Real)
            if !spills && splice::suits(&parts.input) =>
        {
            splice::fit(&mut parts.policy);
            let (sink, held) = splice::Splicer::new(stderr)?;
            parts.run_with(
                move |_, _, links| splice::read(&held, links),
                Box::new(sink),
            )
        }
        (Destination::Stdout(lag, None), Mode::Real) => {
            let sink = Output::new(framing, table, lag, stderr);
            parts.run(Box::new(NoLabels), Box::new(sink))
        }
        (Destination::Stdout(lag, Some(labels)), Mode::Real) => {
            let labeler = job_labeler(labels);
            let sink = Output::new(framing, table, lag, stderr);
            parts.run(labeler, Box::new(sink))
        }
        (Destination::Command(plan, labels), Mode::Real) => {
            if parts.queue.is_none()
                && plan.resume.is_on()
                && plan.retry.resumes_after(&Cause::cut_off())
                && let Some(log) = &plan.anchor
            {
                locks::wait_for_survivors(log, plan.timeout, &stderr);
            }
            parts.give_up_after = plan.give_up_after;
            let slots = KeySlots::new(plan.caps);
            if config.policy.order == Order::ByKey {
                parts.intake.slots = Some(slots.clone());
            }
            let labeler = job_labeler(labels);
            let sink = Commands::new(*plan, slots, results, waker, stderr)?;
            parts.run(labeler, Box::new(sink))
        }
        (Destination::Stdout(_, None), Mode::Dry) => {
            parts.run(Box::new(NoLabels), Box::new(Dry::new(None, table)))
        }
        (Destination::Stdout(_, Some(labels)), Mode::Dry) => {
            parts.run(job_labeler(labels), Box::new(Dry::new(None, table)))
        }
        (Destination::Command(plan, labels), Mode::Dry) => {
            let sink = Dry::new(Some(plan.template), table);
            parts.run(job_labeler(labels), Box::new(sink))
        }
    }
}

/// Makes a worker follow what `leaky set` has left on its queue, and tells of that and of a pause.
fn follow_settings(
    settings: &Settings,
    abilities: &Abilities,
    ledger: &mut Ledger,
    destination: &mut Destination,
    stderr: &Stderr,
) -> Result<()> {
    let unfit = |why: &str| {
        UsageError(format!(
            "what leaky set has left on the queue does not suit this worker: {why}; undo it with \
             leaky set --queue DIR --clear"
        ))
    };
    for (change, jobs) in &settings.changes {
        abilities.allow(change, jobs).map_err(|why| unfit(&why))?;
        if let Destination::Command(plan, _) = destination {
            plan.caps = plan.caps.with(jobs);
        }
    }
    let rules = settings.rules_for(&ledger.rules).map_err(unfit)?;
    ledger.change_rules(rules, clock::now());
    if !settings.changes.is_empty() {
        let limits = settings.describe(&ledger.rules);
        stderr.notice(format_args!(
            "following what was set on the queue, until leaky set --clear: {limits}"
        ));
    }
    if settings.is_paused {
        stderr.notice("the queue is paused, until leaky unpause");
    }
    Ok(())
}

/// Checks the input and opens what the run writes, so that a fault costs no line. Also returns
/// what a resumed batch has done, and enters what that has spent in `ledger`.
fn open_files(
    options: FileOptions,
    input: &Input,
    mut labels: Option<&mut Labels>,
    mode: Mode,
    ledger: &mut Ledger,
) -> Result<(Files, History)> {
    let mut in_use = InUse::default();
    for source in &input.sources {
        in_use.add(source.check()?, format!("an input ({source})"));
    }
    let mut schema = Schema::default();
    if let Some(labels) = &mut labels {
        if let Some(header) = options.spilled_header() {
            labels.rows_go_below = RowsGoBelow::Spilled(header);
        }
        schema = input::check_files(input, labels)?;
    }
    let mut files = match mode {
        Mode::Real => Files::open(options, in_use)?,
        Mode::Dry => Files::unopened(options),
    };
    let history = files.read_history(&schema, ledger)?;
    if let Some(labels) = labels {
        input::check_unchanged(input, labels, &history, |lines| files.were_read(lines))?;
    }
    Ok((files, history))
}

/// The parts of a run that are the same whatever travels through it.
struct Parts {
    input: Input,
    queue: Option<Feed>,
    policy: Policy,
    intake: Intake,
    ledger: Ledger,
    sharing: Option<Sharing>,
    mode: Mode,
    is_paused: bool,
    drains: bool,
    give_up_after: Option<Duration>,
    abilities: Abilities,
    report: Report,
    signals: Signals,
    stderr: Stderr,
}

impl Parts {
    fn run<T: Item>(self, labeler: Box<dyn Labeler<T>>, sink: Box<dyn Sink<T>>) -> Result<Status> {
        self.run_with(
            |input, queue, links| input::read(input, queue, labeler, links),
            sink,
        )
    }

    /// Starts the reader thread, and makes this thread the writer.
    fn run_with<T: Item>(
        self,
        read: impl FnOnce(Input, Option<Feed>, &Links<T>) -> Result<InputEnd> + Send + 'static,
        sink: Box<dyn Sink<T>>,
    ) -> Result<Status> {
        let Self {
            policy,
            mut report,
            signals,
            stderr,
            ..
        } = self;
        let limiter = limiter::for_policy(policy, self.intake, |intake| {
            Ok(match (self.sharing, self.mode) {
                (None, _) => Box::new(Local::new(self.ledger, intake)),
                (Some(sharing), Mode::Dry) => {
                    let ledger = sharing.ledger_for(&self.ledger.rules, clock::now())?;
                    Box::new(Local::new(ledger, intake))
                }
                (Some(sharing), Mode::Real) => Box::new(Shared::open(
                    sharing,
                    &self.ledger,
                    policy,
                    intake,
                    signals.waker.clone(),
                    stderr.clone(),
                )?),
            })
        })?;

        let waker = Waker::new()?;
        let reader = waker.clone();
        let rules = &limiter.ledger().rules;
        let (inlet, outlet) = bucket::channel(policy, rules, move || reader.wake());
        let links = Links {
            inlet,
            waker,
            writer: signals.waker.clone(),
            stderr,
        };
        if self.mode == Mode::Real {
            signals.catch_stops()?;
        }
        links.spawn(move |links| read(self.input, self.queue, links))?;

        let mut writer = Writer::new(bucket::new(outlet, policy), limiter, sink);
        writer.outages.give_up_after = self.give_up_after;
        if self.mode == Mode::Dry {
            return Ok(writer::dry_run(writer, report, &signals.waker));
        }
        if self.is_paused {
            writer.pause(&mut report, clock::now());
        }
        let run = Run {
            writer,
            report,
            server: Server::new(signals.waker.clone()),
            signals,
            abilities: self.abilities,
            drains: self.drains,
        };
        Ok(run.until_done())
    }
}
