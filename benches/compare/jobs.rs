//! Real jobs: requests against a rate-limited nginx on loopback, and bare starts.

use std::fs;
use std::time::{Duration, Instant};

use crate::bench::{Bench, row, skip};
use crate::nginx::Nginx;

struct Trial {
    rejected: f64,
    milliseconds: f64,
}

/// Feeds `jobs` lines to a script that makes one request for each.
fn trial(bench: &Bench, jobs: usize, script: &str) -> Trial {
    // The server's bucket needs time to empty after the previous trial.
    std::thread::sleep(Duration::from_secs(1));
    let start = Instant::now();
    let statuses = bench
        .shell(&format!("seq {jobs} | {script}"))
        .output()
        .unwrap()
        .stdout;
    let accepted = String::from_utf8(statuses)
        .unwrap()
        .lines()
        .filter(|&status| status == "200")
        .count();
    Trial {
        rejected: (jobs - accepted) as f64,
        milliseconds: start.elapsed().as_secs_f64() * 1e3,
    }
}

pub fn nginx(bench: &Bench) {
    if bench.find("nginx").is_none() || bench.find("curl").is_none() {
        return skip("Rejected by nginx", "needs nginx and curl");
    }
    let server = Nginx::start(bench, 10, 2);
    let request = server.request();
    fs::write(
        bench.path("job"),
        format!("{request}\nif [ $1 = 5 ]; then sleep 2; fi\n"),
    )
    .unwrap();
    for (name, reader) in [
        ("xargs -n1", "xargs -n1 sh job"),
        ("while read", "while read n; do sh job $n; done"),
    ] {
        let rejected = |pacer| trial(bench, 40, &format!("{pacer} | {reader}")).rejected;
        let pv = bench.if_installed("pv", || rejected("pv -qlL 10"));
        row(
            &format!("Rejected of 40 at 10/s with a stall, `{name}`"),
            rejected("leaky -r 10/s"),
            "",
            &[("pv", pv)],
        );
    }

    let server = Nginx::start(bench, 20, 1);
    let request = server.request();
    fs::write(bench.path("job"), format!("{request}\nsleep 0.2\n")).unwrap();
    let leaky = trial(bench, 60, "leaky -r 20/s -j 8 -- sh job");
    let parallel = bench.if_installed("parallel", || {
        trial(bench, 60, "parallel --delay 0.05 -j 8 sh job")
    });
    row(
        "60 jobs of 200 ms at 20/s, `-j 8`: rejected",
        leaky.rejected,
        "",
        &[("parallel", parallel.as_ref().map(|run| run.rejected))],
    );
    row(
        "60 jobs of 200 ms at 20/s, `-j 8`: time",
        leaky.milliseconds,
        " ms",
        &[("parallel", parallel.as_ref().map(|run| run.milliseconds))],
    );
}

pub fn starts(bench: &Bench) {
    let peers = [
        ("xargs", "seq 2000 | xargs -P4 -n1 true"),
        ("parallel", "seq 2000 | parallel -j4 true"),
    ];
    bench.compare(
        "2000 starts, `-j 4`",
        3,
        "seq 2000 | leaky -q -r 1G/s -j 4 -- true",
        &peers,
    );
    let resumable = "rm -f log; seq 2000 | leaky -q -r 1G/s -j 4 --log log --resume -- true";
    bench.compare(
        "2000 starts, `-j 4 --log --resume`",
        3,
        resumable,
        &peers[..1],
    );
}
