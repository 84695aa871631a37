//! What leaky knows of curl's command line: the options that it adds, and where data names a file.

mod options;

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;

use self::options::{Role, SHORT_WITH_VALUE};

/// Where a process finds its descriptors. Linux's `/dev/fd` is only a link, which may be missing.
const DESCRIPTORS: &str = cfg_select! {
    target_os = "linux" => "/proc/self/fd",
    _ => "/dev/fd",
};

/// The options under which curl answers a 401 or 407 with another request.
const AUTHENTICATING: [&str; 8] = [
    "--anyauth",
    "--digest",
    "--negotiate",
    "--ntlm",
    "--proxy-anyauth",
    "--proxy-digest",
    "--proxy-negotiate",
    "--proxy-ntlm",
];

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
    /// The role of each word of the command.
    roles: Vec<Role>,
}

impl Curl {
    pub(super) fn of(words: &[OsString]) -> Option<Self> {
        let is_curl = Path::new(words.first()?).file_name()? == "curl";
        is_curl.then(|| Self {
            roles: options::roles(words),
        })
    }

    fn has(&self, names: &[&str]) -> bool {
        (0..self.roles.len()).any(|at| self.has_at(at, names))
    }

    fn has_at(&self, index: usize, names: &[&str]) -> bool {
        let Some(Role::Options(options)) = self.roles.get(index) else {
            return false;
        };
        options.iter().any(|option| names.contains(&&**option))
    }

    /// The option whose value is the whole word at index `at`.
    fn value_at(&self, at: usize) -> Option<&str> {
        match self.roles.get(at)? {
            Role::ValueOf(option) => Some(option),
            _ => None,
        }
    }

    pub(super) fn is_url(&self, at: usize) -> bool {
        self.roles.get(at) == Some(&Role::Url) || self.value_at(at) == Some("--url")
    }

    pub(super) fn count_urls(&self) -> usize {
        (0..self.roles.len()).filter(|&at| self.is_url(at)).count()
    }

    /// Whether the word at index `at` is a value for which a leading `-` means nothing special.
    pub(super) fn takes_dash_at(&self, at: usize) -> bool {
        self.value_at(at).is_some_and(|option| {
            let others = ["--url", "--json", "--form-string", "--header"];
            option.starts_with("--data") || others.contains(&option)
        })
    }

    fn follows_redirects(&self) -> bool {
        self.has(&["-L", "--location", "--location-trusted", "--follow"])
    }

    /// Whether one attempt may send several requests, so that one may take effect before another
    /// fails. A `-K` file may hold any option.
    pub fn may_send_several(&self) -> bool {
        self.follows_redirects() || self.count_urls() > 1 || self.has(&["-K", "--config"])
    }

    /// Whether leaky cannot tell which requests had been sent when one failed.
    pub fn hides_order(&self) -> bool {
        self.has(&["-:", "--next", "-Z", "--parallel"])
    }

    /// Whether a last response with this status is a success. A download that is to be continued
    /// gets a 416 if it is complete.
    pub fn succeeds_with(&self, http: u16) -> bool {
        matches!(http, 200..=299 | 303 | 304) || http == 416 && self.has(&["-C", "--continue-at"])
    }

    /// Whether a response with this status is no failure if another response follows it, as after a
    /// redirect or a challenge to authenticate.
    pub fn continues_after(&self, http: u16) -> bool {
        match http {
            300..=399 if self.follows_redirects() => true,
            401 | 407 => self.has(&AUTHENTICATING),
            _ => self.succeeds_with(http),
        }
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
        // A retry in ~/.curlrc would repeat requests unasked, and outside the limits. Without
        // --fail-early, the exit status would tell of the last URL alone.
        let mut own = Vec::from(["--globoff", "--retry", "0", "--fail-early"].map(OsString::from));
        if let Some(descriptor) = headers {
            // A proxy's 200 for a CONNECT must not pass for the far side's.
            own.push("--suppress-connect-headers".into());
            own.push("--dump-header".into());
            own.push(format!("{DESCRIPTORS}/{descriptor}").into());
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
        if let Some(option) = self.value_at(at) {
            return (Some(option.into()), 0);
        }
        let attached_at = match written {
            [b'-', b'-', ..] => written.iter().position(|&it| it == b'='),
            [b'-', ..] => written.iter().position(|it| SHORT_WITH_VALUE.contains(it)),
            _ => None,
        };
        let Some(end) = attached_at else {
            return (None, 0);
        };
        let option = match written[end] {
            b'=' => options::long_option(&String::from_utf8_lossy(&written[..end])).0,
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
        let is_data_at = |offset: usize, marks: &[u8]| {
            offset >= written && value.get(offset).is_some_and(|it| marks.contains(it))
        };
        match option.as_deref().unwrap_or_default() {
            "-F" | "--form" => {
                let content = memchr::memchr(b'=', value).map(|equals| equals + 1);
                let lowered = value.to_ascii_lowercase();
                let headers = memmem::find_iter(&lowered, "headers=");
                let offsets = headers.map(|at| at + "headers=".len()).chain(content);
                let after_blanks =
                    |offset: usize| value.len() - value[offset..].trim_ascii_start().len();
                offsets
                    .map(after_blanks)
                    .any(|offset| is_data_at(offset, b"@<"))
            }
            // The next three options read a file if their value has the form name@file.
            "--variable" => {
                memchr::memchr2(b'@', b'=', value).is_some_and(|at| is_data_at(at, b"@"))
            }
            "--data-urlencode" | "--url-query" => {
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
            (
                "/bin/curl -s u",
                "/bin/curl --globoff --retry 0 --fail-early -s u",
            ),
            (
                "curl -q -s u",
                "curl -q --globoff --retry 0 --fail-early -s u",
            ),
            (
                "curl -qo x u",
                "curl -q --globoff --retry 0 --fail-early -qo x u",
            ),
            (
                "curl u --next v",
                "curl --globoff --retry 0 --fail-early u --next --globoff v",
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
    fn urls_are_told_from_values() {
        for (command, urls) in [
            ("curl -sS -m 30 --referer http://a --head u", 1),
            ("curl --url a --data-bin b --fail c -ofile d", 3),
        ] {
            let curl = Curl::of(&words(command)).unwrap();
            assert_eq!(curl.count_urls(), urls, "{command}");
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
            ("-F", "a=", "b;HEADERS= @x", true),
            ("--variable", "a", "@x=y", true),
            ("--expand-data-urlencode", "", "a@x", true),
            ("--data-url", "", "a@x", true),
            ("--expand-data-raw", "", "@x", false),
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
