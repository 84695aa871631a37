//! Keeps the man page's OPTIONS the same as the clap definitions.
//! After changing an option, run `UPDATE_MAN=1 cargo test --all-features --bin leaky manual`.

use clap::{Arg, CommandFactory};

use super::args::Args;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/man/leaky.1");

fn escape(text: &str) -> String {
    text.replace('\\', "\\e")
        .replace('-', "\\-")
        .replace('\'', "\\(aq")
}

/// One sentence after another, in lines short enough for mandoc.
fn paragraph(help: &str) -> String {
    let mut lines = vec![String::new()];
    for word in escape(&help.replace("\n\n", ". "))
        .trim_end_matches('.')
        .split(' ')
    {
        match lines.last_mut().unwrap() {
            line if line.is_empty() => *line += word,
            line if word.starts_with('.')
                || line.len() + word.len() < 70 && !line.ends_with('.') =>
            {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.into()),
        }
    }
    lines.join("\n") + ".\n"
}

fn entry(option: &Arg) -> String {
    let short = option
        .get_short()
        .map(|short| format!("\\fB\\-{short}\\fR, "))
        .unwrap_or_default();
    let value = option
        .get_value_names()
        .filter(|_| option.get_action().takes_values());
    let value = value
        .map(|names| {
            if option.is_require_equals_set() {
                format!("[=\\fB{}\\fR]", escape(&names[0]))
            } else {
                format!(" \\fI{}\\fR", names[0])
            }
        })
        .unwrap_or_default();
    let help = option
        .get_long_help()
        .or(option.get_help())
        .unwrap()
        .to_string();
    format!(
        ".TP\n{short}\\fB\\-\\-{}\\fR{value}\n{}",
        escape(option.get_long().unwrap()),
        paragraph(&help)
    )
}

#[test]
fn the_man_page_lists_the_options_as_they_are_defined() {
    let mut command = Args::command();
    command.build();
    let mut options = String::new();
    let mut heading = None;
    for option in command
        .get_arguments()
        .filter(|option| !option.is_positional())
    {
        if option.get_help_heading() != heading {
            heading = option.get_help_heading();
            options += &format!(".SS {}\n", heading.unwrap());
        }
        options += &entry(option);
    }
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(".SH OPTIONS\n").unwrap();
    let (listed, after) = rest.split_at(rest.find(".SH ").unwrap());
    if std::env::var_os("UPDATE_MAN").is_some() {
        return std::fs::write(PAGE, format!("{before}.SH OPTIONS\n{options}{after}")).unwrap();
    }
    assert_eq!(listed, options, "run UPDATE_MAN=1 cargo test manual");
}
