//! Random mixes of limits, costs, keys and bad timing, checked by counting every window naively.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::simulation::{Line, Noise, Outcome, simulate};

const CASES: u64 = 400;

#[derive(Clone, Copy, Debug)]
struct Spec {
    amount: u64,
    unit: &'static str,
    period_ms: u64,
    scope: &'static str,
    /// Absent for a quota.
    burst: Option<u64>,
}

/// When each line left, in seconds, and what it cost.
type History = Vec<(f64, u64)>;

impl Spec {
    fn is_common_bytes(&self) -> bool {
        self.unit == "B" && self.scope.is_empty()
    }

    fn period(&self) -> f64 {
        self.period_ms as f64 / 1e3
    }

    fn interval(&self) -> f64 {
        self.period() / self.amount as f64
    }

    fn most(&self) -> u64 {
        self.amount + self.burst.unwrap_or(0)
    }

    fn cost(&self, line: &Line) -> u64 {
        match self.unit {
            "B" => line.length as u64 + 1,
            "points" => line.points,
            _ => 1,
        }
    }

    fn history(&self, key: u64, lines: &[Line], departures: &[(usize, Duration)]) -> History {
        let counted = departures
            .iter()
            .filter(|(line, _)| self.scope.is_empty() || lines[*line].key == key);
        let costs = counted.map(|&(line, left)| (left.as_secs_f64(), self.cost(&lines[line])));
        costs.filter(|&(_, cost)| cost > 0).collect()
    }

    /// Whether a line could leave at `time` even if every line before had left a thousandth later.
    fn allows(&self, history: &History, cost: u64, time: f64) -> bool {
        let recent = history
            .iter()
            .filter(|(left, _)| time - left < self.period() * 1.001);
        let spent: u64 = recent.map(|(_, cost)| cost).sum();
        let mut owed = 0;
        let spaced = |burst: u64| {
            history.iter().rev().all(|(left, earlier)| {
                owed += earlier;
                owed.saturating_sub(burst.saturating_sub(cost)) as f64 * self.interval() * 1.001
                    <= time - left
            })
        };
        cost == 0 || (spent == 0 || spent + cost <= self.most()) && self.burst.is_none_or(spaced)
    }
}

struct Case {
    specs: Vec<Spec>,
    arguments: String,
    lines: Vec<Line>,
}

const KEYS: u64 = 4;

fn case(random: &mut Rng) -> Case {
    let keyed = random.bool();
    let mut specs: Vec<Spec> = Vec::new();
    for _ in 0..random.usize(1..=3) {
        let unit = random.choice(["", "", "B", "points"]).unwrap();
        let scope = if keyed && random.bool() { "/key" } else { "" };
        let sibling = specs
            .iter()
            .find(|spec| (spec.unit, spec.scope) == (unit, scope) && spec.burst.is_some());
        let burst = sibling
            .and_then(|spec| spec.burst)
            .unwrap_or(random.u64(..30).saturating_sub(18));
        let burst = (random.u8(..3) > 0).then_some(burst);
        // The reader refuses a line that no quota could hold.
        let least = if burst.is_none() && !unit.is_empty() {
            20
        } else {
            1
        };
        let amount = least + random.u64(..1 << random.clone().u32(..11));
        specs.push(Spec {
            amount,
            unit,
            scope,
            burst,
            period_ms: random.choice([7, 100, 1000, 60_000]).unwrap(),
        });
    }
    let mut options = std::collections::BTreeSet::new();
    for Spec {
        amount,
        unit,
        period_ms,
        scope,
        burst,
    } in &specs
    {
        let option = if burst.is_some() { "--rate" } else { "--quota" };
        options.insert(format!("{option} {amount}{unit}/{period_ms}ms{scope}"));
        options.extend(
            burst
                .filter(|&burst| burst > 0)
                .map(|burst| format!("--burst {burst}{unit}{scope}")),
        );
    }
    let costs = specs.iter().any(|spec| spec.unit == "points");
    options.extend(costs.then(|| "--cost 2".into()));
    options.extend(keyed.then(|| "--key 1".into()));

    let pace = specs.iter().map(Spec::interval).fold(0.0, f64::max);
    let (mut arrival, count, pauses) = (Duration::ZERO, random.usize(1..400), random.f64().powi(3));
    let line = |_| {
        if random.f64() < pauses {
            arrival += Duration::from_secs_f64(pace * 60.0 * random.f64().powi(4));
        }
        let key = if keyed {
            random.u64(..KEYS).min(random.u64(..KEYS))
        } else {
            0
        };
        Line {
            arrival,
            key,
            points: if costs { random.u64(..=20) } else { 0 },
            length: random.usize(..20),
        }
    };
    Case {
        lines: (0..count).map(line).collect(),
        specs,
        arguments: Vec::from_iter(options).join(" "),
    }
}

