//! Plays a server, and the commands that call it, around the real dispatcher.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::bucket::{self, Intake, KeySlots, Order};
use crate::cli::Config;
use crate::command::{Attempt, Executor, Printer};
use crate::dispatch::Dispatcher;
use crate::engine::{Observers, Pacer};
use crate::journal::Journal;
use crate::limiter::Local;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Observer};
use crate::model::framing::Framing;
use crate::model::job::Job;
use crate::model::outcome::{Outcome, Reply};
use crate::os::stderr::{Stderr, Verbosity};
use crate::os::waker::Waker;
use crate::pace::{Key, Ledger, Time};

const START: Time = Time(1 << 50);

/// The key whose server misbehaves. That of any other key takes all that it is sent.
const WATCHED: Key = Key(0, 0);

#[derive(Clone, Debug, Default)]
pub enum Limit {
    #[default]
    None,
    /// Its rate is multiplied by ten at `rises_at`.
    TokenBucket {
        rate: f64,
        size: f64,
        rises_at: f64,
    },
    FixedWindow {
        most: f64,
        length: f64,
        phase: f64,
    },
    Concurrent(usize),
}

/// Times are in seconds from the start.
#[derive(Clone, Debug, Default)]
pub struct Server {
    pub limit: Limit,
    pub latency: f64,
    /// The share of requests that get a 503 at random.
    pub noise: f64,
    /// The lines with this remainder, when divided by this number, always get a 429.
    pub bad_jobs: Option<(u64, u64)>,
    pub outages: Vec<Range<f64>>,
    pub status_when_down: u16,
    /// A span of time, and the share of the requests in it that get a 429.
    pub brownout: Option<(Range<f64>, f64)>,
}

pub struct Request {
    pub line: u64,
    pub time: f64,
    pub status: u16,
}

/// What became of the watched key's jobs, and how many of the others' succeeded.
#[derive(Default)]
pub struct Record {
    pub requests: Vec<Request>,
    pub failed: Vec<(u64, f64)>,
    pub others_served: u64,
}

impl Record {
    pub fn served_in(&self, span: Range<f64>) -> f64 {
        let is_served = |it: &&Request| it.status == 200 && span.contains(&it.time);
        self.requests.iter().filter(is_served).count() as f64
    }
}

struct Calls {
    server: Server,
    random: Rng,
    tokens: f64,
    updated: f64,
    now: Time,
    /// How many jobs of each key have been sent into the bucket, and have had no attempt.
    unstarted: Vec<u64>,
    /// The answers that are on their way, each with its job, its start and its status.
    running: BTreeMap<(Time, LineNumber), (Job, Time, u16)>,
    record: Record,
}

impl Calls {
    fn answer(&mut self, line: u64, time: f64) -> u16 {
        let server = &self.server;
        if server.outages.iter().any(|outage| outage.contains(&time)) {
            return server.status_when_down;
        }
        if server
            .bad_jobs
            .is_some_and(|(rest, every)| line % every == rest)
        {
            return 429;
        }
        if let Some((span, share)) = &server.brownout
            && span.contains(&time)
            && self.random.f64() < *share
        {
            return 429;
        }
        if self.random.f64() < server.noise {
            return 503;
        }
        self.tokens = match server.limit {
            Limit::None => 1.0,
            Limit::TokenBucket {
                rate,
                size,
                rises_at,
            } => {
                let factor = if time < rises_at { 1.0 } else { 10.0 };
                (self.tokens + (time - self.updated) * rate * factor).min(size * factor)
            }
            Limit::FixedWindow {
                most,
                length,
                phase,
            } => {
                let window = |time: f64| (time / length + phase).floor();
                let is_new = window(time) > window(self.updated);
                if is_new { most } else { self.tokens.min(most) }
            }
            Limit::Concurrent(most) => {
                let is_at_work =
                    |(job, _, status): &&(Job, _, u16)| job.key == WATCHED && *status == 200;
                most as f64 - self.running.values().filter(is_at_work).count() as f64
            }
        };
        self.updated = time;
        if self.tokens < 1.0 {
            return 429;
        }
        self.tokens -= 1.0;
        200
    }
}

