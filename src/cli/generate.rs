//! The commands that generate files for editors and shells: `schema` and `completions`.

use gatework_core::pipeline::SchemaOf;
use gatework_daemon::wire::VERSION;
use serde_json::json;

use super::args::Cli;
use super::{CommandResult, Printer};

pub fn schema(printer: &Printer, of: SchemaOf) -> CommandResult {
    let schema = of.json()?;
    printer.result(&schema, || format!("{schema:#}\n"))
}

pub fn completions(printer: &Printer, shell: clap_complete::Shell) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible_grammar(), "gatework", &mut script);
    let script = String::from_utf8_lossy(&script);
    let result = json!({"shell": shell.to_string(), "script": script});
    printer.result(&result, || script.to_string())
}

/// Returns the grammar without its hidden commands, which the generator would offer too.
fn visible_grammar() -> clap::Command {
    let grammar = Cli::grammar();
    let visible = grammar
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    clap::Command::new("gatework")
        .version(VERSION)
        .args(grammar.get_arguments().cloned())
        .subcommands(visible.cloned())
}
