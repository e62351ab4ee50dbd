//! The commands that generate files for editors, shells and `man`: `schema`, `completions` and the
//! hidden `man-pages`, which `scripts/dist` runs.

use std::path::Path;

use anyhow::Context;
use gatework_core::pipeline::SchemaOf;
use serde_json::json;

use super::args::Cli;
use super::{CliExit, CommandResult, Printer, completion};

pub fn schema(printer: &Printer, of: SchemaOf) -> CommandResult {
    let schema = of.json()?;
    printer.result(&schema, || format!("{schema:#}\n"))
}

pub fn completions(printer: &Printer, shell: clap_complete::Shell) -> CommandResult {
    let script = completion::script_for(shell)?;
    let result = json!({"shell": shell.to_string(), "script": script});
    printer.result(&result, || script.clone())
}

pub fn man_pages(folder: &Path) -> CommandResult {
    clap_mangen::generate_to(Cli::grammar(), folder)
        .with_context(|| format!("can't write the man pages into {}", folder.display()))?;
    Ok(CliExit::Done)
}
