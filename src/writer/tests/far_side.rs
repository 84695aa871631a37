//! The real writer against simulated servers whose limits it has not been told.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use crate::bucket::{self, Intake, Readiness};
use crate::cli::Config;
use crate::limiter::Local;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Observer};
use crate::model::exit::Stop;
use crate::model::framing::Framing;
use crate::model::job::Job;
use crate::pace::{Cost, Learning, Ledger, Time};
use crate::sink::{Feedback, Sink, Unused};
use crate::writer::Writer;

const START: Time = Time(1 << 50);
const SEEDS: u64 = 12;

#[derive(Clone, Copy, Debug)]
enum Server {
    TokenBucket {
        rate: f64,
        size: f64,
    },
    /// It takes this many in each second of its own clock.
    FixedWindow(f64),
    /// A token bucket that takes 20, then 8 and then 40 a second, for a minute each.
    Changing,
    /// It has no limit, but refuses one request in a thousand.
    Flaky,
}

struct FarSide {
    server: Server,
    /// How long a refusal takes to come back, in seconds.
    latency: f64,
    random: Rng,
    phase: f64,
    tokens: f64,
    updated: f64,
    accepted: f64,
    refused: f64,
    /// The refusals that are on their way back, each with its job and when that started.
    answers: BTreeMap<Time, (Job, Time)>,
}

impl FarSide {
    fn accepts(&mut self, time: f64) -> bool {
        let elapsed = time - self.updated;
        self.tokens = match self.server {
            Server::TokenBucket { rate, size } => (self.tokens + elapsed * rate).min(size),
            Server::Changing => (self.tokens
                + elapsed * [20.0, 8.0, 40.0][(time / 60.0).min(2.0) as usize])
                .min(10.0),
            Server::FixedWindow(most)
                if (time + self.phase).floor() > (self.updated + self.phase).floor() =>
            {
                most
            }
            Server::FixedWindow(most) => self.tokens.min(most),
            Server::Flaky => f64::from(self.random.u32(..1000) > 0),
        };
        self.updated = time;
        let accepts = self.tokens >= 1.0;
        self.tokens -= f64::from(accepts);
        accepts
    }
}

struct Requests(Rc<RefCell<FarSide>>);

impl Sink<Job> for Requests {
    fn poll(
        &mut self,
        now: Time,
        _: &mut dyn Observer,
        feedback: &mut Vec<Feedback<Job>>,
    ) -> Result<Readiness, Stop> {
        let answers = &mut self.0.borrow_mut().answers;
        while let Some(answer) = answers.first_entry().filter(|answer| *answer.key() <= now) {
            let (item, started) = answer.remove();
            feedback.push(Feedback::Throttled {
                item,
                started,
                wait: None,
            });
        }
        Ok(Readiness::Ready(Cost::UNLIMITED))
    }

    fn send(&mut self, jobs: Vec<Job>, now: Time, _: &mut dyn Observer) -> Result<Unused, Stop> {
        let far_side = &mut *self.0.borrow_mut();
        for job in jobs {
            let jitter = 0.003 * far_side.random.f64() * far_side.random.f64();
            let arrival = ((now - START).as_secs_f64() + jitter).max(far_side.updated);
            if far_side.accepts(arrival) {
                far_side.accepted += 1.0;
            } else {
                far_side.refused += 1.0;
                let latency = far_side.latency * (0.9 + 0.2 * far_side.random.f64());
                far_side
                    .answers
                    .insert(now + Duration::from_secs_f64(latency), (job, now));
            }
        }
        Ok(Unused::new())
    }

    fn is_sending(&self) -> bool {
        false
    }

    fn is_idle(&self) -> bool {
        true
    }

    fn deadline(&self, _: Time) -> Time {
        self.0
            .borrow()
            .answers
            .keys()
            .next()
            .copied()
            .unwrap_or(Time::NEVER)
    }

    fn stop(&mut self, _: Time) {}

    fn take_back(&mut self, _: &mut dyn Observer) -> Vec<Job> {
        Vec::new()
    }
}

struct Nobody;

impl Observer for Nobody {
    fn emit(&mut self, _: Event) {}
}