impl Executor for Calls {
    fn start(&mut self, job: &Job) -> io::Result<()> {
        let (line, now) = (job.line.first, self.now);
        let jitter = 0.003 * self.random.f64() * self.random.f64();
        let time = ((now - START).as_secs_f64() + jitter).max(self.updated);
        self.unstarted[job.key.0 as usize] -= u64::from(job.tries.attempts == 1);
        let mut status = 200;
        if job.key == WATCHED {
            status = self.answer(line.0, time);
            let line = line.0;
            self.record.requests.push(Request { line, time, status });
        } else {
            self.record.others_served += 1;
        }
        let latency = self.server.latency * (0.9 + 0.2 * self.random.f64());
        let end = now + Duration::from_secs_f64(latency);
        self.running.insert((end, line), (job.clone(), now, status));
        Ok(())
    }

    fn poll(&mut self, now: Time) -> Vec<Attempt> {
        self.now = now;
        let mut ended = Vec::new();
        while let Some(answer) = self.running.first_entry().filter(|it| it.key().0 <= now) {
            let (job, started, status) = answer.remove();
            let outcome = Outcome::Exited(if status == 200 { 0 } else { 22 });
            let reply = Reply {
                http: Some(status),
                ..Reply::default()
            };
            ended.push(Attempt {
                reply,
                started,
                ..Attempt::new(job, outcome)
            });
        }
        ended
    }

    fn running(&self) -> usize {
        self.running.len()
    }

    fn deadline(&self) -> Time {
        let first_answer = self.running.keys().next();
        first_answer.map_or(Time::NEVER, |&(end, _)| end)
    }
}

/// The lines whose jobs have failed in one step.
#[derive(Default)]
struct Failures(Vec<u64>);

impl Observer for Failures {
    fn emit(&mut self, event: Event) {
        if let Event::Failed(job, _) = event {
            self.0.push(job.line.first.0);
        }
    }
}

/// Runs leaky with these options for `seconds`, on endless input that is spread over `keys`.
pub fn run(options: &str, keys: u64, server: &Server, seconds: f64, seed: u64) -> Record {
    let config = Config::of(&format!("{options} --give-up-after 1d -- true"));
    let (plan, policy) = (config.destination.plan().unwrap(), config.policy);
    let calls = Calls {
        server: server.clone(),
        random: Rng::with_seed(seed),
        tokens: f64::MAX,
        updated: 0.0,
        now: START,
        unstarted: vec![0; keys as usize],
        running: BTreeMap::new(),
        record: Record::default(),
    };
    let mut ledger = Ledger::new(config.rules.clone());
    ledger.learning = config.learning();
    let (inlet, outlet) = bucket::channel(policy, &ledger.rules, || {});
    let slots = KeySlots::new(plan.caps);
    let intake = Intake {
        slots: (policy.order == Order::ByKey).then(|| slots.clone()),
        ..Intake::PLAIN
    };
    let limiter = Box::new(Local::new(ledger, intake));
    let pacer = Pacer::new(bucket::new(outlet, policy), limiter);
    let verbosity = Verbosity::ErrorsOnly;
    let stderr = Stderr { verbosity };
    let printer = Printer::spawn(plan, None, stderr.clone(), Waker::new().unwrap()).unwrap();
    let mut dispatcher = Dispatcher::new(plan, pacer, slots, calls, printer, stderr);
    let journal = &mut Journal::default();

    let mut lines = 0;
    let mut now = START;
    while now < START + Duration::from_secs_f64(seconds) {
        // Each key's producer keeps a few jobs waiting.
        let mut has_sent = false;
        for key in (0..keys).map(|key| Key(key, 0)) {
            let unstarted = &mut dispatcher.executor.unstarted;
            let has_enough = match policy.order {
                Order::ByKey => unstarted[key.0 as usize] >= 40,
                Order::Arrival => false,
            };
            if has_enough || !inlet.has_room() {
                continue;
            }
            let mut job = |_| {
                lines += 1;
                let line = Chunk::new("x\n".into(), LineNumber(lines), Framing::Newline);
                Job {
                    key,
                    ..Job::new(line)
                }
            };
            inlet.send(Vec::from_iter((0..40).map(&mut job)).into());
            unstarted[key.0 as usize] += 40;
            has_sent = true;
        }
        let report = &mut Failures::default();
        let observers = &mut Observers { journal, report };
        let wake = dispatcher.dispatch(&|| now, observers).unwrap();
        let time = (now - START).as_secs_f64();
        let failed = report.0.iter().map(|&line| (line, time));
        dispatcher.executor.record.failed.extend(failed);
        if !has_sent {
            assert!(wake < Time::NEVER, "{options}: nothing would wake the run");
            now = now.max(wake);
        }
    }
    dispatcher.executor.record
}
