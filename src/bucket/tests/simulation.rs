//! Plays the reader, the sink and the clock around a real bucket and pacer.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::bucket::{Bucket, Demand, InputEnd, Message, channel};
use crate::cli::Options;
use crate::digest::Digest;
use crate::event::{Event, Observer};
use crate::line::{LineNumber, Run, Terminator};
use crate::pace::{Cost, POINT, Time};
use crate::pacer::Pacer;
use crate::stderr::Stderr;
use crate::store::Store;

const START: Time = Time(1 << 50);

#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    pub arrival: Duration,
    pub key: u64,
    pub points: u64,
    /// Not counting the newline.
    pub length: usize,
}

pub struct Noise {
    pub seed: u64,
    /// The most by which a wake-up, or a write, is late.
    pub lateness: Duration,
    /// When the process does not run, as after Ctrl-Z. It may be stopped between a grant and its write.
    pub stops: Vec<Range<Duration>>,
    /// When the sink takes nothing.
    pub stalls: Vec<Range<Duration>>,
}

impl Noise {
    pub fn none() -> Self {
        Self {
            seed: 0,
            lateness: Duration::ZERO,
            stops: Vec::new(),
            stalls: Vec::new(),
        }
    }
}

/// Lines are named by their index.
#[derive(Default)]
pub struct Outcome {
    pub departures: Vec<(usize, Duration)>,
    pub lost: Vec<usize>,
    pub waits: Vec<Duration>,
    /// The end of each sleep, and how many lines had left by then.
    pub sleeps: Vec<(Duration, usize)>,
}

fn indexes(run: &Run) -> Range<usize> {
    run.first.0 as usize - 1..run.end().0 as usize - 1
}

impl Observer for Outcome {
    fn emit(&mut self, event: Event) {
        match event {
            Event::Lost(run, _) => self.lost.extend(indexes(run)),
            Event::Accepted(_, wait) => self.waits.push(wait),
            _ => {}
        }
    }
}

/// Lines that arrive together make one message.
fn messages(lines: &[Line], by_line: bool) -> VecDeque<(Time, Message)> {
    let mut next = LineNumber(1);
    let mut run = |lines: &[Line]| {
        let text: String = lines
            .iter()
            .map(|line| "x".repeat(line.length) + "\n")
            .collect();
        let run = Run::new(text.into(), next, Terminator::Newline);
        next = run.end();
        Run {
            key: Digest(lines[0].key, 0),
            points: lines[0].points * POINT,
            ..run
        }
    };
    let together = lines
        .chunk_by(|a, b| a.arrival == b.arrival)
        .flat_map(|lines| lines.chunks(5000));
    let mut messages: VecDeque<_> = together
        .map(|lines| {
            let runs = lines
                .chunks(if by_line { 1 } else { lines.len() })
                .map(&mut run)
                .collect();
            (START + lines[0].arrival, Message::Lines(runs))
        })
        .collect();
    messages.push_back((START, Message::End(InputEnd::Complete)));
    messages
}

pub fn simulate(arguments: &str, lines: &[Line], noise: Noise) -> Outcome {
    let Options {
        rules,
        capacity,
        policy,
        ..
    } = Options::of(arguments);
    let (inlet, outlet) = channel(capacity, policy, || {});
    let mut bucket = Bucket::new(outlet, policy);
    let store = Store::open(None, &rules, &Stderr::default()).unwrap();
    let mut pacer = Pacer::new(rules, store);
    let mut messages = messages(lines, policy.by_line);

    let mut random = fastrand::Rng::with_seed(noise.seed);
    let during = |spans: &[Range<Duration>], now: Time| {
        spans
            .iter()
            .find(|span| span.contains(&(now - START)))
            .map(|span| START + span.end)
    };
    let mut delay = |time: Time, share: f64| {
        let time = time + noise.lateness.mul_f64(share * random.f64().powi(4));
        during(&noise.stops, time).unwrap_or(time)
    };
    let (mut outcome, mut now) = (Outcome::default(), START);
    loop {
        while messages.front().is_some_and(|(arrival, _)| *arrival <= now)
            && !bucket.outlet.is_full()
        {
            inlet.send(messages.pop_front().unwrap().1);
        }
        let stalled = during(&noise.stalls, now);
        let demand = if stalled.is_some() {
            Demand::Stalled
        } else {
            Demand::Ready(Cost::UNLIMITED)
        };
        let mut batch = Vec::new();
        let wake = bucket
            .leak(&mut pacer, demand, now, &mut batch, &mut outcome)
            .unwrap();
        assert!(bucket.queued.lines <= capacity);
        now = delay(now, 0.2);
        outcome.departures.extend(
            batch
                .iter()
                .flat_map(indexes)
                .map(|line| (line, now - START)),
        );
        pacer.stamp(now);
        if bucket.is_finished() {
            return outcome;
        }
        let arrival = messages
            .front()
            .filter(|_| !bucket.outlet.is_full())
            .map(|(arrival, _)| *arrival);
        let wake = [arrival, stalled]
            .into_iter()
            .flatten()
            .fold(wake, Time::min);
        assert!(
            wake < Time::NEVER,
            "{arguments}: nothing would wake the writer"
        );
        if wake > now {
            outcome
                .sleeps
                .push((wake - START, outcome.departures.len()));
            now = delay(wake, 1.0);
        }
    }
}
