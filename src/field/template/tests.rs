use super::*;
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::framing::Framing;
use crate::model::loss::LossReason;
use crate::table::Header;

fn line(text: &str, number: u64) -> Chunk {
    Chunk::new(
        format!("{text}\n").into(),
        LineNumber(number),
        Framing::Newline,
    )
}

fn filler(command: &str, braces: Braces) -> Result<Filler, UsageError> {
    let table = Table::new(Some(b','), Headers::Present);
    table.add(Header::new(&line("id,Amount,a+b", 1), table.delimiter));
    let words = command.split(' ').map(OsString::from).collect();
    let template = Template::new(words, Passing::Arguments, braces, &table)?;
    template.check(&table)?;
    Ok(Filler::new(template, table))
}

fn fill(command: &str, braces: Braces, text: &str) -> Result<String, LossReason> {
    let words = filler(command, braces).unwrap().fill(&line(text, 2))?;
    Ok(words.join("|".as_ref()).into_string().unwrap())
}

#[test]
fn a_line_fills_each_placeholder_once_or_is_appended() {
    for (command, filled) in [
        ("echo", "echo|a {}"),
        ("cp {} to/{}.{}", "cp|a {}|to/a {}.a {}"),
        ("echo {1}", "echo|{1}|a {}"),
    ] {
        assert_eq!(fill(command, Braces::LineOnly, "a {}").unwrap(), filled);
    }
}

#[test]
fn fields_are_filled_and_other_braces_stay() {
    for (command, filled) in [
        ("x {2} {ID} {#}", "x|5|a/\"b|2"),
        ("x {id:url} {:url}", "x|a%2F%22b|a%2F%22b%2C5"),
        (
            r#"x {"id":{id:json},"n":{amount}}"#,
            r#"x|{"id":"a/\"b","n":5}"#,
        ),
        ("x %header{id} {id}", "x|%header{id}|a/\"b"),
        ("x %{id} ${id} {{print}}", "x|%{id}|${id}|{print}|a/\"b,5"),
        (
            "x {a,b} {{a,b}} {a+b?}. {{2}} {{}}",
            "x|{a,b}|{{a,b}}|.|{2}|{}",
        ),
        ("x {{{id}}} {3?:json}", "x|{{id}}|\"\""),
        ("x {/,(\\d{1})/}", "x|5"),
    ] {
        assert_eq!(fill(command, Braces::Fields, "a/\"b,5").unwrap(), filled);
    }
    assert_eq!(
        fill("x {amount:url}", Braces::Fields, "a,").map_err(LossReason::text),
        Err("the field {amount:url} is missing or empty; if that is meant, write {amount?:url}")
    );
}

#[test]
fn a_line_may_be_a_shells_argument_but_not_its_script() {
    for command in [
        "sh -c {}",
        "sh -c",
        "/bin/bash -euo pipefail -c x{}",
        "env A=1 zsh -lc -- {}",
        "sh -c -e {}",
        "sh -c x{id:url}",
    ] {
        assert!(filler(command, Braces::Fields).is_err(), "{command}");
    }
    for command in [
        "sh -c x sh {}",
        "sh -c {{print}} sh",
        "bash run.sh -c {}",
        "grep -c {}",
    ] {
        assert!(filler(command, Braces::Fields).is_ok(), "{command}");
    }
}

#[test]
fn a_line_is_refused_only_where_it_would_be_an_option() {
    for (command, text, is_refused) in [
        ("curl", "--version", true),
        ("curl -s {} -o x", "-K/etc/x", true),
        ("curl --url=x {}", "-v", true),
        ("rm {}.txt", "-rf", true),
        ("rm {2}", "a,-rf", true),
        ("echo", "-inf", true),
        ("echo", "-1.5", false),
        ("curl --url", "-v", false),
        ("rm -- a {}", "-rf", false),
        ("rm ./{}", "-rf", false),
        ("sh -c x sh", "-n", false),
    ] {
        let filled = fill(command, Braces::Fields, text);
        assert_eq!(filled.is_err(), is_refused, "{command} on {text}");
    }
}
