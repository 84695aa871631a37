//! Drives the real dispatcher through one run: it plays the clock, the input and the user.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use super::servers::{Calls, Record, Server};
use crate::bucket::{self, Inlet, KeySlots, Order, OutputMode};
use crate::cli::Config;
use crate::command::{Executor, Printer};
use crate::dispatch::Dispatcher;
use crate::engine::{Observers, Pacer};
use crate::journal::Journal;
use crate::limiter::Local;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Observer};
use crate::model::exit::{InputEnd, Stop};
use crate::model::framing::Framing;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::os::stderr::{Stderr, Verbosity};
use crate::os::waker::Waker;
use crate::pace::{Key, Ledger, Time};

pub const START: Time = Time(1 << 50);

/// The reader sends at most this many lines at once.
const LINES_PER_READ: usize = 40;

/// A run that takes this many steps at one instant is spinning.
const MAX_STEPS_AT_ONCE: u32 = 10_000;

pub fn seconds_at(time: Time) -> f64 {
    (time - START).as_secs_f64()
}

fn time_at(seconds: f64) -> Time {
    START + Duration::from_secs_f64(seconds)
}

pub enum Input {
    /// Each key's producer keeps a few jobs waiting.
    Endless { keys: u64 },
    /// When each line is written, and its key. The run ends when all have ended.
    Lines(Vec<(f64, u64)>),
}

/// Times are in seconds from the start.
pub struct Scenario {
    pub options: String,
    pub input: Input,
    pub server: Server,
    pub pauses: Vec<Range<f64>>,
    /// The run is cut off after this long.
    pub seconds: f64,
    pub seed: u64,
}

impl Scenario {
    /// A run that has a week for its lines.
    pub fn new(options: String, lines: Vec<(f64, u64)>, server: Server, seed: u64) -> Self {
        Self {
            options,
            input: Input::Lines(lines),
            server,
            pauses: Vec::new(),
            seconds: 7.0 * 86_400.0,
            seed,
        }
    }

    /// Panics if the run stalls or spins.
    pub fn run(&self) -> Record {
        let name = format!("seed {}, {}", self.seed, self.options);
        let mut run = Run::new(self);
        let mut now = START;
        let mut steps_at_once = 0;
        while now < time_at(self.seconds) {
            let next_switch = run.switch_pause(&self.pauses, now);
            run.read(&self.input, now);
            let wake = run.step(now);
            let Some(wake) = wake.filter(|_| !run.is_finished(&self.input)) else {
                run.record().has_ended = true;
                break;
            };
            let wake = wake.min(next_switch).min(run.next_read(&self.input));
            assert!(wake < Time::NEVER, "{name}: nothing would wake the run");
            steps_at_once = if wake > now { 0 } else { steps_at_once + 1 };
            assert!(steps_at_once < MAX_STEPS_AT_ONCE, "{name}: the run spins");
            now = now.max(wake);
        }
        run.close(now)
    }
}

struct Run {
    dispatcher: Dispatcher<Calls>,
    journal: Journal,
    inlet: Inlet<Job>,
    order: Order,
}

impl Run {
    fn new(scenario: &Scenario) -> Self {
        let config = Config::of(&format!("{} -- true", scenario.options));
        let (plan, policy) = (config.destination.plan().unwrap(), config.policy);
        let calls = Calls::new(scenario.server.clone(), plan.timeout, scenario.seed);
        let mut ledger = Ledger::new(config.rules.clone());
        ledger.learning = config.learning();
        let (inlet, outlet) = bucket::channel(policy, &ledger.rules, || {});
        let slots = KeySlots::new(plan.caps);
        let output_mode = OutputMode {
            slots: (policy.order == Order::ByKey).then(|| slots.clone()),
            ..OutputMode::PLAIN
        };
        let limiter = Box::new(Local::new(ledger, output_mode));
        let pacer = Pacer::new(bucket::new(outlet, policy), limiter);
        let verbosity = Verbosity::ErrorsOnly;
        let stderr = Stderr { verbosity };
        let mut printer =
            Printer::spawn(plan, None, stderr.clone(), Waker::new().unwrap()).unwrap();
        // A queue's printer first looks for kept output, in real time, and holds a slot meanwhile.
        while !printer.is_idle() {
            printer.receive();
            thread::yield_now();
        }
        Self {
            dispatcher: Dispatcher::new(plan, pacer, slots, calls, printer, stderr),
            journal: Journal::default(),
            inlet,
            order: policy.order,
        }
    }

    fn record(&mut self) -> &mut Record {
        &mut self.dispatcher.executor.record
    }

    fn lines_read(&self) -> usize {
        self.dispatcher.executor.record.lines_read as usize
    }

    /// Pauses the run or lets it go on. Returns when the user next does so.
    fn switch_pause(&mut self, pauses: &[Range<f64>], now: Time) -> Time {
        let spans = (pauses.iter()).map(|pause| time_at(pause.start)..time_at(pause.end));
        let pacer = &mut self.dispatcher.pacer;
        if spans.clone().any(|span| span.contains(&now)) {
            pacer.pause(&mut Report::default(), now);
        } else if pacer.is_paused() {
            pacer.unpause(&mut Report::default(), now);
        }
        let switches = spans.flat_map(|span| [span.start, span.end]);
        switches.filter(|&at| at > now).min().unwrap_or(Time::NEVER)
    }