/// Sends at up to `rate` for `seconds`. Returns how many requests were accepted and how many refused.
fn run(rate: u32, server: Server, latency: f64, seconds: u64, seed: u64) -> (f64, f64) {
    let Config { rules, policy, .. } = Config::of(&format!("-r {rate}/s"));
    let mut random = Rng::with_seed(seed);
    let far_side = FarSide {
        server,
        latency,
        phase: random.f64(),
        random,
        tokens: f64::MAX,
        updated: 0.0,
        accepted: 0.0,
        refused: 0.0,
        answers: BTreeMap::new(),
    };
    let far_side = Rc::new(RefCell::new(far_side));
    let mut ledger = Ledger::new(rules);
    ledger.learning = Learning::On;
    let (inlet, outlet) = bucket::channel(policy, &ledger.rules, || {});
    let mut writer = Writer::new(
        bucket::new(outlet, policy),
        Box::new(Local::new(ledger, Intake::PLAIN)),
        Box::new(Requests(Rc::clone(&far_side))),
    );

    let job = Job::new(Chunk::new("x\n".into(), LineNumber(1), Framing::Newline));
    let mut now = START;
    while now < START + Duration::from_secs(seconds) {
        while inlet.has_room() {
            inlet.send(vec![job.clone(); 100].into());
        }
        now = now.max(writer.step(&|| now, &mut Nobody).unwrap());
    }
    let far_side = far_side.borrow();
    assert!(far_side.accepted + far_side.refused <= f64::from(rate) * seconds as f64);
    (far_side.accepted, far_side.refused)
}

/// The share of `possible` requests that is accepted, and the share of all that is refused, over
/// many seeds.
fn shares(rate: u32, server: Server, latency: f64, seconds: u64, possible: f64) -> (f64, f64) {
    let runs: Vec<_> = (0..SEEDS)
        .map(|seed| run(rate, server, latency, seconds, seed))
        .collect();
    let accepted: f64 = runs.iter().map(|(accepted, _)| accepted).sum();
    let refused: f64 = runs.iter().map(|(_, refused)| refused).sum();
    let shares = (
        accepted / possible / SEEDS as f64,
        refused / (accepted + refused),
    );
    println!("{server:?}, refusals after {latency} s: {shares:.4?}");
    shares
}

#[track_caller]
fn check(
    rate: u32,
    server: Server,
    seconds: u64,
    possible: f64,
    least_used: f64,
    most_refused: f64,
) {
    for latency in [0.01, 0.03, 0.1, 0.3] {
        let (used, refused) = shares(rate, server, latency, seconds, possible);
        // What is sent before the first refusal can have come back is no controller's fault.
        let blind = (latency - 0.03_f64).max(0.0) * f64::from(rate) / possible;
        assert!(
            used >= least_used && refused <= most_refused + blind,
            "{latency} s: {used} used, {refused} refused"
        );
    }
}

#[test]
fn a_token_bucket_is_used_almost_fully() {
    for size in [3.0, 20.0] {
        check(
            100,
            Server::TokenBucket { rate: 20.0, size },
            120,
            2400.0 + size,
            0.97,
            0.01,
        );
    }
}

#[test]
fn a_fixed_window_is_mostly_used() {
    check(100, Server::FixedWindow(20.0), 120, 2400.0, 0.90, 0.03);
}

#[test]
fn a_limit_that_falls_and_rises_is_followed() {
    check(100, Server::Changing, 180, 4080.0, 0.85, 0.02);
}

#[test]
fn stray_refusals_cost_little() {
    check(20, Server::Flaky, 300, 6000.0, 0.95, 0.002);
}

#[test]
fn refusals_that_take_two_seconds_still_teach_the_pace() {
    for (rate, server, seconds, possible, least_used, most_refused) in [
        (
            100,
            Server::TokenBucket {
                rate: 20.0,
                size: 20.0,
            },
            120,
            2420.0,
            0.97,
            0.10,
        ),
        (100, Server::FixedWindow(20.0), 120, 2400.0, 0.85, 0.10),
        (100, Server::Changing, 180, 4080.0, 0.82, 0.12),
        (20, Server::Flaky, 300, 6000.0, 0.95, 0.002),
    ] {
        let (used, refused) = shares(rate, server, 2.0, seconds, possible);
        assert!(
            used >= least_used && refused <= most_refused,
            "{server:?}: {used} used, {refused} refused"
        );
    }
}

#[test]
fn a_server_that_refuses_everything_is_still_asked_at_a_quarter_of_the_pace() {
    let (_, refused) = run(20, Server::FixedWindow(0.0), 0.01, 60, 1);
    assert!((290.0..400.0).contains(&refused), "{refused}");
}
