//! Notices an xargs on the other end of stdout that would collect the lines and run them at once.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::os::stderr::Stderr;

/// Warns if such an xargs reads stdout. The search runs on a thread of its own, and is repeated
/// because the shell may not have started xargs yet.
pub fn warn_if_batching(stderr: Stderr) {
    // The warning is only advice, so the run goes on if the thread cannot start.
    let _ = std::thread::Builder::new().spawn(move || {
        for pause in [0, 20, 200] {
            std::thread::sleep(Duration::from_millis(pause));
            if let Some(command) = find_batching_xargs() {
                stderr.notice(format_args!(
                    "xargs collects the lines and runs them all at once; to keep the pace, use: \
                     {command}"
                ));
                return;
            }
        }
    });
}

/// Returns the corrected command line of a batching xargs whose stdin is our stdout.
fn find_batching_xargs() -> Option<String> {
    let our_stdout = fs::read_link("/proc/self/fd/1").ok()?;
    let processes = fs::read_dir("/proc").ok()?;
    for process in processes.flatten() {
        let folder = process.path();
        if !has_stdin(&folder, &our_stdout) {
            continue;
        }
        let Ok(command_line) = fs::read(folder.join("cmdline")) else {
            continue;
        };
        let command_line = String::from_utf8_lossy(&command_line);
        if let Some(command) = correction(command_line.split_terminator('\0')) {
            return Some(command);
        }
    }
    None
}

fn has_stdin(process_folder: &Path, pipe: &Path) -> bool {
    fs::read_link(process_folder.join("fd/0")).is_ok_and(|stdin| stdin == pipe)
}

/// Returns the command line with `-n1` added, if it is that of an xargs that batches its stdin.
/// With no delimiter, xargs would remove quotes and split lines at blanks, so one is added too.
/// The arguments of the command that xargs runs may hold secrets, so they are left out.
fn correction<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<String> {
    let program = words.next()?;
    if program.rsplit('/').next() != Some("xargs") {
        return None;
    }
    let mut corrected = String::new();
    let mut has_delimiter = false;
    while let Some(word) = words.next() {
        push_quoted(&mut corrected, word);
        has_delimiter |= sets_delimiter(word);
        match classify(word) {
            XargsWord::Command => break,
            XargsWord::PreventsBatching => return None,
            XargsWord::NeedsValue => {
                if let Some(value) = words.next() {
                    push_quoted(&mut corrected, value);
                }
            }
            XargsWord::OtherOption => {}
        }
    }
    let has_arguments = words.next().is_some();
    if has_arguments {
        corrected.push_str(" ...");
    }
    let delimiter = if has_delimiter { "" } else { r" -d '\n'" };
    Some(format!("xargs -n1{delimiter}{corrected}"))
}

fn sets_delimiter(word: &str) -> bool {
    if let Some(option) = word.strip_prefix("--") {
        let name = option.split('=').next().unwrap_or(option);
        return !name.is_empty() && ("null".starts_with(name) || "delimiter".starts_with(name));
    }
    let Some(letters) = word.strip_prefix('-') else {
        return false;
    };
    letters
        .trim_start_matches(['o', 'p', 'r', 't', 'x'])
        .starts_with(['0', 'd'])
}

/// What one word of an xargs command line is.
enum XargsWord {
    /// The command that xargs runs, which ends the options.
    Command,
    /// An option that sets the size of a batch, or makes xargs read a file instead of stdin.
    PreventsBatching,
    /// An option whose value is the next word.
    NeedsValue,
    OtherOption,
}

fn classify(word: &str) -> XargsWord {
    if word == "--" {
        XargsWord::OtherOption
    } else if let Some(option) = word.strip_prefix("--") {
        classify_long_option(option)
    } else if let Some(letters) = word.strip_prefix('-') {
        classify_short_options(letters)
    } else {
        XargsWord::Command
    }
}

fn classify_long_option(option: &str) -> XargsWord {
    let (name, has_value) = match option.split_once('=') {
        Some((name, _)) => (name, true),
        None => (option, false),
    };
    // xargs accepts an abbreviation of a long option's name.
    let is_one_of = |names: &[&str]| names.iter().any(|full| full.starts_with(name));
    if is_one_of(&["max-args", "max-lines", "replace", "arg-file"]) {
        XargsWord::PreventsBatching
    } else if !has_value && is_one_of(&["delimiter", "max-procs", "max-chars", "process-slot-var"])
    {
        XargsWord::NeedsValue
    } else {
        XargsWord::OtherOption
    }
}

fn classify_short_options(letters: &str) -> XargsWord {
    // Options without a value can share a word with one last option, as in `-r0n`.
    let last_option = letters.trim_start_matches(['0', 'o', 'p', 'r', 't', 'x']);
    if last_option.starts_with(['n', 'L', 'l', 'I', 'i', 'a']) {
        XargsWord::PreventsBatching
    } else if ["d", "E", "P", "s"].contains(&last_option) {
        XargsWord::NeedsValue
    } else {
        XargsWord::OtherOption
    }
}

/// Appends a space and `word`, in quotes if a shell could give it a special meaning.
fn push_quoted(command: &mut String, word: &str) {
    command.push(' ');
    let is_plain = word
        .chars()
        .all(|c| c.is_alphanumeric() || "-_=/.".contains(c));
    if is_plain {
        command.push_str(word);
    } else {
        command.push('\'');
        command.push_str(&word.replace('\n', "\\n"));
        command.push('\'');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_batching_xargs_is_corrected() {
        for (command, fixed) in [
            ("xargs", Some(r"xargs -n1 -d '\n'")),
            ("/usr/bin/xargs curl", Some(r"xargs -n1 -d '\n' curl")),
            ("xargs -P10 curl", Some(r"xargs -n1 -d '\n' -P10 curl")),
            ("xargs --null curl", Some("xargs -n1 --null curl")),
            (
                "xargs -0 -P 4 curl -H secret -n",
                Some("xargs -n1 -0 -P 4 curl ..."),
            ),
            (
                "xargs -d \\n --max-procs 2 echo",
                Some("xargs -n1 -d '\\n' --max-procs 2 echo"),
            ),
            ("xargs -dn echo", Some("xargs -n1 -dn echo")),
            ("xargs -n1 curl", None),
            ("xargs -P 4 -r0n 1 curl", None),
            ("xargs -L1 curl", None),
            ("xargs -I{} curl {}", None),
            ("xargs --max-args=1 curl", None),
            ("xargs --repl curl {}", None),
            ("xargs -a jobs curl", None),
            ("cat xargs", None),
        ] {
            assert_eq!(
                correction(command.split(' ')).as_deref(),
                fixed,
                "{command}"
            );
        }
    }
}
