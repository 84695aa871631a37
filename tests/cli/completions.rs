//! What the completion scripts offer.

use crate::sandbox::Sandbox;

const VERBS: [&str; 6] = ["status", "set", "pause", "unpause", "wait", "add"];
const LIMITS: [&str; 3] = ["rate", "quota", "burst"];

fn script(shell: &str) -> String {
    Sandbox::new().output(&format!("leaky --completions {shell}"))
}

/// Returns what bash offers for the last of `words`, in a folder that holds the file `10-jobs`.
fn bash_offers(words: &str) -> Vec<String> {
    let sandbox = Sandbox::new();
    sandbox.write("10-jobs", "");
    sandbox.write("script", script("bash"));
    // `compopt` works only while a terminal is completing.
    let offers = sandbox.output(&format!(
        r#". ./script; compopt() {{ :; }}
        COMP_WORDS=(leaky {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _leaky leaky "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"
        printf '%s\n' "${{COMPREPLY[@]}}""#
    ));
    offers.lines().map(String::from).collect()
}

/// Asserts that `script` has lines with `marker` in them, and that each has this ending.
#[track_caller]
fn assert_lines_end(script: &str, marker: &str, ending: &str) {
    assert!(script.contains(marker), "{marker}");
    for line in script.lines().filter(|line| line.contains(marker)) {
        assert!(line.ends_with(ending), "{line}");
    }
}

#[test]
fn bash_knows_the_verbs_and_offers_no_file_for_a_limit() {
    for verb in VERBS {
        assert!(bash_offers(&verb[..2]).contains(&verb.into()), "{verb}");
    }
    assert_eq!(bash_offers("--log 10"), ["10-jobs"]);
    // Bash falls back on file names if nothing is offered, so the word itself has to be.
    for verb in ["", "set", "wait"] {
        for limit in LIMITS {
            assert_eq!(bash_offers(&format!("{verb} --{limit} 10")), ["10"]);
        }
    }
}

#[test]
fn zsh_knows_the_verbs_and_offers_no_file_for_a_limit() {
    let script = script("zsh");
    for verb in VERBS {
        assert!(script.contains(&format!("\n'{verb}:")), "{verb}");
    }
    // What follows the last colon would name a source of offers, such as `_files`.
    for limit in LIMITS {
        assert_lines_end(&script, &format!("--{limit}=["), r":' \");
    }
}

#[test]
fn fish_knows_the_verbs_and_offers_no_file_for_a_limit() {
    let script = script("fish");
    for verb in VERBS {
        let offer = format!(r#"needs_command" -a "{verb}""#);
        assert!(script.contains(&offer), "{verb}");
    }
    // `-f` turns file names off.
    for limit in LIMITS {
        assert_lines_end(&script, &format!(" -l {limit} "), " -r -f");
    }
}
