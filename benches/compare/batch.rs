//! What a real batch uses: the dry run, fields, results, and job slots shared among hosts.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use crate::bench::{Bench, row, skip};
use crate::server::{Reply, Server};

pub fn all(bench: &Bench) {
    estimates(bench);
    dry_run_speed(bench);
    starts(bench);
    large_output(bench);
    if bench.find("curl").is_none() {
        return skip("Crawl", "needs curl");
    }
    crawl(bench, 1);
    crawl(bench, 2);
}

/// Runs a script that must succeed, and returns its stdout.
fn output(bench: &Bench, script: &str) -> String {
    let output = bench.shell(script).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The estimate is printed in tenths of a second, so each case is made to need just 4 s.
fn estimates(bench: &Bench) {
    bench.input("costs", 401, |n| format!("k{} {}\n", n % 4, 5 + n % 2 * 10));
    let cases = [
        "-r 100/s",
        "--quota 100/s",
        "-r 1000tokens/s --cost 2",
        "-r 25/s/key -k 1",
    ];
    let measure = |limits: &str| {
        let printed = output(bench, &format!("leaky -n {limits} costs"));
        let (_, rest) = printed.split_once("would take ").unwrap();
        let estimate: f64 = rest.split(' ').next().unwrap().parse().unwrap();
        let start = Instant::now();
        output(bench, &format!("leaky {limits} costs > /dev/null"));
        estimate / start.elapsed().as_secs_f64() * 100.0
    };
    let shares = thread::scope(|scope| {
        let runs = cases.map(|limits| scope.spawn(move || measure(limits)));
        runs.map(|run| run.join().unwrap())
    });
    for (limits, share) in cases.iter().zip(shares) {
        let case = format!("Dry run, `{limits}`: estimate over real time");
        row(&case, share, "%", &[]);
    }
}

fn dry_run_speed(bench: &Bench) {
    bench.urls("urls-1m", 1_000_000);
    for limits in ["-r 10/s", "-k 1 -r 1/s/key -r 200/s"] {
        bench.compare(
            &format!("Dry run, `{limits}`, 1M commands"),
            3,
            &format!("leaky -n {limits} urls-1m -- echo 2> /dev/null"),
            &[],
        );
    }
}

fn starts(bench: &Bench) {
    bench.input("rows", 1000, |n| format!("ch_{n},{n}.50\n"));
    let leaky =
        "rm -f results; leaky -r 1G/s -j 4 --fields -d , --results results rows -- echo {2} {1}";
    let parallel = "parallel -j4 --colsep , --results results.json echo {2} {1} < rows";
    bench.compare(
        "1000 starts, `-j 4 --fields --results`",
        3,
        leaky,
        &[("parallel", parallel)],
    );
}

fn large_output(bench: &Bench) {
    let script = "exec leaky -r 1k/s --log large.log --results large -- sh -c 'yes \
                  0123456789012345678901234567890 | head -c 500000000'";
    let mut leaky = bench.shell(script).stdin(Stdio::piped()).spawn().unwrap();
    // The input stays open, so that leaky is still there to be measured.
    let mut input = leaky.stdin.take().unwrap();
    input.write_all(b"a\n").unwrap();
    let log = || fs::read_to_string(bench.path("large.log")).unwrap_or_default();
    while !log().contains("\"finished\"") {
        assert!(leaky.try_wait().unwrap().is_none(), "{script} failed");
        thread::sleep(Duration::from_millis(50));
    }
    let peak = output(bench, &format!("grep VmHWM /proc/{}/status", leaky.id()));
    let kilobytes: f64 = peak.split_whitespace().nth(1).unwrap().parse().unwrap();
    drop(input);
    assert!(leaky.wait().unwrap().success());
    assert!(fs::metadata(bench.path("large")).unwrap().len() > 500_000_000);
    fs::remove_file(bench.path("large")).unwrap();
    let case = "Peak memory, 500 MB through `--results`";
    row(case, kilobytes * 1024.0 / 1e6, " MB", &[]);
}

/// Crawls four hosts, of which the first `hung` never answer.
fn crawl(bench: &Bench, hung: u64) {
    let server = Server::scripted(|request, _| match request.path.as_str() {
        "/hung" => Reply::hang(),
        _ => Reply::ok("page"),
    });
    let file = format!("crawl-{hung}");
    bench.input(&file, 400, |n| {
        let host = n % 4;
        let path = if host < hung { "hung" } else { "page" };
        format!("http://h{host}.example/{path}\n")
    });
    // Every host name leads to the mock. The second signal ends the commands that hang.
    let address = server.url.trim_start_matches("http://");
    let script = format!(
        "leaky -k host -r 10/s/key -j 8 {file} -- curl -gfsS --noproxy '*' --connect-to \
         ::{address} --url '{{}}#' & sleep 5.5; kill $!; sleep 0.1; kill $!; wait"
    );
    output(bench, &script);

    let requests = server.requests();
    // The first second is left out, as the hung hosts have not yet taken their slots.
    let from = requests[0].time + Duration::from_secs(1);
    let window = from..from + Duration::from_secs(4);
    let pages = requests
        .iter()
        .filter(|request| request.path == "/page" && window.contains(&request.time));
    let allowed = (4 - hung) * 40;
    let share = pages.count() as f64 / allowed as f64 * 100.0;
    let case = format!("Crawl with {hung} of 4 hosts hung: the others' share of their rate");
    row(&case, share, "%", &[]);
}
