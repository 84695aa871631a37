//! Plays the reader, the sink and the clock around the real writer.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use crate::bucket::{self, OutputMode, Readiness};
use crate::cli::{Config, Destination};
use crate::engine::{Engine, Observers, Pacer};
use crate::journal::Journal;
use crate::limiter::{self, Local};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::event::{Event, Observer};
use crate::model::exit::{InputEnd, Stop};
use crate::model::framing::Framing;
use crate::model::item::{Item, total_cost};
use crate::model::job::Job;
use crate::pace::{Cost, Key, Ledger, POINT, Rules, Time};
use crate::sink::{Sink, TakenLate};
use crate::writer::Writer;

const START: Time = Time(1 << 50);

/// One line of input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    pub arrival: Duration,
    pub key: u64,
    pub points: u64,
    /// The length without the newline.
    pub length: usize,
}

#[derive(Clone)]
pub enum Steer {
    Limits(Rules),
    Pause,
    Unpause,
}

/// The ways in which the machine and the sink get in the writer's way.
#[derive(Clone, Default)]
pub struct Noise {
    pub seed: u64,
    /// The most by which a wake-up, or a write, is late.
    pub lateness: Duration,
    /// When the process does not run, as after Ctrl-Z. A stop may fall just before a write.
    pub stops: Vec<Range<Duration>>,
    /// When the sink takes nothing, as when every job slot is busy.
    pub stalls: Vec<Range<Duration>>,
    /// When the consumer leaves what was written lying in the pipe.
    pub lags: Vec<Range<Duration>>,
    /// The most lines that the sink takes at a time.
    pub room: Option<u64>,
    /// The share of the lines that the sink hands back for another attempt.
    pub retries: f64,
    /// What the user asks of the run, in the order of the times.
    pub steering: Vec<(Duration, Steer)>,
}

/// What happened in a simulated run. Lines are named by their index in the input.
#[derive(Default)]
pub struct Outcome {
    /// Each time that a line reached the far side, in order.
    pub departures: Vec<(usize, Duration)>,
    /// Each time that bytes reached the far side: their line, the time and how many.
    pub writes: Vec<(usize, Duration, u64)>,
    pub delivered: Vec<usize>,
    pub lost: Vec<usize>,
    /// The wait that each line's receipt promised.
    pub waits: Vec<Duration>,
    /// The end of each sleep, and how many lines had left by then.
    pub sleeps: Vec<(Duration, usize)>,
    read: usize,
}

impl Outcome {
    fn unfinished(&self) -> usize {
        self.read - self.delivered.len() - self.lost.len()
    }
}

fn indexes(lines: &Chunk) -> Range<usize> {
    lines.first.0 as usize - 1..lines.end().0 as usize - 1
}

impl Observer for Outcome {
    fn emit(&mut self, event: Event) {
        match event {
            Event::Read(cost, _) => self.read += cost.lines as usize,
            Event::Accepted(lines, wait) => self.waits.extend(indexes(lines).map(|_| wait)),
            Event::Released(lines) => self.delivered.extend(indexes(lines)),
            Event::Lost(lines, _) => self.lost.extend(indexes(lines)),
            _ => {}
        }
    }
}

/// The clock and the far side, which the sink and the test both see.
struct World {
    noise: Noise,
    now: Cell<Time>,
    random: RefCell<Rng>,
    departures: RefCell<Vec<(usize, Duration)>>,
    writes: RefCell<Vec<(usize, Duration, u64)>>,
}

/// The end of the span that `time` falls in, if there is one.
fn end_of(spans: &[Range<Duration>], time: Time) -> Option<Time> {
    let span = spans.iter().find(|span| span.contains(&(time - START)))?;
    Some(START + span.end)
}

impl World {
    /// Moves the clock to `time` and, by up to this share of the lateness, beyond it.
    fn advance(&self, time: Time, share: f64) {
        let share = share * self.random.borrow_mut().f64().powi(4);
        let time = time + self.noise.lateness.mul_f64(share);
        self.now
            .set(end_of(&self.noise.stops, time).unwrap_or(time));
    }

