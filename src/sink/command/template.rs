//! The command line, and the place that a line takes in it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use memchr::memmem;

use crate::model::digest::Digest;

const PLACE: &[u8] = b"{}";
const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "fish"];

#[derive(Clone, Debug)]
pub struct Template {
    /// Never empty.
    words: Vec<OsString>,
    pub on_stdin: bool,
}

fn has_place(word: &OsString) -> bool {
    memmem::find(word.as_bytes(), PLACE).is_some()
}

impl Template {
    pub fn new(mut words: Vec<OsString>, on_stdin: bool) -> Result<Self, String> {
        if !on_stdin && !words.iter().any(has_place) {
            words.push(OsStr::from_bytes(PLACE).into());
        }
        if (0..words.len()).any(|at| shell_script(&words[at..]).is_some_and(has_place)) {
            return Err(
                "a line inside a shell's script would run as code; pass it as an argument: sh -c \
                 '… \"$1\"' sh {}"
                    .into(),
            );
        }
        Ok(Self { words, on_stdin })
    }

    /// The program and its arguments for one line.
    pub fn fill(&self, line: &[u8]) -> impl Iterator<Item = OsString> {
        self.words.iter().map(move |word| {
            let (mut rest, mut filled) = (word.as_bytes(), Vec::new());
            while let Some(at) = memmem::find(rest, PLACE) {
                filled.extend_from_slice(&rest[..at]);
                filled.extend_from_slice(line);
                rest = &rest[at + PLACE.len()..];
            }
            filled.extend_from_slice(rest);
            OsString::from_vec(filled)
        })
    }

    /// The only part that is shown or logged: arguments may hold secrets.
    pub fn program(&self) -> String {
        self.words[0].to_string_lossy().into()
    }

    pub fn digest(&self) -> Digest {
        let words: Vec<_> = self.words.iter().map(|word| word.as_bytes()).collect();
        Digest::of(&[words.join(&0), vec![0, self.on_stdin.into()]].concat())
    }
}

/// The script, if `words` start with a shell that is given one by `-c`.
fn shell_script(words: &[OsString]) -> Option<&OsString> {
    let (shell, rest) = words.split_first()?;
    Path::new(shell)
        .file_name()
        .filter(|name| SHELLS.iter().any(|shell| name == shell))?;
    let (mut rest, mut has_script) = (rest.iter(), false);
    while let Some(word) = rest.next() {
        let takes_value = match word.as_bytes() {
            [b'-', b'-', long @ ..] => long == b"rcfile" || long == b"init-file",
            [b'-' | b'+', letters @ ..] if !has_place(word) => {
                has_script |= letters.contains(&b'c');
                letters.contains(&b'o') || letters.contains(&b'O')
            }
            _ => return has_script.then_some(word),
        };
        takes_value.then(|| rest.next());
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(command: &str, on_stdin: bool) -> Result<Template, String> {
        Template::new(command.split(' ').map(OsString::from).collect(), on_stdin)
    }

    #[test]
    fn a_line_fills_each_place_once_or_is_appended() {
        for (command, on_stdin, filled) in [
            ("echo", false, &["echo", "a {}"][..]),
            ("cat", true, &["cat"]),
            ("cp {} to/{}.{}", false, &["cp", "a {}", "to/a {}.a {}"]),
        ] {
            assert_eq!(
                template(command, on_stdin)
                    .unwrap()
                    .fill(b"a {}")
                    .collect::<Vec<_>>(),
                filled
            );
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
            assert!(template(command, false).is_err(), "{command}");
        }
        for command in [
            "sh -c x sh {}",
            "sh -c x sh",
            "bash run.sh -c {}",
            "grep -c {}",
        ] {
            assert!(template(command, false).is_ok(), "{command}");
        }
    }
}
