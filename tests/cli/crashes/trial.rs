//! Some jobs in one store, the faults that can befall their runs, and the verdict at the end.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::reading_out::rows;
use crate::sandbox::{Ran, Sandbox};

/// The command notes each attempt, and then ends as the start of its line says.
const JOB: &str = r#"
echo "$1 $LEAKY_ATTEMPT $(date +%s.%N)" >> ran
case $1 in
  flaky*) test "$LEAKY_ATTEMPT" -gt 1 || exit 7 ;;
  bad*) exit 9 ;;
  fatal*) kill -KILL $PPID ;;
esac
echo "answer to $1"
"#;

/// This follows leaky's threads, and lets go of each command as it starts.
pub const STRACE: &str = "strace -f -b execve -o trace";
pub const WRITES: &str = "write,pwrite64";
pub const SYNCS: &str = "fsync,fdatasync";

/// A command notes the time up to this many seconds after it was started.
pub const LAG: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Batch,
    Queue,
}

impl Store {
    /// The file that the moves of jobs are written to.
    pub fn journal(self) -> &'static str {
        match self {
            Self::Batch => "log",
            Self::Queue => "q/jobs.db-wal",
        }
    }

    /// The options that name the store to a verb.
    pub fn target(self) -> &'static str {
        match self {
            Self::Batch => "--log log",
            Self::Queue => "--queue q",
        }
    }

    /// Each way in which one of a run's writes or syncs can go wrong.
    pub fn faults(self) -> Vec<Fault> {
        let mut faults = Vec::new();
        for file in [self.journal(), "results"] {
            for (calls, error) in [(WRITES, "error=ENOSPC"), (SYNCS, "error=EIO")] {
                faults.extend([KILL, error].map(|effect| Fault {
                    file,
                    calls,
                    effect,
                }));
            }
        }
        faults
    }
}

pub const KILL: &str = "signal=KILL";

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub file: &'static str,
    pub calls: &'static str,
    pub effect: &'static str,
}

impl Fault {
    /// About how many such calls make one step. SQLite writes a transaction in many pieces.
    pub fn calls_in_step(self) -> usize {
        let is_in_pieces = self.file == Store::Queue.journal() && self.calls == WRITES;
        if is_in_pieces { 7 } else { 1 }
    }

    /// The start of a command line under which the `nth` call of a thread goes wrong. A disk that
    /// is full stays so.
    pub fn at(self, nth: usize) -> String {
        let Self {
            file,
            calls,
            effect,
        } = self;
        let onward = if calls == WRITES { "+" } else { "" };
        format!(r#"{STRACE} -P "$(pwd -P)/{file}" -e inject={calls}:{effect}:when={nth}{onward}"#)
    }
}

/// Whether the call that failed was a sync with no write since the last one. SQLite makes one as
/// it closes a database, and if that fails it just keeps its log.
fn has_failed_idle_sync(trace: &str) -> bool {
    let (before, _) = trace.split_once("(INJECTED)").unwrap_or_default();
    let calls = before.lines().rev();
    let mut calls = calls.filter(|call| call.contains("sync(") || call.contains("write64("));
    let mut is_sync = || calls.next().is_some_and(|call| call.contains("sync("));
    is_sync() && is_sync()
}

/// Whether the retry options let a job run again after it was cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CutOff {
    Stays,
    IsRepeated,
}

pub struct Trial {
    pub sandbox: Sandbox,
    pub store: Store,
    pub cut_off: CutOff,
    /// The limits and the number of slots.
    pub pace: &'static str,
    /// The line of each acknowledged job, by its id.
    pub jobs: BTreeMap<u64, String>,
    cancelled: Vec<u64>,
    confirmed: Vec<u64>,
    /// How often a line had run when it was cancelled or was seen to have succeeded.
    settled: HashMap<String, usize>,
    /// What has been done so far, for the message of a failure.
    story: String,
}

