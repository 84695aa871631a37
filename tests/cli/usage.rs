//! Help, completions and usage errors.

use crate::sandbox::Sandbox;

#[test]
fn a_usage_error_names_its_cause_and_a_right_spelling() {
    for (options, saying) in [
        ("", "--rate 10/s"),
        ("-r -5", "negative"),
        ("-r 10/M", "month or minute"),
        ("-r 1 -c 11M", "10,000,000"),
        ("-r 1M/s -c 1m", "10,000,000"),
        ("--quota 1 -c 30s", "--capacity 300"),
        ("-r 1 -s 5tokens", "20MB"),
        ("-r 1 -o spill", "drop-oldest"),
        ("--quota 1 -b 5", "-r 2/s -b 40"),
        ("-r 1/s/key -k 1 -b 5", "-b 5/key"),
        ("-r 1 -b 5 -b 6", "one --burst"),
        ("-r 1/s/key", "--key host"),
        ("-r 1tokens/s", "--cost .tokens"),
        ("-r 1 --cost 2", "30000tokens/m"),
        ("-r 1tokens/s --cost host", "--cost 2"),
        ("-r 1 -k 0", "column number from 1"),
        ("-r 1 -k .a -d ,", "--key 2"),
        ("-r 1 -k 1 -d ab", "one ASCII character"),
        ("-r 1 -j 2", "needs a command"),
        ("-r 1 -j 0 -- true", "1..=10000"),
        ("-r 1 --retries 1", "needs a command"),
        ("-r 1 --stdin", "needs a command"),
        ("-r 1 --resume -- true", "--log run.log"),
        ("-r 1 --ignore-reader -- true", "no effect"),
        ("-r 1 --store here", "--shared api"),
        ("-r 1 --shared ''", "--shared api"),
    ] {
        Sandbox::new()
            .run(&format!("leaky {options}"))
            .ends(2, saying);
    }
}

#[test]
fn short_help_fits_one_screen() {
    let help = Sandbox::new().output("leaky -h");
    assert!(
        help.lines().count() <= 24 && help.lines().all(|line| line.len() <= 80),
        "{help}"
    );
    let is_option = |line: &&str| line.trim_start().starts_with('-');
    assert!(help.lines().filter(is_option).count() <= 12, "{help}");
}

#[test]
fn a_slip_shows_the_command_that_was_meant_and_no_secret() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs", "1\n");
    sandbox.output("echo true > script; chmod +x script");
    for (arguments, meant) in [
        ("-r 10/s cat", "leaky -r 10/s -- cat\n"),
        ("-r10/s cat secret", "leaky -r 10/s -- cat ...\n"),
        ("-r 10/s cat -d secret", "leaky -r 10/s -- cat ...\n"),
        ("-r 10/s jobs cat --secret", "-r 10/s ... -- cat ...\n"),
        ("-r 1 ./script secret", "leaky -r 1 -- ./script ...\n"),
        ("--store secret -r 1 cat", "leaky -r 1 ... -- cat\n"),
        ("-r 1 TOKEN=secret cat", "TOKEN=... leaky -r 1 -- COMMAND"),
        ("-r 1 token=secret cat", "token=... leaky"),
        ("-r 1 TOKEN=secret -- cat", "TOKEN=... leaky"),
        ("10/s", "leaky -r 10/s\n"),
        ("10 -- cat secret", "leaky -r 10"),
        ("-r 100ms", "write 1/100ms"),
        ("--limit 5", "leaky --rate 5/s"),
        ("--limit=5/m", "leaky --rate 5/m"),
        ("--limit secret", "--limit"),
        ("-L 1M", "leaky --rate 1MiB/s"),
        ("-qlL 10", "leaky --rate 10/s"),
        ("--delay 0.5", "leaky --rate 1/0.5s"),
        ("-r 1 -P4 -- cat secret", "--jobs 4"),
        ("-r 1 -n1", "-r 1 -- COMMAND"),
        ("-r 1 -n1 cat secret", "-r 1 -- COMMAND"),
        ("-r 1 -n 2 -- cat secret", "leaky -r 1 | xargs -n 2 COMMAND"),
        ("-r 1 --max-args=2", "xargs -n 2"),
        ("-r 1 -I{} -- cat secret", "leaky -r 1 -- COMMAND {}"),
        ("-r 1 -I secret cat", "leaky -r 1 -- COMMAND {}"),
        ("-r 1 -i", "leaky -r 1 -- COMMAND {}"),
        ("--bwlimit=500", "leaky --rate 500KiB/s\n"),
        ("--bwlimit 1.5m", "leaky --rate 1.5MiB/s\n"),
        ("--bwlimit 2mb", "leaky --rate 2MB/s\n"),
        (
            "-r 1 jobs -- 'cat secret {} | wc'",
            "-- sh -c 'cat ... \"$1\"' sh {}",
        ),
        ("-r 1 jobs -- './script secret'", "-- ./script ..."),
        ("--quota 16.67/s", "16/s, or 1667/100s"),
    ] {
        let ran = sandbox.run(&format!("leaky {arguments}"));
        ran.ends(2, meant);
        assert!(!ran.err.contains("secret"), "{ran:?}");
    }
}

