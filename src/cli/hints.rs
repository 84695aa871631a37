//! Recognises common mistakes on the command line, and says what was meant.
//!
//! Any word may be a secret, so a hint repeats only limits, a program's name and a variable's name.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::Path;

use clap::{Arg, Command};
use rustix::fs::{Access, access};

use super::quantity;
use crate::field;

/// Returns a hint if `words`, the arguments of a run that cannot start, hold a known mistake.
pub fn find(definition: &Command, words: &[OsString]) -> Option<String> {
    let mut parts = words.split(|word| word == "--");
    let mut rest = parts.next()?.iter();
    let has_command = parts.next().is_some();
    let mut preceding = Preceding::default();
    while let Some(word) = rest.next() {
        let text = word.to_string_lossy();
        if text == "-" || !text.starts_with('-') {
            if text != "-" && is_missing(Path::new(word)) {
                return preceding.missing_file(&text, rest.as_slice(), has_command);
            }
            preceding.operand(word);
            continue;
        }
        if let Some(hint) = preceding.xargs_option(&text, rest.as_slice()) {
            return Some(hint);
        }
        let (name, attached) = split_option(definition, &text);
        let mut value = || match attached {
            Some(value) => Some(value.to_owned()),
            None => Some(rest.next()?.to_string_lossy().into_owned()),
        };
        match lookup(definition, &name) {
            None => return foreign_option(&name, &value()?, words),
            Some(option) if takes_value(option) => preceding.option(option, &name, &value()?),
            Some(_) => preceding.has_others = true,
        }
    }
    None
}

/// The arguments before the mistake, from which a hint builds the corrected command line.
#[derive(Default)]
struct Preceding {
    /// The options that set limits, each after a space.
    limits: String,
    /// There were further arguments, which a hint shows as `...`.
    has_others: bool,
    /// The first operand that is a file which could be run.
    script: Option<String>,
}

impl Preceding {
    /// The command line so far, as a hint may show it.
    fn command_line(&self) -> String {
        let others = if self.has_others { " ..." } else { "" };
        format!("leaky{}{others}", self.limits)
    }

    fn option(&mut self, option: &Arg, name: &str, value: &str) {
        let sets_limit = matches!(option.get_long(), Some("rate" | "quota"));
        if sets_limit && quantity::limit(value).is_ok() {
            self.limits += &format!(" {name} {}", quoted(value));
        } else {
            self.has_others = true;
        }
    }

    fn operand(&mut self, word: &OsString) {
        if self.script.is_some() {
            return;
        }
        let path = Path::new(word);
        if word.as_encoded_bytes().contains(&b'/') && is_executable(path) {
            self.script = Some(path.display().to_string());
        } else {
            self.has_others = true;
        }
    }

    /// Explains xargs's `-I` and `-n`. Here `-n` is a flag, so a number after it would be a FILE.
    fn xargs_option(&self, word: &str, later: &[OsString]) -> Option<String> {
        let leaky = self.command_line();
        if ["-I", "-i", "--replace"]
            .iter()
            .any(|name| word.starts_with(name))
        {
            return Some(format!(
                "{{}} stands for the line with no option, as in: {leaky} -- COMMAND {{}}"
            ));
        }
        let attached = word
            .strip_prefix("-n")
            .or(word.strip_prefix("--max-args"))?;
        let count = match attached.trim_start_matches('=') {
            "" => later
                .first()
                .filter(|next| is_missing(Path::new(next)))?
                .to_str()?,
            attached => attached,
        };
        let fix = match count.parse::<u16>().ok()? {
            0 | 1 => format!("each command gets one line anyway: {leaky} -- COMMAND"),
            count => {
                format!("for {count} lines a command, write: {leaky} | xargs -n {count} COMMAND")
            }
        };
        Some(format!("-n is --dry-run here, and takes no number; {fix}"))
    }

    /// Explains an operand that names no file, unless it is plainly meant as one.
    fn missing_file(&self, word: &str, later: &[OsString], has_command: bool) -> Option<String> {
        let leaky = self.command_line();
        let more = if later.is_empty() { "" } else { " ..." };
        if let Some(script) = &self.script
            && !has_command
        {
            return Some(format!(
                "a FILE after {script} does not exist; a command follows --, as in: \
                 {leaky} -- {script} ..."
            ));
        }
        if quantity::limit(word).is_ok() && (self.limits.is_empty() || word.contains('/')) {
            if let Err(why) = quantity::rate(word) {
                return Some(format!("a limit follows -r, and {why}"));
            }
            let limit = quoted(word);
            return Some(format!(
                "a limit follows -r, as in: {leaky} -r {limit}{more}"
            ));
        }
        if let Some(name) = variable_name(word, later) {
            return Some(format!(
                "a variable is set before leaky, as in: {name}=... {leaky} -- COMMAND"
            ));
        }
        if !has_command && is_program(word) {
            return Some(format!(
                "there is no file {word}; a command follows --, as in: {leaky} -- {word}{more}"
            ));
        }
        None
    }
}

