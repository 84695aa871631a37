//! How fast lines pass when the limit is out of reach.

use crate::bench::{Bench, row};

fn piped(input: &str, filter: &str) -> String {
    format!("cat {input} | {filter} | cat")
}

fn json(bench: &Bench, name: &str, lines: u64) {
    bench.input(name, lines, |n| {
        let (tenant, tokens) = (n * 7919 % 1000, n % 500);
        format!("{{\"id\":{n},\"tenant\":\"t{tenant}\",\"url\":\"https://example.com/{n}\",\"tokens\":{tokens}}}\n")
    });
}

pub fn plain(bench: &Bench) {
    bench.urls("urls", 10_000_000);
    bench.input("tiny", 50_000_000, |_| "y\n".into());
    bench.input("huge", 450, |_| "x".repeat(999_999) + "\n");
    for (case, input) in [
        ("10M lines of 45 B", "urls"),
        ("50M lines of 2 B", "tiny"),
        ("450 lines of 1 MB", "huge"),
    ] {
        let peers = [
            ("pv -l", &*piped(input, "pv -qlL 1000000000")),
            ("cat", &*piped(input, "cat")),
        ];
        bench.compare(
            &format!("Throughput, {case}"),
            9,
            &piped(input, "leaky -r 1G/s"),
            &peers,
        );
    }

    bench.urls("one", 1);
    let start = |program, options: [&str; 3]| {
        let mut command = bench.fresh_copy(program)?;
        command.args(options);
        Some(command)
    };
    let times = bench.race(
        1001,
        vec![
            start("leaky", ["-r", "10/s", "one"]),
            start("pv", ["-qlL", "1000000000", "one"]),
        ],
    );
    row(
        "Start-up, one line",
        times[0].unwrap(),
        " ms",
        &[("pv", times[1])],
    );
}

pub fn fields(bench: &Bench) {
    bench.urls("urls-3m", 3_000_000);
    json(bench, "json-1m", 1_000_000);
    let mawk = piped("urls-3m", "mawk '{n[$1]++; print}'");
    for limit in ["1G/s", "1G/s/key"] {
        let script = piped("urls-3m", &format!("leaky -k 1 -r {limit}"));
        bench.compare(
            &format!("`-k 1 -r {limit}`, 3M lines"),
            9,
            &script,
            &[("mawk", &mawk)],
        );
    }
    let script = piped("json-1m", "leaky -k .tenant -r 1G/s/key");
    bench.compare(
        "`-k .tenant`, 1M lines",
        3,
        &script,
        &[("jq", &piped("json-1m", "jq -c ."))],
    );

    let hosts = "for h in $(seq 50); do seq -f http://h$h.example/%g 10; done > hosts";
    bench.shell(hosts).status().unwrap();
    bench.compare(
        "50 hosts of 10 URLs, `-r 5/s/key`",
        1,
        "leaky -k host -r 5/s/key -r 1000/s hosts",
        &[],
    );
}