#[test]
fn a_file_is_not_taken_for_a_slip() {
    let sandbox = Sandbox::new();
    for operands in ["jobs.txt", "2027", "day=1/part.txt", "cat -- echo"] {
        let ran = sandbox.run(&format!("leaky -r 10/s {operands}"));
        ran.ends(1, "cannot read");
    }
    sandbox.write("cat", "1\n");
    sandbox.write("A=b", "2\n");
    assert_eq!(sandbox.output("leaky -r 100rps cat A=b"), "1\n2\n");
}

#[test]
fn a_rate_with_a_multiple_but_neither_unit_nor_period_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    for (rate, in_bytes, in_lines) in [
        ("1M", "1MB/s ", "1M/s "),
        ("100k", "100kB/s ", "100k/s "),
        ("1Mi", "1MiB/s ", "1Mi/s "),
        ("'1.5 G'", "1.5GB/s ", "1.5G/s "),
        ("2K/key", "2KB/s/key ", "2K/s/key "),
    ] {
        for before in [
            "in -r",
            "in -0 -r",
            "in -r 1MB/s -r",
            "in --limit",
            "set --shared x -r",
            "wait --shared x -r",
            "",
        ] {
            let ran = sandbox.run(&format!("leaky {before} {rate}"));
            assert_eq!(ran.ends(2, in_bytes).ends(2, in_lines).out, "");
        }
    }
}

#[test]
fn a_rate_with_a_unit_or_a_period_takes_any_input() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\nb\0\0c\n");
    for rate in ["1M/s", "1MB", "1Mlines", "1krps", "'1k per s'", "1000"] {
        let out = sandbox.output(&format!("leaky -r {rate} in"));
        assert_eq!(out, "a\nb\0\0c\n");
    }
}

#[test]
fn a_rate_in_bits_or_without_end_shows_one_that_works() {
    let sandbox = Sandbox::new();
    for (rate, meant) in [
        ("20Mbit/s", "2.5MB/s"),
        ("20mbit", "2.5MB/s"),
        ("'20 Mbps'", "2.5MB/s"),
        ("20Mb/s", "2.5MB/s"),
        ("20MBps", "20MB/s"),
        ("1Gbits/m/key", "125MB/m/key"),
        ("64Kibit/s", "8.192kB/s"),
        ("300bps", "37.5B/s"),
        ("inf", "1G/s"),
        ("Infinity/s", "1G/s"),
        ("unlimited", "1G/s"),
        ("none", "1G/s"),
        ("0", "1G/s"),
        ("-1", "1G/s"),
    ] {
        let ran = sandbox.run(&format!("leaky -r {rate}"));
        ran.ends(2, &format!("write {meant};"));
        let out = sandbox.output(&format!("echo a | leaky -k 1 -r {meant}"));
        assert_eq!(out, "a\n");
    }
}

#[test]
fn a_list_with_nul_between_its_items_is_refused_without_the_option_for_it() {
    let sandbox = Sandbox::new();
    for input in [
        r"printf 'a\0b\0'",
        r"{ printf a; sleep 0.1; printf '\0b'; }",
        r"{ seq 20000 | tr '\n' '\0'; echo; }",
        "cat /dev/zero",
    ] {
        for rest in ["", "/dev/null -", "-- echo"] {
            let ran = sandbox.run(&format!("{input} 2> /dev/null | leaky -r 1/s {rest}"));
            assert_eq!(ran.ends(2, "-0").ends(2, "1MB/s").out, "");
        }
    }
    for (input, options) in [(r"a\0b\0", "-0"), (r"a\0b\0", "-r 1MB/s"), (r"a\0b\n", "")] {
        let script = format!("printf '{input}' | leaky -r 100/s {options} | wc -c");
        assert_eq!(sandbox.output(&script).trim(), "4");
    }
    let utf16 = sandbox.run(r"printf '\xff\xfea\0' | leaky -r 1k/s -- echo");
    utf16.ends(1, "UTF-16");
}

#[test]
fn a_program_may_have_a_blank_in_its_name() {
    let script = r"printf '#!/bin/sh\necho $1' > 'cat a'; chmod +x 'cat a'
        echo 1 | leaky -r 1 -- './cat a'
        echo 2 | PATH=$PWD:$PATH leaky -r 1 -- 'cat a'";
    assert_eq!(Sandbox::new().output(script), "1\n2\n");
}

#[test]
fn any_command_may_be_added_to_a_line_that_resumes_already() {
    let sandbox = Sandbox::new();
    let leaky = "leaky -q -r 100/s --log log --resume";
    sandbox.output(&format!("seq 1 | {leaky} -- true"));
    let ran = sandbox.run(&format!("seq 2 | {leaky} --resume=any-command -- echo"));
    assert_eq!(ran.has_status(0).out, "2\n");
}

#[test]
fn a_verbs_help_describes_its_own_arguments() {
    for (verb, own, foreign) in [
        ("set", "The new rate", "Space lines"),
        ("wait", "Space turns", "Space lines"),
        ("retry", "The jobs that ended so", "waiting"),
        ("cancel", "waiting, 429", "--retry-on"),
    ] {
        let help = Sandbox::new().output(&format!("leaky {verb} --help"));
        assert!(help.contains(own) && !help.contains(foreign), "{help}");
    }
}