    fn wants_more_of(&self, key: u64) -> bool {
        let unstarted = self.dispatcher.executor.unstarted.get(&key);
        self.order == Order::Arrival || unstarted.is_none_or(|&it| it < LINES_PER_READ as u64)
    }

    /// When the reader next has lines to send, and room for them.
    fn next_read(&self, input: &Input) -> Time {
        let next = match input {
            _ if !self.inlet.has_room() => None,
            Input::Endless { keys } => (0..*keys).any(|key| self.wants_more_of(key)).then_some(0.0),
            Input::Lines(lines) => lines.get(self.lines_read()).map(|&(at, _)| at),
        };
        next.map_or(Time::NEVER, time_at)
    }

    fn read(&mut self, input: &Input, now: Time) {
        match input {
            Input::Endless { keys } => {
                for key in 0..*keys {
                    if self.wants_more_of(key) && self.inlet.has_room() {
                        self.send([key; LINES_PER_READ].into_iter());
                    }
                }
            }
            Input::Lines(lines) if self.next_read(input) <= now => {
                let unread = lines[self.lines_read()..].iter().take(LINES_PER_READ);
                let written = unread.take_while(|&&(at, _)| time_at(at) <= now);
                self.send(written.map(|&(_, key)| key));
            }
            Input::Lines(_) => {}
        }
    }

    /// Sends one line for each of these keys.
    fn send(&mut self, keys: impl Iterator<Item = u64>) {
        let calls = &mut self.dispatcher.executor;
        let jobs = keys.map(|key| {
            calls.record.lines_read += 1;
            *calls.unstarted.entry(key).or_default() += 1;
            let number = LineNumber(calls.record.lines_read);
            Job {
                key: Key(key, 0),
                ..Job::new(Chunk::new("x\n".into(), number, Framing::Newline))
            }
        });
        self.inlet.send(Vec::from_iter(jobs).into());
    }

    /// Returns when to take the next step, unless the run has given up.
    fn step(&mut self, now: Time) -> Option<Time> {
        let mut report = Report::default();
        let observers = &mut Observers {
            journal: &mut self.journal,
            report: &mut report,
        };
        let began = Instant::now();
        let wake = self.dispatcher.dispatch(&|| now, observers);
        self.record().step_times.push(began.elapsed());
        report.has_given_up |= matches!(wake, Err(Stop::GaveUp(..)));
        report.add_to(self.record(), now);
        match wake {
            Err(Stop::GaveUp(..)) => None,
            wake => Some(wake.unwrap()),
        }
    }

    fn is_finished(&self, input: &Input) -> bool {
        let dispatcher = &self.dispatcher;
        matches!(input, Input::Lines(lines) if lines.len() == self.lines_read())
            && dispatcher.pacer.is_empty()
            && dispatcher.far_sides.load().lines == 0
            && dispatcher.executor.running() == 0
    }

    /// Lets the running commands end, and counts the jobs that still wait as stopped.
    fn close(mut self, now: Time) -> Record {
        let dispatcher = &mut self.dispatcher;
        let mut report = Report::default();
        if dispatcher.executor.record.has_ended {
            let observers = &mut Observers {
                journal: &mut self.journal,
                report: &mut report,
            };
            dispatcher.is_stopping = true;
            while dispatcher.executor.running() > 0 {
                let end = dispatcher.executor.deadline();
                dispatcher.collect(&|| end, observers).unwrap();
            }
            // The channel may be too full for the end of the input until the bucket drains it.
            let (mut left, _) = thread::scope(|scope| {
                scope.spawn(|| self.inlet.end(InputEnd::Complete));
                dispatcher.pacer.close(observers)
            });
            left.extend(dispatcher.far_sides.extract(|_| true));
            for job in &left {
                report.emit(Event::Lost(&job.line, LossReason::Stopped));
            }
        }
        report.add_to(self.record(), now);
        self.dispatcher.executor.record
    }
}

/// What has happened in one step.
#[derive(Default)]
struct Report {
    ends: Vec<(u64, Option<LossReason>)>,
    has_given_up: bool,
}

impl Report {
    fn add_to(self, record: &mut Record, now: Time) {
        for (line, loss) in self.ends {
            record.ends.push((line, loss));
            if loss == Some(LossReason::Failed) {
                record.failed.push((line, seconds_at(now)));
            }
        }
        if self.has_given_up {
            record.gave_up_at.get_or_insert(seconds_at(now));
        }
    }
}

impl Observer for Report {
    fn emit(&mut self, event: Event) {
        match event {
            Event::Succeeded(job) => self.ends.push((job.line.first.0, None)),
            Event::Lost(line, reason) => self.ends.push((line.first.0, Some(reason))),
            Event::Abandoned(..) => self.has_given_up = true,
            _ => {}
        }
    }
}