/// Explains a whole command line that was quoted as one word, as GNU parallel takes it.
pub fn quoted_command(word: &OsStr) -> Option<String> {
    let can_run =
        |name: &str| is_program(name) || (name.contains('/') && is_executable(Path::new(name)));
    let word = word.to_str()?;
    let (program, _) = word.trim_start().split_once(char::is_whitespace)?;
    (can_run(program) && !can_run(word)).then(|| {
        format!(
            "a command runs with no shell, so its words are not quoted together: write -- \
             {program} ..., or for a pipeline -- sh -c '{program} ... \"$1\"' sh {{}}"
        )
    })
}

fn lookup<'a>(definition: &'a Command, name: &str) -> Option<&'a Arg> {
    definition.get_arguments().find(|option| {
        let long = option.get_long().map(|long| format!("--{long}"));
        let short = option.get_short().map(|short| format!("-{short}"));
        long.as_deref() == Some(name) || short.as_deref() == Some(name)
    })
}

fn takes_value(option: &Arg) -> bool {
    option.get_action().takes_values()
}

/// Splits `--rate=5` or `-pr5` into the option that may take a value, and the value it holds.
fn split_option<'a>(definition: &Command, word: &'a str) -> (String, Option<&'a str>) {
    if word.starts_with("--") {
        return match word.split_once('=') {
            Some((name, value)) => (name.to_owned(), Some(value)),
            None => (word.to_owned(), None),
        };
    }
    let mut name = String::new();
    let mut letters = word.chars();
    letters.next();
    while let Some(letter) = letters.next() {
        name = format!("-{letter}");
        // pv's -l, as in `-qlL 10`, takes no value.
        let is_flag = lookup(definition, &name).map_or(letter == 'l', |flag| !takes_value(flag));
        if !is_flag && !letters.as_str().is_empty() {
            return (name, Some(letters.as_str().trim_start_matches('=')));
        }
    }
    (name, None)
}

/// Translates an option of pv, rsync, GNU parallel or xargs, or a likely guess.
fn foreign_option(name: &str, value: &str, words: &[OsString]) -> Option<String> {
    let is_number = value.parse::<f64>().is_ok();
    let limit = match name {
        "-P" | "--max-procs" | "--parallel" | "--concurrency" => {
            let jobs: u16 = value.parse().ok()?;
            return Some(format!(
                "there is no option {name}; write: leaky --jobs {jobs} ... -- COMMAND"
            ));
        }
        "--limit" | "--rps" if is_number => format!("{value}/s"),
        "--rpm" => format!("{value}/m"),
        "--limit" => value.to_owned(),
        "--delay" | "--interval" | "--sleep" if is_number => format!("1/{value}s"),
        "--delay" | "--interval" | "--sleep" => format!("1/{value}"),
        "-L" | "--rate-limit" | "--limit-rate" | "--bwlimit" if value.contains('/') => value.into(),
        // rsync counts in KiB, and in powers of 1024 unless the unit ends in B.
        "--bwlimit" if is_number => format!("{value}KiB/s"),
        "--bwlimit" if value.ends_with(['b', 'B']) => {
            format!("{}/s", value.to_uppercase().replace('I', "i"))
        }
        "--bwlimit" => format!("{}iB/s", value.to_uppercase()),
        "-L" | "--rate-limit" if words.iter().any(is_line_mode) => format!("{value}/s"),
        "-L" | "--rate-limit" | "--limit-rate" => {
            // pv and curl count bytes, in powers of 1024.
            let unit = if is_number { "B" } else { "iB" };
            let bytes = format!("{}{unit}/s", value.to_uppercase());
            quantity::limit(&bytes).ok()?;
            return Some(format!(
                "there is no option {name}; write: leaky --rate {} (or, for lines, --rate {}/s)",
                quoted(&bytes),
                quoted(&value.to_uppercase())
            ));
        }
        _ => return None,
    };
    quantity::limit(&limit).ok()?;
    if let Err(why) = quantity::rate(&limit) {
        return Some(format!(
            "there is no option {name}; use --rate, where {why}"
        ));
    }
    let limit = quoted(&limit);
    Some(format!(
        "there is no option {name}; write: leaky --rate {limit}"
    ))
}

/// Recognises pv's `-l`, alone or among other letters.
fn is_line_mode(word: &OsString) -> bool {
    let word = word.to_string_lossy();
    word.starts_with('-') && !word.starts_with("--") && word.contains('l')
}

pub fn is_missing(path: &Path) -> bool {
    // A long token makes a name that is too long for a file.
    let kinds = [ErrorKind::NotFound, ErrorKind::InvalidFilename];
    path.symlink_metadata()
        .is_err_and(|error| kinds.contains(&error.kind()))
}

/// Returns the name in `NAME=value`. A path such as `day=1/part.txt` has the same shape, so a name
/// in lower case counts only before a program.
fn variable_name(word: &str, later: &[OsString]) -> Option<String> {
    let name = field::assigned_variable(word.as_ref())?;
    let is_upper_case = !name.contains(char::is_lowercase);
    let before_program = later.iter().any(|word| is_program(&word.to_string_lossy()));
    (is_upper_case || before_program).then_some(name)
}

fn is_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::env::split_paths(&path);
    !name.contains('/') && folders.any(|folder| is_executable(&folder.join(name)))
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// Quotes a limit that holds blanks, which are the only special characters that it can hold.
fn quoted(limit: &str) -> String {
    if limit.contains(char::is_whitespace) {
        format!("'{limit}'")
    } else {
        limit.to_owned()
    }
}
