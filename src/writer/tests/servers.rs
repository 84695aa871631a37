//! Plays a server, and the commands that call it, around the real writer and the real retries.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use crate::bucket::{self, Intake, Readiness};
use crate::cli::{Config, Destination};
use crate::command::Retries;
use crate::limiter::Local;
use crate::model::caps::Jobs;
use crate::model::cause::Cause;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Observer, Sequel};
use crate::model::exit::Stop;
use crate::model::framing::Framing;
use crate::model::job::Job;
use crate::model::outcome::{Outcome, Reply};
use crate::pace::{Cost, Key, KeyMap, Learning, Ledger, Scope, Time};
use crate::sink::{CommandControl, Feedback, Outlook, Sink, Unused};
use crate::writer::Writer;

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
    slots: usize,
    /// The answers that are on their way, each with its job, its start and its status.
    running: BTreeMap<(Time, LineNumber), (Job, Time, u16)>,
    retries: Retries,
    record: Rc<RefCell<Record>>,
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

impl Sink<Job> for Calls {
    fn poll(
        &mut self,
        now: Time,
        _: &mut dyn Observer,
        feedback: &mut Vec<Feedback<Job>>,
    ) -> Result<Readiness, Stop> {
        while let Some(answer) = self.running.first_entry().filter(|it| it.key().0 <= now) {
            let (mut job, started, status) = answer.remove();
            let outcome = Outcome::Exited(if status == 200 { 0 } else { 22 });
            let reply = Reply {
                http: Some(status),
                ..Reply::default()
            };
            let failure = Cause::of_failed_command(&outcome, reply);
            let failure = failure.as_ref();
            let lesson = self.retries.lesson(&job, failure, started, now);
            feedback.push(Feedback::Lesson(job.clone(), lesson, None));
            if self.retries.judge(&mut job, failure, started, now) == Sequel::Retry {
                self.retries.back_off(job, now);
                continue;
            }
            self.retries.finish(job.line.first);
            if failure.is_some() {
                let time = (started - START).as_secs_f64();
                self.record
                    .borrow_mut()
                    .failed
                    .push((job.line.first.0, time));
            }
        }
        feedback.extend(
            self.retries
                .take_due(now)
                .into_iter()
                .rev()
                .map(Feedback::Retry),
        );
        let lines = (self.slots - self.running.len()) as u64;
        if lines == 0 || self.retries.is_full() {
            return Ok(Readiness::Stalled);
        }
        Ok(Readiness::Ready(Cost {
            lines,
            ..Cost::UNLIMITED
        }))
    }

    fn send(
        &mut self,
        jobs: Vec<Job>,
        now: Time,
        observer: &mut dyn Observer,
    ) -> Result<Unused, Stop> {
        for mut job in jobs {
            observer.start(&mut job)?;
            self.retries.started(&job);
            let line = job.line.first;
            let jitter = 0.003 * self.random.f64() * self.random.f64();
            let time = ((now - START).as_secs_f64() + jitter).max(self.updated);
            let mut status = 200;
            if job.key == WATCHED {
                status = self.answer(line.0, time);
                let request = Request {
                    line: line.0,
                    time,
                    status,
                };
                self.record.borrow_mut().requests.push(request);
            } else {
                self.record.borrow_mut().others_served += 1;
            }
            let latency = self.server.latency * (0.9 + 0.2 * self.random.f64());
            let end = now + Duration::from_secs_f64(latency);
            self.running.insert((end, line), (job, now, status));
        }
        Ok(Unused::new())
    }

    fn is_sending(&self) -> bool {
        false
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty() && self.retries.load().lines == 0
    }

    fn deadline(&self, _: Time) -> Time {
        let first_answer = self.running.keys().next().map(|&(end, _)| end);
        let times = first_answer.into_iter().chain(self.retries.next_due());
        times.min().unwrap_or(Time::NEVER)
    }

    fn stop(&mut self, _: Time) {}

    fn take_back(&mut self, _: &mut dyn Observer) -> Vec<Job> {
        self.retries.take_all()
    }

    fn commands(&mut self) -> Option<&mut dyn CommandControl> {
        Some(self)
    }
}

impl CommandControl for Calls {
    fn waiting(&self) -> Cost {
        self.retries.load()
    }

    fn running(&self) -> usize {
        self.running.len()
    }

    fn blocked_keys(&self) -> KeyMap<()> {
        KeyMap::default()
    }

    fn look_out(&mut self, scope: Scope, outlook_of: &dyn Fn(Key) -> Outlook) {
        self.retries.look_out(scope, outlook_of);
    }

    fn has_trials(&self, far_side: Key) -> bool {
        self.retries.has_trials(far_side)
    }

    fn abandon(&mut self, key: Key) -> Vec<Job> {
        self.retries.take_key(key)
    }

    fn set_jobs(&mut self, _: &[Jobs], _: &mut dyn Observer) {}
    fn holds_back(&mut self, _: Time) {}
    fn suspend(&mut self) {}
    fn signalled(&mut self, _: u32, _: Time) {}
}

struct Nobody;

impl Observer for Nobody {
    fn emit(&mut self, _: Event) {}
}

/// Runs leaky with these options for `seconds`, on endless input that is spread over `keys`.
pub fn run(options: &str, keys: u64, server: &Server, seconds: f64, seed: u64) -> Record {
    let Config {
        rules,
        policy,
        destination,
        ..
    } = Config::of(&format!("{options} -- true"));
    let Destination::Command(plan, _) = destination else {
        unreachable!("a command was given");
    };
    let record = Rc::new(RefCell::new(Record::default()));
    let calls = Calls {
        server: server.clone(),
        random: Rng::with_seed(seed),
        tokens: f64::MAX,
        updated: 0.0,
        slots: plan.caps.overall,
        running: BTreeMap::new(),
        retries: Retries::new(plan.retry, plan.capacity),
        record: Rc::clone(&record),
    };
    let mut ledger = Ledger::new(rules);
    ledger.learning = Learning::On;
    let (inlet, outlet) = bucket::channel(policy, &ledger.rules, || {});
    let limiter = Local::new(ledger, Intake::PLAIN);
    let mut writer = Writer::new(
        bucket::new(outlet, policy),
        Box::new(limiter),
        Box::new(calls),
    );

    let mut lines = 0;
    let mut now = START;
    while now < START + Duration::from_secs_f64(seconds) {
        // Each key's producer keeps a few jobs waiting.
        for key in (0..keys).map(|key| Key(key, 0)) {
            let own = (keys > 1).then_some(key);
            if writer.bucket.stock(own, &KeyMap::default()) == bucket::Stock::SomeUntried
                || !inlet.has_room()
            {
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
        }
        let wake = writer.step(&|| now, &mut Nobody).unwrap();
        let lacks_input = writer.bucket.is_empty() && inlet.has_room();
        if !lacks_input {
            assert!(
                wake < Time::NEVER,
                "{options}: nothing would wake the writer"
            );
            now = now.max(wake);
        }
    }
    record.take()
}
