//! What bash, zsh and fish offer with the completion scripts.

use crate::sandbox::Sandbox;

const VERBS: [&str; 10] = [
    "status", "set", "pause", "unpause", "wait", "add", "retry", "cancel", "confirm", "results",
];

/// Runs bash's completion function on `$LINE`. Like bash, it falls back on file names if the
/// function offers nothing. `compopt` is replaced because it works only on a terminal.
const BASH: &str = r#"
source <(leaky --completions bash)
compopt() { :; }
read -ra COMP_WORDS <<< "$LINE"
[[ $LINE == *' ' ]] && COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
word=${COMP_WORDS[COMP_CWORD]}
[[ $(complete -p leaky) =~ -F\ ([a-z_]+) ]]
"${BASH_REMATCH[1]}" leaky "$word" "${COMP_WORDS[COMP_CWORD - 1]}"
[[ ${#COMPREPLY[@]} == 0 ]] && COMPREPLY=($(compgen -f -- "$word"))
printf '%s\n' "${COMPREPLY[@]}"
"#;

const FISH: &str = r#"
leaky --completions fish | source
complete -C "$LINE" | cut -f 1
"#;

/// Types `$LINE` and a tab into an interactive zsh, which completes only on a terminal.
const ZSH: &str = r#"
leaky --completions zsh > ../_leaky
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell 'source ../zshrc'
zpty -r shell screen '*READY*'
zpty -wn shell "$LINE"$'\t'
zpty -r shell screen '*DONE*'
zpty -d shell
cat ../offers
"#;

/// Loads the script from `fpath`, and records each word that is given to `compadd` and matches.
const ZSHRC: &str = r#"
fpath=(${PWD:h} $fpath)
autoload -U compinit
compinit -u -D
: > ../offers
compadd() {
    local -a matches
    # With -A, -D or -O, the caller only asks what would match.
    if (( ! ${@[(I)-[ADO]]} )); then
        builtin compadd -O matches "$@"
        print -rl -- $matches >> ../offers
    fi
    builtin compadd "$@"
}
complete-and-say() { zle complete-word; print DONE }
zle -N complete-and-say
bindkey '^I' complete-and-say
print READY
"#;

/// A shell in a folder that holds only the files `10-jobs` and `app.log`.
struct Shell {
    sandbox: Sandbox,
    program: &'static str,
}

impl Shell {
    fn new(program: &'static str, script: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.output("mkdir folder; touch folder/10-jobs folder/app.log");
        sandbox.write("script", script);
        sandbox.write("zshrc", ZSHRC);
        Self { sandbox, program }
    }

    /// Returns the sorted words that a tab offers after `leaky` and these arguments.
    fn offers(&self, arguments: &str) -> Vec<String> {
        let program = self.program;
        let output = self.sandbox.output(&format!(
            "export HOME=$PWD TERM=xterm LINE='leaky {arguments}'; cd folder; {program} ../script"
        ));
        let mut offers: Vec<_> = output.split_whitespace().map(String::from).collect();
        offers.sort();
        offers.dedup();
        offers
    }

    #[track_caller]
    fn assert_offers(&self, arguments: &str, expected: &[&str]) {
        assert_eq!(self.offers(arguments), expected, "leaky {arguments}");
    }
}

fn check_verbs(shell: &Shell) {
    let first_arguments = shell.offers("");
    for verb in VERBS {
        assert!(first_arguments.contains(&verb.into()), "{verb}");
    }
    assert!(!first_arguments.contains(&"help".into()));
    // `add` is a verb only as the first argument.
    shell.assert_offers("-r 1 a", &["app.log"]);

    shell.assert_offers("status --j", &["--job", "--json"]);
    shell.assert_offers("set --cl", &["--clear"]);
    shell.assert_offers("pause --qu", &["--queue"]);
    shell.assert_offers("unpause --qu", &["--queue"]);
    shell.assert_offers("wait --co", &["--cost"]);
    shell.assert_offers("add --j", &["--json"]);
    shell.assert_offers("retry --o", &["--on"]);
    shell.assert_offers("cancel --queue q --o", &["--on"]);
    shell.assert_offers("app.log --ra", &["--rate"]);
}

fn check_values(shell: &Shell) {
    for arguments in [
        "--rate ",
        "--quota ",
        "-b ",
        "app.log -r ",
        "set --rate ",
        "wait --rate ",
        "retry --on ",
    ] {
        shell.assert_offers(arguments, &[]);
    }
    for arguments in [
        "--log ",
        "cancel --log ",
        "-r 1 ",
        "-r 1 --resume ",
        "-r 1 app.log ",
    ] {
        shell.assert_offers(arguments, &["10-jobs", "app.log"]);
    }
    shell.assert_offers("-o ", &["block", "drop", "drop-oldest", "fail"]);
}

fn check_command(shell: &Shell) {
    shell.assert_offers("-r 1 -- mkfif", &["mkfifo"]);
    shell.assert_offers("-r 1 app.log -- cat a", &["app.log"]);
    shell.assert_offers("-r 1 -- cat -- a", &["app.log"]);
    // What follows belongs to the command, and a verb has no command.
    shell.assert_offers("-r 1 -- cat --retry-o", &[]);
    shell.assert_offers("add --queue q -- mkfif", &[]);
}

#[test]
fn bash_completes_the_command() {
    check_command(&Shell::new("bash", BASH));
}

#[test]
#[ignore = "needs zsh"]
fn zsh_completes_the_command() {
    let shell = Shell::new("zsh -f", ZSH);
    check_command(&shell);
    shell.assert_offers("-r 1 -- grep --line-n", &["--line-number"]);
}

#[test]
#[ignore = "needs fish"]
fn fish_completes_the_command() {
    let script = format!("complete -c job -l verbose; function job; end; {FISH}");
    let shell = Shell::new("fish --no-config", &script);
    check_command(&shell);
    shell.assert_offers("-r 1 -- job --verb", &["--verbose"]);
    assert!(shell.offers("-r 1 -- ").contains(&"mkfifo".into()));
}

#[test]
fn bash_knows_the_verbs_and_their_options() {
    check_verbs(&Shell::new("bash", BASH));
}

#[test]
fn bash_offers_files_only_where_they_fit() {
    check_values(&Shell::new("bash", BASH));
}

#[test]
#[ignore = "needs zsh"]
fn zsh_knows_the_verbs_and_their_options() {
    check_verbs(&Shell::new("zsh -f", ZSH));
}

#[test]
#[ignore = "needs zsh"]
fn zsh_offers_files_only_where_they_fit() {
    check_values(&Shell::new("zsh -f", ZSH));
}

#[test]
#[ignore = "needs fish"]
fn fish_knows_the_verbs_and_their_options() {
    check_verbs(&Shell::new("fish --no-config", FISH));
}

#[test]
#[ignore = "needs fish"]
fn fish_offers_files_only_where_they_fit() {
    check_values(&Shell::new("fish --no-config", FISH));
}
