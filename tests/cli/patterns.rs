//! The fields `line` and `/pattern/`.

use crate::sandbox::Sandbox;

/// Returns the first line of each key.
fn firsts(field: &str, input: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("in", input);
    sandbox.output(&format!("leaky -q -k '{field}' -r 1/m/key -c 0 -o drop in"))
}

#[test]
fn the_alert_recipe_passes_the_first_of_each_kind() {
    let input = "1 err=disk\n2 err=net x\n3 err=disk y\n4 fine\n5 fine\n6 err=net\n";
    let expected = "1 err=disk\n2 err=net x\n4 fine\n";
    assert_eq!(firsts(r"/err=(\w+)/", input), expected);
}

#[test]
fn the_key_is_the_first_group_or_else_the_match() {
    let input = "a1\nb1\na2\na1 again\n";
    assert_eq!(firsts(r"/[a-z](\d)/", input), "a1\na2\n");
    assert_eq!(firsts(r"/([a-z])(\d)/", input), "a1\nb1\n");
    assert_eq!(firsts(r"/[a-z]\d/", input), "a1\nb1\na2\n");
}

#[test]
fn a_pattern_may_hold_slashes_and_flags() {
    let input = "GET /a/1\nget /a/2\nget /b/1\n";
    assert_eq!(firsts(r"/(?i)get /(\w+)//", input), "GET /a/1\nget /b/1\n");
}

#[test]
fn the_field_line_is_the_whole_line() {
    assert_eq!(firsts("line", "a b\na c\na b\r\na b"), "a b\na c\n");
}

#[test]
fn a_pattern_finds_a_cost_among_any_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write("in", b"\xFF n=6\nn=5\nnone\nn=4\n");
    let ran = sandbox.run(r"leaky --cost '/n=(\d+)/' --quota 10tokens/h -c 0 -o drop in");
    ran.ends(3, "line 3: cost is missing");
    assert_eq!(ran.out, "\u{fffd} n=6\nn=4\n");
}

#[test]
fn nested_repeats_take_no_exponential_time() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a".repeat(5_000) + "!\nab\n");
    let ran = sandbox.run("leaky -k '/(a+)+b/' -r 1k/s in > out");
    ran.has_status(0).takes(0.0);
}

#[test]
fn a_bad_pattern_is_a_usage_error_with_its_cause() {
    let ran = Sandbox::new().run("leaky -r 1 -k '/err=(/'");
    ran.ends(2, "unclosed group");
}
