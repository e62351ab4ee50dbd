//! Snapshots of what people and their scripts depend on: the help, the JSON of each command, and
//! the OpenAPI document.
//!
//! After a deliberate change, run `INSTA_UPDATE=always scripts/test interface::`, and read the
//! difference in `tests/it/interface/snapshots` before committing it.

mod redact;
mod stories;
mod transcript;

use std::collections::BTreeSet;

use crate::harness::*;
use transcript::Transcripts;

#[test]
fn the_help_of_every_command_is_unchanged() {
    let mut text = String::new();
    for page in help_pages() {
        text += &format!(
            "$ gatework {}\n{}\n",
            help_arguments(&page.command),
            page.text
        );
    }
    assert_snapshot("help", &text);
}

#[test]
fn the_json_of_every_command_is_unchanged() {
    let mut transcripts = Transcripts::default();
    stories::run_all(&mut transcripts);

    let pages = help_pages().into_iter().filter(HelpPage::prints_json);
    let commands: BTreeSet<_> = pages.map(|page| page.command).collect();
    let mut by_command = Vec::new();
    for command in &commands {
        let text = transcripts.of(command, &commands);
        assert!(
            !text.is_empty(),
            "no story in stories.rs runs `gatework {command} --json`"
        );
        by_command.push((command, text));
    }
    for (command, text) in by_command {
        assert_snapshot(&format!("json-{}", command.replace(' ', "-")), &text);
    }
}

#[test]
fn the_openapi_document_is_unchanged() {
    let repo = Repo::new();
    repo.start_daemon();
    let reply = repo.http("GET /v1/openapi.json", "");
    assert_eq!(reply.status, 200);
    let mut document = reply.body;
    assert_eq!(document["info"]["version"], env!("CARGO_PKG_VERSION"));
    document["info"]["version"] = "[version]".into();
    assert_snapshot("openapi", &format!("{document:#}"));
}

fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({
        snapshot_path => "interface/snapshots",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(name, text);
    });
}

struct HelpPage {
    /// As in "board draft put". It is empty for the program itself.
    command: String,
    text: String,
}

impl HelpPage {
    /// Whether the command takes `--json`, and is more than a group of other commands.
    fn prints_json(&self) -> bool {
        let usage = self
            .text
            .lines()
            .find(|line| line.starts_with("Usage:"))
            .unwrap();
        self.text.contains("--json") && !usage.contains("<COMMAND>")
    }

    fn subcommands(&self) -> Vec<String> {
        let lines = self
            .text
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1);
        let mut subcommands = Vec::new();
        for line in lines.take_while(|line| !line.is_empty()) {
            let is_wrapped_description = line.starts_with("   ");
            let name = line.split_whitespace().next().unwrap();
            if !is_wrapped_description && name != "help" {
                subcommands.push(format!("{} {name}", self.command).trim_start().into());
            }
        }
        subcommands
    }
}

/// The program's help, and that of every command that it leads to, in the order that they are
/// listed.
fn help_pages() -> Vec<HelpPage> {
    // Its commands get no terminal and no `COLUMNS`, so lines are wrapped at the default width.
    let repo = Repo::new();
    let mut pages = Vec::new();
    let mut pending = vec![String::new()];
    while let Some(command) = pending.pop() {
        let text = repo.cli(&help_arguments(&command), 0).out;
        let page = HelpPage { command, text };
        pending.extend(page.subcommands().into_iter().rev());
        pages.push(page);
    }
    pages
}

fn help_arguments(command: &str) -> String {
    format!("{command} --help").trim_start().into()
}
