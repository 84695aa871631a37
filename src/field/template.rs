//! The command line, and the place that a line takes in it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use memchr::memmem;

use crate::model::digest::Digest;
use crate::model::loss::LossReason;

const PLACE: &[u8] = b"{}";
const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "fish"];

/// How a command gets its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    Arguments,
    Stdin,
}

#[derive(Clone, Debug)]
pub struct Template {
    /// The program and its arguments. There is at least one word.
    words: Vec<OsString>,
    feed: Feed,
    /// The line starts an argument in a place where the program would look for options.
    is_exposed: bool,
}

fn has_place(word: &OsString) -> bool {
    memmem::find(word.as_bytes(), PLACE).is_some()
}

impl Template {
    pub fn new(mut words: Vec<OsString>, feed: Feed) -> Result<Self, String> {
        if let Some(name) = words.first().and_then(|word| assigned_variable(word)) {
            return Err(format!(
                "a command runs with no shell, so set its variables with env: -- env {name}=... \
                 COMMAND"
            ));
        }
        if feed == Feed::Arguments && !words.iter().any(has_place) {
            words.push(OsStr::from_bytes(PLACE).into());
        }
        let scripts: Vec<_> = (0..words.len())
            .filter_map(|at| Some(at + shell_script(&words[at..])?))
            .collect();
        if scripts.iter().any(|&script| has_place(&words[script])) {
            return Err(
                "a line inside a shell's script would run as code; pass it as an argument: sh -c \
                 '… \"$1\"' sh {}"
                    .into(),
            );
        }
        let mut places = (0..words.len()).filter(|&at| words[at].as_bytes().starts_with(PLACE));
        let is_exposed = places.any(|at| takes_options_at(&words, at, scripts.first().copied()));
        Ok(Self {
            words,
            feed,
            is_exposed,
        })
    }

    pub fn is_on_stdin(&self) -> bool {
        self.feed == Feed::Stdin
    }

    /// Refuses a line that the program would not take as data.
    pub fn check(&self, line: &[u8]) -> Result<(), LossReason> {
        if self.is_exposed && looks_like_option(line) {
            return Err(LossReason::LooksLikeOption);
        }
        Ok(())
    }

    /// The program and its arguments for one line.
    pub fn fill(&self, line: &[u8]) -> Vec<OsString> {
        self.words
            .iter()
            .map(|word| fill_word(word.as_bytes(), line))
            .collect()
    }

    /// The only part that is shown or logged, as arguments may hold secrets. A whole command line
    /// that was quoted by mistake is cut after its first word.
    pub fn program(&self) -> String {
        let program = self.words[0].to_string_lossy();
        match program.split_once(char::is_whitespace) {
            Some((first, _)) if !Path::new(&self.words[0]).exists() => format!("'{first} ...'"),
            _ => program.into_owned(),
        }
    }

    pub fn digest(&self) -> Digest {
        let words: Vec<_> = self.words.iter().map(|word| word.as_bytes()).collect();
        let mut bytes = words.join(&0);
        bytes.extend([0, self.is_on_stdin().into()]);
        Digest::of(&bytes)
    }
}

fn fill_word(mut rest: &[u8], line: &[u8]) -> OsString {
    let mut filled = Vec::new();
    while let Some(at) = memmem::find(rest, PLACE) {
        filled.extend_from_slice(&rest[..at]);
        filled.extend_from_slice(line);
        rest = &rest[at + PLACE.len()..];
    }
    filled.extend_from_slice(rest);
    OsString::from_vec(filled)
}

/// The NAME of a word that a shell would read as `NAME=value`.
fn assigned_variable(word: &OsStr) -> Option<String> {
    let word = word.to_string_lossy();
    let (name, _) = word.split_once('=')?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| name.to_owned())
}

fn looks_like_option(value: &[u8]) -> bool {
    let Some(rest) = value.strip_prefix(b"-") else {
        return false;
    };
    let is_number = rest
        .first()
        .is_some_and(|first| b"0123456789.".contains(first))
        && str::from_utf8(rest).is_ok_and(|rest| rest.replace(',', "").parse::<f64>().is_ok());
    !is_number
}

/// Whether the word at index `at` could be read as an option. It cannot after `--`, as the value of
/// a long option, or as an argument of the shell script at index `script`.
fn takes_options_at(words: &[OsString], at: usize, script: Option<usize>) -> bool {
    let before = &words[..at];
    let is_value = before
        .last()
        .is_some_and(|word| word.as_bytes().starts_with(b"--") && !word.as_bytes().contains(&b'='));
    let is_operand = before.iter().any(|word| word == "--");
    let is_for_script = script.is_some_and(|script| script < at);
    !is_value && !is_operand && !is_for_script
}

/// The index of the script, if `words` start with a shell that is given one by `-c`.
fn shell_script(words: &[OsString]) -> Option<usize> {
    let name = Path::new(words.first()?).file_name()?;
    if !SHELLS.iter().any(|shell| name == *shell) {
        return None;
    }
    let mut has_script = false;
    let mut at = 1;
    loop {
        let word = words.get(at)?;
        let takes_value = match word.as_bytes() {
            [b'-', b'-', long @ ..] => long == b"rcfile" || long == b"init-file",
            [b'-' | b'+', letters @ ..] if !has_place(word) => {
                has_script |= letters.contains(&b'c');
                letters.contains(&b'o') || letters.contains(&b'O')
            }
            _ => return has_script.then_some(at),
        };
        at += if takes_value { 2 } else { 1 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(command: &str) -> Result<Template, String> {
        Template::new(
            command.split(' ').map(OsString::from).collect(),
            Feed::Arguments,
        )
    }

    #[test]
    fn a_line_fills_each_place_once_or_is_appended() {
        for (command, filled) in [
            ("echo", &["echo", "a {}"][..]),
            ("cp {} to/{}.{}", &["cp", "a {}", "to/a {}.a {}"]),
        ] {
            assert_eq!(template(command).unwrap().fill(b"a {}"), filled);
        }
    }

    #[test]
    fn a_line_may_be_a_shells_argument_but_not_its_script() {
        for command in [
            "sh -c {}",
            "sh -c",
            "/bin/bash -euo pipefail -c x{}",
            "env A=1 zsh -lc -- {}",
            "sh -c -e {}",
        ] {
            assert!(template(command).is_err(), "{command}");
        }
        for command in [
            "sh -c x sh {}",
            "sh -c x sh",
            "bash run.sh -c {}",
            "grep -c {}",
        ] {
            assert!(template(command).is_ok(), "{command}");
        }
    }

    #[test]
    fn a_line_is_refused_only_where_it_would_be_an_option() {
        for (command, line, is_refused) in [
            ("curl", "--version", true),
            ("curl -s {} -o x", "-K/etc/x", true),
            ("curl --url=x {}", "-v", true),
            ("rm {}.txt", "-rf", true),
            ("echo", "-inf", true),
            ("echo", "-1.5", false),
            ("curl --url", "-v", false),
            ("rm -- a {}", "-rf", false),
            ("rm ./{}", "-rf", false),
            ("sh -c x sh", "-n", false),
        ] {
            let checked = template(command).unwrap().check(line.as_bytes());
            assert_eq!(checked.is_err(), is_refused, "{command} on {line}");
        }
    }
}