    fn depart(&self, batch: &[impl Item]) {
        let time = self.now.get() - START;
        let write = |item: &_| {
            (
                indexes(Item::chunk(item)).start,
                time,
                Item::cost(item).bytes,
            )
        };
        self.writes.borrow_mut().extend(batch.iter().map(write));
        let ends = batch.iter().filter(|item| item.cost().lines > 0);
        let lines = ends.map(Item::chunk).flat_map(indexes);
        self.departures
            .borrow_mut()
            .extend(lines.map(|line| (line, time)));
    }
}

struct FakeSink<T> {
    world: Rc<World>,
    /// A batch that the consumer has not taken yet, and when it was sent.
    unread: Option<(Vec<T>, Time)>,
    /// The lines that go back into the bucket, as a job does for another attempt.
    failed: Rc<RefCell<Vec<T>>>,
}

impl<T> FakeSink<T> {
    fn stalled_until(&self, now: Time) -> Option<Time> {
        match self.unread {
            Some(_) => Some(end_of(&self.world.noise.lags, now).unwrap_or(now)),
            None => end_of(&self.world.noise.stalls, now),
        }
    }
}

impl<T: Item> Sink<T> for FakeSink<T> {
    fn poll(
        &mut self,
        now: Time,
        _: &mut dyn Observer,
        late: &mut Option<TakenLate>,
    ) -> Result<Readiness, Stop> {
        if end_of(&self.world.noise.lags, now).is_none()
            && let Some((batch, sent)) = self.unread.take()
        {
            self.world.depart(&batch);
            let charges = batch.iter().map(Item::charge).collect();
            *late = Some(TakenLate { charges, sent });
        }
        if self.stalled_until(now).is_some() {
            return Ok(Readiness::Stalled);
        }
        let lines = self.world.noise.room.unwrap_or(u64::MAX);
        Ok(Readiness::Ready(Cost {
            lines,
            ..Cost::UNLIMITED
        }))
    }

    fn send(&mut self, batch: Vec<T>, now: Time, observer: &mut dyn Observer) -> Result<(), Stop> {
        let lines = total_cost(&batch).lines;
        assert!(lines <= self.world.noise.room.unwrap_or(u64::MAX));
        self.world.advance(now, 0.2);
        for item in batch.iter().filter(|item| item.cost().lines > 0) {
            let fails = self.world.random.borrow_mut().f64() < self.world.noise.retries;
            if fails && !item.has_begun() {
                self.failed.borrow_mut().push(item.clone());
            } else {
                observer.emit(Event::Released(item.chunk()));
            }
        }
        match end_of(&self.world.noise.lags, self.world.now.get()) {
            Some(_) => self.unread = Some((batch, now)),
            None => self.world.depart(&batch),
        }
        Ok(())
    }

    fn is_sending(&self) -> bool {
        false
    }

    fn is_idle(&self) -> bool {
        self.unread.is_none() && self.failed.borrow().is_empty()
    }

    fn deadline(&self, now: Time) -> Time {
        if self.failed.borrow().is_empty() {
            self.stalled_until(now).unwrap_or(Time::NEVER)
        } else {
            now
        }
    }

    fn stop(&mut self, _: Time) {}

    fn take_back(&mut self, _: &mut dyn Observer) -> Vec<T> {
        self.failed.take()
    }
}

/// Runs leaky with these arguments on these lines, to the end.
pub fn simulate(arguments: &str, lines: &[Line], noise: Noise) -> Outcome {
    let mut next = LineNumber(1);
    let mut chunk = |lines: &[Line]| {
        let text: String = lines
            .iter()
            .map(|line| "x".repeat(line.length) + "\n")
            .collect();
        let chunk = Chunk::new(text.into(), next, Framing::Newline);
        next = chunk.end();
        chunk
    };
    // Lines that arrive together make one message.
    let together = lines.chunk_by(|a, b| a.arrival == b.arrival);
    let groups = together.flat_map(|lines| lines.chunks(5000));
    let arrival = |lines: &[Line]| START + lines[0].arrival;
    if matches!(
        Config::of(arguments).destination,
        Destination::Stdout(_, None)
    ) {
        let messages = groups.map(|lines| (arrival(lines), vec![chunk(lines)]));
        return play(arguments, messages.collect(), noise);
    }
    let mut job = |line: &Line| Job {
        key: Key(line.key, 0),
        points: line.points * POINT,
        ..Job::new(chunk(&[*line]))
    };
    let messages = groups.map(|lines| (arrival(lines), lines.iter().map(&mut job).collect()));
    play(arguments, messages.collect(), noise)
}