fn check_limits(case: &Case, outcome: &Outcome, name: &str) {
    for (spec, key) in case
        .specs
        .iter()
        .flat_map(|spec| (0..KEYS).map(move |key| (spec, key)))
    {
        let mut history = spec.history(key, &case.lines, &outcome.departures);
        if spec.is_common_bytes() {
            history = outcome
                .writes
                .iter()
                .map(|&(_, time, bytes)| (time.as_secs_f64(), bytes))
                .collect();
        }
        for (first, (start, _)) in history
            .iter()
            .enumerate()
            .filter(|_| key == 0 || !spec.scope.is_empty())
        {
            let mut before = 0;
            for (left, cost) in &history[first..] {
                let span = left - start;
                // Never over; a line that is too costly for a rate has its window to itself.
                let inside = span < spec.period() - 1e-9;
                assert!(
                    !inside || before == 0 || before + cost <= spec.most(),
                    "{name}: over {spec:?}"
                );
                // Even: ahead of the schedule by no more than the burst, a batch and the lateness made up.
                let even =
                    |burst| before as f64 <= (span + 0.004_251) / spec.interval() + burst as f64;
                assert!(
                    spec.burst.is_none_or(even),
                    "{name}: a clump under {spec:?}"
                );
                before += cost;
            }
        }
    }
}

fn check_pieces_stay_together(case: &Case, outcome: &Outcome, name: &str) {
    let (mut current, mut written) = (0, 0);
    for &(line, _, bytes) in &outcome.writes {
        assert!(
            written == 0 || line == current,
            "{name}: a line came between the pieces of another"
        );
        (current, written) = (line, written + bytes);
        if written > case.lines[line].length as u64 {
            written = 0;
        }
    }
    assert_eq!(written, 0, "{name}: a line was left unfinished");
}

#[test]
fn limits_and_order_hold_whatever_the_timing() {
    for seed in 0..CASES {
        let random = &mut Rng::with_seed(seed);
        let case = case(random);
        let length =
            case.specs.iter().map(Spec::interval).fold(0.0, f64::max) * case.lines.len() as f64;
        let mut spans = || {
            let span = |_| {
                let start = Duration::from_secs_f64(length * random.f64());
                start..start + Duration::from_secs_f64(length * random.f64().powi(3))
            };
            (0..3).map(span).collect()
        };
        let (stops, stalls, lags) = (spans(), spans(), spans());
        let room = random.choice([None, None, Some(1), Some(8)]).unwrap();
        let retries = random.choice([0.0, 0.0, 0.2]).unwrap();
        let lateness = Duration::from_micros(random.choice([0, 200, 5000, 100_000]).unwrap());
        let policy = random
            .choice(["block", "block", "drop", "drop-oldest", "fail"])
            .unwrap();
        let capacity = random.choice([0, 1, 20, 1000]).unwrap();
        let arguments = format!("{} -o {policy} -c {capacity}", case.arguments);
        let outcome = simulate(
            &arguments,
            &case.lines,
            Noise {
                seed,
                lateness,
                stops,
                stalls,
                lags,
                room,
                retries,
                steering: Vec::new(),
            },
        );

        let name = format!("seed {seed}, {arguments}");
        check_limits(&case, &outcome, &name);
        check_pieces_stay_together(&case, &outcome, &name);
        let left = outcome.delivered;
        for key in 0..KEYS {
            let of_key = left.iter().filter(|&&line| case.lines[line].key == key);
            assert!(retries > 0.0 || of_key.is_sorted(), "{name}: order");
        }
        assert!(
            policy != "block" || outcome.lost.is_empty(),
            "{name}: lost a line"
        );
        let mut all = [left, outcome.lost].concat();
        all.sort_unstable();
        assert!(
            all.into_iter().eq(0..case.lines.len()),
            "{name}: each line once"
        );
    }
}

#[test]
fn nothing_waits_that_could_have_left() {
    for seed in CASES..CASES + CASES / 2 {
        let case = case(&mut Rng::with_seed(seed));
        let outcome = simulate(
            &format!("{} -c 1000", case.arguments),
            &case.lines,
            Noise::default(),
        );
        check_limits(&case, &outcome, &format!("seed {seed}"));
        // A line that leaves in pieces is not waiting, although it has not left.
        if outcome.writes.len() > case.lines.len() {
            continue;
        }
        for &(until, gone) in &outcome.sleeps {
            // A line may wait for the rest of its batch.
            let time = until.as_secs_f64() - 0.001_26;
            let (before, after) = outcome.departures.split_at(gone);
            let mut heads = BTreeMap::new();
            for line in after.iter().map(|&(line, _)| &case.lines[line]) {
                heads.entry(line.key).or_insert(line);
            }
            let allows = |scope: &str, line: &Line| {
                let mut specs = case.specs.iter().filter(|spec| spec.scope == scope);
                specs.all(|spec| {
                    spec.allows(
                        &spec.history(line.key, &case.lines, before),
                        spec.cost(line),
                        time,
                    )
                })
            };
            let waiting = || heads.values().filter(|line| line.arrival < until);
            let asleep = before
                .last()
                .is_none_or(|(_, left)| left.as_secs_f64() < time);
            // A line whose turn it is may hold up cheaper ones, but only for the common limits.
            let could = waiting()
                .any(|line| line.arrival.as_secs_f64() <= time && allows("/key", line))
                && waiting().all(|line| allows("", line));
            assert!(
                !(asleep && could),
                "seed {seed}, {}: asleep at {time}",
                case.arguments
            );
        }
    }
}
