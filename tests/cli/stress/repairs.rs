//! Takes a queue or a batch through outages, restarts, `retry`, `cancel` and `confirm`, and judges it
//! by what the far side got.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use super::case::{one_in, pick};
use super::drive::{await_end, has_ended};
use super::far_side::FarSide;
use crate::reading_out::rows;
use crate::sandbox::{Running, Sandbox, pause, sorted, until};

const KEYS: usize = 2;

#[derive(Debug)]
pub struct Plan {
    seed: u64,
    is_queue: bool,
    jobs: usize,
    /// Jobs in a second.
    rate: usize,
    is_per_key: bool,
    slots: usize,
    retries_5xx: bool,
    other_options: String,
    /// The status that the far side gives while it is down.
    outage: u16,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let other_options = [
            pick(rng, &["--retries 1", "--retries 3", "--retries 3"]),
            pick(rng, &["", "", "--give-up-after 1s"]),
            pick(rng, &["", "", "-j 1/key"]),
            pick(rng, &["", "--id 1"]),
            pick(rng, &["", "", "--shared name --store store"]),
        ];
        Self {
            seed,
            is_queue: rng.bool(),
            jobs: rng.usize(30..50),
            rate: rng.usize(20..40),
            is_per_key: one_in(rng, 3),
            slots: rng.usize(1..=3),
            retries_5xx: rng.bool(),
            other_options: other_options.join(" "),
            outage: pick(rng, &[429, 503, 500]),
        }
    }

    fn target(&self) -> &str {
        if self.is_queue {
            "--queue q"
        } else {
            "--log log"
        }
    }

    fn options(&self) -> String {
        let source = if self.is_queue {
            "--drain -c 5/key"
        } else {
            "--resume in"
        };
        let scope = if self.is_per_key { "/key" } else { "" };
        let causes = if self.retries_5xx { "5xx" } else { "503" };
        format!(
            "{} {source} --fields -k 2 -r {}/s{scope} -j {} --retry-on 429,{causes} {}",
            self.target(),
            self.rate,
            self.slots,
            self.other_options
        )
    }

    /// Tells whether only a person may have a job repeated that has got this status.
    fn is_final(&self, status: u16) -> bool {
        matches!(status, 200 | 404) || status == 500 && !self.retries_5xx
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (jobs, outage) = (self.jobs, self.outage);
        write!(f, "{} ({jobs} jobs, outage {outage})", self.options())
    }
}

/// What `retry` and `cancel` have said of one job.
#[derive(Clone, Default)]
struct Receipts {
    retries: usize,
    cancelled_since: Option<Instant>,
}

struct Trial<'a> {
    plan: &'a Plan,
    rng: Rng,
    sandbox: Sandbox,
    far_side: FarSide,
    /// By the job's number, which is also its id in either store.
    receipts: Vec<Receipts>,
}

pub fn test(plan: &Plan) {
    let mut trial = Trial::new(plan);
    let round_of_outage = trial.rng.usize(..2);
    for round in 0..3 {
        let mut run = trial.start();
        if round == round_of_outage {
            trial.cause_outage(&mut run);
        }
        trial.meddle();
        trial.cut_off(run);
        trial.meddle();
    }
    trial.finish();
    trial.check_jobs();
    trial.check_limit();
}

impl<'a> Trial<'a> {
    fn new(plan: &'a Plan) -> Self {
        let mut rng = Rng::with_seed(!plan.seed);
        let sandbox = Sandbox::new();
        let lines = (1..=plan.jobs).map(|job| format!("{job} k{}\n", job % KEYS));
        sandbox.write("in", String::from_iter(lines));
        if plan.is_queue {
            sandbox.add("< in");
        }
        let far_side = FarSide::start(pick(&mut rng, &[0, 10, 40]));
        far_side.state().missing = (1..=plan.jobs).filter(|_| one_in(&mut rng, 5)).collect();
        Self {
            plan,
            rng,
            sandbox,
            far_side,
            receipts: vec![Receipts::default(); plan.jobs + 1],
        }
    }

    /// Starts a run, and waits until it has its signal handlers in place.
    fn start(&self) -> Running {
        let (options, command) = (self.plan.options(), self.far_side.command());
        let mut run = self
            .sandbox
            .start(&format!("exec leaky {options} -- {command}"));
        let status = format!("leaky status {}", run.pid());
        until(|| has_ended(&mut run) || self.sandbox.run(&status).status == 0);
        run
    }

    /// Takes the far side down, and mostly waits until leaky has noticed. A later step ends it.
    fn cause_outage(&mut self, run: &mut Running) {
        self.far_side.state().outage = Some(self.plan.outage);
        if one_in(&mut self.rng, 4) {
            return;
        }
        let deadline = Instant::now() + Duration::from_secs(4);
        let is_noticed = || self.sandbox.read("err").contains("is down");
        until(|| is_noticed() || has_ended(run) || Instant::now() > deadline);
        pause(self.rng.u64(..1200));
    }

    fn meddle(&mut self) {
        for _ in 0..self.rng.usize(1..5) {
            pause(self.rng.u64(..60));
            let mut jobs = self.rng.choose_multiple(1..=self.plan.jobs, 6);
            match self.rng.u8(..20) {
                0..5 => self.cancel(&ids(&jobs[..3])),
                5..10 => {
                    // A job that was cut off may have been cancelled because it was done.
                    jobs.retain(|&job| !self.is_done_and_cancelled(job));
                    self.retry(&format!("0 {}", ids(&jobs)));
                }
                10..13 => self.retry("--on any"),
                13 => self.retry("--on 5xx,429"),
                14 => self.cancel("--on 404"),
                15 if one_in(&mut self.rng, 3) => self.cancel("--on waiting"),
                _ => self.far_side.state().outage = None,
            }
        }
    }