fn play<T: Item>(arguments: &str, mut messages: VecDeque<(Time, Vec<T>)>, noise: Noise) -> Outcome {
    let Config {
        rules, mut policy, ..
    } = Config::of(arguments);
    let world = Rc::new(World {
        random: Rng::with_seed(noise.seed).into(),
        noise,
        now: START.into(),
        departures: RefCell::default(),
        writes: RefCell::default(),
    });
    let (inlet, outlet) = bucket::channel(policy, &rules, || {});
    let failed = Rc::new(RefCell::new(Vec::new()));
    let sink = FakeSink {
        world: Rc::clone(&world),
        unread: None,
        failed: Rc::clone(&failed),
    };
    let limiter = limiter::for_policy(
        policy,
        OutputMode {
            cutting: policy.cutting,
            slots: None,
        },
        |output_mode| Ok(Box::new(Local::new(Ledger::new(rules), output_mode))),
    );
    let pacer = Pacer::new(bucket::new(outlet, policy), limiter.unwrap());
    let mut writer = Writer::new(pacer, Box::new(sink));
    let mut outcome = Outcome::default();
    let mut steering = world.noise.steering.iter().peekable();
    // An empty message stands for the end of the input.
    messages.push_back((START, Vec::new()));
    loop {
        while inlet.has_room()
            && messages
                .front()
                .is_some_and(|(arrival, _)| *arrival <= world.now.get())
        {
            let (_, items) = messages.pop_front().unwrap();
            if items.is_empty() {
                inlet.end(InputEnd::Complete);
            } else {
                inlet.send(items.into());
            }
        }
        while let Some((_, steer)) = steering.next_if(|(time, _)| START + *time <= world.now.get())
        {
            match steer {
                Steer::Limits(rules) => {
                    policy.follow(rules);
                    writer
                        .pacer
                        .change_rules(rules.clone(), &mut outcome, world.now.get())
                }
                Steer::Pause => writer.pacer.pause(&mut outcome, world.now.get()),
                Steer::Unpause => writer.pacer.unpause(&mut outcome, world.now.get()),
            }
        }
        let (lost, delivered) = (outcome.lost.len(), outcome.delivered.len());
        for item in failed.take().into_iter().rev() {
            writer.pacer.bucket.put_back(item);
        }
        let observers = &mut Observers {
            journal: &mut Journal::default(),
            report: &mut outcome,
        };
        let mut wake = writer.step(&|| world.now.get(), observers).unwrap();

        // Under `fail`, every line after the first that is lost is lost too.
        let is_judged = lost == 0 || !arguments.contains("-o fail");
        if outcome.lost.len() > lost && is_judged {
            let fullest = outcome.unfinished() + outcome.delivered.len() - delivered;
            assert!(
                fullest as u64 >= policy.capacity,
                "{arguments}: a line was dropped from a bucket with room"
            );
        }
        if writer.is_finished() {
            outcome.departures = world.departures.take();
            outcome.writes = world.writes.take();
            return outcome;
        }

        let now = world.now.get();

        if let Some((arrival, _)) = messages.front()
            && inlet.has_room()
        {
            wake = wake.min(*arrival);
        }
        if let Some((time, _)) = steering.peek() {
            wake = wake.min(START + *time);
        }
        assert!(
            wake < Time::NEVER,
            "{arguments}: nothing would wake the writer"
        );
        if wake > now {
            outcome
                .sleeps
                .push((wake - START, world.departures.borrow().len()));
            world.advance(wake, 1.0);
        }
    }
}
