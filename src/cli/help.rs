//! Adds to `--help` what the grammar doesn't hold: an overview, examples, and the help of the
//! arguments that many commands share.

use clap::{Arg, Command};

const OVERVIEW: &str = "\
Start here:
  gatework demo                      scripted agents on a small project, offline
  gatework verify                    do the tests prove what you changed on this branch?
  gatework init && gatework gate     a contract for this repository, and a first run of it
  gatework do \"Fix the login bug\"    one agent, held to that contract

Exit codes: 0 accepted or done, 1 rejected, stale, cancelled or refused, 2 invalid input,
3 trouble with the environment, 4 waiting for a person.";

/// Each example is shown in the help of the command that it starts with.
const EXAMPLES: &[&str] = &[
    "verify",
    "verify origin/fix-login --format markdown",
    "verify --base develop --kind refactor",
    "verify --pr 34",
    "hook install claude",
    "hook remove pre-push",
    "run pipelines/invoices.yaml",
    "run pipelines/invoices.yaml --objective \"Export invoices as CSV\" --set dialect=unix",
    "submit pipelines/invoices.yaml --watch",
    "do \"Fix the login bug\" --check \"pytest -q\" --owns src --agent claude",
    "do --issue 12 --pr",
    "wait invoices",
    "validate pipelines/invoices.yaml",
    "plan pipelines/invoices.yaml",
    "gate",
    "gate pipelines/invoices.yaml export",
    "gate pipelines/invoices.yaml export --shell",
    "status",
    "status invoices --json",
    "report invoices export",
    "report invoices --format html > report.html",
    "report invoices --format in-toto > statement.json",
    "diff invoices export",
    "logs invoices export -f",
    "output review summary",
    "why invoices export",
    "stats",
    "ui --port 7717",
    "approve invoices export",
    "reject invoices export --reason \"Quote every field\"",
    "retry invoices",
    "cancel invoices",
    "edit invoices",
    "land invoices --refresh",
    "land invoices login",
    "land --all --repair",
    "pr invoices",
    "serve",
    "serve --once",
    "reproduce invoices",
    "board show --goal invoices",
    "board decide dialect unix --why \"The importer needs it\"",
    "board answer export \"Use UTC\"",
    "board fetch rates -- cat rates.json",
    "memory search \"No module named yaml\"",
    "memory add --problem \"No module named yaml\" --solution \"Install PyYAML\"",
    "try-gate",
    "mcp",
    "gc --dry-run",
    "gc --older-than 30d",
    "daemon status",
    "demo",
    "init",
    "init --language python --image",
    "doctor",
    "schema > .gatework.schema.json",
    "schema contract",
    "completions bash > ~/.local/share/bash-completion/completions/gatework",
    "completions fish > ~/.config/fish/completions/gatework.fish",
];

/// An argument with one of these names gets this help, unless it has its own.
const SHARED_ARGUMENT_HELP: &[(&str, &str)] = &[
    (
        "goal",
        "The goal's id, as `gatework status` lists it, or the start of it",
    ),
    ("node", "A node's name"),
    ("key", "Its name on the board"),
    ("name", "Its name on the board"),
    ("id", "The entry's id, as `memory search` shows it"),
    ("text", "The text, as one argument"),
    (
        "command",
        "The command and its arguments, which no shell parses",
    ),
    ("why", "The reason"),
    (
        "problem",
        "What went wrong, in the words that it would be met in",
    ),
    ("solution", "What cures it"),
];

pub fn add_to(grammar: Command) -> Command {
    add_shared_help(grammar)
        .after_help(OVERVIEW)
        .mut_subcommands(add_examples)
}

fn add_examples(command: Command) -> Command {
    let mut lines = String::new();
    for example in EXAMPLES {
        if example.split(' ').next() == Some(command.get_name()) {
            lines += &format!("\n  gatework {example}");
        }
    }
    if lines.is_empty() {
        return command;
    }
    command.after_help(format!("Examples:{lines}"))
}

fn add_shared_help(command: Command) -> Command {
    command
        .mut_subcommands(add_shared_help)
        .mut_args(add_help_if_missing)
}

fn add_help_if_missing(argument: Arg) -> Arg {
    if argument.get_help().is_some() {
        return argument;
    }
    let mut shared = SHARED_ARGUMENT_HELP.iter();
    match shared.find(|(name, _)| argument.get_id() == name) {
        Some((_, help)) => argument.help(help),
        None => argument,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::args::Cli;

    /// Splits an example as a shell would, up to its first pipe or redirection.
    fn argv(example: &str) -> Vec<&str> {
        let command = example.split(['|', '>']).next().unwrap();
        let mut words = vec!["gatework"];
        for (index, part) in command.split('"').enumerate() {
            let is_quoted = index % 2 == 1;
            if is_quoted {
                words.push(part);
            } else {
                words.extend(part.split_whitespace());
            }
        }
        words
    }

    fn visible_commands(grammar: &Command) -> Vec<&Command> {
        let commands = grammar.get_subcommands();
        commands.filter(|command| !command.is_hide_set()).collect()
    }

    #[test]
    fn every_example_parses() {
        for example in EXAMPLES {
            let parsed = Cli::grammar().try_get_matches_from(argv(example));
            assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
        }
    }

    #[test]
    fn every_command_has_an_example() {
        for command in visible_commands(&Cli::grammar()) {
            assert!(command.get_after_help().is_some(), "{command}");
        }
    }

    #[test]
    fn every_argument_has_help() {
        let grammar = Cli::grammar();
        let mut pending = visible_commands(&grammar);
        while let Some(command) = pending.pop() {
            pending.extend(command.get_subcommands());
            for argument in command.get_arguments() {
                let name = argument.get_id();
                assert!(argument.get_help().is_some(), "{command} {name}");
            }
        }
    }
}