impl Trial {
    pub fn new(store: Store, lines: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("job", JOB);
        sandbox.write("input", lines.replace(' ', "\n") + "\n");
        if store == Store::Queue {
            sandbox.add(lines);
        }
        Self {
            sandbox,
            store,
            cut_off: CutOff::Stays,
            pace: "-r 1000/s",
            jobs: (1..).zip(lines.split(' ').map(String::from)).collect(),
            cancelled: Vec::new(),
            confirmed: Vec::new(),
            settled: HashMap::new(),
            story: String::new(),
        }
    }

    /// The command line of a run that goes on until it is stopped or its input ends.
    pub fn serving(&self, options: &str) -> String {
        let resume = match self.store {
            Store::Batch => "--resume",
            Store::Queue => "",
        };
        let conditions = match self.cut_off {
            CutOff::Stays => "7",
            CutOff::IsRepeated => "7,unknown",
        };
        let (target, pace) = (self.store.target(), self.pace);
        format!(
            "leaky {target} {resume} {pace} {options} --results results \
             --retries 1 --retry-on {conditions} -- sh job"
        )
    }

    /// The command line of a run that ends when the jobs are done.
    pub fn draining(&self) -> String {
        match self.store {
            Store::Batch => self.serving("") + " < input",
            Store::Queue => self.serving("--drain"),
        }
    }

    /// Does the jobs under `tracer`, which may be empty.
    pub fn run(&mut self, tracer: &str) -> Ran {
        let script = format!("{tracer} {}", self.draining());
        let ran = self.sandbox.run(&script);
        self.note(&format!("{script}\n{ran:?}"));
        ran
    }

    /// Does the jobs under a fault, and returns whether the run got as far as meeting it.
    pub fn run_into(&mut self, fault: Fault, nth: usize) -> bool {
        let ran = self.run(&fault.at(nth));
        let trace = self.sandbox.read("trace");
        let has_failed_call = trace.contains("(INJECTED)");
        let is_harmless = fault.file == Store::Queue.journal() && has_failed_idle_sync(&trace);
        if has_failed_call && !is_harmless {
            assert_eq!(ran.status, 1, "{}", self.story);
        }
        has_failed_call || ran.status == 137
    }

    /// Adds to the story, and notes which jobs have succeeded by now.
    pub fn note(&mut self, happening: &str) {
        self.story += &format!("{happening}\n");
        let text = self.sandbox.read("results");
        for result in text.lines().flat_map(serde_json::from_str::<Value>) {
            if result["outcome"] == "ok" {
                self.settle(result["line"].as_str().unwrap().to_owned());
            }
        }
    }

    fn settle(&mut self, line: String) {
        let runs = self.attempts(&line).len();
        self.settled.entry(line).or_insert(runs);
    }

    /// Asks for a job to be cancelled, which leaky may refuse.
    pub fn cancel(&mut self, id: u64) {
        if self.ask("cancel", id) {
            self.cancelled.push(id);
        }
    }

    /// Asks for a job to be confirmed, which leaky may refuse.
    pub fn confirm(&mut self, id: u64) {
        if self.ask("confirm", id) {
            self.cancelled.retain(|other| *other != id);
            self.confirmed.push(id);
        }
    }

    /// Returns whether a verb has settled the job.
    fn ask(&mut self, verb: &str, id: u64) -> bool {
        let script = format!("leaky {verb} {} {id}", self.store.target());
        let ran = self.sandbox.run(&script);
        let is_settled = ran.out == format!("{id}\n");
        if is_settled {
            self.settle(self.jobs[&id].clone());
        }
        self.story += &format!("{script}\n{ran:?}\n");
        is_settled
    }

    /// The numbers of the attempts that the command has seen of a line.
    pub fn attempts(&self, line: &str) -> Vec<u64> {
        let ran = self.sandbox.read("ran");
        let records = ran.lines().map(|record| record.split(' ').collect());
        let own = records.filter(|fields: &Vec<_>| fields[0] == line);
        own.map(|fields| fields[1].parse().unwrap()).collect()
    }

