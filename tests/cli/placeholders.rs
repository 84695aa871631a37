//! Fields in a command, and what a command finds in its environment.

use crate::sandbox::{Ran, Sandbox};

/// Runs leaky on the input, with a command that prints each of the words in angle brackets.
fn fill(input: &str, options: &str, words: &str) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.write("in", input);
    sandbox.run(&format!(
        "leaky -r 1k/s {options} in -- printf '<%s>' {words}"
    ))
}

#[test]
fn columns_paths_and_line_numbers_are_filled_and_the_line_is_not_appended() {
    let ran = fill("a b\n\nc d\n", "--fields", "{2} {#}:{1}");
    assert_eq!(ran.ends_silently(0).out, "<b><1:a><d><3:c>");
    let ran = fill(r#"{"id":"x","a":{"n":7}}"#, "--fields", "{.id} {.a.n}");
    assert_eq!(ran.ends_silently(0).out, "<x><7>");
}

#[test]
fn a_header_implies_fields_and_a_value_stays_in_one_argument() {
    let table = "Charge ID,Note\nch_1,\"a b, $(c) {1}\"\n";
    let ran = fill(table, "--header -d ,", "'{charge id}' note={NOTE}");
    assert_eq!(ran.ends_silently(0).out, "<ch_1><note=a b, $(c) {1}>");
}

#[test]
fn a_field_or_the_whole_line_can_be_encoded() {
    for (word, expected) in [
        ("{2:url}", "<%C3%A9%20%26%2F%5C>"),
        ("{2:json}", r#"<"é &/\\">"#),
        ("{:url}", "<a%2C%C3%A9%20%26%2F%5C>"),
        ("{:json}", r#"<"a,é &/\\">"#),
        ("'{\"n\":{1:json}}'", r#"<{"n":"a"}>"#),
    ] {
        let ran = fill("a,é &/\\\n", "--fields -d ,", word);
        assert_eq!(ran.ends_silently(0).out, expected, "{word}");
    }
}

#[test]
fn a_field_is_refused_in_the_script_of_a_shell() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("echo a b | leaky -r 1k/s --fields -- sh -c 'echo {2}'");
    assert_eq!(ran.ends(2, "\"$1\"").out, "");
}

#[test]
fn a_field_that_looks_like_an_option_is_refused() {
    let ran = fill("a -rf\nb -5\n", "--fields", "{2}");
    assert_eq!(ran.ends(3, "line 1").out, "<-5>");
}

#[test]
fn braces_of_other_programs_stay_as_written() {
    let ran = fill("a b\n", "--fields", "'%{1}' '${2}' '{\"a\":1}' {1}");
    assert_eq!(ran.ends_silently(0).out, "<%{1}><${2}><{\"a\":1}><a>");
}

#[test]
fn a_lacking_or_empty_field_refuses_just_that_line() {
    let ran = fill("a\nb,\nc,3\n", "--fields -d ,", "{2}");
    ran.ends(3, "field").ends(3, "line 1").ends(3, "line 2");
    assert_eq!(ran.out, "<3>");
}

#[test]
fn an_empty_field_is_an_empty_json_string() {
    let ran = fill("b,\n", "--fields -d ,", "{2:json}");
    assert_eq!(ran.ends_silently(0).out, "<\"\">");
}

#[test]
fn a_name_that_the_header_lacks_is_an_error_that_shows_how_to_keep_the_braces() {
    let table = "id,amount,cost (€)\n1,5,6\n";
    let ran = fill(table, "--header -d ,", "{id} repos/{owner}");
    assert_eq!(ran.ends(2, "write {{owner}}").out, "");
    let words = "{id} repos/{{owner}} '{print $1}' '{cost (€)}'";
    let ran = fill(table, "--header -d ,", words);
    assert_eq!(
        ran.ends_silently(0).out,
        "<1><repos/{owner}><{print $1}><6>"
    );
}

#[test]
fn a_field_with_a_question_mark_may_be_empty_or_missing() {
    let table = "id,email\n1,\n2\n3,a@b\n";
    let ran = fill(table, "--header -d ,", "{id} {email?} {email?:url}");
    assert_eq!(ran.ends_silently(0).out, "<1><><><2><><><3><a@b><a%40b>");
    let ran = fill(table, "--header -d ,", "{id} {email}");
    ran.ends(3, "line 2: the field {email} is missing or empty");
    assert_eq!(ran.ends(3, "{email?}").out, "<3><a@b>");
}

#[test]
fn a_line_that_is_not_json_is_called_that() {
    for (options, word) in [("", "{.n}"), ("", "{.n?}"), ("--id .n", "{}")] {
        let ran = fill("{\"n\":NaN}\n", &format!("--fields {options}"), word);
        assert_eq!(ran.ends(3, "not JSON").out, "");
    }
}

#[test]
fn the_places_of_gnu_parallel_for_parts_of_a_path_are_refused() {
    for word in ["{.}.jpg", "to/{/}", "{//}", "{/.}", "{1.}"] {
        for options in ["", "--fields"] {
            let ran = fill("a.png\n", options, &format!("{{}} {word}"));
            assert_eq!(ran.ends(2, "sh -c").out, "", "{word}");
        }
    }
    let ran = fill("a\n", "-q", "{} '{{.}}'");
    assert_eq!(ran.ends_silently(0).out, "<a><{{.}}>");
}

#[test]
fn a_name_that_must_be_a_slip_is_an_error_that_lists_the_columns() {
    for word in ["{amuont}", "{something:url}", "{something:json}"] {
        let ran = fill("charge,amount\n1,5\n", "--header -d ,", word);
        assert_eq!(ran.ends(2, "charge").ends(2, "amount").out, "");
    }
}

#[test]
fn without_the_option_a_field_stays_with_one_notice() {
    let ran = fill("a\nb\n", "", "{2} {.id}");
    assert_eq!(ran.has_status(0).out, "<{2}><{.id}><a><{2}><{.id}><b>");
    let notices = ran.err.lines().filter(|line| line.contains("--fields"));
    assert_eq!(notices.count(), 1, "{ran:?}");
}

#[test]
fn a_command_gets_its_id_and_its_attempt() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a x\nb y\n");
    sandbox.write("job", "echo $LEAKY_ID/$LEAKY_ATTEMPT");
    assert_eq!(sandbox.output("leaky -r 1k/s in -- sh job"), "1/1\n2/1\n");
    assert_eq!(
        sandbox.output("leaky -r 1k/s --id 2 in -- sh job"),
        "x/1\ny/1\n"
    );

    sandbox.write("job", "echo $LEAKY_ID/$LEAKY_ATTEMPT >> seen; false");
    let ran = sandbox.run("echo a | leaky -r 1k/s --retries 1 -- sh job");
    ran.has_status(4);
    assert_eq!(sandbox.read("seen"), "1/1\n1/2\n");
}

#[test]
fn code_that_mentions_a_column_stays_as_written() {
    let table = "id,amount,count,print\n0,5,6,7\n";
    for code in [
        r#"{"amount":1}"#,
        r#"{"amount"}"#,
        "{amount: 1}",
        "{ amount }",
        "{id,amount}",
        "{$amount}",
        "{amount!r}",
        "{count++}",
        "{count=0}",
        "{print $1}",
        "{print;}",
        "{exit (1)}",
        "{0}",
    ] {
        let ran = fill(table, "--header -d ,", &format!("{{id}} '{code}'"));
        assert_eq!(ran.ends_silently(0).out, format!("<0><{code}>"));
    }
}

#[test]
fn doubled_braces_keep_a_name_with_symbols_as_text() {
    let words = "{id} '{{Amount (USD)}}' '{{Amount(USD)}}'";
    let ran = fill("id,Amount (USD)\na,5\n", "--header -d ,", words);
    assert_eq!(
        ran.ends_silently(0).out,
        "<a><{Amount (USD)}><{Amount(USD)}>"
    );
}

#[test]
fn a_column_is_filled_in_whatever_its_name() {
    let as_typed = [
        "Opted in?",
        "+0",
        "+1",
        "0",
        "-1",
        "2024",
        "#",
        ".id",
        "[x]",
        "/day",
        "a:url",
    ];
    let spelled_otherwise = [
        (r#""""END""""#, r#""END""#),
        ("\"Net \r\namount\"", "Net amount"),
        ("\"Net\n(USD)\"", "net (usd)"),
        ("\"Net\namount\"", "Net\namount"),
        ("Net\u{a0}amount", "Net amount"),
    ];
    for (cell, name) in as_typed
        .map(|name| (name, name))
        .into_iter()
        .chain(spelled_otherwise)
    {
        let table = format!("Statement\nid,{cell}\na,x y\n");
        let words = format!("{{id}} '{{{name}}}' '{{{name}?}}' '{{{name}:json}}'");
        let ran = fill(&table, "-q --header -d ,", &words);
        assert_eq!(ran.ends_silently(0).out, "<a><x y><x y><\"x y\">", "{name}");
    }
}

#[test]
fn a_list_of_all_columns_is_no_sign_of_another_delimiter() {
    let ran = fill("id,name\na,b\n", "--header -d ,", "{id} '{id,name}'");
    assert_eq!(ran.ends_silently(0).out, "<a><{id,name}>");
}

#[test]
fn the_number_of_a_column_is_never_a_name() {
    let ran = fill("0,1,2\na,b,c\n", "--header -d ,", "{1} {3}");
    assert_eq!(ran.ends_silently(0).out, "<a><c>");
}
