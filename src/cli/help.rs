//! What `--help` says beyond the grammar: examples, and the arguments that many commands share.

use clap::Command;

const OVERVIEW: &str = "\
Start here:
  gatework demo                      scripted agents on a small project, offline
  gatework init && gatework gate     a contract for this repository, and a first run of it
  gatework do \"Fix the login bug\"    one agent, held to that contract

Exit codes: 0 accepted or done, 1 rejected, stale, cancelled or refused, 2 invalid input,
3 trouble with the environment, 4 waiting for a person.";

/// Each is shown with the command that it starts with.
const EXAMPLES: &[&str] = &[
    "run pipelines/invoices.yaml",
    "run pipelines/invoices.yaml --objective \"Export invoices as CSV\" --set dialect=unix",
    "submit pipelines/invoices.yaml --watch",
    "do \"Fix the login bug\" --check \"pytest -q\" --owns src --agent claude",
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
    "report invoices --format markdown | gh pr create --head gatework/invoices --title Invoices --body-file -",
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
    "land invoices --refresh",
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

/// For an argument that has no help of its own, by its name.
const SHARED: &[(&str, &str)] = &[
    ("goal", "The goal's id, as `gatework status` lists it"),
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

pub fn complete(grammar: Command) -> Command {
    described(grammar)
        .after_help(OVERVIEW)
        .mut_subcommands(|command| {
            let own = EXAMPLES
                .iter()
                .filter(|example| example.split(' ').next() == Some(command.get_name()));
            let examples = String::from_iter(own.map(|example| format!("\n  gatework {example}")));
            if examples.is_empty() {
                command
            } else {
                command.after_help(format!("Examples:{examples}"))
            }
        })
}

fn described(command: Command) -> Command {
    command.mut_subcommands(described).mut_args(|argument| {
        let shared = SHARED.iter().find(|(name, _)| argument.get_id() == name);
        match shared.filter(|_| argument.get_help().is_none()) {
            Some((_, help)) => argument.help(help),
            None => argument,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::args::Cli;
    use super::*;

    #[test]
    fn every_example_parses() {
        for example in EXAMPLES {
            let own = example.split(['|', '>']).next().unwrap();
            let parts = own.split('"').enumerate();
            let words = parts.flat_map(|(at, part)| {
                if at % 2 == 1 {
                    vec![part]
                } else {
                    part.split_whitespace().collect()
                }
            });
            let parsed = Cli::grammar().try_get_matches_from(["gatework"].into_iter().chain(words));
            assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
        }
    }

    #[test]
    fn every_command_has_an_example_and_every_argument_has_help() {
        let (grammar, mut bare) = (Cli::grammar(), Vec::new());
        let mut commands = Vec::from_iter(
            grammar
                .get_subcommands()
                .filter(|command| !command.is_hide_set()),
        );
        bare.extend(
            commands
                .iter()
                .filter(|command| command.get_after_help().is_none())
                .map(ToString::to_string),
        );
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands());
            let arguments = command
                .get_arguments()
                .filter(|argument| argument.get_help().is_none());
            bare.extend(arguments.map(|argument| format!("{command} {}", argument.get_id())));
        }
        assert_eq!(bare, [""; 0]);
    }
}
