//! Plays a server, and the commands that call it, around the real dispatcher.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::scenario::{Input, START, Scenario, seconds_at};
use crate::command::{Attempt, Executor};
use crate::model::chunk::LineNumber;
use crate::model::job::Job;
use crate::model::loss::LossReason;
use crate::model::outcome::{Outcome, Reply};
use crate::pace::{Key, Time};

/// What a request gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    Status(u16),
    /// A status with a `Retry-After` of this many seconds.
    RetryAfter(u16, u64),
    Unreachable,
    Reset,
    /// Nothing comes, and `--timeout` ends the command.
    Hang,
}

impl Response {
    /// The HTTP status, which is 0 if there is none.
    fn status(self) -> u16 {
        match self {
            Self::Status(status) | Self::RetryAfter(status, _) => status,
            Self::Unreachable | Self::Reset | Self::Hang => 0,
        }
    }

    /// How curl ends after it.
    fn outcome(self) -> Outcome {
        match self {
            Self::Status(200) => Outcome::SUCCESS,
            Self::Status(_) | Self::RetryAfter(..) => Outcome::Exited(22),
            Self::Unreachable => Outcome::Exited(7),
            Self::Reset => Outcome::Exited(56),
            Self::Hang => Outcome::TimedOut,
        }
    }

    fn reply(self) -> Reply {
        let mut reply = Reply::default();
        match self {
            Self::Status(status) => reply.http = Some(status),
            Self::RetryAfter(status, seconds) => {
                reply.http = Some(status);
                reply.wait = Some(Duration::from_secs(seconds));
            }
            Self::Unreachable => reply.is_unreachable = true,
            Self::Reset => reply.is_uncertain = true,
            Self::Hang => {}
        }
        reply
    }
}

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
    /// What an outage gives in place of `status_when_down`.
    pub response_when_down: Option<Response>,
    /// The lines that always get a response of their own.
    pub fixed_responses: HashMap<u64, Response>,
    /// The server is that of the keys up to this one, which are the watched keys. That of any other
    /// key takes all that it is sent.
    pub last_key: u64,
}

impl Server {
    fn serves(&self, key: Key) -> bool {
        key.0 <= self.last_key
    }
}

pub struct Request {
    pub key: u64,
    pub line: u64,
    pub time: f64,
    pub status: u16,
}

/// What became of the watched keys' jobs, and how many of the others' succeeded.
#[derive(Default)]
pub struct Record {
    pub requests: Vec<Request>,
    pub failed: Vec<(u64, f64)>,
    pub others_served: u64,
    /// When each request of the other keys came.
    pub other_requests: Vec<f64>,
    pub lines_read: u64,
    /// Each line that has ended, with the reason if it has not succeeded.
    pub ends: Vec<(u64, Option<LossReason>)>,
    /// Whether the run has ended by itself, and when it first gave up on a far side.
    pub has_ended: bool,
    pub gave_up_at: Option<f64>,
    /// The real time that each step took.
    pub step_times: Vec<Duration>,
}

impl Record {
    pub fn served_in(&self, span: Range<f64>) -> f64 {
        let is_served = |it: &&Request| it.status == 200 && span.contains(&it.time);
        self.requests.iter().filter(is_served).count() as f64
    }
}

pub struct Calls {
    server: Server,
    random: Rng,
    tokens: f64,
    updated: f64,
    now: Time,
    timeout: Option<Duration>,
    /// How many jobs of each key have been sent into the bucket, and have had no attempt.
    pub unstarted: HashMap<u64, u64>,
    /// The answers that are on their way, each with its job, its start and its response.
    running: BTreeMap<(Time, LineNumber), (Job, Time, Response)>,
    pub record: Record,
}

impl Calls {
    pub fn new(server: Server, timeout: Option<Duration>, seed: u64) -> Self {
        Self {
            server,
            random: Rng::with_seed(seed),
            tokens: f64::MAX,
            updated: 0.0,
            now: START,
            timeout,
            unstarted: HashMap::new(),
            running: BTreeMap::new(),
            record: Record::default(),
        }
    }

    fn respond(&mut self, line: u64, time: f64) -> Response {
        let server = &self.server;
        if server.outages.iter().any(|outage| outage.contains(&time)) {
            let status = Response::Status(server.status_when_down);
            return server.response_when_down.unwrap_or(status);
        }
        let fixed = server.fixed_responses.get(&line).copied();
        fixed.unwrap_or_else(|| Response::Status(self.status_when_up(line, time)))
    }

    fn status_when_up(&mut self, line: u64, time: f64) -> u16 {
        let server = &self.server;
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
                let is_at_work = |(job, _, response): &&(Job, _, Response)| {
                    server.serves(job.key) && response.status() == 200
                };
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
        let time = (seconds_at(now) + jitter).max(self.updated);
        let key = job.key.0;
        *self.unstarted.entry(key).or_default() -= u64::from(job.tries.attempts == 1);
        let mut response = Response::Status(200);
        if self.server.serves(job.key) {
            response = self.respond(line.0, time);
            let (line, status) = (line.0, response.status());
            self.record.requests.push(Request {
                key,
                line,
                time,
                status,
            });
        } else {
            self.record.others_served += 1;
            self.record.other_requests.push(time);
        }
        let latency = self.server.latency * (0.9 + 0.2 * self.random.f64());
        let end = match response {
            Response::Hang => now + self.timeout.expect("a hang needs --timeout"),
            _ => now + Duration::from_secs_f64(latency),
        };
        self.running
            .insert((end, line), (job.clone(), now, response));
        Ok(())
    }

    fn poll(&mut self, now: Time) -> Vec<Attempt> {
        self.now = now;
        let mut ended = Vec::new();
        while let Some(answer) = self.running.first_entry().filter(|it| it.key().0 <= now) {
            let (job, started, response) = answer.remove();
            ended.push(Attempt {
                reply: response.reply(),
                started,
                ..Attempt::new(job, response.outcome())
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

/// Runs leaky with these options for `seconds`, on endless input that is spread over `keys`.
pub fn run(options: &str, keys: u64, server: &Server, seconds: f64, seed: u64) -> Record {
    let scenario = Scenario {
        options: format!("{options} --give-up-after 1d"),
        input: Input::Endless { keys },
        server: server.clone(),
        pauses: Vec::new(),
        seconds,
        seed,
    };
    scenario.run()
}
