//! Notices an xargs on the other end of stdout that would collect the lines and run them at once.

use std::fs;
use std::time::Duration;

use crate::os::stderr::Stderr;

/// Looks on a thread of its own, a few times: the shell may not have started the reader yet.
pub fn look_out(stderr: Stderr) {
    let _ = std::thread::Builder::new().spawn(move || {
        let found = [0, 20, 200].into_iter().find_map(|pause| {
            std::thread::sleep(Duration::from_millis(pause));
            batching_reader()
        });
        if let Some(command) = found {
            stderr.notice(format_args!(
                "xargs collects the lines and runs them all at once; to keep the pace, use: {command}"
            ));
        }
    });
}

fn batching_reader() -> Option<String> {
    let pipe = fs::read_link("/proc/self/fd/1").ok()?;
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        fs::read_link(process.path().join("fd/0"))
            .ok()
            .filter(|stdin| *stdin == pipe)?;
        let words = fs::read(process.path().join("cmdline")).ok()?;
        correction(String::from_utf8_lossy(&words).split_terminator('\0'))
    })
}

/// The command line with `-n1` added, if it is that of an xargs that batches its stdin.
/// The arguments of its command may hold secrets, and are left out.
fn correction<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<String> {
    words
        .next()
        .filter(|program| program.rsplit('/').next() == Some("xargs"))?;
    let mut fixed = vec!["xargs", "-n1"];
    while let Some(word) = words.next() {
        fixed.push(word);
        let takes_value = match word
            .strip_prefix('-')
            .map(|rest| (rest, rest.strip_prefix('-')))
        {
            None => break,
            Some((_, Some(""))) => false,
            Some((_, Some(long))) => {
                // Long options may be cut short.
                let (name, value) = long.split_at(long.find('=').unwrap_or(long.len()));
                let is = |options: &[&str]| options.iter().any(|option| option.starts_with(name));
                if is(&["max-args", "max-lines", "replace", "arg-file"]) {
                    return None;
                }
                value.is_empty() && is(&["delimiter", "max-procs", "max-chars", "process-slot-var"])
            }
            Some((letters, None)) => {
                match letters.trim_start_matches(['0', 'o', 'p', 'r', 't', 'x']) {
                    rest if rest.starts_with(['n', 'L', 'l', 'I', 'i', 'a']) => return None,
                    rest => ["d", "E", "P", "s"].contains(&rest),
                }
            }
        };
        fixed.extend(takes_value.then(|| words.next()).flatten());
    }
    let plain = |word: &str| {
        word.chars()
            .all(|c| c.is_alphanumeric() || "-_=/.".contains(c))
    };
    let quote = |word: &&str| {
        if plain(word) {
            word.to_string()
        } else {
            format!("'{}'", word.replace('\n', "\\n"))
        }
    };
    let more = if words.next().is_some() { " ..." } else { "" };
    Some(fixed.iter().map(quote).collect::<Vec<_>>().join(" ") + more)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_batching_xargs_is_corrected() {
        for (command, fixed) in [
            ("xargs", Some("xargs -n1")),
            ("/usr/bin/xargs curl", Some("xargs -n1 curl")),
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
