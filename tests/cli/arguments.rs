//! What a command is given: a line stays data, and a secret stays out of messages.

use crate::sandbox::Sandbox;

#[test]
fn a_line_that_would_be_an_option_is_refused_alone() {
    for command in ["touch", "touch {}", "touch -m {}"] {
        let sandbox = Sandbox::new();
        sandbox.write("in", "--version\n-x\nfile\n");
        let ran = sandbox.run(&format!("leaky -r 1k/s --spill spill in -- {command}"));
        ran.ends(3, "would be read as an option")
            .ends(3, "1 delivered, 2 refused");
        assert_eq!(ran.out, "");
        assert_eq!(sandbox.read("spill"), "--version\n-x\n");
        assert!(sandbox.path("file").exists());
    }
}

#[test]
fn a_line_with_a_leading_dash_passes_where_it_cannot_be_an_option() {
    for (line, arguments, printed) in [
        ("-5", "-- printf '[%s]'", "[-5]"),
        ("-1.5", "-- printf '[%s]'", "[-1.5]"),
        ("-x", "-- printf '[%s]' --", "[--][-x]"),
        ("-x", "-- printf '[%s]' -- a {}", "[--][a][-x]"),
        ("-x", "-- printf '[%s]' --url={}", "[--url=-x]"),
        ("-x", "-- printf '[%s]' ./{}", "[./-x]"),
        ("-x", r#"-- sh -c 'printf "[%s]" "$1"' sh"#, "[-x]"),
        ("-x", "--stdin -- cat", "-x\n"),
    ] {
        let script = format!("echo {line} | leaky -r 1k/s {arguments}");
        assert_eq!(Sandbox::new().output(&script), printed, "{script}");
    }
}

#[test]
fn an_assignment_in_place_of_the_command_is_refused_without_its_value() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("echo a | leaky -r 1k/s --log log -- TOKEN=secret echo");
    ran.ends(2, "env");
    assert!(!ran.err.contains("secret"), "{ran:?}");
    assert!(!sandbox.read("log").contains("secret"));
}

#[test]
fn a_command_that_gets_no_line_is_not_skipped_in_silence() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("leaky -r 1/s -- echo URL < /dev/null");
    assert_eq!(ran.ends(0, "no line came").out, "");
    assert_eq!(
        sandbox.output("leaky -q -r 1/s -- echo URL < /dev/null"),
        ""
    );
}

#[test]
fn a_line_that_looks_like_an_option_is_refused_after_a_long_option() {
    let ran = Sandbox::new().run("echo -r | leaky -r 1k/s -- printf '[%s]' --force {}");
    assert_eq!(ran.ends(3, "line 1").out, "");
}

#[test]
fn a_script_that_would_miss_its_line_is_refused() {
    let sandbox = Sandbox::new();
    for (options, script, after) in [
        ("", r#"echo "$1""#, ""),
        ("", r#"echo "$1""#, "{}"),
        ("", r#"set -e; echo "${1%.*}""#, ""),
        ("", r#"echo "$@""#, ""),
        ("", r#"echo "id='$1'""#, ""),
        ("", r#"echo "$(basename "$1")""#, ""),
        ("", r#"awk '{ print $0 }' "$1""#, ""),
        ("--fields", "echo $1 $2", "{1} {2}"),
    ] {
        sandbox.write("script", script);
        for shell in ["sh -c", "env bash -ec"] {
            let command = format!(r#"{shell} "$(cat script)" {after}"#);
            let ran = sandbox.run(&format!("echo a b | leaky -r 1k/s {options} -- {command}"));
            assert_eq!(ran.ends(2, "' sh {}").out, "", "{command}");
        }
    }
}

#[test]
fn a_script_needs_no_name_if_it_misses_nothing() {
    let sandbox = Sandbox::new();
    for (script, after, printed) in [
        (r#"echo "$0""#, "", "a\n"),
        (r#"echo "${0}" "$@""#, "", "a\n"),
        (r#"echo "$1""#, "{} {}", "a\n"),
        (r#"echo "$1$2""#, "_", "a\n"),
        ("echo b", "", "b\n"),
        (r#"echo "\$1""#, "", "$1\n"),
        ("echo b c | awk '{ print $1 }'", "", "b\n"),
        (r#"echo "$(echo b c | awk '{ print $1 }')""#, "", "b\n"),
        ("say() { echo $1; }; say b", "", "b\n"),
        ("set -- b; echo $1", "", "b\n"),
    ] {
        sandbox.write("script", script);
        let run = format!(r#"echo a | leaky -r 1k/s -- sh -c "$(cat script)" {after}"#);
        assert_eq!(sandbox.output(&run), printed, "{script}");
    }
}