/// Times each feature on some lines and on ten times as many.
pub fn features(bench: &Bench) {
    let scale = |case: &str, lines: u64, prepare: &str, script: &str| {
        let sized = |lines| {
            bench.urls(&format!("urls{lines}"), lines);
            json(bench, &format!("json{lines}"), lines);
            let fill = |script: &str| bench.shell(&format!("N={lines}; rm -f out; {script}"));
            let status = fill(prepare).status().unwrap();
            assert!(status.success());
            Some(fill(script))
        };
        let times = bench.race(3, vec![sized(lines / 10), sized(lines)]);
        let count = if lines < 1_000_000 {
            format!("{}k", lines / 1000)
        } else {
            format!("{}M", lines / 1_000_000)
        };
        let case = format!("{case}, {count} lines");
        row(
            &case,
            times[1].unwrap(),
            " ms",
            &[("a tenth of them", times[0])],
        );
    };
    for (case, script) in [
        ("FILE to a file", "leaky -r 1G/s urls$N > out"),
        ("`-r 100GB/s`", "leaky -r 100GB/s urls$N | cat"),
        (
            "`-o drop` under a flood",
            "leaky -q -r 1000/s -c 0 -o drop urls$N | cat",
        ),
        (
            "`-o drop-oldest -k 1` under a flood",
            "leaky -q -r 100k/s -c 500 -o drop-oldest -k 1 urls$N | cat",
        ),
        (
            "`--spill` under a flood",
            "leaky -q -r 1000/s -c 0 -o drop --spill out urls$N | cat",
        ),
        ("`--progress`", "leaky -p -r 1G/s urls$N 2>&1 | cat"),
        ("`--log`", "leaky -r 1G/s --log out urls$N | cat"),
        (
            "`-k 1`, each key once",
            "seq $N | leaky -k 1 -r 1/10ms/key | cat",
        ),
        ("`-k 2 -d ,`", "leaky -k 2 -d , -r 1G/s/key json$N | cat"),
        ("`-k host`", "leaky -k host -r 1G/s/key urls$N | cat"),
        (
            "`--cost .tokens`",
            "leaky --cost .tokens -r 900Gtokens/s json$N | cat",
        ),
    ] {
        scale(case, 2_000_000, "", script);
    }

    scale(
        "`-0`",
        2_000_000,
        "tr '\\n' '\\0' < urls$N > nul$N",
        "leaky -0 -r 1G/s nul$N | cat",
    );

    let table = r#"seq $N | awk 'BEGIN { print "id,shop,amount,note" }
        { print $1 "," $1 % 97 ",5.50,\"a, b\"" }' > csv$N"#;
    for (case, lines, options) in [
        ("`--header -k shop`", 2_000_000, "-r 1G/s -k shop"),
        ("`--header --id id`", 2_000_000, "-r 1G/s --id id"),
        (
            "`--header -n`, with curl",
            200_000,
            "-r 1G/s -n -- curl {id:url}",
        ),
    ] {
        let script = format!("leaky --header -d , csv$N {options} 2> /dev/null");
        scale(case, lines, table, &script);
    }

    let add =
        "rm -rf q; leaky --queue q -r 1/s -c 1M --drain; leaky add --queue q --id .id < json$N";
    for (case, then) in [
        ("`add --id`", "true"),
        (
            "`add --id`, then `cancel --on`",
            "leaky cancel --queue q --on waiting",
        ),
        (
            "`add --id`, then `--drain`",
            "leaky --queue q -r 1G/s --drain",
        ),
    ] {
        scale(case, 100_000, "", &format!("{add}; {then}"));
    }

    for (case, options) in [
        ("`--throttled-if`", "--throttled-if 'slow down'"),
        ("`--retry-on transient`", "--retry-on transient"),
    ] {
        let script = format!("seq $N | leaky -r 1G/s -j 4 {options} -- echo");
        scale(case, 2000, "", &script);
    }
    scale(
        "`LEAKY_DROPPED` under a flood, 1000 keys",
        2_000_000,
        "",
        "leaky -q -k 1 -r 1/h/key -j 4 -c 0 -o drop urls$N -- true",
    );
    scale(
        "`confirm`",
        2000,
        "seq $N | leaky -r 1G/s -j 4 --log failed$N -- false 2> /dev/null; true",
        "cp failed$N out; leaky confirm --log out $(seq $N)",
    );

    // One real run is multiplied, as a million commands would take a quarter of an hour.
    let log = "echo x | leaky -r 1G/s --log out -- true; { head -1 out; yes \"$(sed '1d;$d' \
               out)\" | head -$((4 * N)); } > log$N; yes x | head -$N > done$N; true";
    scale(
        "`--resume`, all done",
        1_000_000,
        log,
        "leaky -q -r 1G/s --log log$N --resume done$N -- true",
    );

    scale("`status --log`", 1_000_000, "", "leaky status --log log$N");

    let (stores, _server) = bench.stores();
    for (name, store) in stores {
        let shared = format!("leaky --shared $RANDOM$RANDOM --store {store}");
        scale(
            &format!("`--shared`, {name}"),
            2_000_000,
            "",
            &format!("{shared} -r 1G/s urls$N | cat"),
        );
    }
}
