//! Completion scripts for the shells.
//!
//! clap_complete assumes that a subcommand may follow any options, and that the first operand is
//! one. Here a verb counts only as the first argument, and any other operand is a FILE. So the
//! scripts for fish and zsh are written from the definitions directly, and bash's is corrected.

mod fish;
mod zsh;

use std::io::Write;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, Subcommand, ValueHint};
use clap_complete::Shell;

use super::args::Args;
use super::verbs::{VerbArgs, Verbs};
use crate::model::exit::{Status, Stop};

/// What a shell should offer as an option's value.
enum Offer {
    Nothing,
    Files,
    Folders,
    /// These words, separated by blanks.
    Words(String),
}

pub fn print_completions(shell: Shell) -> Result<Status> {
    let mut run = Args::command();
    run.build();
    let mut verbs = VerbArgs::command();
    verbs.build();
    let script = match shell {
        Shell::Fish => fish::script(&run, &verbs),
        Shell::Zsh => zsh::script(&run, &verbs),
        Shell::Bash => clap_script(shell) + &bash_correction(&verbs),
        _ => clap_script(shell),
    };
    match std::io::stdout().write_all(script.as_bytes()) {
        Ok(()) => Ok(Status::Success),
        Err(error) => Stop::of_stdout(error).into_result(),
    }
}

fn clap_script(shell: Shell) -> String {
    let mut command = Verbs::augment_subcommands(Args::command()).disable_help_subcommand(true);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "leaky", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Keeps bash from completing the start of a FILE such as `app.log` to `add` or `any-command`, and
/// has it complete the command after `--`.
fn bash_correction(verbs: &Command) -> String {
    let names = names(verbs).join("|");
    format!(
        r#"
# Completes the command that starts at word $1. Its options are known only to bash-completion.
_leaky_command() {{
    COMPREPLY=()
    if declare -F _command_offset > /dev/null; then
        _command_offset "$1"
    elif [[ $1 == "$COMP_CWORD" && $2 != */* ]]; then
        COMPREPLY=($(compgen -c -- "$2"))
    fi
}}

# A verb must come first, and the value of --resume must follow an equals sign. Where they do not
# fit, offer nothing, so that bash offers files.
_leaky_or_files() {{
    local index verb=' ({names}) '
    for ((index = 1; index < COMP_CWORD; index++)); do
        if [[ ${{COMP_WORDS[index]}} == -- && ! " ${{COMP_WORDS[1]}} " =~ $verb ]]; then
            _leaky_command $((index + 1)) "$2"
            return
        fi
    done
    _leaky "$@"
    if [[ $COMP_CWORD -gt 1 && " ${{COMPREPLY[*]}} " =~ $verb ]]; then
        COMPREPLY=()
    elif [[ $3 == --resume && ${{COMP_WORDS[COMP_CWORD]}} != [-=]* ]]; then
        COMPREPLY=()
    fi
}}
complete -F _leaky_or_files -o bashdefault -o default leaky
"#
    )
}

fn names(verbs: &Command) -> Vec<&str> {
    verbs.get_subcommands().map(Command::get_name).collect()
}

fn options(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| !arg.is_positional())
}

fn about(verb: &Command) -> String {
    verb.get_about().unwrap_or_default().to_string()
}

fn help(option: &Arg) -> String {
    option.get_help().unwrap_or_default().to_string()
}

/// Returns `None` for an option that takes no value.
fn offer(option: &Arg) -> Option<Offer> {
    if !option.get_action().takes_values() {
        return None;
    }
    let values = option.get_possible_values();
    let shown = values.iter().filter(|value| !value.is_hide_set());
    let words: Vec<_> = shown.map(|value| value.get_name()).collect();
    Some(match option.get_value_hint() {
        ValueHint::FilePath => Offer::Files,
        ValueHint::DirPath => Offer::Folders,
        _ if words.is_empty() => Offer::Nothing,
        _ => Offer::Words(words.join(" ")),
    })
}