    /// When the commands started, in seconds and in order.
    pub fn starts(&self) -> Vec<f64> {
        let ran = self.sandbox.read("ran");
        let time = |record: &str| record.rsplit(' ').next().unwrap().parse().unwrap();
        let mut times: Vec<f64> = ran.lines().map(time).collect();
        times.sort_by(f64::total_cmp);
        times
    }

    /// The outcomes in the results, in order.
    pub fn outcomes(&self) -> Vec<Value> {
        let results = self.sandbox.records("results");
        results.iter().map(|it| it["outcome"].clone()).collect()
    }

    /// Does what is left with no fault, and checks every job. The faults so far may have cut off
    /// `most_cut_off` attempts.
    pub fn finish(&mut self, most_cut_off: usize) {
        let last = self.run("");
        let census = self.sandbox.status(self.store.target());
        let results = self.sandbox.records("results");
        let (ran, written) = (self.sandbox.read("ran"), self.sandbox.read("results"));
        let story = format!("{}{ran}{written}{census}", self.story);
        assert!([0, 4].contains(&last.status), "{story}");
        assert!(census["waiting"] == 0 && census["running"] == 0, "{story}");
        let successes = results.iter().filter(|result| result["outcome"] == "ok");
        let ok = successes.count() + self.confirmed.len();
        assert_eq!(census["ok"], ok, "{story}");
        assert_eq!(census["cancelled"], self.cancelled.len(), "{story}");

        let script = format!("leaky results {}", self.store.target());
        let report = rows(&self.sandbox.run(&script).out);
        let mut cut_off = 0;
        for (id, line) in &self.jobs {
            let story = format!("job {id}, {line}:\n{story}");
            let attempts = self.attempts(line);
            let is_flaky = line.starts_with("flaky");
            let may_repeat = is_flaky || self.cut_off == CutOff::IsRepeated;
            let allowed: &[&[u64]] = match may_repeat {
                true => &[&[], &[1], &[2], &[1, 2]],
                false => &[&[], &[1]],
            };
            assert!(allowed.contains(&&*attempts), "repeated: {story}");
            if let Some(&runs) = self.settled.get(line) {
                assert_eq!(attempts.len(), runs, "ran once settled: {story}");
            }

            let own: Vec<_> = results.iter().filter(|it| it["line"] == *line).collect();
            let reported: Vec<_> = report.iter().filter(|it| it["id"] == *id).collect();
            assert_eq!(reported.len(), 1, "{story}");
            if self.confirmed.contains(id) {
                assert_eq!(reported[0]["state"], "ok", "{story}");
                continue;
            }
            if self.cancelled.contains(id) {
                assert_eq!(reported[0]["state"], "cancelled", "{story}");
                assert!(own.iter().all(|it| it["outcome"] != "ok"), "{story}");
                continue;
            }
            let mut listed = census["jobs"].as_array().unwrap().iter();
            let listed = listed.find(|job| job["id"] == *id);
            let state = listed.map_or("ok", |job| job["state"].as_str().unwrap());
            assert!(own.iter().all(|it| it["outcome"] == state), "{story}");
            assert_eq!(reported[0]["state"], state, "{story}");
            if state == "unknown" {
                let is_spent = listed.unwrap()["attempts"] == 2;
                assert!(is_spent || self.cut_off == CutOff::Stays, "{story}");
                cut_off += 1;
                continue;
            }
            assert_eq!(state == "failed", line.starts_with("bad"), "{story}");
            assert!(own.len() == 1 && !attempts.is_empty(), "lost: {story}");
            assert_eq!(own[0]["attempts"], *attempts.last().unwrap(), "{story}");
            assert_eq!(reported[0]["stdout"], own[0]["stdout"], "{story}");
            cut_off += usize::from(!is_flaky && attempts != [1]);
        }
        assert!(cut_off <= most_cut_off, "{story}");
    }
}
