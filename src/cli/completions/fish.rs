//! The completion script for fish.

use clap::{Arg, Command};

use super::{Offer, about, help, names, offer, options};

const FUNCTIONS: &str = r#"function __leaky_is_at_first_argument
    test (count (commandline -opc)) -eq 1
end

function __leaky_verb_is
    set -l words (commandline -opc)
    contains -- "$words[2]" $argv
end

function __leaky_is_in_command
    contains -- -- (commandline -opc)
end

function __leaky_complete_command
    set -l words (commandline -opc)
    set -l dashes (contains -i -- -- $words)
    set -e words[1..$dashes]
    set -l command (string escape -- $words) (commandline -ct)
    complete -C "$command"
end

"#;

pub fn script(run: &Command, verbs: &Command) -> String {
    let mut script = String::from(FUNCTIONS);
    let has_verb = format!("__leaky_verb_is {}", names(verbs).join(" "));
    for option in options(run) {
        script += &rule(&format!("not {has_verb}"), &flags(option));
    }
    let is_in_command = format!("__leaky_is_in_command; and not {has_verb}");
    script += &rule(&is_in_command, "-f -a '(__leaky_complete_command)'");
    // No verb takes a FILE.
    script += &rule(&has_verb, "-f");
    for verb in verbs.get_subcommands() {
        let name = verb.get_name();
        let offer = format!("-a {name} -d {}", quote(&about(verb)));
        script += &rule("__leaky_is_at_first_argument", &offer);
        for option in options(verb) {
            script += &rule(&format!("__leaky_verb_is {name}"), &flags(option));
        }
    }
    script
}

fn rule(condition: &str, flags: &str) -> String {
    format!("complete -c leaky -n '{condition}' {flags}\n")
}

/// Returns the flags that describe an option to fish's `complete`.
fn flags(option: &Arg) -> String {
    let mut flags = format!("-d {}", quote(&help(option)));
    if let Some(short) = option.get_short() {
        flags += &format!(" -s {short}");
    }
    if let Some(long) = option.get_long() {
        flags += &format!(" -l {long}");
    }
    let Some(offer) = offer(option) else {
        return flags;
    };
    if !option.is_require_equals_set() {
        flags += " -r";
    }
    match offer {
        Offer::Nothing => flags + " -f",
        Offer::Files => flags + " -F",
        Offer::Folders => flags + " -f -a '(__fish_complete_directories)'",
        Offer::Words(words) => format!("{flags} -f -a '{words}'"),
    }
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}