    fn is_done_and_cancelled(&self, job: usize) -> bool {
        self.receipts[job].cancelled_since.is_some() && self.far_side.times_done(job) > 0
    }

    /// Returns the jobs that a verb has changed. It may refuse some jobs, or a log that is in use.
    fn settle(&self, verb: &str, choice: &str) -> Vec<usize> {
        let target = self.plan.target();
        let ran = self.sandbox.run(&format!("leaky {verb} {target} {choice}"));
        assert!(ran.status <= 1, "{verb} {choice}: {ran:?}");
        sorted(&ran.out)
    }

    fn cancel(&mut self, choice: &str) {
        for job in self.settle("cancel", choice) {
            self.receipts[job].cancelled_since = Some(Instant::now());
        }
    }

    fn retry(&mut self, choice: &str) {
        let asked = Instant::now();
        for job in self.settle("retry", choice) {
            self.assert_not_sent_while_cancelled(job, asked);
            self.receipts[job].cancelled_since = None;
            self.receipts[job].retries += 1;
        }
    }

    /// Stops or kills a run. Like a careful person, it then asks the far side about each unknown
    /// job, and confirms or cancels those that were done.
    fn cut_off(&mut self, mut run: Running) {
        let signal = pick(&mut self.rng, &[Signal::TERM, Signal::KILL]);
        if !has_ended(&mut run) {
            run.signal(signal);
        }
        let status = await_end(&self.sandbox, &mut run);
        let err = self.sandbox.read("err");
        assert!(matches!(status, 0 | 4 | 137 | 143), "{status}: {err}");

        let target = self.plan.target();
        until(|| {
            let status = self.sandbox.status(target);
            status["running"] == 0 && !status.to_string().contains("still running")
        });
        for listed in self.sandbox.status(target)["jobs"].as_array().unwrap() {
            let id = listed["id"].to_string();
            let job = id.trim_matches('"').parse().unwrap();
            if listed["state"] == "unknown" && self.far_side.times_done(job) > 0 {
                if self.rng.bool() {
                    assert_eq!(self.settle("confirm", &id), [job], "{listed}");
                    continue;
                }
                self.cancel(&id);
                assert!(self.is_done_and_cancelled(job), "{listed}");
            }
        }
    }

    /// Mends the far side, and runs all that has not been cancelled.
    fn finish(&mut self) {
        self.far_side.state().outage = None;
        self.far_side.state().missing.clear();
        // The first run may give up before its first probe, or find a job with no retries left.
        for _ in 0..3 {
            self.retry("--on any");
            if await_end(&self.sandbox, &mut self.start()) == 0 {
                return;
            }
            // A killed run's probe holds a shared name for longer than `--give-up-after 1s`.
            if self.plan.other_options.contains("--shared") {
                pause(5000);
            }
        }
        panic!("it still fails: {}", self.sandbox.read("err"));
    }

    fn assert_not_sent_while_cancelled(&self, job: usize, end: Instant) {
        let Some(since) = self.receipts[job].cancelled_since else {
            return;
        };
        for visit in self.far_side.visits_of(job) {
            assert!(!(since..end).contains(&visit.time), "cancelled: {visit:?}");
        }
    }

    fn check_jobs(&self) {
        let script = format!("leaky results {}", self.plan.target());
        let report = rows(&self.sandbox.output(&script));
        assert_eq!(report.len(), self.plan.jobs);
        let mut cancelled = 0;
        for job in 1..=self.plan.jobs {
            self.assert_not_sent_while_cancelled(job, Instant::now());
            let (visits, receipts) = (self.far_side.visits_of(job), &self.receipts[job]);
            let is_cancelled = receipts.cancelled_since.is_some();
            cancelled += usize::from(is_cancelled);
            let state = if is_cancelled { "cancelled" } else { "ok" };
            assert_eq!(report[job - 1]["state"], state, "job {job}");

            let done = self.far_side.times_done(job);
            assert!(done <= 1, "job {job} was done twice: {visits:?}");
            assert!(done == 1 || is_cancelled, "job {job} was lost: {visits:?}");
            let ends = visits.iter().filter(|it| self.plan.is_final(it.status));
            let is_allowed = ends.count() <= 1 + receipts.retries;
            assert!(is_allowed, "job {job} was repeated unasked: {visits:?}");
        }
        let status = self.sandbox.status(self.plan.target());
        assert_eq!(status["cancelled"], cancelled, "{status}");
        assert_eq!(status["ok"], self.plan.jobs - cancelled, "{status}");
        if self.plan.is_queue {
            // No job waits, so each key has room for exactly its cap.
            let ran = self.sandbox.run("sed 's/^/new/' in | leaky add --queue q");
            assert_eq!(ran.has_status(3).out.lines().count(), 5 * KEYS);
        }
    }

    /// Any span of time may hold what the rate allows, and the jobs that were on their way.
    fn check_limit(&self) {
        let limits = if self.plan.is_per_key { KEYS } else { 1 };
        for limit in 0..limits {
            let mut visits = self.far_side.state().visits.clone();
            visits.retain(|visit| visit.job % limits == limit);
            for (index, first) in visits.iter().enumerate() {
                for (last, count) in visits[index..].iter().zip(1..) {
                    let span = last.time - first.time;
                    let earned = (span.as_secs_f64() * self.plan.rate as f64).ceil() as usize;
                    let allowed = 1 + earned + self.plan.slots;
                    assert!(count <= allowed, "{count} requests in {span:?}");
                }
            }
        }
    }
}

fn ids(jobs: &[usize]) -> String {
    let ids: Vec<_> = jobs.iter().map(usize::to_string).collect();
    ids.join(" ")
}
