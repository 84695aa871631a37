//! Puts a run together from its configuration, and picks its engine: the writer or the dispatcher.

use anyhow::{Result, ensure};

use crate::bucket::{self, KeySlots, Order, OutputMode, Policy};
use crate::cli::{Config, Destination, Mode};
use crate::command::{Children, Plan, Printer};
use crate::dispatch::Dispatcher;
use crate::engine::{Capabilities, Engine, Pacer, Run};
use crate::field::Schema;
use crate::input::{self, Input, JobLabeler, Labeler, Labels, Links, NoLabels};
use crate::journal::batch::History;
use crate::journal::queue::{Feed, Settings, Worker};
use crate::journal::{Journal, locks};
use crate::limiter::{self, Limiter, Local};
use crate::model::cause::Cause;
use crate::model::exit::{Status, UsageError};
use crate::model::item::Item;
use crate::os::signals::Signals;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::os::{clock, fd};
use crate::pace::Ledger;
use crate::records::results::Results;
use crate::report::{FileOptions, Files, InUse, Report};
use crate::shared::{Shared, Sharing};
use crate::sink::{Dry, Output, Sink};
use crate::table::OutputHeader;
use crate::writer::{self, Writer};

pub fn run(config: Config) -> Result<Status> {
    let (framing, table) = (config.input.framing, config.schema.table.clone());
    let (mut parts, destination) = Parts::open(config)?;
    let stderr = parts.stderr.clone();
    match (destination, parts.mode) {
        (Destination::Stdout(lag, None), Mode::Real) => {
            parts.write(NoLabels, Output::new(framing, table, lag, stderr))
        }
        (Destination::Stdout(lag, Some(labels)), Mode::Real) => {
            let labeler = parts.labeler(labels);
            parts.write(labeler, Output::new(framing, table, lag, stderr))
        }
        (Destination::Command(plan, labels), Mode::Real) => parts.dispatch(&plan, labels),
        (Destination::Stdout(_, None), Mode::Dry) => parts.write(NoLabels, Dry::new(None, table)),
        (Destination::Stdout(_, Some(labels)), Mode::Dry) => {
            let labeler = parts.labeler(labels);
            parts.write(labeler, Dry::new(None, table))
        }
        (Destination::Command(plan, labels), Mode::Dry) => {
            let labeler = parts.labeler(labels);
            parts.write(labeler, Dry::new(Some(plan.template), table))
        }
    }
}

/// Takes the queue over, if there is one, and applies its settings. Everything else is derived
/// from the configuration that results.
fn take_over_queue(
    config: &mut Config,
    ledger: &mut Ledger,
    stderr: &Stderr,
) -> Result<Option<Worker>> {
    let worker = match (config.queue.take(), config.mode) {
        (None, _) => return Ok(None),
        (Some(queue), Mode::Real) => queue.take_over()?,
        (Some(queue), Mode::Dry) => queue.preview()?,
    };
    let (capabilities, destination) = (&config.capabilities, &mut config.destination);
    follow_settings(&worker.settings, capabilities, ledger, destination, stderr)?;
    worker.restore_spending(ledger)?;
    Ok(Some(worker))
}

/// Makes a worker follow what `leaky set` has left on its queue, and tells of that and of a pause.
fn follow_settings(
    settings: &Settings,
    capabilities: &Capabilities,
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
        capabilities
            .allow(change, jobs)
            .map_err(|why| unfit(&why))?;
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
            labels.output_header = OutputHeader::Spilled(header);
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
    feed: Option<Feed>,
    history: History,
    policy: Policy,
    ledger: Ledger,
    sharing: Option<Sharing>,
    mode: Mode,
    is_paused: bool,
    drains: bool,
    capabilities: Capabilities,
    journal: Journal,
    results: Option<Results>,
    report: Report,
    signals: Signals,
    stderr: Stderr,
}

impl Parts {
    /// Opens the queue and the files, and learns from them what earlier runs have done.
    fn open(mut config: Config) -> Result<(Self, Destination)> {
        let (verbosity, mode) = (config.verbosity, config.mode);
        let stderr = Stderr { verbosity };
        let has_command = config.destination.plan().is_some();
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
        ledger.learning = config.learning();
        let worker = take_over_queue(&mut config, &mut ledger, &stderr)?;
        let is_paused = worker
            .as_ref()
            .is_some_and(|worker| worker.settings.is_paused);
        let (input, mut destination) = (config.input, config.destination);
        let labels = destination.labels();
        let (mut files, history) = open_files(config.files, &input, labels, mode, &mut ledger)?;
        let keeps_order = destination.plan().is_some_and(|it| it.caps.per_key == 1);
        let begin = |worker: Worker| worker.begin(config.rules, files.results_mark(), keeps_order);
        let (feed, recorder) = worker.map(begin).transpose()?.unzip();
        let journal = files.begin(recorder.flatten(), signals.waker.clone())?;
        let results = files.results();
        let report = Report::new(files, config.show, input.input_size(), stderr.clone());
        if mode == Mode::Real && (has_command || report.has_status_row()) {
            signals.catch_terminal()?;
        }
        let parts = Self {
            input,
            feed,
            history,
            policy: config.policy,
            ledger,
            sharing: config.sharing,
            mode,
            is_paused,
            drains: config.drains,
            capabilities: config.capabilities,
            journal,
            results,
            report,
            signals,
            stderr,
        };
        Ok((parts, destination))
    }

