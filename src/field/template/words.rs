//! What a shell and other programs would make of the words of a command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "fish"];

/// The NAME of a word that a shell would read as `NAME=value`.
pub fn assigned_variable(word: &OsStr) -> Option<String> {
    let word = word.to_string_lossy();
    let (name, _) = word.split_once('=')?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| name.to_owned())
}

pub fn looks_like_option(argument: &[u8]) -> bool {
    let Some(rest) = argument.strip_prefix(b"-") else {
        return false;
    };
    let starts_like_number = rest
        .first()
        .is_some_and(|first| b"0123456789.".contains(first));
    let is_number = |rest: &str| rest.replace(',', "").parse::<f64>().is_ok();
    !(starts_like_number && str::from_utf8(rest).is_ok_and(is_number))
}

/// Whether the word at index `at` could be read as an option. It cannot after `--`, or as an argument
/// of a shell's script. It can after a long option, which may take no value.
pub fn takes_options_at(words: &[OsString], at: usize) -> bool {
    let is_operand = words[..at].iter().any(|word| word == "--");
    let is_for_script = scripts(words).iter().any(|&script| script < at);
    !is_operand && !is_for_script
}

/// The indexes of the words that a shell is given as a script, by `-c`.
pub fn scripts(words: &[OsString]) -> Vec<usize> {
    let script_from = |at| Some(at + shell_script(&words[at..])?);
    (0..words.len()).filter_map(script_from).collect()
}

/// The index of the script, if `words` start with a shell that is given one.
fn shell_script(words: &[OsString]) -> Option<usize> {
    let name = Path::new(words.first()?).file_name()?;
    if !SHELLS.iter().any(|shell| name == *shell) {
        return None;
    }
    let mut has_script = false;
    let mut at = 1;
    loop {
        let takes_value = match words.get(at)?.as_bytes() {
            [b'-', b'-', long @ ..] => long == b"rcfile" || long == b"init-file",
            [b'-' | b'+', letters @ ..] if !letters.contains(&b'{') => {
                has_script |= letters.contains(&b'c');
                letters.contains(&b'o') || letters.contains(&b'O')
            }
            _ => return has_script.then_some(at),
        };
        at += if takes_value { 2 } else { 1 };
    }
}
