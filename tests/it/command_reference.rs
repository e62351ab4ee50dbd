//! Builds the manual's command reference from the program's own help.
//!
//! After a change to the help, `INSTA_UPDATE=always cargo test command_reference::` rewrites the
//! page.

use std::fs;

use crate::harness::{Repo, project_file};

const PAGE: &str = "docs/reference/commands.md";

const INTRODUCTION: &str = "\
# Commands

<!-- tests/it/command_reference.rs generates this page. To change it, change the help. -->

This page has the `--help` of every command. `gatework help COMMAND` prints the same text.
[Exit codes, JSON and variables](command-line.md) has what scripts need beyond that.
";

#[test]
fn the_command_reference_matches_the_help() {
    let mut expected = String::from(INTRODUCTION);
    add_command(&Repo::new(), "", &mut expected);

    let path = project_file(PAGE);
    if std::env::var("INSTA_UPDATE").is_ok_and(|value| value == "always") {
        fs::write(&path, &expected).unwrap();
    }
    let committed = fs::read_to_string(&path).unwrap();
    assert!(
        committed == expected,
        "{PAGE} differs from the help; run this test with INSTA_UPDATE=always to rewrite it"
    );
}

/// Adds a section for a command such as "board draft", and then one for each command below it.
/// The empty command is the program itself.
fn add_command(repo: &Repo, command: &str, page: &mut String) {
    // The program gets no terminal and no `COLUMNS`, so it wraps lines at its default width.
    let arguments = format!("{command} --help");
    let help = repo.cli(arguments.trim_start(), 0).out;

    let heading = if command.contains(' ') { "###" } else { "##" };
    let title = format!("gatework {command}");
    page.push_str(&format!("\n{heading} {}\n\n```text\n", title.trim_end()));
    for line in help.trim_end().lines() {
        page.push_str(line.trim_end());
        page.push('\n');
    }
    page.push_str("```\n");

    for name in subcommands(&help) {
        let subcommand = format!("{command} {name}");
        add_command(repo, subcommand.trim_start(), page);
    }
}

/// The names that a help text lists under "Commands:", except `help`.
fn subcommands(help: &str) -> Vec<&str> {
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let mut names = Vec::new();
    for line in lines.take_while(|line| !line.is_empty()) {
        let is_wrapped_description = line.starts_with("   ");
        let name = line.split_whitespace().next().unwrap();
        if !is_wrapped_description && name != "help" {
            names.push(name);
        }
    }
    names
}
