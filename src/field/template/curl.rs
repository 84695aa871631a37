//! What leaky knows of curl's command line: the options that it adds, and where data names a file.

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;

/// The short options that take a value, which may follow in the same word.
const TAKES_VALUE: &[u8] = b"AbcCdDeEFHKmoPQrtTuUwxXyYz";

/// The options for which a value that starts with `@` is just text.
const TAKES_LITERALLY: [&str; 11] = [
    "--data-raw",
    "--form-string",
    "--oauth2-bearer",
    "--output",
    "-o",
    "--referer",
    "-e",
    "--user",
    "-u",
    "--user-agent",
    "-A",
];

/// A command whose program is curl.
#[derive(Clone, Debug)]
pub struct Curl {
    /// The user's options, each with the index of its word. `-fs` counts as `-f` and `-s`.
    options: Vec<(usize, String)>,
    /// The indexes of the words that cannot take the next as a value, such as `-ofile`.
    self_contained: Vec<usize>,
}

/// The options in one word, and whether the next word is known to be a value.
fn options_in(word: &OsStr) -> (Vec<String>, bool) {
    match word.as_bytes() {
        [b'-', b'-', ..] => (vec![word.to_string_lossy().into_owned()], false),
        [b'-', letters @ ..] => {
            let with_value = letters.iter().position(|it| TAKES_VALUE.contains(it));
            let count = with_value.map_or(letters.len(), |at| at + 1);
            let spell = |&letter| format!("-{}", char::from(letter));
            let options = letters[..count].iter().map(spell).collect();
            (options, with_value.is_some() && count == letters.len())
        }
        _ => (Vec::new(), false),
    }
}

impl Curl {
    pub(super) fn of(words: &[OsString]) -> Option<Self> {
        if Path::new(words.first()?).file_name()? != "curl" {
            return None;
        }
        let mut options = Vec::new();
        let mut self_contained = Vec::new();
        let mut rest = words.iter().enumerate().skip(1);
        while let Some((at, word)) = rest.next() {
            let (found, has_value) = options_in(word);
            options.extend(found.into_iter().map(|option| (at, option)));
            if has_value {
                rest.next();
            } else if !word.as_bytes().starts_with(b"--") {
                self_contained.push(at);
            }
        }
        Some(Self {
            options,
            self_contained,
        })
    }

    fn has(&self, names: &[&str]) -> bool {
        let is_named = |(_, option): &(usize, String)| names.contains(&option.as_str());
        self.options.iter().any(is_named)
    }

    fn has_at(&self, index: usize, names: &[&str]) -> bool {
        let is_named = |(at, option): &(usize, String)| *at == index && names.contains(&&**option);
        self.options.iter().any(is_named)
    }

    /// Whether the user's options keep the response headers from leaky.
    pub fn hides_headers(&self) -> bool {
        self.has(&["-D", "--dump-header", "-:", "--next"])
    }

    /// Whether curl itself takes an HTTP error for a failure.
    pub fn fails_on_errors(&self) -> bool {
        self.has(&["-f", "--fail", "--fail-with-body"])
    }

    /// Whether curl itself may send another request after an HTTP error.
    pub fn retries(&self) -> bool {
        self.has(&["--retry"])
    }

    /// Puts leaky's options into a command that has been filled in. They come before the user's,
    /// so that those win. `headers` is the descriptor that gets the response headers.
    pub fn add_options(&self, words: &mut Vec<OsString>, headers: Option<RawFd>) {
        // After --next, curl's options start afresh.
        for at in (1..words.len()).rev() {
            if self.has_at(at, &["-:", "--next"]) {
                words.insert(at + 1, "--globoff".into());
            }
        }
        // A retry in ~/.curlrc would repeat requests unasked, and outside the limits.
        let mut own = Vec::from(["--globoff", "--retry", "0"].map(OsString::from));
        if let Some(descriptor) = headers {
            // A proxy's 200 for a CONNECT must not pass for the far side's.
            own.push("--suppress-connect-headers".into());
            own.push("--dump-header".into());
            own.push(format!("/dev/fd/{descriptor}").into());
        }
        // -q counts only as the first argument.
        let disables_config =
            |word: &OsString| word == "--disable" || word.as_bytes().starts_with(b"-q");
        let mut start = 1;
        if words.get(1).is_some_and(disables_config) {
            // In a word such as -qo, other options follow, and perhaps their value in the next.
            if words[1] == "-q" || words[1] == "--disable" {
                start = 2;
            } else {
                own.insert(0, "-q".into());
            }
        }
        words.splice(start..start, own);
    }

