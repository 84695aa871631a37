//! The completion script for zsh.

use clap::{Arg, ArgAction, Command};

use super::{Offer, about, help, offer, options};

/// Separates the arguments of `_arguments`, one to a line.
const NEXT_LINE: &str = " \\\n            ";

pub fn script(run: &Command, verbs: &Command) -> String {
    let mut described_verbs = String::new();
    let mut verb_cases = String::new();
    for verb in verbs.get_subcommands() {
        let name = verb.get_name();
        let described = quote(&format!("{name}:{}", about(verb)));
        described_verbs += &format!("        {described}\n");
        let specs = specs(verb);
        verb_cases +=
            &format!("    ({name})\n        _arguments -s -S{specs} '*: :'\n        ;;\n");
    }
    let run_specs = specs(run);
    format!(
        r#"#compdef leaky

_leaky() {{
    local verb ret=1 dashes=$words[(i)--]
    local -a verbs=(
{described_verbs}    )
    (( CURRENT > 2 )) && verb=$words[2]
    case $verb in
{verb_cases}    (*)
        if (( dashes < CURRENT )); then
            shift $dashes words
            (( CURRENT -= dashes ))
            _normal
            return
        fi
        (( CURRENT == 2 )) && _describe -t verbs verb verbs && ret=0
        _arguments -s -S{run_specs} '*:FILE:_files' && ret=0
        return ret
        ;;
    esac
}}

if [[ $funcstack[1] == _leaky ]]; then
    _leaky "$@"
else
    compdef _leaky leaky
fi
"#
    )
}

fn specs(command: &Command) -> String {
    let specs = options(command).flat_map(option_specs);
    specs.map(|spec| NEXT_LINE.to_owned() + &spec).collect()
}

/// Describes each spelling of an option in the form that `_arguments` takes.
fn option_specs(option: &Arg) -> Vec<String> {
    let repeat = match option.get_action() {
        ArgAction::Append => "*",
        _ => "",
    };
    let help = help(option).replace('\\', r"\\").replace(']', r"\]");
    let value = value_spec(option);
    // These marks say how the value may be attached to a short and to a long option.
    let (short_mark, long_mark) = match value {
        None => ("", ""),
        Some(_) if option.is_require_equals_set() => ("=-", "=-"),
        Some(_) => ("+", "="),
    };
    let value = value.unwrap_or_default();
    let short = option
        .get_short()
        .map(|name| format!("-{name}{short_mark}"));
    let long = option.get_long().map(|name| format!("--{name}{long_mark}"));
    let spellings = short.into_iter().chain(long);
    spellings
        .map(|spelling| quote(&format!("{repeat}{spelling}[{help}]{value}")))
        .collect()
}

fn value_spec(option: &Arg) -> Option<String> {
    let action = match offer(option)? {
        Offer::Nothing => String::new(),
        Offer::Files => "_files".into(),
        Offer::Folders => "_files -/".into(),
        Offer::Words(words) => format!("({words})"),
    };
    let name = option.get_value_names()?.first()?;
    Some(format!(":{name}:{action}"))
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