    fn labeler(&mut self, labels: Labels) -> JobLabeler {
        let history = std::mem::take(&mut self.history);
        JobLabeler::new(labels, history, self.stderr.clone())
    }

    /// Makes this thread the writer.
    fn write<T: Item>(
        mut self,
        labeler: impl Labeler<T> + 'static,
        sink: impl Sink<T> + 'static,
    ) -> Result<Status> {
        let pacer = self.start_reader(labeler, None)?;
        let writer = Writer::new(pacer, Box::new(sink));
        Ok(match self.mode {
            Mode::Real => self.until_done(writer),
            Mode::Dry => writer::dry_run(writer, self.report, &self.signals.waker),
        })
    }

    /// Makes this thread the dispatcher.
    fn dispatch(mut self, plan: &Plan, labels: Labels) -> Result<Status> {
        let stderr = self.stderr.clone();
        if self.feed.is_none()
            && plan.resume.is_on()
            && plan.retry.resumes_after(&Cause::cut_off())
            && let Some(log) = &plan.anchor
        {
            locks::wait_for_orphans(log, plan.timeout, &stderr);
        }
        let labeler = self.labeler(labels);
        let (results, waker) = (self.results.take(), self.signals.waker.clone());
        let printer = Printer::spawn(plan, results, stderr.clone(), waker)?;
        let children = Children::new(plan, stderr.clone());
        let slots = KeySlots::new(plan.caps);
        let has_keys = self.policy.order == Order::ByKey;
        let pacer = self.start_reader(labeler, has_keys.then(|| slots.clone()))?;
        let dispatcher = Dispatcher::new(plan, pacer, slots, children, printer, stderr);
        Ok(self.until_done(dispatcher))
    }

    /// Starts the reader thread, and returns the other end of the bucket with its limiter.
    fn start_reader<T: Item>(
        &mut self,
        labeler: impl Labeler<T> + 'static,
        slots: Option<KeySlots>,
    ) -> Result<Pacer<T>> {
        let policy = self.policy;
        let cutting = policy.cutting;
        let output = OutputMode { cutting, slots };
        let limiter = limiter::for_policy(policy, output, |output| self.open_limiter(output))?;

        let waker = Waker::new()?;
        let reader = waker.clone();
        let rules = &limiter.ledger().rules;
        let (inlet, outlet) = bucket::channel(policy, rules, move || reader.wake());
        let links = Links {
            inlet,
            waker,
            writer: self.signals.waker.clone(),
            file_starts: self.report.file_starts.clone(),
            stderr: self.stderr.clone(),
        };
        if self.mode == Mode::Real {
            self.signals.catch_stops()?;
        }
        let (input, feed) = (self.input.clone(), self.feed.take());
        input::spawn_reader(input, feed, Box::new(labeler), links)?;
        Ok(Pacer::new(bucket::new(outlet, policy), limiter))
    }

    fn open_limiter<T: Item>(&mut self, output: OutputMode) -> Result<Box<dyn Limiter<T>>> {
        let own = std::mem::take(&mut self.ledger);
        Ok(match (self.sharing.take(), self.mode) {
            (None, _) => Box::new(Local::new(own, output)),
            (Some(sharing), Mode::Dry) => {
                let mut ledger = sharing.ledger_for(&own.rules, clock::now())?;
                ledger.merge(own, clock::now());
                Box::new(Local::new(ledger, output))
            }
            (Some(sharing), Mode::Real) => {
                let (waker, stderr) = (self.signals.waker.clone(), self.stderr.clone());
                let policy = self.policy;
                Box::new(Shared::open(sharing, own, policy, output, waker, stderr)?)
            }
        })
    }

    fn until_done(self, engine: impl Engine) -> Status {
        let mut run = Run {
            engine,
            journal: self.journal,
            report: self.report,
            signals: self.signals,
            capabilities: self.capabilities,
            drains: self.drains,
        };
        if self.is_paused {
            run.pause(clock::now());
        }
        run.until_done()
    }
}