    /// The option that the word at index `at` gives a value to, if any, and where in the word that
    /// value begins. `written` is the part of the word that comes before any data.
    fn option_of(&self, at: usize, written: &[u8]) -> (Option<String>, usize) {
        let earlier = self.options.iter().rfind(|(index, _)| index + 1 == at);
        let earlier = earlier.filter(|(index, _)| !self.self_contained.contains(index));
        let attached_at = match written {
            [b'-', b'-', ..] => written.iter().position(|&it| it == b'='),
            [b'-', ..] => written.iter().position(|it| TAKES_VALUE.contains(it)),
            _ => None,
        };
        let Some(end) = attached_at else {
            return (earlier.map(|(_, option)| option.clone()), 0);
        };
        let option = match written[end] {
            b'=' => String::from_utf8_lossy(&written[..end]).into_owned(),
            letter => format!("-{}", char::from(letter)),
        };
        (Some(option), end + 1)
    }

    /// Whether data would make curl read a file. The data begins `start` bytes into `argument`,
    /// which is the word at index `at`.
    pub(super) fn would_read_file(&self, at: usize, argument: &[u8], start: usize) -> bool {
        let (option, value_start) = self.option_of(at, &argument[..start]);
        let value = &argument[value_start..];
        let written = start - value_start;
        let is_data_at = |place: usize, marks: &[u8]| {
            place >= written && value.get(place).is_some_and(|it| marks.contains(it))
        };
        match option.as_deref().unwrap_or_default() {
            "-F" | "--form" => {
                let content = memchr::memchr(b'=', value).map(|equals| equals + 1);
                let headers = memmem::find_iter(value, "headers=");
                let mut places = headers.map(|at| at + "headers=".len()).chain(content);
                places.any(|place| is_data_at(place, b"@<"))
            }
            // These read a file for name@file.
            "--data-urlencode" | "--url-query" | "--variable" => {
                let mark = memchr::memchr(b'@', value);
                !value.contains(&b'=') && mark.is_some_and(|mark| mark >= written)
            }
            option => is_data_at(0, b"@") && !TAKES_LITERALLY.contains(&option),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(command: &str) -> Vec<OsString> {
        command.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn leakys_options_come_first_but_after_a_leading_q() {
        for (command, expected) in [
            ("/bin/curl -s u", "/bin/curl --globoff --retry 0 -s u"),
            ("curl -q -s u", "curl -q --globoff --retry 0 -s u"),
            ("curl -qo x u", "curl -q --globoff --retry 0 -qo x u"),
            (
                "curl u --next v",
                "curl --globoff --retry 0 u --next --globoff v",
            ),
        ] {
            let mut command = words(command);
            Curl::of(&command).unwrap().add_options(&mut command, None);
            assert_eq!(command, words(expected));
        }
        assert!(Curl::of(&words("env curl u")).is_none());
    }

    #[test]
    fn options_are_found_in_clusters_but_not_in_values() {
        for (command, hides_headers, fails) in [
            ("curl -sfD x u", true, true),
            ("curl -Dfile u", true, false),
            ("curl -XDELETE -d -f u", false, false),
            ("curl --fail-with-body u -: v", true, true),
        ] {
            let curl = Curl::of(&words(command)).unwrap();
            let found = (curl.hides_headers(), curl.fails_on_errors());
            assert_eq!(found, (hides_headers, fails), "{command}");
        }
    }

    #[test]
    fn data_may_not_name_a_file() {
        for (option, written, data, reads_file) in [
            ("--url", "", "@x", true),
            ("-ofile", "", "@x", true),
            ("-sd", "", "@x", true),
            ("-s", "-d", "@x", true),
            ("-s", "-sd", "@x", true),
            ("-s", "-w", "@x", true),
            ("-s", "--data=", "@x", true),
            ("-F", "a=", "<x", true),
            ("-s", "-Fa=", "@x", true),
            ("-F", "", "a=@x", true),
            ("-F", "a=", "b;headers=@x", true),
            ("--variable", "a", "@x", true),
            ("-F", "a=", "b@x", false),
            ("-s", "-o", "@x", false),
            ("--data-urlencode", "", "a@x", true),
            ("--data-urlencode", "a=", "@x", false),
            ("--data-raw", "", "@x", false),
            ("-d", "@", "x", false),
            ("-F", "a=@", "x", false),
            ("-d", "a=", "@x", false),
        ] {
            let argument = format!("{written}{data}");
            let curl = Curl::of(&words(&format!("curl {option} {written}{{}}"))).unwrap();
            let found = curl.would_read_file(2, argument.as_bytes(), written.len());
            assert_eq!(found, reads_file, "{option} {argument}");
        }
    }
}
